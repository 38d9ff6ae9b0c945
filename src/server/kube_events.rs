//! Publishes the history as Kubernetes Events, for those who look with `kubectl`. One that fails is not retried.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{self, EventType, Recorder};
use tokio::sync::broadcast::{Receiver, error::RecvError};

use super::api::history::{Description, EntryKind};
use crate::{cluster::Writer, sync::Latest};
use model::{
    digest::Digest,
    platform::Platform,
    text::{causes, one_line},
};
use planner::{
    Event,
    render::{Key, Kind, labels},
};

/// Kubernetes refuses a note of more than 1,024 bytes, and a character takes up to four.
const MAX_NOTE: usize = 250;
const DEADLINE: Duration = Duration::from_secs(30);
/// A recorder keeps six minutes of Events in memory to count repeats, so it is replaced after this many.
const EVENTS_PER_RECORDER: usize = 256;

pub(super) struct EventPublisher {
    pub writer: Writer,
    pub platform: Latest<Platform>,
}

impl EventPublisher {
    pub async fn run(self, mut events: Receiver<Event>) {
        let mut is_failing = false;
        loop {
            let recorder = Recorder::new(self.writer.api.client.clone(), labels::MANAGER.into());
            for _ in 0..EVENTS_PER_RECORDER {
                let published = match events.recv().await {
                    Ok(event) => self.publish(&recorder, &event).await,
                    Err(RecvError::Lagged(_)) => continue,
                    Err(RecvError::Closed) => return,
                };
                if !is_failing && let Err(error) = &published {
                    tracing::warn!(error, "cannot publish a Kubernetes Event");
                }
                is_failing = published.is_err();
            }
        }
    }

    async fn publish(&self, recorder: &Recorder, event: &Event) -> Result<(), String> {
        let Some(namespace) = self.namespace_of(event) else { return Ok(()) };
        let published = tokio::time::timeout(DEADLINE, recorder.publish(&describe(event), &namespace)).await;
        published.map_err(|error| causes(&error))?.map_err(|error| causes(&error))
    }

    /// `None` unless the event's namespace exists and is ours.
    fn namespace_of(&self, event: &Event) -> Option<ObjectReference> {
        let name = self.platform.get().tenants.get(&event.tenant)?.target(event.target_id).namespace;
        let key = Key::new(Kind::Namespace, &name, name.as_str());
        let uid = self.writer.cache.read().inventory.get(&key).filter(|it| it.is_ours)?.uid.to_string();
        Some(ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Namespace".to_owned()),
            name: Some(name.to_string()),
            // A Namespace has no namespace, but without one here the Event would go to `default`.
            namespace: Some(name.to_string()),
            uid: Some(uid),
            ..ObjectReference::default()
        })
    }
}

fn describe(event: &Event) -> events::Event {
    let Description { kind, message, cause, .. } = Description::of(&event.what);
    let subject = [
        event.target_id.variant().map(|_| format!("{}: ", event.target_id.title())),
        event.function.as_ref().map(|function| format!("{function}: ")),
        event.commit.as_ref().filter(|_| event.function.is_none()).map(|commit| format!("{}: ", commit.short())),
    ];
    let why = cause.filter(|_| kind == EntryKind::CommitFailed).map(|cause| format!(": {cause}"));
    let note: String = subject.into_iter().chain([Some(message), why]).flatten().collect();
    let is_warning =
        matches!(kind, EntryKind::Failed | EntryKind::CommitFailed | EntryKind::Repaired | EntryKind::Degraded);
    events::Event {
        type_: if is_warning { EventType::Warning } else { EventType::Normal },
        reason: format!("{kind:?}"),
        // The recorder ignores the note when it looks for repeats, and would count two deploys as one.
        action: format!("Reconcile/{}", Digest::of(&note)),
        note: Some(one_line(&note, MAX_NOTE)),
        secondary: None,
    }
}
