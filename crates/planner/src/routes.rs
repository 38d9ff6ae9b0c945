//! Points triggers at a release, in a router that every tenant shares.

use std::sync::Arc;

use model::{digest::Digest, names::CommitId, release::PrivateAddress};

use crate::{
    Action, Cause, CauseKind, Claim, Condition, Detail, Inputs, Job, Observed, Purpose, Wait,
    api::{HttpTriggerSpec, TriggerSpec},
    intent::{Reason, Run},
    render::{DesiredObject, Kind, Rendered, labels},
    status::{Blocked, Stop, worst},
    steps::Steps,
};

fn conflict(message: String, hint: &str) -> Cause {
    Cause::new(CauseKind::RouteConflict, message, hint)
}

/// The triggers outside this target that ask for some of the same requests as `trigger`. For a schedule or a queue,
/// those that call a Function with the function's own name, which is what `import` made it from.
fn rivals<'a>(inputs: &Inputs<'a>, run: &Run, trigger: &DesiredObject) -> Vec<&'a Arc<Observed>> {
    let claim = match trigger.key.kind {
        Kind::HTTPTrigger => Claim::of(&trigger.spec()),
        // Going back must not wait for an approval that it can do without.
        _ if run.reason != Reason::Git => return Vec::new(),
        _ => Claim::of_calls(
            &trigger.key,
            run.revision.function.as_str(),
            trigger.spec::<TriggerSpec>().topic.as_deref(),
        ),
    };
    let owner = Some(inputs.renderer.owner());
    inputs.inventory.claimants(&claim).filter(|live| live.owner != owner && live.key != trigger.key).collect()
}

/// Goes on only if no one else has the routes, or they may be taken over.
pub(crate) fn require_free(steps: &mut Steps<'_>, run: &Run, rendered: &Rendered) -> Result<(), Stop> {
    let function = &run.revision.function;
    let mut outcomes = Vec::new();
    for trigger in &rendered.triggers {
        for rival in rivals(steps.inputs, run, trigger) {
            let what = match trigger.key.kind {
                Kind::HTTPTrigger => {
                    let HttpTriggerSpec { prefix, relativeurl, .. } = trigger.spec();
                    format!("the route {}", PrivateAddress::hide(&prefix.unwrap_or(relativeurl)))
                }
                Kind::TimeTrigger => format!("a schedule of `{function}`"),
                _ => format!("a queue of `{function}`"),
            };
            outcomes.push(if rival.owner.is_none() && rival.key.namespace == trigger.key.namespace {
                let message = format!("{what} belongs to the trigger `{}`, which was made by hand", rival.key.name);
                let hint = "`fission-gitops approve` replaces that trigger once this release has started";
                steps.require_approval(Digest::of(&("take over", &rival.uid)), || conflict(message, hint))
            } else {
                let message = format!("{what} is taken by a trigger in another namespace");
                Err(Stop::Block(Blocked::failed(conflict(message, "use another path, or ask an admin to free it"))))
            });
        }
    }
    worst(outcomes)
}

/// Moves the triggers to a candidate that has started. Ours are in place before one that they replace is deleted.
pub(crate) fn switch(steps: &mut Steps<'_>, run: &Run, rendered: &Rendered) -> Result<(), Stop> {
    let inputs = steps.inputs;
    let pointed = point(steps, &rendered.guards, &rendered.triggers, &run.commit, Purpose::Deploy);
    let replaced =
        rendered.triggers.iter().filter(|trigger| inputs.has(trigger)).flat_map(|it| rivals(inputs, run, it));
    worst(replaced.map(|rival| Err(steps.write(Action::Delete(rival.clone()), Purpose::Deploy))))?;
    match pointed {
        // The function that has the route lets go of it only once this one is recorded as serving.
        Err(Stop::Block(blocked)) if blocked.cause.kind == CauseKind::RouteConflict => Ok(()),
        other => other.and_then(|()| await_connectors(steps, rendered)),
    }
}

/// Fission gives a KEDA trigger no status, so a job looks at what it has made of each.
fn await_connectors(steps: &mut Steps<'_>, rendered: &Rendered) -> Result<(), Stop> {
    let inputs = steps.inputs;
    let triggers = rendered.triggers.iter().filter_map(|trigger| inputs.inventory.get(&trigger.key));
    let of_keda = triggers.filter(|it| inputs.is_running() && it.queue().is_some_and(|it| it.metadata.is_some()));
    worst(of_keda.map(|trigger| steps.job(Job::AwaitConnector(trigger.clone()), Wait::Consumer)))
}

/// Ensures the triggers, and that the router has admitted them.
pub(crate) fn point(
    steps: &mut Steps<'_>,
    guards: &[DesiredObject],
    triggers: &[DesiredObject],
    commit: &CommitId,
    purpose: Purpose,
) -> Result<(), Stop> {
    let annotated = |object: &DesiredObject| object.annotated(labels::COMMIT, commit.as_str());
    // A route must not exist before the trigger that guards it.
    worst(guards.iter().map(|guard| steps.ensure_as(guard, purpose, annotated).map(drop)))?;
    worst(guards.iter().chain(triggers).map(|trigger| {
        let live = steps.ensure_as(trigger, purpose, annotated)?;
        require_admitted(steps.inputs, live)
    }))
}

fn require_admitted(inputs: &Inputs<'_>, trigger: &Observed) -> Result<(), Stop> {
    let Detail::Trigger { claim, admitted, .. } = &trigger.detail else { return Ok(()) };
    if !inputs.is_running() || !inputs.capabilities.modern_triggers {
        return Ok(());
    }
    // Fission's own consumer reports nothing until it has reached its broker.
    if *admitted != Condition::True && trigger.queue().is_some_and(|queue| queue.metadata.is_none()) {
        return Err(Stop::Wait(Wait::Consumer));
    }
    let Some(claim) = claim else { return Ok(()) };
    match admitted {
        Condition::True => Ok(()),
        Condition::False { reason, .. } if &**reason == "RouteConflict" => {
            let rival = inputs.inventory.claimants(claim).find(|live| live.key != trigger.key);
            let Some(rival) = rival else { return Err(Stop::Wait(Wait::Router)) };
            let holder = rival.function.as_ref().filter(|_| rival.owner == trigger.owner);
            let holder = holder.map_or("another trigger".to_owned(), |function| format!("`{function}`"));
            let cause = conflict(format!("a route is still served by {holder}"), "it moves when that lets go of it");
            Err(Stop::held(cause, None))
        }
        Condition::False { reason, message } if &**reason != "FunctionNotFound" => {
            let message = format!("the router refused a route: {}", PrivateAddress::hide(message));
            Err(Stop::fail(Cause::new(CauseKind::Manifest, message, "correct the route")))
        }
        Condition::False { .. } | Condition::Unknown => Err(Stop::Wait(Wait::Router)),
    }
}
