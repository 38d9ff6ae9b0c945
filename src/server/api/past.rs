//! What served at a moment in the past, by the ledger.

use axum::Json;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Query;
use crate::{
    ledger::Past,
    server::{Refusal, auth::Access},
};
use model::names::FunctionName;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Filter {
    /// As in 2027-06-30T14:00:00Z.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// Only this function.
    pub function: Option<FunctionName>,
}

pub(super) async fn show(access: Access, Query(Filter { at, function }): Query<Filter>) -> Result<Json<Past>, Refusal> {
    let past = access.services().ledger.past(&access.tenant, at).await;
    let past = past.map_err(|error| Refusal::unavailable("the ledger", &error))?;
    let Some(mut past) = past.filter(|_| at > access.caller.principal.horizon) else {
        access.listed()?;
        return Err(Refusal::not_found(format!("the ledger knows nothing of `{}` as early as {at}", access.tenant)));
    };
    past.functions.retain(|served| function.as_ref().is_none_or(|name| *name == served.function));
    Ok(Json(past))
}
