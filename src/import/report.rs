//! What an import did, and everything that it could not do.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use model::{
    manifest::{Queue, QueueKind, Reach},
    names::{FunctionName, RuntimeName},
    text::one_line,
};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Each function that was written, and its folder.
    pub imported: BTreeMap<FunctionName, String>,
    /// Functions that were not written.
    pub left_out: BTreeSet<Note>,
    /// Functions that were written without their code.
    pub without_code: BTreeSet<Note>,
    /// A function was written without one of its routes, schedules or queues.
    #[serde(skip)]
    pub has_lost_trigger: bool,
    /// Settings and objects that have no place in `function.yaml`.
    pub not_carried_over: BTreeSet<Note>,
    pub advice: BTreeSet<Note>,
    pub ask_admin: Request,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Note {
    pub object: String,
    pub message: String,
}

impl Note {
    fn new(object: &str, message: impl AsRef<str>) -> Self {
        Self { object: one_line(object, 120), message: one_line(message.as_ref(), 400) }
    }
}

/// What `platform.yaml` must offer for the functions to run.
#[derive(Debug, Default, Serialize)]
pub struct Request {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub runtimes: BTreeMap<RuntimeName, NewRuntime>,
    /// Rules to add to the tenant's plan.
    pub queues: Vec<NewQueueRule>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewRuntime {
    pub image: String,
    pub builder: Option<String>,
    pub pull_secret: Option<String>,
    pub like: Option<RuntimeName>,
}

#[derive(Debug, Serialize)]
pub struct NewQueueRule {
    #[serde(rename = "type")]
    pub kind: QueueKind,
    pub topics: BTreeSet<String>,
    pub brokers: BTreeSet<String>,
}

impl Report {
    pub(super) fn leave_out(&mut self, function: &str, reason: impl AsRef<str>) {
        self.left_out.insert(Note::new(function, reason));
    }

    pub(super) fn lack_code(&mut self, function: &str, reason: &str) {
        self.without_code.insert(Note::new(function, reason));
    }

    pub(super) fn lose(&mut self, object: &str, what: impl AsRef<str>) {
        self.not_carried_over.insert(Note::new(object, what));
    }

    pub(super) fn advise(&mut self, object: &str, advice: impl AsRef<str>) {
        self.advice.insert(Note::new(object, advice));
    }
}

impl Request {
    pub fn is_empty(&self) -> bool {
        self.runtimes.is_empty() && self.queues.is_empty()
    }

    pub(super) fn allow(&mut self, queue: &Queue) {
        if !self.queues.iter().any(|rule| rule.kind == queue.kind) {
            self.queues.push(NewQueueRule { kind: queue.kind, topics: BTreeSet::new(), brokers: BTreeSet::new() });
        }
        for rule in self.queues.iter_mut().filter(|rule| rule.kind == queue.kind) {
            for (_, reach) in queue.reaches() {
                match reach {
                    Reach::Topic(topic) | Reach::Group(topic) => rule.topics.insert(topic),
                    Reach::Broker(address) => rule.brokers.insert(address),
                    Reach::Indirect | Reach::Unknown => continue,
                };
            }
        }
    }
}
