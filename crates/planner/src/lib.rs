//! Deciding. Everything here is a pure function of what is wanted, what is observed, and the time.
//!
//! A plan holds only the steps whose preconditions are already observed. Carrying them out changes the
//! observations, and the next plan goes further, until one is empty. A crash at any point therefore needs no
//! recovery of its own.

mod activity;
mod admission;
pub mod api;
mod budget;
pub mod capabilities;
mod cause;
mod compact;
pub mod diagnose;
mod ensure;
mod event;
mod expiry;
pub mod forecast;
mod function;
mod guardrails;
mod inventory;
pub mod json;
mod observed;
pub mod operation;
mod origin;
pub mod previews;
mod prune;
mod record;
mod release;
mod removal;
pub mod render;
mod resolve;
mod routes;
mod sharded;
#[cfg(test)]
mod simulation;
mod status;
mod step;
mod verdict;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

pub use activity::Activity;
pub use admission::Share;
pub use cause::{Cause, CauseKind, Fault};
pub use compact::Compact;
pub use event::{Event, Happening, ManualStep, ObjectChange, Verb};
pub use expiry::{Expiry, Rule};
pub use inventory::Inventory;
use jiff::Timestamp;
pub use observed::{Build, Claim, Condition, Detail, Observed, QuotaUse, pointed_at};
pub use origin::Origin;
pub use record::{Change, Changes, Failure, Head, Manual, Pin, Record, Records, Served, Suspension};
pub use resolve::{Absent, Commit, Desired, Intent, Intents, Keep, Resolved, Signature, Snapshot, resolve};
use status::Stop;
pub use status::{State, Status, Wait};
pub use step::{Action, Job, JobKey, JobState, Purpose, Rejection, RejectionKind, Step};
pub use verdict::{Aspect, FunctionChange, Trouble, Verdict};

use crate::{
    capabilities::Capabilities,
    render::{Key, Kind, Renderer, guardrails::Guardrails},
};
use model::{digest::Digest, names::FunctionName, platform::Reaper};

/// All that is known about one target besides its source.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub renderer: &'a Renderer,
    pub guardrails: &'a Guardrails,
    pub capabilities: &'a Capabilities,
    pub inventory: &'a Inventory,
    pub records: &'a Records,
    pub jobs: &'a HashMap<JobKey, JobState>,
    pub rejections: &'a HashMap<Key, Rejection>,
    /// Objects that someone else was seen to delete.
    pub vanished: &'a HashSet<Key>,
    pub rollout: Rollout,
    pub reaper: &'a Reaper,
    pub activity: &'a Activity,
    /// Since when some function has been waiting.
    pub unsettled_since: Option<Timestamp>,
}

/// Whether this target may take up a change that the platform caused, such as a new runtime image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rollout {
    Go,
    Wait,
    /// It has failed in too many functions.
    Stopped,
}

/// How far a target is with changes that the platform caused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RolloutProgress {
    pub pending: usize,
    pub failed: usize,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Never in the same plan as steps, so a record never runs ahead of the cluster, nor a deletion of its record.
    pub records: Changes,
    /// What the changes to the records mean.
    pub events: Vec<Event>,
    pub jobs: Vec<Job>,
    /// In order of name.
    pub states: Vec<(FunctionName, Status)>,
    /// What stands in the way of the whole namespace.
    pub blocked: Option<(Cause, Option<Digest>)>,
    /// The guardrails are in place, and Fission serves the namespace.
    pub is_ready: bool,
    /// Some wait has gone on so long that it is reported as a failure.
    pub is_overdue: bool,
    pub rollout: RolloutProgress,
    pub wake_at: Option<Timestamp>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.records.is_empty()
    }
}

pub fn plan(intents: Intents, observed: &Inputs<'_>, now: Timestamp) -> Plan {
    let mut planner = Planner {
        observed,
        now,
        plan: Plan { states: Vec::with_capacity(intents.functions.len()), ..Plan::default() },
        wanted: foldhash::HashSetExt::with_capacity(4 * intents.functions.len()),
        planned: HashSet::new(),
        spared: BTreeMap::new(),
        approvals: intents.approvals,
        budget: budget::Budget::default(),
        gate: Ok(()),
    };
    planner.gate = planner.guardrails();
    planner.plan.is_ready = planner.gate.is_ok();
    if let Err(Stop::Block(_, cause, approval)) = &planner.gate {
        planner.plan.blocked = Some((Cause::clone(cause), *approval));
    }
    planner.measure_budget(&intents.functions, intents.may_prune);
    for (name, function) in intents.functions {
        let outlook = intents.outlooks.get(&name).copied();
        planner.function(name, function, outlook);
    }
    planner.update_head(intents.may_prune, intents.has_ended);
    if !planner.plan.steps.is_empty() {
        (planner.plan.records, planner.plan.events) = Default::default();
    } else if planner.plan.records.is_empty() && intents.may_prune {
        planner.prune();
    }
    planner.plan
}

struct Planner<'a> {
    observed: &'a Inputs<'a>,
    now: Timestamp,
    plan: Plan,
    /// The objects that must not be pruned, by address, which is much cheaper to hash than a key.
    wanted: foldhash::HashSet<*const Observed>,
    /// The objects that already have a step.
    planned: HashSet<Key>,
    spared: BTreeMap<FunctionName, prune::Spare>,
    approvals: BTreeSet<Digest>,
    budget: budget::Budget,
    /// Whether the namespace is ready for new releases.
    gate: Result<(), Stop>,
}

impl Planner<'_> {
    fn is_running(&self) -> bool {
        self.observed.capabilities.running.is_some()
    }

    fn wake_at(&mut self, time: Timestamp) {
        self.plan.wake_at = Some(self.plan.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// Whether `time` is still to come. If so, there will be a pass then.
    fn is_before(&mut self, time: Timestamp) -> bool {
        let is_before = self.now < time;
        if is_before {
            self.wake_at(time);
        }
        is_before
    }

    /// Holds for `cause` unless `subject` has been approved.
    fn approved(&mut self, subject: Digest, cause: impl FnOnce() -> Cause) -> Result<(), Stop> {
        self.approvals.insert(subject);
        if self.observed.records.head.approvals.contains(&subject) {
            Ok(())
        } else {
            Err(Stop::held(cause(), Some(subject)))
        }
    }

    fn update_head(&mut self, is_source_known: bool, has_ended: bool) {
        let before = &self.observed.records.head;
        let mut head = before.clone();
        if has_ended || head.suspension.as_ref().and_then(|it| it.until).is_some_and(|until| !self.is_before(until)) {
            head.suspension = None;
        }
        // An approval must not outlive its occasion and let the same thing through a second time.
        if is_source_known && self.plan.states.iter().all(|(_, status)| status.state.is_settled()) {
            head.approvals.retain(|subject| self.approvals.contains(subject));
        }
        self.plan.records.head = (head != *before).then_some(head);
    }
}

/// Whether an object shows that its function has been deployed.
fn is_deployed(live: &Arc<Observed>) -> bool {
    live.is_ours && !live.terminating && (live.key.kind == Kind::Function || live.key.kind.is_trigger())
}
