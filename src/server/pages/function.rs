//! One function: what serves, what went wrong, and the releases to go back to.

use askama::Template;
use axum::extract::{Path, rejection::PathRejection};
use jiff::Timestamp;

use super::{
    explain::{Explanation, explain},
    history::Timeline,
    parts::{self, Links},
    plot::Plot,
    session::Visit,
    shell::Page,
};
use crate::{
    server::{
        Refusal,
        api::{Query, status::Filter},
        auth::Access,
    },
    store::ErrorGroup,
    sync::FunctionView,
};
use model::{
    names::FunctionName,
    release::{DataKind, Revision, Workload},
    values::Span,
};
use planner::{CauseKind, Hold, Record, Suspension, Trouble};

/// How many groups of errors the page shows.
const ERRORS: usize = 5;

#[derive(Template)]
#[template(path = "function.html")]
struct FunctionPage<'a> {
    access: &'a Access,
    links: Links,
    name: &'a FunctionName,
    /// `None` for a function that exists only in the history.
    view: Option<FunctionView>,
    record: &'a Record,
    suspension: Option<&'a Suspension>,
    /// What this visitor can approve.
    hold: Option<Hold>,
    explanations: Vec<Explanation>,
    facts: Vec<(&'static str, String)>,
    errors: Vec<ErrorGroup>,
    timeline: Timeline,
    plot: Plot,
}

fn facts(revision: &Revision) -> Vec<(&'static str, String)> {
    let settings = &revision.release.spec;
    let triggers = &revision.triggers;
    let list = |items: Vec<String>| items.join(", ");
    let (runtime, entrypoint) = match &settings.workload {
        Workload::Code { environment, entrypoint, .. } => (environment.spec.runtime.to_string(), entrypoint.clone()),
        Workload::Container { .. } => Default::default(),
    };
    let scale = settings.scale.map(|it| format!("{} to {} pods", it.min, it.max.unwrap_or(it.min.max(1))));
    let facts = [
        ("File", revision.file.to_string()),
        ("Runtime", runtime),
        ("Image", revision.pod().image.clone()),
        ("Entrypoint", entrypoint),
        ("Scale", scale.unwrap_or_else(|| "warm pool".to_owned())),
        ("Timeout", Span::seconds(settings.timeout_seconds).to_string()),
        ("Schedules", list(triggers.schedules.iter().map(ToString::to_string).collect())),
        ("Queues", list(triggers.queues.iter().map(|queue| queue.topic.clone()).collect())),
        ("Checks", list(triggers.checks.iter().map(|check| check.request.to_string()).collect())),
        ("Secrets", list(revision.data_names(DataKind::Secret).iter().map(ToString::to_string).collect())),
        ("Configs", list(revision.data_names(DataKind::Config).iter().map(ToString::to_string).collect())),
    ];
    facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

pub async fn show(
    Visit(access): Visit,
    path: Result<Path<(String, FunctionName)>, PathRejection>,
    filter: Result<Query<Filter>, Refusal>,
) -> Page {
    let Path((_, name)) = path?;
    let Query(filter) = filter?;
    let timeline = Timeline::recent(&access, Some(&name)).await?;
    let report = access.services().reports.get(&access.tenant, filter.target_id(&access)?);
    let found = report.as_deref().and_then(|report| Some((report, report.status(&name)?)));
    let record = found.and_then(|(_, status)| status.record.clone()).unwrap_or_default();
    let mut page = FunctionPage {
        access: &access,
        links: Links::new(&access, filter.target_id(&access)?),
        name: &name,
        view: None,
        record: &record,
        suspension: record.suspension.as_ref().filter(|it| it.holds_at(Timestamp::now())),
        hold: None,
        explanations: Vec::new(),
        facts: record.serving().map(|served| facts(&served.revision)).unwrap_or_default(),
        // The page is still shown when the secrets, which redaction needs, cannot be read.
        errors: access.errors(&Filter { function: Some(name.clone()), ..filter }, ERRORS).await.unwrap_or_default(),
        timeline,
        plot: Plot::recent(&access, filter.target_id(&access)?, Some(&name)).await?,
    };
    if let Some((report, status)) = found {
        page.view = Some(access.services().function_view(report, &name, status));
        // Its own suspension has a notice, with the button that ends it.
        let cause = status.cause.as_deref().filter(|it| it.kind != CauseKind::Suspended || page.suspension.is_none());
        if let Some(cause) = cause {
            let hold = status.approval.and_then(|id| report.holds().remove(&id));
            page.hold = hold.filter(|hold| access.caller.is_admin() || !hold.is_for_admins());
            let trouble = Trouble { function: Some(name.clone()), cause: cause.clone() };
            let problems: Vec<_> = report.problems().into_iter().cloned().collect();
            let commit = report.commit().map(|commit| &commit.id);
            page.explanations = explain(&access, filter.target_id(&access)?, commit, &[trouble], &problems).await?;
        }
    }
    access.page(Some(name.as_str()), &page)
}
