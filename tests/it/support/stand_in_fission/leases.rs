//! The executor's choice of a pod for a call, which the router and outside callers ask for.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Router, body::Bytes, extract::State, routing::post};
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    Fission,
    executor::{deployment, environment, is_pooled, pool, revision},
    fetcher,
    install::served,
    json::Json,
    kubernetes::{Kind, Owner, Pod},
    poll,
};

const SPECIALIZATION_TIMEOUT: Duration = Duration::from_secs(120);
/// Fission tries a pod for half a minute, which is the time that anyone has to read its logs. This is a third of that.
const ATTEMPTS: u32 = 6;
const PAUSE: Duration = Duration::from_secs(2);

/// One of the calls that a pod may have in flight.
pub struct Lease(pub Arc<Pod>);

impl Drop for Lease {
    fn drop(&mut self) {
        release(&self.0);
    }
}

fn release(pod: &Pod) {
    let mut state = pod.state.lock();
    state.calls_in_flight = state.calls_in_flight.saturating_sub(1);
    state.last_call = Instant::now();
}

/// Finds a pod with room for a call, or makes one. A cold start goes on though its caller gives up.
pub async fn lease(fission: &Arc<Fission>, function: &Arc<Value>) -> Result<Lease, String> {
    let (fission, function) = (fission.clone(), function.clone());
    let leasing = async move {
        if !is_pooled(&function) {
            return deployed_pod(&fission, &function).await;
        }
        let owner = Owner::Function { name: function.name().to_owned(), revision: revision(&fission, &function) };
        let room = function["spec"]["requestsPerPod"].number_or(1);
        let take = |pod: &Pod| {
            let mut state = pod.state.lock();
            let is_free = state.owner == owner && state.is_loaded && state.calls_in_flight < room;
            state.calls_in_flight += u64::from(is_free);
            is_free
        };
        match fission.node.find(|pod| pod.is_running() && take(pod)) {
            Some(pod) => Ok(Lease(pod)),
            None => cold_start(&fission, &function, owner).await,
        }
    };
    tokio::spawn(leasing).await.map_err(|error| error.to_string())?
}

async fn deployed_pod(fission: &Fission, function: &Arc<Value>) -> Result<Lease, String> {
    let is_ready = |pod: &Pod| pod.function.as_ref().is_some_and(|it| it.uid() == function.uid()) && pod.is_ready();
    if fission.node.find(is_ready).is_none() {
        deployment(fission, function)?;
    }
    let pod =
        poll(SPECIALIZATION_TIMEOUT, || fission.node.find(is_ready)).await.ok_or("the deployment has no ready pod")?;
    pod.state.lock().calls_in_flight += 1;
    Ok(Lease(pod))
}

async fn cold_start(fission: &Fission, function: &Value, owner: Owner) -> Result<Lease, String> {
    let pool = Owner::ReplicaSet(pool(&*environment(fission, function)?)?.name);
    for (kind, field, word, _) in fetcher::DATA {
        for name in function["spec"][field].items().iter().map(|it| it["name"].text()) {
            // This is how Fission reports one that is missing.
            let misleading = |_| format!("{word} {name} must be in same namespace as function namespace");
            fission.api.get(kind, function.namespace(), name).await.map_err(misleading)?;
        }
    }
    let take = |pod: &Pod| {
        let mut state = pod.state.lock();
        let is_warm = state.owner == pool;
        if is_warm {
            state.owner = owner.clone();
            state.calls_in_flight = 1;
        }
        is_warm
    };
    let warm = poll(SPECIALIZATION_TIMEOUT, || fission.node.find(|pod| pod.is_ready() && take(pod))).await;
    let lease = Lease(warm.ok_or("the pool has no ready pod")?);
    let labels = json!({ "managed": "false", "functionName": function.name(), "functionUid": function.uid() });
    fission.api.patch(Kind::POD, &lease.0.object, &json!({ "metadata": { "labels": labels } })).await;
    let mut outcome = fetcher::specialize(fission, &lease.0, function).await;
    for _ in 1..ATTEMPTS {
        if outcome.is_err() {
            tokio::time::sleep(PAUSE).await;
            outcome = fetcher::specialize(fission, &lease.0, function).await;
        }
    }
    if outcome.is_err() {
        fission.node.delete(&lease.0).await;
    }
    outcome.map(|()| lease)
}

pub fn service(fission: Arc<Fission>) -> Router {
    Router::new()
        .route("/v2/getServiceForFunction", post(tap))
        .route("/v2/unTapService", post(untap))
        .with_state(fission)
}

fn address(pod: &Pod) -> String {
    format!("{}:8888", pod.ip)
}

/// A pooled pod stays taken until it is untapped.
async fn tap(State(fission): State<Arc<Fission>>, body: Bytes) -> Result<String, (StatusCode, String)> {
    let sent: Value = serde_json::from_slice(&body).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    let failed = |error| (StatusCode::INTERNAL_SERVER_ERROR, error);
    // The watch may be a moment behind the caller.
    let known = || served(&fission, "executor", Kind::FUNCTION).into_iter().find(|it| it.uid() == sent.uid());
    let function = poll(Duration::from_secs(10), known).await.ok_or(failed("no such function is served".to_owned()))?;
    let lease = lease(&fission, &function).await.map_err(failed)?;
    lease.0.state.lock().calls_in_flight += u64::from(is_pooled(&function));
    Ok(address(&lease.0))
}

async fn untap(State(fission): State<Arc<Fission>>, body: Bytes) -> Result<(), StatusCode> {
    let sent: Value = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
    if let Some(pod) = fission.node.find(|pod| sent["ServiceURL"] == address(pod)) {
        release(&pod);
    }
    Ok(())
}
