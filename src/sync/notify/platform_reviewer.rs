//! Gives the commits and pull requests of the admins' repo a status, and the pull requests a comment.
//!
//! A proposed file is only compared with the cluster. No address or credential in it is ever used.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{notices::platform_context, review::Review};
use crate::{
    forge::{self, Forges, Origin, PullRequest, Repo, Status},
    sync::{
        commit_reader::{CommitReader, Contexts},
        config::GitConfig,
        forecast::Forecaster,
        leadership::Leadership,
        tenant::Tenants,
    },
};
use model::{
    names::{CommitId, TargetId},
    platform::{Platform, Tenant},
    source::Context,
    text::causes,
};
use planner::Impact;

pub(in crate::sync) struct PlatformReviewer {
    pub leadership: Leadership,
    pub forges: Arc<Forges>,
    pub tenants: Arc<Tenants>,
    pub forecaster: Forecaster,
    pub contexts: Contexts,
    pub memory: Memory,
}

#[derive(Default)]
pub(in crate::sync) struct Memory {
    /// The last commit of the branch that was reviewed.
    tip: Option<CommitId>,
    /// Its review, until the forge has taken it.
    unsent: Option<Review>,
    /// For each pull request, the head and the tip that its comment is about.
    pulls: HashMap<u32, (CommitId, CommitId)>,
}

impl PlatformReviewer {
    /// Must come before `loaded` is put in force, since afterwards nothing would differ.
    pub async fn review_tip(&mut self, git: &GitConfig, loaded: Result<&Platform, String>) {
        let tip = git.mirror.tip(&git.branch);
        // The file that the server started with has no earlier one to be compared with.
        let is_in_force = loaded.as_ref().is_ok_and(|it| it.revision == self.contexts.platform.get().revision);
        if tip != self.memory.tip && !is_in_force && self.repo(git).is_some() {
            self.memory.unsent = Some(self.review(loaded).await);
        }
        self.memory.tip = tip;
    }

    /// Sends what is due. What fails is tried again at the next call.
    pub async fn report(&mut self, git: &Arc<GitConfig>) {
        if let Err(error) = self.try_to_report(git).await {
            tracing::warn!(error = causes(&error), "cannot report on the platform file's repo");
        }
    }

    async fn try_to_report(&mut self, git: &Arc<GitConfig>) -> Result<(), forge::Error> {
        let (Some((repo, name)), Some(tip)) = (self.repo(git), self.memory.tip.clone()) else { return Ok(()) };
        let status = |commit: &CommitId, branch: &str, review: &Review| {
            let (state, description) = review.status();
            let (commit, branch, context) = (commit.clone(), branch.to_owned(), name.clone());
            Status { commit, branch, context, state, description, link: None, annotations: Vec::new() }
        };
        if let Some(review) = &self.memory.unsent {
            repo.set_status(&status(&tip, git.branch.as_str(), review)).await?;
            self.memory.unsent = None;
        }
        let mut open = repo.open_pull_requests(git.branch.as_str(), &[]).await?;
        // The comment names tenants and what they use, which an outsider must not be able to ask for.
        open.retain(|pull| pull.origin == Origin::Inside);
        self.memory.pulls.retain(|number, _| open.iter().any(|pull| pull.number == *number));
        for PullRequest { number, head, status_branch, .. } in open {
            let subject = (head.clone(), tip.clone());
            if self.memory.pulls.get(&number) == Some(&subject) {
                continue;
            }
            let (git, reference, merged) = (git.clone(), repo.pull_request_ref(number), subject.clone());
            let proposed = tokio::task::spawn_blocking(move || git.load_merged(reference, &merged.0, &merged.1)).await;
            let Ok(Ok(proposed)) = proposed else { continue };
            let review = self.review(proposed.as_ref().map_err(Clone::clone)).await;
            repo.put_comment(number, &name, &review.comment(), None).await?;
            repo.set_status(&status(&head, &status_branch.unwrap_or_default(), &review)).await?;
            self.memory.pulls.insert(number, subject);
        }
        Ok(())
    }

    /// The admins' repo on a forge of the file in force, and the name of our statuses there. `None` on a standby.
    fn repo(&self, git: &GitConfig) -> Option<(Repo, String)> {
        let platform = self.contexts.platform.get();
        let (_, forge) =
            platform.forge_of(&git.repo).filter(|(_, it)| it.has_credentials() && self.leadership.leads())?;
        Some((self.forges.repo(forge, &git.repo).ok()?, platform_context(forge)))
    }

    async fn review(&self, proposed: Result<&Platform, String>) -> Review {
        let proposed = match proposed {
            Ok(proposed) => proposed,
            Err(cause) => return Review::Invalid(cause),
        };
        let current = self.contexts.platform.get();
        let mut tenants = BTreeMap::new();
        for (name, tenant) in &proposed.tenants {
            if current.tenants.get(name) != Some(tenant) || current.runtimes != proposed.runtimes {
                tenants.insert(name.clone(), self.impact(proposed, tenant).await);
            }
        }
        Review::Valid(tenants)
    }

    /// What the proposed file would do to the commit that the tenant has today.
    async fn impact(&self, proposed: &Platform, tenant: &Arc<Tenant>) -> Result<Impact, String> {
        let Some(state) = self.tenants.get(&tenant.name) else {
            let must_restart = self.contexts.capabilities.get().must_restart_for(&tenant.namespace);
            return Ok(Impact {
                restarts_fission: must_restart && proposed.fission.manage_namespaces,
                ..Impact::default()
            });
        };
        let snapshot = state.sources.lock().production().snapshot.ok_or("its repo has not been read")?;
        let context = Context { runtimes: proposed.runtimes.clone(), ..self.contexts.of(tenant, TargetId::PRODUCTION) };
        let owner = state.clone();
        let read =
            move |reader: &mut CommitReader| reader.read(&owner.mirror.open()?, &snapshot.commit.id, &context, None)?;
        let snapshot = CommitReader::default().on_blocking_thread(read).await.map_err(|error| error.to_string())?;
        Ok(self.forecaster.forecast(&state, tenant, &snapshot).await.map_err(|error| causes(&error))?.impact)
    }
}
