//! Compares the ledger with the records, and emits the events that the ledger lacks, marked as found late.
//!
//! Events are emitted after the records are written, so a crash or a lost answer between the two loses them. A tenant
//! is audited when this process takes the Lease, when the ledger is opened, and when its records change unexplained.

use std::sync::Arc;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;

use super::{
    audit_queue::AuditQueue,
    history::History,
    latest::Latest,
    leadership::Leadership,
    ledger_writer::{LedgerError, LedgerWriter},
    tenant::{TenantState, Tenants},
};
use crate::cluster::{Cache, RecordStore};
use model::platform::Platform;

const RETRIES: ExponentialBuilder = ExponentialBuilder::new().without_max_times();

pub(super) struct Auditor {
    pub cache: Arc<Cache>,
    pub leadership: Leadership,
    pub platform: Latest<Platform>,
    pub tenants: Arc<Tenants>,
    pub history: Arc<History>,
    pub ledger: Arc<LedgerWriter>,
    pub queue: Arc<AuditQueue>,
}

impl Auditor {
    pub async fn run(self: Arc<Self>) {
        let mut pauses = RETRIES.build();
        loop {
            // The ledger writer reports the errors, and the tenants stay in the queue.
            if self.leadership.leads() {
                drop(self.audit_pending().await);
            }
            if self.queue.pending().is_empty() {
                pauses = RETRIES.build();
                self.queue.added().await;
            } else {
                drop(tokio::time::timeout(pauses.next().unwrap_or_default(), self.queue.added()).await);
            }
        }
    }

    pub async fn audit_pending(&self) -> Result<(), LedgerError> {
        // Opening the ledger adds every tenant to the queue, so it is done first.
        self.ledger.catch_up().await?;
        let mut ready = Vec::new();
        for (name, request) in self.queue.pending() {
            let Some(tenant) = self.tenants.get(&name) else {
                self.queue.done(&name, request);
                continue;
            };
            let writes = *tenant.record_writes.lock().await;
            if !self.history.has_backlog(&name) {
                ready.push((tenant, writes, request));
            }
        }
        // The events of all the writes counted above are in the database, and after this in the ledger.
        self.ledger.catch_up().await?;
        for (tenant, writes, request) in ready {
            if self.audit(&tenant, writes).await? {
                self.queue.done(&tenant.name, request);
            }
        }
        Ok(())
    }

    /// Returns false if the tenant must be audited again, as when its records were written after `writes` was read.
    async fn audit(&self, tenant: &TenantState, writes: u64) -> Result<bool, LedgerError> {
        let Some(spec) = self.platform.get().tenants.get(&tenant.name).cloned() else { return Ok(true) };
        let mut targets = self.ledger.present(&tenant.name).await?;
        let writes_now = tenant.record_writes.lock().await;
        if *writes_now != writes {
            return Ok(false);
        }
        let inventory = self.cache.inventory();
        for target_id in RecordStore::target_ids(&tenant.name, &inventory) {
            targets.entry(target_id).or_default();
        }
        let mut missing = Vec::new();
        let mut is_complete = true;
        for (target_id, present) in targets {
            let mut record_store = RecordStore::new(&tenant.name, target_id);
            if record_store.refresh(&inventory, &self.cache.installation).is_err() {
                is_complete = false;
                continue;
            }
            let comparison =
                present.compare(&spec.target(target_id), &record_store.records, &inventory, Timestamp::now());
            is_complete &= comparison.undecided.is_empty();
            for mut event in comparison.missing {
                // What a backup brought back took effect at the restore, whatever time its record gives.
                if let Some(late) = &mut event.origin.late {
                    late.happened_at = late.happened_at.map(|at| at.max(record_store.restored_at().unwrap_or(at)));
                }
                missing.push(event);
            }
        }
        drop(inventory);
        self.history.emit(&tenant.name, missing).await;
        Ok(is_complete)
    }
}
