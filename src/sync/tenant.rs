//! What the services share about each tenant in the platform file.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, atomic::AtomicU64},
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{debouncer::Debouncer, pull::Pull, source::Sources};
use crate::{
    cluster::{Cache, RecordStore},
    git::Mirror,
};
use model::names::{TargetId, TenantName};
use planner::Event;

pub(crate) struct TenantState {
    pub name: TenantName,
    pub mirror: Mirror,
    pub(super) sources: Mutex<Sources>,
    /// The open pull requests by number. `None` until a listing has been complete.
    pub(super) pulls: Mutex<Option<Arc<BTreeMap<u32, Pull>>>>,
    /// The newest resourceVersion of another replica's write that has led to a fetch.
    pub(super) seen_revision: AtomicU64,
    /// Counts the reconciler's writes to the records. It is held from each write until its events are emitted, so
    /// whoever holds it sees records and a history that agree.
    pub(super) record_writes: tokio::sync::Mutex<u64>,
    /// The force-pushes that were seen as a standby. The leader has usually recorded them.
    pub(super) force_pushes: Mutex<Vec<Event>>,
    pub(super) requests: Requests,
    /// Cancelled when the tenant leaves the platform file.
    pub(super) left: CancellationToken,
}

/// Each of these wakes one of the tenant's background loops.
#[derive(Default)]
pub(super) struct Requests {
    pub fetch: Debouncer,
    pub list_pulls: Debouncer,
    pub read_dev_runs: Notify,
    pub update_comments: Notify,
    pub deliver_notices: Notify,
    pub forward_webhook: Notify,
}

impl TenantState {
    pub(super) fn new(name: TenantName, mirror: Mirror, left: CancellationToken) -> Self {
        Self {
            name,
            mirror,
            sources: Mutex::default(),
            pulls: Mutex::default(),
            seen_revision: AtomicU64::default(),
            record_writes: Default::default(),
            force_pushes: Mutex::default(),
            requests: Requests::default(),
            left,
        }
    }

    /// Asks for the tracked branch to be fetched now. A burst of requests becomes a few fetches.
    pub fn fetch(&self) {
        self.requests.fetch.send();
    }

    /// Asks for the pull requests to be listed now.
    pub fn list_pulls(&self) {
        self.requests.list_pulls.send();
    }

    /// Asks for the saves of `dev` to be read now.
    pub fn read_dev_runs(&self) {
        self.requests.read_dev_runs.notify_one();
    }

    /// Asks for the other replicas to be told that a webhook or a save came to this one.
    pub fn forward_webhook(&self) {
        self.requests.forward_webhook.notify_one();
    }

    /// The previews that are wanted, and those that still have objects or records.
    pub(super) fn previews(&self, cache: &Cache) -> BTreeSet<TargetId> {
        let mut target_ids: BTreeSet<_> = self.sources.lock().by_target.keys().copied().collect();
        let inventory = &cache.read().inventory;
        target_ids.extend(RecordStore::target_ids(&self.name, inventory));
        target_ids.extend(inventory.targets_of(&self.name));
        target_ids.retain(|id| id.preview_id().is_some());
        target_ids
    }
}

#[derive(Default)]
pub(crate) struct Tenants(RwLock<HashMap<TenantName, Arc<TenantState>>>);

impl Tenants {
    pub fn get(&self, name: &TenantName) -> Option<Arc<TenantState>> {
        self.0.read().get(name).cloned()
    }

    pub(super) fn fetch_all(&self) {
        for tenant in self.0.read().values() {
            tenant.fetch();
        }
    }

    pub(super) fn insert(&self, tenant: Arc<TenantState>) {
        self.0.write().insert(tenant.name.clone(), tenant);
    }

    /// Removes and returns the tenants for which `has_left` holds.
    pub(super) fn remove(&self, has_left: impl Fn(&TenantName) -> bool) -> Vec<Arc<TenantState>> {
        self.0.write().extract_if(|name, _| has_left(name)).map(|(_, tenant)| tenant).collect()
    }
}
