//! Brings a release up beside the one that serves, and keeps up the one that serves.

use std::sync::Arc;

use model::{
    release::{DataRef, Revision},
    source::Data,
    values::Span,
};

use crate::{
    Job, JobState, Observed, Purpose, Record, Served, State, Wait,
    budget::Budget,
    intent::{Reason, Run},
    package::Packager,
    render::Rendered,
    routes,
    status::{Stop, worst},
    steps::Steps,
};

const RESTORE_PAUSE: Span = Span::seconds(5);

/// Plans the objects of one function.
pub(crate) struct Deployer<'a, 'b> {
    pub steps: Steps<'a>,
    /// Whether the namespace is ready for new releases.
    pub gate: &'b Result<(), Stop>,
    pub budget: &'b mut Budget,
    /// The values of the secrets and configs that the latest commit gives the function.
    pub data: &'b [Arc<Data>],
}

impl<'a> Deployer<'a, '_> {
    /// Gets a candidate as far as running and passing its checks, with no trigger pointing at it.
    pub fn start(&mut self, run: &Run, record: &Record) -> Result<(), Stop> {
        let (inputs, revision, serving) = (self.steps.inputs, &run.revision, record.serving());
        let rendered = inputs.renderer.revision(revision);
        routes::require_free(&mut self.steps, run, &rendered)?;
        let function = self.ensure_release(revision, &rendered, Purpose::Deploy)?;

        let is_serving = serving.is_some_and(|it| it.checked && it.revision.release.name == revision.release.name);
        // Only a release that has passed gets triggers, so a trigger that points at it proves that.
        let has_trigger = rendered.triggers.iter().any(|trigger| inputs.has(trigger));
        let has_passed = record.canary.as_ref().is_some_and(|canary| canary.revision.id == revision.id)
            || (has_trigger && !is_serving && serving.is_none_or(|served| served.checked));
        if has_passed || !inputs.is_running() {
            return Ok(());
        }
        // Going back must not wait for a pod, since the failing release may be using up the quota.
        let is_draining = run.reason != Reason::Git && record.draining.contains_key(&revision.release.name);
        if !is_serving && !is_draining {
            self.steps.job(Job::Start(function.clone(), revision.clone()), Wait::Start)?;
        }
        // What served before is not checked again, or an outage elsewhere could block a rollback.
        if run.reason == Reason::Git && !revision.triggers.checks.is_empty() {
            self.steps.job(Job::Check(function.clone(), revision.clone()), Wait::Checks)?;
        }
        Ok(())
    }

    /// Repairs whatever has drifted from the revision that serves.
    pub fn maintain(&mut self, served: &Served) -> Result<State, Stop> {
        let rendered = self.maintain_release(served)?;
        routes::point(&mut self.steps, &rendered.guards, &rendered.triggers, &served.commit, Purpose::Repair)?;
        Ok(if served.checked && self.steps.inputs.is_running() { State::Live } else { State::Applied })
    }

    /// Like [`Self::maintain`], but leaves the triggers to the caller.
    pub fn maintain_release(&mut self, served: &Served) -> Result<Arc<Rendered>, Stop> {
        let inputs = self.steps.inputs;
        let rendered = inputs.renderer.revision(&served.revision);
        // Nothing is recreated outside its guardrails, but a wait for Fission need not hold up a repair.
        if let Err(stop) = self.gate {
            let namespace = inputs.inventory.get(&inputs.guardrails.namespace.key);
            let has_namespace = namespace.is_some_and(|live| live.is_ours && !live.terminating);
            // Without that access, every Secret would look as if it were missing.
            let has_access = inputs.guardrails.access.iter().all(|access| inputs.has(access));
            let is_guarded = matches!(stop, Stop::Wait(Wait::Onboarding));
            if !has_namespace || !has_access || !(is_guarded || inputs.function_of(&served.revision).is_some()) {
                return Err(stop.clone());
            }
        }
        self.ensure_release(&served.revision, &rendered, Purpose::Repair)?;
        Ok(rendered)
    }

    /// Ensures the Function and all that it runs on, and returns the Function.
    fn ensure_release(
        &mut self,
        revision: &Revision,
        rendered: &Rendered,
        purpose: Purpose,
    ) -> Result<&'a Arc<Observed>, Stop> {
        let inputs = self.steps.inputs;
        // A pod whose volume or secret is missing waits with a growing pause, so Environments come after the data.
        let environment = self.ensure_data(revision.data_for_running(), purpose).and_then(|()| {
            rendered.environment.iter().try_for_each(|object| self.steps.ensure(object, purpose).map(drop))
        });
        let package = revision.package().zip(rendered.package.as_ref()).map_or(Ok(()), |(package, object)| {
            if inputs.inventory.get(&object.key).is_none() {
                self.ensure_data(package.build_secrets(), purpose)?;
            }
            let mut packager = Packager { steps: &mut self.steps, budget: self.budget, data: self.data, purpose };
            packager.ensure(package, object, rendered.builder.as_ref()).map(drop)
        });
        let parts = worst([environment, package]);
        // Fission acts on a Function at once, and fails it if its parts are not ready.
        if inputs.is_running() || matches!(parts, Err(Stop::Fail(_))) {
            parts.clone()?;
        }
        if purpose == Purpose::Deploy && inputs.function_of(revision).is_none() {
            self.budget.take_start()?;
        }
        let function = self.steps.ensure(&rendered.function, purpose)?;
        parts.map(|()| function)
    }

    fn ensure_data(&mut self, wanted: impl Iterator<Item = DataRef>, purpose: Purpose) -> Result<(), Stop> {
        let inputs = self.steps.inputs;
        worst(wanted.filter(|wanted| wanted.version.is_some()).map(|wanted| {
            match self.data.iter().find(|data| data.reference() == wanted) {
                Some(data) => self.steps.ensure(&inputs.renderer.data(data), purpose).map(drop),
                // Its values are not at hand to compare, but it is immutable.
                None if inputs.inventory.get(&inputs.renderer.data_key(&wanted)).is_some_and(|it| !it.terminating) => {
                    Ok(())
                }
                None => Err(self.restore(wanted)),
            }
        }))
    }

    /// Plans to bring back a version that only an earlier commit has.
    fn restore(&mut self, data: DataRef) -> Stop {
        let job = Job::Restore(data);
        // It has been deleted again. A job that is not asked for is forgotten, so the next plan can start another.
        if matches!(self.steps.inputs.jobs.get(&job.key()), Some(JobState::Done)) {
            self.steps.is_before(RESTORE_PAUSE.after(self.steps.now));
            return Stop::Wait(Wait::Cluster);
        }
        self.steps.job(job, Wait::Cluster).err().unwrap_or(Stop::Wait(Wait::Cluster))
    }
}
