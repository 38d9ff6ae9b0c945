//! What `serve` answers over HTTP.

pub mod api;
pub mod auth;
mod error;
mod health_index;
mod hooks;
mod kube_events;
mod metrics;
pub mod pages;
mod rate;
mod secrets;

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::StatusCode,
    routing::{get, post},
};
pub use error::Refusal;
pub use health_index::Health;

use crate::{
    store::Hashed,
    sync::{Engine, Running},
};

/// What the API and the dashboard work from.
pub struct App {
    engine: Arc<Engine>,
    /// The token that the server was started with.
    admin_token: Option<Hashed>,
    health_index: health_index::HealthIndex,
    metrics: metrics::Metrics,
    rates: rate::Rates,
}

impl App {
    /// Starts the tasks that keep it up to date.
    pub fn start(running: &mut Running, admin_token: Option<Hashed>) -> Arc<Self> {
        let app = Arc::new(Self {
            engine: running.engine.clone(),
            admin_token,
            health_index: health_index::HealthIndex::default(),
            metrics: metrics::Metrics::default(),
            rates: rate::Rates::default(),
        });
        running.spawn(|_| app.clone().keep_board());
        running.spawn(|_| app.clone().keep_metrics());
        running.spawn(kube_events::publish);
        app
    }
}

pub fn router(app: Arc<App>) -> Router {
    let engine = app.engine.clone();
    let open = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/hooks/{forge}", post(hooks::receive))
        .with_state(engine);
    open.merge(api::router().merge(pages::router()).route("/metrics", get(metrics::show)).with_state(app))
}

/// The server starts answering only once the cache is filled, so it is ready until it begins to stop.
async fn ready(State(engine): State<Arc<Engine>>) -> (StatusCode, &'static str) {
    if engine.stopping.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}
