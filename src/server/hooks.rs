//! `POST /hooks/<forge>`. A delivery only brings the next look at a repo forward, so it is answered at once.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::sync::Semaphore;

use crate::{
    forge::{
        FullName,
        webhook::{self, Change, MAX_BODY_BYTES, Rejection},
    },
    sync::Engine,
    text::causes,
};

const READ_DEADLINE: Duration = Duration::from_secs(10);
/// A body must be held before its signature can be checked. This many bytes are, over all senders.
static ROOM: Semaphore = Semaphore::const_new(4 * MAX_BODY_BYTES);

type Answer = (StatusCode, String);

pub async fn receive(
    State(engine): State<Arc<Engine>>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, Answer> {
    let platform = engine.platform();
    let forge = name.parse().ok().and_then(|name| platform.forges.get(&name));
    let forge = forge.ok_or_else(|| answer(StatusCode::NOT_FOUND, "the platform file has no such forge"))?;
    let size = body.size_hint().upper().unwrap_or(MAX_BODY_BYTES as u64);
    let size = u32::try_from(size).ok().filter(|size| *size as usize <= MAX_BODY_BYTES).ok_or_else(too_large)?;
    let _room =
        ROOM.try_acquire_many(size).map_err(|_| answer(StatusCode::SERVICE_UNAVAILABLE, "too many deliveries"))?;

    let hint = webhook::receive(forge, &headers, &read(body).await?).await.map_err(|rejection| match rejection {
        Rejection::Signature => answer(StatusCode::UNAUTHORIZED, rejection),
        Rejection::Body(_) => answer(StatusCode::BAD_REQUEST, rejection),
        Rejection::NoSecret(_) => {
            tracing::warn!(forge = name, error = causes(&rejection), "refused a webhook");
            answer(StatusCode::SERVICE_UNAVAILABLE, rejection)
        }
    })?;
    let Some(hint) = hint else { return Ok(StatusCode::NO_CONTENT) };
    let tenants = platform.tenants.values();
    for tenant in tenants.filter(|tenant| FullName::under(forge, &tenant.repo).as_ref() == Some(&hint.repo)) {
        match &hint.change {
            Change::Push { branch, commit, pusher } if branch == tenant.branch.as_str() => {
                tracing::debug!(tenant = %tenant.name, %commit, pusher, "heard of a push");
                engine.note_push(&tenant.name, commit, pusher.as_deref());
                engine.refresh(&tenant.name);
            }
            Change::Push { .. } => continue,
            Change::PullRequest => engine.refresh_pulls(&tenant.name),
        }
        engine.hint_leader(&tenant.name);
    }
    Ok(StatusCode::ACCEPTED)
}

async fn read(body: Body) -> Result<Bytes, Answer> {
    match tokio::time::timeout(READ_DEADLINE, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(answer(StatusCode::BAD_REQUEST, error)),
        Err(_) => Err(answer(StatusCode::REQUEST_TIMEOUT, "the body took too long")),
    }
}

fn too_large() -> Answer {
    answer(StatusCode::PAYLOAD_TOO_LARGE, format_args!("the body is larger than {} MiB", MAX_BODY_BYTES >> 20))
}

fn answer(status: StatusCode, reason: impl std::fmt::Display) -> Answer {
    (status, format!("{reason}\n"))
}
