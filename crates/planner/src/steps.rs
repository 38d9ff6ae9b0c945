//! Collects the writes and jobs that would get objects to where they should be.

use std::sync::Arc;

use jiff::Timestamp;
use model::{digest::Digest, names::FunctionName};

use crate::{
    Action, Cause, CauseKind, Inputs, Job, JobState, Observed, Purpose, RejectionKind, Step, Wait,
    render::{DesiredObject, Key, Kind},
    status::{Blocked, Stop},
};

/// What one part of a plan asks for.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub steps: Vec<Step>,
    pub jobs: Vec<Job>,
    /// The holds that it depends on, approved or not.
    pub holds: Vec<Digest>,
    /// When planning it again could give another result, even if nothing else changes.
    pub wake_at: Option<Timestamp>,
}

/// Builds the [`Effects`] of one function, or of something that belongs to none.
pub(crate) struct Steps<'a> {
    pub inputs: &'a Inputs<'a>,
    pub now: Timestamp,
    function: Option<FunctionName>,
    pub effects: Effects,
}

impl<'a> Steps<'a> {
    pub fn new(inputs: &'a Inputs<'a>, now: Timestamp, function: Option<FunctionName>) -> Self {
        Self { inputs, now, function, effects: Effects::default() }
    }

    /// Whether `time` is still to come. If so, the target is planned again then.
    pub fn is_before(&mut self, time: Timestamp) -> bool {
        let is_before = self.now < time;
        if is_before {
            self.effects.wake_at = Some(self.effects.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        is_before
    }

    /// Stops for `cause` unless `hold` has been approved.
    pub fn require_approval(&mut self, hold: Digest, cause: impl FnOnce() -> Cause) -> Result<(), Stop> {
        self.effects.holds.push(hold);
        if self.inputs.records.head.approvals.contains(&hold) { Ok(()) } else { Err(Stop::held(cause(), Some(hold))) }
    }

    /// The object in the cluster, if it is as desired. Otherwise this plans the write that would make it so.
    pub fn ensure(&mut self, object: &DesiredObject, purpose: Purpose) -> Result<&'a Arc<Observed>, Stop> {
        self.ensure_as(object, purpose, DesiredObject::clone)
    }

    /// `written` may add what is written but not compared.
    pub fn ensure_as(
        &mut self,
        object: &DesiredObject,
        purpose: Purpose,
        written: impl FnOnce(&DesiredObject) -> DesiredObject,
    ) -> Result<&'a Arc<Observed>, Stop> {
        let Some(live) = self.inputs.inventory.get(&object.key) else {
            return Err(self.create(Action::Create(written(object)), purpose));
        };
        if live.terminating {
            return Err(Stop::Wait(Wait::Cluster));
        }
        if live.matches(object.fingerprint) {
            return Ok(live);
        }
        // Fission would go on running the old code of an edited Package, and a release's data is immutable.
        let is_immutable = matches!(object.key.kind, Kind::Package | Kind::Secret | Kind::ConfigMap);
        if is_immutable && purpose != Purpose::Guardrail && live.has_other_contents_than(object) {
            return Err(self.write(Action::Delete(live.clone()), Purpose::Repair));
        }
        // If this is what was last written, someone else has edited the object. Otherwise the desired spec changed.
        let purpose = if live.applied == Some(object.fingerprint) { Purpose::Repair } else { purpose.without_drift() };
        Err(self.write(Action::Update(written(object), live.clone()), purpose))
    }

    /// Plans an `action` that makes a missing object.
    pub fn create(&mut self, action: Action, purpose: Purpose) -> Stop {
        let has_vanished = self.inputs.vanished.contains(action.key());
        self.write(action, if has_vanished { Purpose::Repair } else { purpose })
    }

    /// Plans `action` unless it was rejected a moment ago, and says what that means for whoever needs it.
    pub fn write(&mut self, action: Action, purpose: Purpose) -> Stop {
        let key = action.key();
        let fingerprint = action.object().map(|object| object.fingerprint);
        let rejection = self.inputs.rejections.get(key).filter(|rejection| match rejection.kind {
            RejectionKind::Contested => purpose == Purpose::Repair,
            _ => rejection.fingerprint == fingerprint,
        });
        if let Some(rejection) = rejection.filter(|rejection| self.is_before(rejection.retry_at)) {
            return rejected(key, rejection.kind, &rejection.message);
        }
        self.effects.steps.push(Step { action, purpose, function: self.function.clone() });
        Stop::Wait(Wait::Cluster)
    }

    /// Plans to delete an object that nothing needs, in the name of the function that it belonged to.
    pub fn prune(&mut self, live: &Arc<Observed>) -> Stop {
        let planner = std::mem::replace(&mut self.function, live.function.clone());
        let stop = self.write(Action::Delete(live.clone()), Purpose::Prune);
        self.function = planner;
        stop
    }

    /// Asks for `job`, and goes on once it is done.
    pub fn job(&mut self, job: Job, wait: Wait) -> Result<(), Stop> {
        let state = self.inputs.jobs.get(&job.key());
        self.effects.jobs.push(job);
        match state {
            Some(JobState::Done) => Ok(()),
            Some(JobState::Failed(fault)) => Err(Stop::Fail(fault.clone())),
            Some(JobState::Running) | None => Err(Stop::Wait(wait)),
        }
    }

    /// Where Fission's pruner cannot see the tenant, it deletes a Package's archives unless a placeholder Package in
    /// its default namespace names them. Returns that placeholder, if one is needed.
    pub fn pin_archives(&mut self, package: &Observed) -> Result<Option<&'a Arc<Observed>>, Stop> {
        let urls = package.archive_urls();
        let pin_namespace = self.inputs.capabilities.pin_namespace(&self.inputs.renderer.target.namespace);
        let Some(namespace) = pin_namespace.filter(|_| !urls.is_empty()) else {
            return Ok(None);
        };
        self.ensure(&self.inputs.renderer.archive_pin(namespace, &package.key, urls), Purpose::Deploy).map(Some)
    }
}

fn rejected(key: &Key, kind: RejectionKind, message: &str) -> Stop {
    match kind {
        RejectionKind::Passing => Stop::Wait(Wait::Retry(message.to_owned())),
        RejectionKind::Taken => {
            let message = format!("{key} exists, and someone else made it");
            Stop::fail(Cause::new(CauseKind::Rejected, message, "use another name, or have it removed"))
        }
        RejectionKind::Contested => {
            let hint = "have the other controller leave it alone; until then it is repaired less and less often";
            Stop::Block(Blocked::failed(Cause::new(CauseKind::Contested, message, hint)))
        }
        RejectionKind::Refused => Stop::fail(Cause { kind: CauseKind::Rejected, ..Cause::infrastructure(message) }),
    }
}
