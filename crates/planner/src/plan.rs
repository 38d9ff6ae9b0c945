//! Puts the plans for a target's guardrails and for each of its functions together.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use model::{digest::Digest, names::FunctionName, release::DataKind};

use crate::{
    Cause, Changes, Event, Head, Inputs, Intents, Job, RolloutProgress, Status, Step,
    budget::Budget,
    drain,
    function::plan_function,
    guardrails::plan_guardrails,
    host::Host,
    needs::{Needed, Needs, Spare},
    prune::Pruning,
    quota::Fit,
    render::{Key, Kind},
    status::Stop,
    steps::{Effects, Steps},
};

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Empty if there are steps, so that a record never runs ahead of the cluster, nor a deletion ahead of its record.
    pub records: Changes,
    /// What the changes to the records mean.
    pub events: Vec<Event>,
    pub jobs: Vec<Job>,
    /// In order of name.
    pub states: Vec<(FunctionName, Status)>,
    /// What stands in the way of the whole namespace, and the hold that an approval would end.
    pub blocked: Option<(Cause, Option<Digest>)>,
    /// The guardrails are in place, and Fission serves the namespace.
    pub is_ready: bool,
    /// Some wait has gone on so long that it is reported as a failure.
    pub is_overdue: bool,
    pub rollout: RolloutProgress,
    /// When planning again could give another result, even if nothing else changes.
    pub wake_at: Option<Timestamp>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.records.is_empty()
    }

    /// Whether it would create a Secret.
    pub fn lacks_a_secret(&self) -> bool {
        self.steps.iter().any(|step| step.action.key().kind == Kind::Secret && step.action.live().is_none())
            || self.jobs.iter().any(|job| matches!(job, Job::Restore(data) if data.kind == DataKind::Secret))
    }
}

/// A plan that is being put together from its parts.
#[derive(Default)]
struct Parts {
    plan: Plan,
    /// The objects that have a step. Functions that share an object each ask for it.
    written: HashSet<Key>,
    holds: BTreeSet<Digest>,
}

impl Parts {
    fn add(&mut self, Effects { steps, jobs, holds, wake_at }: Effects) {
        self.plan.steps.extend(steps.into_iter().filter(|step| self.written.insert(step.action.key().clone())));
        self.plan.jobs.extend(jobs);
        self.holds.extend(holds);
        self.plan.wake_at = self.plan.wake_at.into_iter().chain(wake_at).min();
    }
}

pub fn plan(mut intents: Intents, inputs: &Inputs<'_>, now: Timestamp) -> Plan {
    let mut parts = Parts { holds: std::mem::take(&mut intents.holds), ..Parts::default() };
    parts.plan.wake_at = intents.wake_at;
    let mut steps = Steps::new(inputs, now, None);
    let fit = Fit::of(&mut steps);
    let gate = plan_guardrails(&mut steps, &fit);
    let mut budget = Budget::measure(&intents, &mut steps);
    parts.add(steps.effects);
    parts.plan.is_ready = gate.is_ok();
    parts.plan.blocked = match &gate {
        Err(Stop::Block(blocked)) => Some((Cause::clone(&blocked.cause), blocked.approval)),
        _ => fit.into_report(),
    };

    let functions = std::mem::take(&mut intents.functions);
    let mut needs = Vec::with_capacity(functions.len());
    parts.plan.states.reserve(functions.len());
    for (name, function) in functions {
        let function = plan_function(&name, function, inputs, &gate, &mut budget, now);
        parts.add(function.effects);
        let plan = &mut parts.plan;
        plan.events.extend(function.event);
        plan.states.extend(function.status.map(|status| (name.clone(), status)));
        plan.is_overdue |= function.is_overdue;
        plan.rollout.pending += function.rollout.pending;
        plan.rollout.failed += function.rollout.failed;
        if let Some(record) = function.record {
            plan.records.set(name.clone(), record);
        }
        needs.push((name, function.needs));
    }

    let mut steps = Steps::new(inputs, now, None);
    let host = Host::of(&needs, inputs);
    if gate.is_ok()
        && let Err(Stop::Fail(fault)) = host.ensure(&mut steps)
    {
        parts.plan.blocked.get_or_insert((*fault.cause, None));
    }
    parts.add(std::mem::take(&mut steps.effects));
    parts.plan.records.head = next_head(&intents, &parts, &mut steps);
    // The needs are those of the stored records, so nothing is pruned while those are about to change.
    if parts.plan.is_empty() {
        let (mut needed, spared) = gather(&needs, &budget, &mut steps);
        host.keep(&mut needed, inputs);
        if steps.effects.steps.is_empty() {
            let is_allowed = intents.is_source_known && !intents.is_suspended;
            let mut withdrawn = Needed::default();
            inputs.records.functions.values().for_each(|record| withdrawn.add_withdrawn(record, &steps));
            Pruning { needed: &needed, withdrawn: &withdrawn, spared: &spared, states: &parts.plan.states, is_allowed }
                .plan(&mut steps);
        }
    }
    parts.add(steps.effects);

    let mut plan = parts.plan;
    if !plan.steps.is_empty() {
        plan.records = drain::missing(&plan.steps, inputs, now);
        plan.events.clear();
        if !plan.records.is_empty() {
            plan.steps.clear();
        }
    }
    plan
}

fn gather(
    needs: &[(FunctionName, Needs)],
    budget: &Budget,
    steps: &mut Steps<'_>,
) -> (Needed, HashMap<FunctionName, Spare>) {
    let mut needed = Needed::with_capacity(4 * needs.len());
    needs.iter().for_each(|(name, needs)| needed.add(name, needs, steps));
    budget.unstoppable.iter().for_each(|package| needed.insert(package));
    let spared = needs.iter().filter(|(_, needs)| needs.spare != Spare::Nothing);
    (needed, spared.map(|(name, needs)| (name.clone(), needs.spare)).collect())
}

/// The target's own record, if it changes.
fn next_head(intents: &Intents, parts: &Parts, steps: &mut Steps<'_>) -> Option<Head> {
    let inputs = steps.inputs;
    let mut head = inputs.records.head.clone();
    let has_run_out = head.suspension.as_ref().and_then(|it| it.until).is_some_and(|until| !steps.is_before(until));
    if has_run_out || intents.has_ended {
        head.suspension = None;
    }
    // An approval must not outlive its hold, and let the same thing through a second time.
    if intents.is_source_known && parts.plan.states.iter().all(|(_, status)| status.state.is_settled()) {
        head.approvals.retain(|hold| parts.holds.contains(hold));
    }
    (head != inputs.records.head).then_some(head)
}
