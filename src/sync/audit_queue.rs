//! The tenants whose records are to be compared with the ledger.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::Notify;

use model::names::TenantName;

#[derive(Default)]
pub(super) struct AuditQueue {
    /// How often each tenant has been added, so that an addition during its audit leads to another.
    requests: Mutex<BTreeMap<TenantName, u64>>,
    added: Notify,
}

impl AuditQueue {
    pub fn add<'a>(&self, tenants: impl IntoIterator<Item = &'a TenantName>) {
        let mut requests = self.requests.lock();
        for tenant in tenants {
            *requests.entry(tenant.clone()).or_default() += 1;
        }
        self.added.notify_one();
    }

    pub async fn added(&self) {
        self.added.notified().await;
    }

    /// Each tenant stays in the queue until its number is given to [`Self::done`].
    pub fn pending(&self) -> BTreeMap<TenantName, u64> {
        self.requests.lock().clone()
    }

    pub fn done(&self, tenant: &TenantName, request: u64) {
        let mut requests = self.requests.lock();
        if requests.get(tenant) == Some(&request) {
            requests.remove(tenant);
        }
    }
}
