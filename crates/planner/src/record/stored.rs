//! A record as it is stored in the cluster, in format 1. Every later release must read it, so a field may be added
//! with a default, but never changed.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use model::{
    digest::Digest,
    names::{CommitId, ObjectName},
    release::{Revision, is_default},
};
use serde::{Deserialize, Serialize};

use super::{Canary, Candidate, Follows, Manual, Phase, Served, Suspension, Traffic};
use crate::Cause;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    serving: Option<Served>,
    #[serde(skip_serializing_if = "is_default")]
    previous: Vec<Served>,
    #[serde(skip_serializing_if = "is_default")]
    draining: BTreeMap<ObjectName, Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    change: Option<Change>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pin: Option<Pin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tombstone: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warned: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    revived: Option<Box<Manual>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    enforcement: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    suspension: Option<Suspension>,
    #[serde(skip_serializing_if = "is_default")]
    removed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    watch: Option<Watch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    canary: Option<Box<Canary>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Watch {
    Open,
    Failed { cause: Box<Cause>, fallback: Option<Box<Failure>> },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    authored: Digest,
    /// Left out when it equals `authored`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    own_files: Option<Digest>,
    at: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Pin {
    /// The revision's id.
    version: Digest,
    /// The revision and its commit, unless `serving` or `previous` has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    whole: Option<(Arc<Revision>, CommitId)>,
    #[serde(flatten)]
    manual: Manual,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Failure {
    version: Digest,
    release: ObjectName,
    cause: Cause,
    attempts: u32,
    retry_at: Option<Timestamp>,
}

impl From<Failure> for Box<Candidate> {
    fn from(Failure { version, release, cause, attempts, retry_at }: Failure) -> Self {
        Self::new(Candidate {
            id: version,
            release,
            cause,
            attempts,
            phase: retry_at.map_or(Phase::Failed, Phase::RetryAt),
        })
    }
}

impl From<Box<Candidate>> for Failure {
    fn from(candidate: Box<Candidate>) -> Self {
        let Candidate { id, release, cause, attempts, phase } = *candidate;
        let retry_at = if let Phase::RetryAt(at) = phase { Some(at) } else { None };
        Self { version: id, release, cause, attempts, retry_at }
    }
}

impl From<Record> for super::Record {
    fn from(stored: Record) -> Self {
        let pin = stored.pin.and_then(|Pin { version, whole, manual }| {
            let served = stored.serving.iter().chain(&stored.previous).find(|served| served.revision.id == version);
            let (revision, commit) = whole.or(served.map(|served| (served.revision.clone(), served.commit.clone())))?;
            Some(super::Pin { revision, commit, manual })
        });
        let change = stored.change.map(|Change { authored, own_files, at }| super::Change {
            authored,
            own_files: own_files.unwrap_or(authored),
            at,
            warned: stored.warned,
            revived: stored.revived,
        });
        Self {
            traffic: match (stored.serving, stored.tombstone) {
                (Some(served), _) => Traffic::Serving(served),
                _ if stored.removed => Traffic::Removed,
                (None, Some(at)) => Traffic::Expired(at),
                (None, None) => Traffic::None,
            },
            watch: match stored.watch {
                None => super::Watch::None,
                Some(Watch::Open) => super::Watch::Open,
                Some(Watch::Failed { cause, fallback }) => {
                    super::Watch::Failed { cause, fallback: fallback.map(|failure| (*failure).into()) }
                }
            },
            canary: stored.canary,
            follows: pin.map_or(Follows::Git, |pin| Follows::Rollback(Box::new(pin))),
            suspension: stored.suspension,
            candidate: stored.failure.map(Into::into),
            enforcement: stored.enforcement.map(Into::into),
            change,
            previous: stored.previous,
            draining: stored.draining,
        }
    }
}

impl From<super::Record> for Record {
    fn from(record: super::Record) -> Self {
        let pin = record.pin().map(|super::Pin { revision, commit, manual }| {
            let is_listed = record.history().any(|served| served.revision == *revision && served.commit == *commit);
            let whole = (!is_listed).then(|| (revision.clone(), commit.clone()));
            Pin { version: revision.id, whole, manual: manual.clone() }
        });
        let mut stored = Self {
            pin,
            previous: record.previous,
            draining: record.draining,
            failure: record.candidate.map(Into::into),
            enforcement: record.enforcement.map(Into::into),
            suspension: record.suspension,
            watch: match record.watch {
                super::Watch::None => None,
                super::Watch::Open => Some(Watch::Open),
                super::Watch::Failed { cause, fallback } => {
                    Some(Watch::Failed { cause, fallback: fallback.map(|attempt| Box::new(attempt.into())) })
                }
            },
            canary: record.canary,
            ..Self::default()
        };
        match record.traffic {
            Traffic::None => {}
            Traffic::Serving(served) => stored.serving = Some(served),
            Traffic::Expired(at) => stored.tombstone = Some(at),
            Traffic::Removed => stored.removed = true,
        }
        if let Some(super::Change { authored, own_files, at, warned, revived }) = record.change {
            stored.change = Some(Change { authored, own_files: (own_files != authored).then_some(own_files), at });
            stored.warned = warned;
            stored.revived = revived;
        }
        stored
    }
}
