//! Replaces a router that has no pause before it stops, without dropping a call.
//!
//! Such a pod stops listening while its Service still sends it calls. So it is taken away from its Deployment, serves on
//! beside the new pods, leaves the Service, and only then is deleted.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use tokio::time::sleep;

use super::{Pods, pods::name};
use crate::cluster::Error;
use planner::render::labels;

/// Selects the pods that [`mark`] has marked.
pub(super) const SELECTOR: &str = "fission-gitops.io/part=old-router";
/// How long a Service's change may take to reach every node.
pub(super) const PAUSE: Duration = Duration::from_secs(8);

fn path(pods: Pods<'_>, pod: &Pod) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pods.namespace, name(pod))
}

fn replica_set(pod: &Pod) -> Option<String> {
    let mut owners = pod.metadata.owner_references.iter().flatten();
    owners.find(|owner| owner.kind == "ReplicaSet").map(|owner| owner.name.clone())
}

/// Treats it as success if the object is gone.
fn unless_gone<T>(answer: Result<T, Error>) -> Result<(), Error> {
    answer.map(drop).or_else(|error| if error.code() == Some(404) { Ok(()) } else { Err(error) })
}

/// Labels the router's pods before its Deployment is changed, so that a restart of ours can find them.
pub(super) async fn mark(pods: Pods<'_>) -> Result<(), Error> {
    let label = json!({ "metadata": { "labels": { labels::PART: labels::OLD_ROUTER } } });
    for pod in pods.list("svc=router").await?.iter().filter(|pod| replica_set(pod).is_some()) {
        unless_gone(pods.api.merge(&path(pods, pod), &label).await)?;
    }
    Ok(())
}

/// Deletes the marked pods' ReplicaSets and leaves the pods, so that the rollout which has just begun cannot stop them.
pub(super) async fn detach(pods: Pods<'_>) -> Result<(), Error> {
    for set in pods.list(SELECTOR).await?.iter().filter_map(replica_set) {
        unless_gone(pods.api.orphan(&format!("/apis/apps/v1/namespaces/{}/replicasets/{set}", pods.namespace)).await)?;
    }
    Ok(())
}

/// The marked pods that have been detached. One that has not may be the only router that there is.
pub(super) async fn detached(pods: Pods<'_>) -> Result<Vec<Pod>, Error> {
    Ok(pods.list(SELECTOR).await?.into_iter().filter(|pod| replica_set(pod).is_none()).collect())
}

/// Ends the [`detached`] pods. New routers must be serving by now.
pub(super) async fn retire(pods: Pods<'_>, detached: &[Pod]) -> Result<(), Error> {
    let out_of_service = json!({ "metadata": { "labels": { "svc": null } } });
    for pod in detached {
        unless_gone(pods.api.merge(&path(pods, pod), &out_of_service).await)?;
    }
    sleep(PAUSE).await;
    for pod in detached {
        unless_gone(pods.api.delete(&path(pods, pod), None).await)?;
    }
    Ok(())
}
