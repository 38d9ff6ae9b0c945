//! Deleting what nothing needs: only what carries our mark, and never something that another object points at.

use std::{collections::HashSet, sync::Arc};

use super::{Action, CauseKind, Detail, Observed, Planner, Purpose, State, ensure::Behalf};
use crate::render::{Kind, labels, loader};

/// What is left alone of a function whose record does not say what it needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Spare {
    Triggers,
    Everything,
}

impl Planner<'_> {
    pub(super) fn prune(&mut self) {
        let observed = self.observed;
        if observed.records.head.suspension.is_some() {
            return;
        }
        let (owner, namespace) = (observed.renderer.owner(), Some(&observed.renderer.target.namespace));
        let owned = observed.inventory.owned_by(&owner);
        let mut unwanted: Vec<_> =
            owned.filter(|live| live.is_ours && !live.terminating && self.is_unwanted(live)).collect();
        if unwanted.is_empty() {
            return;
        }
        let mut referenced = HashSet::new();
        // Only a running Fission holds on to what was deleted. Otherwise `sync` would end before the watch caught up.
        for live in observed.inventory.owned_by(&owner).filter(|live| !live.terminating || self.is_running()) {
            let at = live.key.namespace.as_ref();
            match &live.detail {
                Detail::Trigger { functions, .. } => {
                    referenced.extend(functions.iter().map(|name| (Kind::Function, at, &**name)))
                }
                Detail::Function { package, environment } => {
                    referenced.extend([(Kind::Package, at, &**package), (Kind::Environment, at, &**environment)]);
                }
                _ => {}
            }
        }
        let urls_in_use: HashSet<_> = observed
            .inventory
            .owned_by(&owner)
            .filter(|live| !is_pin(live))
            .flat_map(|live| live.archive_urls())
            .collect();
        // After a tenant has been given another namespace, the old one serves until the new one does.
        let has_moved = self.plan.states.iter().all(|(_, status)| {
            let waits_for_old_route = status.cause.as_ref().is_some_and(|cause| cause.kind == CauseKind::RouteConflict)
                && status.state == State::Held
                && status.approval.is_none();
            status.state.is_settled() && (!status.state.is_trouble() || waits_for_old_route)
        });
        unwanted.retain(|live| match is_pin(live) {
            true => {
                !live.archive_urls().first().is_some_and(|url| urls_in_use.contains(url)) || self.has_newer_pin(live)
            }
            false => {
                !referenced.contains(&(live.key.kind, live.key.namespace.as_ref(), &*live.key.name))
                    && (has_moved || live.key.namespace.as_ref() == namespace)
            }
        });
        // A guard outlasts the route that it shields.
        let is_guard = |live: &Observed| live.owned_fields()["metadata"]["labels"][labels::PART] == loader::GUARD;
        if unwanted.iter().any(|live| live.key.kind == Kind::HTTPTrigger && !is_guard(live)) {
            unwanted.retain(|live| !is_guard(live));
        }
        unwanted.sort_by_key(|live| &live.key);
        for live in unwanted {
            let behalf = Behalf { purpose: Purpose::Prune, function: live.function.as_ref() };
            self.step(Action::Delete(live.clone()), behalf, false);
        }
    }

    fn is_unwanted(&self, live: &Arc<Observed>) -> bool {
        if self.wanted.contains(&Arc::as_ptr(live)) {
            return false;
        }
        match (live.key.kind, live.function.as_ref().and_then(|name| self.spared.get(name))) {
            (Kind::Secret | Kind::ConfigMap, _) => self.spared.is_empty(),
            (kind, Some(Spare::Triggers)) => !kind.is_trigger(),
            (_, spare) => spare.is_none(),
        }
    }

    /// A build adds a second archive to its Package, and with it a pin for both.
    fn has_newer_pin(&self, pin: &Observed) -> bool {
        let mut pins = self.observed.inventory.owned_by(&self.observed.renderer.owner()).filter(|live| is_pin(live));
        pins.any(|other| {
            self.wanted.contains(&Arc::as_ptr(other))
                && pin.archive_urls().iter().all(|url| other.archive_urls().contains(url))
        })
    }
}

fn is_pin(live: &Observed) -> bool {
    live.key.kind == Kind::Package && live.function.is_none()
}
