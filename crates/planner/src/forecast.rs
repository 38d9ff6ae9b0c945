//! What reconciling a target would do if every step and job went well. This is what `diff` shows.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Action, Activity, Cause, CauseKind, Desired, Impact, Inputs, Inventory, Job, JobKey, JobState, ObjectChange,
    Observed, Plan, Purpose, Records, Rejection, Rollout, State, Status, Step, Verb, plan, resolve,
};
use crate::{
    capabilities::Capabilities,
    render::{
        DesiredObject, Key, Kind, Renderer,
        archive::{self, Archive},
        guardrails::Guardrails,
        labels::Part,
        owned_fields,
    },
};
use model::{
    names::{FunctionName, Namespace},
    platform::Reaper,
};

/// A deploy takes about ten rounds; this only guards against a planner that never stops.
const MAX_ROUNDS: usize = 64;

#[derive(Debug, Default)]
pub struct Forecast {
    /// With the function that each is for, in the order of creation.
    pub changes: Vec<(Option<FunctionName>, ObjectChange)>,
    /// How each function would end up. Those that would be running are `applied`.
    pub states: Vec<(FunctionName, Status)>,
    /// What would stand in the way of the whole namespace.
    pub blocked: Option<Cause>,
    pub impact: Impact,
}

/// A cluster in memory, in which every write succeeds.
#[derive(Debug, Default, Clone)]
pub struct Model {
    pub inventory: Inventory,
    pub records: Records,
    pub jobs: HashMap<JobKey, JobState>,
    pub rejections: HashMap<Key, Rejection>,
    pub stages: Vec<crate::StageRecords>,
    reaper: Reaper,
    activity: Activity,
    vanished: HashSet<Key>,
    writes: u64,
}

impl Model {
    /// A copy of what is observed, as far as the target's plans can look at it.
    pub fn of(observed: &Inputs<'_>) -> Self {
        let mut model = Self { records: observed.records.clone(), jobs: observed.jobs.clone(), ..Self::default() };
        (model.reaper, model.activity) = (observed.reaper.clone(), observed.activity.clone());
        model.stages = observed.stages.to_vec();
        let owner = observed.renderer.owner();
        let is_relevant = |live: &&Arc<Observed>| {
            let is_anothers = live.owner.as_ref().is_some_and(|it| {
                it.tenant != owner.tenant || (matches!(it.part, Part::Target(_)) && it.part != owner.part)
            });
            !is_anothers || matches!(live.key.kind, Kind::HTTPTrigger | Kind::Namespace)
        };
        observed.inventory.all().filter(is_relevant).for_each(|live| drop(model.inventory.insert(live.clone())));
        model
    }

    pub fn observed<'a>(
        &'a self,
        renderer: &'a Renderer,
        guardrails: &'a Guardrails,
        capabilities: &'a Capabilities,
    ) -> Inputs<'a> {
        let Self { inventory, records, jobs, rejections, vanished, reaper, activity, .. } = self;
        let (rollout, unsettled_since) = (Rollout::Go, None);
        Inputs {
            renderer,
            guardrails,
            capabilities,
            inventory,
            records,
            production: None,
            stages: &self.stages,
            jobs,
            rejections,
            vanished,
            rollout,
            reaper,
            activity,
            unsettled_since,
        }
    }

    pub fn apply(&mut self, action: &Action, installation: &Namespace, now: Timestamp) {
        match action {
            Action::Delete(live) => drop(self.inventory.remove(&live.key)),
            Action::Create(object) | Action::Pack(object, _) | Action::Update(object, _) => {
                self.put(object.key.kind, body_of(object), installation, now);
            }
        }
    }

    pub fn put(&mut self, kind: Kind, mut body: Value, installation: &Namespace, now: Timestamp) {
        self.writes += 1;
        body["metadata"]["uid"] = json!(format!("model-{}", self.writes));
        let mut live = Observed { created: now, ..Observed::parse(kind, installation, body) };
        if let Some(earlier) = self.inventory.get(&live.key) {
            (live.uid, live.created) = (earlier.uid.clone(), earlier.created);
        }
        self.inventory.insert(Arc::new(live));
    }

    pub fn forecast(
        mut self,
        wanted: Desired<'_>,
        renderer: &Renderer,
        guardrails: &Guardrails,
        capabilities: &Capabilities,
        now: Timestamp,
    ) -> Forecast {
        // What Fission supports is judged as it is; building and starting are skipped.
        let instant = Capabilities { running: None, ..capabilities.clone() };
        let (mut steps, mut last) = (BTreeMap::<Key, Step>::new(), Plan::default());
        let mut held = None;
        let serving = self.records.functions.iter().filter(|(_, record)| record.serving().is_some());
        let serving = serving.map(|(name, _)| name.clone()).collect();
        for _ in 0..MAX_ROUNDS {
            let intents = resolve(wanted, &self.observed(renderer, guardrails, capabilities), now);
            last = plan(intents, &self.observed(renderer, guardrails, &instant), now);
            for job in last.jobs.drain(..) {
                let is_new = |step: &Step| last.steps.iter().all(|other| other.action.key() != step.action.key());
                let step = write_of(job, renderer).filter(is_new);
                last.steps.extend(step);
            }
            if last.is_empty() {
                // Whoever is asked for an approval has to see what would follow.
                let Some((_, Some(approval))) = last.blocked.as_ref().filter(|_| held.is_none()) else { break };
                self.records.head.approvals.insert(*approval);
                held = Some(std::mem::take(&mut last));
            }
            self.records.apply(std::mem::take(&mut last.records));
            for step in last.steps.drain(..) {
                self.apply(&step.action, &renderer.installation, now);
                steps.entry(step.action.key().clone()).or_insert(step);
            }
        }
        let is_pin = |step: &Step| {
            step.action.key().kind == Kind::Package
                && step.action.key().namespace.as_ref() != Some(&renderer.target.namespace)
        };
        let last = held.unwrap_or(last);
        let cut = last.blocked.as_ref().filter(|(cause, hold)| cause.kind == CauseKind::Quota && hold.is_some());
        let invalid = last.states.iter().filter(|(_, it)| it.state == State::Invalid && it.serving().is_some());
        let mut impact = Impact {
            over_quota: cut.map(|(cause, _)| cause.message.clone()),
            invalid: invalid.map(|(name, _)| name.clone()).collect(),
            restarts_fission: guardrails.manages_fission && capabilities.must_restart_for(&guardrails.name),
            ..Impact::default()
        };
        steps.values().for_each(|step| impact.add(step, &renderer.target, &capabilities.network, &serving));
        let changes = steps.into_values().filter(|step| !is_pin(step)).filter_map(|step| {
            let mut change = step.change();
            match (change.verb, self.inventory.get(&change.object).is_some()) {
                (Verb::Create, false) => return None,
                (Verb::Delete, true) => change.verb = Verb::Update,
                _ => {}
            }
            Some((step.function, change))
        });
        let blocked = last.blocked.map(|(cause, _)| cause);
        Forecast { changes: changes.collect(), states: last.states, blocked, impact }
    }
}

/// The write with which `job` would end, if it makes an object.
fn write_of(job: Job, renderer: &Renderer) -> Option<Step> {
    let (function, action) = match job {
        Job::Upload(crate::Upload { object, package, .. }) => {
            (Some(package.function.clone()), Action::Pack(object, package))
        }
        Job::Restore(data) => (None, Action::Create(renderer.data_stand_in(data)?)),
        Job::Survey(_)
        | Job::Enroll(_)
        | Job::AwaitBuilder(_)
        | Job::AwaitConnector(_)
        | Job::Start(..)
        | Job::Check(..)
        | Job::Trial(..) => {
            return None;
        }
    };
    Some(Step { action, purpose: Purpose::Deploy, function })
}

/// The object as it would be sent, with a stand-in for its archive.
pub fn body_of(object: &DesiredObject) -> Value {
    let is_packed = object.key.kind == Kind::Package && object.json().contains(owned_fields::AS_PACKED);
    if is_packed { archive::fill(object, Archive::Literal(vec![0])) } else { object.body() }
}
