//! What must hold once there is nothing left to do.

use std::{collections::BTreeSet, sync::Arc};

use super::{Checked, Invariant};
use crate::{
    CauseKind, Claim, Detail, Observed, Record, State, Watch,
    render::Kind,
    simulation::{
        cluster::{Cluster, Facts, named, part_of},
        controller::Controller,
        platform::BROKEN,
        repo::Code,
    },
};

fn triggers_of(controller: &Controller, cluster: &Cluster) -> Vec<Arc<Observed>> {
    let owner = Some(controller.setup.renderer.owner());
    cluster.objects(|live| live.key.kind.is_trigger() && live.owner == owner)
}

/// No route is left split between two releases, and no release on trial.
pub fn has_no_open_rollout(controller: &Controller, cluster: &Cluster) -> Checked {
    let broken = |how: String| Invariant::Settles.broken(format!("{}: {how}", controller.name()));
    let is_recorded = |trigger: &Observed| trigger.function.as_ref().is_some_and(|it| controller.serving(it).is_some());
    if let Some(split) = triggers_of(controller, cluster).iter().find(|it| is_recorded(it) && it.callees().count() > 1)
    {
        return broken(format!("{split:?} is left with weights"));
    }
    let is_open = |record: &Record| record.canary.is_some() || record.watch == Watch::Open;
    let mut states = controller.memory.states.iter().filter(|(_, status)| status.state == State::Live);
    match states.find(|(_, status)| status.record.as_deref().is_some_and(is_open)) {
        Some((name, _)) => broken(format!("{name} is left on trial")),
        None => Ok(()),
    }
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
        let was_aborted = failure.is_some_and(|failure| failure.cause.kind == CauseKind::Aborted);
        let is_excused = was_too_slow || was_aborted || controller.setup.terms.is_broken();
        if status.state == State::Failed && !is_excused && matches!(code, Some(Code::Good(_))) {
            return Invariant::Converges.broken(format!(
                "{}/{name} stays failed: {:?}",
                controller.name(),
                status.cause
            ));
        }
    }
    Ok(())
}

/// After a faultless commit, the cluster has that commit's objects, what is kept for rollback, and no more.
pub fn has_converged(controller: &Controller, cluster: &Cluster) -> Checked {
    let (renderer, target) = (&controller.setup.renderer, controller.name());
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
        let packages = earlier.chain(definition.revision.package()).flat_map(|package| package.names());
        expected.extend(packages.map(|name| renderer.key(Kind::Package, name)));
        let earlier_data = controller.records.functions[name].previous.iter().flat_map(|it| it.revision.data());
        expected.extend(earlier_data.map(|data| renderer.data_key(&data)));
    }
    if let Some(left) = cluster.model.inventory.owned_by(&renderer.owner()).find(|it| !expected.contains(&it.key)) {
        return broken(format!("{left:?} is left behind"));
    }
    if controller.records.functions.len() != declared.count() {
        return broken(format!("records are left behind among {:?}", controller.records.functions.keys()));
    }
    Ok(())
}

/// No trigger reads a forbidden queue, and no function that serves is outside the plan's RuntimeClass.
pub fn obeys_the_plan(controller: &Controller, cluster: &Cluster, facts: &Facts) -> Checked {
    let (terms, inventory) = (controller.setup.terms, &cluster.model.inventory);
    for trigger in triggers_of(controller, cluster) {
        if terms.forbids(trigger.key.kind, || trigger.owned_fields()) {
            return Invariant::ObeysThePlan.broken(format!("{trigger:?} stays, though the plan forbids its queue"));
        }
        // A function stays where it is if it cannot be moved: its record is lost, or its new release cannot go live.
        let Some(name) = trigger.function.as_ref().filter(|name| controller.serving(name).is_some()) else { continue };
        let failure = controller.records.functions[name].failure();
        let was_too_slow = failure.is_some_and(|failure| failure.cause.kind == CauseKind::Deadline);
        if terms.runtime_class == Some(BROKEN) || cluster.router_is_down || was_too_slow {
            continue;
        }
        let Some(function) = part_of(inventory, &trigger, Kind::Function) else { continue };
        let class = facts.runtime_class(function);
        if class != terms.runtime_class && part_of(inventory, function, Kind::Environment).is_some() {
            return Invariant::ObeysThePlan.broken(format!("{trigger:?} calls {function:?}, which runs in {class:?}"));
        }
    }
    Ok(())
}

/// Unlike the others, this holds after every write of the records, unless something has just been lost.
pub fn ledger_matches_the_records(controller: &Controller) -> Checked {
    let records = controller.records.functions.iter();
    let recorded = records.filter_map(|(name, record)| Some((name, &record.serving()?.revision.release.name)));
    let present = &controller.ledger.present.0;
    if controller.ledger.is_behind || recorded.eq(present.iter().map(|(name, it)| (name, &it.release))) {
        return Ok(());
    }
    Invariant::LedgerIsTrue.broken(format!("the records of {} differ from {present:?}", controller.name()))
}

/// A function in trouble may be halfway between two releases, and nothing is pruned while git is down.
pub fn ledger_matches_live_functions(controller: &Controller, cluster: &Cluster) -> Checked {
    let states = controller.memory.states.iter().filter(|_| !controller.git_is_down);
    let live = states.filter(|(_, status)| status.state == State::Live).map(|(name, _)| name.as_str());
    let live: BTreeSet<_> = live.collect();
    ledger_matches_triggers(controller, cluster, |name| live.contains(name))
}

pub fn ledger_matches_every_trigger(controller: &Controller, cluster: &Cluster) -> Checked {
    ledger_matches_triggers(controller, cluster, |_| true)
}

/// A route stays with its old release while git gives it to another function, which does not serve it yet.
fn awaits_an_heir(trigger: &Observed, controller: &Controller) -> bool {
    let Detail::Trigger { claim: Some(claim), .. } = &trigger.detail else { return false };
    let others = controller.memory.states.iter().filter(|(name, _)| trigger.function.as_ref() != Some(name));
    let mut awaited = others.filter_map(|(_, status)| {
        let wanted = &status.declared.as_ref()?.definition.as_ref()?.revision;
        status.serving().is_none_or(|served| served.revision.id != wanted.id).then_some(wanted)
    });
    let is_its_own = trigger.function.as_ref().and_then(|name| controller.serving(name)).is_some_and(|served| {
        controller.setup.renderer.revision(&served.revision).triggers.iter().any(|own| own.key == trigger.key)
    });
    !is_its_own
        && awaited.any(|revision| {
            let rendered = controller.setup.renderer.revision(revision);
            let mut routes = rendered.triggers.iter().filter(|route| route.key.kind == Kind::HTTPTrigger);
            routes.any(|route| Claim::of(&route.spec()).overlaps(claim))
        })
}

fn ledger_matches_triggers(controller: &Controller, cluster: &Cluster, counts: impl Fn(&str) -> bool) -> Checked {
    let mut triggers = triggers_of(controller, cluster);
    triggers.retain(|trigger| !awaits_an_heir(trigger, controller));
    let called = triggers.iter().map(|it| (it.function.as_ref().unwrap().as_str(), &**named(it, Kind::Function)));
    let called: BTreeSet<_> = called.filter(|(name, _)| counts(name)).collect();
    let present = controller.ledger.present.0.iter().map(|(name, it)| (name.as_str(), it.release.as_str()));
    let present: BTreeSet<_> = present.filter(|(name, _)| counts(name)).collect();
    if called == present {
        return Ok(());
    }
    Invariant::LedgerIsTrue.broken(format!("{} calls {called:?}, and its ledger has {present:?}", controller.name()))
}
