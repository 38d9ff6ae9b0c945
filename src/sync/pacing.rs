//! How often loops poll and retry, and how they share limited capacity.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder, Retryable};
use tokio::sync::SemaphorePermit;

use model::text::causes;

/// The sleep of a loop that has nothing to do until it is notified.
pub(super) const LONG_SLEEP: Duration = Duration::from_hours(1);
/// Pauses that double from a second up to a minute.
pub(super) const FOREVER: ExponentialBuilder = ExponentialBuilder::new().without_max_times();

/// Spreads out the polls of tenants that started together.
pub(super) fn jittered(period: Duration) -> Duration {
    period.mul_f64(0.8 + 0.4 * fastrand::f64())
}

/// The pauses of a polling loop, which polls sooner after a failure.
#[derive(Default)]
pub(super) struct PollPauses(Option<ExponentialBackoff>);

impl PollPauses {
    pub fn next(&mut self, has_failed: bool, period: Duration) -> Duration {
        if !has_failed {
            self.0 = None;
            return period;
        }
        let backoff = FOREVER.with_min_delay(Duration::from_secs(2)).with_max_delay(period);
        self.0.get_or_insert_with(|| backoff.build()).next().map_or(period, |pause| pause.min(period))
    }
}

/// Retries `attempt` until it succeeds, and logs `warning` with each new cause of failure.
pub(super) async fn until_ok<E: std::error::Error, F: Future<Output = Result<(), E>>>(
    warning: &str,
    attempt: impl FnMut() -> F,
) {
    let mut logged = String::new();
    let log = |error: &E, _| {
        let error = causes(error);
        if error != logged {
            tracing::warn!(error, "{warning}");
            logged = error;
        }
    };
    // The retries never run out, so there is no error to return.
    drop(attempt.retry(FOREVER).notify(log).await);
}

/// Does all of `work`, but releases `permit` after `longest`, so that one slow tenant cannot starve the rest.
pub(super) async fn with_permit_for<T>(
    permit: Option<SemaphorePermit<'_>>,
    longest: Duration,
    work: impl Future<Output = T>,
) -> T {
    let mut work = std::pin::pin!(work);
    let in_time = tokio::time::timeout(longest, &mut work).await;
    drop(permit);
    if let Ok(done) = in_time { done } else { work.await }
}
