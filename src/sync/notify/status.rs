//! The status that each report gives its commit.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep_until};

use super::notices::{cancelled, close_notices, context, enqueue, link};
use crate::{
    forge::{Annotation, State, Status},
    store::{self, Notice, Store},
    sync::{
        latest::Latest,
        leadership::Leadership,
        report::Report,
        reports::Reports,
        tenant::{TenantState, Tenants},
    },
};
use model::{
    names::{TargetId, TenantName},
    platform::Platform,
    text::causes,
};
use planner::Cause;

/// How long a delivered notice is remembered, so that it is not sent again.
const MEMORY: SignedDuration = SignedDuration::from_hours(90 * 24);

pub(in crate::sync) struct StatusWriter {
    pub store: Store,
    pub leadership: Leadership,
    pub platform: Latest<Platform>,
    pub tenants: Arc<Tenants>,
    pub reports: Arc<Reports>,
}

type TargetKey = (TenantName, TargetId);

impl StatusWriter {
    pub async fn run(self) {
        let mut reports = self.reports.follow();
        // Most reports repeat the one before, and then the database is not asked.
        let mut queued = HashMap::<TargetKey, Status>::new();
        let mut failed = HashSet::<TargetKey>::new();
        let mut retry_at = Instant::now();
        loop {
            let due = tokio::select! {
                Some(report) = reports.next() => vec![report],
                () = sleep_until(retry_at), if !failed.is_empty() => {
                    failed.drain().filter_map(|(tenant, target_id)| self.reports.get(&tenant, target_id)).collect()
                }
            };
            for report in due {
                let key = (report.target.tenant.clone(), report.target.id);
                match self.update(&report, queued.remove(&key)).await {
                    Ok(status) => queued.extend(status.map(|status| (key, status))),
                    Err(error) => {
                        tracing::warn!(tenant = %key.0, error = causes(&error), "cannot queue a status yet");
                        if failed.is_empty() {
                            retry_at = Instant::now() + self.platform.get().poll.duration();
                        }
                        failed.insert(key);
                    }
                }
            }
        }
    }

    /// Queues the report's status unless it equals `last`, and returns it.
    async fn update(&self, report: &Report, last: Option<Status>) -> Result<Option<Status>, store::Error> {
        let Some(tenant) = self.tenants.get(&report.target.tenant).filter(|_| self.leadership.leads()) else {
            return Ok(None);
        };
        tenant.requests.update_comments.notify_one();
        let status = self.status_for(&tenant, report);
        if let Some(status) = status.as_ref().filter(|_| status != last) {
            self.queue_status(&tenant, report.target.id, status).await?;
        }
        Ok(status)
    }

    fn status_for(&self, state: &TenantState, report: &Report) -> Option<Status> {
        let platform = self.platform.get();
        let target_id = report.target.id;
        let tenant = platform.tenants.get(&state.name).filter(|tenant| tenant.statuses)?;
        let (_, forge) = platform.forge_of(&tenant.repo).filter(|(_, forge)| forge.has_credentials())?;
        let branch = match &report.source_state.reference {
            Some(branch) => branch.to_string(),
            // The commits of `dev` are on no forge.
            None => state.pulls.lock().as_ref()?.get(&target_id.pull_request()?)?.request.status_branch.clone()?,
        };
        let commit = &report.commit()?.id;
        let (verdict, description) = verdict(report);
        Some(Status {
            commit: commit.clone(),
            branch,
            context: context(&platform, forge, &tenant.name, target_id),
            state: verdict,
            description,
            link: link(&platform, &tenant.name, commit),
            annotations: if verdict == State::Failure { annotations(report) } else { Vec::new() },
        })
    }

    async fn queue_status(
        &self,
        state: &TenantState,
        target_id: TargetId,
        status: &Status,
    ) -> Result<(), store::Error> {
        let supersede = |its_target, notice| match notice {
            Notice::Status(earlier) if its_target == target_id && earlier.commit != status.commit => {
                Some(cancelled(earlier, format!("Superseded by {}", status.commit.short())))
            }
            _ => None,
        };
        close_notices(&self.store, state, supersede).await?;
        self.store.forget_notices(&state.name, Timestamp::now() - MEMORY).await?;
        enqueue(&self.store, state, target_id, &Notice::Status(status.clone())).await
    }
}

/// A commit that has been read gets its verdict even while newer ones cannot be fetched.
fn verdict(report: &Report) -> (State, String) {
    let near = report.states.iter().filter_map(|(name, it)| Some((name, it.expiry.filter(|it| it.is_near)?)));
    let warning = near.clone().min_by_key(|(_, expiry)| expiry.at).map(|(name, expiry)| match near.count() - 1 {
        0 => format!("{name} {expiry}"),
        more => format!("{name} {expiry}; {more} more will follow"),
    });
    let warning = report.differs_from_git().into_iter().chain(warning).reduce(|first, next| format!("{first}; {next}"));
    let (state, description) = match report.trouble_of_commit() {
        _ if !report.is_settled() => {
            let canary = report.states.iter().find_map(|(name, status)| Some((name, status.canary()?.share)));
            (
                State::Pending,
                canary.map_or("Deploying".to_owned(), |(name, share)| format!("Rolling out: {name} at {share}")),
            )
        }
        Some(trouble) => (State::Failure, trouble),
        None if report.states.iter().any(|(_, status)| status.state == planner::State::Applied) => {
            (State::Success, format!("{}; no Fission is running to start them", report.tally()))
        }
        None => (State::Success, report.tally()),
    };
    // A forge shows only the start of a description, which a failure needs for itself.
    match (state, warning) {
        (State::Success, Some(warning)) => (state, format!("Warning: {warning}. {description}")),
        (State::Failure, Some(warning)) => (state, format!("{description}. Warning: {warning}")),
        _ => (state, description),
    }
}

/// Every error that has a file: those in manifests, and those that builds and starts were traced to.
fn annotations(report: &Report) -> Vec<Annotation> {
    let in_files = report.problems().into_iter().filter(|problem| problem.is_error()).map(Cause::from);
    let in_functions = report.states.iter().filter_map(|(_, status)| status.trouble().cloned());
    let annotate = |cause: Cause| {
        let message = if cause.hint.is_empty() { cause.message } else { format!("{}; {}", cause.message, cause.hint) };
        Some(Annotation { path: cause.file?.into(), line: cause.line.unwrap_or(1), message })
    };
    let mut annotations: Vec<_> = in_files.chain(in_functions).filter_map(annotate).collect();
    annotations.sort();
    annotations.dedup();
    annotations
}
