//! Server-sent events that make a page fetch itself again. They carry no other data.

use std::{convert::Infallible, time::Duration};

use axum::response::{IntoResponse, Sse, sse::Event};
use futures::{StreamExt, stream};

use super::session::{Visit, Visitor};
use crate::{server::auth::Caller, store::Role};
use model::names::TenantName;

/// The browser then connects again, which checks its sign-in and brings the page's times up to date.
const STREAM_LIFETIME: Duration = Duration::from_secs(30);
/// Changes that come closer together than this are sent as one.
const PACE: Duration = Duration::from_millis(500);

pub async fn of_all(Visitor(caller): Visitor) -> impl IntoResponse {
    match &caller.principal.role {
        Role::Admin => changes(&caller, None),
        Role::Operator(own) | Role::Developer(own) => changes(&caller, Some(own.clone())),
    }
}

pub async fn of_tenant(Visit(access): Visit) -> impl IntoResponse {
    changes(&access.caller, Some(access.tenant))
}

fn changes(caller: &Caller, tenant: Option<TenantName>) -> impl IntoResponse + use<> {
    let later = stream::unfold((caller.app.health_index.changes(), tenant), |(mut changes, tenant)| async move {
        while changes.recv().await.is_ok_and(|changed| tenant.as_ref().is_some_and(|tenant| *tenant != changed)) {}
        tokio::time::sleep(PACE).await;
        Some(((), (changes.resubscribe(), tenant)))
    });
    let end = tokio::time::timeout(STREAM_LIFETIME, caller.services().leadership.stopping.clone().cancelled_owned());
    // The first event covers whatever happened between rendering the page and connecting.
    let events = stream::iter([()]).chain(later).take_until(end);
    let events = events.map(|()| Ok::<_, Infallible>(Event::default().retry(PACE).data("changed")));
    // Without this header, nginx would buffer the events.
    ([("x-accel-buffering", "no")], Sse::new(events))
}
