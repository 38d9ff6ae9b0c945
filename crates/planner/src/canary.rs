//! Moves HTTP traffic to a new release in steps, and takes it away again if the rollout does not go on.

use std::sync::Arc;

use model::{
    manifest::{Gradual, Strategy},
    values::Percent,
};

use crate::{
    Canary, CauseKind, Happening, Job, Purpose, Served, Trial, Wait,
    intent::{Reason, Run},
    render::can_share,
    routes,
    status::{Stop, worst},
    transition::Transition,
};

impl Transition<'_, '_> {
    /// How traffic moves to `run`'s revision. Only one from git is put on trial. A `retry` overrides a watch, but takes
    /// the steps of a gradual rollout again.
    pub fn strategy(&self, run: &Run) -> Strategy {
        if run.reason != Reason::Git || !self.deployer.steps.inputs.is_running() {
            return Strategy::Immediate;
        }
        // Until git has been read after a restart, only the record has the rules.
        let recorded = || Some(Strategy::Gradual(self.before.canary.as_ref()?.rules.clone()));
        let is_retried = self.before.taken_back().is_some_and(|failed| failed.id == run.revision.id);
        match self.function.definition().map(|it| it.rollout.clone()).or_else(recorded).unwrap_or_default() {
            Strategy::Watched if is_retried => Strategy::Immediate,
            strategy => strategy,
        }
    }

    /// The release that serves and the rules, if `run` is to take its traffic in steps and has one left.
    pub fn steps_ahead(&self, run: &Run) -> Option<(Served, Arc<Gradual>)> {
        let (Strategy::Gradual(rules), Some(served)) = (self.strategy(run), self.before.serving()) else { return None };
        let serving = &served.revision;
        let is_gradual = serving.release.name != run.revision.release.name
            && serving.triggers.routes.iter().any(|route| can_share(serving, &run.revision, route))
            // A long rollout must not be a way to stay outside the plan.
            && serving.has_runtime_class_of(&self.deployer.steps.inputs.renderer.target)
            && self.canary_of(run).is_none_or(|canary| canary.share < Percent::ALL);
        is_gradual.then(|| (served.clone(), rules))
    }

    pub fn canary_of(&self, run: &Run) -> Option<&Canary> {
        self.before.canary.as_deref().filter(|canary| canary.revision.id == run.revision.id)
    }

    /// Gives a candidate that has started its recorded share, and records the next once it has passed with that.
    pub fn plan_step(&mut self, run: &Run, served: &Served, rules: Arc<Gradual>) -> Stop {
        let share = self.canary_of(run).map(|canary| (canary.share, canary.since));
        let next = match (self.deployer.maintain_release(served), share) {
            // What serves is beyond repair, so there is nothing to compare with.
            (Err(Stop::Fail(_)), _) => Percent::ALL,
            (Err(stop), _) => return stop,
            (Ok(_), None) => rules.step_after(None),
            (Ok(rendered), Some((share, since))) => {
                let steps = &mut self.deployer.steps;
                let triggers = steps.inputs.renderer.triggers(&served.revision, Some((&run.revision, share)));
                let pointed = match routes::point(steps, &rendered.guards, &triggers, &served.commit, Purpose::Repair) {
                    // A route that another function still holds gets no calls, which is no reason to wait.
                    Err(Stop::Block(blocked)) if blocked.cause.kind == CauseKind::RouteConflict => Ok(()),
                    pointed => pointed,
                };
                let Some(function) = steps.inputs.function_of(&run.revision) else { return Stop::Wait(Wait::Cluster) };
                let baseline = [served.revision.release.name.clone()].into();
                let trial = Trial { revision: run.revision.clone(), baseline, since, gradual: Some(rules.clone()) };
                // It is judged from the start, since calls can reach it before the router reports the trigger as admitted.
                let judged = steps.job(Job::Trial(function.clone(), trial), Wait::Step(share));
                if let Err(stop) = worst([judged, pointed]) {
                    return stop;
                }
                rules.step_after(Some(share))
            }
        };
        let (revision, commit, since) = (run.revision.clone(), run.commit.clone(), self.deployer.steps.now);
        let record = self.next.to_mut();
        record.canary = Some(Box::new(Canary { revision, commit, rules, share: next, since }));
        record.candidate.take_if(|failed| failed.lost_its_traffic());
        if next < Percent::ALL {
            self.emit(&run.commit, Happening::Shifted { release: run.revision.release.name.clone(), share: next });
        }
        Stop::Wait(Wait::Cluster)
    }

    /// Forgets a canary whose rollout does not go on, once every trigger is back with the release that serves.
    pub fn end_rollout(&mut self) {
        let steps = &self.deployer.steps;
        let (Some(canary), Some(served)) = (&self.next.canary, self.next.serving()) else { return };
        if self.function.active_candidate(steps.now).is_some_and(|revision| revision.id == canary.revision.id) {
            return;
        }
        let rendered = steps.inputs.renderer.revision(&served.revision);
        let triggers = rendered.triggers.iter().filter_map(|trigger| steps.inputs.inventory.get(&trigger.key));
        if triggers.flat_map(|trigger| trigger.callees()).all(|callee| callee == rendered.function.key) {
            self.next.to_mut().canary = None;
        }
    }
}
