//! One object as it is in the cluster, cut down to what decisions need.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::Compact;
use crate::{
    json::{items, string},
    render::{
        Key, Kind,
        labels::{self, Owner, Part},
        owned_fields,
    },
};
use model::{
    digest::Digest,
    limits,
    names::{FunctionName, Namespace},
    text,
    values::RoutePath,
};

#[derive(Clone)]
pub struct Observed {
    pub key: Key,
    pub uid: Arc<str>,
    /// The resourceVersion, which orders what a watch reports against what a write returned.
    pub revision: u64,
    pub created: Timestamp,
    pub terminating: bool,
    /// By its labels.
    pub owner: Option<Owner>,
    pub function: Option<FunctionName>,
    /// It carries the mark that we gave this very object.
    pub is_ours: bool,
    pub fingerprint: Digest,
    /// The fingerprint that we last wrote to it.
    pub applied: Option<Digest>,
    /// The API server turned what we wrote into this, so a difference is its defaulting and not drift.
    pub is_as_accepted: bool,
    /// Who else wrote to it last.
    pub manager: Option<Box<str>>,
    pub detail: Detail,
    /// As JSON: see [`Self::owned_fields`].
    pub owned_fields: Compact,
}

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
    Package {
        build: Build,
        urls: Box<[String]>,
        /// The Environment that builds it, if it has source to build.
        builder: Option<Arc<str>>,
    },
    Function {
        package: Arc<str>,
        environment: Arc<str>,
    },
    Trigger {
        functions: Box<[Arc<str>]>,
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

/// The requests that an HTTPTrigger asks for.
#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    /// Of the host and the shape of the path.
    pub place: Digest,
    pub methods: Box<[Box<str>]>,
}

impl Claim {
    pub fn of(spec: &Value) -> Self {
        let (prefix, exact) = (string(&spec["prefix"]), string(&spec["relativeurl"]));
        let path = if prefix.is_empty() { RoutePath::shape_of(exact) } else { prefix.trim_end_matches('/').to_owned() };
        let methods = items(&spec["methods"]).chain([&spec["method"]]).map(string).filter(|method| !method.is_empty());
        Self {
            place: Digest::of(&(string(&spec["host"]), path, prefix.is_empty())),
            methods: methods.map(Into::into).collect(),
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.place == other.place && self.methods.iter().any(|method| other.methods.contains(method))
    }
}

/// The functions that a trigger's spec points at.
pub fn pointed_at(spec: &Value) -> impl Iterator<Item = &str> {
    let reference = &spec["functionref"];
    let weighted = reference["functionweights"].as_object().into_iter().flat_map(|weights| weights.keys());
    reference["name"].as_str().into_iter().chain(weighted.map(String::as_str))
}

impl Observed {
    /// Takes any JSON: one odd object must not stop the watch that carries all the others.
    pub fn parse(kind: Kind, installation: &Namespace, object: Value) -> Self {
        let metadata = &object["metadata"];
        let namespace = string(&metadata["namespace"]).parse().ok();
        let key = Key { kind, namespace, name: string(&metadata["name"]).into() };
        let owner = Owner::from_labels(&metadata["labels"], installation);
        let annotation = |name: &str| string(&metadata["annotations"][name]).parse().ok();
        let is_other = |entry: &&Value| entry["manager"] != labels::MANAGER && entry["subresource"].is_null();
        let last_other = items(&metadata["managedFields"]).filter(is_other).max_by_key(|entry| string(&entry["time"]));
        let is_state = owner.as_ref().is_some_and(|owner| owner.part == Part::State);
        let mut live = Self {
            uid: string(&metadata["uid"]).into(),
            revision: string(&metadata["resourceVersion"]).parse().unwrap_or(0),
            created: string(&metadata["creationTimestamp"]).parse().unwrap_or_default(),
            terminating: !metadata["deletionTimestamp"].is_null(),
            function: string(&metadata["labels"][labels::FUNCTION]).parse().ok(),
            is_ours: owner
                .as_ref()
                .is_some_and(|owner| annotation(labels::MARK) == Some(owner.mark(installation, &key))),
            fingerprint: Digest::of_bytes(&[]),
            applied: annotation(labels::APPLIED),
            is_as_accepted: false,
            manager: last_other.map(|entry| text::one_line(string(&entry["manager"]), 80).into()),
            detail: if is_state { Detail::State(entries(&object["data"])) } else { detail(kind, &object) },
            owned_fields: Compact::default(),
            owner,
            key,
        };
        if !is_state {
            let owned_fields = text::json(&owned_fields::of(kind, object));
            (live.owned_fields, live.fingerprint) =
                (Compact::owned_fields(kind, &owned_fields), Digest::of_bytes(owned_fields.as_bytes()));
        }
        live
    }

    pub fn owned_fields(&self) -> Value {
        serde_json::from_str(&self.owned_fields.text()).unwrap_or_default()
    }

    /// Of a Package.
    pub fn build(&self) -> &Build {
        if let Detail::Package { build, .. } = &self.detail { build } else { &Build::Pending }
    }

    /// The Environment in which a Package is being built.
    pub fn pending_builder(&self) -> Option<Key> {
        let Detail::Package { build: Build::Pending, builder: Some(name), .. } = &self.detail else { return None };
        Some(Key::new(Kind::Environment, self.key.namespace.as_ref()?, name)).filter(|_| !self.terminating)
    }

    /// Whether a Package still names the archive that we packed for it.
    pub fn has_own_archive(&self) -> bool {
        let spec = &self.owned_fields()["spec"];
        [&spec["source"], &spec["deployment"]].contains(&&Value::from(owned_fields::AS_PACKED))
    }

    /// Where a Package's archives are stored.
    pub fn archive_urls(&self) -> &[String] {
        if let Detail::Package { urls, .. } = &self.detail { urls } else { &[] }
    }

    pub fn matches(&self, wanted: Digest) -> bool {
        self.is_ours && (self.fingerprint == wanted || (self.is_as_accepted && self.applied == Some(wanted)))
    }

    /// Whether a planner would see no difference.
    pub fn plans_like(&self, other: &Self) -> bool {
        let is_same_detail = self.detail == other.detail || matches!(self.detail, Detail::Quota(_));
        is_same_detail
            && (&self.uid, self.fingerprint, self.is_ours, self.terminating)
                == (&other.uid, other.fingerprint, other.is_ours, other.terminating)
    }
}

fn entries(data: &Value) -> BTreeMap<String, Compact> {
    let entries = data.as_object().into_iter().flatten();
    entries.map(|(name, text)| (name.clone(), Compact::entry(name, string(text)))).collect()
}

fn detail(kind: Kind, object: &Value) -> Detail {
    let (spec, status) = (&object["spec"], &object["status"]);
    match kind {
        Kind::Namespace => {
            Detail::Namespace { created_by_us: object["metadata"]["annotations"][labels::CREATED] == "true" }
        }
        Kind::ResourceQuota => Detail::Quota(Deserialize::deserialize(status).unwrap_or_default()),
        Kind::FissionTenant => Detail::FissionTenant { ready: condition(object, "Ready") },
        Kind::Package => Detail::Package {
            build: match string(&status["buildstatus"]) {
                "none" | "succeeded" => Build::Ready,
                "failed" => Build::Failed { log: text::tail(string(&status["buildlog"]), limits::LOG_BYTES).into() },
                _ => Build::Pending,
            },
            urls: ["deployment", "source"]
                .map(|it| string(&spec[it]["url"]).to_owned())
                .into_iter()
                .filter(|url| !url.is_empty())
                .collect(),
            builder: spec["buildcmd"].as_str().and(spec["environment"]["name"].as_str()).map(Into::into),
        },
        Kind::Function => Detail::Function {
            package: string(&spec["package"]["packageref"]["name"]).into(),
            environment: string(&spec["environment"]["name"]).into(),
        },
        _ if kind.is_trigger() => Detail::Trigger {
            functions: pointed_at(spec).map(Into::into).collect(),
            claim: (kind == Kind::HTTPTrigger).then(|| Claim::of(spec)),
            admitted: condition(object, "RouteAdmitted"),
        },
        _ => Detail::None,
    }
}

/// A condition that was written for an earlier spec says nothing about this one.
fn condition(object: &Value, name: &str) -> Condition {
    let is_current = |it: &&Value| {
        it["observedGeneration"].is_null() || it["observedGeneration"] == object["metadata"]["generation"]
    };
    match items(&object["status"]["conditions"]).filter(is_current).find(|it| it["type"] == name) {
        Some(found) if found["status"] == "True" => Condition::True,
        Some(found) if found["status"] == "False" => {
            Condition::False { reason: string(&found["reason"]).into(), message: string(&found["message"]).into() }
        }
        _ => Condition::Unknown,
    }
}

/// Leaves out the contents, which may be a key.
impl std::fmt::Debug for Observed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.key)
    }
}
