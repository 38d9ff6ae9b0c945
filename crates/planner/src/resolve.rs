//! Decides each function's intent. Only this module and those it calls know of rollbacks, suspensions and holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use model::{
    names::{FunctionName, RepoPath},
    release::{DataRef, Revision},
    source::{Declared, Source},
    yaml::Diagnostic,
};

use crate::{
    Cause, CauseKind, Desired, Inputs, Record, Snapshot, Suspension,
    expiry::Judge,
    gates,
    intent::{Absent, Intent, Intents, Keep, Reason, Resolved, Run},
    policy, removal,
    status::Blocked,
    watch,
};

pub fn resolve(desired: Desired<'_>, inputs: &Inputs<'_>, now: Timestamp) -> Intents {
    let snapshot = desired.snapshot();
    if let Some(snapshot) = snapshot
        && let Some(cause) = snapshot.commit.distrust()
    {
        return hold_untrusted(snapshot, &cause, resolve(Desired::Unknown(None), inputs, now));
    }
    let empty = Source::default();
    let source = snapshot.map_or(&empty, |snapshot| &snapshot.source);
    let is_source_known = !matches!(desired, Desired::Unknown(_));
    let has_ended = matches!(desired, Desired::Nothing);
    let is_whole = is_source_known && source.unreadable.is_empty();
    let resolver = Resolver { inputs, snapshot, source, is_whole, has_ended, now };

    let mut intents = Intents {
        functions: resolver.resolve_all(),
        is_source_known,
        is_suspended: resolver.suspension(None).is_some(),
        has_ended,
        holds: BTreeSet::new(),
        wake_at: None,
    };
    let target = &inputs.renderer.target;
    name_unreadable_files(&mut intents.functions, &source.unreadable);
    removal::keep_hidden(&mut intents, source);
    refuse_deleted_secrets(&mut intents.functions, inputs);
    policy::admit(&mut intents.functions, target, inputs.capabilities);
    if let Some(snapshot) = snapshot {
        removal::hold_mass_deletion(&mut intents, snapshot, inputs);
        gates::require_stage(&mut intents, snapshot, inputs);
        gates::await_window(&mut intents, snapshot, inputs, now);
    }
    expire(&mut intents, inputs, now);
    policy::share_routes(&mut intents.functions);
    removal::await_heirs(&mut intents);
    intents.functions.values_mut().for_each(|function| policy::enforce(function, target, now));
    watch::take_back(&mut intents.functions, target, now);
    intents
}

struct Resolver<'a> {
    inputs: &'a Inputs<'a>,
    snapshot: Option<&'a Snapshot>,
    source: &'a Source,
    /// The latest commit is known, and so is the name of every function in it.
    is_whole: bool,
    has_ended: bool,
    now: Timestamp,
}

impl<'a> Resolver<'a> {
    /// Every function that git, a record or an object names.
    fn resolve_all(&self) -> BTreeMap<FunctionName, Resolved> {
        let Inputs { records, inventory, renderer, .. } = self.inputs;
        // Names hash by address, which is much cheaper than finding each in a sorted map.
        let mut undeclared: foldhash::HashMap<_, _> =
            records.functions.iter().map(|(name, it)| (name, Some(it))).collect();
        // Records can be lost, and then the objects are the only trace of a function.
        for live in inventory.owned_by(&renderer.owner()).filter(|live| live.shows_a_deploy()) {
            if let Some(name) = &live.function {
                undeclared.entry(name).or_default();
            }
        }
        let declared = self.source.functions.iter().map(|(name, declared)| {
            (name.clone(), self.resolve_one(name, Some(declared), undeclared.remove(name).flatten()))
        });
        let mut functions: BTreeMap<_, _> = declared.collect();
        functions
            .extend(undeclared.into_iter().map(|(name, record)| (name.clone(), self.resolve_one(name, None, record))));
        functions
    }

    /// The suspension in force for a function with this name and record, or with `None` for the whole target.
    fn suspension(&self, function: Option<(&FunctionName, Option<&'a Record>)>) -> Option<&'a Suspension> {
        let own = function.and_then(|(_, record)| record?.suspension.as_ref());
        let own = own.into_iter().chain(&self.inputs.records.head.suspension);
        // Otherwise a tenant that an admin has suspended could go on running new code in previews.
        let inherited = self.inputs.production.into_iter().flat_map(|production| {
            let record = function.and_then(|(name, _)| production.functions.get(name));
            record.and_then(|record| record.suspension.as_ref()).into_iter().chain(&production.head.suspension)
        });
        let mut all = own.chain(inherited.filter(|suspension| suspension.locked));
        all.find(|suspension| suspension.holds_at(self.now) && !self.has_ended)
    }

    /// A rollout goes on while git has not been read, as just after a restart.
    fn rollout_in_progress(&self, record: Option<&Arc<Record>>) -> Option<Run> {
        let canary = record?.rolling_out().filter(|_| self.snapshot.is_none())?;
        let revision = policy::conform(&canary.revision, &self.inputs.renderer.target);
        (revision.id == canary.revision.id).then(|| Run {
            revision,
            commit: canary.commit.clone(),
            reason: Reason::Git,
        })
    }

    fn resolve_one(
        &self,
        name: &FunctionName,
        declared: Option<&Arc<Declared>>,
        record: Option<&'a Arc<Record>>,
    ) -> Resolved {
        let mut function = Resolved::kept(declared.cloned(), record.cloned());
        let definition = declared.and_then(|declared| declared.definition.as_ref());
        let is_gone = declared.is_none() && self.is_whole;
        function.is_gone = is_gone;
        let is_changed = definition.is_some_and(|it| record.is_none_or(|record| record.is_changed_by(it)));
        let unreadable = || self.source.unreadable.get(&function.serving()?.revision.file);
        let error = declared.map(|declared| &declared.problems).or_else(unreadable).and_then(|it| first_error(it));
        let rollback = record.and_then(|record| record.pin()).map(|pin| Run {
            revision: policy::conform(&pin.revision, &self.inputs.renderer.target),
            commit: pin.commit.clone(),
            reason: Reason::Rollback,
        });

        // Commits have no effect at all on a suspended function, not even that of ending a rollback.
        if let Some(suspension) = self.suspension(Some((name, record.map(Arc::as_ref)))) {
            let serving = function.serving().map(|served| &served.revision);
            let is_missing = serving.is_some_and(|revision| self.inputs.function_of(revision).is_none());
            // The commit may have come before the suspension, and failed or not finished.
            let is_served = |wanted: &Revision| serving.is_some_and(|it| it.authored == wanted.authored);
            let is_unfinished = function.awaited().is_some_and(|wanted| !is_served(wanted))
                && record.is_none_or(|record| record.pin().is_none() && !record.is_expired());
            let holds_commit = is_changed || is_unfinished || error.is_some() || (is_gone && serving.is_some());
            let rollback = rollback.filter(|run| serving.is_some_and(|serving| serving.id != run.revision.id));
            let has_strayed = serving.is_some_and(|serving| policy::has_strayed(serving, self.inputs));
            // No one would judge a canary, so its share goes back to the release that serves.
            let has_canary = record.is_some_and(|record| record.canary.is_some());
            let keep = if has_strayed || has_canary { Keep::Repaired } else { Keep::Untouched };
            function.intent = rollback.map_or(Intent::Keep(keep), Intent::Run);
            let held = Blocked::held(suspended(suspension, is_missing), None);
            function.blocked = Some(Blocked { fails_commit: holds_commit || is_missing, ..held });
            return function;
        }

        let is_edited = definition.zip(record).is_some_and(|(definition, record)| record.is_edited_by(definition));
        function.intent = match (rollback, definition.zip(self.snapshot)) {
            _ if is_gone => Intent::Absent(Absent::Removed),
            _ if !is_changed && record.is_some_and(|record| record.is_expired()) => Intent::Absent(Absent::Expired),
            (Some(rollback), _) if !is_edited => Intent::Run(rollback),
            (_, Some((definition, snapshot))) => Intent::Run(Run {
                revision: definition.revision.clone(),
                commit: snapshot.commit.id.clone(),
                reason: Reason::Git,
            }),
            (_, None) => self.rollout_in_progress(record).map_or(Intent::Keep(Keep::Repaired), Intent::Run),
        };
        function.blocked = error.map(Blocked::invalid);
        function
    }
}

fn suspended(Suspension { until, manual, .. }: &Suspension, is_missing: bool) -> Cause {
    let until = until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
    let missing = if is_missing { "missing from the cluster, and " } else { "" };
    let message = format!("{missing}suspended by {}{until}: {}", manual.by, manual.reason);
    Cause::new(CauseKind::Suspended, message, "`fission-gitops resume` ends it")
}

/// Holds every function for a commit with no trusted signature. `intents` were resolved as if the repo were unreadable,
/// so nothing in the commit takes effect.
fn hold_untrusted(snapshot: &Snapshot, cause: &Cause, mut intents: Intents) -> Intents {
    for name in snapshot.source.functions.keys() {
        intents.functions.entry(name.clone()).or_insert_with(|| Resolved::kept(None, None));
    }
    for function in intents.functions.values_mut().filter(|it| !matches!(it.intent, Intent::Absent(_))) {
        function.blocked.get_or_insert_with(|| Blocked::held(cause.clone(), None)).fails_commit = true;
    }
    intents
}

/// A name with no file means a Secret that an admin made. One that we made from a file must not pass for that.
fn refuse_deleted_secrets(functions: &mut BTreeMap<FunctionName, Resolved>, inputs: &Inputs<'_>) {
    let is_deleted = |data: &DataRef| {
        data.version.is_none() && inputs.inventory.get(&inputs.renderer.data_key(data)).is_some_and(|it| it.is_ours)
    };
    for function in functions.values_mut().filter(|it| it.run().is_some_and(|run| run.reason == Reason::Git)) {
        if let Some(data) = function.candidate().and_then(|revision| revision.data().find(is_deleted)) {
            let hint = "restore the file, or stop using it";
            function.refuse(Cause::new(CauseKind::MissingData, format!("{data} no longer has a file"), hint));
        }
    }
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
    let served = functions.values().filter(|function| function.declared.is_none()).filter_map(Resolved::serving);
    let known: BTreeSet<_> = served.map(|served| served.revision.file.clone()).collect();
    for (file, problems) in unreadable.iter().filter(|(file, _)| !known.contains(file)) {
        let name = file.parent().name().and_then(|folder| FunctionName::from_folder(folder).ok());
        if let Some((name, cause)) = name.zip(first_error(problems)) {
            functions
                .entry(name)
                .or_insert(Resolved { blocked: Some(Blocked::invalid(cause)), ..Resolved::kept(None, None) });
        }
    }
}

/// Gives each function that can expire its outlook, and makes those absent whose time has come.
fn expire(intents: &mut Intents, inputs: &Inputs<'_>, now: Timestamp) {
    let target = &inputs.renderer.target;
    if !target.has_expiry {
        return;
    }
    let judge = Judge { reaper: inputs.reaper, activity: inputs.activity, plan_ttl: target.plan.ttl, now };
    for (name, function) in intents.functions.iter_mut().filter(|(_, it)| it.run().is_some() && it.blocked.is_none()) {
        let record = function.record.as_ref().filter(|record| record.serving().is_some());
        let Some((definition, record)) = function.definition().zip(record) else { continue };
        function.outlook = judge.outlook(definition, record, inputs.activity.last_call(&target.tenant, name));
        // A commit that cannot be read may be the one that saves it.
        if function.outlook.is_some_and(|outlook| outlook.is_due) && intents.is_source_known {
            function.intent = Intent::Absent(Absent::Expired);
        }
    }
}
