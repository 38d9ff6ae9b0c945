//! How one commit has gone, for scripts that wait for it.

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Query;
use crate::{
    server::{Refusal, auth::Access},
    store::EventFilter,
    sync::{Outcome, Report},
};
use model::names::{CommitId, PreviewId, StageName};
use planner::Happening;

const SHORTEST_ID: usize = 7;
/// A commit has a verdict in production and in each preview that had it, and may have had several.
const VERDICTS: u32 = 50;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Filter {
    /// The commit's id, or at least its first seven digits. The default is the latest that the server has fetched.
    pub commit: Option<String>,
    /// This stage, in place of production.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<StageName>,
    /// In the preview of this pull request or run of `dev`, in place of production.
    pub preview: Option<PreviewId>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CommitOutcome {
    pub outcome: Outcome,
    /// The commit that this is the outcome of. One that was superseded before it settled has that of its successor.
    pub commit: Option<CommitId>,
    /// Why it failed, or else how its functions stand.
    pub detail: String,
}

impl CommitOutcome {
    fn of(report: &Report) -> Self {
        let detail = report.trouble().unwrap_or_else(|| report.tally());
        Self { outcome: report.outcome(), commit: report.commit().map(|commit| commit.id.clone()), detail }
    }

    fn not_seen() -> Self {
        Self { outcome: Outcome::Pending, commit: None, detail: "the server has not fetched it".to_owned() }
    }
}

pub(super) async fn show(access: Access, Query(filter): Query<Filter>) -> Result<Json<CommitOutcome>, Refusal> {
    let start = filter.commit.map(|id| id.trim().to_lowercase());
    if start.as_ref().is_some_and(|id| id.len() < SHORTEST_ID || !id.bytes().all(|c| c.is_ascii_hexdigit())) {
        let hint = format!("give at least {SHORTEST_ID} digits of what `git rev-parse HEAD` prints");
        return Err(Refusal::bad_request("that is not a commit's id").hint(hint));
    }
    access.listed()?;
    let target_id = access.target(filter.stage, filter.preview)?;
    let report = access.services().reports.get(&access.tenant, target_id);
    let tip = report.as_deref().and_then(Report::commit).map(|commit| commit.id.clone());
    let current = report.as_deref().map_or_else(CommitOutcome::not_seen, CommitOutcome::of);
    let Some(start) = start.filter(|start| tip.as_ref().is_none_or(|tip| !tip.as_str().starts_with(start))) else {
        return Ok(Json(current));
    };
    let Some((id, is_superseded)) = find(&access, start, tip).await else { return Ok(Json(CommitOutcome::not_seen())) };
    let verdicts = access.events(EventFilter::Verdicts(&id), None, VERDICTS).await?;
    Ok(Json(match verdicts.into_iter().find(|it| it.event.target_id == target_id).map(|it| it.event.what) {
        Some(Happening::Concluded(verdict)) => CommitOutcome {
            outcome: if verdict.is_success() { Outcome::Success } else { Outcome::Failure },
            commit: Some(id),
            detail: verdict.troubles.first().map_or(verdict.tally.clone(), |trouble| trouble.cause.to_string()),
        },
        _ if is_superseded => current,
        _ => CommitOutcome::not_seen(),
    }))
}

/// The commit in the mirror whose id begins with `start`, and whether `tip` descends from it.
async fn find(access: &Access, start: String, tip: Option<CommitId>) -> Option<(CommitId, bool)> {
    let tenant = access.services().tenants.get(&access.tenant)?;
    let search = move || {
        let objects = tenant.mirror.open().ok()?;
        let id = objects.complete(&start)?;
        let is_superseded = tip.is_some_and(|tip| objects.leads_to(&id, &tip).unwrap_or(false));
        Some((id, is_superseded))
    };
    tokio::task::spawn_blocking(search).await.ok()?
}
