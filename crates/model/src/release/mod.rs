//! A function with every default filled in and every name decided.
//!
//! These types are stored in records, and some are digested into names. A new field must therefore be left out of the
//! JSON while it has its default, or an upgrade would redeploy every function.

mod artifact;
mod data;
mod naming;
mod private;
mod recipe;
mod request;
mod triggers;
mod variants;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use artifact::{Artifact, Build, Dependencies, Package};
pub use data::{DataKind, DataRef, DataVersions, Mounts};
use internment::ArcIntern;
pub(crate) use naming::{Draft, object_name};
pub use private::{PRIVATE_SEGMENT, PrivateAddress};
pub use recipe::{ADAPTER_SETTINGS, Adapter, AdapterKind, Extra, Recipe};
pub use request::{Check, Delivery, Request, Unroutable};
use serde::{Deserialize, Serialize};
pub use triggers::{Matching, Route, Triggers};

use crate::{
    digest::Digest,
    manifest::{Resources, Scale, SecretKey, Variable},
    names::{DataName, FunctionName, ObjectName, RepoPath, RuntimeName},
};

/// One state of a function: a release, and the triggers that point at it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    /// Digest of the release and its triggers.
    pub id: Digest,
    /// Digest of what the tenant wrote. It stays the same when the platform changes a runtime's image.
    pub authored: Digest,
    pub function: FunctionName,
    /// The `function.yaml` that declares it.
    pub file: RepoPath,
    pub release: Release,
    pub triggers: Triggers,
}

/// Something whose name ends in a digest of its spec. It is never edited: a change makes another beside it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Named<T> {
    pub name: ObjectName,
    pub spec: T,
}

/// What runs: an artifact or an image, its settings, and exact secrets and configs. It is one Fission Function.
pub type Release = Named<Settings>;
/// Most of a tenant's functions and records have the same Environment, so equal ones share their memory.
pub type SharedEnvironment = ArcIntern<Named<Environment>>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub workload: Workload,
    /// `None` runs it in its Environment's warm pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale: Option<Scale>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    pub requests_per_pod: u16,
    pub timeout_seconds: u32,
    /// What Fission copies into the pod, to a path with the object's own name in it. This needs no Environment of its
    /// own, but suits only objects that have no version in their name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mounts: Mounts,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Workload {
    Code { environment: SharedEnvironment, package: Arc<Package>, entrypoint: String },
    Container { pod: Box<Pod>, port: u16 },
}

/// An image, with its variables and volumes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    pub image: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_secret: Option<ObjectName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime_class: Option<ObjectName>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<Variable, EnvValue>,
    /// Mounted by Kubernetes, so that the path stays the same when the object's name changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub volumes: Mounts,
    /// The exact secrets and configs behind `env` and `volumes`.
    #[serde(default, skip_serializing_if = "DataVersions::is_empty")]
    pub versions: DataVersions,
    /// It is given `PRIVATE_URL`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub private_url: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum EnvValue {
    Text(String),
    Secret(SecretKey),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Environment {
    pub runtime: RuntimeName,
    pub pod: Pod,
    pub pool_size: u16,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_archive: bool,
    /// Set only on the Environments that build, which run nothing else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub builder: Option<String>,
}

impl Pod {
    /// The secrets that its variables are read from.
    pub fn secrets_in_variables(&self) -> impl Iterator<Item = &DataName> {
        self.env.values().filter_map(|value| match value {
            EnvValue::Secret(key) => Some(&key.secret),
            EnvValue::Text(_) => None,
        })
    }
}

impl Environment {
    /// This Environment without its volumes. Those that are then equal count as one against a plan.
    pub fn without_volumes(&self) -> Self {
        let versions = self.pod.secrets_in_variables().map(|name| self.pod.versions.get(DataKind::Secret, name));
        let pod = Pod { volumes: Mounts::default(), versions: versions.collect(), ..self.pod.clone() };
        Self { pod, ..self.clone() }
    }
}

impl Revision {
    pub fn package(&self) -> Option<&Arc<Package>> {
        match &self.release.spec.workload {
            Workload::Code { package, .. } => Some(package),
            Workload::Container { .. } => None,
        }
    }

    pub fn environment(&self) -> Option<&Named<Environment>> {
        match &self.release.spec.workload {
            Workload::Code { environment, .. } => Some(environment),
            Workload::Container { .. } => None,
        }
    }

    pub fn pod(&self) -> &Pod {
        match &self.release.spec.workload {
            Workload::Code { environment, .. } => &environment.spec.pod,
            Workload::Container { pod, .. } => pod,
        }
    }

    /// Equal in every target that runs the same code in the same way. Source code has one only in a tenant with stages.
    pub fn code(&self) -> Option<Digest> {
        match &self.release.spec.workload {
            Workload::Code { environment, package, entrypoint } => {
                Some(Digest::of(&(package.code?, &environment.spec.runtime, entrypoint)))
            }
            Workload::Container { pod, port } => Some(Digest::of(&(&pod.image, port))),
        }
    }

    /// Every secret and config that the release, its queues or its build read. One may come more than once.
    pub fn data(&self) -> impl Iterator<Item = DataRef> {
        self.data_for_running().chain(self.package().into_iter().flat_map(|package| package.build_secrets()))
    }

    pub fn data_for_running(&self) -> impl Iterator<Item = DataRef> {
        let pod = self.pod();
        let in_variables = pod.secrets_in_variables().map(|name| (DataKind::Secret, name));
        let in_pod = self.release.spec.mounts.iter().chain(pod.volumes.iter()).chain(in_variables);
        let in_queues = self.triggers.queues.iter().filter_map(|queue| queue.secret.as_ref());
        let in_queues = in_queues.map(|name| self.triggers.versions.get(DataKind::Secret, name));
        in_pod.map(|(kind, name)| pod.versions.get(kind, name)).chain(in_queues)
    }

    /// The names of its secrets, or of its configs.
    pub fn data_names(&self, kind: DataKind) -> BTreeSet<DataName> {
        self.data().filter(|data| data.kind == kind).map(|data| data.name).collect()
    }
}

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
