//! What is wrong with the installation itself.

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    server::{Refusal, auth::Caller},
    sync::ProblemKind,
};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub kind: ProblemKind,
    /// One sentence, for people.
    pub summary: String,
    /// The cause. Only admins get it, as it can name hosts and other tenants.
    pub detail: Option<String>,
}

pub(in crate::server) fn visible_to(caller: &Caller) -> Vec<Problem> {
    let problem = |(kind, detail): (ProblemKind, String)| Problem {
        kind,
        summary: kind.summary().to_owned(),
        detail: caller.is_admin().then_some(detail),
    };
    caller.services().problems.all().into_iter().map(problem).collect()
}

pub(super) async fn list(caller: Caller) -> Result<Json<Vec<Problem>>, Refusal> {
    Ok(Json(visible_to(&caller)))
}
