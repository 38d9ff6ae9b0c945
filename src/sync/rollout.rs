//! Lets a change that the platform caused, such as a new runtime image, reach a few targets at a time, and stops it
//! when it keeps failing.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;

use model::names::{TargetId, TenantName};
use planner::{Rollout, RolloutProgress};

const TARGETS_AT_ONCE: usize = 3;
const FAILURES_THAT_STOP: usize = 3;

type TargetKey = (TenantName, TargetId);

pub(super) struct Rollouts(Mutex<State>);

struct State {
    entries: BTreeMap<TargetKey, Entry>,
    /// The tenants whose production has not been planned since the start. Failures are stored in the records, and
    /// counted by planning, so no target gets a turn until this is empty.
    uncounted: HashSet<TenantName>,
}

#[derive(Default)]
struct Entry {
    progress: RolloutProgress,
    has_turn: bool,
}

impl Entry {
    fn is_stopped(&self) -> bool {
        self.progress.failed >= FAILURES_THAT_STOP
    }

    fn wants_turn(&self) -> bool {
        self.progress.pending > 0 && !self.is_stopped()
    }
}

impl State {
    /// One tenant's failures stop that tenant alone, since its own code may be to blame.
    fn is_stopped(&self) -> bool {
        let failing = self.entries.iter().filter(|((_, id), it)| id.preview_id().is_none() && it.progress.failed > 0);
        let tenants: HashSet<_> = failing.clone().map(|((tenant, _), _)| tenant).collect();
        tenants.len() > 1 && failing.map(|(_, entry)| entry.progress.failed).sum::<usize>() >= FAILURES_THAT_STOP
    }
}

impl Rollouts {
    pub fn new(tenants: impl IntoIterator<Item = TenantName>) -> Self {
        Self(Mutex::new(State { entries: BTreeMap::new(), uncounted: tenants.into_iter().collect() }))
    }

    pub fn turn(&self, target: &TargetKey) -> Rollout {
        let state = self.0.lock();
        match state.entries.get(target) {
            _ if state.is_stopped() => Rollout::Stopped,
            Some(entry) if entry.is_stopped() => Rollout::Stopped,
            Some(entry) if entry.has_turn => Rollout::Go,
            _ => Rollout::Wait,
        }
    }

    /// Stores how far a target is, and returns the tenants whose turn that changes.
    ///
    /// `None` means that its repo or its records cannot be read. It then gives up its turn, and its failures stay.
    pub fn update(&self, target: &TargetKey, progress: Option<RolloutProgress>) -> Vec<TenantName> {
        let state = &mut *self.0.lock();
        let before = state.entries.get(target).map(|entry| entry.progress).unwrap_or_default();
        let progress = progress.unwrap_or(RolloutProgress { pending: 0, ..before });
        let is_first_count = target.1.preview_id().is_none() && state.uncounted.remove(&target.0);
        if progress == before && !(is_first_count && state.uncounted.is_empty()) {
            return Vec::new();
        }
        let was_stopped = state.is_stopped();
        let entry = state.entries.entry(target.clone()).or_default();
        entry.progress = progress;
        entry.has_turn &= entry.wants_turn();
        state.entries.retain(|_, entry| entry.progress != RolloutProgress::default());
        let has_flipped = state.is_stopped() != was_stopped;
        let turns = if state.uncounted.is_empty() { TARGETS_AT_ONCE } else { 0 };
        let mut free = turns.saturating_sub(state.entries.values().filter(|entry| entry.has_turn).count());
        let mut changed = Vec::new();
        for ((tenant, _), entry) in state.entries.iter_mut().filter(|(_, entry)| entry.wants_turn()) {
            let is_admitted = !entry.has_turn && free > 0;
            if is_admitted {
                entry.has_turn = true;
                free -= 1;
            }
            if is_admitted || has_flipped {
                changed.push(tenant.clone());
            }
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started() -> (Rollouts, [TargetKey; 5]) {
        let targets: [TargetKey; 5] =
            ["a", "b", "c", "d", "e"].map(|name| (name.parse().unwrap(), TargetId::PRODUCTION));
        (Rollouts::new(targets.iter().map(|(tenant, _)| tenant.clone())), targets)
    }

    fn progress(pending: usize, failed: usize) -> Option<RolloutProgress> {
        Some(RolloutProgress { pending, failed })
    }

    #[test]
    fn a_few_go_at_a_time_until_failures_stop_the_rest() {
        let (rollouts, targets) = started();
        for target in &targets {
            rollouts.update(target, progress(3, 0));
        }
        assert_eq!(targets.each_ref().map(|it| rollouts.turn(it) == Rollout::Go), [true, true, true, false, false]);
        assert_eq!(rollouts.update(&targets[0], progress(0, 0)), [targets[3].0.clone()]);
        rollouts.update(&targets[1], progress(0, 3));
        assert_eq!([1, 4].map(|index| rollouts.turn(&targets[index])), [Rollout::Stopped, Rollout::Go]);
        rollouts.update(&targets[2], progress(0, 1));
        assert_eq!(rollouts.turn(&targets[4]), Rollout::Stopped);
    }

    #[test]
    fn after_a_restart_no_target_goes_before_the_earlier_failures_are_counted() {
        let (rollouts, [a, b, c, ..]) = started();
        rollouts.update(&a, progress(1, 0));
        assert_eq!(rollouts.turn(&a), Rollout::Wait);
        rollouts.update(&b, progress(0, 2));
        assert_eq!(rollouts.turn(&a), Rollout::Wait);
        rollouts.update(&c, progress(0, 1));
        assert_eq!(rollouts.turn(&a), Rollout::Stopped);

        rollouts.update(&b, None);
        assert_eq!(rollouts.turn(&a), Rollout::Stopped, "an unreachable repo does not lift the stop");
    }

    #[test]
    fn the_last_tenant_to_be_counted_lets_the_waiting_ones_go() {
        let (rollouts, [a, b, c, d, e]) = started();
        rollouts.update(&a, progress(1, 0));
        for target in [&b, &c, &d] {
            assert!(rollouts.update(target, progress(0, 0)).is_empty());
        }
        assert_eq!(rollouts.update(&e, None), std::slice::from_ref(&a.0));
        assert_eq!(rollouts.turn(&a), Rollout::Go);
    }
}
