//! The pods that Fission makes, which are the only place where the cause of a failure can be read.

use http::Method;
use serde_json::Value;

use crate::cluster::{Api, Error};
use model::{limits, names::Namespace};
use planner::{
    Cause, CauseKind, diagnose,
    json::{items, string},
};

#[derive(Clone, Copy)]
pub struct Pods<'a> {
    pub api: &'a Api,
    pub namespace: &'a Namespace,
}

pub fn name(pod: &Value) -> &str {
    string(&pod["metadata"]["name"])
}

/// The container that runs the function's code.
pub fn runtime_container(pod: &Value) -> Option<&str> {
    items(&pod["spec"]["containers"]).map(|it| string(&it["name"])).find(|name| *name != "fetcher")
}

pub fn is_ready(pod: &Value) -> bool {
    let mut conditions = items(&pod["status"]["conditions"]);
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

/// What keeps one of a pod's containers from running.
pub fn container_trouble(pod: &Value) -> Option<Cause> {
    items(&pod["status"]["containerStatuses"]).find_map(|container| {
        let states =
            [&container["state"]["terminated"], &container["lastState"]["terminated"], &container["state"]["waiting"]];
        let image = items(&pod["spec"]["containers"])
            .find(|it| it["name"] == container["name"])
            .map_or("", |it| string(&it["image"]));
        states
            .into_iter()
            .find_map(|state| diagnose::container(string(&state["reason"]), string(&state["message"]), image))
    })
}

impl Pods<'_> {
    pub async fn list(&self, selector: &str) -> Result<Vec<Value>, Error> {
        self.api.list(&format!("/api/v1/namespaces/{}/pods", self.namespace), selector).await
    }

    /// The end of a container's log, or nothing if it has none yet or is gone.
    pub async fn log(&self, pod: &str, container: &str) -> String {
        let query = format!("container={container}&tailLines=400&limitBytes={}", limits::LOG_BYTES);
        let path = format!("/api/v1/namespaces/{}/pods/{pod}/log?{query}", self.namespace);
        let mut log = self.api.text(Method::GET, &path, "text/plain", String::new()).await.unwrap_or_default();
        // A line that the limit cut may end in half a secret.
        if log.len() >= limits::LOG_BYTES {
            log.truncate(log.rfind('\n').unwrap_or(0));
        }
        log
    }

    /// Why there are no pods for `selector`, or why they have no node.
    pub async fn placement_trouble(&self, selector: &str, pods: &[Value]) -> Result<Option<Cause>, Error> {
        let mut conditions = pods.iter().flat_map(|pod| items(&pod["status"]["conditions"]));
        if let Some(unplaced) = conditions.find(|condition| condition["reason"] == "Unschedulable") {
            let message = format!("no node has room: {}", string(&unplaced["message"]));
            return Ok(Some(Cause::new(
                CauseKind::Quota,
                message,
                "lower `resources`, or ask an admin for more capacity",
            )));
        }
        if !pods.is_empty() {
            return Ok(None);
        }
        let sets = self.api.list(&format!("/apis/apps/v1/namespaces/{}/replicasets", self.namespace), selector).await?;
        let mut conditions = sets.iter().flat_map(|set| items(&set["status"]["conditions"]));
        let refused =
            conditions.find(|condition| condition["type"] == "ReplicaFailure" && condition["status"] == "True");
        Ok(refused.map(|condition| diagnose::refusal(string(&condition["message"]))))
    }
}
