//! What the router answers to other origins, for a trigger with a `corsConfig`.

use axum::response::{IntoResponse, Response};
use http::{HeaderMap, HeaderName, Method, StatusCode, header, request::Parts};
use serde_json::Value;

use super::json::Json;

/// The headers that are added to a function's answer. There are none for an origin that is not allowed.
pub fn headers(spec: &Value, request: &Parts) -> HeaderMap {
    let (config, mut headers) = (&spec["corsConfig"], HeaderMap::new());
    let Some(origin) = request.headers.get(header::ORIGIN).and_then(|it| it.to_str().ok()) else { return headers };
    let is_allowed = |origin: &&str| config["allowOrigins"].items().iter().any(|it| it == origin);
    if let Some(allowed) = [origin, "*"].into_iter().find(is_allowed) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, allowed.parse().unwrap());
        add_list(&mut headers, header::ACCESS_CONTROL_EXPOSE_HEADERS, &config["exposeHeaders"]);
        if config["allowCredentials"] == true {
            headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, "true".parse().unwrap());
        }
    }
    headers
}

/// The router's own answer, if `request` is a preflight.
pub fn preflight(spec: &Value, request: &Parts) -> Option<Response> {
    let config = spec.get("corsConfig").filter(|_| request.method == Method::OPTIONS)?;
    request.headers.get(header::ORIGIN).and(request.headers.get(header::ACCESS_CONTROL_REQUEST_METHOD))?;
    let mut headers = headers(spec, request);
    if headers.is_empty() {
        return Some(StatusCode::FORBIDDEN.into_response());
    }
    add_list(
        &mut headers,
        header::ACCESS_CONTROL_ALLOW_METHODS,
        config.get("allowMethods").unwrap_or(&spec["methods"]),
    );
    add_list(&mut headers, header::ACCESS_CONTROL_ALLOW_HEADERS, &config["allowHeaders"]);
    Some((StatusCode::NO_CONTENT, headers).into_response())
}

fn add_list(headers: &mut HeaderMap, name: HeaderName, list: &Value) {
    let items: Vec<_> = list.items().iter().map(Value::text).collect();
    if !items.is_empty() {
        headers.insert(name, items.join(", ").parse().unwrap());
    }
}
