//! What each function should be doing, once git, the records and the plan have all been taken into account.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use model::{
    digest::Digest,
    names::{CommitId, FunctionName},
    release::Revision,
    source::{Declared, Definition},
};

pub(crate) use crate::record::Reason;
use crate::{Cause, CauseKind, Record, Served, expiry::Outlook, status::Blocked};

/// The intents of all of a target's functions.
#[derive(Debug, Default)]
pub struct Intents {
    pub(crate) functions: BTreeMap<FunctionName, Resolved>,
    /// The latest commit is known, so what it does not need may be deleted.
    pub(crate) is_source_known: bool,
    /// The whole target is suspended.
    pub(crate) is_suspended: bool,
    /// The target is a preview that has ended. No suspension keeps it.
    pub(crate) has_ended: bool,
    /// The holds that something still waits for, approved or not.
    pub(crate) holds: BTreeSet<Digest>,
    /// When a hold ends by itself.
    pub(crate) wake_at: Option<Timestamp>,
}

/// One function's intent, and what it was decided from.
#[derive(Debug, Clone)]
pub(crate) struct Resolved {
    pub intent: Intent,
    /// Why it is not doing what git asks.
    pub blocked: Option<Blocked>,
    /// The latest commit, read in full, does not have it.
    pub is_gone: bool,
    /// Set if it can expire.
    pub outlook: Option<Outlook>,
    pub declared: Option<Arc<Declared>>,
    pub record: Option<Arc<Record>>,
}

#[derive(Debug, Clone)]
pub(crate) enum Intent {
    Run(Run),
    /// What serves goes on serving.
    Keep(Keep),
    Absent(Absent),
}

/// A revision that is to serve.
#[derive(Debug, Clone)]
pub(crate) struct Run {
    pub revision: Arc<Revision>,
    pub commit: CommitId,
    pub reason: Reason,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    /// What git asks for is not known, or is blocked. Drift is repaired.
    Repaired,
    /// Git no longer has it, but another manifest may be the same function. Drift is repaired.
    AwaitingHeir,
    /// It is suspended, so not even drift is repaired.
    Untouched,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Absent {
    Removed,
    Expired,
}

impl Resolved {
    /// A function that is kept as it is.
    pub fn kept(declared: Option<Arc<Declared>>, record: Option<Arc<Record>>) -> Self {
        Self { intent: Intent::Keep(Keep::Repaired), blocked: None, is_gone: false, outlook: None, declared, record }
    }

    pub fn definition(&self) -> Option<&Definition> {
        self.declared.as_ref()?.definition.as_ref()
    }

    pub fn serving(&self) -> Option<&Served> {
        self.record.as_ref()?.serving()
    }

    fn serves(&self, revision: &Revision) -> bool {
        self.record.as_ref().is_some_and(|record| record.serves(revision))
    }

    pub fn run(&self) -> Option<&Run> {
        if let Intent::Run(run) = &self.intent { Some(run) } else { None }
    }

    /// The revision that it is to run, if that is not the one that it runs.
    pub fn candidate(&self) -> Option<&Arc<Revision>> {
        let revision = &self.run()?.revision;
        (!self.serves(revision)).then_some(revision)
    }

    /// The revision that is being started. One that has failed is not, until it is due to be tried again.
    pub fn active_candidate(&self, now: Timestamp) -> Option<&Arc<Revision>> {
        let failed = self.record.as_ref().zip(self.run()).and_then(|(record, run)| record.attempt(run.reason));
        self.candidate().filter(|revision| failed.is_none_or(|failed| !failed.blocks(revision, now)))
    }

    /// What git asks for, for as long as that does not serve, whatever keeps it from doing so.
    pub fn awaited(&self) -> Option<&Arc<Revision>> {
        let revision = &self.definition().filter(|_| !matches!(self.intent, Intent::Absent(_)))?.revision;
        (!self.serves(revision)).then_some(revision)
    }

    pub fn is_suspended(&self) -> bool {
        self.blocked.as_ref().is_some_and(|blocked| blocked.cause.kind == CauseKind::Suspended)
    }

    pub fn is_removed(&self) -> bool {
        matches!(self.intent, Intent::Absent(Absent::Removed))
    }

    /// Keeps what serves, in place of whatever was intended.
    pub fn block(&mut self, blocked: Blocked) {
        self.intent = Intent::Keep(Keep::Repaired);
        self.blocked = Some(blocked);
    }

    /// Blocks it as invalid, at the place where git declares it.
    pub fn refuse(&mut self, cause: Cause) {
        let (file, line) = self.declared.as_ref().map(|it| (it.file.as_str().into(), it.line)).unzip();
        self.block(Blocked::invalid(Cause { file, line, ..cause }));
    }
}
