//! How busy the loop is, for the metrics.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;

use super::Engine;
use crate::names::{ForgeName, TenantName};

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

impl Engine {
    /// How many requests each forge last said that it still allows. One that names no limit is left out.
    pub fn forge_allowances(&self) -> Vec<(ForgeName, i64)> {
        let platform = self.platform();
        platform.forges.iter().filter_map(|(name, forge)| Some((name.clone(), self.forges.remaining(forge)?))).collect()
    }
}
