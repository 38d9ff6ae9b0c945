//! Watches a release that has just got all of its function's traffic, and goes back to the one before if it fails.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use model::{
    manifest::Strategy,
    names::{FunctionName, ObjectName},
    platform::TargetSpec,
    release::Revision,
};

use crate::{
    Candidate, Cause, CauseKind, Ending, Fault, Happening, Job, Record, Served, Trial, Wait, Watch,
    intent::{Intent, Reason, Resolved, Run},
    policy,
    status::Stop,
    transition::Transition,
    trial::shortest_watch,
};

/// The other releases that served before the one that serves and did not fail, newest first.
fn predecessors(record: &Record) -> impl Iterator<Item = &Served> {
    let serving = record.serving().map(|served| &served.revision.release.name);
    record.ways_back().filter(move |earlier| serving.is_some_and(|name| earlier.revision.release.name != *name))
}

/// What to go back to if the release that serves fails: the last other release, as the plan allows it today.
fn fallback(record: &Record, target: &TargetSpec) -> Option<Run> {
    let earlier = predecessors(record).next()?;
    let revision = policy::conform(&earlier.revision, target);
    (revision.release.name != record.serving()?.revision.release.name).then(|| Run {
        revision,
        commit: earlier.commit.clone(),
        reason: Reason::Fallback,
    })
}

/// The release that stays in the cluster for a watch, and until when. Calls that hang fill the quota with their pods,
/// and going back would then wait for one.
pub(crate) fn standby(record: &Record) -> Option<(&ObjectName, Timestamp)> {
    let served = record.serving().filter(|_| record.watch != Watch::None)?;
    Some((&predecessors(record).next()?.revision.release.name, shortest_watch(&served.revision).after(served.since)))
}

/// The releases to compare with, back to the last trusted one. An unproved one alone could excuse any failure.
fn baseline(record: &Record) -> BTreeSet<ObjectName> {
    let unproved = predecessors(record).take_while(|earlier| earlier.ending != Ending::Trusted).count();
    predecessors(record).take(unproved + 1).map(|earlier| earlier.revision.release.name.clone()).collect()
}

/// Sends each function whose release has failed its watch back, ahead of any newer commit, which may take long to build.
pub(crate) fn take_back(functions: &mut BTreeMap<FunctionName, Resolved>, target: &TargetSpec, now: Timestamp) {
    let failed = functions.iter().filter_map(|(name, function)| {
        let record = function.record.as_deref().filter(|record| matches!(record.watch, Watch::Failed { .. }))?;
        let is_decided = matches!(function.intent, Intent::Absent(_))
            || function.run().is_some_and(|run| run.reason == Reason::Rollback);
        let run = fallback(record, target).filter(|_| !is_decided)?;
        let is_blocked = record.attempt(Reason::Fallback).is_some_and(|failed| failed.blocks(&run.revision, now));
        (!is_blocked && !has_lost_a_route(name, &run.revision, functions)).then(|| (name.clone(), run))
    });
    for (name, run) in failed.collect::<Vec<_>>() {
        functions.entry(name).and_modify(|function| function.intent = Intent::Run(run));
    }
}

fn has_lost_a_route(name: &FunctionName, revision: &Revision, functions: &BTreeMap<FunctionName, Resolved>) -> bool {
    let own: Vec<_> = policy::claims(revision).collect();
    let others = functions.iter().filter(|(other, _)| *other != name).map(|(_, function)| function);
    let mut revisions =
        others.flat_map(|it| it.serving().map(|served| &served.revision).into_iter().chain(it.candidate()));
    revisions.any(|other: &Arc<Revision>| policy::claims(other).any(|claim| own.contains(&claim)))
}

impl Transition<'_, '_> {
    /// The state of the watch once `run`'s revision has replaced the one that serves, which `self.next` must show.
    pub fn watch_after(&self, run: &Run) -> Watch {
        let target = &self.deployer.steps.inputs.renderer.target;
        let is_watched = match run.reason {
            Reason::Fallback => self.before.ending_of(&run.revision) == Ending::Unproved,
            _ => self.strategy(run) != Strategy::Immediate,
        };
        match self.before.serving() {
            _ if !is_watched => Watch::None,
            // Other triggers or checks make no new release, so its watch continues unchanged.
            Some(served) if served.revision.release.name == run.revision.release.name => self.before.watch.clone(),
            Some(_) if fallback(&self.next, target).is_some() => Watch::Open,
            _ => Watch::None,
        }
    }

    /// Follows an open watch, and records how it ends.
    pub fn plan_watch(&mut self) {
        let steps = &mut self.deployer.steps;
        let Some(served) = self.before.serving().filter(|_| self.before.watch == Watch::Open) else { return };
        // This plan may have recorded a deploy or a failure already.
        if self.event.is_some() || !steps.inputs.is_running() {
            return;
        }
        let is_waived = self
            .function
            .definition()
            .is_some_and(|it| it.revision.id == served.revision.id && it.rollout == Strategy::Immediate);
        if is_waived || self.function.is_suspended() || fallback(self.before, &steps.inputs.renderer.target).is_none() {
            self.next.to_mut().watch = Watch::None;
            return;
        }
        let Some(function) = steps.inputs.function_of(&served.revision) else { return };
        let baseline = baseline(self.before);
        let trial = Trial { revision: served.revision.clone(), baseline, since: served.since, gradual: None };
        match steps.job(Job::Trial(function.clone(), trial), Wait::Cluster) {
            Ok(()) => self.next.to_mut().watch = Watch::None,
            Err(Stop::Fail(Fault { cause, log })) if cause.kind == CauseKind::Calls => {
                let next = self.next.to_mut();
                // If git has moved on, the newer commit has an outcome of its own.
                if next.candidate.is_none() && next.serving().is_some_and(|it| next.is_latest(&it.revision)) {
                    next.candidate = Some(Candidate::failed(&served.revision, Cause::clone(&cause)).into());
                }
                next.watch = Watch::Failed { cause: cause.clone(), fallback: None };
                let release = served.revision.release.name.clone();
                self.emit(&served.commit, Happening::Failed { release, cause: *cause, log });
            }
            Err(_) => {}
        }
    }
}
