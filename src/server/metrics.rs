//! `/metrics`. It needs no token, so no label names a tenant or a function.

use std::sync::Arc;

use axum::{extract::State, http::header::CONTENT_TYPE, response::IntoResponse};
use prometheus_client::{
    encoding::prometheus_text::encode,
    metrics::{
        counter::ConstCounter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use super::{App, Refusal, counters::Labels};
use crate::sync::ProblemKind;
use model::text::word;

fn gauges(label: &'static str, values: impl IntoIterator<Item = (impl ToString, i64)>) -> Family<Labels, Gauge> {
    let family = Family::<Labels, Gauge>::default();
    for (name, value) in values {
        family.get_or_create(&vec![(label, name.to_string())]).set(value);
    }
    family
}

pub async fn show(State(app): State<Arc<App>>) -> Result<impl IntoResponse, Refusal> {
    let services = &app.services;
    let counted = &app.counters;
    let mut registry = Registry::with_prefix("fission_gitops");
    let flag = |is_set: bool| ConstGauge::new(i64::from(is_set));
    let tenants =
        gauges("health", app.health_index.counts().into_iter().map(|(health, number)| (health, number as i64)));
    let depth = services.queue.depth() as i64;
    let platform = services.platform.get();
    let allowances = platform.forges.iter().filter_map(|(name, forge)| Some((name, services.forges.remaining(forge)?)));
    let allowances = gauges("forge", allowances);
    registry.register(
        "push_to_live_seconds",
        "From fetching a commit until all of it serves",
        counted.push_to_live.clone(),
    );
    registry.register("reconciles", "Reconciles of a tenant", ConstCounter::new(services.queue.reconciles()));
    registry.register(
        "task_restarts",
        "Background tasks that died and were restarted",
        ConstCounter::new(services.supervisor.restarts()),
    );
    registry.register("failures", "Commits and releases that failed, by cause", counted.failures.clone());
    registry.register("drift_repairs", "Objects whose drift was repaired", counted.drift_repairs.clone());
    registry.register("queue_depth", "Tenants that wait for a reconcile", ConstGauge::new(depth));
    registry.register("tenants", "Tenants, by the health of their production", tenants);
    registry.register("leader", "Whether this replica holds the Lease", flag(services.leadership.leads()));
    registry.register(
        "platform_file_valid",
        "Whether the latest is in force",
        flag(!services.problems.has(ProblemKind::PlatformFile)),
    );
    registry.register("forge_rate_limit_remaining", "Requests that the forge still allows", allowances);
    let problems = services.problems.all();
    let problems = gauges("kind", ProblemKind::ALL.map(|kind| (word(&kind), problems.contains_key(&kind).into())));
    registry.register("problems", "Whether the installation has a problem of this kind", problems);
    let backlog = ConstGauge::new(services.history.backlog() as i64);
    registry.register("events_waiting", "Events that the database has not taken yet", backlog);
    registry.register("events_found_late", "Events that the ledger lacked", counted.found_late.clone());
    respond(&registry)
}

pub(super) fn respond(registry: &Registry) -> Result<impl IntoResponse + use<>, Refusal> {
    let mut text = String::new();
    encode(&mut text, registry).map_err(|error| Refusal::unavailable("the metrics", &error))?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
