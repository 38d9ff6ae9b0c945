//! What must hold, judged from the model's own knowledge and not from the planner's.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    cluster::{Cluster, Facts},
    controller::Controller,
    repo::Code,
};
use crate::{
    Action, CauseKind, Observed, Plan, Purpose, State, Step,
    json::string,
    render::{DesiredObject, Kind},
};

/// Of Fission's five build workers, which all tenants share.
const FAIR_BUILDS: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Invariant {
    UnknownIsNotEmpty,
    Idempotent,
    Converges,
    TriggersAreSound,
    Settles,
    Isolated,
}

pub struct Violation {
    pub invariant: Invariant,
    pub how: String,
}

pub type Checked = Result<(), Violation>;

impl Invariant {
    pub fn broken<T>(self, how: impl Into<String>) -> Result<T, Violation> {
        Err(Violation { invariant: self, how: how.into() })
    }
}

pub fn is_sound_plan(plan: &Plan, controller: &Controller) -> Checked {
    let is_partial =
        controller.git_is_down || controller.tip.as_ref().is_some_and(|it| !it.source.unreadable.is_empty());
    for (name, record) in plan.records.functions.iter().filter(|_| is_partial) {
        let was_serving = controller.records.functions.get(name).is_some_and(|it| it.serving().is_some());
        if was_serving && record.as_ref().is_none_or(|it| it.serving().is_none()) {
            return Invariant::UnknownIsNotEmpty.broken(format!("{name} is removed on a failed or partial read"));
        }
    }
    let is_build = |step: &&Step| matches!(&step.action, Action::Pack(_, package) if package.artifact.build.is_some());
    match plan.steps.iter().filter(is_build).count() {
        0..=FAIR_BUILDS => Ok(()),
        builds => Invariant::Isolated.broken(format!("{builds} builds begin at once")),
    }
}

pub fn is_sound_step(step: &Step, controller: &Controller, cluster: &Cluster, facts: &Facts) -> Checked {
    let (key, renderer) = (step.action.key(), &controller.renderer);
    let place = key.namespace.as_ref().map_or(&*key.name, |namespace| namespace.as_str());
    let is_anothers = |live: &Observed| live.owner.as_ref().is_none_or(|owner| owner.tenant != renderer.target.tenant);
    if place != renderer.target.namespace.as_str() || step.action.live().is_some_and(|live| is_anothers(live)) {
        return Invariant::Isolated.broken(format!("{} writes {key}", controller.name()));
    }
    match (step.action.object(), step.action.live()) {
        (Some(object), _) if step.purpose != Purpose::Guardrail => may_write(object, controller, cluster, facts),
        (None, Some(live)) => may_delete(live, controller, cluster),
        _ => Ok(()),
    }
}

fn may_write(object: &DesiredObject, controller: &Controller, cluster: &Cluster, facts: &Facts) -> Checked {
    let (key, target, body) = (&object.key, &controller.renderer.target, object.body());
    if names_another_namespace(&body, target.namespace.as_str()) {
        return Invariant::Isolated.broken(format!("{key} reads from another namespace"));
    }
    let path = [string(&body["spec"]["relativeurl"]), string(&body["spec"]["prefix"])].concat();
    if key.kind == Kind::HTTPTrigger && (!path.starts_with(&format!("{}/", target.prefix.path)) || path.contains(".."))
    {
        return Invariant::Isolated.broken(format!("{} routes {path}", controller.name()));
    }
    if let Some(name) = body["spec"]["functionref"]["name"].as_str() {
        let function = cluster.beside(key, Kind::Function, &name.into());
        if let Some(flaw) = function.map_or(Some("is missing"), |function| cluster.flaw(function, facts)) {
            return Invariant::TriggersAreSound.broken(format!("{key} is pointed at {name}, which {flaw}"));
        }
    }
    Ok(())
}

fn names_another_namespace(value: &Value, own: &str) -> bool {
    let mut fields = value.as_object().into_iter().flatten();
    fields.any(|(key, field)| (key == "namespace" && field != own) || names_another_namespace(field, own))
        || crate::json::items(value).any(|item| names_another_namespace(item, own))
}

fn may_delete(doomed: &Observed, controller: &Controller, cluster: &Cluster) -> Checked {
    let key = &doomed.key;
    if controller.git_is_down {
        return Invariant::UnknownIsNotEmpty.broken(format!("{key} is deleted while git cannot be read"));
    }
    let triggers = cluster.objects(|live| live.key.kind.is_trigger() && live.key.namespace == key.namespace);
    let is_in_git = |name: &str| controller.tip.is_some() && controller.repo.functions.contains_key(name);
    if key.kind.is_trigger()
        && doomed.function.as_ref().is_some_and(|name| is_in_git(name.as_str()))
        && triggers.iter().all(|other| other.key == *key || other.function != doomed.function)
    {
        return Invariant::UnknownIsNotEmpty.broken(format!("{key} is the last trigger of a function that is in git"));
    }
    for trigger in triggers {
        if cluster.needs_of(&trigger).contains(key) {
            return Invariant::TriggersAreSound.broken(format!("{key} is deleted from under {trigger:?}"));
        }
    }
    Ok(())
}

/// For a plan made by a program that has just started, after all had settled.
pub fn is_idle(plan: &Plan) -> Checked {
    if plan.is_empty() && plan.jobs.is_empty() {
        return Ok(());
    }
    let jobs: Vec<_> = plan.jobs.iter().map(|job| job.key()).collect();
    let (steps, records) = (plan.steps.iter().map(|step| step.action.key()), plan.records.functions.keys());
    Invariant::Idempotent.broken(format!("a second sync has {:?}, {records:?} and {jobs:?}", Vec::from_iter(steps)))
}

pub fn is_final(controller: &Controller) -> Checked {
    match controller.memory.states.iter().find(|(_, status)| !status.state.is_settled()) {
        Some((name, status)) => {
            Invariant::Settles.broken(format!("{}/{name} is left at {:?}", controller.name(), status.wait))
        }
        None => Ok(()),
    }
}

/// Once the faults have ended, good code is not left failed for something that happened on the way.
pub fn bears_no_grudge(controller: &Controller, facts: &Facts) -> Checked {
    for (name, status) in &controller.memory.states {
        let definition = status.declared.as_ref().and_then(|it| it.definition.as_ref());
        let code = definition.and_then(|it| it.revision.package()).map(|package| facts.code[package.name.as_str()]);
        // The model's Fission can sit on a build for longer than its deadline, which is rightly final.
        let failure = status.record.as_ref().and_then(|record| record.failure());
        let was_too_slow = failure.is_some_and(|failure| failure.cause.kind == CauseKind::Deadline);
        if status.state == State::Failed && !was_too_slow && matches!(code, Some(Code::Good(_))) {
            return Invariant::Converges.broken(format!(
                "{}/{name} stays failed: {:?}",
                controller.name(),
                status.cause
            ));
        }
    }
    Ok(())
}

/// After a faultless commit, the cluster has that commit's objects, the Packages and configs kept for rollback, and no more.
pub fn has_converged(controller: &Controller, cluster: &Cluster) -> Checked {
    let (renderer, target) = (&controller.renderer, controller.name());
    let broken = |how: String| Invariant::Converges.broken(format!("{target}: {how}"));
    if let Some((name, status)) = controller.memory.states.iter().find(|(_, status)| status.state != State::Live) {
        return broken(format!("{name} is {} for {:?} {:?}", status.state, status.cause, status.wait));
    }
    let mut expected = BTreeSet::new();
    let declared = controller.tip.iter().flat_map(|tip| &tip.source.functions);
    for (name, declared) in declared.clone() {
        let definition = declared.definition.as_ref().unwrap();
        let rendered = renderer.revision(&definition.revision);
        let data: Vec<_> = definition.data.iter().map(|data| renderer.data(data)).collect();
        for object in rendered.objects().skip(rendered.builder.iter().len()).chain(&data) {
            if !cluster.model.inventory.get(&object.key).is_some_and(|live| live.matches(object.fingerprint)) {
                return broken(format!("{object:?} is not as git has it"));
            }
            expected.insert(object.key.clone());
        }
        let earlier = controller.records.functions[name].previous.iter().filter_map(|it| it.revision.package());
        expected.extend(earlier.map(|package| renderer.key(Kind::Package, &package.name)));
        let configs = controller.records.functions[name].previous.iter().flat_map(|it| it.revision.data());
        expected.extend(configs.map(|config| renderer.data_key(&config)));
    }
    if let Some(left) = cluster.model.inventory.owned_by(&renderer.owner()).find(|it| !expected.contains(&it.key)) {
        return broken(format!("{left:?} is left behind"));
    }
    if controller.records.functions.len() != declared.count() {
        return broken(format!("records are left behind among {:?}", controller.records.functions.keys()));
    }
    Ok(())
}
