//! Writes events to the database, and holds them while it is away, so that no deploy waits for it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast};

use super::latest::Latest;
use crate::store::Store;
use model::{platform::Platform, text::causes};
use planner::{Event, Happening};

/// How long a reconcile, or a program that is stopping, waits for the database.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
/// No one waits for the backlog, and a slow database must still get through a batch of it.
const BACKLOG_PATIENCE: Duration = Duration::from_secs(60);
const MAX_BACKLOG: usize = 50_000;

pub(crate) struct History {
    platform: Latest<Platform>,
    pub store: Store,
    backlog: Mutex<VecDeque<Event>>,
    has_backlog: Notify,
    happened: broadcast::Sender<Event>,
}

impl History {
    pub(super) fn new(store: Store, platform: Latest<Platform>) -> Self {
        Self {
            store,
            platform,
            backlog: Mutex::default(),
            has_backlog: Notify::new(),
            happened: broadcast::Sender::new(1024),
        }
    }

    /// Every event from now on, once it is in the database or waiting to be.
    pub fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.happened.subscribe()
    }

    pub async fn emit(&self, mut events: Vec<Event>) {
        let platform = self.platform.get();
        for event in &mut events {
            event.origin.platform = Some(platform.revision.clone()).filter(|revision| !revision.is_empty());
        }
        if events.is_empty() {
            return;
        }
        events.iter().for_each(log);
        let is_behind = !self.backlog.lock().is_empty();
        if is_behind || !self.write(&events, PATIENCE).await {
            let mut backlog = self.backlog.lock();
            let room = MAX_BACKLOG.saturating_sub(backlog.len());
            if events.len() > room {
                tracing::error!(
                    lost = events.len() - room,
                    "the database has been away too long to keep more history for it"
                );
            }
            backlog.extend(events.iter().take(room).cloned());
            self.has_backlog.notify_one();
        }
        events.into_iter().for_each(|event| drop(self.happened.send(event)));
    }

    pub(super) async fn run(self: Arc<Self>) {
        loop {
            self.has_backlog.notified().await;
            while !self.catch_up(BACKLOG_PATIENCE).await {
                tokio::time::sleep(PATIENCE).await;
            }
        }
    }

    pub(super) async fn close(&self) {
        self.catch_up(PATIENCE).await;
    }

    /// False if the database is still away.
    pub(super) async fn catch_up(&self, patience: Duration) -> bool {
        loop {
            let batch: Vec<_> = self.backlog.lock().iter().take(200).cloned().collect();
            if batch.is_empty() || !self.write(&batch, patience).await {
                return batch.is_empty();
            }
            self.backlog.lock().drain(..batch.len());
        }
    }

    async fn write(&self, events: &[Event], patience: Duration) -> bool {
        let error = match tokio::time::timeout(patience, self.store.add_events(events)).await {
            Ok(Ok(())) => return true,
            Ok(Err(error)) => causes(&error),
            Err(_) => "it did not answer".to_owned(),
        };
        tracing::warn!(error, "cannot write the history yet");
        false
    }
}

fn log(event: &Event) {
    let _span = tracing::info_span!("event", tenant = %event.tenant, slot = %event.target_id).entered();
    let function = event.function.as_ref().map(tracing::field::display);
    match &event.what {
        Happening::Deployed { version, .. } => tracing::info!(function, release = %version.release.name, "deployed"),
        Happening::Failed { cause, .. } => tracing::warn!(function, %cause, "failed"),
        Happening::Removed => tracing::info!(function, "removed"),
        Happening::Expired { .. } => tracing::info!(function, "expired"),
        Happening::Terms { .. } => tracing::debug!("plan applied"),
        Happening::ForcePushed { replaced } => tracing::warn!(%replaced, "the branch was force-pushed"),
        Happening::Repaired(change) => {
            tracing::warn!(function, object = %change.object, by = change.manager, "repaired drift")
        }
        Happening::Guardrails { changes } => tracing::info!(objects = changes.len(), "applied guardrails"),
        Happening::Steered { step, manual } => tracing::info!(function, by = manual.by, why = manual.reason, "{step}"),
        Happening::Concluded(verdict) => tracing::info!(commit = verdict.commit.id.short(), "{}", verdict.tally),
    }
}
