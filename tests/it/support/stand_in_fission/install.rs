//! What Fission's chart installs, and the list of namespaces that each component serves.

use std::{sync::Arc, time::Duration};

use axum::{Router, routing::get};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Fission, HOME,
    images::BUNDLE,
    json::Json,
    kubernetes::{Kind, Pod, Workload},
    leases, poll, router, signature, storage,
};

const COMPONENTS: [&str; 5] = ["buildermgr", "executor", "router", "storagesvc", "timer"];
const NAMESPACE_LIST: &str = "FISSION_RESOURCE_NAMESPACES";
const PATIENCE: Duration = Duration::from_secs(90);

fn template(component: &str) -> Value {
    let env = [(NAMESPACE_LIST, "default"), ("FETCHER_IMAGE", "fetcher"), ("PRUNE_ENABLED", "false")];
    let env = env.map(|(name, value)| json!({ "name": name, "value": value }));
    let container = json!({ "name": component, "image": BUNDLE, "env": env });
    json!({ "metadata": { "labels": { "svc": component } }, "spec": { "containers": [container] } })
}

pub async fn install(fission: &Fission) {
    let create = async |kind, object: Value| drop(fission.api.create(kind, &object).await.unwrap());
    create(Kind::NAMESPACE, json!({ "metadata": { "name": HOME } })).await;
    let metadata = json!({ "name": "fission-internal-auth", "namespace": HOME });
    create(Kind::SECRET, json!({ "metadata": metadata, "stringData": { "secret": fission.key } })).await;
    let sandbox = json!({ "metadata": { "name": "sandbox" }, "handler": "runc" });
    create(Kind("node.k8s.io/v1", "runtimeclasses"), sandbox).await;
    for component in COMPONENTS {
        let labels = json!({ "svc": component, "chart": "fission-all-1.27.0" });
        let spec = json!({ "selector": { "matchLabels": { "svc": component } }, "template": template(component) });
        let metadata = json!({ "name": component, "namespace": HOME, "labels": labels });
        create(Kind::DEPLOYMENT, json!({ "metadata": metadata, "spec": spec })).await;
    }

    let metadata = json!({ "name": "fission-executor", "namespace": "default" });
    let rule = json!({ "apiGroups": ["fission.io"], "resources": ["functions"], "verbs": ["get", "list", "watch"] });
    let account = json!({ "kind": "ServiceAccount", "name": "fission-executor", "namespace": HOME });
    let role = json!({ "kind": "Role", "name": "fission-executor" });
    create(Kind::ROLE, json!({ "metadata": metadata, "rules": [rule] })).await;
    create(Kind::ROLE_BINDING, json!({ "metadata": metadata, "roleRef": role, "subjects": [account] })).await;

    let admission = "admissionregistration.k8s.io/v1";
    for document in serde_yaml::Deserializer::from_str(include_str!("admission.yaml")) {
        let mut spec = Value::deserialize(document).unwrap();
        let plural = spec.as_object_mut().unwrap().remove("resource").unwrap();
        let name = format!("{}.fission.io", plural.text());
        let operations = ["CREATE", "UPDATE"];
        spec["matchConstraints"] = json!({ "resourceRules": [
            { "apiGroups": ["fission.io"], "apiVersions": ["v1"], "resources": [plural], "operations": operations },
        ]});
        let (metadata, binding) =
            (json!({ "name": name }), json!({ "policyName": name, "validationActions": ["Deny"] }));
        create(Kind(admission, "validatingadmissionpolicies"), json!({ "metadata": metadata, "spec": spec })).await;
        create(Kind(admission, "validatingadmissionpolicybindings"), json!({ "metadata": metadata, "spec": binding }))
            .await;
    }
}

pub async fn until_ready(fission: &Fission) {
    let is_up = || {
        let pods = fission.cache.list(Kind::POD);
        let running = pods.iter().filter(|pod| pod["status"]["phase"] == "Running").count();
        (running == COMPONENTS.len()).then_some(())
    };
    poll(PATIENCE, is_up).await.expect("the stand-in's components did not start");

    // Policies come into force a moment after they are made, and this is the kind of the last one.
    let spec = json!({ "relativeurl": "/readyz", "functionref": { "type": "name", "name": "a" } });
    let trigger =
        json!({ "apiVersion": "fission.io/v1", "kind": "HTTPTrigger", "metadata": { "name": "a" }, "spec": spec });
    let path = format!("{}?dryRun=All", Kind::HTTP_TRIGGER.collection("default"));
    let refused = async {
        while fission.api.send(Method::POST, &path, &trigger).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(PATIENCE, refused).await.expect("the stand-in's admission policies did not come into force");
}

pub fn workloads() -> Vec<Workload> {
    let workload = |component: &str| Workload {
        namespace: HOME.to_owned(),
        name: component.to_owned(),
        replicas: 1,
        template: template(component),
        function: None,
    };
    COMPONENTS.map(workload).into()
}

/// A changed component counts as restarted at once. Its pod stays, as tests that run side by side share it.
pub async fn roll_out(fission: &Fission) {
    for deployment in fission.cache.list(Kind::DEPLOYMENT).iter().filter(|it| it.namespace() == HOME) {
        let generation = &deployment["metadata"]["generation"];
        if deployment["status"]["observedGeneration"] != *generation {
            let status = json!({
                "observedGeneration": generation,
                "replicas": 1,
                "updatedReplicas": 1,
                "readyReplicas": 1,
                "availableReplicas": 1,
            });
            fission.api.update_status(Kind::DEPLOYMENT, deployment, &status).await;
        }
    }
}

/// The objects in the namespaces on `component`'s list. Others are admitted and then ignored.
pub fn served(fission: &Fission, component: &str, kind: Kind) -> Vec<Arc<Value>> {
    let Some(deployment) = fission.cache.get(Kind::DEPLOYMENT, HOME, component) else { return Vec::new() };
    let env = deployment["spec"]["template"]["spec"]["containers"][0]["env"].items();
    let list = env.iter().find(|it| it["name"] == NAMESPACE_LIST).map_or("", |it| it["value"].text());
    let mut objects = fission.cache.list(kind);
    objects.retain(|object| list.split(',').any(|namespace| namespace == object.namespace()));
    objects
}

/// What listens on `port` of a component's pod.
pub fn service(fission: &Arc<Fission>, pod: &Arc<Pod>, port: u16) -> Option<Router> {
    let pod = pod.clone();
    match (pod.object.label("svc"), port) {
        ("executor", 8888) => Some(signature::require(leases::service(fission.clone()), &fission.key, "executor")),
        ("storagesvc", 8000) => Some(signature::require(storage::service(fission.clone()), &fission.key, "storagesvc")),
        ("router", 8889) => {
            Some(signature::require(router::internal_service(fission.clone()), &fission.key, "router-internal"))
        }
        ("router", 8080) => Some(Router::new().route("/metrics", get(async move || pod.counters.page()))),
        _ => None,
    }
}
