//! A function with every default filled in and every name decided. These types are stored in records, and some
//! are digested into names: a new field must be left out of the JSON while it has its default.

use std::{collections::BTreeMap, sync::Arc};

use internment::ArcIntern;
use serde::{Deserialize, Serialize};

use crate::{
    digest::Digest,
    manifest::{Cors, Queue, Resources, Scale, SecretKey, Variable},
    names::{DataName, FunctionName, ObjectId, ObjectName, RepoPath, RuntimeName},
    values::{Cron, Method, RoutePath},
};

/// A release and the triggers that point at it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    /// Of the release and the triggers.
    pub id: Digest,
    /// Of what the tenant wrote alone. It stays the same when the platform changes a runtime's image.
    pub authored: Digest,
    pub function: FunctionName,
    pub file: RepoPath,
    pub release: Release,
    pub triggers: Triggers,
}

/// Something with a name made from its own digest. It is never edited: a change makes another beside it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Named<T> {
    pub name: ObjectName,
    pub spec: T,
}

pub type Release = Named<Settings>;
/// Most of a tenant's functions, and each of their records, have the same one, so it is kept once.
pub type SharedEnvironment = ArcIntern<Named<Environment>>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub workload: Workload,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale: Option<Scale>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    pub requests_per_pod: u16,
    pub timeout_seconds: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mounts: Mounts,
    /// Of the secrets and configs that it uses from the repo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Digest>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Workload {
    Code { environment: SharedEnvironment, package: Arc<Package>, entrypoint: String },
    Container { pod: Box<Pod>, port: u16 },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Mounts {
    pub secrets: Vec<DataName>,
    pub configs: Vec<DataName>,
}

/// What runs, and with which variables.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    pub image: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_secret: Option<ObjectName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime_class: Option<ObjectName>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<Variable, EnvValue>,
    /// Mounted as volumes. Fission's own mounts put the object's name in the path, and in a preview that name
    /// is not the one that the code knows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub volumes: Mounts,
    /// Of the secrets and configs above, since a pod reads them only when it starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Digest>,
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Package {
    pub name: ObjectName,
    /// The first of the functions that share it.
    pub function: FunctionName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Build>,
    pub recipe: Recipe,
    /// The archive is no larger than this.
    pub max_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub command: String,
    pub environment: SharedEnvironment,
}

/// Enough to pack the archive again from the mirror.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// The root tree of a commit.
    pub tree: ObjectId,
    pub dir: RepoPath,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub include: Vec<RepoPath>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
}

impl Recipe {
    /// Where in the repo a packed file came from.
    pub fn origin_of(&self, packed: &str) -> Option<RepoPath> {
        let packed = packed.trim_start_matches("./");
        let (first, rest) = packed.split_once('/').unwrap_or((packed, ""));
        match self.include.iter().find(|included| included.name() == Some(first)) {
            Some(included) => included.join(rest),
            None => self.dir.join(packed),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Triggers {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub schedules: Vec<Cron>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<Queue>,
}

/// Relative to the target's prefix.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub path: RoutePath,
    pub matching: Matching,
    pub methods: Vec<Method>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cors: Option<Cors>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Matching {
    Exact,
    StripPrefix,
    KeepPrefix,
}

impl Route {
    /// Two routes with one identity match the same paths.
    pub fn identity(&self) -> (String, bool) {
        match self.matching {
            Matching::Exact => (self.path.shape(), false),
            _ => (self.path.as_str().trim_end_matches('/').to_owned(), true),
        }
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

    /// Every secret that the release or its queues read.
    pub fn secrets(&self) -> impl Iterator<Item = &DataName> {
        let pod = self.pod();
        let in_variables = pod.env.values().filter_map(|value| match value {
            EnvValue::Secret(key) => Some(&key.secret),
            EnvValue::Text(_) => None,
        });
        let in_queues = self.triggers.queues.iter().filter_map(|queue| queue.secret.as_ref());
        self.release.spec.mounts.secrets.iter().chain(&pod.volumes.secrets).chain(in_variables).chain(in_queues)
    }

    pub fn configs(&self) -> impl Iterator<Item = &DataName> {
        self.release.spec.mounts.configs.iter().chain(&self.pod().volumes.configs)
    }
}

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
