//! The metrics that are counted from events as they happen.

use std::sync::Arc;

use prometheus_client::metrics::{counter::Counter, family::Family, histogram::Histogram};
use tokio::sync::broadcast::{Receiver, error::RecvError};

use model::text::word;
use planner::{Cause, CauseKind, Event, Happening};

pub(super) type Labels = Vec<(&'static str, String)>;

pub(super) struct Counters {
    pub push_to_live: Histogram,
    pub failures: Family<Labels, Counter>,
    pub drift_repairs: Counter,
    pub found_late: Counter,
}

impl Default for Counters {
    fn default() -> Self {
        let push_to_live = Histogram::new([0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 320.0, 900.0]);
        Self {
            push_to_live,
            failures: Family::default(),
            drift_repairs: Counter::default(),
            found_late: Counter::default(),
        }
    }
}

impl Counters {
    pub async fn run(self: Arc<Self>, mut events: Receiver<Event>) {
        loop {
            match events.recv().await {
                Ok(event) if event.origin.late.is_some() => _ = self.found_late.inc(),
                Ok(event) => self.count(&event.what),
                Err(RecvError::Lagged(missed)) => tracing::warn!(missed, "the metrics missed some events"),
                Err(RecvError::Closed) => return,
            }
        }
    }

    fn count(&self, what: &Happening) {
        let fail = |of: &str, cause: &Cause| {
            self.failures.get_or_create(&vec![("of", of.to_owned()), ("cause", word(&cause.kind))]).inc();
        };
        match what {
            Happening::Failed { cause, .. } => fail("release", cause),
            Happening::Repaired(change) => _ = self.drift_repairs.inc_by(u64::from(change.repeats) + 1),
            Happening::Concluded(verdict) => match verdict.troubles.first() {
                Some(trouble) if trouble.cause.kind != CauseKind::Suspended => fail("commit", &trouble.cause),
                None if !verdict.changes.is_empty() => self.push_to_live.observe(verdict.seconds),
                _ => {}
            },
            _ => {}
        }
    }
}
