//! The dashboard. Pages are rendered here, and the templates escape everything that they are given.

mod commit;
mod explain;
mod function;
mod history;
mod live;
mod overview;
mod parts;
mod plot;
mod session;
mod shell;
mod steps;
mod tenant;

use std::sync::Arc;

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request},
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
    routing::{MethodRouter, get, post},
};
use shell::Failure;

use super::{App, Refusal, api::MAX_BODY_BYTES};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Everything that needs a sign-in.
fn guarded() -> Vec<(&'static str, MethodRouter<Arc<App>>)> {
    vec![
        ("/", get(overview::show)),
        ("/live", get(live::of_all)),
        ("/tenants/{tenant}", get(tenant::show)),
        ("/tenants/{tenant}/live", get(live::of_tenant)),
        ("/tenants/{tenant}/history", get(history::show)),
        ("/tenants/{tenant}/functions/{function}", get(function::show)),
        ("/tenants/{tenant}/commits/{commit}", get(commit::show)),
        ("/tenants/{tenant}/steps/{control}", post(steps::take)),
    ]
}

/// The paths that need a sign-in.
pub fn paths() -> impl Iterator<Item = &'static str> {
    guarded().into_iter().map(|(path, _)| path)
}

pub(super) fn router() -> Router<Arc<App>> {
    let asset = |kind: &'static str, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
    guarded()
        .into_iter()
        .fold(Router::new(), |router, (path, route)| router.route(path, route))
        .route("/sign-in", get(session::form).post(session::sign_in).layer(from_fn(session::in_time)))
        .route("/sign-out", post(session::sign_out))
        .route("/assets/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
        .route("/assets/live.js", asset("text/javascript; charset=utf-8", include_str!("assets/live.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .fallback(async || Failure::from(Refusal::not_found("there is no such page")))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn(protect))
}

async fn protect(request: Request, next: Next) -> Response {
    let mut response = if request.method().is_safe() || is_from_our_page(request.headers()) {
        next.run(request).await
    } else {
        Failure::from(Refusal::new(StatusCode::FORBIDDEN, "this form was not sent from the dashboard")).into_response()
    };
    let headers: [(HeaderName, _); 4] = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// SameSite is not enough: tenants' functions often answer on a sibling of this host, which is the same site.
fn is_from_our_page(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    match text("sec-fetch-site") {
        Some(site) => site == "same-origin",
        // Browsers leave that header out over plain HTTP.
        None => text("origin").and_then(|it| it.split_once("://")).is_some_and(|(_, host)| Some(host) == text("host")),
    }
}
