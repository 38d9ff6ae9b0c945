//! The pod settings that Environments and container Functions have in common.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::Renderer;
use model::{
    manifest::Resources,
    names::DataName,
    release::{EnvValue, Pod},
};

/// Fission's pods wait out the whole of this before they stop, and hold their quota meanwhile.
pub const GRACE_SECONDS: u32 = 30;

pub fn resources(resources: Resources) -> Value {
    let amounts = json!(resources);
    if resources == Resources::default() { Value::Null } else { json!({ "requests": amounts, "limits": amounts }) }
}

/// `None` in place of an empty list, which is then left out.
pub fn listed(items: impl IntoIterator<Item = Value>) -> Option<Vec<Value>> {
    Some(items.into_iter().collect::<Vec<_>>()).filter(|items| !items.is_empty())
}

impl Renderer {
    /// A container with the pod's variables and mounts.
    pub(super) fn container(&self, name: &str, pod: &Pod) -> Value {
        let env = pod.env.iter().map(|(name, value)| match value {
            // Kubernetes would expand `$(NAME)`.
            EnvValue::Text(text) => json!({ "name": name, "value": text.replace('$', "$$") }),
            EnvValue::Secret(from) => {
                let reference = json!({ "name": from.secret.in_target(self.target.id), "key": from.key });
                json!({ "name": name, "valueFrom": { "secretKeyRef": reference } })
            }
        });
        let mounts = volumes(pod).map(|(folder, name)| {
            let dir = if folder == "secrets" { &self.target.secrets_dir } else { &self.target.configs_dir };
            let path = format!("{dir}/{name}");
            json!({ "name": format!("{folder}-{name}"), "mountPath": path, "readOnly": true })
        });
        json!({ "name": name, "env": listed(env.chain(node_preload(pod))), "volumeMounts": listed(mounts) })
    }

    /// The pod's own settings, if it has any. Fission makes no pod unless they list the Environment's `container`.
    pub(super) fn pod_spec(&self, container: &str, pod: &Pod) -> Value {
        let volumes = listed(volumes(pod).map(|(folder, name)| {
            let (volume, object) = (format!("{folder}-{name}"), name.in_target(self.target.id));
            match folder {
                "secrets" => json!({ "name": volume, "secret": { "secretName": object } }),
                _ => json!({ "name": volume, "configMap": { "name": object } }),
            }
        }));
        if volumes.is_none() && pod.runtime_class.is_none() {
            return Value::Null;
        }
        json!({ "containers": [{ "name": container }], "volumes": volumes, "runtimeClassName": pod.runtime_class })
    }
}

/// The stock Node runtime answers every error in loading a module with "Cannot find module", as it retries without
/// the extension. This makes it print the real error, with its file and line.
fn node_preload(pod: &Pod) -> Option<Value> {
    let applies =
        pod.image.ends_with("fission/node-env:1.35") && !pod.env.keys().any(|name| name.as_str() == "NODE_OPTIONS");
    let script = applies.then(|| BASE64_STANDARD.encode(include_str!("node_preload.mjs")))?;
    Some(json!({ "name": "NODE_OPTIONS", "value": format!("--import=data:text/javascript;base64,{script}") }))
}

fn volumes(pod: &Pod) -> impl Iterator<Item = (&'static str, &DataName)> {
    let secrets = pod.volumes.secrets.iter().map(|name| ("secrets", name));
    secrets.chain(pod.volumes.configs.iter().map(|name| ("configs", name)))
}
