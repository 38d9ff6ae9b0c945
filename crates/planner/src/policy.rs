//! What a target may run: its plan, what the installed Fission supports, and one function to a route.
//!
//! The same checks hold for a revision from git, one that is rolled back to, and one that already serves.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use model::{
    names::FunctionName,
    platform::TargetSpec,
    release::{DataKind, DataRef, Revision},
    values::Method,
};

use crate::{
    Cause, CauseKind, Inputs,
    capabilities::{Capabilities, Precedence},
    intent::{Absent, Intent, Keep, Reason, Resolved, Run},
    render::loader,
    share::Tally,
    status::Blocked,
};

type Functions = BTreeMap<FunctionName, Resolved>;

/// Refuses the candidates that the installed Fission cannot run, or that would take the target past its plan's limits.
/// What already serves keeps its place.
pub(crate) fn admit(functions: &mut Functions, target: &TargetSpec, capabilities: &Capabilities) {
    let mut candidates: Vec<_> = functions.iter().filter_map(|(name, it)| Some((name, it, it.candidate()?))).collect();
    if candidates.is_empty() {
        return;
    }
    let mut used = Tally::default();
    let staying = functions.values().filter(|it| it.candidate().is_none() && !matches!(it.intent, Intent::Absent(_)));
    staying.filter_map(Resolved::serving).for_each(|served| used.add(&served.revision));
    candidates.sort_by_key(|(_, function, _)| function.serving().is_none());

    // A removed function may go on serving while it waits for an heir. There is room to rename each function once.
    let serving = functions.values().filter_map(Resolved::serving).count();
    let mut room = (2 * usize::from(target.plan.functions)).saturating_sub(serving);
    let crowded = || {
        let message = "too many functions that git no longer has are still serving";
        Cause::new(
            CauseKind::Plan,
            message,
            "first push a commit with no error and no new function, which removes them",
        )
    };

    let mut refused = Vec::new();
    for (name, function, revision) in candidates {
        let is_new = function.serving().is_none();
        let refusal = unsupported(revision, target, capabilities)
            .or_else(|| used.excess(revision, is_new, &target.plan))
            .or_else(|| (is_new && room == 0).then(crowded));
        match refusal {
            None => {
                used.add(revision);
                room -= usize::from(is_new);
            }
            Some(cause) => {
                if let Some(served) = function.serving() {
                    used.add(&served.revision);
                }
                refused.push((name.clone(), cause));
            }
        }
    }
    refuse(functions, refused);
}

fn refuse(functions: &mut Functions, refused: Vec<(FunctionName, Cause)>) {
    for (name, cause) in refused {
        functions.entry(name).and_modify(|function| function.refuse(cause));
    }
}

/// An earlier revision as the plan allows it today.
pub(crate) fn conform(revision: &Arc<Revision>, target: &TargetSpec) -> Arc<Revision> {
    let revision = revision.without_forbidden_queues(target).map_or_else(|| revision.clone(), Arc::new);
    revision.in_runtime_class(target).map_or(revision, Arc::new)
}

/// If what serves breaks the plan, replaces it before anything else, with the same code within the plan.
///
/// Otherwise a broken manifest, a failing commit or a suspension would be a way to stay outside the plan.
pub(crate) fn enforce(function: &mut Resolved, target: &TargetSpec, now: Timestamp) {
    let Some(served) = function.serving().filter(|_| !matches!(function.intent, Intent::Absent(_))) else { return };
    // Queues come first. Dropping one needs no new release, and so cannot fail.
    let within_plan =
        served.revision.without_forbidden_queues(target).or_else(|| served.revision.in_runtime_class(target));
    let Some(revision) = within_plan else { return };
    if function.candidate().is_some_and(|candidate| candidate.id == revision.id) {
        return;
    }
    let failure = function.record.as_ref().and_then(|record| record.enforcement.as_deref());
    match failure.filter(|failure| failure.blocks(&revision, now)) {
        Some(_) if function.candidate().is_some() => {}
        Some(failure) => {
            let failed = Blocked::failed(failure.cause.clone());
            function.blocked = function.blocked.take().filter(|blocked| blocked.fails_commit).or(Some(failed));
        }
        None => {
            let commit = served.commit.clone();
            function.intent = Intent::Run(Run { revision: Arc::new(revision), commit, reason: Reason::Policy });
        }
    }
}

/// Whether `serving` is within the plan's RuntimeClass, and one of its triggers has been moved to a release that is not.
pub(crate) fn has_strayed(serving: &Revision, inputs: &Inputs<'_>) -> bool {
    let rendered = inputs.renderer.revision(serving);
    let moved = rendered.triggers.iter().filter(|trigger| !inputs.has(trigger));
    serving.has_runtime_class_of(&inputs.renderer.target)
        && moved.filter_map(|it| inputs.inventory.get(&it.key)).any(|live| inputs.calls_outside_runtime_class(live))
}

/// What this Fission would accept and then ignore.
fn unsupported(revision: &Revision, target: &TargetSpec, capabilities: &Capabilities) -> Option<Cause> {
    let refusal = |message, hint: &str| Some(Cause::new(CauseKind::Unsupported, message, hint));
    if !capabilities.modern_triggers && revision.triggers.routes.iter().any(|route| route.cors.is_some()) {
        return refusal(
            "`cors` needs Fission 1.24 or later",
            "set the headers in the function, or ask an admin to upgrade",
        );
    }
    let is_unsafe = |route| {
        !revision.triggers.private && loader::is_exposed(revision, route) && loader::is_below(&target.prefix, route)
    };
    if capabilities.precedence() == Precedence::Arbitrary && revision.triggers.routes.iter().any(is_unsafe) {
        return refusal(
            "a POST below this prefix could reach the runtime's loader, and shielding it needs Fission 1.26 or later",
            "use another prefix, or ask an admin to upgrade",
        );
    }
    let fission = capabilities.running.as_ref()?;
    if revision.triggers.private && fission.auth.is_none() {
        return refusal(
            "this Fission serves every function by its name to whoever asks, so none can be private",
            "ask an admin to set `internalAuth.enabled`, which needs Fission 1.23",
        );
    }
    let is_key = |data: DataRef| {
        data.kind == DataKind::Secret
            && fission.auth.as_ref().is_some_and(|auth| auth.name == data.object_name(target.id).as_str())
    };
    if revision.data().any(is_key) {
        return refusal("one of its secrets is the key that Fission signs its calls with", "use another secret");
    }
    revision.triggers.queues.iter().find_map(|queue| match queue.metadata {
        None if !fission.kafka => {
            refusal("Fission's Kafka consumer is not installed", "ask an admin to set `kafka.enabled`")
        }
        Some(_) if !fission.keda => refusal("KEDA is not installed for Fission", "ask an admin to install it"),
        Some(_) if fission.kafka => refusal(
            "Fission's own Kafka consumer also subscribes to KEDA's triggers, so messages would come twice",
            "use Kafka without `metadata`, or ask an admin to turn `kafka.enabled` off",
        ),
        Some(_) if fission.auth.is_some() => refusal(
            "KEDA's connectors cannot sign their calls, which this Fission requires",
            "use Kafka without `metadata`",
        ),
        _ => None,
    })
}

/// Each path and method that a revision answers.
pub(crate) fn claims(revision: &Revision) -> impl Iterator<Item = ((String, bool), Method)> {
    revision.triggers.routes.iter().flat_map(|route| route.methods.iter().map(|method| (route.identity(), *method)))
}

/// Refuses a candidate whose route another function keeps. A removed function stays until its route's heir is up.
pub(crate) fn share_routes(functions: &mut Functions) {
    let is_from_git = |function: &Resolved| function.run().is_some_and(|run| run.reason == Reason::Git);
    let candidates: Vec<_> = functions.iter().filter_map(|(name, it)| Some((name, it, it.candidate()?))).collect();
    // The scanner has already compared the revisions from git with each other.
    let are_all_from_git = candidates.iter().all(|(_, function, _)| is_from_git(function));
    let mut holders = HashMap::<_, Vec<_>>::new();
    for (name, function) in functions.iter().filter(|(_, it)| !(are_all_from_git && is_from_git(it))) {
        let serving = function.serving().map(|served| &served.revision);
        let held = function.run().filter(|_| !is_from_git(function)).map(|run| &run.revision).or(serving);
        for claim in held.into_iter().flat_map(|revision| claims(revision)) {
            holders.entry(claim).or_default().push((name, function));
        }
    }

    let mut refused = Vec::new();
    let mut handing_over = Vec::new();
    for (name, function, revision) in candidates {
        for claim in claims(revision) {
            for (owner, holder) in holders.get(&claim).into_iter().flatten().filter(|(owner, _)| *owner != name) {
                match holder.intent {
                    Intent::Absent(Absent::Expired) => {}
                    Intent::Absent(Absent::Removed) => handing_over.push((*owner).clone()),
                    _ if is_from_git(function) && is_from_git(holder) => {}
                    _ => {
                        let ((path, _), method) = &claim;
                        let message = format!("{method} {path} is still served by `{owner}`");
                        let hint = format!("take the route from `{owner}` first");
                        refused.push((name.clone(), Cause::new(CauseKind::RouteConflict, message, hint)));
                    }
                }
            }
        }
    }
    for name in handing_over {
        functions.entry(name).and_modify(|function| function.intent = Intent::Keep(Keep::AwaitingHeir));
    }
    refuse(functions, refused);
}
