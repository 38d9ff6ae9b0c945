//! Every tenant, worst first.

use askama::Template;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::{Failure, session::Visitor};
use crate::{
    server::{
        Health, Refusal,
        api::{
            DEFAULT_PAGE, Query,
            problems::{self, Problem},
            status::TenantSummary,
        },
    },
    store::Role,
};
use model::names::TenantName;

#[derive(Deserialize)]
pub struct Search {
    health: Option<Health>,
    /// The start of a name.
    #[serde(default)]
    name: String,
    /// The last row of the page before.
    after: Option<TenantName>,
    after_health: Option<Health>,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    search: &'a Search,
    counts: Vec<(Health, usize)>,
    total: usize,
    tenants: Vec<TenantSummary>,
    /// The query of the next page.
    next: Option<String>,
    problems: Vec<Problem>,
    is_fission_running: bool,
}

pub async fn show(Visitor(caller): Visitor, search: Result<Query<Search>, Refusal>) -> Result<Response, Failure> {
    if let Role::Operator(own) | Role::Developer(own) = &caller.principal.role {
        return Ok(Redirect::to(&format!("/tenants/{own}")).into_response());
    }
    let Query(search) = search?;
    let services = caller.services();
    let health_index = &caller.app.health_index;
    let start = search.name.trim().to_lowercase();
    let after = search.after_health.zip(search.after.as_ref());
    let mut rows = health_index.page(search.health, &start, after, DEFAULT_PAGE as usize + 1);
    let next = rows.split_off(rows.len().min(DEFAULT_PAGE as usize)).first().and(rows.last()).map(|(health, name)| {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs([("name", &*start), ("after", name.as_str()), ("after_health", &health.to_string())]);
        query.extend_pairs(search.health.map(|health| ("health", health.to_string()))).finish()
    });
    let counts = health_index.counts();
    let overview = Overview {
        search: &search,
        total: counts.iter().map(|(_, number)| number).sum(),
        counts,
        tenants: rows.iter().map(|(_, name)| TenantSummary::of(services, name)).collect(),
        next,
        problems: problems::visible_to(&caller),
        is_fission_running: services.capabilities.get().running.is_some(),
    };
    Ok(caller.page("Tenants", &overview)?.into_response())
}
