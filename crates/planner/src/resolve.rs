//! Decides what each function should be doing. This alone knows of pins, tombstones, holds and the plan's limits.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Cause, CauseKind, Inputs, Record, State, Suspension, admission, expiry, removal};
use model::{
    digest::Digest,
    names::{CommitId, FunctionName, RepoPath},
    release::Revision,
    source::{Declared, Source},
    yaml::Diagnostic,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Commit {
    pub id: CommitId,
    /// The first line of its message.
    pub summary: String,
    /// As the commit claims it, which proves nothing.
    pub author: String,
    /// It has the trailer `Confirm-Delete: yes`.
    pub confirms_deletion: bool,
    /// Checked only for a tenant that has `signingKeys`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Signature {
    /// The name and fingerprint of a listed key.
    Signer(String),
    /// What is wrong, in words that follow "the commit".
    Untrusted(String),
}

impl Commit {
    pub fn signer(&self) -> Option<&str> {
        if let Some(Signature::Signer(signer)) = &self.signature { Some(signer) } else { None }
    }

    /// Why nothing of this commit may be acted on.
    pub fn distrust(&self) -> Option<Cause> {
        let Some(Signature::Untrusted(why)) = &self.signature else { return None };
        let hint = "push a commit that is signed with a listed key, as with `git commit --allow-empty -S`";
        Some(Cause::new(CauseKind::Signature, format!("the commit {} {why}", self.id.short()), hint))
    }
}

/// One commit, read in full.
#[derive(Debug)]
pub struct Snapshot {
    pub commit: Commit,
    pub source: Source,
}

/// What is known of a target's source.
#[derive(Debug, Clone, Copy)]
pub enum Desired<'a> {
    Current(&'a Snapshot),
    /// The last read failed. An earlier one may still be deployed, but nothing is deleted.
    Unknown(Option<&'a Snapshot>),
    /// A preview that has ended.
    Nothing,
}

impl<'a> Desired<'a> {
    pub fn snapshot(self) -> Option<&'a Snapshot> {
        match self {
            Self::Current(snapshot) => Some(snapshot),
            Self::Unknown(last) => last,
            Self::Nothing => None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Intents {
    pub functions: BTreeMap<FunctionName, Resolved>,
    pub may_prune: bool,
    /// No suspension keeps a preview that has ended.
    pub(super) has_ended: bool,
    /// The approvals that something still depends on.
    pub approvals: BTreeSet<Digest>,
    /// Of the functions that can expire.
    pub(super) outlooks: BTreeMap<FunctionName, expiry::Outlook>,
}

#[derive(Debug, Clone)]
pub struct Resolved {
    pub intent: Intent,
    pub declared: Option<Arc<Declared>>,
    pub record: Option<Arc<Record>>,
}

#[derive(Debug, Clone)]
pub enum Intent {
    Run { version: Arc<Revision>, commit: CommitId, pinned: bool },
    Keep(Keep),
    Absent(Absent),
}

/// Why what serves goes on serving.
#[derive(Debug, Clone)]
pub enum Keep {
    /// Git cannot be read, or it has a file that may declare this function.
    Unknown,
    /// It was removed, and a function that may take its place is not up yet.
    HandingOver,
    Blocked(State, Box<Cause>, Option<Digest>),
    /// Not even drift is repaired.
    Suspended(Box<Suspension>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Absent {
    Removed,
    Expired,
}

impl Intent {
    pub(super) fn invalid(cause: Cause) -> Self {
        Self::Keep(Keep::Blocked(State::Invalid, Box::new(cause), None))
    }
}

pub fn resolve(wanted: Desired<'_>, observed: &Inputs<'_>, now: Timestamp) -> Intents {
    let records = observed.records;
    let snapshot = wanted.snapshot();
    if let Some((snapshot, cause)) = snapshot.and_then(|snapshot| Some((snapshot, snapshot.commit.distrust()?))) {
        return hold_untrusted(snapshot, &cause, resolve(Desired::Unknown(None), observed, now));
    }
    let empty = Source::default();
    let source = snapshot.map_or(&empty, |snapshot| &snapshot.source);
    let is_current = !matches!(wanted, Desired::Unknown(_));
    let is_whole = is_current && source.unreadable.is_empty();
    let has_ended = matches!(wanted, Desired::Nothing);
    let suspension = |it: &Option<Suspension>| it.clone().filter(|it| it.holds_at(now) && !has_ended).map(Box::new);
    let all_suspended = suspension(&records.head.suspension);

    let decide = |declared: Option<&Arc<Declared>>, record: Option<&Arc<Record>>| {
        let definition = declared.and_then(|declared| declared.definition.as_ref());
        let is_gone = declared.is_none() && is_whole;
        let last_change = record.and_then(|record| record.change).map(|change| change.authored);
        let is_changed = is_gone || definition.is_some_and(|it| Some(it.version.authored) != last_change);
        let suspended = record.and_then(|record| suspension(&record.suspension)).or_else(|| all_suspended.clone());
        // While suspended, commits have no effect at all, not even that of ending a rollback.
        let unchanged = record.filter(|_| !is_changed || suspended.is_some());
        let pinned = unchanged.and_then(|record| {
            let pin = record.pin.as_ref().filter(|_| record.tombstone.is_none())?;
            record.history().find(|served| served.version.id == pin.version)
        });
        let unreadable = || record?.serving.as_ref().and_then(|served| source.unreadable.get(&served.version.file));
        let problems = declared.map(|declared| &declared.problems).or_else(unreadable);
        let intent = match (pinned, suspended, definition.zip(snapshot)) {
            (Some(pinned), ..) => {
                Intent::Run { version: pinned.version.clone(), commit: pinned.commit.clone(), pinned: true }
            }
            (_, Some(suspension), _) => Intent::Keep(Keep::Suspended(suspension)),
            _ if unchanged.is_some_and(|record| record.tombstone.is_some()) => Intent::Absent(Absent::Expired),
            (_, _, Some((definition, snapshot))) => {
                Intent::Run { version: definition.version.clone(), commit: snapshot.commit.id.clone(), pinned: false }
            }
            _ if is_gone => Intent::Absent(Absent::Removed),
            _ => {
                problems.and_then(|problems| first_error(problems)).map_or(Intent::Keep(Keep::Unknown), Intent::invalid)
            }
        };
        Resolved { intent, declared: declared.cloned(), record: record.cloned() }
    };

    // Names hash by address, which is much cheaper than finding each in a sorted map.
    let mut undeclared: foldhash::HashMap<_, _> = records.functions.iter().map(|(name, it)| (name, Some(it))).collect();
    // Records can be lost, and then the objects are all that tells of a function.
    let deployed = observed.inventory.owned_by(&observed.renderer.owner()).filter(|live| super::is_deployed(live));
    deployed.flat_map(|live| &live.function).for_each(|name| _ = undeclared.entry(name).or_default());
    let declared =
        source.functions.iter().map(|(name, it)| (name.clone(), decide(Some(it), undeclared.remove(name).flatten())));
    let mut functions: BTreeMap<_, _> = declared.collect();
    functions.extend(undeclared.into_iter().map(|(name, record)| (name.clone(), decide(None, record))));
    name_unreadable_files(&mut functions, &source.unreadable);

    let mut intents = Intents { functions, may_prune: is_current, has_ended, ..Intents::default() };
    removal::keep_hidden(&mut intents, source);
    admission::admit(&mut intents.functions, observed);
    if let Desired::Current(snapshot) = wanted {
        removal::hold_mass_deletion(&mut intents, snapshot, observed);
    }
    expiry::reap(&mut intents, observed, now);
    admission::share_routes(&mut intents.functions);
    removal::await_heirs(&mut intents);
    intents
}

/// All goes on as if git could not be read, so such a commit cannot even change a secret or end a rollback.
fn hold_untrusted(snapshot: &Snapshot, cause: &Cause, mut intents: Intents) -> Intents {
    for name in snapshot.source.functions.keys() {
        let unknown = Resolved { intent: Intent::Keep(Keep::Unknown), declared: None, record: None };
        intents.functions.entry(name.clone()).or_insert(unknown);
    }
    for function in intents.functions.values_mut().filter(|it| matches!(it.intent, Intent::Keep(Keep::Unknown))) {
        function.intent = Intent::Keep(Keep::Blocked(State::Held, Box::new(cause.clone()), None));
    }
    intents
}

fn first_error(problems: &[Diagnostic]) -> Option<Cause> {
    problems.iter().find(|problem| problem.is_error()).map(Cause::from)
}

/// A broken file that has never been deployed is shown under its folder's name.
fn name_unreadable_files(
    functions: &mut BTreeMap<FunctionName, Resolved>,
    unreadable: &BTreeMap<RepoPath, Vec<Diagnostic>>,
) {
    if unreadable.is_empty() {
        return;
    }
    let served =
        functions.values().filter(|it| it.declared.is_none()).filter_map(|it| it.record.as_ref()?.serving.as_ref());
    let known: BTreeSet<_> = served.map(|served| served.version.file.clone()).collect();
    for (file, problems) in unreadable.iter().filter(|(file, _)| !known.contains(file)) {
        let name = file.parent().name().and_then(|folder| FunctionName::from_folder(folder).ok());
        if let Some((name, cause)) = name.zip(first_error(problems)) {
            functions.entry(name).or_insert(Resolved { intent: Intent::invalid(cause), declared: None, record: None });
        }
    }
}
