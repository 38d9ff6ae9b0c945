//! The router's public and internal ports, and the call of a Function that they and the timer make.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderName, HeaderValue, Request, StatusCode, header, request::Parts};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};

use super::{
    Fission, complain, cors,
    json::Json,
    kubernetes::{Kind, Pod},
    leases, poll,
};

/// What Go escapes in a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b':')
    .remove(b';')
    .remove(b'=')
    .remove(b'@');

pub fn service(fission: Arc<Fission>) -> Router {
    Router::new()
        .route("/router-healthz", get(()))
        .fallback(route)
        .layer(DefaultBodyLimit::disable())
        .with_state(fission)
}

/// Calls any Function by its name, with no trigger.
pub fn internal_service(fission: Arc<Fission>) -> Router {
    let by_name = async |State(fission): State<Arc<Fission>>, mut head: Parts, body: Bytes| {
        let named = head.uri.path().strip_prefix("/fission-function/").unwrap_or_default().to_owned();
        let mut parts = named.splitn(3, '/');
        let [namespace, name, rest] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        let Some(function) = fission.cache.get(Kind::FUNCTION, namespace, name) else {
            return (StatusCode::NOT_FOUND, "404 page not found\n").into_response();
        };
        let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        head.headers.insert("x-fission-full-url", HeaderValue::try_from(head.uri.to_string()).unwrap());
        head.uri = format!("/{rest}{query}").parse().unwrap();
        call(&fission, &function, "", Request::from_parts(head, body)).await
    };
    Router::new().fallback(by_name).with_state(fission)
}

async fn route(State(fission): State<Arc<Fission>>, mut head: Parts, body: Bytes) -> Result<Response, StatusCode> {
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy().into_owned();
    let host = head.headers.get(header::HOST).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let route = fission.routes.find(head.method.as_str(), host, &path)?;
    let spec = &route.trigger["spec"];
    if let Some(answer) = cors::preflight(spec, &head) {
        return Ok(answer);
    }
    let allowed = cors::headers(spec, &head);

    let variables = route.variables(&path).map(|(name, value)| (format!("x-fission-params-{name}"), value.to_owned()));
    for (name, value) in variables.chain([("x-fission-full-url".to_owned(), head.uri.to_string())]) {
        // Go cannot send a header with a line break either.
        let value = HeaderValue::try_from(value).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        head.headers.insert(HeaderName::try_from(name).unwrap(), value);
    }
    let (label, passed) = match spec["prefix"].text() {
        "" => (spec["relativeurl"].text(), "/"),
        prefix if spec["keepPrefix"] == true => (prefix, &*path),
        prefix => (prefix, path.strip_prefix(prefix).unwrap_or(&path)),
    };
    let passed = utf8_percent_encode(passed.strip_prefix('/').unwrap_or(passed), ESCAPED);
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    head.uri = format!("/{passed}{query}").parse().map_err(|_| StatusCode::BAD_REQUEST)?;
    head.headers.remove(header::TRANSFER_ENCODING);
    Ok((allowed, call(&fission, route.draw(), label, Request::from_parts(head, body)).await).into_response())
}

/// Calls `function`, and counts that under the route `label`.
pub async fn call(fission: &Arc<Fission>, function: &Arc<Value>, label: &str, request: Request<Bytes>) -> Response {
    let is_router = |pod: &Pod| pod.object.label("svc") == "router" && pod.is_ready();
    let timeout = Duration::from_secs(function["spec"]["functionTimeout"].number_or(60));
    let Some(router) = poll(timeout, || fission.node.find(is_router)).await else {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    };
    let (method, began) = (request.method().clone(), Instant::now());
    let calling = async {
        // The caller is not told why, so a test that counts failed calls has only this to go by.
        let lease = leases::lease(fission, function).await.inspect_err(|cause| complain(cause));
        let lease = lease.map_err(|_| ("executor", "specialization_failed"))?;
        lease.0.call(request).await.map_err(|_| ("function", "function_error"))
    };
    let response = match tokio::time::timeout(timeout, calling).await {
        Ok(Ok(response)) => {
            let (mut head, body) = response.into_parts();
            head.version = http::Version::HTTP_11;
            head.headers.remove(header::TRANSFER_ENCODING);
            Response::from_parts(head, Body::from(body))
        }
        Ok(Err((component, reason))) => failure(StatusCode::INTERNAL_SERVER_ERROR, component, reason),
        // The router has a 504 for this, but does not recognise the error that its own deadline causes.
        Err(_) => failure(StatusCode::INTERNAL_SERVER_ERROR, "function", "function_error"),
    };
    router.counters.count(function, label, &method, response.status(), began.elapsed());
    response
}

/// The caller is never told the cause.
fn failure(status: StatusCode, component: &'static str, reason: &str) -> Response {
    let body = axum::Json(json!({ "component": component, "reason": reason }));
    (status, [("x-fission-component", component)], body).into_response()
}
