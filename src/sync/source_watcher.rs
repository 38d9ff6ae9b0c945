//! Fetches and reads a tenant's repo in the background. What it finds is an observation for the next pass.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Engine, Mode, TenantState, turn::within_turn, watch_files::Changes};
use crate::{
    cluster::{Keys, PublicKeys},
    git::{self, Access, Objects},
};
use model::{
    names::{CommitId, TargetId},
    platform::{Branch, Platform, RepoUrl, Tenant},
    source::{Context, Dir, ScanError, Scanner, SecretSource},
    text::causes,
};
use planner::{Commit, Desired, Event, Happening, Snapshot};

/// A fetch that takes longer than this stops counting against the others, so hung servers starve no one.
const BRISK: Duration = Duration::from_millis(250);
/// Whatever changes is noticed by itself. A whole fetch and a pass come now and then all the same, in case it was not.
const POLLS_BETWEEN_REVIEWS: u64 = 10;
/// In each period between two polls.
const BEATS: u32 = 30;
/// For a loop that has nothing to do until it is nudged.
pub(super) const LONG_REST: Duration = Duration::from_hours(1);
pub(super) const FIRST_RETRY: Duration = Duration::from_secs(2);

/// What is known of each of a tenant's targets' source.
#[derive(Default)]
pub struct SourceWatcher {
    pub source_states: BTreeMap<TargetId, SourceState>,
    /// The last list of pull requests was complete, so a preview with no reading has ended.
    pub knows_previews: bool,
    /// The term of the Lease in which all this was read.
    pub(super) term: u64,
    /// As last seen, so that they can be put back if their Secret is deleted.
    pub(super) keys: Option<(Keys, PublicKeys)>,
}

/// Why the tracked branch is being read.
#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    /// We were told of a change.
    Hint,
    /// Only the list of refs is read, unless the branch has moved.
    Poll,
    Review,
}

#[derive(Debug, Clone, Default)]
pub struct SourceState {
    /// The last commit that could be read.
    pub snapshot: Option<Arc<Snapshot>>,
    /// When that commit was first seen.
    pub seen_at: Timestamp,
    /// Why the latest attempt failed.
    pub error: Option<SourceError>,
    pub keys: Option<PublicKeys>,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum SourceError {
    #[error("{0}")]
    Unreachable(String),
    /// The repo answered, and what it holds cannot be used.
    #[error("{cause}")]
    Refused { commit: Option<Box<Commit>>, cause: String },
}

impl From<git::Error> for SourceError {
    fn from(error: git::Error) -> Self {
        match error {
            git::Error::Unreachable { .. } | git::Error::Damaged(_) => Self::Unreachable(error.to_string()),
            _ => Self::Refused { commit: None, cause: error.to_string() },
        }
    }
}

impl SourceState {
    pub fn wanted(&self) -> Desired<'_> {
        match (&self.snapshot, &self.error) {
            (Some(snapshot), None) => Desired::Current(snapshot),
            (last, _) => Desired::Unknown(last.as_deref()),
        }
    }

    pub fn is_refused(&self) -> bool {
        matches!(self.error, Some(SourceError::Refused { .. }))
    }

    fn has_snapshot_of(&self, other: &Self) -> bool {
        self.snapshot.as_ref().map(Arc::as_ptr) == other.snapshot.as_ref().map(Arc::as_ptr)
    }

    pub(super) fn differs_from(&self, other: &Self) -> bool {
        !self.has_snapshot_of(other) || self.error != other.error || self.keys != other.keys
    }

    pub fn update(&mut self, read: Result<Arc<Snapshot>, SourceError>) {
        self.error = read.as_ref().err().cloned();
        if let Ok(snapshot) = read {
            if self.snapshot.as_ref().is_none_or(|last| last.commit.id != snapshot.commit.id) {
                self.seen_at = Timestamp::now();
            }
            self.snapshot = Some(snapshot);
        }
    }
}

/// Reads one target's commits, remembering enough that each costs only what it changed.
#[derive(Default)]
pub struct CommitReader {
    scanner: Option<Scanner>,
    /// The last snapshot, its root, and the root that its secrets came from.
    last: Option<(Arc<Snapshot>, Arc<Dir>, Option<model::names::ObjectId>)>,
    /// Where the last fetch found the tracked branch.
    tip: Option<(Branch, CommitId)>,
}

impl CommitReader {
    /// Runs `read`, which may block, on a thread that is meant for that.
    pub(super) async fn lend(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<Arc<Snapshot>, SourceError> + Send + 'static,
    ) -> Result<Arc<Snapshot>, SourceError> {
        let mut lent = std::mem::take(self);
        let job = tokio::task::spawn_blocking(move || (read(&mut lent), lent));
        let read;
        (read, *self) = job.await.map_err(|error| SourceError::Unreachable(error.to_string()))?;
        read
    }

    /// The tracked branch as it was last read, if reading that commit again would give the same.
    fn last_of(&self, branch: &Branch, context: &Context) -> Option<&Arc<Snapshot>> {
        let ((snapshot, ..), (tracked, tip)) = self.last.as_ref().zip(self.tip.as_ref())?;
        (tracked == branch && *tip == snapshot.commit.id && self.scanner.as_ref()?.context() == context)
            .then_some(snapshot)
    }

    /// With no `secrets`, they come from the commit itself. Only damage to the mirror is the outer error.
    pub fn read(
        &mut self,
        objects: &Objects<'_>,
        id: &CommitId,
        context: &Context,
        secrets: Option<SecretSource>,
    ) -> Result<Result<Arc<Snapshot>, SourceError>, git::Error> {
        if self.scanner.take_if(|scanner| scanner.context() != context).is_some() {
            self.last = None;
        }
        let secrets_id = secrets.as_ref().and_then(SecretSource::root).map(|root| root.id);
        if let Some((snapshot, ..)) =
            self.last.as_ref().filter(|(last, _, secrets)| last.commit.id == *id && *secrets == secrets_id)
        {
            return Ok(Ok(snapshot.clone()));
        }
        let (commit, tree) = objects.commit(id)?;
        let commit = Commit { signature: objects.signature(id, &context.signing_keys)?, ..commit };
        let refuse = |commit, cause: &dyn ToString| {
            Ok(Err(SourceError::Refused { commit: Some(Box::new(commit)), cause: cause.to_string() }))
        };
        let root = match objects.root(tree) {
            Err(error @ git::Error::TooLarge(_)) => return refuse(commit, &error),
            root => root?,
        };
        let secrets = secrets.unwrap_or_else(|| SecretSource::Branch(root.clone()));
        let source =
            match self.scanner.get_or_insert_with(|| Scanner::new(context.clone())).scan(&root, &secrets, objects) {
                Ok(source) => source,
                Err(ScanError::Unreadable(error)) => return Err(error.into()),
                Err(error) => return refuse(commit, &error),
            };
        let snapshot = Arc::new(Snapshot { commit, source });
        self.last = Some((snapshot.clone(), root, secrets_id));
        Ok(Ok(snapshot))
    }
}

impl TenantState {
    /// Takes in a read of the tracked branch. True if it differs from the last.
    fn note_branch(&self, read: Result<Arc<Snapshot>, SourceError>) -> bool {
        let mut source_watcher = self.source_watcher.lock();
        let keys = source_watcher.keys.as_ref().map(|(_, public)| public.clone());
        let source_state = source_watcher.source_states.entry(TargetId::PRODUCTION).or_default();
        let before = source_state.clone();
        source_state.keys = keys;
        source_state.update(read);
        if let Some(error) = source_state.error.as_ref().filter(|_| source_state.error != before.error) {
            tracing::warn!(tenant = %self.name, %error, "cannot read the repo; nothing will be deleted");
        }
        // Previews take their secrets from this branch.
        if !source_state.has_snapshot_of(&before) {
            self.pulls.relist.send();
        }
        source_state.differs_from(&before)
    }
}

/// Spreads out the polls of tenants that started together.
pub fn jittered(period: Duration) -> Duration {
    period.mul_f64(0.8 + 0.4 * fastrand::f64())
}

/// About `period`, ending on a beat that all tenants share. Polls that run together take less CPU than one by one.
fn until_beat(period: Duration) -> Duration {
    let (now, beat) = (Timestamp::now().as_duration().unsigned_abs(), (period / BEATS).as_nanos().max(1));
    Duration::from_nanos_u128((now + jittered(period)).as_nanos().next_multiple_of(beat)) - now
}

impl Engine {
    pub fn context(&self, tenant: &Tenant, target_id: TargetId) -> Context {
        let (runtimes, fission_namespace) = (self.platform().runtimes.clone(), self.capabilities().namespace.clone());
        let (opener, signing_keys) = (self.opener(&tenant.name, target_id), tenant.signing_keys.clone());
        Context {
            target: tenant.target(target_id),
            runtimes,
            path: tenant.path.clone(),
            fission_namespace,
            opener,
            signing_keys,
        }
    }

    /// The credentials for `repo`, read afresh so that a rotated token is picked up.
    pub async fn access(&self, platform: &Platform, repo: &RepoUrl) -> Result<Access, SourceError> {
        let token = match platform.forge_of(repo) {
            Some((_, forge)) => self.forges.git_token(forge, repo).await,
            None => Ok(None),
        };
        let token = token.map_err(|error| SourceError::Unreachable(causes(&error)))?;
        Ok(Access { token, ssh: platform.ssh.clone() })
    }

    pub(super) async fn follow_repo(&self, state: &Arc<TenantState>) {
        let (mut reader, mut changes, mut watched) = (CommitReader::default(), Changes::default(), None);
        let (mut occasion, mut retry) = (Occasion::Review, FIRST_RETRY);
        // Tenants that start together have their reviews at different times.
        for polls in fastrand::u64(..POLLS_BETWEEN_REVIEWS).. {
            let platform = self.platform();
            let Some(tenant) = platform.tenants.get(&state.name).cloned() else { return };
            if self.mode == Mode::Serve && (watched.as_ref() != Some(&tenant.repo) || !changes.is_watching()) {
                changes =
                    if let RepoUrl::Local(repo) = &tenant.repo { self.files.repo(repo) } else { Changes::default() };
                watched = Some(tenant.repo.clone());
            }
            let read = Box::pin(self.read_branch(&platform, tenant, state, &mut reader, occasion)).await;
            let poll = platform.poll.duration();
            let pause = if matches!(read, Err(SourceError::Unreachable(_))) { retry.min(poll) } else { poll };
            retry = if read.is_ok() { FIRST_RETRY } else { (2 * retry).min(poll) };
            let has_news = state.note_branch(read);
            // No watch tells a tenant that a trigger outside its namespace has let go of a route.
            let has_rival = || self.reports(&state.name).iter().any(|report| report.has_route_conflict());
            if has_news || occasion != Occasion::Poll || has_rival() {
                self.wake(&state.name);
            }
            if self.mode != Mode::Serve {
                return;
            }
            drop(platform);
            let routine = if polls.is_multiple_of(POLLS_BETWEEN_REVIEWS) { Occasion::Review } else { Occasion::Poll };
            occasion = tokio::select! {
                () = tokio::time::sleep(until_beat(pause)) => routine,
                () = state.refresh.next() => Occasion::Hint,
                () = changes.next() => Occasion::Hint,
            };
        }
    }

    async fn read_branch(
        &self,
        platform: &Platform,
        tenant: Arc<Tenant>,
        state: &Arc<TenantState>,
        reader: &mut CommitReader,
        occasion: Occasion,
    ) -> Result<Arc<Snapshot>, SourceError> {
        self.keep_keys(state).await.map_err(|error| SourceError::Unreachable(causes(&error)))?;
        let (access, context) =
            (self.access(platform, &tenant.repo).await?, self.context(&tenant, TargetId::PRODUCTION));
        // Someone is waiting for a push that we were told of, so it does not queue behind the polls.
        let permit = if occasion == Occasion::Hint {
            self.fetches.try_acquire().ok()
        } else {
            self.fetches.acquire().await.ok()
        };
        let (state, target, (rewrite, rewritten)) = (state.clone(), context.target.clone(), std::sync::mpsc::channel());
        let job = reader.lend(move |reader| {
            if let Some(last) = reader.last_of(&tenant.branch, &context).filter(|_| occasion == Occasion::Poll)
                && state.mirror.is_current(&tenant.repo, &tenant.branch, &last.commit.id, &access)
            {
                return Ok(last.clone());
            }
            let before = reader.tip.take().filter(|(branch, _)| *branch == tenant.branch).map(|(_, tip)| tip);
            let before = before.or_else(|| state.mirror.tip(&tenant.branch));
            state.mirror.with_branch(&tenant.repo, &tenant.branch, &access, |objects, tip| {
                if let Some(before) = &before
                    && !objects.leads_to(before, tip)?
                {
                    drop(rewrite.send((before.clone(), tip.clone())));
                }
                reader.tip = Some((tenant.branch.clone(), tip.clone()));
                reader.read(objects, tip, &context, None)
            })?
        });
        let read = within_turn(permit, BRISK, job).await;
        if let Ok(moved) = rewritten.try_recv() {
            let what = Happening::ForcePushed { replaced: moved.0.clone() };
            let event = Event::new(&target, None, what, &moved, Timestamp::now());
            self.emit(vec![Event { commit: Some(moved.1), ..event }]).await;
        }
        read
    }
}
