//! What `serve` answers over HTTP.

pub mod api;
mod app;
pub mod auth;
mod body;
mod counters;
mod error;
mod health_index;
mod hooks;
mod kube_events;
mod listener;
mod metrics;
pub mod pages;
mod rate;
mod secrets;
mod tenant_metrics;

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::StatusCode,
    routing::{get, post},
};
pub use error::Refusal;
pub use health_index::Health;
pub(crate) use listener::listen;

use self::{app::App, counters::Counters, health_index::HealthIndex, kube_events::EventPublisher};
use crate::{store::Hashed, sync::Services};

/// Starts the tasks that the pages and the metrics need, and returns every route.
pub(crate) fn start(services: Arc<Services>, admin_token: Option<Hashed>) -> Router {
    let Services { supervisor, platform, reports, history, writer, .. } = &*services;
    let health_index = Arc::<HealthIndex>::default();
    let counters = Arc::<Counters>::default();
    let publisher = EventPublisher { writer: writer.clone(), platform: platform.clone() };
    supervisor
        .essential("health index", health_index.clone().run(platform.clone(), reports.clone(), history.subscribe()));
    supervisor.essential("metrics", counters.clone().run(history.subscribe()));
    supervisor.essential("Kubernetes Events", publisher.run(history.subscribe()));
    let app =
        Arc::new(App { services: services.clone(), admin_token, health_index, counters, rates: Default::default() });
    let open = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/hooks/{forge}", post(hooks::receive))
        .with_state(services);
    let metrics =
        Router::new().route("/metrics", get(metrics::show)).route("/metrics/tenants", get(tenant_metrics::show));
    open.merge(api::router().merge(pages::router()).merge(metrics).with_state(app))
}

/// The server starts answering only once the cache is filled, so it is ready until it begins to stop.
async fn ready(State(services): State<Arc<Services>>) -> (StatusCode, &'static str) {
    if services.leadership.stopping.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}
