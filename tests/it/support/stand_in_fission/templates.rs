//! The pods that Fission makes from an Environment, and the Environments from which it makes none.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::json::Json;

/// The template of a pod that runs functions. `labels` are added to the Environment's own.
pub fn runtime(environment: &Value, resources: &Value, labels: &Value) -> Result<Value, String> {
    let (spec, runtime) = (&environment["spec"], &environment["spec"]["runtime"]);
    let (name, pod_spec) = (runtime["container"]["name"].text(), &runtime["podspec"]);
    if !name.is_empty() && !pod_spec.is_null() && !pod_spec["containers"].items().iter().any(|it| it["name"] == name) {
        return Err(format!("runtime container {name} not found in pod spec"));
    }
    let mut container =
        json!({ "name": environment.name(), "image": runtime["image"], "resources": spec["resources"] });
    merge(&mut container["resources"], resources);
    let mut template = pod(environment, runtime, container, "/userfunc")?;
    template["spec"]["terminationGracePeriodSeconds"] = json!(spec["terminationGracePeriod"].number_or(0));
    let own = json!({ "environmentName": environment.name(), "environmentUid": environment.uid() });
    for labels in [&environment["metadata"]["labels"], &own, labels] {
        merge(&mut template["metadata"]["labels"], labels);
    }
    Ok(template)
}

pub fn builder(environment: &Value) -> Result<Value, String> {
    let builder = &environment["spec"]["builder"];
    let mut template = pod(environment, builder, json!({ "name": "builder", "image": builder["image"] }), "/packages")?;
    template["metadata"]["labels"] = json!({
        "owner": "buildermgr",
        "envName": environment.name(),
        "envNamespace": environment.namespace(),
        "envResourceVersion": environment.version(),
    });
    Ok(template)
}

/// Lays the `container` and `podspec` of `settings` over a pod with `container` and a fetcher.
fn pod(environment: &Value, settings: &Value, mut container: Value, shared_path: &str) -> Result<Value, String> {
    let shared = [("userfunc", shared_path), ("secrets", "/secrets"), ("configmaps", "/configs")];
    container["volumeMounts"] = json!(shared.map(|(name, path)| json!({ "name": name, "mountPath": path })));
    merge(&mut container, &settings["container"]);
    let requests = json!({ "cpu": "10m", "memory": "16Mi" });
    let fetcher = json!({ "name": "fetcher", "image": "fetcher", "resources": { "requests": requests } });
    let mut containers = vec![container, fetcher];
    for added in settings["podspec"]["containers"].items() {
        match containers.iter_mut().find(|it| it["name"] == added["name"]) {
            Some(container) => merge(container, added),
            None => containers.push(added.clone()),
        }
    }
    let mut spec = json!({ "volumes": shared.map(|(name, _)| json!({ "name": name, "emptyDir": {} })) });
    if let secret @ Value::String(_) = &environment["spec"]["imagepullsecret"] {
        spec["imagePullSecrets"] = json!([{ "name": secret }]);
    }
    merge(&mut spec, &settings["podspec"]);
    for list in containers.iter().flat_map(|it| [&it["env"], &it["volumeMounts"]]).chain([&spec["volumes"]]) {
        let mut names = BTreeSet::new();
        if let Some(repeated) = list.items().iter().find(|it| !names.insert(it["name"].text())) {
            return Err(format!("duplicate name {}", repeated["name"]));
        }
    }
    spec["containers"] = containers.into();
    Ok(json!({ "metadata": { "annotations": environment["metadata"]["annotations"] }, "spec": spec }))
}

/// Maps are merged, lists are joined, and any other value that is set replaces the one below it.
fn merge(below: &mut Value, above: &Value) {
    match (below, above) {
        (_, Value::Null) => {}
        (_, Value::String(text)) if text.is_empty() => {}
        (below @ Value::Object(_), Value::Object(fields)) => {
            for (key, value) in fields {
                merge(&mut below[key], value);
            }
        }
        (Value::Array(items), Value::Array(more)) => items.extend_from_slice(more),
        (below, _) => *below = above.clone(),
    }
}
