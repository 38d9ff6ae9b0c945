//! `/api/v1`. The types here are what goes over the wire, and the commands read them back.

pub mod history;
pub mod logs;
pub mod offboard;
mod openapi;
pub mod operations;
pub mod past;
pub mod status;
pub mod tokens;
pub mod usage;

use std::sync::Arc;

use axum::{
    Router,
    extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Request},
    http::{HeaderValue, header::CACHE_CONTROL, request::Parts},
    middleware::map_response,
    response::Response,
};
use openapi::Routes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{App, Refusal, auth::Caller};

pub const ROOT: &str = "/api/v1";
pub(super) const MAX_BODY_BYTES: usize = 16 * 1024;
pub const DEFAULT_PAGE: u32 = 20;
pub const MAX_PAGE: u32 = 500;

fn routes() -> Routes {
    Routes::default()
        .get("/tenants", "List the tenants that the token may see", status::list)
        .get("/tenants/{tenant}", "Show a tenant's functions and previews", status::show)
        .get("/tenants/{tenant}/history", "List what happened, newest first", history::list)
        .get("/tenants/{tenant}/logs", "Read the logs of failures, builds and running functions", logs::show)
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

/// Part of a list.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Send this as `after` for the next part. Absent at the end.
    pub next: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Paging {
    /// The `next` of the page before.
    pub after: Option<String>,
    /// From 1 to 500. The default is 20.
    pub limit: Option<u32>,
}

impl Paging {
    fn limit(&self) -> Result<u32, Refusal> {
        let limit = Some(self.limit.unwrap_or(DEFAULT_PAGE)).filter(|limit| (1..=MAX_PAGE).contains(limit));
        limit.ok_or_else(|| Refusal::bad_request(format!("`limit` must be from 1 to {MAX_PAGE}")))
    }

    fn after<T: std::str::FromStr>(&self) -> Result<Option<T>, Refusal> {
        let after = self.after.as_deref().map(str::parse).transpose();
        after.map_err(|_| Refusal::bad_request("`after` is not the `next` of a page"))
    }
}

impl<T> Page<T> {
    /// From up to one item more than `limit`, which shows whether there are more.
    fn of(mut items: Vec<T>, limit: u32, cursor: impl Fn(&T) -> String) -> Self {
        let has_more = items.len() > limit as usize;
        items.truncate(limit as usize);
        Self { next: items.last().filter(|_| has_more).map(cursor), items }
    }
}

/// axum's extractor, with its complaints in the API's form.
pub struct Query<T>(pub T);

/// A JSON body, with complaints in the API's form.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync + Send> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|error| Refusal::bad_request(error.body_text()))
    }
}

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let body = axum::Json::from_request(request, state).await;
        body.map(|body| Self(body.0)).map_err(|error| Refusal::new(error.status(), error.body_text()))
    }
}
