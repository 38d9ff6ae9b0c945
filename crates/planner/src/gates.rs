//! Holds a commit's changes until their code has been live in a stage, and until a window is open.

use jiff::Timestamp;
use model::{digest::Digest, release::Revision};

use crate::{
    Cause, CauseKind, Inputs, Snapshot,
    intent::{Intent, Intents, Reason, Resolved, Run},
    policy,
    status::Blocked,
};

/// What git asks for, if that is new to the function. A rollback never is.
fn new_revision(function: &Resolved) -> Option<&Revision> {
    function.candidate().filter(|_| function.run().is_some_and(|run| run.reason == Reason::Git)).map(AsRef::as_ref)
}

/// Whether the tenant has changed nothing, so that only the platform can have.
fn is_platform_change(function: &Resolved) -> bool {
    function.serving().zip(new_revision(function)).is_some_and(|(it, new)| it.revision.authored == new.authored)
}

fn is_removal(function: &Resolved) -> bool {
    function.is_removed() && function.serving().is_some()
}

pub(crate) fn require_stage(intents: &mut Intents, snapshot: &Snapshot, inputs: &Inputs<'_>) {
    let Some(stage) = inputs.renderer.target.require_stage else { return };
    let is_untested = |function: &Resolved| {
        let Some(new) = new_revision(function).filter(|_| !is_platform_change(function)) else { return false };
        // What served before the tenant had stages has no digest of its code.
        let has_same_code = |own: &Revision| match own.code() {
            Some(code) => Some(code) == new.code(),
            None => own.package().map(|it| &it.name) == new.package().map(|it| &it.name),
        };
        let mut ran_here =
            function.record.iter().flat_map(|record| record.serving().into_iter().chain(record.ways_back()));
        !ran_here.any(|served| has_same_code(&served.revision)) && !inputs.has_been_live_in(stage, new)
    };
    let hint = format!("merge it into {stage} first, or ask an admin to `approve` it");
    let cause = Cause::new(CauseKind::Stage, format!("this code has not been live in {stage}"), hint);
    // The code that goes on serving may still need a function that the commit removes or renames.
    if intents.functions.values().any(is_untested) {
        let approval = Digest::of(&("stage", &snapshot.commit.id));
        hold(intents, approval, &cause, inputs, |function| is_untested(function) || is_removal(function));
    }
}

pub(crate) fn await_window(intents: &mut Intents, snapshot: &Snapshot, inputs: &Inputs<'_>, now: Timestamp) {
    let Some(windows) = &inputs.renderer.target.windows else { return };
    let opens_at = windows.next_open(now);
    if opens_at == Some(now) {
        return;
    }
    // A function's deploy that is under way is finished, since stopping it half-way would move the traffic again.
    let is_under_way = |function: &Resolved| {
        let draining =
            |it: &&Revision| function.record.as_ref().is_some_and(|own| own.draining.contains_key(&it.release.name));
        let same_release =
            |it: &&Revision| function.serving().is_some_and(|own| own.revision.release.name == it.release.name);
        new_revision(function).filter(|it| !draining(it) && !same_release(it)).is_some_and(|it| inputs.has_begun(it))
    };
    let is_deploy = |it: &Resolved| (new_revision(it).is_some() && !is_under_way(it)) || is_removal(it);
    let until = opens_at.map_or("it is approved".to_owned(), |time| windows.describe(time));
    let message = format!("outside the deploy windows, so it waits until {until}");
    let cause = Cause::new(CauseKind::Window, message, "`fission-gitops approve` lets this commit through now");
    if hold(intents, Digest::of(&("window", &snapshot.commit.id)), &cause, inputs, is_deploy) {
        intents.wake_at = opens_at;
    }
}

/// Holds the functions that it `concerns`, unless `approval` has been given. Returns whether it concerns any.
fn hold(
    intents: &mut Intents,
    approval: Digest,
    cause: &Cause,
    inputs: &Inputs<'_>,
    concerns: impl Fn(&Resolved) -> bool,
) -> bool {
    let concerned: Vec<_> = intents.functions.values_mut().filter(|function| concerns(function)).collect();
    let concerns_any = !concerned.is_empty();
    intents.holds.extend(concerns_any.then_some(approval));
    for function in concerned.into_iter().filter(|_| !inputs.records.head.approvals.contains(&approval)) {
        let fails_commit = !is_platform_change(function);
        function.block(Blocked { fails_commit, ..Blocked::held(cause.clone(), Some(approval)) });
        // A commit that is held must not end a rollback that has not been carried out yet.
        if let Some(pin) = function.record.as_ref().and_then(|record| record.pin()).filter(|_| !function.is_gone) {
            let revision = policy::conform(&pin.revision, &inputs.renderer.target);
            function.intent = Intent::Run(Run { revision, commit: pin.commit.clone(), reason: Reason::Rollback });
        }
    }
    concerns_any
}
