//! What must be remembered about a target. It is stored in the cluster, so every later release must read it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Cause;
use model::{
    digest::Digest,
    names::{CommitId, FunctionName, ObjectName},
    release::{Revision, is_default},
    source::Source,
};

/// Packages that stay for rollback, the serving one included.
const KEPT_PACKAGES: usize = 3;
const KEPT_VERSIONS: usize = 4;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Records {
    pub head: Head,
    pub functions: BTreeMap<FunctionName, Arc<Record>>,
}

/// About the target as a whole.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Head {
    #[serde(skip_serializing_if = "is_default")]
    pub suspension: Option<Suspension>,
    /// The subjects of holds that were approved. Each is dropped once nothing is held for it.
    #[serde(skip_serializing_if = "is_default")]
    pub approvals: BTreeSet<Digest>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    #[serde(skip_serializing_if = "is_default")]
    pub serving: Option<Served>,
    /// Newest first.
    #[serde(skip_serializing_if = "is_default")]
    pub previous: Vec<Served>,
    /// Functions that no trigger points at, and that may still have calls in flight.
    #[serde(skip_serializing_if = "is_default")]
    pub draining: BTreeMap<ObjectName, Timestamp>,
    /// The last valid change in git. Pins and tombstones last until there is another.
    #[serde(skip_serializing_if = "is_default")]
    pub change: Option<Change>,
    #[serde(skip_serializing_if = "is_default")]
    pub pin: Option<Box<Pin>>,
    #[serde(skip_serializing_if = "is_default")]
    pub tombstone: Option<Timestamp>,
    /// Since when it has been warned about for its `ttl`.
    #[serde(skip_serializing_if = "is_default")]
    pub warned: Option<Timestamp>,
    /// Lasts until the next change. Its idle clock started again then.
    #[serde(skip_serializing_if = "is_default")]
    pub revived: Option<Box<Manual>>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<Box<Failure>>,
    #[serde(skip_serializing_if = "is_default")]
    pub suspension: Option<Suspension>,
    /// Its removal has begun, and no longer counts against the limit on deletions.
    #[serde(skip_serializing_if = "is_default")]
    pub removed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Served {
    pub version: Arc<Revision>,
    pub commit: CommitId,
    pub since: Timestamp,
    /// It was seen to start. False if it was applied while no Fission was running.
    pub checked: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub authored: Digest,
    pub at: Timestamp,
}

/// Who took a manual step, and why.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Manual {
    pub by: String,
    pub reason: String,
    #[schemars(with = "String")]
    pub at: Timestamp,
}

/// A rollback to the version with this id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub version: Digest,
    #[serde(flatten)]
    pub manual: Manual,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Suspension {
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
    /// An admin's, which the tenant cannot end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub locked: bool,
    #[serde(flatten)]
    pub manual: Manual,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub version: Digest,
    pub release: ObjectName,
    pub cause: Cause,
    pub attempts: u32,
    /// `None` once there is no point in trying again.
    pub retry_at: Option<Timestamp>,
}

/// What a pass wants written.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Changes {
    pub head: Option<Head>,
    /// `None` forgets the function.
    pub functions: BTreeMap<FunctionName, Option<Arc<Record>>>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.head.is_none() && self.functions.is_empty()
    }
}

impl Records {
    /// Keeps one copy of each version that both git and a record have.
    pub fn share_versions(&mut self, source: &Source) {
        let declared: foldhash::HashMap<_, _> = source.functions.iter().collect();
        for (name, record) in &mut self.functions {
            let declared = declared.get(name).and_then(|it| Some(&it.definition.as_ref()?.version));
            if let Some((declared, served)) = declared.zip(record.serving.as_ref())
                && !Arc::ptr_eq(declared, &served.version)
                && *declared == served.version
            {
                Arc::make_mut(record).serving.iter_mut().for_each(|served| served.version = declared.clone());
            }
        }
    }

    pub fn apply(&mut self, changes: Changes) {
        if let Some(head) = changes.head {
            self.head = head;
        }
        for (name, record) in changes.functions {
            match record {
                Some(record) => self.functions.insert(name, record),
                None => self.functions.remove(&name),
            };
        }
    }
}

impl Suspension {
    pub fn holds_at(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl Record {
    /// What serves and what served, newest first.
    pub fn history(&self) -> impl Iterator<Item = &Served> {
        self.serving.iter().chain(&self.previous)
    }

    /// Makes `next` the serving version. The one that it replaces drains until `drained`, and stays for rollback.
    pub(super) fn replace(&mut self, next: Option<Served>, drained: Timestamp) {
        if let Some(replaced) = std::mem::replace(&mut self.serving, next) {
            self.draining.insert(replaced.version.release.name.clone(), drained);
            self.previous.insert(0, replaced);
        }
        if let Some(serving) = &self.serving {
            self.draining.remove(&serving.version.release.name);
            self.previous.retain(|earlier| earlier.version.id != serving.version.id);
        }
        // Versions that differ only in their settings make way before one with a Package of its own does.
        let code =
            |served: &Served| served.version.package().map_or(&served.version.release.name, |it| &it.name).clone();
        let mut packages: BTreeSet<_> = self.serving.iter().map(code).collect();
        let mut repeats = 0;
        self.previous.retain(|earlier| {
            if packages.contains(&code(earlier)) {
                repeats += 1;
                return repeats <= KEPT_VERSIONS + 1 - KEPT_PACKAGES;
            }
            packages.len() < KEPT_PACKAGES && packages.insert(code(earlier))
        });
    }
}
