//! Reads the pods that Fission makes. Only their statuses and logs say why a function failed to start.

use http::Method;
use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    core::v1::{Container, ContainerState, Pod, PodCondition},
};

use crate::cluster::{Api, Error};
use model::{limits, names::Namespace};
use planner::{Cause, CauseKind, diagnose};

/// The pods of one namespace.
#[derive(Clone, Copy)]
pub struct Pods<'a> {
    pub api: &'a Api,
    pub namespace: &'a Namespace,
}

pub(super) fn name(pod: &Pod) -> &str {
    pod.metadata.name.as_deref().unwrap_or_default()
}

pub(super) fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| &spec.containers)
}

fn conditions(pod: &Pod) -> impl Iterator<Item = &PodCondition> {
    pod.status.iter().flat_map(|status| status.conditions.iter().flatten())
}

/// The name of the container that runs the function's code.
pub(super) fn runtime_container(pod: &Pod) -> Option<&str> {
    containers(pod).map(|container| container.name.as_str()).find(|name| *name != "fetcher")
}

pub(super) fn is_ready(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && conditions(pod).any(|it| it.type_ == "Ready" && it.status == "True")
}

/// Why one of the pod's containers cannot run, if one cannot.
pub(super) fn container_failure(pod: &Pod) -> Option<Cause> {
    pod.status.as_ref()?.container_statuses.iter().flatten().find_map(|status| {
        let image = containers(pod).find(|it| it.name == status.name).and_then(|it| it.image.as_deref());
        let explain = |reason: Option<&str>, message: Option<&str>| {
            diagnose::container(reason?, message.unwrap_or_default(), image.unwrap_or_default())
        };
        let terminated = |state: &ContainerState| {
            let terminated = state.terminated.as_ref()?;
            explain(terminated.reason.as_deref(), terminated.message.as_deref())
        };
        let waiting = || {
            let waiting = status.state.as_ref()?.waiting.as_ref()?;
            explain(waiting.reason.as_deref(), waiting.message.as_deref())
        };
        status.state.iter().chain(&status.last_state).find_map(terminated).or_else(waiting)
    })
}

impl Pods<'_> {
    pub async fn list(&self, selector: &str) -> Result<Vec<Pod>, Error> {
        self.api.list(&format!("/api/v1/namespaces/{}/pods", self.namespace), selector).await
    }

    /// The end of a container's log, or nothing if it has none yet or is gone.
    pub async fn log(&self, pod: &str, container: &str) -> String {
        let query = format!("container={container}&tailLines=400&limitBytes={}", limits::LOG_BYTES);
        let path = format!("/api/v1/namespaces/{}/pods/{pod}/log?{query}", self.namespace);
        let mut log = self.api.text(Method::GET, &path, "text/plain", String::new()).await.unwrap_or_default();
        // The last line may be cut in the middle of a secret, which redaction would then not recognise.
        if log.len() >= limits::LOG_BYTES {
            log.truncate(log.rfind('\n').unwrap_or(0));
        }
        log
    }

    /// Why no pod was created for `selector`, or why `pods` cannot be scheduled.
    pub(super) async fn scheduling_failure(&self, selector: &str, pods: &[Pod]) -> Result<Option<Cause>, Error> {
        let unschedulable = pods.iter().flat_map(conditions).find(|it| it.reason.as_deref() == Some("Unschedulable"));
        if let Some(condition) = unschedulable {
            let message = format!("no node has room: {}", condition.message.as_deref().unwrap_or_default());
            return Ok(Some(Cause::new(
                CauseKind::Quota,
                message,
                "lower `resources`, or ask an admin for more capacity",
            )));
        }
        if !pods.is_empty() {
            return Ok(None);
        }
        let path = format!("/apis/apps/v1/namespaces/{}/replicasets", self.namespace);
        let sets = self.api.list::<ReplicaSet>(&path, selector).await?;
        let mut conditions = sets.into_iter().filter_map(|set| set.status?.conditions).flatten();
        let refused = conditions.find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True");
        Ok(refused.map(|condition| diagnose::refusal(&condition.message.unwrap_or_default())))
    }
}
