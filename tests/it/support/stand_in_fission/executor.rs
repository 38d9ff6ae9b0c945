//! The executor's controller, which keeps warm pools and Deployments, and retires specialized pods.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Fission, fetcher,
    install::served,
    json::Json,
    kubernetes::{Kind, Owner, Workload},
    signature::sha256,
    spawn, templates,
};

const FINALIZER: &str = "fission.io/function-cleanup";

fn strategy(function: &Value) -> &Value {
    &function["spec"]["InvokeStrategy"]["ExecutionStrategy"]
}

pub fn is_pooled(function: &Value) -> bool {
    strategy(function)["ExecutorType"] == "poolmgr"
}

pub fn environment(fission: &Fission, function: &Value) -> Result<Arc<Value>, String> {
    let name = &function["spec"]["environment"]["name"];
    let found = fission.cache.get(Kind::ENVIRONMENT, function.namespace(), name.text());
    found.ok_or(format!("environments.fission.io {name} not found"))
}

/// Changes whenever the Function's pods are to be replaced, as by any write to one of its Secrets or ConfigMaps.
pub fn revision(fission: &Fission, function: &Value) -> String {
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

pub fn pool(environment: &Value) -> Result<Workload, String> {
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

pub fn deployment(fission: &Fission, function: &Arc<Value>) -> Result<Workload, String> {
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
