//! Getting one object, or one job, to where it should be.

use std::sync::Arc;

use super::{Action, Cause, CauseKind, Job, JobState, Observed, Planner, Purpose, RejectionKind, Step, Stop, Wait};
use crate::render::{DesiredObject, Key, Kind};
use model::{digest::Digest, names::FunctionName};

/// On whose behalf an object is written.
#[derive(Clone, Copy)]
pub(super) struct Behalf<'a> {
    pub purpose: Purpose,
    pub function: Option<&'a FunctionName>,
}

impl<'a> Planner<'a> {
    /// Keeps the object from being pruned, if it is there.
    pub(super) fn want(&mut self, key: &Key) -> Option<&'a Arc<Observed>> {
        let live = self.observed.inventory.get(key)?;
        self.wanted.insert(Arc::as_ptr(live));
        Some(live)
    }

    pub(super) fn ensure(&mut self, object: &DesiredObject, behalf: Behalf<'_>) -> Result<&'a Arc<Observed>, Stop> {
        self.ensure_as(object, behalf, DesiredObject::clone)
    }

    /// `written` may add what is written but not compared.
    pub(super) fn ensure_as(
        &mut self,
        object: &DesiredObject,
        behalf: Behalf<'_>,
        written: impl FnOnce(&DesiredObject) -> DesiredObject,
    ) -> Result<&'a Arc<Observed>, Stop> {
        let (action, is_drift) = match self.want(&object.key) {
            Some(live) if live.terminating => return Err(Stop::Wait(Wait::Cluster)),
            Some(live) if live.matches(object.fingerprint) => return Ok(live),
            // Fission would go on running the old code of an edited Package, so it is made afresh.
            Some(live)
                if object.key.kind == Kind::Package && live.owned_fields()["spec"] != object.owned_fields()["spec"] =>
            {
                (Action::Delete(live.clone()), true)
            }
            Some(live) => (Action::Update(written(object), live.clone()), live.applied == Some(object.fingerprint)),
            None => (Action::Create(written(object)), self.is_missed(&object.key, behalf)),
        };
        Err(self.step(action, behalf, is_drift))
    }

    /// In an adopted namespace, a secret or config that was made by hand has the name that the code reads it by.
    pub(super) fn ensure_or_take_over(&mut self, object: &DesiredObject, behalf: Behalf<'_>) -> Result<(), Stop> {
        let (key, observed) = (&object.key, self.observed);
        let is_foreign = observed.guardrails.may_adopt && observed.inventory.get(key).is_none();
        let rejection =
            observed.rejections.get(key).filter(|it| is_foreign && it.fingerprint == Some(object.fingerprint));
        let hint = "`fission-gitops approve` replaces its contents with those from git";
        let cause = || Cause::new(CauseKind::Namespace, format!("{key} was made by hand"), hint);
        let left_alone = match rejection.map(|it| it.kind) {
            // Any write, even of a label, makes Fission kill the pods of the old functions that read it.
            Some(RejectionKind::Twin) => Some(Ok(())),
            Some(RejectionKind::Taken) => self.approved(Digest::of(&("take over", key)), cause).err().map(Err),
            _ => return self.ensure(object, behalf).map(drop),
        };
        if let Some(outcome) = left_alone {
            // No watch shows it, so only trying again now and then tells if it was changed or deleted.
            drop(self.ensure(object, behalf));
            return outcome;
        }
        if self.planned.insert(key.clone()) {
            let (action, function) = (Action::TakeOver(object.clone()), behalf.function.cloned());
            self.plan.steps.push(Step { action, purpose: behalf.purpose, function });
        }
        Err(Stop::Wait(Wait::Cluster))
    }

    /// Whether an object that is not there should have been.
    pub(super) fn is_missed(&self, key: &Key, behalf: Behalf<'_>) -> bool {
        behalf.purpose == Purpose::Repair || self.observed.vanished.contains(key)
    }

    /// Plans `action` unless it was rejected a moment ago, and says what that means for whoever needs it.
    pub(super) fn step(&mut self, action: Action, behalf: Behalf<'_>, is_drift: bool) -> Stop {
        let key = action.key();
        let fingerprint: Option<Digest> = action.object().map(|object| object.fingerprint);
        let rejection = self.observed.rejections.get(key).filter(|it| it.fingerprint == fingerprint);
        if let Some(rejection) = rejection.filter(|rejection| self.is_before(rejection.retry_at)) {
            let (message, hint) = match rejection.kind {
                RejectionKind::Passing => return Stop::Wait(Wait::Retry(rejection.message.clone())),
                RejectionKind::Taken | RejectionKind::Twin => {
                    (format!("{key} exists, and someone else made it"), "use another name, or have it removed")
                }
                RejectionKind::Refused => {
                    (rejection.message.clone(), "an admin can look into it with `fission-gitops doctor`")
                }
            };
            return Stop::fail(Cause::new(CauseKind::Rejected, message, hint));
        }
        if self.planned.insert(key.clone()) {
            let purpose = match behalf.purpose {
                _ if is_drift => Purpose::Repair,
                Purpose::Repair => Purpose::Deploy,
                asked => asked,
            };
            self.plan.steps.push(Step { action, purpose, function: behalf.function.cloned() });
        }
        Stop::Wait(Wait::Cluster)
    }

    /// Asks for `job`, and goes on once it is done.
    pub(super) fn job(&mut self, job: Job, wait: Wait) -> Result<(), Stop> {
        let state = self.observed.jobs.get(&job.key());
        self.plan.jobs.push(job);
        match state {
            Some(JobState::Done) => Ok(()),
            Some(JobState::Failed(fault)) => Err(Stop::Fail(fault.clone())),
            Some(JobState::Running) | None => Err(Stop::Wait(wait)),
        }
    }
}

/// The worst of several outcomes: a failure before a wait.
pub(super) fn worst(outcomes: impl IntoIterator<Item = Result<(), Stop>>) -> Result<(), Stop> {
    let rank = |stop: &Stop| match stop {
        Stop::Wait(Wait::Retry(_)) => 1,
        Stop::Wait(_) => 0,
        Stop::Block(..) | Stop::Fail(_) => 2,
    };
    outcomes.into_iter().filter_map(Result::err).max_by_key(rank).map_or(Ok(()), Err)
}
