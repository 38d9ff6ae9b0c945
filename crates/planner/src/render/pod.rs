//! The pod settings that Environments and container Functions have in common.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{
    api::core::v1::{
        ConfigMapVolumeSource, Container, EnvVar, EnvVarSource, PodSpec, ResourceRequirements, SecretKeySelector,
        SecretVolumeSource, Volume, VolumeMount,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use model::{
    manifest::Resources,
    names::DataName,
    release::{DataKind, EnvValue, Pod},
};

use super::Renderer;

/// Fission's pods wait out the whole of this before they stop, and hold their quota meanwhile.
pub const GRACE_SECONDS: i64 = 30;

/// Amounts by the name of their resource, as Kubernetes lists them.
pub fn quantities(resources: Resources) -> BTreeMap<String, Quantity> {
    let amounts =
        [("cpu", resources.cpu.map(|it| it.to_string())), ("memory", resources.memory.map(|it| it.to_string()))];
    amounts.into_iter().filter_map(|(name, amount)| Some((name.to_owned(), Quantity(amount?)))).collect()
}

/// The same amounts as requests and as limits.
pub fn guaranteed(resources: Resources) -> Option<ResourceRequirements> {
    let amounts = quantities(resources);
    (!amounts.is_empty()).then(|| ResourceRequirements {
        requests: Some(amounts.clone()),
        limits: Some(amounts),
        claims: None,
    })
}

/// `None` in place of an empty list, which is then left out.
pub fn non_empty<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    let items = Vec::from_iter(items);
    (!items.is_empty()).then_some(items)
}

pub fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

fn volume_name(kind: DataKind, name: &DataName) -> String {
    match kind {
        DataKind::Secret => format!("secrets-{name}"),
        DataKind::Config => format!("configs-{name}"),
    }
}

impl Renderer {
    fn data_name(&self, pod: &Pod, kind: DataKind, name: &DataName) -> String {
        pod.versions.get(kind, name).object_name(self.target.id).to_string()
    }

    pub(super) fn variables(&self, pod: &Pod) -> impl Iterator<Item = EnvVar> {
        pod.env.iter().map(|(name, value)| match value {
            // Kubernetes would expand `$(NAME)`.
            EnvValue::Text(text) => {
                EnvVar { name: name.to_string(), value: Some(text.replace('$', "$$")), value_from: None }
            }
            EnvValue::Secret(from) => {
                let secret = self.data_name(pod, DataKind::Secret, &from.secret);
                let key = SecretKeySelector { name: secret, key: from.key.to_string(), optional: None };
                let source = EnvVarSource { secret_key_ref: Some(key), ..EnvVarSource::default() };
                EnvVar { name: name.to_string(), value: None, value_from: Some(source) }
            }
        })
    }

    /// A container with the pod's variables and mounts.
    pub(super) fn container(&self, name: &str, pod: &Pod) -> Container {
        let mounts = pod.volumes.iter().map(|(kind, name)| {
            let dir = match kind {
                DataKind::Secret => &self.target.secrets_dir,
                DataKind::Config => &self.target.configs_dir,
            };
            read_only_mount(volume_name(kind, name), format!("{dir}/{name}"))
        });
        let private_url = EnvVar { name: "PRIVATE_URL".to_owned(), value: Some(self.private.url()), value_from: None };
        Container {
            name: name.to_owned(),
            env: non_empty(self.variables(pod).chain(node_preload(pod)).chain(pod.private_url.then_some(private_url))),
            volume_mounts: non_empty(mounts),
            ..Container::default()
        }
    }

    /// The pod's volumes and RuntimeClass, around `container`.
    pub(super) fn pod_spec(&self, container: Container, pod: &Pod) -> PodSpec {
        let volumes = pod.volumes.iter().map(|(kind, name)| {
            let object = self.data_name(pod, kind, name);
            let mut volume = Volume { name: volume_name(kind, name), ..Volume::default() };
            match kind {
                DataKind::Secret => {
                    volume.secret = Some(SecretVolumeSource { secret_name: Some(object), ..Default::default() });
                }
                DataKind::Config => {
                    volume.config_map = Some(ConfigMapVolumeSource { name: object, ..Default::default() })
                }
            }
            volume
        });
        PodSpec {
            containers: vec![container],
            volumes: non_empty(volumes),
            runtime_class_name: pod.runtime_class.as_ref().map(ToString::to_string),
            ..PodSpec::default()
        }
    }
}

/// Fission makes no pod for an Environment whose `podspec` does not list its `container`. The name is enough.
pub fn by_name(container: &Container) -> Container {
    Container { name: container.name.clone(), ..Container::default() }
}

pub fn read_only_mount(name: String, mount_path: String) -> VolumeMount {
    VolumeMount { name, mount_path, read_only: Some(true), ..VolumeMount::default() }
}

/// The stock Node runtime answers every error in loading a module with "Cannot find module", as it retries without
/// the extension. This makes it print the real error, with its file and line.
fn node_preload(pod: &Pod) -> Option<EnvVar> {
    let applies =
        pod.image.ends_with("fission/node-env:1.35") && !pod.env.keys().any(|name| name.as_str() == "NODE_OPTIONS");
    let script = applies.then(|| BASE64_STANDARD.encode(include_str!("node_preload.mjs")))?;
    let value = format!("--import=data:text/javascript;base64,{script}");
    Some(EnvVar { name: "NODE_OPTIONS".to_owned(), value: Some(value), value_from: None })
}
