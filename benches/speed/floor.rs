//! What the API server itself allows: the same objects, created directly.

use std::time::Duration;

use fission_gitops::cluster::collection_path;
use futures::StreamExt;
use planner::render::Kind;
use serde_json::Value;

use crate::{rig::Rig, samples::time, support::block_on};

pub fn create(rig: &Rig, objects: &[Value], at_once: usize) -> Duration {
    let request = |object: &Value| {
        let namespace = object["metadata"]["namespace"].as_str().map(|name| name.parse().unwrap());
        let kind: Kind = serde_json::from_value(object["kind"].clone()).unwrap();
        (kind, collection_path(kind, namespace.as_ref()), object.to_string())
    };
    let (namespaces, rest): (Vec<_>, Vec<_>) =
        objects.iter().map(request).partition(|(kind, ..)| *kind == Kind::Namespace);
    let send = async |(_, path, body): (Kind, String, String)| {
        drop(rig.cluster.api.text(http::Method::POST, &path, "application/json", body).await.unwrap())
    };
    time(|| {
        [namespaces, rest]
            .into_iter()
            .for_each(|stage| block_on(futures::stream::iter(stage).for_each_concurrent(at_once, send)))
    })
}

/// Lists everything of one installation, all kinds at once, and does not even parse it.
pub fn list(rig: &Rig, installation: &str) -> Duration {
    let list = async |kind: &Kind| {
        let path =
            format!("{}?labelSelector=fission-gitops.io/installation={installation}", collection_path(*kind, None));
        rig.cluster.api.text(http::Method::GET, &path, "application/json", String::new()).await.unwrap()
    };
    time(|| drop(block_on(futures::future::join_all(Kind::ALL.iter().filter(|kind| !kind.is_optional()).map(list)))))
}
