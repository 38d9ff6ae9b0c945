//! How busy the loop is, for the metrics.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;

use model::names::TenantName;

#[derive(Default)]
pub struct Workload {
    woken: Mutex<HashSet<TenantName>>,
    passes: AtomicU64,
}

impl Workload {
    pub(super) fn note_wake(&self, tenant: &TenantName) {
        self.woken.lock().insert(tenant.clone());
    }

    pub(super) fn note_pass(&self, tenant: &TenantName) {
        self.woken.lock().remove(tenant);
        self.passes.fetch_add(1, Ordering::Relaxed);
    }

    /// The tenants that have been woken, and whose pass has not begun.
    pub fn queue_depth(&self) -> usize {
        self.woken.lock().len()
    }

    pub fn passes(&self) -> u64 {
        self.passes.load(Ordering::Relaxed)
    }
}
