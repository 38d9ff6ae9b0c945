//! One commit: why it failed, if it did, and what it changes. Commit statuses link here.

use std::collections::BTreeMap;

use askama::Template;
use axum::extract::{Path, rejection::PathRejection};

use super::{
    explain::{Explanation, explain},
    history::Timeline,
    parts::{self, Links},
    session::Visit,
    shell::Page,
};
use crate::{
    server::{Refusal, auth::Access},
    store::EventFilter,
    sync::Report,
};
use model::{
    names::{CommitId, TargetId},
    text::word,
    yaml::Diagnostic,
};
use planner::{Commit, FunctionChange, Happening, Verb, Verdict};

const EVENTS: u32 = 50;

#[derive(Template)]
#[template(path = "commit.html")]
struct CommitPage {
    commit: Commit,
    deployments: Vec<Deployment>,
    timeline: Timeline,
}

/// The commit in production or in one preview. It can be in both.
struct Deployment {
    links: Links,
    outcome: &'static str,
    /// No newer commit has taken its place.
    is_current: bool,
    tally: String,
    seconds: Option<f64>,
    explanations: Vec<Explanation>,
    /// The errors and warnings that no explanation has.
    problems: Vec<Diagnostic>,
    /// Each change, and the state that it has reached.
    plan: Vec<(FunctionChange, String)>,
}

/// The report knows how the commit stands now. The history knows how long it took, and what it removed.
async fn deployment(
    access: &Access,
    target_id: TargetId,
    report: Option<&Report>,
    stored: Option<&Verdict>,
) -> Result<Option<(Commit, Deployment)>, Refusal> {
    let current = report.and_then(Report::verdict).map(|mut verdict| {
        verdict.changes.extend(stored.iter().flat_map(|it| &it.changes).filter(|it| it.verb == Verb::Delete).cloned());
        verdict
    });
    let Some(verdict) = current.or_else(|| stored.cloned()) else { return Ok(None) };
    let explanations =
        explain(access, target_id, Some(&verdict.commit.id), &verdict.troubles, &verdict.problems).await?;
    let state = |change: &FunctionChange| match report.and_then(|report| report.status(&change.function)) {
        Some(status) => status.state.to_string(),
        None if verdict.troubles.iter().any(|it| it.function.as_ref().is_none_or(|it| *it == change.function))
            && report.is_none() =>
        {
            "failed".to_owned()
        }
        None => "done".to_owned(),
    };
    let is_explained = |problem: &Diagnostic| verdict.troubles.iter().any(|it| it.cause == problem.into());
    let deployment = Deployment {
        links: Links::new(access, target_id),
        outcome: report.map_or(if verdict.is_success() { "succeeded" } else { "failed" }, parts::outcome),
        is_current: report.is_some(),
        seconds: stored.filter(|stored| stored.is_success()).map(|stored| stored.seconds),
        explanations,
        problems: verdict.problems.iter().filter(|problem| !is_explained(problem)).cloned().collect(),
        plan: verdict.changes.iter().map(|change| (change.clone(), state(change))).collect(),
        tally: verdict.tally,
    };
    Ok(Some((verdict.commit, deployment)))
}

/// A commit that was superseded before it settled is only in the mirror.
async fn from_mirror(access: &Access, id: &CommitId) -> Option<Commit> {
    let state = access.services().tenants.get(&access.tenant)?;
    let id = id.clone();
    tokio::task::spawn_blocking(move || Some(state.mirror.open().ok()?.commit(&id).ok()?.0)).await.ok()?
}

pub async fn show(Visit(access): Visit, path: Result<Path<(String, CommitId)>, PathRejection>) -> Page {
    let Path((_, id)) = path?;
    let services = access.services();
    let mut events = access.events(EventFilter::Commit(&id), None, EVENTS).await?;
    let verdicts = access.events(EventFilter::Verdicts(&id), None, EVENTS).await?;
    let reports = services.reports.of_tenant(&access.tenant);
    let mut target_ids = BTreeMap::<TargetId, (Option<&Report>, Option<&Verdict>)>::new();
    for report in reports.iter().filter(|report| report.commit().is_some_and(|commit| commit.id == id)) {
        target_ids.entry(report.target.id).or_default().0 = Some(report);
    }
    for event in verdicts.iter().map(|stored| &stored.event) {
        if let Happening::Concluded(verdict) = &event.what {
            target_ids.entry(event.target_id).or_default().1.get_or_insert(verdict);
        }
    }
    let mut found = Vec::new();
    for (target_id, (report, stored)) in target_ids {
        found.extend(deployment(&access, target_id, report, stored).await?);
    }
    let (mut commits, deployments): (Vec<_>, Vec<_>) = found.into_iter().unzip();
    let commit = if commits.is_empty() { from_mirror(&access, &id).await } else { commits.pop() };
    let commit = commit.ok_or_else(|| {
        Refusal::not_found("this commit is not known").hint("it may not have been fetched yet, or its history has gone")
    })?;
    // A removal with no author names the commit that had deployed the function, which did not remove it.
    events.retain(|it| !matches!(it.event.what, Happening::Removed { .. }) || it.event.origin.author.is_some());
    let timeline = Timeline::of(&access, events.into_iter().map(Into::into).collect());
    access.page(Some(id.short()), &CommitPage { commit, deployments, timeline })
}
