//! Taking turns in a way that lets no slow tenant starve the rest.

use std::time::Duration;

use tokio::sync::SemaphorePermit;

/// Does all of `work`, but gives up `turn` after `longest`.
pub(super) async fn within_turn<T>(
    turn: Option<SemaphorePermit<'_>>,
    longest: Duration,
    work: impl Future<Output = T>,
) -> T {
    let mut work = std::pin::pin!(work);
    let in_time = tokio::time::timeout(longest, &mut work).await;
    drop(turn);
    if let Ok(done) = in_time { done } else { work.await }
}
