//! Fission's own workloads, such as its executor and its router, each of which is a Deployment or a DaemonSet.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment},
        core::v1::{Container, PodSpec},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use crate::cluster::{Api, Error};
use model::names::Namespace;

/// The environment variable that lists the namespaces which a component watches.
pub(super) const NAMESPACE_LIST: &str = "FISSION_RESOURCE_NAMESPACES";

pub(super) struct Component {
    kind: WorkloadKind,
    pub metadata: ObjectMeta,
    pub pod: PodSpec,
    is_scaled_to_zero: bool,
    rollout: Rollout,
}

#[derive(Clone, Copy)]
enum WorkloadKind {
    Deployment,
    DaemonSet,
}

/// What Deployments and DaemonSets both report of their pods, under different names.
struct Rollout {
    observed_generation: i64,
    total: i32,
    updated: i32,
    available: i32,
}

impl WorkloadKind {
    fn collection(self, namespace: &str) -> String {
        let plural = match self {
            Self::Deployment => "deployments",
            Self::DaemonSet => "daemonsets",
        };
        format!("/apis/apps/v1/namespaces/{namespace}/{plural}")
    }
}

impl From<Deployment> for Component {
    fn from(deployment: Deployment) -> Self {
        let spec = deployment.spec.unwrap_or_default();
        let status = deployment.status.unwrap_or_default();
        Self {
            kind: WorkloadKind::Deployment,
            metadata: deployment.metadata,
            pod: spec.template.spec.unwrap_or_default(),
            is_scaled_to_zero: spec.replicas == Some(0),
            rollout: Rollout {
                observed_generation: status.observed_generation.unwrap_or(0),
                total: status.replicas.unwrap_or(0),
                updated: status.updated_replicas.unwrap_or(0),
                available: status.available_replicas.unwrap_or(0),
            },
        }
    }
}

impl From<DaemonSet> for Component {
    fn from(set: DaemonSet) -> Self {
        let status = set.status.unwrap_or_default();
        Self {
            kind: WorkloadKind::DaemonSet,
            metadata: set.metadata,
            pod: set.spec.and_then(|spec| spec.template.spec).unwrap_or_default(),
            is_scaled_to_zero: false,
            rollout: Rollout {
                observed_generation: status.observed_generation.unwrap_or(0),
                total: status.desired_number_scheduled,
                updated: status.updated_number_scheduled.unwrap_or(0),
                available: status.number_available.unwrap_or(0),
            },
        }
    }
}

impl Component {
    /// Every Deployment and DaemonSet in Fission's namespace.
    pub async fn list(api: &Api, namespace: &Namespace) -> Result<Vec<Self>, Error> {
        let deployments = api.list::<Deployment>(&WorkloadKind::Deployment.collection(namespace.as_str()), "").await?;
        let sets = api.list::<DaemonSet>(&WorkloadKind::DaemonSet.collection(namespace.as_str()), "").await?;
        Ok(deployments.into_iter().map(Self::from).chain(sets.into_iter().map(Self::from)).collect())
    }

    /// Reads the component again from the API server.
    pub async fn reload(&self, api: &Api) -> Result<Self, Error> {
        Ok(match self.kind {
            WorkloadKind::Deployment => api.get::<Deployment>(&self.path()).await?.into(),
            WorkloadKind::DaemonSet => api.get::<DaemonSet>(&self.path()).await?.into(),
        })
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.kind.collection(self.namespace()), self.name())
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn env(&self, name: &str) -> Option<&str> {
        env(&self.pod, name)
    }

    /// Whether this is a router that stops listening while its Service still sends it calls.
    pub fn stops_abruptly(&self) -> bool {
        let has_pause = |container: &Container| container.lifecycle.as_ref().is_some_and(|it| it.pre_stop.is_some());
        self.name() == "router" && !self.pod.containers.first().is_some_and(has_pause)
    }

    /// Whether this is a storage service that keeps its archives in its pod. With S3, the volume is there but unused.
    pub fn has_volatile_storage(&self) -> bool {
        const VOLUME: &str = "fission-storage";
        let mut mounts = self.pod.containers.iter().flat_map(|container| container.volume_mounts.iter().flatten());
        mounts.any(|mount| mount.name == VOLUME)
            && self.pod.volumes.iter().flatten().any(|volume| volume.name == VOLUME && volume.empty_dir.is_some())
    }

    /// The namespaces that it watches. `None` if it has no such list.
    pub fn watched_namespaces(&self) -> Option<BTreeSet<Namespace>> {
        watched_namespaces(&self.pod)
    }

    /// Whether tenants need it to watch their namespaces. We make no object for the last three of these.
    pub fn must_watch_tenants(&self) -> bool {
        !matches!(self.name(), "storagesvc" | "kubewatcher" | "canaryconfig" | "mcp")
    }

    /// A restarted storage service loses its archives, or may wait for ever for a volume that its old pod holds.
    pub fn may_restart(&self) -> bool {
        self.name() != "storagesvc"
    }

    /// Whether every pod runs the current template, and at least one is available.
    pub fn is_rolled_out(&self) -> bool {
        let Rollout { observed_generation, total, updated, available } = self.rollout;
        self.metadata.generation == Some(observed_generation) && total == updated && available > 0
    }

    pub fn is_fully_available(&self) -> bool {
        self.is_rolled_out() && self.rollout.available >= self.rollout.total
    }

    pub fn is_restarting(&self) -> bool {
        !self.is_scaled_to_zero && !self.is_rolled_out()
    }
}

/// The value of an environment variable. One that is set through `valueFrom` reads as empty.
fn env<'a>(pod: &'a PodSpec, name: &str) -> Option<&'a str> {
    let mut variables = pod.containers.iter().flat_map(|container| container.env.iter().flatten());
    variables.find(|variable| variable.name == name).map(|variable| variable.value.as_deref().unwrap_or_default())
}

pub(super) fn watched_namespaces(pod: &PodSpec) -> Option<BTreeSet<Namespace>> {
    Some(env(pod, NAMESPACE_LIST)?.split(',').filter_map(|name| name.trim().parse().ok()).collect())
}
