//! Deletes what nothing needs: only what carries our mark, and never something that another object names.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use model::names::FunctionName;

use crate::{
    CauseKind, Inputs, Observed, State, Status,
    needs::{Needed, Spare},
    render::{Kind, labels, loader},
    steps::Steps,
};

/// What decides which of a target's objects go.
pub(crate) struct Pruning<'a> {
    pub needed: &'a Needed,
    /// These go even where pruning is not allowed, so that a rollback or the plan takes full effect.
    pub withdrawn: &'a Needed,
    /// For each function that has something spared.
    pub spared: &'a HashMap<FunctionName, Spare>,
    pub states: &'a [(FunctionName, Status)],
    /// The latest commit is known, and the target is not suspended.
    pub is_allowed: bool,
}

impl Pruning<'_> {
    pub fn plan(&self, steps: &mut Steps<'_>) {
        let inputs = steps.inputs;
        let owned = || inputs.inventory.owned_by(&inputs.renderer.owner());
        let mut doomed: Vec<_> = owned().filter(|live| self.is_unneeded(live, inputs)).collect();
        if doomed.is_empty() {
            return;
        }
        // With Fission running, a terminating object still protects what it names. Without Fission it is ignored, so
        // that one `sync` prunes everything before it exits.
        let holders = owned().filter(|live| !live.terminating || inputs.is_running());
        let named: HashSet<_> = holders
            .flat_map(|live| live.references().iter().map(|(kind, name)| (*kind, &live.key.namespace, name)))
            .collect();
        let (pins, packages): (Vec<_>, Vec<_>) =
            owned().filter(|it| it.key.kind == Kind::Package).partition(|it| it.is_pin());
        let archives: HashSet<_> = packages.iter().flat_map(|package| package.archive_urls()).collect();
        let has_moved = self.has_moved();
        doomed.retain(|live| {
            if live.is_pin() {
                let is_used = live.archive_urls().first().is_some_and(|url| archives.contains(url));
                return !is_used || self.has_newer_pin(live, &pins);
            }
            let is_in_namespace =
                live.key.kind.is_domain() || live.key.namespace.as_ref() == Some(&inputs.renderer.target.namespace);
            !named.contains(&(live.key.kind, &live.key.namespace, &live.key.name)) && (has_moved || is_in_namespace)
        });
        // A guard outlasts the route that it shields.
        if doomed.iter().any(|live| live.key.kind == Kind::HTTPTrigger && !is_guard(live)) {
            doomed.retain(|live| !is_guard(live));
        }
        doomed.sort_by_key(|live| &live.key);
        for live in doomed {
            steps.prune(live);
        }
    }

    fn is_unneeded(&self, live: &Arc<Observed>, inputs: &Inputs<'_>) -> bool {
        if self.needed.contains(live) || !live.is_ours || live.terminating {
            return false;
        }
        let is_spared = match live.function.as_ref().and_then(|name| self.spared.get(name)).unwrap_or(&Spare::Nothing) {
            Spare::Nothing => false,
            Spare::Triggers => live.key.kind.is_trigger(),
            Spare::Everything => true,
        };
        (self.is_allowed && !is_spared) || self.withdrawn.contains(live) || breaks_the_plan(live, inputs)
    }

    /// After a tenant has been given another namespace, the old one serves until this is true.
    fn has_moved(&self) -> bool {
        self.states.iter().all(|(_, status)| {
            let is_route_conflict = status.cause.as_ref().is_some_and(|cause| cause.kind == CauseKind::RouteConflict);
            let waits_for_old_route = is_route_conflict && status.state == State::Held && status.approval.is_none();
            status.state.is_settled() && (!status.state.is_trouble() || waits_for_old_route)
        })
    }

    /// A build adds a second archive to its Package, and with it a placeholder for both.
    fn has_newer_pin(&self, pin: &Observed, pins: &[&Arc<Observed>]) -> bool {
        let covers = |other: &Observed| pin.archive_urls().iter().all(|url| other.archive_urls().contains(url));
        pins.iter().any(|other| self.needed.contains(other) && covers(other))
    }
}

/// Such a trigger goes in any case, so that neither a suspension nor an unreachable repo is a way round the plan.
fn breaks_the_plan(live: &Observed, inputs: &Inputs<'_>) -> bool {
    // With no record, there is no release to take over from one that is in the wrong RuntimeClass.
    let is_replaced =
        || live.function.as_ref().and_then(|name| inputs.records.functions.get(name)?.serving()).is_some();
    live.queue().is_some_and(|queue| !inputs.renderer.target.allows(&queue))
        || (live.key.kind.is_trigger() && is_replaced() && inputs.calls_outside_runtime_class(live))
}

fn is_guard(live: &Observed) -> bool {
    live.key.kind == Kind::HTTPTrigger && live.owned_fields()["metadata"]["labels"][labels::PART] == loader::GUARD
}
