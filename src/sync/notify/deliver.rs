//! Delivers a tenant's queued notices to its forge, one at a time.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;

use crate::{
    forge::{self, Forges, Repo},
    store::{self, Notice, Queued, Store},
    sync::{
        credentials::forge_repo,
        latest::Latest,
        leadership::Leadership,
        pacing::{LONG_SLEEP, jittered},
        tenant::TenantState,
    },
};
use model::{platform::Platform, text::causes, values::Span};

/// A notice that cannot be delivered for this long is given up.
const GIVE_UP_AFTER: Span = Span::days(7);

pub(in crate::sync) struct Deliverer {
    pub store: Store,
    pub leadership: Leadership,
    pub platform: Latest<Platform>,
    pub forges: Arc<Forges>,
}

impl Deliverer {
    pub async fn run(&self, state: &TenantState) {
        loop {
            let poll = self.platform.get().poll.duration();
            let pause = Box::pin(self.deliver_next(state, poll)).await.unwrap_or_else(|error| {
                tracing::warn!(tenant = %state.name, error = causes(&error), "cannot read the queue of statuses");
                poll
            });
            drop(tokio::time::timeout(pause, state.requests.deliver_notices.notified()).await);
        }
    }

    /// Returns how long there is nothing to do.
    async fn deliver_next(&self, state: &TenantState, poll: Duration) -> Result<Duration, store::Error> {
        let platform = self.platform.get();
        let store = &self.store;
        let tenant = platform.tenants.get(&state.name);
        let Some(repo) = tenant.and_then(|tenant| forge_repo(&self.forges, &platform, tenant).ok()?) else {
            return Ok(LONG_SLEEP);
        };
        if !self.leadership.leads() {
            return Ok(poll);
        }
        let Some(mut queued) = store.next_notice(&state.name).await? else { return Ok(LONG_SLEEP) };
        if let Ok(wait) = Duration::try_from(queued.due_at.duration_since(Timestamp::now())) {
            return Ok(wait);
        }
        let mut retry_at = None;
        if let Err(error) = send(&repo, &mut queued).await {
            retry_at = next_attempt(&error, &queued, poll, Timestamp::now());
            match retry_at {
                Some(_) if queued.attempts > 0 => {}
                Some(_) => {
                    tracing::warn!(tenant = %state.name, error = causes(&error), "a status or comment is delayed")
                }
                None => tracing::error!(tenant = %state.name, error = causes(&error), "a status or comment is dropped"),
            }
        }
        store.end_attempt(&state.name, &queued, retry_at).await?;
        Ok(Duration::ZERO)
    }
}

async fn send(repo: &Repo, queued: &mut Queued) -> Result<(), forge::Error> {
    match &queued.notice {
        Notice::Status(status) => repo.set_status(status).await?,
        Notice::Comment { number, name, text, .. } => {
            queued.comment = Some(repo.put_comment(*number, name, text, queued.comment).await?);
        }
    }
    Ok(())
}

/// The pause doubles from a second up to `longest`.
fn next_attempt(error: &forge::Error, queued: &Queued, longest: Duration, now: Timestamp) -> Option<Timestamp> {
    match error {
        _ if error.is_final() || GIVE_UP_AFTER.after(queued.queued_at) < now => None,
        forge::Error::RateLimited { until } => Some(*until),
        _ => {
            let mut pauses = ExponentialBuilder::new().with_max_delay(longest).with_max_times(16).build();
            Some(now + jittered(pauses.nth(queued.attempts as usize).unwrap_or(longest).min(longest)))
        }
    }
}
