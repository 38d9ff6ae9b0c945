//! Reads the logs of a release whose calls have failed, and stores what they say while its pods are still there.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::SignedDuration;
use tokio::sync::broadcast::{Receiver, error::RecvError};

use super::{monitor::NewFailures, reports::Reports};
use crate::{
    cluster::Writer,
    fission::{Failure, LogCursor, Pods, Release},
    store::{ErrorGroup, Store},
    usage::{Callee, ReleaseId},
};
use model::{release::Revision, text::causes};
use planner::{
    Observed,
    render::{Key, Kind},
};

/// The logs of one release are read at most this often.
const PAUSE: Duration = Duration::from_secs(2);
const RELEASES_AT_ONCE: usize = 4;
const DEADLINE: Duration = Duration::from_secs(20);
/// A call's traceback is logged before the router counts it, and by another node's clock.
const MARGIN: SignedDuration = SignedDuration::from_secs(5);
/// One reading stores at most this many groups, so that one function cannot push out all of its tenant's others.
const GROUPS_AT_ONCE: usize = 10;

pub(super) struct ErrorCollector {
    pub writer: Writer,
    pub store: Store,
    pub reports: Arc<Reports>,
}

/// How far the logs of one release have been read.
#[derive(Default)]
struct Progress {
    cursor: LogCursor,
    /// Logs are read after the counters, so this many tracebacks are of calls that a later reading will count.
    surplus: u64,
}

impl ErrorCollector {
    pub async fn run(self, mut readings: Receiver<Arc<[NewFailures]>>) {
        let mut progress = HashMap::<ReleaseId, Progress>::new();
        loop {
            let mut failing = HashMap::<ReleaseId, NewFailures>::new();
            while failing.is_empty() || !readings.is_empty() {
                let found = match readings.recv().await {
                    Ok(found) => found,
                    Err(RecvError::Lagged(_)) => continue,
                    Err(RecvError::Closed) => return,
                };
                for new in found.iter() {
                    failing.entry(new.release.clone()).and_modify(|it| it.calls += new.calls).or_insert(new.clone());
                }
            }
            progress.retain(|release, _| self.function(release).is_some());
            let work: Vec<_> = failing.into_values().map(|new| (progress.remove(&new.release), new)).collect();
            let collections =
                futures::stream::iter(work).map(|(so_far, new)| self.collect(new, so_far.unwrap_or_default()));
            progress.extend(collections.buffer_unordered(RELEASES_AT_ONCE).collect::<Vec<_>>().await);
            tokio::time::sleep(PAUSE).await;
        }
    }

    fn function(&self, release: &ReleaseId) -> Option<Arc<Observed>> {
        let key = Key::new(Kind::Function, &release.namespace.parse().ok()?, &release.name);
        self.writer.cache.read().inventory.get(&key).cloned()
    }

    /// The revision behind a Function, which says what to redact and where its files are in the repo.
    fn revision(&self, callee: &Callee, function: &Observed) -> Option<Arc<Revision>> {
        let report = self.reports.get(&callee.tenant, callee.target_id)?;
        let status = report.status(&callee.function)?;
        let served = status.record.iter().flat_map(|record| record.history()).map(|served| &served.revision);
        let canary = status.record.iter().flat_map(|record| &record.canary).map(|canary| &canary.revision);
        let declared = status.declared.iter().flat_map(|declared| &declared.definition).map(|it| &it.revision);
        served.chain(canary).chain(declared).find(|it| *it.release.name.as_str() == *function.key.name).cloned()
    }

    async fn collect(&self, new: NewFailures, mut progress: Progress) -> (ReleaseId, Progress) {
        let collected = tokio::time::timeout(DEADLINE, self.store_failures(&new, &mut progress)).await;
        if let Err(error) = collected.unwrap_or_else(|late| Err(causes(&late))) {
            tracing::warn!(release = new.release.name, error, "cannot keep the errors of a release");
        }
        (new.release, progress)
    }

    async fn store_failures(&self, new: &NewFailures, progress: &mut Progress) -> Result<(), String> {
        let Some(function) = self.function(&new.release) else { return Ok(()) };
        let Some((callee, namespace)) = Callee::of(&function).zip(function.key.namespace.as_ref()) else {
            return Ok(());
        };
        let Some(revision) = self.revision(&callee, &function) else { return Ok(()) };
        let pods = Pods { api: &self.writer.api, namespace };
        let release = Release { pods, function: &function, revision: &revision };
        let since = Some(new.since - MARGIN);
        let read = async { release.logged_failures(&release.redactor().await?, since, &mut progress.cursor).await };
        let logged = read.await.map_err(|error| causes(&error))?;
        let mut calls = new.calls;
        let explained = progress.surplus + logged.iter().map(|failure| failure.count).sum::<u64>();
        let errors = calls.server_errors.saturating_sub(calls.timeouts);
        calls.server_errors -= errors.min(explained);
        progress.surplus = explained.saturating_sub(errors);
        let failures = Failure::complete(logged, &calls, &revision);
        let group = |Failure { cause, traceback, count, last }| ErrorGroup {
            function: callee.function.clone(),
            release: revision.release.name.clone(),
            first: last,
            cause,
            traceback,
            count,
            last,
        };
        let groups: Vec<_> = failures.into_iter().take(GROUPS_AT_ONCE).map(group).collect();
        self.store.add_errors(&callee, &groups).await.map_err(|error| causes(&error))
    }
}
