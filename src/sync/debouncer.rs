//! Turns a burst of requests into a few wake-ups.

use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

const FIRST_GAP: Duration = Duration::from_millis(250);
const LONGEST_GAP: Duration = Duration::from_secs(4);

/// After a quiet time a request gets through at once. While requests keep coming, the gap between two doubles.
#[derive(Default)]
pub(super) struct Debouncer {
    wanted: Notify,
    /// When the last one got through, and the gap that follows it.
    last: Mutex<Option<(Instant, Duration)>>,
}

impl Debouncer {
    pub fn send(&self) {
        self.wanted.notify_one();
    }

    /// Waits for a request. There must be one listener, which does its work each time this returns or is dropped.
    pub async fn next(&self) {
        self.wanted.notified().await;
        let last = *self.last.lock();
        let mut next_gap = FIRST_GAP;
        if let Some((at, gap)) = last.filter(|(at, gap)| at.elapsed() < *gap) {
            tokio::time::sleep_until(at + gap).await;
            // This wake-up also covers the requests that arrived meanwhile.
            if self.wanted.notified().now_or_never().is_some() {
                next_gap = (2 * gap).min(LONGEST_GAP);
            }
        }
        *self.last.lock() = Some((Instant::now(), next_gap));
    }
}
