//! Empties a tenant's queue of notices into its forge, one at a time.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    forge::{self, Repo},
    store::{self, Notice, Queued},
    sync::{
        Engine, TenantState,
        source_watcher::{LONG_REST, jittered},
    },
};
use model::{text::causes, values::Span};

/// A notice that cannot be delivered for this long is given up.
const PATIENCE: Span = Span::days(7);

impl Engine {
    pub(super) async fn deliver_notices(&self, state: &TenantState) {
        loop {
            let poll = self.platform().poll.duration();
            let pause = Box::pin(self.deliver_next(state, poll)).await.unwrap_or_else(|error| {
                tracing::warn!(tenant = %state.name, error = causes(&error), "cannot read the queue of statuses");
                poll
            });
            drop(tokio::time::timeout(pause, state.notifier.queued.notified()).await);
        }
    }

    /// Returns how long there is nothing to do.
    async fn deliver_next(&self, state: &TenantState, poll: Duration) -> Result<Duration, store::Error> {
        let (platform, store) = (self.platform(), &self.history.store);
        let tenant = platform.tenants.get(&state.name);
        let Some(repo) = tenant.and_then(|tenant| self.forge_repo(&platform, tenant).ok()?) else {
            return Ok(LONG_REST);
        };
        if !self.leads() {
            return Ok(poll);
        }
        let Some(mut queued) = store.next_notice(&state.name).await? else { return Ok(LONG_REST) };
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
        _ if error.is_final() || PATIENCE.after(queued.queued_at) < now => None,
        forge::Error::RateLimited { until } => Some(*until),
        _ => Some(now + jittered(Duration::from_secs(1 << queued.attempts.min(12)).min(longest))),
    }
}
