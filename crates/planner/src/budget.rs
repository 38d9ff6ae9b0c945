//! A tenant's share of the workers that Fission has for everyone: five that build, and ten that start functions.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{Action, Observed, Planner, Purpose, Resolved, Stop, Wait, ensure::Behalf};
use crate::render::{
    Key,
    labels::{Owner, Part},
};
use model::{names::FunctionName, release::Revision, values::Span};

/// By then it has started or failed. One that waits for the router, say, does not keep the others waiting too.
const START_TURN: Span = Span::seconds(300);

/// How many more builds and starts this target may begin.
#[derive(Default)]
pub(super) struct Budget {
    pub builds: usize,
    pub starts: usize,
}

pub(super) fn take(budget: &mut usize) -> Result<(), Stop> {
    *budget = budget.checked_sub(1).ok_or(Stop::Wait(Wait::Turn))?;
    Ok(())
}

impl Planner<'_> {
    /// Work that has begun keeps its place, whatever else arrives.
    pub(super) fn measure_budget(&mut self, functions: &BTreeMap<FunctionName, Resolved>, may_prune: bool) {
        if !self.is_running() {
            self.budget = Budget { builds: usize::MAX, starts: usize::MAX };
            return;
        }
        // What is left of a failure is not pruned while git is away, and must not hold a place meanwhile.
        let has_failed = |function: &Resolved, version: &Revision| {
            let failure = function.record.as_ref().and_then(|record| record.failure.as_ref());
            failure.is_some_and(|it| it.version == version.id && it.retry_at.is_none_or(|at| self.now < at))
        };
        let candidates: Vec<_> =
            functions.values().filter_map(|it| it.candidate().filter(|version| !has_failed(it, version))).collect();
        let slow =
            candidates.iter().filter_map(|version| version.package()).filter(|package| self.is_being_made(package));
        let making: HashSet<_> = slow.map(|package| package.name.as_str()).collect();
        let made: Vec<_> = candidates.iter().filter_map(|version| self.live_function(version)).collect();
        let starting = made.iter().filter(|function| self.is_before(START_TURN.after(function.created))).count();

        let target = &self.observed.renderer.target;
        let (builds, starts) =
            (target.builds_at_once.saturating_sub(self.builds_of_neighbours()), target.starts_at_once);
        let abandoned = if may_prune { self.end_abandoned_builds(functions, &making) } else { 0 };
        self.budget = Budget {
            builds: builds.saturating_sub(making.len()).saturating_sub(abandoned),
            starts: starts.saturating_sub(starting),
        };
    }

    /// The builds of the tenant's other targets in the same namespace.
    fn builds_of_neighbours(&self) -> usize {
        let (target, inventory) = (&self.observed.renderer.target, self.observed.inventory);
        let others = inventory.targets_of(&target.tenant).filter(|id| *id != target.id);
        let objects =
            others.flat_map(|id| inventory.owned_by(&Owner { tenant: target.tenant.clone(), part: Part::Target(id) }));
        let builders = objects.filter_map(|live| live.pending_builder());
        builders.filter(|builder| builder.namespace.as_ref() == Some(&target.namespace)).count()
    }

    /// Deleting a Package does not stop its build; only deleting the builder does, which must wait while the builder
    /// has other work. Returns how many places are taken meanwhile.
    fn end_abandoned_builds(&mut self, functions: &BTreeMap<FunctionName, Resolved>, making: &HashSet<&str>) -> usize {
        let inventory = self.observed.inventory;
        let owned = inventory.owned_by(&self.observed.renderer.owner()).filter(|live| live.is_ours);
        let building: Vec<(&Arc<Observed>, Key)> =
            owned.filter_map(|live| Some((live, live.pending_builder()?))).collect();
        let is_needed = |package: &Observed| {
            let served = functions.values().flat_map(|it| &it.record).flat_map(|record| record.history());
            let is_spared =
                package.function.as_ref().and_then(|name| functions.get(name)).is_some_and(Resolved::is_left_alone);
            making.contains(&*package.key.name)
                || is_spared
                || served.filter_map(|served| served.version.package()).any(|it| it.name.as_str() == &*package.key.name)
        };
        let (needed, abandoned): (Vec<_>, Vec<_>) = building.into_iter().partition(|(package, _)| is_needed(package));
        let mut taken = 0;
        for (package, builder) in abandoned {
            let Some(builder) = inventory.get(&builder).filter(|it| it.is_ours && !it.terminating) else { continue };
            if needed.iter().any(|(_, key)| *key == builder.key) {
                self.want(&package.key);
                taken += 1;
            } else {
                let behalf = Behalf { purpose: Purpose::Prune, function: package.function.as_ref() };
                // While the Package cannot be deleted, each new builder would be taken for the old one.
                if matches!(self.step(Action::Delete(package.clone()), behalf, false), Stop::Wait(Wait::Cluster)) {
                    self.step(Action::Delete(builder.clone()), Behalf { function: None, ..behalf }, false);
                }
                taken += self.observed.renderer.target.builds_at_once;
            }
        }
        taken
    }
}

impl Resolved {
    fn is_left_alone(&self) -> bool {
        match &self.intent {
            super::Intent::Keep(super::Keep::Suspended(_)) => true,
            super::Intent::Keep(_) => self.record.is_none(),
            _ => false,
        }
    }
}
