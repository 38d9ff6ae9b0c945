//! Repeats the history as Kubernetes Events, for those who look with `kubectl`. One that is lost is not sent again.

use std::sync::Arc;

use serde_json::json;
use tokio::sync::broadcast::error::RecvError;

use super::api::history::{EntryKind, Told};
use crate::sync::Engine;
use model::text::one_line;
use planner::{
    Event,
    render::{Key, Kind, labels},
};

const MAX_MESSAGE: usize = 500;

pub async fn publish(engine: Arc<Engine>) {
    let (mut events, mut last_error) = (engine.history.subscribe(), None);
    loop {
        let error = match events.recv().await {
            Ok(event) => send(&engine, &event).await.err(),
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        if let Some(error) = error.as_ref().filter(|error| Some(error.code()) != last_error) {
            tracing::warn!(%error, "cannot create a Kubernetes Event");
        }
        last_error = error.map(|error| error.code());
    }
}

async fn send(engine: &Engine, event: &Event) -> Result<(), crate::cluster::Error> {
    let namespace = engine.platform().tenants.get(&event.tenant).map(|tenant| tenant.target(event.target_id).namespace);
    let Some(namespace) = namespace else { return Ok(()) };
    let key = Key::new(Kind::Namespace, &namespace, namespace.as_str());
    let uid = engine.writer.cache.read().inventory.get(&key).filter(|it| it.is_ours).map(|it| it.uid.clone());
    let Some(uid) = uid else { return Ok(()) };

    let Told { kind, message, cause, .. } = Told::of(&event.what);
    let subject = [
        event.target_id.pull_request().map(|number| format!("pull request {number}: ")),
        event.function.as_ref().map(|function| format!("{function}: ")),
        event.commit.as_ref().filter(|_| event.function.is_none()).map(|commit| format!("{}: ", commit.short())),
    ];
    let why = cause.filter(|_| kind == EntryKind::CommitFailed).map(|cause| format!(": {cause}"));
    let message: String = subject.into_iter().chain([Some(message), why]).flatten().collect();
    let is_warning = matches!(kind, EntryKind::Failed | EntryKind::CommitFailed | EntryKind::Repaired);
    let at = format!("{:.0}", event.at);
    let body = json!({
        "metadata": { "name": format!("{}.{}", labels::MANAGER, event.id) },
        // A Namespace has no namespace, but without one here the Event could be kept only in `default`.
        "involvedObject": { "apiVersion": "v1", "kind": "Namespace", "name": namespace, "namespace": namespace, "uid": uid },
        "type": if is_warning { "Warning" } else { "Normal" },
        "reason": format!("{kind:?}"),
        "message": one_line(&message, MAX_MESSAGE),
        "source": { "component": labels::MANAGER },
        "firstTimestamp": at,
        "lastTimestamp": at,
        "count": 1,
    });
    match engine.writer.api.create(&format!("/api/v1/namespaces/{namespace}/events"), body.to_string()).await {
        Err(error) if error.code() != Some(409) => Err(error),
        _ => Ok(()),
    }
}
