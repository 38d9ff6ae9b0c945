//! Follows a tenant's pull requests in the background, and feeds the commits of those that get a preview to its passes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    CommitReader, Engine, SourceError, TenantState,
    debouncer::Debouncer,
    source_watcher::{FIRST_RETRY, LONG_REST, jittered},
};
use crate::{
    forge::{self, Origin, PullRequest, Repo},
    git::{self, Access},
    store,
};
use model::{
    names::{CommitId, TargetId, TenantName},
    platform::{Platform, Tenant},
    source::SecretSource,
    text::causes,
};
use planner::{
    Snapshot,
    previews::{self, Candidate, Verdict},
};

/// Bounds the requests and comments that a flood of pull requests can cause.
const MAX_FOLLOWED: usize = 100;

#[derive(Default)]
pub(super) struct Pulls {
    pub relist: Debouncer,
    /// By number. `None` until a listing has been complete.
    pub open: parking_lot::Mutex<Option<Arc<BTreeMap<u32, Pull>>>>,
}

#[derive(Debug, Clone)]
pub(super) struct Pull {
    pub request: PullRequest,
    pub approval: Approval,
    pub verdict: Verdict,
}

#[derive(Debug, Clone)]
pub(super) enum Approval {
    NotNeeded,
    By(String),
    Missing,
    /// Previews share a namespace, and this Fission would let outside code read the others' secrets.
    Impossible,
    /// Why the forge will not say.
    Unverifiable(String),
}

#[derive(Default)]
struct PullReader {
    commits: CommitReader,
    /// A head that cannot be fetched within the limits is not fetched again at each poll.
    refused: Option<(CommitId, SourceError)>,
}

#[derive(Debug, thiserror::Error)]
enum ListError {
    #[error(transparent)]
    Forge(#[from] forge::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl Engine {
    /// Asks for the tenant's pull requests to be listed now.
    pub fn refresh_pulls(&self, tenant: &TenantName) {
        self.tenant(tenant).iter().for_each(|state| state.pulls.relist.send());
    }

    /// The tenant's repo as its forge's API knows it. `None` if it has no forge, or one without credentials.
    pub(super) fn forge_repo(&self, platform: &Platform, tenant: &Tenant) -> Result<Option<Repo>, forge::Error> {
        let forge = platform.forge_of(&tenant.repo).filter(|(_, forge)| forge.has_credentials());
        forge.map(|(_, forge)| self.forges.repo(forge, &tenant.repo)).transpose()
    }

    pub(super) async fn follow_pulls(self: &Arc<Self>, state: &Arc<TenantState>) {
        let (mut readers, mut retry, mut last_error) = (HashMap::new(), FIRST_RETRY, None);
        loop {
            let platform = self.platform();
            let Some(tenant) = platform.tenants.get(&state.name) else { return };
            let updated = Box::pin(self.update_previews(&platform, tenant, state, &mut readers)).await;
            let error = updated.as_ref().err().map(|error| causes(error));
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!(tenant = %state.name, error, "cannot list the pull requests; previews stay as they are");
            }
            last_error = error;
            let poll = platform.poll.duration();
            let pause;
            (pause, retry) = match updated {
                Ok(true) if matches!(self.forge_repo(&platform, tenant), Ok(None)) => (LONG_REST, FIRST_RETRY),
                Ok(true) => (poll, FIRST_RETRY),
                Ok(false) | Err(_) => (retry.min(poll), (2 * retry).min(poll)),
            };
            drop(platform);
            tokio::select! {
                () = tokio::time::sleep(jittered(pause)) => {}
                () = state.pulls.relist.next() => {}
            }
        }
    }

    /// False if some commit could not be fetched yet.
    async fn update_previews(
        self: &Arc<Self>,
        platform: &Platform,
        tenant: &Arc<Tenant>,
        state: &Arc<TenantState>,
        readers: &mut HashMap<u32, PullReader>,
    ) -> Result<bool, ListError> {
        let repo = self.forge_repo(platform, tenant)?.filter(|_| tenant.plan.previews.max > 0);
        let open = Arc::new(match &repo {
            Some(repo) => self.list_pulls(repo, tenant, state).await?,
            None => BTreeMap::new(),
        });
        let is_wanted = |number: &u32| open.get(number).is_some_and(|pull| pull.verdict == Verdict::Deploy);
        readers.retain(|number, _| is_wanted(number));
        *state.pulls.open.lock() = Some(open.clone());
        let has_previews = self.target_ids(state).len() > 1;
        {
            let mut source_watcher = state.source_watcher.lock();
            source_watcher
                .source_states
                .retain(|target_id, _| target_id.pull_request().is_none_or(|number| is_wanted(&number)));
            // An empty reading keeps a preview from counting as ended while its commit is being fetched.
            for number in open.keys().filter(|number| is_wanted(number)) {
                source_watcher.source_states.entry(TargetId::preview(*number)).or_default();
            }
            source_watcher.knows_previews = true;
        }
        if has_previews {
            self.wake(&state.name);
        }
        let Some(repo) = repo else { return Ok(true) };
        state.notifier.comments.notify_one();

        let mut is_complete = true;
        for pull in open.values().filter(|pull| pull.verdict == Verdict::Deploy).map(|pull| &pull.request) {
            let reader = readers.entry(pull.number).or_default();
            let read = self.read_pull(platform, tenant, state, &repo, pull, reader).await;
            is_complete &= !matches!(read, Err(SourceError::Unreachable(_)));
            let mut source_watcher = state.source_watcher.lock();
            let source_state = source_watcher.source_states.entry(TargetId::preview(pull.number)).or_default();
            let before = source_state.clone();
            source_state.update(read);
            if source_state.differs_from(&before) {
                self.wake(&state.name);
            }
        }
        Ok(is_complete)
    }

    async fn list_pulls(
        &self,
        repo: &Repo,
        tenant: &Tenant,
        state: &TenantState,
    ) -> Result<BTreeMap<u32, Pull>, ListError> {
        let running = self.running_previews(state);
        let mut open = repo.open_pull_requests(tenant.branch.as_str(), &running).await?;
        open.sort_by_key(|pull| Reverse((running.contains(&pull.number), pull.origin == Origin::Inside, pull.number)));
        open.truncate(MAX_FOLLOWED);

        let (now, plan) = (Timestamp::now(), tenant.plan.previews);
        let pushes = self.history.store.note_heads(&tenant.name, &open, now).await?;
        let earlier = state.pulls.open.lock().clone().unwrap_or_default();
        let known = |pull: &PullRequest| {
            earlier.get(&pull.number).filter(|it| it.request.head == pull.head).map(|it| it.approval.clone())
        };
        let (mut candidates, mut approvals) = (Vec::new(), Vec::new());
        for pull in &open {
            let (number, pushed_at) = (pull.number, pushes[&pull.number]);
            let approval = match pull.origin {
                Origin::Inside => Approval::NotNeeded,
                Origin::Outside if self.capabilities().exposes_secrets() => Approval::Impossible,
                Origin::Outside if previews::is_expired(pushed_at, plan, now) => Approval::Missing,
                Origin::Outside => match (repo.approver(pull).await, known(pull)) {
                    (Ok(approver), _) => approver.map_or(Approval::Missing, Approval::By),
                    // A forge that will not say has not withdrawn what it said of this very commit.
                    (Err(_), Some(approval @ Approval::By(_))) => approval,
                    (Err(error), None) if running.contains(&number) && !error.is_final() => return Err(error.into()),
                    (Err(error), _) => Approval::Unverifiable(causes(&error)),
                },
            };
            let is_trusted = matches!(approval, Approval::NotNeeded | Approval::By(_));
            candidates.push(Candidate { number, pushed_at, is_trusted, has_preview: running.contains(&number) });
            approvals.push(approval);
        }
        let verdicts = previews::decide(candidates, plan, now);
        let pulls = open.into_iter().zip(approvals);
        Ok(pulls
            .map(|(it, approval)| (it.number, Pull { verdict: verdicts[&it.number], request: it, approval }))
            .collect())
    }

    /// Those that were last wanted, or after a start those that the cluster has.
    fn running_previews(&self, state: &TenantState) -> Vec<u32> {
        let wanted = {
            let source_watcher = state.source_watcher.lock();
            source_watcher.knows_previews.then(|| source_watcher.source_states.keys().copied().collect())
        };
        wanted.unwrap_or_else(|| self.target_ids(state)).into_iter().filter_map(TargetId::pull_request).collect()
    }

    /// Reads the head that was listed, and so approved, wherever the pull request's ref has moved since.
    async fn read_pull(
        &self,
        platform: &Platform,
        tenant: &Arc<Tenant>,
        state: &Arc<TenantState>,
        repo: &Repo,
        pull: &PullRequest,
        reader: &mut PullReader,
    ) -> Result<Arc<Snapshot>, SourceError> {
        if let Some((_, refusal)) = reader.refused.as_ref().filter(|(head, _)| *head == pull.head) {
            return Err(refusal.clone());
        }
        let secrets_from = match pull.origin {
            Origin::Inside => tracked_commit(state)?,
            Origin::Outside => None,
        };
        let access = self.access(platform, &tenant.repo).await?;
        let context = self.context(tenant, TargetId::preview(pull.number));
        let (tenant, state, head) = (tenant.clone(), state.clone(), pull.head.clone());
        let reference = repo.pull_request_ref(pull.number);
        let read = reader
            .commits
            .lend(move |reader| {
                let objects = fetch_head(&state.mirror, &tenant, reference, &head, &access)?;
                let secrets = match secrets_from {
                    Some(commit) => SecretSource::Branch(objects.root(objects.commit(&commit)?.1)?),
                    None => SecretSource::Withheld,
                };
                reader.read(&objects, &head, &context, Some(secrets))?
            })
            .await;
        if let Err(refusal @ SourceError::Refused { commit: None, .. }) = &read {
            reader.refused = Some((pull.head.clone(), refusal.clone()));
        }
        read
    }
}

/// The last usable commit of the tracked branch. `None` if the branch has had none.
pub(super) fn tracked_commit(state: &TenantState) -> Result<Option<CommitId>, SourceError> {
    let source_state =
        state.source_watcher.lock().source_states.get(&TargetId::PRODUCTION).cloned().unwrap_or_default();
    match (source_state.snapshot, source_state.error) {
        (Some(snapshot), _) => match snapshot.commit.distrust() {
            Some(cause) => Err(SourceError::Refused { commit: None, cause: format!("on the tracked branch, {cause}") }),
            None => Ok(Some(snapshot.commit.id.clone())),
        },
        (None, Some(SourceError::Refused { .. })) => Ok(None),
        (None, _) => Err(SourceError::Unreachable("the tracked branch has not been read yet".to_owned())),
    }
}

/// Fetches from the tenant's own repo, never from a fork, and only if `head` is not in the mirror.
fn fetch_head<'a>(
    mirror: &'a git::Mirror,
    tenant: &Tenant,
    reference: String,
    head: &CommitId,
    access: &Access,
) -> Result<git::Objects<'a>, SourceError> {
    if let Some(objects) = mirror.open().ok().filter(|objects| objects.has(head)) {
        return Ok(objects);
    }
    let (objects, _) = mirror.fetch(&tenant.repo, std::slice::from_ref(&reference), access)?;
    if objects.has(head) {
        return Ok(objects);
    }
    Err(SourceError::Unreachable(format!("the forge's {reference} does not have {} yet", head.short())))
}
