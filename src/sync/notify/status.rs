//! The status that each report gives its commit.

use std::{collections::HashMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{cancelled, context, link};
use crate::{
    forge::{Annotation, State, Status},
    store::{self, Notice},
    sync::{Engine, Report, TenantState, follow::Follower},
};
use model::{
    names::{TargetId, TenantName},
    text::causes,
};
use planner::Cause;

/// How long a delivered notice is remembered, so that it is not sent again.
const MEMORY: SignedDuration = SignedDuration::from_hours(90 * 24);

impl Engine {
    pub(in crate::sync) async fn queue_statuses(self: Arc<Self>) {
        let mut reports = Follower::new(&self);
        // Most reports repeat the one before, and then the database is not asked.
        let mut queued = HashMap::<(TenantName, TargetId), Status>::new();
        while let Some(report) = reports.next().await {
            let id = (report.target.tenant.clone(), report.target.id);
            let Some(state) = self.tenant(&id.0) else { continue };
            let last = queued.remove(&id);
            if !self.leads() {
                continue;
            }
            state.notifier.comments.notify_one();
            let Some(status) = self.status_for(&state, &report) else { continue };
            if last.as_ref() != Some(&status)
                && let Err(error) = self.queue_status(&state, id.1, &status).await
            {
                tracing::warn!(tenant = %id.0, error = causes(&error), "cannot queue a status yet");
                let (engine, pause) = (self.clone(), self.platform().poll.duration());
                tokio::spawn(async move {
                    tokio::time::sleep(pause).await;
                    engine.wake(&id.0);
                });
                continue;
            }
            queued.insert(id, status);
        }
    }

    fn status_for(&self, state: &TenantState, report: &Report) -> Option<Status> {
        let (platform, target_id) = (self.platform(), report.target.id);
        let tenant = platform.tenants.get(&state.name).filter(|tenant| tenant.statuses)?;
        let (_, forge) = platform.forge_of(&tenant.repo).filter(|(_, forge)| forge.has_credentials())?;
        let branch = match target_id.pull_request() {
            None => tenant.branch.to_string(),
            Some(number) => state.pulls.open.lock().as_ref()?.get(&number)?.request.status_branch.clone()?,
        };
        let (commit, (verdict, description)) = (&report.commit()?.id, verdict(report));
        Some(Status {
            commit: commit.clone(),
            branch,
            context: context(forge, &tenant.name, target_id),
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
        let supersede = |its_slot, notice| match notice {
            Notice::Status(earlier) if its_slot == target_id && earlier.commit != status.commit => {
                Some(cancelled(earlier, format!("Superseded by {}", status.commit.short())))
            }
            _ => None,
        };
        self.close_notices(state, supersede).await?;
        self.history.store.forget_notices(&state.name, Timestamp::now() - MEMORY).await?;
        self.queue(state, target_id, &Notice::Status(status.clone())).await
    }
}

/// A commit that has been read gets its verdict even while newer ones cannot be fetched.
fn verdict(report: &Report) -> (State, String) {
    let near = report.states.iter().filter_map(|(name, it)| Some((name, it.expiry.filter(|it| it.is_near)?)));
    let warning = near.clone().min_by_key(|(_, expiry)| expiry.at).map(|(name, expiry)| match near.count() - 1 {
        0 => format!("{name} {expiry}"),
        more => format!("{name} {expiry}; {more} more will follow"),
    });
    let (state, description) = match report.trouble_of_commit() {
        _ if !report.is_settled() => (State::Pending, "Deploying".to_owned()),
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
    let in_functions = report.states.iter().filter_map(|(_, status)| status.cause.as_deref().cloned());
    let annotate = |cause: Cause| {
        let message = if cause.hint.is_empty() { cause.message } else { format!("{}; {}", cause.message, cause.hint) };
        Some(Annotation { path: cause.file?.into(), line: cause.line.unwrap_or(1), message })
    };
    let mut annotations: Vec<_> = in_files.chain(in_functions).filter_map(annotate).collect();
    annotations.sort();
    annotations.dedup();
    annotations
}
