//! What must be remembered about a target, because neither git nor the cluster's objects say it.

mod stored;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use model::{
    digest::Digest,
    manifest::Gradual,
    names::{CommitId, FunctionName, ObjectName},
    release::{Revision, is_default},
    source::{Definition, Source},
    values::Percent,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cause, CauseKind};

/// How many Packages stay for rollback, the serving one included.
const KEPT_PACKAGES: usize = 3;
/// How many more revisions stay that share a Package with a newer one.
const KEPT_REPEATS: usize = 2;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Records {
    pub head: Head,
    pub functions: BTreeMap<FunctionName, Arc<Record>>,
}

/// What is remembered about the target as a whole.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Head {
    #[serde(skip_serializing_if = "is_default")]
    pub suspension: Option<Suspension>,
    /// The holds that were approved. Each is dropped once nothing waits for it.
    #[serde(skip_serializing_if = "is_default")]
    pub approvals: BTreeSet<Digest>,
}

/// What is remembered about one function.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "stored::Record", into = "stored::Record")]
pub struct Record {
    pub traffic: Traffic,
    /// Whether what serves can still be taken back.
    pub watch: Watch,
    /// The revision that has a share of the calls, beside the one that serves.
    pub canary: Option<Box<Canary>>,
    pub follows: Follows,
    pub suspension: Option<Suspension>,
    /// The revision that git or a rollback asks for, once an attempt to start it has failed.
    pub candidate: Option<Box<Candidate>>,
    /// The same for the revision that would bring what serves within the plan. It is kept apart, so that the two
    /// cannot erase each other's failure and be tried in turn for ever.
    pub enforcement: Option<Box<Candidate>>,
    /// The last valid change in git.
    pub change: Option<Change>,
    /// The revisions that can be rolled back to, newest first.
    pub previous: Vec<Served>,
    /// The Functions that no trigger points at any more, and until when each may still have calls in flight.
    pub draining: BTreeMap<ObjectName, Timestamp>,
}

/// What answers a function's calls.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Traffic {
    /// Nothing has started yet.
    #[default]
    None,
    Serving(Served),
    /// It was unused at this time. It stays expired until it changes in git or is revived.
    Expired(Timestamp),
    /// Git no longer has it, and its objects are being deleted.
    Removed,
}

/// How far the revision that serves has got in proving itself.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Watch {
    /// It has proved itself, or was never watched.
    #[default]
    None,
    Open,
    /// It is to make way for the release before it.
    Failed {
        cause: Box<Cause>,
        /// The failed attempt to bring that release back, if there was one.
        fallback: Option<Box<Candidate>>,
    },
}

/// A revision in the middle of a gradual rollout. It is stored as it is, so every later release must read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Canary {
    pub revision: Arc<Revision>,
    pub commit: CommitId,
    pub rules: Arc<Gradual>,
    /// Its share of the HTTP calls. At 100%, all triggers are being moved to it.
    pub share: Percent,
    /// When it was given this share.
    pub since: Timestamp,
}

/// What decides which revision is to serve.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Follows {
    #[default]
    Git,
    /// Lasts until the function's own files change.
    Rollback(Box<Pin>),
}

/// A revision that serves, or once did.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Served {
    #[serde(rename = "version")]
    pub revision: Arc<Revision>,
    pub commit: CommitId,
    pub since: Timestamp,
    /// It was seen to start. False if it was applied while no Fission was running.
    pub checked: bool,
    /// How far its watch had got when it stopped serving.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ending: Ending,
    /// The commit whose release failed its watch, if this one came back in its place.
    #[serde(default, rename = "insteadOf", skip_serializing_if = "Option::is_none")]
    pub instead_of: Option<CommitId>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    /// It had proved itself, or was never watched.
    #[default]
    Trusted,
    Unproved,
    Failed,
}

impl Served {
    pub(crate) fn new(revision: Arc<Revision>, commit: CommitId, since: Timestamp, checked: bool) -> Self {
        Self { revision, commit, since, checked, ending: Ending::Trusted, instead_of: None }
    }
}

/// The revision that someone rolled back to.
#[derive(Debug, Clone, PartialEq)]
pub struct Pin {
    pub revision: Arc<Revision>,
    pub commit: CommitId,
    pub manual: Manual,
}

/// Why a revision is to serve.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Git,
    Rollback,
    /// What serves breaks the tenant's plan, and this is the same code within it.
    Policy,
    /// What serves has failed its watch, and this served before it.
    Fallback,
}

/// A revision that was to serve, and failed.
#[derive(Debug, Clone, PartialEq)]
pub struct Candidate {
    /// The revision's id.
    pub id: Digest,
    pub release: ObjectName,
    pub cause: Cause,
    pub attempts: u32,
    pub phase: Phase,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    /// It is tried again from this time on.
    RetryAt(Timestamp),
    /// Trying again would not help.
    Failed,
}

/// A change to a function in git, and what has happened to its idle clock since.
#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    /// Digest of all that the tenant wrote for it, shared secrets and configs included.
    pub authored: Digest,
    /// Digest of its own files.
    pub own_files: Digest,
    pub at: Timestamp,
    /// Since when it has been warned about for its `ttl`.
    pub warned: Option<Timestamp>,
    /// Who brought it back after it had expired.
    pub revived: Option<Box<Manual>>,
}

/// Who asked for an operation, when, and why.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Manual {
    pub by: String,
    pub reason: String,
    #[schemars(with = "String")]
    pub at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Suspension {
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
    /// An admin made it, so the tenant cannot end it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub locked: bool,
    #[serde(flatten)]
    pub manual: Manual,
}

/// What a plan or an operation wants written to the records.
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

    /// An empty record is not stored.
    pub(crate) fn set(&mut self, function: FunctionName, record: Record) {
        self.functions.insert(function, (record != Record::default()).then(|| Arc::new(record)));
    }
}

impl Records {
    /// Keeps one copy in memory of each revision that both git and a record have.
    pub fn share_revisions(&mut self, source: &Source) {
        let declared: foldhash::HashMap<_, _> = source.functions.iter().collect();
        for (name, record) in &mut self.functions {
            let declared = declared.get(name).and_then(|it| Some(&it.definition.as_ref()?.revision));
            if let Some((declared, served)) = declared.zip(record.serving())
                && !Arc::ptr_eq(declared, &served.revision)
                && *declared == served.revision
                && let Traffic::Serving(served) = &mut Arc::make_mut(record).traffic
            {
                served.revision = declared.clone();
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

impl Candidate {
    /// A failure of `revision` that is not tried again by itself.
    pub(crate) fn failed(revision: &Revision, cause: Cause) -> Self {
        Self { id: revision.id, release: revision.release.name.clone(), cause, attempts: 1, phase: Phase::Failed }
    }

    /// Whether it started, and was then taken back or aborted.
    pub(crate) fn lost_its_traffic(&self) -> bool {
        matches!(self.cause.kind, CauseKind::Calls | CauseKind::Aborted)
    }

    /// Whether this is a failure of `revision` that is not due to be tried again.
    pub(crate) fn blocks(&self, revision: &Revision, now: Timestamp) -> bool {
        self.id == revision.id && !matches!(self.phase, Phase::RetryAt(at) if at <= now)
    }
}

impl Record {
    pub fn serving(&self) -> Option<&Served> {
        if let Traffic::Serving(served) = &self.traffic { Some(served) } else { None }
    }

    pub(crate) fn serves(&self, revision: &Revision) -> bool {
        self.serving().is_some_and(|served| served.revision.id == revision.id)
    }

    pub fn pin(&self) -> Option<&Pin> {
        if let Follows::Rollback(pin) = &self.follows { Some(pin) } else { None }
    }

    pub fn is_expired(&self) -> bool {
        matches!(self.traffic, Traffic::Expired(_))
    }

    /// The candidate that has failed, whoever asked for it.
    pub fn failure(&self) -> Option<&Candidate> {
        self.candidate.as_deref().or(self.enforcement.as_deref())
    }

    /// The failure of the revision that git asks for, if that was taken back for its calls.
    pub fn taken_back(&self) -> Option<&Candidate> {
        self.candidate.as_deref().filter(|failed| failed.cause.kind == CauseKind::Calls)
    }

    /// Whether the last release to get traffic has lost it again for its calls.
    pub(crate) fn is_taken_back(&self) -> bool {
        let has_come_back = self.serving().is_some_and(|served| served.instead_of.is_some());
        self.rolling_out().is_none() && (has_come_back || (self.taken_back().is_some() && self.watch == Watch::None))
    }

    /// The canary, unless it has failed or been aborted and only waits to lose its share.
    pub fn rolling_out(&self) -> Option<&Canary> {
        let has_failed = |canary: &Canary| {
            self.candidate.as_ref().is_some_and(|it| it.id == canary.revision.id && it.phase == Phase::Failed)
        };
        self.canary.as_deref().filter(|canary| !has_failed(canary))
    }

    /// The failed attempt to start a revision for this reason.
    pub(crate) fn attempt(&self, reason: Reason) -> Option<&Candidate> {
        match (reason, &self.watch) {
            (Reason::Git | Reason::Rollback, _) => self.candidate.as_deref(),
            (Reason::Policy, _) => self.enforcement.as_deref(),
            (Reason::Fallback, Watch::Failed { fallback, .. }) => fallback.as_deref(),
            (Reason::Fallback, _) => None,
        }
    }

    pub(crate) fn set_attempt(&mut self, reason: Reason, attempt: Option<Candidate>) {
        let attempt = attempt.map(Box::new);
        match (reason, &mut self.watch) {
            (Reason::Git | Reason::Rollback, _) => self.candidate = attempt,
            (Reason::Policy, _) => self.enforcement = attempt,
            (Reason::Fallback, Watch::Failed { fallback, .. }) => *fallback = attempt,
            (Reason::Fallback, _) => {}
        }
    }

    /// What serves and what served, newest first.
    pub fn history(&self) -> impl Iterator<Item = &Served> {
        self.serving().into_iter().chain(&self.previous)
    }

    /// The earlier revisions that are fit to go back to, newest first: those whose release did not end in failure.
    pub(crate) fn ways_back(&self) -> impl Iterator<Item = &Served> {
        self.previous.iter().filter(|earlier| self.ending_of(&earlier.revision) != Ending::Failed)
    }

    /// How the last time ended that this revision's release served.
    pub(crate) fn ending_of(&self, revision: &Revision) -> Ending {
        let last = self.previous.iter().find(|earlier| earlier.revision.release.name == revision.release.name);
        last.map(|earlier| earlier.ending).unwrap_or_default()
    }

    /// Whether git still has the files that `revision` was made from.
    pub(crate) fn is_latest(&self, revision: &Revision) -> bool {
        self.change.as_ref().is_none_or(|change| change.authored == revision.authored)
    }

    /// Whether git has anything new for the function, if only a secret or config.
    pub(crate) fn is_changed_by(&self, definition: &Definition) -> bool {
        self.change.as_ref().is_none_or(|change| change.authored != definition.revision.authored)
    }

    /// Whether the function's own files have changed, which is what ends a rollback.
    pub(crate) fn is_edited_by(&self, definition: &Definition) -> bool {
        self.is_changed_by(definition) && self.change.as_ref().is_none_or(|it| it.own_files != definition.own_files)
    }

    /// Whether [`Self::note_change`] would change nothing.
    pub(crate) fn has_noted(&self, definition: &Definition) -> bool {
        !self.is_changed_by(definition) && self.change.as_ref().is_some_and(|it| it.own_files == definition.own_files)
    }

    /// Takes in what git now says. Any change ends an expiry, and one to the function's own files ends a rollback.
    pub(crate) fn note_change(&mut self, definition: &Definition, now: Timestamp) {
        if self.is_edited_by(definition) {
            self.follows = Follows::Git;
        }
        let (authored, own_files) = (definition.revision.authored, definition.own_files);
        match &mut self.change {
            Some(change) if change.authored == authored => change.own_files = own_files,
            change => {
                *change = Some(Change { authored, own_files, at: now, warned: None, revived: None });
                if self.serving().is_none() {
                    self.traffic = Traffic::None;
                }
                // A change of `rollout` or `ttl` keeps the revision, and must still give it another try.
                self.candidate.take_if(|failed| failed.lost_its_traffic());
                // If such a change leaves the revision that serves, that now counts as made from the new files.
                if let Traffic::Serving(served) = &mut self.traffic
                    && served.revision.id == definition.revision.id
                {
                    served.revision = definition.revision.clone();
                    if matches!(self.watch, Watch::Failed { .. }) {
                        self.watch = Watch::Open;
                    }
                }
            }
        }
    }

    /// Moves the traffic. What served drains until `drained`, and stays for rollback.
    pub(crate) fn move_traffic(&mut self, next: Traffic, drained: Timestamp) {
        let ending = match std::mem::take(&mut self.watch) {
            Watch::None => Ending::Trusted,
            Watch::Open => Ending::Unproved,
            Watch::Failed { .. } => Ending::Failed,
        };
        self.canary = None;
        if let Traffic::Serving(replaced) = std::mem::replace(&mut self.traffic, next) {
            self.draining.insert(replaced.revision.release.name.clone(), drained);
            self.previous.insert(0, Served { ending, ..replaced });
        }
        if let Traffic::Serving(serving) = &self.traffic {
            self.draining.remove(&serving.revision.release.name);
            self.previous.retain(|earlier| earlier.revision.id != serving.revision.id);
        }
        self.trim_previous();
    }

    /// Revisions that differ only in their settings are dropped before one with a Package of its own is. The last
    /// trusted one always stays, since all that are newer may still fail their watch.
    fn trim_previous(&mut self) {
        let code = |served: &Served| {
            served.revision.package().map_or(&served.revision.release.name, |package| &package.name).clone()
        };
        let mut packages: BTreeSet<_> = self.serving().into_iter().map(code).collect();
        let mut repeats = 0;
        let mut has_room = |earlier: &Served| {
            if packages.contains(&code(earlier)) {
                repeats += 1;
                return repeats <= KEPT_REPEATS;
            }
            packages.len() < KEPT_PACKAGES && packages.insert(code(earlier))
        };
        let trusted = self.previous.iter().find(|it| it.ending == Ending::Trusted).map(|it| it.revision.id);
        self.previous.retain(|earlier| has_room(earlier) || Some(earlier.revision.id) == trusted);
    }
}
