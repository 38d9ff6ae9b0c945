//! What `sync::pass` does around the planner, for one target.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

use super::{cluster::Cluster, repo::Repo};
use crate::{
    Desired, Inputs, Job, JobKey, JobState, Plan, Records, Rejection, RejectionKind, Snapshot, Status, Step,
    capabilities::Capabilities,
    plan,
    render::{Key, Renderer, guardrails::Guardrails},
    resolve,
};
use model::{names::FunctionName, values::Span};

#[derive(Clone)]
pub struct Controller {
    pub renderer: Arc<Renderer>,
    pub guardrails: Arc<Guardrails>,
    pub repo: Repo,
    /// `None` for a preview that is not open.
    pub tip: Option<Arc<Snapshot>>,
    pub git_is_down: bool,
    pub records: Records,
    pub memory: Memory,
}

/// What a crash loses.
#[derive(Clone, Default)]
pub struct Memory {
    last_read: Option<Arc<Snapshot>>,
    pub running: BTreeMap<JobKey, Job>,
    pub jobs: HashMap<JobKey, JobState>,
    rejections: HashMap<Key, Rejection>,
    unsettled_since: Option<Timestamp>,
    pub states: Vec<(FunctionName, Status)>,
    pub wake_at: Option<Timestamp>,
}

impl Controller {
    pub fn name(&self) -> String {
        format!("{}/{}", self.renderer.target.tenant, self.renderer.target.id)
    }

    pub fn plan(&mut self, cluster: &Cluster, capabilities: &Capabilities) -> Plan {
        let memory = &mut self.memory;
        if !self.git_is_down && memory.last_read.as_ref().map(Arc::as_ptr) != self.tip.as_ref().map(Arc::as_ptr) {
            (memory.last_read, memory.unsettled_since) = (self.tip.clone(), None);
        }
        let wanted = match memory.last_read.as_deref() {
            last if self.git_is_down => Desired::Unknown(last),
            last => last.map_or(Desired::Nothing, Desired::Current),
        };
        let observed = Inputs {
            records: &self.records,
            jobs: &memory.jobs,
            rejections: &memory.rejections,
            unsettled_since: memory.unsettled_since,
            ..cluster.model.observed(&self.renderer, &self.guardrails, capabilities)
        };
        let mut plan = plan(resolve(wanted, &observed, cluster.now), &observed, cluster.now);

        memory.running = plan.jobs.iter().map(|job| (job.key(), job.clone())).collect();
        memory.jobs.retain(|key, _| memory.running.contains_key(key));
        memory
            .running
            .retain(|key, _| matches!(memory.jobs.entry(key.clone()).or_insert(JobState::Running), JobState::Running));
        if plan.is_empty() {
            (memory.states, memory.wake_at) = (std::mem::take(&mut plan.states), plan.wake_at);
            let is_waiting = plan.is_overdue || memory.states.iter().any(|(_, status)| !status.state.is_settled());
            memory.unsettled_since = is_waiting.then(|| memory.unsettled_since.unwrap_or(cluster.now));
        }
        plan
    }

    /// `None` if the write went through.
    pub fn note(&mut self, step: &Step, rejected: Option<RejectionKind>, now: Timestamp) {
        let (key, fingerprint) = (step.action.key(), step.action.object().map(|object| object.fingerprint));
        let Some(kind) = rejected else { return drop(self.memory.rejections.remove(key)) };
        let retry_at = Span::seconds(5).after(now);
        let rejection = Rejection { fingerprint, kind, message: "injected".to_owned(), attempts: 1, retry_at };
        self.memory.rejections.insert(key.clone(), rejection);
    }
}
