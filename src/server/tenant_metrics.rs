//! `/metrics/tenants`. Its labels name tenants and functions, so it needs a token, and has only what that may see.

use axum::response::IntoResponse;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{Health, Refusal, auth::Caller, counters::Labels, metrics::respond};
use crate::sync::FunctionHealth;

type Gauges = Family<Labels, Gauge<f64, std::sync::atomic::AtomicU64>>;

pub async fn show(caller: Caller) -> Result<impl IntoResponse, Refusal> {
    let services = caller.services();
    let mut registry = Registry::with_prefix("fission_gitops");
    let [health, state, degraded, calls, server_errors, p95] = [
        ("tenant_health", "1 for the health that the tenant's production has"),
        ("function_state", "1 for the state that the function is in"),
        ("function_degraded", "Whether the release that serves fails its calls"),
        ("function_last_hour_calls", "Calls in the last hour"),
        ("function_last_hour_server_errors", "Calls in the last hour that were answered with 500 or more"),
        ("function_last_hour_p95_seconds", "The time within which 95% of the last hour's calls were answered"),
    ]
    .map(|(name, help)| {
        let gauges = Gauges::default();
        registry.register(name, help, gauges.clone());
        gauges
    });
    let platform = services.platform.get();
    for tenant in platform.tenants.keys().filter(|tenant| caller.principal.role.covers(tenant)) {
        let report = services.reports.main(tenant);
        let of_tenant = ("tenant", tenant.to_string());
        health.get_or_create(&vec![of_tenant.clone(), ("health", Health::of(report.as_deref()).to_string())]).set(1.0);
        for function in report.iter().flat_map(|report| services.target_view(report).functions) {
            let labels = vec![of_tenant.clone(), ("function", function.name.to_string())];
            state.get_or_create(&[&labels[..], &[("state", function.state.to_string())]].concat()).set(1.0);
            let values = [
                (&degraded, function.health.map(|health| f64::from(health == FunctionHealth::Degraded))),
                (&calls, function.last_hour.map(|hour| hour.calls as f64)),
                (&server_errors, function.last_hour.map(|hour| hour.server_errors as f64)),
                (&p95, function.last_hour.and_then(|hour| hour.p95_seconds)),
            ];
            for (gauges, value) in values.into_iter().filter_map(|(gauges, value)| Some((gauges, value?))) {
                gauges.get_or_create(&labels).set(value);
            }
        }
    }
    respond(&registry)
}
