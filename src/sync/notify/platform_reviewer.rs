//! Gives the commits and pull requests of the admins' repo a status, and the pull requests a comment.
//!
//! A proposed file is only compared with the cluster. No address or credential in it is ever used.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::time::timeout;

use super::{notices::platform_context, review::Review};
use crate::{
    forge::{self, Forges, Origin, Repo, Status},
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

/// A new file waits for both of these, and may be urgent.
const TIP_DEADLINE: Duration = Duration::from_secs(10);
const REPORT_DEADLINE: Duration = Duration::from_secs(30);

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
    pulls: HashMap<u32, Said>,
}

/// A pull request's head, and the tip that it would be merged into.
type Subject = (CommitId, CommitId);

/// What a pull request was last told.
struct Said {
    subject: Subject,
    comment: String,
    /// Reviewing the same subject again could add nothing.
    is_final: bool,
}

impl PlatformReviewer {
    /// Must come before `loaded` is put in force, since afterwards nothing would differ.
    pub async fn review_tip(&mut self, git: &GitConfig, loaded: Result<&Platform, String>) {
        let tip = git.mirror.tip(&git.branch);
        // The file that the server started with has no earlier one to be compared with.
        let is_in_force = loaded.as_ref().is_ok_and(|it| it.revision == self.contexts.platform.get().revision);
        if tip != self.memory.tip && !is_in_force && self.repo(git).is_some() {
            self.memory.unsent = timeout(TIP_DEADLINE, self.review(loaded)).await.ok();
        }
        self.memory.tip = tip;
    }

    /// Sends what is due. What fails is tried again at the next call.
    pub async fn report(&mut self, git: &Arc<GitConfig>) {
        if let Ok(Err(error)) = timeout(REPORT_DEADLINE, self.try_to_report(git)).await {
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
            match repo.set_status(&status(&tip, git.branch.as_str(), review)).await {
                Err(error) if !error.is_final() => return Err(error),
                _ => self.memory.unsent = None,
            }
        }
        let mut open = repo.open_pull_requests(&[git.branch.as_str()], &[]).await?;
        // The comment names tenants and what they use, which an outsider must not be able to ask for.
        open.retain(|pull| pull.origin == Origin::Inside);
        self.memory.pulls.retain(|number, _| open.iter().any(|pull| pull.number == *number));
        for pull in open {
            let subject = (pull.head.clone(), tip.clone());
            let said = self.memory.pulls.get(&pull.number).filter(|said| said.subject == subject);
            if said.is_some_and(|said| said.is_final) {
                continue;
            }
            let Some(review) = self.review_pull(git, repo.pull_request_ref(pull.number), subject.clone()).await else {
                continue;
            };
            let comment = review.comment();
            if said.is_none_or(|said| said.comment != comment) {
                let status = status(&pull.head, &pull.status_branch.unwrap_or_default(), &review);
                let sent =
                    tokio::try_join!(repo.put_comment(pull.number, &name, &comment, None), repo.set_status(&status));
                if let Err(error) = sent {
                    tracing::warn!(
                        pull.number,
                        error = causes(&error),
                        "cannot report on a change to the platform file"
                    );
                    continue;
                }
            }
            self.memory.pulls.insert(pull.number, Said { subject, comment, is_final: review.is_complete() });
        }
        Ok(())
    }

    /// `None` if the pull request cannot be fetched now.
    async fn review_pull(&self, git: &Arc<GitConfig>, reference: String, (head, tip): Subject) -> Option<Review> {
        let git = git.clone();
        let proposed = tokio::task::spawn_blocking(move || git.load_merged(reference, &head, &tip)).await.ok()?.ok()?;
        Some(self.review(proposed.as_ref().map_err(Clone::clone)).await)
    }

    /// The admins' repo on a forge of the file in force, and the name of our statuses there. `None` on a standby.
    fn repo(&self, git: &GitConfig) -> Option<(Repo, String)> {
        let platform = self.contexts.platform.get();
        let (_, forge) =
            platform.forge_of(&git.repo).filter(|(_, it)| it.has_credentials() && self.leadership.leads())?;
        Some((self.forges.repo(forge, &git.repo).ok()?, platform_context(&platform, forge)))
    }

    async fn review(&self, proposed: Result<&Platform, String>) -> Review {
        let proposed = match proposed {
            Ok(proposed) => proposed,
            Err(cause) => return Review::Invalid(cause),
        };
        let current = self.contexts.platform.get();
        // A tenant that leaves the file goes on serving.
        let leaving = current.tenants.keys().filter(|name| !proposed.tenants.contains_key(*name));
        let mut tenants: BTreeMap<_, _> = leaving.map(|name| (name.clone(), Ok(Impact::default()))).collect();
        for (name, tenant) in &proposed.tenants {
            if (&current.network, &current.fission) != (&proposed.network, &proposed.fission) {
                let cause = "only `diff --config` compares a change to `network` or `fission`";
                tenants.insert(name.clone(), Err(cause.to_owned()));
            } else if current.tenants.get(name) != Some(tenant) || current.runtimes != proposed.runtimes {
                tenants.insert(name.clone(), self.impact(proposed, tenant).await);
            }
        }
        Review::Valid(tenants)
    }

    /// What the proposed file would do to the commits that the tenant's production and stages have today.
    async fn impact(&self, proposed: &Platform, tenant: &Arc<Tenant>) -> Result<Impact, String> {
        let mut impact = Impact::default();
        for id in tenant.targets() {
            impact.merge(self.impact_on(proposed, tenant, id).await?);
        }
        Ok(impact)
    }

    async fn impact_on(&self, proposed: &Platform, tenant: &Arc<Tenant>, id: TargetId) -> Result<Impact, String> {
        let state = self.tenants.get(&tenant.name);
        let snapshot = state.as_ref().and_then(|state| state.sources.lock().of(id).snapshot);
        let Some((state, snapshot)) = state.as_ref().zip(snapshot) else {
            let is_deployed = self.contexts.writer.cache.read().inventory.targets_of(&tenant.name).any(|it| it == id);
            if state.is_some() && is_deployed {
                return Err("its repo has not been read".to_owned());
            }
            let must_restart = self.contexts.capabilities.get().must_restart_for(&tenant.target(id).namespace);
            return Ok(Impact {
                restarts_fission: must_restart && proposed.fission.manage_namespaces,
                ..Impact::default()
            });
        };
        let context = Context { runtimes: proposed.runtimes.clone(), ..self.contexts.of(tenant, id) };
        let owner = state.clone();
        let read =
            move |reader: &mut CommitReader| reader.read(&owner.mirror.open()?, &snapshot.commit.id, &context, None)?;
        let snapshot = CommitReader::default().on_blocking_thread(read).await.map_err(|error| error.to_string())?;
        Ok(self.forecaster.forecast(state, tenant, id, &snapshot).await.map_err(|error| causes(&error))?.impact)
    }
}
