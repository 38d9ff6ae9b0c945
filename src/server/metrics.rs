//! `/metrics`. It needs no token, so no label names a tenant or a function.

use std::sync::Arc;

use axum::{extract::State, http::header::CONTENT_TYPE, response::IntoResponse};
use prometheus_client::{
    encoding::prometheus_text::encode,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::Histogram,
    },
    registry::Registry,
};
use tokio::sync::broadcast::error::RecvError;

use super::{App, Refusal};
use model::text::word;
use planner::{Cause, CauseKind, Happening};

type Labels = Vec<(&'static str, String)>;

/// What is counted as it happens. The rest is read when it is asked for.
pub struct Metrics {
    push_to_live: Histogram,
    failures: Family<Labels, Counter>,
    drift_repairs: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let push_to_live = Histogram::new([0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 320.0, 900.0]);
        Self { push_to_live, failures: Family::default(), drift_repairs: Counter::default() }
    }
}

impl Metrics {
    fn count(&self, what: &Happening) {
        let fail = |of: &str, cause: &Cause| {
            self.failures.get_or_create(&vec![("of", of.to_owned()), ("cause", word(&cause.kind))]).inc();
        };
        match what {
            Happening::Failed { cause, .. } => fail("release", cause),
            Happening::Repaired(_) => _ = self.drift_repairs.inc(),
            Happening::Concluded(verdict) => match verdict.troubles.first() {
                Some(trouble) if trouble.cause.kind != CauseKind::Suspended => fail("commit", &trouble.cause),
                None if !verdict.changes.is_empty() => self.push_to_live.observe(verdict.seconds),
                _ => {}
            },
            _ => {}
        }
    }
}

impl App {
    pub(super) async fn keep_metrics(self: Arc<Self>) {
        let mut events = self.engine.history.subscribe();
        loop {
            match events.recv().await {
                Ok(event) => self.metrics.count(&event.what),
                Err(RecvError::Lagged(missed)) => tracing::warn!(missed, "the metrics missed some events"),
                Err(RecvError::Closed) => return,
            }
        }
    }
}

fn gauges(label: &'static str, values: impl IntoIterator<Item = (impl ToString, i64)>) -> Family<Labels, Gauge> {
    let family = Family::<Labels, Gauge>::default();
    for (name, value) in values {
        family.get_or_create(&vec![(label, name.to_string())]).set(value);
    }
    family
}

pub async fn show(State(app): State<Arc<App>>) -> Result<impl IntoResponse, Refusal> {
    let (engine, counted, mut registry) = (&app.engine, &app.metrics, Registry::with_prefix("fission_gitops"));
    let flag = |is_set: bool| ConstGauge::new(i64::from(is_set));
    let tenants =
        gauges("health", app.health_index.counts().into_iter().map(|(health, number)| (health, number as i64)));
    let (depth, allowances) = (engine.workload.queue_depth() as i64, gauges("forge", engine.forge_allowances()));
    registry.register(
        "push_to_live_seconds",
        "From fetching a commit until all of it serves",
        counted.push_to_live.clone(),
    );
    registry.register("passes", "Passes over a tenant", ConstCounter::new(engine.workload.passes()));
    registry.register("failures", "Commits and releases that failed, by cause", counted.failures.clone());
    registry.register("drift_repairs", "Objects that were put back", counted.drift_repairs.clone());
    registry.register("queue_depth", "Tenants that wait for a pass", ConstGauge::new(depth));
    registry.register("tenants", "Tenants, by the health of their production", tenants);
    registry.register("leader", "Whether this replica holds the Lease", flag(engine.leads()));
    registry.register(
        "platform_file_valid",
        "Whether the latest is in force",
        flag(engine.config_error.lock().is_none()),
    );
    registry.register("forge_rate_limit_remaining", "Requests that the forge still allows", allowances);
    let mut text = String::new();
    encode(&mut text, &registry).map_err(|error| Refusal::unavailable("the metrics", &error))?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
