//! What runs, and what is wrong.

use std::{collections::BTreeMap, ops::Bound};

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Page, Paging, Query};
use crate::{
    server::{
        Health, Refusal,
        auth::{Access, Caller, status_in},
    },
    store::Role,
    sync::{Report, Services, TargetView},
};
use model::names::{FunctionName, PreviewId, RepoPath, StageName, TargetId, TenantName};
use planner::{Commit, Hold, State, Suspension};

/// A tenant's production at a glance.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TenantSummary {
    pub name: TenantName,
    pub health: Health,
    pub commit: Option<Commit>,
    /// Its folder in the repo.
    #[serde(default)]
    #[schemars(with = "String")]
    pub path: RepoPath,
    /// How many are in each state.
    pub functions: BTreeMap<State, usize>,
    pub previews: usize,
    /// The first thing that someone has to act on.
    pub trouble: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TenantStatus {
    pub name: TenantName,
    pub health: Health,
    pub suspension: Option<Suspension>,
    /// Production first, then the stages, and then the previews.
    pub targets: Vec<TargetView>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Filter {
    /// Only this function.
    pub function: Option<FunctionName>,
    /// This stage, in place of production.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<StageName>,
    /// Only the preview of this pull request or run of `dev`.
    pub preview: Option<PreviewId>,
}

impl Filter {
    pub fn target_id(&self, access: &Access) -> Result<TargetId, Refusal> {
        access.target(self.stage, self.preview)
    }
}

impl TenantSummary {
    pub(in crate::server) fn of(services: &Services, name: &TenantName) -> Self {
        let reports = services.reports.of_tenant(name);
        let main = reports.first().map(|report| &**report).filter(|report| report.target.id.preview_id().is_none());
        let mut functions = BTreeMap::new();
        main.iter().flat_map(|it| &it.states).for_each(|(_, status)| *functions.entry(status.state).or_default() += 1);
        Self {
            name: name.clone(),
            health: Health::of(main),
            commit: main.and_then(Report::commit).cloned(),
            path: services.platform.get().tenants.get(name).map(|tenant| tenant.path.clone()).unwrap_or_default(),
            functions,
            previews: reports.iter().filter(|report| report.target.id.preview_id().is_some()).count(),
            trouble: main.and_then(|report| {
                let degraded = report.degraded.first().map(|name| format!("{name} fails its calls"));
                let unreadable = || report.source_state.error.as_ref().map(ToString::to_string);
                degraded.or_else(unreadable).or_else(|| report.trouble())
            }),
        }
    }
}

pub(super) async fn list(caller: Caller, Query(paging): Query<Paging>) -> Result<Json<Page<TenantSummary>>, Refusal> {
    let platform = caller.services().platform.get();
    let limit = paging.limit()?;
    let after = paging.after::<TenantName>()?;
    let names: Vec<_> = match &caller.principal.role {
        Role::Operator(own) | Role::Developer(own) => {
            platform.tenants.get(own).map(|it| &it.name).filter(|own| Some(*own) > after.as_ref()).into_iter().collect()
        }
        Role::Admin => {
            let rest = platform.tenants.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
            rest.map(|(name, _)| name).take(limit as usize + 1).collect()
        }
    };
    let summaries = names.into_iter().map(|name| TenantSummary::of(caller.services(), name)).collect();
    Ok(Json(Page::of(summaries, limit, |summary| summary.name.to_string())))
}

pub(super) async fn show(access: Access, Query(filter): Query<Filter>) -> Result<Json<TenantStatus>, Refusal> {
    let services = access.services();
    let report = access.report(filter.target_id(&access)?)?;
    let declared = filter.function.as_ref().map(|name| status_in(&report, name)).transpose()?.map(|it| &it.declared);
    let is_whole = filter.function.is_none() && filter.stage.is_none() && filter.preview.is_none();
    let reports = if is_whole { services.reports.of_tenant(&access.tenant) } else { vec![report.clone()] };
    let mut targets: Vec<_> = reports.iter().map(|report| services.target_view(report)).collect();
    for target in &mut targets {
        let concerns = |hold: &Hold, name| hold.removes.contains(name) || hold.deploys.contains(name);
        target.holds.retain(|hold| filter.function.as_ref().is_none_or(|name| concerns(hold, name)));
        target.functions.retain(|function| filter.function.as_ref().is_none_or(|name| *name == function.name));
        target.problems.retain(|problem| declared.is_none_or(|it| it.iter().any(|it| it.problems.contains(problem))));
        access.redact_quotes(target.target_id, &mut target.problems).await;
    }
    let health = Health::of(Some(&report));
    let suspension = report.suspension.clone();
    Ok(Json(TenantStatus { name: access.tenant, health, suspension, targets }))
}
