//! `POST /hooks/<forge>`. A delivery only brings the next look at a repo forward, so it is answered at once.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
};
use futures::TryStreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    forge::{
        FullName,
        webhook::{self, Change, MAX_BODY_BYTES, Rejection},
    },
    sync::Engine,
};
use model::text::causes;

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
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let received = tokio::time::timeout(READ_DEADLINE, read(body)).await;
    let (body, _room) = received.map_err(|_| answer(StatusCode::REQUEST_TIMEOUT, "the body took too long"))??;

    let hint = webhook::receive(forge, &headers, &body).await.map_err(|rejection| match rejection {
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

/// Room is taken as the bytes come, so that merely announcing a large body takes none.
async fn read(body: Body) -> Result<(Vec<u8>, SemaphorePermit<'static>), Answer> {
    let take = |bytes: usize| {
        ROOM.try_acquire_many(bytes as u32).map_err(|_| answer(StatusCode::SERVICE_UNAVAILABLE, "too many deliveries"))
    };
    let (mut chunks, mut bytes, mut room) = (body.into_data_stream(), Vec::new(), take(0)?);
    while let Some(chunk) = chunks.try_next().await.map_err(|error| answer(StatusCode::BAD_REQUEST, error))? {
        if bytes.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        room.merge(take(chunk.len())?);
        bytes.extend(chunk);
    }
    Ok((bytes, room))
}

fn too_large() -> Answer {
    answer(StatusCode::PAYLOAD_TOO_LARGE, format_args!("the body is larger than {} MiB", MAX_BODY_BYTES >> 20))
}

fn answer(status: StatusCode, reason: impl std::fmt::Display) -> Answer {
    (status, format!("{reason}\n"))
}
