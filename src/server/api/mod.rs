//! `/api/v1`. The types here are what goes over the wire, and the commands read them back.

pub mod dev;
pub mod errors;
mod extract;
pub mod history;
pub mod invoke;
pub mod logs;
pub mod offboard;
mod openapi;
pub mod operations;
pub mod outcome;
mod paging;
pub mod past;
pub mod problems;
pub mod status;
pub mod tokens;
pub mod usage;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::{HeaderValue, header::CACHE_CONTROL},
    middleware::map_response,
    response::Response,
};
use openapi::Routes;

pub use self::{
    extract::{Body, Query},
    paging::{DEFAULT_PAGE, MAX_PAGE, Page, Paging},
};
use super::{App, Refusal, auth::Caller};

pub const ROOT: &str = "/api/v1";
pub(super) const MAX_BODY_BYTES: usize = 16 * 1024;

fn routes() -> Routes {
    Routes::default()
        .get("/tenants", "List the tenants that the token may see", status::list)
        .get("/tenants/{tenant}", "Show a tenant's functions and previews", status::show)
        .get("/tenants/{tenant}/history", "List what happened, newest first", history::list)
        .get("/tenants/{tenant}/logs", "Read the logs of failures, builds and running functions", logs::show)
        .get("/tenants/{tenant}/errors", "List the failures in calls, grouped, with their tracebacks", errors::list)
        .get("/tenants/{tenant}/outcome", "Show how one commit has gone", outcome::show)
        .post("/tenants/{tenant}/invoke", "Call a function once, with a developer's token", invoke::call)
        .post("/tenants/{tenant}/dev", "Run a working tree as a preview, with a developer's token", dev::save)
        .post("/tenants/{tenant}/dev/end", "End such a preview", dev::end)
        .post("/tenants/{tenant}/promote", "Finish a gradual rollout now", operations::promote)
        .post("/tenants/{tenant}/abort", "End a gradual rollout, and take its traffic back", operations::abort)
        .post("/tenants/{tenant}/rollback", "Go back to an earlier release", operations::rollback)
        .post("/tenants/{tenant}/suspend", "Stop deploying and repairing", operations::suspend)
        .post("/tenants/{tenant}/resume", "End a suspension", operations::resume)
        .post("/tenants/{tenant}/approve", "Let through what is held", operations::approve)
        .post("/tenants/{tenant}/revive", "Bring back what has expired", operations::revive)
        .post("/tenants/{tenant}/retry", "Build and start again what has failed", operations::retry)
        .get("/tenants/{tenant}/offboard", "List what offboarding would delete", offboard::show)
        .post("/tenants/{tenant}/offboard", "Delete a tenant that has left the platform file", offboard::run)
        .get("/tenants/{tenant}/past", "Show what served at a moment, by the ledger", past::show)
        .get("/tenants/{tenant}/usage", "Sum a tenant's calls", usage::of_tenant)
        .get("/usage", "Sum the calls of the tenants that the token may see", usage::of_all)
        .get("/problems", "List what is wrong with the installation itself", problems::list)
        .get("/tokens", "List the tokens", tokens::list)
        .post("/tokens", "Create a token", tokens::create)
        .delete("/tokens/{id}", "Revoke a token", tokens::revoke)
}

pub(super) fn router() -> Router<Arc<App>> {
    let no_store = async |mut response: Response| {
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    };
    let api = routes().router.fallback(async |_: Caller| Refusal::not_found("the API has no such route"));
    Router::new().nest(ROOT, api.layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).layer(map_response(no_store)))
}

/// What `schema/openapi.json` holds.
pub fn description() -> serde_json::Value {
    routes().describe()
}
