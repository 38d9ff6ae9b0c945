//! One object as it is in the cluster, cut down to what decisions need.

mod parse;

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use model::{digest::Digest, manifest::Queue, names::FunctionName, values::RoutePath};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Compact,
    api::{HttpTriggerSpec, MessageQueueTriggerSpec},
    render::{DesiredObject, Key, Kind, labels::Owner, owned_fields},
};

#[derive(Clone)]
pub struct Observed {
    pub key: Key,
    pub uid: Arc<str>,
    /// The resourceVersion, which orders what a watch reports against what a write returned.
    pub revision: u64,
    pub created: Timestamp,
    pub terminating: bool,
    /// Whose it is, by its labels.
    pub owner: Option<Owner>,
    pub function: Option<FunctionName>,
    /// It carries the mark that we gave this very object.
    pub is_ours: bool,
    /// Digest of its owned fields.
    pub fingerprint: Digest,
    /// The fingerprint that we last wrote to it.
    pub applied: Option<Digest>,
    /// The API server turned what we wrote into this, so a difference is its defaulting and not drift.
    pub is_as_accepted: bool,
    /// Who else wrote to it last.
    pub manager: Option<Box<str>>,
    pub detail: Detail,
    /// The owned fields as compressed JSON: see [`Self::owned_fields`].
    pub owned_fields: Compact,
}

/// Objects in the same namespace.
pub type References = Box<[(Kind, Arc<str>)]>;

/// What decisions need of one kind of object.
#[derive(Clone, PartialEq)]
pub enum Detail {
    None,
    Namespace {
        created_by_us: bool,
    },
    Quota(Box<QuotaUse>),
    FissionTenant {
        ready: Condition,
    },
    HttpRoute {
        accepted: Condition,
    },
    Package {
        build: Build,
        urls: Box<[String]>,
        /// The first of `urls` is the archive that runs.
        has_output: bool,
        /// The SHA-256 of the archive that runs.
        checksum: Option<Box<str>>,
        /// The Environment that builds it, if it has source to build.
        builder: Option<Arc<str>>,
    },
    /// An Environment or a Function.
    Workload {
        /// The Package, Environment, Secrets and ConfigMaps that it names.
        references: References,
    },
    Trigger {
        /// The Functions that it calls, and the Secret that it logs in with.
        references: References,
        claim: Option<Claim>,
        admitted: Condition,
    },
    /// The contents of something that we keep in our own namespace.
    State(BTreeMap<String, Compact>),
}

#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct QuotaUse {
    pub hard: BTreeMap<String, String>,
    pub used: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Build {
    /// Fission has not looked at it yet, or is building it.
    Pending,
    Ready,
    Failed {
        log: Arc<str>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Condition {
    Unknown,
    True,
    False { reason: Box<str>, message: Box<str> },
}

/// The requests that an HTTPTrigger asks for, or the calls that a schedule or a queue trigger makes.
#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    /// Digest of the host and the shape of the path.
    pub place: Digest,
    pub methods: Box<[Box<str>]>,
}

impl Claim {
    pub fn of(spec: &HttpTriggerSpec) -> Self {
        let prefix = spec.prefix.as_deref().filter(|prefix| !prefix.is_empty());
        let path =
            prefix.map_or_else(|| RoutePath::shape_of(&spec.relativeurl), |it| it.trim_end_matches('/').to_owned());
        let methods = spec.methods.iter().flatten().chain(&spec.method).filter(|method| !method.is_empty());
        Self {
            place: Digest::of(&(spec.host.as_deref().unwrap_or_default(), path, prefix.is_none())),
            methods: methods.map(|method| method.as_str().into()).collect(),
        }
    }

    /// For a schedule or a queue trigger that calls the Function named `function`.
    pub fn of_calls(trigger: &Key, function: &str, topic: Option<&str>) -> Self {
        Self {
            place: Digest::of(&(trigger.kind, &trigger.namespace, function, topic)),
            methods: ["POST".into()].into(),
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.place == other.place && self.methods.iter().any(|method| other.methods.contains(method))
    }
}

impl Observed {
    /// The objects in its namespace that it names, and that must not be deleted before it is.
    pub fn references(&self) -> &[(Kind, Arc<str>)] {
        match &self.detail {
            Detail::Workload { references } | Detail::Trigger { references, .. } => references,
            _ => &[],
        }
    }

    /// The Functions that a trigger calls.
    pub(crate) fn callees(&self) -> impl Iterator<Item = Key> {
        let functions = self.references().iter().filter(|(kind, _)| *kind == Kind::Function);
        functions.map(|(kind, name)| Key { kind: *kind, namespace: self.key.namespace.clone(), name: name.clone() })
    }

    /// Whether it shows that its function has been deployed.
    pub(crate) fn shows_a_deploy(&self) -> bool {
        self.is_ours && !self.terminating && (self.key.kind == Kind::Function || self.key.kind.is_trigger())
    }

    pub fn owned_fields(&self) -> Value {
        serde_json::from_str(&self.owned_fields.text()).unwrap_or_default()
    }

    /// The topics and brokers that a MessageQueueTrigger names, as a queue with no other setting.
    pub(crate) fn queue(&self) -> Option<Queue> {
        if self.key.kind != Kind::MessageQueueTrigger {
            return None;
        }
        let spec = MessageQueueTriggerSpec::deserialize(&self.owned_fields()["spec"]).ok()?;
        Some(Queue {
            kind: serde_json::from_value(spec.message_queue_type.into()).ok()?,
            topic: spec.topic,
            response_topic: spec.resp_topic.filter(|topic| !topic.is_empty()),
            error_topic: spec.error_topic.filter(|topic| !topic.is_empty()),
            retries: None,
            secret: None,
            metadata: (spec.mqtkind == "keda").then(|| spec.metadata.unwrap_or_default()),
        })
    }

    /// How far a Package's build is.
    pub fn build(&self) -> &Build {
        if let Detail::Package { build, .. } = &self.detail { build } else { &Build::Pending }
    }

    /// The Environment in which a Package is being built.
    pub fn pending_builder(&self) -> Option<Key> {
        let Detail::Package { build: Build::Pending, builder: Some(name), .. } = &self.detail else { return None };
        let namespace = self.key.namespace.as_ref().filter(|_| !self.terminating)?;
        Some(Key::new(Kind::Environment, namespace, name))
    }

    /// Whether a Package still names the archive that we packed for it.
    pub fn has_own_archive(&self) -> bool {
        self.owned_fields()["spec"][owned_fields::ARCHIVE] == owned_fields::AS_PACKED
    }

    /// The URL of what a Package's build gave. Fission may publish that as an image instead.
    pub fn build_output(&self) -> Option<&str> {
        let Detail::Package { has_output: true, urls, .. } = &self.detail else { return None };
        urls.first().map(String::as_str)
    }

    /// Whether it is a placeholder Package, which protects archives from Fission's pruner.
    pub fn is_pin(&self) -> bool {
        matches!(self.detail, Detail::Package { builder: None, .. }) && self.function.is_none()
    }

    /// Where a Package's archives are stored.
    pub fn archive_urls(&self) -> &[String] {
        if let Detail::Package { urls, .. } = &self.detail { urls } else { &[] }
    }

    /// Whether it differs from `object` in more than its labels.
    pub(crate) fn has_other_contents_than(&self, object: &DesiredObject) -> bool {
        let contents = |mut fields: Value| {
            fields["metadata"].take();
            fields
        };
        contents(self.owned_fields()) != contents(object.owned_fields())
    }

    /// Whether it is ours, and has the owned fields with the digest `wanted`.
    pub fn matches(&self, wanted: Digest) -> bool {
        self.is_ours && (self.fingerprint == wanted || (self.is_as_accepted && self.applied == Some(wanted)))
    }

    /// Whether a planner would see no difference.
    pub fn plans_like(&self, other: &Self) -> bool {
        let is_same_detail = match (&self.detail, &other.detail) {
            (Detail::Quota(own), Detail::Quota(others)) => {
                own.present_excess().is_some() == others.present_excess().is_some()
            }
            (own, others) => own == others,
        };
        is_same_detail
            && (&self.uid, self.fingerprint, self.is_ours, self.terminating)
                == (&other.uid, other.fingerprint, other.is_ours, other.terminating)
    }
}

/// Leaves out the contents, which may be a key.
impl std::fmt::Debug for Observed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.key)
    }
}
