//! A collection that is cheap to clone, so that a plan can work on a copy while the watches go on writing.

use std::{
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use foldhash::fast::FixedState;

const SHARDS: usize = 64;

/// Splits a map or set `C` by key. Clones share their shards, and a write copies only the shard that it changes.
#[derive(Debug, Clone)]
pub(crate) struct Sharded<C>([Arc<C>; SHARDS]);

impl<C: Default> Default for Sharded<C> {
    fn default() -> Self {
        Self(std::array::repeat(Arc::default()))
    }
}

fn index(key: &impl Hash) -> usize {
    FixedState::default().hash_one(key) as usize % SHARDS
}

impl<C: Clone> Sharded<C> {
    pub fn shard(&self, key: &impl Hash) -> &C {
        &self.0[index(key)]
    }

    pub fn shard_mut(&mut self, key: &impl Hash) -> &mut C {
        Arc::make_mut(&mut self.0[index(key)])
    }

    pub fn shards(&self) -> impl Iterator<Item = &C> {
        self.0.iter().map(|shard| &**shard)
    }
}
