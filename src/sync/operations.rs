//! Applies an operation, such as a rollback or a suspension, to a target's records. Any replica can do this.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};

use super::{
    history::{self, History},
    queue::Queue,
};
use crate::cluster::{RecordStore, RecordStoreError, Writer};
use model::names::{TargetId, TenantName};
use planner::{Changes, Event, Records};

/// After a conflict, the watch needs a moment to deliver the write that came first.
const CONFLICTS: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(20)).with_factor(5.0).with_max_times(4);

pub(crate) struct Operations {
    pub(super) writer: Writer,
    pub(super) history: Arc<History>,
    pub(super) queue: Arc<Queue>,
}

impl Operations {
    /// Writes the changes that `decide` returns, and its events in the same write, so that there is never an effect
    /// without its entry in the history. `decide` is asked again after a conflict.
    pub async fn apply<E: From<RecordStoreError>>(
        &self,
        tenant: &TenantName,
        target_id: TargetId,
        decide: impl Fn(&Records) -> Result<(Changes, Vec<Event>), E>,
    ) -> Result<Vec<Event>, E> {
        let cache = &self.writer.cache;
        let mut record_store = RecordStore::new(tenant, target_id);
        let mut pauses = CONFLICTS.build();
        loop {
            record_store.refresh(&cache.inventory(), &cache.installation)?;
            let (changes, mut events) = decide(&record_store.records)?;
            self.history.stamp(&mut events);
            let written = record_store.write(&self.writer, &changes, &events).await;
            if written.as_ref().is_err_and(RecordStoreError::is_conflict)
                && let Some(pause) = pauses.next()
            {
                tokio::time::sleep(pause).await;
                continue;
            }
            self.queue.add(tenant);
            if written.is_ok() {
                events.iter().for_each(history::log);
                // The caller may read the history next. If this fails, the leader moves the events later.
                drop(self.history.flush(tenant, history::DEADLINE).await);
            }
            self.history.check_backlog(tenant);
            written?;
            return Ok(events);
        }
    }
}
