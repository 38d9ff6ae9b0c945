//! What must hold of each plan as a whole.

use model::names::FunctionName;

use super::{Checked, Invariant};
use crate::{Action, Job, Plan, Record, Served, Step, simulation::controller::Controller};

/// Of Fission's five build workers, which all tenants share.
const FAIR_BUILDS: usize = 2;

pub fn is_sound(plan: &Plan, controller: &Controller) -> Checked {
    for (name, next) in &plan.records.functions {
        let next = next.as_deref();
        if let Some(served) = controller.serving(name).filter(|_| next.and_then(Record::serving).is_none()) {
            may_end(name, served, next.is_some_and(Record::is_expired), controller)?;
        }
    }
    let is_build = |step: &&Step| matches!(&step.action, Action::Pack(_, package) if package.artifact.build.is_some());
    match plan.steps.iter().filter(is_build).count() {
        0..=FAIR_BUILDS => Ok(()),
        builds => Invariant::Isolated.broken(format!("{builds} builds begin at once")),
    }
}

fn may_end(name: &FunctionName, served: &Served, expires: bool, controller: &Controller) -> Checked {
    if controller.git_is_down {
        return Invariant::UnknownIsNotEmpty.broken(format!("{name} ends while git cannot be read"));
    }
    // The manifest that it came from may have been given another name, with an error.
    let is_renamed_in_error = !expires && controller.is_in_error(served.revision.file.parent().as_str());
    if controller.has_error_for(name) || is_renamed_in_error {
        return Invariant::ErrorsRemoveNothing.broken(format!("{name} ends while its manifest is in error"));
    }
    if !expires && controller.tip.is_some() && controller.repo.is_partly_unreadable() {
        return Invariant::UnknownIsNotEmpty.broken(format!("{name} is removed on a partial read"));
    }
    Ok(())
}

/// For a plan made by a program that has just started, after all had settled.
pub fn is_idle(plan: &Plan, router_is_down: bool) -> Checked {
    // New routes for a serving release cannot move while the router is down, and their checks are then run again.
    if router_is_down && plan.jobs.iter().any(|job| matches!(job, Job::Check(..))) {
        return Ok(());
    }
    // A step of a rollout cannot end while the router is down.
    if plan.is_empty() && plan.jobs.iter().all(|job| matches!(job, Job::Trial(..))) {
        return Ok(());
    }
    let jobs: Vec<_> = plan.jobs.iter().map(|job| job.key()).collect();
    let (steps, records) = (plan.steps.iter().map(|step| step.action.key()), plan.records.functions.keys());
    Invariant::Idempotent.broken(format!("a second sync has {:?}, {records:?} and {jobs:?}", Vec::from_iter(steps)))
}
