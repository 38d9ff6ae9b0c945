//! Pointing triggers at a release, in a router that every tenant shares.

use std::sync::Arc;

use super::{
    Action, Cause, CauseKind, Claim, Condition, Detail, Observed, Planner, Purpose, State, Stop, Wait,
    ensure::{Behalf, worst},
};
use crate::render::{DesiredObject, Kind, Rendered, labels};
use model::{
    digest::Digest,
    names::{CommitId, FunctionName},
    release::Revision,
};

fn conflict(message: String, hint: &str) -> Cause {
    Cause::new(CauseKind::RouteConflict, message, hint)
}

impl<'a> Planner<'a> {
    /// The triggers outside this target that ask for some of the same requests as `trigger`.
    fn rivals(&self, trigger: &DesiredObject) -> Vec<&'a Arc<Observed>> {
        if trigger.key.kind != Kind::HTTPTrigger {
            return Vec::new();
        }
        let (claim, owner) = (Claim::of(&trigger.body()["spec"]), Some(self.observed.renderer.owner()));
        self.observed
            .inventory
            .claimants(&claim)
            .filter(|live| live.owner != owner && live.key != trigger.key)
            .collect()
    }

    /// Goes on only if no one else has the routes, or they may be taken over.
    pub(super) fn clear_routes(&mut self, rendered: &Rendered) -> Result<(), Stop> {
        let mut outcomes = Vec::new();
        for trigger in &rendered.triggers {
            for rival in self.rivals(trigger) {
                let spec = &trigger.body()["spec"];
                let path =
                    [&spec["prefix"], &spec["relativeurl"]].into_iter().find_map(|it| it.as_str()).unwrap_or_default();
                outcomes.push(if rival.owner.is_none() && rival.key.namespace == trigger.key.namespace {
                    let message =
                        format!("the route {path} belongs to the trigger `{}`, which was made by hand", rival.key.name);
                    let hint = "`fission-gitops approve` replaces that trigger once this release has started";
                    self.approved(Digest::of(&("take over", &rival.uid)), || conflict(message, hint))
                } else {
                    let cause = conflict(
                        format!("the route {path} is taken by a trigger in another namespace"),
                        "use another path, or ask an admin to free it",
                    );
                    Err(Stop::Block(State::Failed, Box::new(cause), None))
                });
            }
        }
        worst(outcomes)
    }

    /// Moves the triggers to a candidate that has started. Ours are in place before one that they replace is deleted.
    pub(super) fn switch(&mut self, name: &FunctionName, version: &Revision, commit: &CommitId) -> Result<(), Stop> {
        let behalf = Behalf { purpose: Purpose::Deploy, function: Some(name) };
        let rendered = self.observed.renderer.version(version);
        let pointed = self.point(&rendered, commit, behalf);
        let is_in_place =
            |it: &DesiredObject| self.observed.inventory.get(&it.key).is_some_and(|live| live.matches(it.fingerprint));
        let replaced: Vec<_> =
            rendered.triggers.iter().filter(|it| is_in_place(it)).flat_map(|it| self.rivals(it)).collect();
        worst(replaced.into_iter().map(|rival| Err(self.step(Action::Delete(rival.clone()), behalf, false))))?;
        match pointed {
            // The function that has the route lets go of it only once this one is recorded as serving.
            Err(Stop::Block(_, cause, _)) if cause.kind == CauseKind::RouteConflict => Ok(()),
            other => other,
        }
    }

    /// Ensures the triggers, and that the router has taken them.
    pub(super) fn point(&mut self, rendered: &Rendered, commit: &CommitId, behalf: Behalf<'_>) -> Result<(), Stop> {
        let annotated = |object: &DesiredObject| object.annotated(labels::COMMIT, commit.as_str());
        worst(rendered.guards.iter().map(|guard| self.ensure_as(guard, behalf, annotated).map(drop)))?;
        worst(rendered.guards.iter().chain(&rendered.triggers).map(|trigger| {
            let live = self.ensure_as(trigger, behalf, annotated)?;
            self.admission(live)
        }))
    }

    fn admission(&self, trigger: &Observed) -> Result<(), Stop> {
        let Detail::Trigger { claim: Some(claim), admitted, .. } = &trigger.detail else { return Ok(()) };
        match admitted {
            _ if !self.is_running() || !self.observed.capabilities.modern_triggers => Ok(()),
            Condition::True => Ok(()),
            Condition::False { reason, .. } if &**reason == "RouteConflict" => {
                let rival = self.observed.inventory.claimants(claim).find(|live| live.key != trigger.key);
                let Some(rival) = rival else { return Err(Stop::Wait(Wait::Router)) };
                let holder = rival.function.as_ref().filter(|_| rival.owner == trigger.owner);
                let holder = holder.map_or("another trigger".to_owned(), |function| format!("`{function}`"));
                Err(Stop::held(
                    conflict(format!("a route is still served by {holder}"), "it moves when that lets go of it"),
                    None,
                ))
            }
            Condition::False { reason, message } if &**reason != "FunctionNotFound" => Err(Stop::fail(Cause::new(
                CauseKind::Manifest,
                format!("the router refused a route: {message}"),
                "correct the route",
            ))),
            Condition::False { .. } | Condition::Unknown => Err(Stop::Wait(Wait::Router)),
        }
    }
}
