//! Lists each tenant's pull requests, decides which get a preview, and reads their commits for the reconciler.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    commit_reader::{CommitReader, Contexts},
    credentials::{forge_repo, git_access},
    latest::Latest,
    pacing::{LONG_SLEEP, PollPauses, jittered},
    pull::{Approval, Pull},
    queue::Queue,
    source::SourceError,
    tenant::TenantState,
};
use crate::{
    cluster::Cache,
    forge::{self, Forges, Origin, PullRequest, Repo},
    git::{self, Access},
    store::{self, Store},
};
use model::{
    names::{CommitId, TargetId},
    platform::{Platform, Tenant, Tracked},
    text::causes,
};
use planner::{
    Snapshot,
    capabilities::Capabilities,
    previews::{self, Candidate, Verdict},
};

/// Bounds the requests and comments that a flood of pull requests can cause.
const MAX_FOLLOWED: usize = 100;

pub(super) struct PullWatcher {
    pub cache: Arc<Cache>,
    pub store: Store,
    pub platform: Latest<Platform>,
    pub capabilities: Latest<Capabilities>,
    pub forges: Arc<Forges>,
    pub queue: Arc<Queue>,
    pub contexts: Contexts,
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

impl PullWatcher {
    /// Follows one tenant's pull requests.
    pub async fn run(&self, state: &Arc<TenantState>) {
        let mut readers = HashMap::new();
        let mut pauses = PollPauses::default();
        let mut last_error = None;
        loop {
            let platform = self.platform.get();
            let Some(tenant) = platform.tenants.get(&state.name) else { return };
            let updated = Box::pin(self.update_previews(&platform, tenant, state, &mut readers)).await;
            let error = updated.as_ref().err().map(|error| causes(error));
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!(tenant = %state.name, error, "cannot list the pull requests; previews stay as they are");
            }
            last_error = error;
            let is_complete = matches!(updated, Ok(true));
            let mut pause = pauses.next(!is_complete, platform.poll.duration());
            if is_complete && matches!(forge_repo(&self.forges, &platform, tenant), Ok(None)) {
                pause = LONG_SLEEP;
            }
            drop(platform);
            tokio::select! {
                () = tokio::time::sleep(jittered(pause)) => {}
                () = state.requests.list_pulls.next() => {}
            }
        }
    }

    /// Returns false if some commit could not be fetched yet.
    async fn update_previews(
        &self,
        platform: &Platform,
        tenant: &Arc<Tenant>,
        state: &Arc<TenantState>,
        readers: &mut HashMap<u32, PullReader>,
    ) -> Result<bool, ListError> {
        let repo = forge_repo(&self.forges, platform, tenant)?.filter(|_| tenant.plan.previews.max > 0);
        let open = Arc::new(match &repo {
            Some(repo) => self.list_pulls(repo, tenant, state).await?,
            None => BTreeMap::new(),
        });
        let is_wanted = |number: &u32| open.get(number).is_some_and(|pull| pull.verdict == Verdict::Deploy);
        readers.retain(|number, _| is_wanted(number));
        *state.pulls.lock() = Some(open.clone());
        let has_previews = !state.previews(&self.cache).is_empty();
        {
            let mut sources = state.sources.lock();
            sources.by_target.retain(|target_id, _| target_id.pull_request().is_none_or(|number| is_wanted(&number)));
            // An empty entry keeps a preview from counting as ended while its commit is being fetched.
            for number in open.keys().filter(|number| is_wanted(number)) {
                sources.by_target.entry(TargetId::preview(*number)).or_default();
            }
            sources.knows_previews = true;
        }
        if has_previews {
            self.queue.add(&state.name);
        }
        let Some(repo) = repo else { return Ok(true) };
        state.requests.update_comments.notify_one();

        let mut is_complete = true;
        for pull in open.values().filter(|pull| pull.verdict == Verdict::Deploy) {
            let reader = readers.entry(pull.request.number).or_default();
            let read = self.read_pull(platform, tenant, state, &repo, pull, reader).await;
            is_complete &= !matches!(read, Err(SourceError::Unreachable(_)));
            if state.sources.lock().update(TargetId::preview(pull.request.number), read) {
                self.queue.add(&state.name);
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
        // A pull request against a branch that two targets follow belongs to the first.
        let mut bases = BTreeMap::new();
        for id in tenant.targets() {
            if let Tracked::Branch(branch) = tenant.tracked_by(id) {
                bases.entry(branch.to_string()).or_insert(id);
            }
        }
        let mut open = repo.open_pull_requests(&Vec::from_iter(bases.keys().map(String::as_str)), &running).await?;
        open.sort_by_key(|pull| Reverse((running.contains(&pull.number), pull.origin == Origin::Inside, pull.number)));
        open.truncate(MAX_FOLLOWED);

        let now = Timestamp::now();
        let plan = tenant.plan.previews;
        let pushes = self.store.note_heads(&tenant.name, &open, now).await?;
        let earlier = state.pulls.lock().clone().unwrap_or_default();
        let known = |pull: &PullRequest| {
            earlier.get(&pull.number).filter(|it| it.request.head == pull.head).map(|it| it.approval.clone())
        };
        let mut candidates = Vec::new();
        let mut approvals = Vec::new();
        for pull in &open {
            let number = pull.number;
            let pushed_at = pushes[&number];
            let approval = match pull.origin {
                Origin::Inside => Approval::NotNeeded,
                Origin::Outside if self.capabilities.get().exposes_secrets() => Approval::Impossible,
                Origin::Outside if previews::is_expired(pushed_at, plan, now) => Approval::Missing,
                Origin::Outside => match (repo.approver(pull).await, known(pull)) {
                    (Ok(approver), _) => approver.map_or(Approval::Missing, Approval::By),
                    // An error from the forge does not withdraw an approval that it reported for this same commit.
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
            .map(|(it, approval)| {
                (it.number, Pull { verdict: verdicts[&it.number], base: bases[&it.base], request: it, approval })
            })
            .collect())
    }

    /// The previews that were last wanted or, after a start, those that the cluster has.
    fn running_previews(&self, state: &TenantState) -> Vec<u32> {
        let wanted = {
            let sources = state.sources.lock();
            sources.knows_previews.then(|| sources.by_target.keys().copied().collect())
        };
        wanted.unwrap_or_else(|| state.previews(&self.cache)).into_iter().filter_map(TargetId::pull_request).collect()
    }

    /// Reads the head that was listed, and so approved, wherever the pull request's ref has moved since.
    async fn read_pull(
        &self,
        platform: &Platform,
        tenant: &Arc<Tenant>,
        state: &Arc<TenantState>,
        repo: &Repo,
        Pull { request: pull, base, .. }: &Pull,
        reader: &mut PullReader,
    ) -> Result<Arc<Snapshot>, SourceError> {
        if let Some((_, refusal)) = reader.refused.as_ref().filter(|(head, _)| *head == pull.head) {
            return Err(refusal.clone());
        }
        let secrets_from = match pull.origin {
            Origin::Inside => state.sources.lock().tracked_commit(*base)?,
            Origin::Outside => None,
        };
        let access = git_access(&self.forges, platform, &tenant.repo).await?;
        let context = self.contexts.of(tenant, TargetId::preview(pull.number));
        let tenant = tenant.clone();
        let state = state.clone();
        let head = pull.head.clone();
        let reference = repo.pull_request_ref(pull.number);
        let read = reader
            .commits
            .on_blocking_thread(move |reader| {
                let objects = fetch_head(&state.mirror, &tenant, reference, &head, &access)?;
                reader.read(&objects, &head, &context, Some(objects.secrets_at(secrets_from)?))?
            })
            .await;
        if let Err(refusal @ SourceError::Refused { commit: None, .. }) = &read {
            reader.refused = Some((pull.head.clone(), refusal.clone()));
        }
        read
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
