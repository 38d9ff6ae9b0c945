//! The executor: warm pools, Deployments, and the choice of a pod for a call.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Router, body::Bytes, extract::State, routing::post};
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    Fission, fetcher,
    install::served,
    json::Json,
    kubernetes::{Kind, Owner, Pod, Workload},
    poll,
    signature::sha256,
    spawn, templates,
};

const FINALIZER: &str = "fission.io/function-cleanup";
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

fn strategy(function: &Value) -> &Value {
    &function["spec"]["InvokeStrategy"]["ExecutionStrategy"]
}

fn is_pooled(function: &Value) -> bool {
    strategy(function)["ExecutorType"] == "poolmgr"
}

fn environment(fission: &Fission, function: &Value) -> Result<Arc<Value>, String> {
    let name = &function["spec"]["environment"]["name"];
    let found = fission.cache.get(Kind::ENVIRONMENT, function.namespace(), name.text());
    found.ok_or(format!("environments.fission.io {name} not found"))
}

/// Changes whenever the Function's pods are to be replaced, as by any write to one of its Secrets or ConfigMaps.
fn revision(fission: &Fission, function: &Value) -> String {
    let mut inputs = format!("{} {}", function.uid(), function["metadata"]["generation"]);
    match environment(fission, function) {
        Ok(environment) if is_pooled(function) => inputs += &pool_name(&environment),
        Ok(environment) => inputs += environment["spec"]["runtime"]["image"].text(),
        Err(_) => {}
    }
    for (kind, field, ..) in fetcher::DATA {
        for reference in function["spec"][field].items() {
            let object = fission.cache.get(kind, function.namespace(), reference["name"].text());
            inputs += &format!(" {}", object.unwrap_or_default().version());
        }
    }
    sha256(inputs.as_bytes())[..10].to_owned()
}

fn pool_name(environment: &Value) -> String {
    format!("poolmgr-{}-{}-{}", environment.name(), &environment.uid()[..8], environment["metadata"]["generation"])
}

fn pool(environment: &Value) -> Result<Workload, String> {
    let spec = &environment["spec"];
    Ok(Workload {
        namespace: environment.namespace().to_owned(),
        name: pool_name(environment),
        replicas: if spec["version"] == 3 { spec["poolsize"].number_or(0) } else { 3 },
        template: templates::runtime(
            environment,
            &Value::Null,
            &json!({ "executorType": "poolmgr", "managed": "true" }),
        )?,
        function: None,
    })
}

fn deployment(fission: &Fission, function: &Arc<Value>) -> Result<Workload, String> {
    let (spec, executor) = (&function["spec"], strategy(function)["ExecutorType"].text());
    let labels = json!({ "executorType": executor, "functionName": function.name(), "functionUid": function.uid() });
    let template = match executor {
        "newdeploy" => templates::runtime(&*environment(fission, function)?, &spec["resources"], &labels)?,
        "container" => json!({ "metadata": { "labels": labels }, "spec": spec["podspec"] }),
        _ => return Err(format!("{executor:?} makes no Deployment")),
    };
    Ok(Workload {
        namespace: function.namespace().to_owned(),
        name: format!("{executor}-{}-{}", function.name(), revision(fission, function)),
        replicas: strategy(function)["MinScale"].number_or(1),
        template,
        function: Some(function.clone()),
    })
}

/// What cannot be made is left out in silence. Only a request for a pod gets the reason.
pub fn workloads(fission: &Fission) -> Vec<Workload> {
    let pools = served(fission, "executor", Kind::ENVIRONMENT).into_iter().map(|it| pool(&it));
    let functions = served(fission, "executor", Kind::FUNCTION).into_iter().filter(|it| !it.is_deleted());
    pools.chain(functions.map(|it| deployment(fission, &it))).flatten().collect()
}

/// A Deployment's pod tries once to load its Function, and stays unready if that fails.
pub fn load_deployments(fission: &Arc<Fission>) {
    for pod in fission.node.pods().into_iter().filter(|pod| pod.is_running()) {
        if let Some(function) = pod.function.clone()
            && !std::mem::replace(&mut pod.state.lock().is_loading, true)
        {
            let fission = fission.clone();
            spawn(async move { drop(fetcher::specialize(&fission, &pod, &function).await) });
        }
    }
}

/// Deletes the specialized pods that are stale or idle, and keeps each Function's finalizer.
pub async fn reconcile(fission: &Fission) {
    for pod in fission.node.pods() {
        let Owner::Function { name, revision: loaded } = pod.state.lock().owner.clone() else { continue };
        let is_wanted = fission.cache.get(Kind::FUNCTION, pod.object.namespace(), &name).is_some_and(|function| {
            let is_current = !function.is_deleted() && revision(fission, &function) == loaded;
            let (state, idle_timeout) = (pod.state.lock(), function["spec"]["idletimeout"].number_or(120));
            is_current && (state.calls_in_flight > 0 || state.last_call.elapsed().as_secs() < idle_timeout)
        });
        if !is_wanted {
            fission.node.delete(&pod).await;
        }
    }
    for function in served(fission, "executor", Kind::FUNCTION) {
        let all = function["metadata"]["finalizers"].items();
        let mut wanted: Vec<_> = all.iter().map(Value::text).filter(|it| *it != FINALIZER).collect();
        wanted.extend((!function.is_deleted()).then_some(FINALIZER));
        if wanted.len() != all.len() {
            let patch = json!({ "metadata": { "resourceVersion": function.version(), "finalizers": wanted } });
            fission.api.patch(Kind::FUNCTION, &function, &patch).await;
        }
    }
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
