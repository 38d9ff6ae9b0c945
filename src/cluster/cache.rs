//! One inventory for all tenants, fed by watches and by the answers to our own writes.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::mpsc;

use model::names::{Namespace, TenantName};
use planner::{Inventory, Observed, render::Key};

/// Enough for the deletions that can be heard of while one answer is on its way.
const REMEMBERED_DELETIONS: usize = 256;

/// Whom a change concerns.
#[derive(Debug)]
pub enum Touched {
    Tenant(TenantName),
    /// A namespace or its FissionTenant, which may not be ours yet.
    Namespace(Namespace),
}

#[derive(Default)]
pub struct Contents {
    pub inventory: Inventory,
    /// Guardrails and the like that someone else deleted, until they are back.
    vanished: Arc<HashSet<Key>>,
    /// The latest deletions, each with its resourceVersion.
    deleted: VecDeque<(Key, u64)>,
}

impl Contents {
    fn clear_vanished(&mut self, key: &Key) {
        if self.vanished.contains(key) {
            Arc::make_mut(&mut self.vanished).remove(key);
        }
    }
}

pub struct Cache {
    pub installation: Namespace,
    contents: RwLock<Contents>,
    touched: mpsc::UnboundedSender<Touched>,
}

/// How the cache learned of an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Via {
    /// A list always wins, even over a newer resourceVersion, as the API server may have been restored.
    List,
    Watch,
    /// The answer to our own write. The writer plans again by itself, so no reconcile is queued.
    Write,
}

impl Cache {
    pub fn new(installation: Namespace) -> (Arc<Self>, mpsc::UnboundedReceiver<Touched>) {
        let (touched, receiver) = mpsc::unbounded_channel();
        (Arc::new(Self { installation, contents: RwLock::default(), touched }), receiver)
    }

    /// A copy of the inventory. It is cheap to make, and holds no lock.
    pub fn inventory(&self) -> Inventory {
        self.read().inventory.clone()
    }

    /// Copies of the inventory and of the keys of the objects that someone else deleted, from one moment.
    pub fn snapshot(&self) -> (Inventory, Arc<HashSet<Key>>) {
        let contents = self.read();
        (contents.inventory.clone(), contents.vanished.clone())
    }

    /// For short lookups. The guard blocks every watch, and must never be held across an await.
    pub fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.contents.read()
    }

    pub(super) fn observe(&self, mut live: Observed, via: Via) {
        let mut contents = self.contents.write();
        // The answer to a write may come after the watch has reported the object's deletion, and nothing would correct it.
        if via == Via::Write && contents.deleted.iter().any(|(key, at)| *at > live.revision && *key == live.key) {
            return;
        }
        let known = contents.inventory.get(&live.key).cloned();
        if let Some(known) = &known {
            let is_same = (&known.uid, known.fingerprint, known.applied) == (&live.uid, live.fingerprint, live.applied);
            let is_as_accepted = is_same && (known.is_as_accepted || live.is_as_accepted);
            if via != Via::List && known.revision >= live.revision {
                if is_as_accepted && !known.is_as_accepted {
                    contents.inventory.insert(Arc::new(Observed { is_as_accepted, ..Observed::clone(known) }));
                }
                return;
            }
            live.is_as_accepted |= is_as_accepted;
            live.terminating |= via != Via::List && known.terminating && known.uid == live.uid;
        }
        if via != Via::Write && known.as_ref().is_none_or(|known| !known.plans_like(&live)) {
            if let Some(known) = &known {
                self.touch(known);
            }
            self.touch(&live);
        }
        contents.clear_vanished(&live.key);
        contents.inventory.insert(Arc::new(live));
    }

    /// The object was gone at `revision`.
    pub(super) fn forget(&self, key: &Key, revision: u64) {
        let mut contents = self.contents.write();
        contents.deleted.truncate(REMEMBERED_DELETIONS);
        contents.deleted.push_front((key.clone(), revision));
        let is_older = contents.inventory.get(key).is_some_and(|known| known.revision <= revision);
        if let Some(gone) = is_older.then(|| contents.inventory.remove(key)).flatten() {
            if gone.is_ours && !gone.terminating && gone.function.is_none() {
                Arc::make_mut(&mut contents.vanished).insert(key.clone());
            }
            self.touch(&gone);
        }
    }

    /// Our deletion was accepted. The watch says when the object is really gone.
    pub(super) fn mark_terminating(&self, deleted: &Observed) {
        let mut contents = self.contents.write();
        contents.clear_vanished(&deleted.key);
        if let Some(known) = contents.inventory.get(&deleted.key).filter(|known| known.uid == deleted.uid).cloned() {
            contents.inventory.insert(Arc::new(Observed { terminating: true, ..Observed::clone(&known) }));
        }
    }

    fn touch(&self, live: &Observed) {
        let touched = match &live.owner {
            Some(owner) => Some(Touched::Tenant(owner.tenant.clone())),
            None if live.key.kind.is_cluster_wide() => live.key.name.parse().ok().map(Touched::Namespace),
            None => live.key.namespace.clone().map(Touched::Namespace),
        };
        // No one listens while the program is stopping.
        if let Some(touched) = touched {
            drop(self.touched.send(touched));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use planner::render::Kind;

    #[test]
    fn a_late_answer_does_not_bring_back_what_has_been_deleted() {
        let (cache, _touched) = Cache::new("home".parse().unwrap());
        let at = |revision: &str| {
            let object = json!({ "metadata": { "namespace": "fn-a", "name": "a", "resourceVersion": revision } });
            Observed::parse(Kind::Function, &cache.installation, object)
        };
        cache.observe(at("5"), Via::Watch);
        cache.forget(&at("6").key, 6);
        cache.observe(at("5"), Via::Write);
        assert_eq!(cache.read().inventory.all().count(), 0);
        cache.observe(at("7"), Via::Write);
        assert_eq!(cache.read().inventory.all().count(), 1);
    }
}
