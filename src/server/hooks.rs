//! `POST /hooks/<forge>`. A webhook only triggers a fetch, so it is answered at once.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
};

use crate::{
    forge::{
        FullName,
        webhook::{self, Change, Rejection},
    },
    store::Store,
    sync::Services,
};
use model::{
    names::{CommitId, TenantName},
    platform::Tracked,
    text::{causes, one_line},
};

const READ_DEADLINE: Duration = Duration::from_secs(10);

type Answer = (StatusCode, String);

pub async fn receive(
    State(services): State<Arc<Services>>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, Answer> {
    let platform = services.platform.get();
    let forge = name.parse().ok().and_then(|name| platform.forges.get(&name));
    let forge = forge.ok_or_else(|| answer(StatusCode::NOT_FOUND, "the platform file has no such forge"))?;
    // A body must be held before its signature can be checked.
    let (body, _charged) = super::body::read(body, READ_DEADLINE).await.map_err(|(status, why)| answer(status, why))?;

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
        let Some(state) = services.tenants.get(&tenant.name) else { continue };
        let mut tracked = tenant.targets().map(|id| tenant.tracked_by(id));
        match &hint.change {
            Change::Push { branch, commit, pusher }
                if tracked.any(|it| matches!(it, Tracked::Branch(own) if own.as_str() == branch)) =>
            {
                tracing::debug!(tenant = %tenant.name, %commit, pusher, "received a push");
                if let Some(pusher) = pusher {
                    let stored = store_pusher(
                        services.store.clone(),
                        tenant.name.clone(),
                        commit.clone(),
                        one_line(pusher, 200),
                    );
                    drop(services.supervisor.finishing("store a pusher", stored));
                }
                state.fetch();
            }
            Change::Tag if tracked.any(|it| matches!(it, Tracked::Tag(_))) => state.fetch(),
            Change::Push { .. } | Change::Tag => continue,
            Change::PullRequest => state.list_pulls(),
        }
        if !services.leadership.leads() {
            state.forward_webhook();
        }
    }
    Ok(StatusCode::ACCEPTED)
}

async fn store_pusher(store: Store, tenant: TenantName, commit: CommitId, pusher: String) {
    if let Err(error) = store.set_pusher(&tenant, &commit, &pusher).await {
        tracing::warn!(%tenant, %commit, pusher, error = causes(&error), "cannot store the pusher for the ledger");
    }
}

fn answer(status: StatusCode, reason: impl std::fmt::Display) -> Answer {
    (status, format!("{reason}\n"))
}
