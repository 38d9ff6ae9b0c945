//! Signing in. The cookie holds a secret of its own, never the token, and is good only while the token is.

use std::{sync::Arc, time::Duration};

use axum::{
    Form,
    extract::{FromRequestParts, Request, State},
    http::{HeaderMap, Method, StatusCode, header, request::Parts},
    middleware::Next,
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use jiff::Timestamp;
use serde::Deserialize;

use super::Failure;
use crate::{
    server::{
        App, Refusal,
        auth::{Access, Caller, new_secret},
    },
    store::Hashed,
};
use model::values::Span;

const FORM_DEADLINE: Duration = Duration::from_secs(10);
const LIFETIME: Span = Span::days(7);
/// Each cookie's name and extra attributes. The prefix keeps a sibling host from setting it, and needs HTTPS.
const OVER_HTTPS: (&str, &str) = ("__Host-fission-gitops", "; Secure");
const OVER_HTTP: (&str, &str) = ("fission-gitops", "");

/// Someone who has signed in.
pub struct Visitor(pub Caller);

/// Someone who has signed in, and may see the `{tenant}` in the path.
pub struct Visit(pub Access);

#[derive(Deserialize)]
pub struct Credentials {
    token: String,
    #[serde(default)]
    next: String,
}

fn session(headers: &HeaderMap) -> Option<Hashed> {
    let lines = || headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let named =
        |name| lines().flat_map(|line| line.split(';')).find_map(|it| it.trim().strip_prefix(name)?.strip_prefix('='));
    named(OVER_HTTPS.0).or_else(|| named(OVER_HTTP.0)).map(Hashed::of)
}

/// Lax and not Strict, so that a link from the forge finds its reader signed in.
fn set_cookie(request: &HeaderMap, secret: &str, seconds: u64, next: &str) -> Response {
    let is_https = request.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
    let (name, secure) = if is_https { OVER_HTTPS } else { OVER_HTTP };
    let cookie = format!("{name}={secret}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
    (AppendHeaders([(header::SET_COOKIE, cookie)]), Redirect::to(next)).into_response()
}

pub async fn form() -> Failure {
    Failure::SignedOut { next: String::new(), was_wrong: false }
}

/// Anyone may send the sign-in form, so it must not be possible to send it for ever.
pub async fn in_time(request: Request, next: Next) -> Result<Response, Failure> {
    let answer = tokio::time::timeout(FORM_DEADLINE, next.run(request)).await;
    Ok(answer.map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the form took too long"))?)
}

pub async fn sign_in(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    Form(Credentials { token, next }): Form<Credentials>,
) -> Result<Response, Failure> {
    let token = Hashed::of(token.trim());
    if Caller::holding(&app, &token).await?.is_none() {
        return Err(Failure::SignedOut { next, was_wrong: true });
    }
    let secret = new_secret()?;
    app.services.store.add_session(&Hashed::of(&secret), &token, LIFETIME.after(Timestamp::now())).await?;
    let is_ours = next.starts_with("/tenants/") && next.bytes().all(|byte| byte.is_ascii_graphic());
    Ok(set_cookie(&headers, &secret, LIFETIME.whole_seconds(), if is_ours { &next } else { "/" }))
}

pub async fn sign_out(State(app): State<Arc<App>>, headers: HeaderMap) -> Result<Response, Failure> {
    if let Some(session) = session(&headers) {
        app.services.store.end_session(&session).await?;
    }
    Ok(set_cookie(&headers, "", 0, "/"))
}

impl FromRequestParts<Arc<App>> for Visitor {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        if let Some(session) = session(&parts.headers)
            && let Some(token) = app.services.store.session(&session).await?
            && let Some(caller) = Caller::holding(app, &token).await?
        {
            return Ok(Self(caller));
        }
        let here = parts.uri.path_and_query().filter(|_| parts.method == Method::GET);
        Err(Failure::SignedOut { next: here.map(ToString::to_string).unwrap_or_default(), was_wrong: false })
    }
}

impl FromRequestParts<Arc<App>> for Visit {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        let Visitor(caller) = Visitor::from_request_parts(parts, app).await?;
        Ok(Self(Access::of(caller, parts).await?))
    }
}
