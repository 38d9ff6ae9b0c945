//! What a plan asks for: writes to make now, and slow work to keep running in the background.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Fault, Observed, Trial};
use crate::render::{DesiredObject, Key};
use model::{
    digest::Digest,
    names::{FunctionName, Namespace},
    release::{DataRef, Package, Revision},
};
use serde::{Deserialize, Serialize};

/// The steps of one plan do not depend on each other.
#[derive(Debug, Clone)]
pub struct Step {
    pub action: Action,
    pub purpose: Purpose,
    pub function: Option<FunctionName>,
}

#[derive(Debug, Clone)]
pub enum Action {
    Create(DesiredObject),
    /// Pack the archive, and create the Package with it inside.
    Pack(DesiredObject, Arc<Package>),
    Update(DesiredObject, Arc<Observed>),
    Delete(Arc<Observed>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Guardrail,
    Deploy,
    /// Someone else changed or deleted it.
    Repair,
    Prune,
}

impl Purpose {
    /// The purpose of a write that turns out to undo no one's change.
    pub(crate) fn without_drift(self) -> Self {
        if self == Self::Repair { Self::Deploy } else { self }
    }
}

impl Action {
    pub fn key(&self) -> &Key {
        match self {
            Self::Create(object) | Self::Pack(object, _) | Self::Update(object, _) => &object.key,
            Self::Delete(live) => &live.key,
        }
    }

    pub fn object(&self) -> Option<&DesiredObject> {
        match self {
            Self::Create(object) | Self::Pack(object, _) | Self::Update(object, _) => Some(object),
            Self::Delete(_) => None,
        }
    }

    pub fn live(&self) -> Option<&Arc<Observed>> {
        match self {
            Self::Update(_, live) | Self::Delete(live) => Some(live),
            Self::Create(_) | Self::Pack(..) => None,
        }
    }
}

/// A write that did not go through. The same write is not planned again before `retry_at`.
#[derive(Debug, Clone)]
pub struct Rejection {
    /// The fingerprint of the object that was sent. `None` for a deletion.
    pub fingerprint: Option<Digest>,
    pub kind: RejectionKind,
    pub message: String,
    pub attempts: u32,
    pub retry_at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RejectionKind {
    /// Someone else's object has the name.
    Taken,
    Refused,
    Passing,
    /// The write went through, but someone keeps undoing it. Only repairs are postponed.
    Contested,
}

/// A job runs for as long as plans keep asking for it, and its result is an observation.
#[derive(Debug, Clone)]
pub enum Job {
    /// Find out whether pods run in a namespace that is to be adopted. Fails if some do.
    Survey(Namespace),
    /// Add the namespace to Fission's static list.
    Enroll(Namespace),
    /// Pack the archive, store it with Fission, and create the Package.
    Upload(Upload),
    /// Read a secret or config that only an earlier commit has, and create its object.
    Restore(DataRef),
    /// Wait for this Environment's builder pod.
    AwaitBuilder(Arc<Observed>),
    /// Wait for KEDA to reach the broker of this trigger.
    AwaitConnector(Arc<Observed>),
    /// Start this Function without calling it.
    Start(Arc<Observed>, Arc<Revision>),
    /// Call this Function with the revision's checks.
    Check(Arc<Observed>, Arc<Revision>),
    /// Follow the calls of this Function until its trial has an outcome.
    Trial(Arc<Observed>, Trial),
}

#[derive(Debug, Clone)]
pub struct Upload {
    pub object: DesiredObject,
    pub package: Arc<Package>,
    pub contents: Contents,
}

/// What an archive that is uploaded is made of.
#[derive(Debug, Clone)]
pub enum Contents {
    Code,
    /// The code, and what the build of this Package gave.
    WithDependencies(Arc<Observed>),
    /// The very archive that this Package of a stage runs.
    CopyOf(Arc<Observed>),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum JobKey {
    Survey(Namespace),
    Enroll(Namespace),
    Upload(Key),
    Restore(DataRef),
    /// By UID, so that an object that is made again is checked again.
    DesiredObject(Arc<str>),
    /// By the Function's UID and the revision's id.
    Check(Arc<str>, Digest),
    /// By the Function's UID and the trial's start.
    Trial(Arc<str>, Timestamp),
}

impl Job {
    pub fn key(&self) -> JobKey {
        match self {
            Self::Survey(namespace) => JobKey::Survey(namespace.clone()),
            Self::Enroll(namespace) => JobKey::Enroll(namespace.clone()),
            Self::Upload(upload) => JobKey::Upload(upload.object.key.clone()),
            Self::Restore(data) => JobKey::Restore(data.clone()),
            Self::AwaitBuilder(live) | Self::AwaitConnector(live) | Self::Start(live, _) => {
                JobKey::DesiredObject(live.uid.clone())
            }
            Self::Check(live, revision) => JobKey::Check(live.uid.clone(), revision.id),
            Self::Trial(live, trial) => JobKey::Trial(live.uid.clone(), trial.since),
        }
    }
}

#[derive(Debug, Clone)]
pub enum JobState {
    Running,
    Done,
    Failed(Fault),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Create,
    Update,
    Delete,
}
