//! What the program does around the planner, for one target.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    cluster::Cluster,
    invariants::{Checked, settled},
    ledger::Ledger,
    repo::Repo,
    stage::{Setup, Stage},
};
use crate::{
    Cause, Desired, Inputs, Inventory, Job, JobKey, JobState, Plan, Records, Rejection, RejectionKind, Rollout, Served,
    Snapshot, Status, Step, plan, render::Key, resolve,
};
use model::{digest::Digest, names::FunctionName, platform::TargetSpec, values::Span};

#[derive(Clone)]
pub struct Controller {
    pub setup: Arc<Setup>,
    pub repo: Repo,
    /// `None` for a preview that is not open.
    pub tip: Option<Arc<Snapshot>>,
    pub git_is_down: bool,
    pub rollout: Rollout,
    pub records: Records,
    pub ledger: Ledger,
    /// When a trigger was last taken away from each Function.
    pub last_called: HashMap<Key, Timestamp>,
    pub memory: Memory,
}

/// What a crash loses.
#[derive(Clone, Default)]
pub struct Memory {
    pub last_read: Option<Arc<Snapshot>>,
    pub running: BTreeMap<JobKey, Job>,
    pub jobs: HashMap<JobKey, JobState>,
    rejections: HashMap<Key, Rejection>,
    unsettled_since: Option<Timestamp>,
    pub states: Vec<(FunctionName, Status)>,
    pub blocked: Option<(Cause, Option<Digest>)>,
    pub wake_at: Option<Timestamp>,
}

impl Controller {
    pub fn new(setup: Arc<Setup>) -> Self {
        Self {
            setup,
            repo: Repo::default(),
            tip: None,
            git_is_down: false,
            rollout: Rollout::Go,
            records: Records::default(),
            ledger: Ledger::default(),
            last_called: HashMap::new(),
            memory: Memory::default(),
        }
    }

    pub fn target(&self) -> &TargetSpec {
        &self.setup.renderer.target
    }

    pub fn name(&self) -> String {
        format!("{}/{}", self.target().tenant, self.target().id)
    }

    pub fn serving(&self, name: &FunctionName) -> Option<&Served> {
        self.records.functions.get(name)?.serving()
    }

    /// The folders whose manifests declare `name`. A preview that has ended has none.
    pub fn folders_of(&self, name: &FunctionName) -> impl Iterator<Item = &'static str> {
        self.repo.folders_of(name.as_str()).filter(|_| self.tip.is_some())
    }

    pub fn is_in_error(&self, folder: &str) -> bool {
        self.tip.is_some() && self.repo.is_in_error(folder, &self.setup.terms)
    }

    /// A clash of names puts every readable manifest in error. One that is not YAML cannot be seen to clash.
    pub fn has_error_for(&self, name: &FunctionName) -> bool {
        self.folders_of(name).next().is_some() && self.folders_of(name).all(|folder| self.is_in_error(folder))
    }

    pub fn plan(&mut self, cluster: &Cluster, view: &Inventory, production: Option<&Records>, stage: &Stage) -> Plan {
        let memory = &mut self.memory;
        if !self.git_is_down && memory.last_read.as_ref().map(Arc::as_ptr) != self.tip.as_ref().map(Arc::as_ptr) {
            (memory.last_read, memory.unsettled_since) = (self.tip.clone(), None);
        }
        let wanted = match memory.last_read.as_deref() {
            last if self.git_is_down => Desired::Unknown(last),
            last => last.map_or(Desired::Nothing, Desired::Current),
        };
        let observed = Inputs {
            inventory: view,
            records: &self.records,
            production,
            rollout: self.rollout,
            reaper: &stage.reaper,
            jobs: &memory.jobs,
            rejections: &memory.rejections,
            unsettled_since: memory.unsettled_since,
            ..cluster.model.observed(&self.setup.renderer, &self.setup.guardrails, &stage.capabilities)
        };
        let mut plan = plan(resolve(wanted, &observed, cluster.now), &observed, cluster.now);

        memory.running = plan.jobs.iter().map(|job| (job.key(), job.clone())).collect();
        memory.jobs.retain(|key, _| memory.running.contains_key(key));
        memory
            .running
            .retain(|key, _| matches!(memory.jobs.entry(key.clone()).or_insert(JobState::Running), JobState::Running));
        if plan.is_empty() {
            (memory.states, memory.wake_at) = (std::mem::take(&mut plan.states), plan.wake_at);
            memory.blocked = plan.blocked.take();
            let is_waiting = plan.is_overdue || memory.states.iter().any(|(_, status)| status.is_waiting());
            memory.unsettled_since = is_waiting.then(|| memory.unsettled_since.unwrap_or(cluster.now));
        }
        plan
    }

    /// Writes to the ledger what it lacks. This runs only after a loss, so that it cannot hide a wrong event.
    pub fn audit(&mut self, view: &Inventory, now: Timestamp) -> Checked {
        if !self.ledger.is_behind {
            return Ok(());
        }
        let comparison = self.ledger.present.compare(self.target(), &self.records, view, now);
        self.ledger.catch_up(&comparison);
        settled::ledger_matches_the_records(self)
    }

    /// `None` if the write went through.
    pub fn note(&mut self, step: &Step, rejected: Option<RejectionKind>, now: Timestamp) {
        let (key, fingerprint) = (step.action.key(), step.action.object().map(|object| object.fingerprint));
        let Some(kind) = rejected else {
            let trigger = step.action.live().filter(|_| key.kind.is_trigger());
            self.last_called.extend(trigger.into_iter().flat_map(|it| it.callees()).map(|callee| (callee, now)));
            return drop(self.memory.rejections.remove(key));
        };
        let retry_at = Span::seconds(5).after(now);
        let rejection = Rejection { fingerprint, kind, message: "injected".to_owned(), attempts: 1, retry_at };
        self.memory.rejections.insert(key.clone(), rejection);
    }
}
