//! What `serve` answers over HTTP.

use std::sync::Arc;

use axum::{Router, extract::State, http::StatusCode, routing::get};

use crate::sync::Engine;

pub fn router(engine: Arc<Engine>) -> Router {
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).with_state(engine)
}

/// The server starts answering only once the cache is filled, so it is ready until it begins to stop.
async fn ready(State(engine): State<Arc<Engine>>) -> (StatusCode, &'static str) {
    if engine.stopping.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}
