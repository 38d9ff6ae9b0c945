//! The usage API: sums of calls.

use axum::Json;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Query;
use crate::{
    server::{
        Refusal,
        auth::{Access, Caller, status_in},
    },
    store::Role,
    usage::{Grouping, RECENT_DAYS, Row},
};
use model::{
    names::{FunctionName, TenantName},
    values::Day,
};

const MAX_ROWS: u32 = 100_000;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Filter {
    /// The first day, in UTC. The default makes 30 days.
    pub from: Option<Day>,
    /// The last day, which is included. The default is today.
    pub to: Option<Day>,
    /// What each row stands for. The default is `function`.
    pub by: Option<Grouping>,
    /// Only this function, which may have been removed since.
    pub function: Option<FunctionName>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub from: Day,
    pub to: Day,
    /// A function or day without calls has no row.
    pub rows: Vec<Row>,
}

async fn read(caller: &Caller, tenant: Option<&TenantName>, filter: &Filter) -> Result<Usage, Refusal> {
    let to = filter.to.unwrap_or_else(|| Day::of(Timestamp::now()));
    let from = filter.from.unwrap_or_else(|| *to.ending(RECENT_DAYS).start());
    if from > to {
        return Err(Refusal::bad_request(format!("the first day, {from}, is after the last, {to}")));
    }
    let store = &caller.services().store;
    let by = filter.by.unwrap_or_default();
    let rows = store.usage(tenant, filter.function.as_ref(), caller.usage_from(from)..=to, by, MAX_ROWS + 1).await?;
    if rows.len() > MAX_ROWS as usize {
        let hint = "ask for fewer days, or for one tenant";
        return Err(Refusal::bad_request(format!("that is more than {MAX_ROWS} rows")).hint(hint));
    }
    Ok(Usage { from, to, rows })
}

pub(super) async fn of_all(caller: Caller, Query(filter): Query<Filter>) -> Result<Json<Usage>, Refusal> {
    match &caller.principal.role {
        Role::Admin => read(&caller, None, &filter).await.map(Json),
        Role::Operator(own) | Role::Developer(own) => read(&caller, Some(own), &filter).await.map(Json),
    }
}

/// Usage outlasts both functions and tenants, so a name is refused only if it has none: a typing error is not a zero.
pub(super) async fn of_tenant(access: Access, Query(filter): Query<Filter>) -> Result<Json<Usage>, Refusal> {
    let usage = read(&access.caller, Some(&access.tenant), &filter).await?;
    if usage.rows.is_empty() {
        access.listed()?;
        if let Some(function) = &filter.function {
            status_in(&*access.report(access.target(None, None)?)?, function)?;
        }
    }
    Ok(Json(usage))
}
