//! Calls the release that serves, once.

use std::{collections::BTreeMap, time::Duration};

use axum::{Json, http::StatusCode};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Body;
use crate::{
    fission,
    server::{
        Refusal,
        auth::{Access, status_in},
    },
};
use model::{
    names::{FunctionName, ObjectName, PreviewId, StageName},
    release::{Request, Route},
    values::{HeaderName, HeaderValue, Method, RequestPath},
};
use planner::{
    Event, Happening,
    render::{Key, Kind},
};

/// The router ends a call at the function's `timeout`. It gets this long to say so.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Invocation {
    pub function: FunctionName,
    /// This stage, in place of production.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<StageName>,
    /// The preview of this pull request or run of `dev`, in place of production.
    pub preview: Option<PreviewId>,
    /// Call it as its schedule does. That is the default for a function with no route.
    #[serde(default)]
    pub schedule: bool,
    /// A path that one of its routes matches, without the tenant's prefix. The default is its first route.
    pub path: Option<RequestPath>,
    /// The default is the route's first.
    pub method: Option<Method>,
    #[serde(default)]
    pub headers: BTreeMap<HeaderName, HeaderValue>,
    #[serde(default)]
    pub body: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Invoked {
    pub release: ObjectName,
    pub status: u16,
    /// As text, with the tenant's secrets taken out.
    pub body: String,
    /// The body was longer than 1 MiB.
    pub is_cut: bool,
    pub seconds: f64,
}

pub(super) async fn call(access: Access, Body(call): Body<Invocation>) -> Result<Json<Invoked>, Refusal> {
    access.require_developer()?;
    let services = access.services();
    let report = access.report(access.target(call.stage, call.preview)?)?;
    let conflict = |why: &str| Refusal::new(StatusCode::CONFLICT, format!("`{}` {why}", call.function));
    let served = status_in(&report, &call.function)?.serving().ok_or_else(|| conflict("has no release that serves"))?;
    let (release, triggers) = (&served.revision.release, &served.revision.triggers);
    if call.schedule && triggers.schedules.is_empty() {
        return Err(conflict("has no schedule here"));
    }
    let routes = if call.schedule { &[][..] } else { &triggers.routes };
    let unroutable =
        |error: model::release::Unroutable| Refusal::bad_request(error.to_string()).hint(Route::hint(routes));
    let request = Request::to(routes, call.method, call.path).map_err(unroutable)?;
    let request = Request { headers: call.headers, body: call.body, ..request };
    let delivery = request.deliver(routes, &report.target.prefix).map_err(unroutable)?;
    let redactor = access.redactor(report.target.id).await?;

    // The query is left out of the history, since it may hold a password.
    let described = format!("{} {}", request.method, request.path.split().0);
    let what = Happening::Invoked { by: access.caller.principal.name.clone(), request: described };
    let event = Event::new(&report.target, Some(&call.function), what, &"invoked", Timestamp::now());
    services.history.emit(&access.tenant, vec![event]).await;

    let fission = fission::Services { api: services.writer.api.express(), capabilities: services.capabilities.get() };
    let function = Key::new(Kind::Function, &report.target.namespace, release.name.as_str());
    let within = Duration::from_secs(release.spec.timeout_seconds.into()) + GRACE;
    let answer = fission::invoke(&fission, &function, &request, &delivery, within).await;
    let answer = answer.map_err(|error| Refusal::unavailable("Fission's router", &error))?;
    let answer = answer.ok_or_else(|| conflict("did not answer within its `timeout`"))?;
    Ok(Json(Invoked {
        release: release.name.clone(),
        status: answer.status.as_u16(),
        body: redactor.redact(&String::from_utf8_lossy(&answer.body)),
        is_cut: answer.is_cut,
        seconds: answer.took.as_secs_f64(),
    }))
}
