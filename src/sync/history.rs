//! Writes events to the database. Those that it does not take wait in the cluster, in the tenant's outbox, so that no
//! deploy waits for the database and no event ends with the process.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast};

use super::{
    latest::Latest,
    leadership::Leadership,
    problems::{ProblemKind, Problems},
    queue::Queue,
};
use crate::{
    cluster::{self, Outbox, Writer},
    store::{self, Store},
};
use model::{names::TenantName, platform::Platform, text::causes};
use planner::{Event, Happening};

/// How long a reconcile or a request waits for the database.
pub(super) const DEADLINE: Duration = Duration::from_secs(2);
/// No one waits for a backlog, and a slow database must still get through a batch of it.
const BACKLOG_DEADLINE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(2);
const EVENTS_AT_ONCE: usize = 200;
/// How many ConfigMaps one tenant's events may take up. Further events wait in memory.
const MAX_BATCHES: usize = 200;
const MAX_IN_MEMORY: usize = 50_000;

#[derive(Debug, thiserror::Error)]
pub(super) enum FlushError {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
}

pub(crate) struct History {
    pub(super) store: Store,
    pub(super) writer: Writer,
    pub(super) platform: Latest<Platform>,
    pub(super) problems: Arc<Problems>,
    pub(super) queue: Arc<Queue>,
    pub(super) state: State,
}

pub(super) struct State {
    /// Events that are in neither the database nor an outbox yet.
    unsaved: Mutex<BTreeMap<TenantName, Vec<Event>>>,
    /// The tenants that may have events in their outbox or in memory.
    behind: Mutex<BTreeSet<TenantName>>,
    has_backlog: Notify,
    stored: broadcast::Sender<Event>,
}

impl Default for State {
    fn default() -> Self {
        let stored = broadcast::Sender::new(1024);
        Self { unsaved: Mutex::default(), behind: Mutex::default(), has_backlog: Notify::new(), stored }
    }
}

impl History {
    /// Receives each event that this process stores in the database from now on.
    pub fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.state.stored.subscribe()
    }

    /// Adds events of one tenant to the history, after any that are waiting.
    pub async fn emit(&self, tenant: &TenantName, mut events: Vec<Event>) {
        if events.is_empty() {
            return;
        }
        self.stamp(&mut events);
        events.iter().for_each(log);
        let outbox = self.outbox(tenant);
        let is_behind = self.problems.has(ProblemKind::History)
            || outbox.batches() > 0
            || self.state.unsaved.lock().contains_key(tenant);
        // The outbox may hold the operation that led to these events, which must come first.
        if !is_behind && self.write(&[outbox.events(), events.clone()].concat(), DEADLINE).await.is_ok() {
            return;
        }
        self.keep_in_memory(tenant, events);
        self.save(tenant).await;
        self.check_backlog(tenant);
    }

    /// How many events wait for the database.
    pub fn backlog(&self) -> usize {
        let behind = self.state.behind.lock().clone();
        let in_outboxes: usize = behind.iter().map(|tenant| self.outbox(tenant).len()).sum();
        in_outboxes + self.state.unsaved.lock().values().map(Vec::len).sum::<usize>()
    }

    /// Gives `events` the revision of the platform file that is in force.
    pub(super) fn stamp(&self, events: &mut [Event]) {
        let platform = self.platform.get();
        for event in events {
            event.origin.platform = Some(&platform.revision).filter(|revision| !revision.is_empty()).cloned();
        }
    }

    pub(super) fn has_backlog(&self, tenant: &TenantName) -> bool {
        let is_in_memory = self.state.unsaved.lock().contains_key(tenant);
        is_in_memory || !self.outbox(tenant).is_empty()
    }

    /// Has the tenant's waiting events, if there are any, moved to the database in the background.
    pub(super) fn check_backlog(&self, tenant: &TenantName) {
        if self.has_backlog(tenant) {
            self.state.behind.lock().insert(tenant.clone());
            self.state.has_backlog.notify_one();
        }
    }

    /// Moves waiting events to the database whenever this process leads.
    pub(super) async fn run(self: Arc<Self>, leadership: Leadership) {
        loop {
            self.state.has_backlog.notified().await;
            while self.is_behind() {
                if !leadership.leads() || !self.flush_all(BACKLOG_DEADLINE).await {
                    self.save_all().await;
                    tokio::time::sleep(RETRY).await;
                }
            }
            self.problems.set(ProblemKind::History, None);
        }
    }

    /// For a process that is about to end: what the database does not take now stays in the outboxes.
    pub(super) async fn close(&self) {
        self.flush_all(DEADLINE).await;
        self.save_all().await;
    }

    /// Moves the tenant's waiting events to the database.
    pub(super) async fn flush(&self, tenant: &TenantName, deadline: Duration) -> Result<(), FlushError> {
        let unsaved = self.unsaved(tenant);
        let outbox = self.outbox(tenant);
        let mut events = [outbox.events(), unsaved.clone()].concat();
        events.sort_by_key(|event| event.at);
        for chunk in events.chunks(EVENTS_AT_ONCE) {
            self.write(chunk, deadline).await?;
        }
        self.forget_unsaved(tenant, &unsaved);
        outbox.clear(&self.writer).await?;
        // Clearing rewrites record shards, so a reconcile may have met a conflict.
        self.queue.add(tenant);
        Ok(())
    }

    /// Stores `events` in the database, or fails.
    pub(super) async fn write(&self, events: &[Event], deadline: Duration) -> Result<(), store::Error> {
        let write = async { tokio::time::timeout(deadline, self.store.add_events(events)).await? };
        for event in self.problems.track(ProblemKind::History, write.await)? {
            // A verdict is emitted again after each start, so it is logged only if it was new.
            if let Happening::Concluded(verdict) = &event.what {
                let commit = verdict.commit.id.short();
                tracing::info!(tenant = %event.tenant, target = %event.target_id, commit, "{}", verdict.tally);
            }
            drop(self.state.stored.send(event));
        }
        Ok(())
    }

    fn outbox(&self, tenant: &TenantName) -> Outbox {
        Outbox::of(&self.writer.cache, tenant)
    }

    fn is_behind(&self) -> bool {
        let mut behind = self.state.behind.lock();
        behind.retain(|tenant| self.has_backlog(tenant));
        !behind.is_empty()
    }

    /// Returns whether every flush succeeded.
    async fn flush_all(&self, deadline: Duration) -> bool {
        let mut is_complete = true;
        let behind = self.state.behind.lock().clone();
        for tenant in &behind {
            if !self.has_backlog(tenant) {
                continue;
            }
            match self.flush(tenant, deadline).await {
                Ok(()) => {}
                Err(FlushError::Store(_)) => return false,
                Err(FlushError::Cluster(error)) => {
                    if error.code() != Some(409) {
                        tracing::warn!(%tenant, error = causes(&error), "cannot clear the stored events yet");
                    }
                    is_complete = false;
                }
            }
        }
        is_complete
    }

    fn keep_in_memory(&self, tenant: &TenantName, mut events: Vec<Event>) {
        {
            let mut unsaved = self.state.unsaved.lock();
            let free = MAX_IN_MEMORY.saturating_sub(unsaved.values().map(Vec::len).sum());
            if events.len() > free {
                tracing::error!(%tenant, lost = events.len() - free, "too many events wait for the database");
                events.truncate(free);
            }
            unsaved.entry(tenant.clone()).or_default().extend(events);
        }
        self.check_backlog(tenant);
    }

    fn unsaved(&self, tenant: &TenantName) -> Vec<Event> {
        self.state.unsaved.lock().get(tenant).cloned().unwrap_or_default()
    }

    fn forget_unsaved(&self, tenant: &TenantName, saved: &[Event]) {
        let saved: HashSet<_> = saved.iter().map(|event| event.id).collect();
        let mut unsaved = self.state.unsaved.lock();
        if let Some(events) = unsaved.get_mut(tenant) {
            events.retain(|event| !saved.contains(&event.id));
            if events.is_empty() {
                unsaved.remove(tenant);
            }
        }
    }

    /// Moves the tenant's events from memory to its outbox.
    async fn save(&self, tenant: &TenantName) {
        let outbox = self.outbox(tenant);
        if outbox.batches() >= MAX_BATCHES {
            return;
        }
        let events = self.unsaved(tenant);
        match outbox.add(&self.writer, &events).await {
            Ok(()) => self.forget_unsaved(tenant, &events),
            Err(error) => tracing::warn!(%tenant, error = causes(&error), "cannot keep events in the cluster yet"),
        }
    }

    async fn save_all(&self) {
        let tenants: Vec<_> = self.state.unsaved.lock().keys().cloned().collect();
        for tenant in tenants {
            self.save(&tenant).await;
        }
    }
}

pub(super) fn log(event: &Event) {
    let _span = tracing::info_span!("event", tenant = %event.tenant, target = %event.target_id).entered();
    let function = event.function.as_ref().map(tracing::field::display);
    let found_late = event.origin.late.map(|_| true);
    match &event.what {
        Happening::Deployed { version, .. } => {
            tracing::info!(function, release = %version.release.name, found_late, "deployed");
        }
        Happening::Failed { cause, .. } => tracing::warn!(function, %cause, "failed"),
        Happening::Shifted { release, share } => tracing::info!(function, %release, %share, "rolling out"),
        Happening::Degraded { failures, calls, .. } => tracing::warn!(function, failures, calls, "degraded"),
        Happening::Recovered { .. } => tracing::info!(function, "recovered"),
        Happening::DevBegan { by } => tracing::info!(by, "dev began"),
        Happening::DevEnded { by } => tracing::info!(by, "dev ended"),
        Happening::Invoked { by, request } => tracing::info!(function, by, request, "invoked"),
        Happening::Removed { .. } => tracing::info!(function, found_late, "removed"),
        Happening::Expired { .. } => tracing::info!(function, found_late, "expired"),
        Happening::ForcePushed { replaced } => tracing::warn!(%replaced, "the branch was force-pushed"),
        Happening::Restored => tracing::info!("the records were restored from a backup"),
        Happening::Repaired(change) => {
            tracing::warn!(function, object = %change.object, by = change.manager, "drift repaired");
        }
        Happening::Guardrails { changes } => tracing::info!(objects = changes.len(), "applied guardrails"),
        Happening::Steered { step, manual } => tracing::info!(function, by = manual.by, why = manual.reason, "{step}"),
        Happening::Terms { .. } | Happening::Concluded(_) => {}
    }
}
