//! A report as data, for `-o json` and whatever else shows it to people.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    report::{Outcome, Report},
    vitals_view::{FunctionHealth, LastHour, ScheduleView},
};
use crate::cluster::PublicKeys;
use model::{
    names::{CommitId, FunctionName, Namespace, ObjectName, TargetId, TenantName},
    platform::TargetSpec,
    values::Percent,
    yaml::Diagnostic,
};
use planner::{Cause, Commit, Expiry, Hold, Manual, State, Status, Watch};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetView {
    pub tenant: TenantName,
    #[serde(rename = "slot")]
    pub target_id: TargetId,
    pub namespace: Namespace,
    /// The branch that it follows, or the tag that it is at. A preview has none.
    #[serde(default)]
    pub branch: Option<String>,
    pub commit: Option<Commit>,
    pub outcome: Outcome,
    /// Why the repo cannot be read.
    pub error: Option<String>,
    /// What stands in the way of the whole namespace.
    pub blocked: Option<Cause>,
    /// What waits for an approval.
    pub holds: Vec<Hold>,
    pub functions: Vec<FunctionView>,
    pub problems: Vec<Diagnostic>,
    /// What to encrypt secrets to. Given with production and each stage.
    pub keys: Option<PublicKeys>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FunctionView {
    pub name: FunctionName,
    pub state: State,
    /// The release that serves, whatever the state of a newer one.
    pub release: Option<ObjectName>,
    /// The commit that last changed what serves.
    pub commit: Option<CommitId>,
    pub urls: Vec<String>,
    pub cause: Option<Cause>,
    pub waiting: Option<String>,
    /// Set while it is rolled back, so that what serves differs from git.
    pub rollback: Option<Manual>,
    /// Set while it serves, if it can expire.
    pub expiry: Option<Expiry>,
    /// The release that serves is taken back by itself if it fails its calls.
    #[serde(default)]
    pub watched: bool,
    /// Set while it is rolling out.
    pub canary: Option<CanaryView>,
    /// Given by a server, while a release serves.
    pub health: Option<FunctionHealth>,
    /// Given by a server, if there were calls.
    pub last_hour: Option<LastHour>,
    /// Given by a server, if the release that serves has a schedule.
    pub schedule: Option<ScheduleView>,
}

/// A new release, and its share of the HTTP calls.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CanaryView {
    pub release: ObjectName,
    pub share: Percent,
}

impl TargetView {
    /// The tenant or one of its functions, with the stage if this is one, as in `acme/hello (staging)`.
    pub(crate) fn label(&self, function: Option<&FunctionName>) -> String {
        let function = function.map(|name| format!("/{name}")).unwrap_or_default();
        let stage = self.target_id.stage().map(|name| format!(" ({name})")).unwrap_or_default();
        format!("{}{function}{stage}", self.tenant)
    }

    pub(crate) fn of(report: &Report, router: Option<&Url>) -> Self {
        let target = &report.target;
        Self {
            tenant: target.tenant.clone(),
            target_id: target.id,
            namespace: target.namespace.clone(),
            branch: target
                .branch()
                .map(ToString::to_string)
                .or_else(|| report.source_state.reference.as_deref().map(str::to_owned)),
            commit: report.commit().cloned(),
            outcome: report.outcome(),
            error: report.source_state.error.as_ref().map(ToString::to_string),
            blocked: report.blocked.as_ref().map(|(cause, _)| cause.clone()),
            holds: report.holds().into_values().collect(),
            functions: report
                .states
                .iter()
                .map(|(name, status)| FunctionView::of(name, status, target, router))
                .collect(),
            problems: report.problems().into_iter().cloned().collect(),
            keys: report.source_state.keys.clone(),
        }
    }
}

impl FunctionView {
    pub(crate) fn of(name: &FunctionName, status: &Status, target: &TargetSpec, router: Option<&Url>) -> Self {
        let serving = status.serving();
        let urls = serving.iter().map(|served| &served.revision.triggers).flat_map(|triggers| {
            let router = router.filter(|_| !triggers.private);
            triggers.routes.iter().map(move |route| target.shown_prefix(triggers).url(&route.path, router))
        });
        Self {
            name: name.clone(),
            state: status.state,
            release: serving.map(|served| served.revision.release.name.clone()),
            commit: serving.map(|served| served.commit.clone()),
            urls: urls.collect(),
            cause: status.cause.as_deref().cloned(),
            expiry: status.expiry,
            watched: status.record.as_ref().is_some_and(|record| record.watch == Watch::Open),
            canary: status.canary().map(|it| CanaryView { release: it.revision.release.name.clone(), share: it.share }),
            health: None,
            last_hour: None,
            schedule: None,
            waiting: status.wait.as_ref().map(ToString::to_string),
            rollback: status.record.as_ref().and_then(|record| Some(record.pin()?.manual.clone())),
        }
    }
}
