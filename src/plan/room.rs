//! A tenant's share of the workers that Fission has for everyone: five that build, and ten that start functions.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{Action, Live, Planner, Purpose, Resolved, Stop, Wait, ensure::Behalf};
use crate::{
    names::{FunctionName, Slot},
    release::Version,
    render::{
        Key,
        marks::{Owner, Part},
    },
    values::Span,
};

const BUILDS: usize = 2;
const STARTS: usize = 4;
/// For all of a tenant's previews together.
const PREVIEW_BUILDS: usize = 1;
/// For each preview.
const PREVIEW_STARTS: usize = 1;
/// By then it has started or failed. One that waits for the router, say, does not keep the others waiting too.
const START_TURN: Span = Span::seconds(300);

/// How many more builds and starts this target may begin.
#[derive(Default)]
pub(super) struct Room {
    pub builds: usize,
    pub starts: usize,
}

pub(super) fn take(room: &mut usize) -> Result<(), Stop> {
    *room = room.checked_sub(1).ok_or(Stop::Wait(Wait::Turn))?;
    Ok(())
}

impl Planner<'_> {
    /// Work that has begun keeps its place, whatever else arrives.
    pub(super) fn measure_room(&mut self, functions: &BTreeMap<FunctionName, Resolved>, may_prune: bool) {
        if !self.is_running() {
            self.room = Room { builds: usize::MAX, starts: usize::MAX };
            return;
        }
        // What is left of a failure is not pruned while git is away, and must not hold a place meanwhile.
        let has_failed = |function: &Resolved, version: &Version| {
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

        let (builds, starts) = match self.observed.renderer.target.slot {
            Slot::Main => (BUILDS, STARTS),
            Slot::Preview(_) => (PREVIEW_BUILDS.saturating_sub(self.builds_of_other_previews()), PREVIEW_STARTS),
        };
        let abandoned = if may_prune { self.end_abandoned_builds(functions, &making) } else { 0 };
        self.room = Room {
            builds: builds.saturating_sub(making.len()).saturating_sub(abandoned),
            starts: starts.saturating_sub(starting),
        };
    }

    fn builds_of_other_previews(&self) -> usize {
        let (target, inventory) = (&self.observed.renderer.target, self.observed.inventory);
        let others = inventory.slots_of(&target.tenant).filter(|slot| *slot != Slot::Main && *slot != target.slot);
        let objects = others
            .flat_map(|slot| inventory.owned_by(&Owner { tenant: target.tenant.clone(), part: Part::Slot(slot) }));
        objects.filter_map(|live| live.pending_builder()).count()
    }

    /// Deleting a Package does not stop its build; only deleting the builder does, which must wait while the builder
    /// has other work. Returns how many places are taken meanwhile.
    fn end_abandoned_builds(&mut self, functions: &BTreeMap<FunctionName, Resolved>, making: &HashSet<&str>) -> usize {
        let inventory = self.observed.inventory;
        let owned = inventory.owned_by(&self.observed.renderer.owner()).filter(|live| live.is_ours);
        let building: Vec<(&Arc<Live>, Key)> = owned.filter_map(|live| Some((live, live.pending_builder()?))).collect();
        let is_needed = |package: &Live| {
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
                taken += BUILDS;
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
