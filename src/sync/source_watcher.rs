//! Fetches and reads what each tenant's production and stages follow, and asks for a reconcile when it has changed.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    commit_reader::{CommitReader, Contexts},
    credentials::git_access,
    history::History,
    latest::Latest,
    leadership::Leadership,
    mode::Mode,
    pacing::{PollPauses, jittered, with_permit_for},
    queue::Queue,
    reports::Reports,
    source::SourceError,
    tenant::TenantState,
    watch_files::{Changes, FileWatcher},
};
use crate::{
    cluster::{self, Keys, Writer},
    forge::Forges,
    git::Tip,
    store::EventFilter,
};
use model::{
    names::TargetId,
    platform::{Platform, RepoUrl, Tenant},
    text::causes,
};
use planner::{Event, Happening, Snapshot};

const FETCHES_AT_ONCE: usize = 4;
/// A fetch that takes longer than this stops counting against the limit, so a hung server starves no one.
const SLOW_FETCH: Duration = Duration::from_millis(250);
/// Every so many polls there is a full fetch and a reconcile, in case a change went unnoticed.
const POLLS_PER_RESYNC: u64 = 10;
/// Polls are aligned to this many ticks in each period.
const TICKS: u32 = 30;
const REMEMBERED_FORCE_PUSHES: usize = 16;

/// Why the tracked branch is being read.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    /// A webhook, a file event or another replica reported a change.
    Notified,
    /// Only the list of refs is read, unless the branch has moved.
    Poll,
    /// The branch is fetched and the tenant reconciled, even if nothing seems to have changed.
    Resync,
}

pub(super) struct SourceWatcher {
    pub mode: Mode,
    pub leadership: Leadership,
    pub writer: Writer,
    pub platform: Latest<Platform>,
    pub forges: Arc<Forges>,
    pub queue: Arc<Queue>,
    pub reports: Arc<Reports>,
    pub history: Arc<History>,
    pub contexts: Contexts,
    pub files: Arc<FileWatcher>,
    pub fetches: Fetches,
}

/// Tenants whose git server has failed queue apart, so that the others' polls do not wait behind them.
pub(super) struct Fetches {
    usual: Semaphore,
    after_failure: Semaphore,
}

impl Default for Fetches {
    fn default() -> Self {
        Self { usual: Semaphore::new(FETCHES_AT_ONCE), after_failure: Semaphore::new(FETCHES_AT_ONCE) }
    }
}

impl Fetches {
    /// Someone is waiting for a push that we are `notified` of, so that does not queue behind the polls.
    async fn turn(&self, reason: Reason, has_failed: bool, notified: impl Future<Output = ()>) -> Turn<'_> {
        let queue = if has_failed { &self.after_failure } else { &self.usual };
        if reason == Reason::Notified {
            return (reason, queue.try_acquire().ok());
        }
        tokio::select! {
            biased;
            permit = queue.acquire() => (reason, permit.ok()),
            () = notified => (Reason::Notified, None),
        }
    }
}

type Turn<'a> = (Reason, Option<SemaphorePermit<'a>>);

/// Waits until a webhook, a file event or another replica reports a change.
async fn notified(tenant: &TenantState, changes: &mut Changes) {
    tokio::select! {
        () = tenant.requests.fetch.next() => {}
        () = changes.next() => {}
    }
}

impl SourceWatcher {
    /// Follows one tenant's branches and tags. Outside `serve` it returns after the first read.
    pub async fn run(&self, tenant: &Arc<TenantState>) {
        let mut readers = BTreeMap::<TargetId, CommitReader>::new();
        let mut changes = Changes::default();
        let mut watched = None;
        let (mut reason, mut has_failed) = (Reason::Resync, false);
        let mut pauses = PollPauses::default();
        // Tenants that start together have their resyncs at different times.
        for polls in fastrand::u64(..POLLS_PER_RESYNC).. {
            let platform = self.platform.get();
            let Some(spec) = platform.tenants.get(&tenant.name).cloned() else { return };
            if self.mode == Mode::Serve && (watched.as_ref() != Some(&spec.repo) || !changes.is_watching()) {
                changes =
                    if let RepoUrl::Local(repo) = &spec.repo { self.files.repo(repo) } else { Changes::default() };
                watched = Some(spec.repo.clone());
            }
            let is_tracked = |id: &TargetId| spec.targets().any(|tracked| tracked == *id);
            readers.retain(|id, _| is_tracked(id));
            tenant.sources.lock().by_target.retain(|id, _| is_tracked(id) || id.preview_id().is_some());
            for id in spec.targets() {
                // A notice that comes after the first read is left for the next round, as it may concern that one.
                let is_first = id == spec.main_target();
                let pushed = async {
                    if is_first { notified(tenant, &mut changes).await } else { std::future::pending().await }
                };
                let turn = async {
                    let turn = self.fetches.turn(reason, has_failed, pushed).await;
                    reason = turn.0;
                    turn
                };
                let reader = readers.entry(id).or_default();
                let read = Box::pin(self.read_target(&platform, &spec, id, tenant, reader, turn)).await;
                has_failed = matches!(read, Err(SourceError::Unreachable(_)));
                let has_changed = store_read(tenant, id, read, reader.tip.as_ref());
                // No watch reports that a trigger outside the tenant's namespace has released a route.
                let has_conflict = || self.reports.of_tenant(&tenant.name).iter().any(|it| it.has_route_conflict());
                if has_changed || reason != Reason::Poll || has_conflict() {
                    self.queue.add(&tenant.name);
                }
            }
            let pause = pauses.next(has_failed, platform.poll.duration());
            if self.mode != Mode::Serve {
                return;
            }
            // The request that a changed platform file sends may have been taken while this read waited for its turn.
            if !Arc::ptr_eq(&platform, &self.platform.get()) {
                tenant.fetch();
            }
            drop(platform);
            let routine = if polls.is_multiple_of(POLLS_PER_RESYNC) { Reason::Resync } else { Reason::Poll };
            reason = tokio::select! {
                () = tokio::time::sleep(until_tick(pause)) => routine,
                () = notified(tenant, &mut changes) => Reason::Notified,
            };
        }
    }

    async fn read_target(
        &self,
        platform: &Platform,
        spec: &Tenant,
        id: TargetId,
        tenant: &Arc<TenantState>,
        reader: &mut CommitReader,
        turn: impl Future<Output = Turn<'_>>,
    ) -> Result<Arc<Snapshot>, SourceError> {
        self.ensure_keys(tenant).await.map_err(|error| SourceError::Unreachable(causes(&error)))?;
        let access = git_access(&self.forges, platform, &spec.repo).await?;
        let (reason, permit) = turn.await;
        let context = self.contexts.of(spec, id);
        let target = context.target.clone();
        let tracked = spec.tracked_by(id);
        let (state, repo) = (tenant.clone(), spec.repo.clone());
        let (rewrite, rewritten) = std::sync::mpsc::channel();
        let job = reader.on_blocking_thread(move |reader| {
            if let Some((tip, last)) = reader.last_of(&context).filter(|_| reason == Reason::Poll)
                && state.mirror.is_current(&repo, &tracked, tip, &access)
            {
                return Ok(last.clone());
            }
            let before = context.target.branch().and_then(|branch| {
                let fetched = reader.tip.take().filter(|tip| tip.name() == branch.as_str());
                fetched.map(|tip| tip.commit).or_else(|| state.mirror.tip(branch))
            });
            state.mirror.with_tip(&repo, &tracked, &access, |objects, tip| {
                if let Some(before) = &before
                    && !objects.leads_to(before, &tip.commit)?
                {
                    drop(rewrite.send((before.clone(), tip.commit.clone())));
                }
                reader.tip = Some(tip.clone());
                reader.read(objects, &tip.commit, &context, None)
            })?
        });
        let read = with_permit_for(permit, SLOW_FETCH, job).await;
        if let Ok(moved) = rewritten.try_recv() {
            let what = Happening::ForcePushed { replaced: moved.0.clone() };
            let event = Event::new(&target, None, what, &moved, Timestamp::now());
            let event = Event { commit: Some(moved.1), ..event };
            if self.leadership.leads() {
                self.history.emit(&tenant.name, vec![event]).await;
            } else {
                let mut seen = tenant.force_pushes.lock();
                seen.truncate(REMEMBERED_FORCE_PUSHES - 1);
                seen.insert(0, event);
            }
        }
        if self.leadership.leads() {
            self.emit_unrecorded_force_pushes(tenant).await;
        }
        read
    }

    /// A force-push that this replica saw as a standby may have come while there was no leader to record it.
    async fn emit_unrecorded_force_pushes(&self, tenant: &TenantState) {
        let seen = std::mem::take(&mut *tenant.force_pushes.lock());
        for event in seen.into_iter().rev() {
            let Some(commit) = &event.commit else { continue };
            let recorded = self.history.store.events(&tenant.name, EventFilter::Commit(commit), None, u32::MAX).await;
            // While the database is away, recording it twice is the lesser harm.
            if !recorded.iter().flatten().any(|stored| stored.event.what == event.what) {
                self.history.emit(&tenant.name, vec![event]).await;
            }
        }
    }

    /// Gives a new tenant its keys. New keys could not decrypt any file in git, so deleted ones are stored again.
    async fn ensure_keys(&self, tenant: &TenantState) -> Result<(), cluster::Error> {
        let mut stored = self.writer.cache.keys(&tenant.name)?;
        if stored.is_none() && self.mode != Mode::Look {
            let keys = tenant.sources.lock().keys.clone().unwrap_or_else(Keys::generate);
            self.writer.store_keys(&tenant.name, &keys).await?;
            stored = self.writer.cache.keys(&tenant.name)?;
        }
        let sources = &mut *tenant.sources.lock();
        if stored.is_some() && stored != sources.keys {
            sources.keys = stored;
            sources.by_target.values_mut().for_each(|source| source.keys = None);
        }
        Ok(())
    }
}

/// Stores a read of what production or a stage follows, and returns whether it differs from the last.
fn store_read(tenant: &TenantState, id: TargetId, read: Result<Arc<Snapshot>, SourceError>, tip: Option<&Tip>) -> bool {
    let sources = &mut *tenant.sources.lock();
    let source = sources.by_target.entry(id).or_default();
    let before = source.clone();
    source.keys = source.keys.take().or_else(|| Some(sources.keys.as_ref()?.public(id)));
    source.reference = tip.map(|tip| tip.name().into()).or(source.reference.take());
    source.update(read);
    if let Some(error) = source.error.as_ref().filter(|_| source.error != before.error) {
        tracing::warn!(tenant = %tenant.name, target = %id, %error, "cannot read the repo; nothing will be deleted");
    }
    // Previews take their secrets from this branch.
    if !source.has_snapshot_of(&before) {
        tenant.list_pulls();
    }
    source.differs_from(&before)
}

/// About `period`, ending on a tick that all tenants share. Polls that run together take less CPU than one by one.
fn until_tick(period: Duration) -> Duration {
    let now = Timestamp::now().as_duration().unsigned_abs();
    let tick = (period / TICKS).as_nanos().max(1);
    Duration::from_nanos_u128((now + jittered(period)).as_nanos().next_multiple_of(tick)) - now
}
