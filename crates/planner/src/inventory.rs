//! Everything that is known to be in the cluster, for all tenants.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, btree_map, hash_map},
    hash::{Hash, Hasher},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};

use super::{Claim, Detail, Observed, sharded::Sharded};
use crate::render::{
    Key,
    labels::{Owner, Part},
};
use model::{
    digest::Digest,
    names::{TargetId, TenantName},
};

/// Cloning it copies no object, so a plan needs no lock while it runs.
#[derive(Debug, Clone, Default)]
pub struct Inventory {
    objects: Sharded<HashSet<ByKey>>,
    /// Sharded by tenant.
    owned: Sharded<BTreeMap<Owner, Arc<HashSet<ByKey>>>>,
    /// Every HTTPTrigger in the cluster, and every other trigger that is not ours, by the place that it claims.
    claims: Sharded<HashMap<Digest, Vec<Arc<Observed>>>>,
}

/// An object in a set that is looked up by key. A map would hold each key a second time.
#[derive(Debug, Clone)]
struct ByKey(Arc<Observed>);

impl Borrow<Key> for ByKey {
    fn borrow(&self) -> &Key {
        &self.0.key
    }
}

impl Hash for ByKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for ByKey {}

fn claim(live: &Observed) -> Option<&Claim> {
    match &live.detail {
        Detail::Trigger { claim, .. } => claim.as_ref(),
        _ => None,
    }
}

impl Inventory {
    pub fn get(&self, key: &Key) -> Option<&Arc<Observed>> {
        self.objects.shard(key).get(key).map(|it| &it.0)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Observed>> {
        self.objects.shards().flatten().map(|it| &it.0)
    }

    /// What carries `owner`'s labels, in no order.
    pub fn owned_by(&self, owner: &Owner) -> impl Iterator<Item = &Arc<Observed>> + use<'_> {
        self.owned.shard(&owner.tenant).get(owner).into_iter().flat_map(|owned| owned.iter()).map(|it| &it.0)
    }

    /// The slots in which `tenant` has objects.
    pub fn targets_of(&self, tenant: &TenantName) -> impl Iterator<Item = TargetId> + use<'_> {
        let owner = |target_id| Owner { tenant: tenant.clone(), part: Part::Target(target_id) };
        let owners = self.owned.shard(tenant).range(owner(*TargetId::ALL.start())..=owner(*TargetId::ALL.end()));
        owners.filter_map(|(owner, _)| if let Part::Target(target_id) = owner.part { Some(target_id) } else { None })
    }

    /// The triggers that ask for some of the same requests.
    pub fn claimants<'a>(&'a self, wanted: &Claim) -> impl Iterator<Item = &'a Arc<Observed>> {
        let here = self.claims.shard(&wanted.place).get(&wanted.place).into_iter().flatten();
        here.filter(move |live| !live.terminating && claim(live).is_some_and(|claim| claim.overlaps(wanted)))
    }

    /// Returns what it replaced.
    pub fn insert(&mut self, live: Arc<Observed>) -> Option<Arc<Observed>> {
        let replaced = self.remove(&live.key);
        if let Some(owner) = &live.owner {
            let owned = self.owned.shard_mut(&owner.tenant).entry(owner.clone()).or_default();
            Arc::make_mut(owned).insert(ByKey(live.clone()));
        }
        if let Some(Claim { place, .. }) = claim(&live) {
            self.claims.shard_mut(place).entry(*place).or_insert_with(|| Vec::with_capacity(1)).push(live.clone());
        }
        self.objects.shard_mut(&live.key).insert(ByKey(live.clone()));
        replaced
    }

    pub fn remove(&mut self, key: &Key) -> Option<Arc<Observed>> {
        let ByKey(live) = self.objects.shard_mut(key).take(key)?;
        if let Some(owner) = &live.owner
            && let btree_map::Entry::Occupied(mut owned) = self.owned.shard_mut(&owner.tenant).entry(owner.clone())
        {
            Arc::make_mut(owned.get_mut()).remove(key);
            if owned.get().is_empty() {
                owned.remove();
            }
        }
        if let Some(Claim { place, .. }) = claim(&live)
            && let hash_map::Entry::Occupied(mut claimants) = self.claims.shard_mut(place).entry(*place)
        {
            claimants.get_mut().retain(|other| other.key != live.key);
            if claimants.get().is_empty() {
                claimants.remove();
            }
        }
        Some(live)
    }
}
