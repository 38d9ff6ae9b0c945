//! The pod settings that Environments and container Functions have in common.

use serde_json::{Value, json};

use super::Renderer;
use crate::{
    manifest::Resources,
    names::{DataName, Slot},
    release::{EnvValue, Pod},
    source::PREVIEW_MOUNTS,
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
                let reference = json!({ "name": from.secret.in_slot(self.target.slot), "key": from.key });
                json!({ "name": name, "valueFrom": { "secretKeyRef": reference } })
            }
        });
        let mounts = volumes(pod).map(|(folder, name)| {
            let path = match self.target.slot {
                Slot::Main => format!("/{folder}/{}/{name}", self.target.namespace),
                Slot::Preview(_) => format!("{PREVIEW_MOUNTS}/{folder}/{name}"),
            };
            json!({ "name": format!("{folder}-{name}"), "mountPath": path, "readOnly": true })
        });
        json!({ "name": name, "env": listed(env), "volumeMounts": listed(mounts) })
    }

    /// The pod's own settings, if it has any.
    pub(super) fn pod_spec(&self, pod: &Pod) -> Value {
        let volumes = listed(volumes(pod).map(|(folder, name)| {
            let (volume, object) = (format!("{folder}-{name}"), name.in_slot(self.target.slot));
            match folder {
                "secrets" => json!({ "name": volume, "secret": { "secretName": object } }),
                _ => json!({ "name": volume, "configMap": { "name": object } }),
            }
        }));
        if volumes.is_none() && pod.runtime_class.is_none() {
            return Value::Null;
        }
        json!({ "containers": [], "volumes": volumes, "runtimeClassName": pod.runtime_class })
    }
}

fn volumes(pod: &Pod) -> impl Iterator<Item = (&'static str, &DataName)> {
    let secrets = pod.volumes.secrets.iter().map(|name| ("secrets", name));
    secrets.chain(pod.volumes.configs.iter().map(|name| ("configs", name)))
}
