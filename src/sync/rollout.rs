//! Lets a change that the platform caused reach a few targets at a time, and stops it when it keeps failing.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use model::names::{TargetId, TenantName};
use planner::{Rollout, RolloutProgress};

const TARGETS_AT_ONCE: usize = 3;
const FAILURES_THAT_STOP: usize = 3;

type TargetKey = (TenantName, TargetId);

#[derive(Default)]
pub struct Rollouts(Mutex<BTreeMap<TargetKey, Entry>>);

#[derive(Default)]
struct Entry {
    progress: RolloutProgress,
    has_turn: bool,
}

/// One tenant's failures stop that tenant alone, since its own code may be to blame.
fn is_stopped(entries: &BTreeMap<TargetKey, Entry>) -> bool {
    let failed = || {
        entries.iter().filter(|((_, target_id), entry)| *target_id == TargetId::PRODUCTION && entry.progress.failed > 0)
    };
    failed().count() > 1 && failed().map(|(_, entry)| entry.progress.failed).sum::<usize>() >= FAILURES_THAT_STOP
}

impl Entry {
    fn is_stopped(&self) -> bool {
        self.progress.failed >= FAILURES_THAT_STOP
    }

    fn wants_turn(&self) -> bool {
        self.progress.pending > 0 && !self.is_stopped()
    }
}

impl Rollouts {
    pub fn turn(&self, target: &TargetKey) -> Rollout {
        let entries = self.0.lock();
        match entries.get(target) {
            _ if is_stopped(&entries) => Rollout::Stopped,
            Some(entry) if entry.is_stopped() => Rollout::Stopped,
            Some(entry) if entry.has_turn => Rollout::Go,
            _ => Rollout::Wait,
        }
    }

    /// Notes how far a target is, and returns the tenants whose turn has changed by it.
    pub fn note(&self, target: &TargetKey, progress: RolloutProgress) -> Vec<TenantName> {
        let mut entries = self.0.lock();
        if entries.get(target).map(|entry| entry.progress).unwrap_or_default() == progress {
            return Vec::new();
        }
        let was_stopped = is_stopped(&entries);
        let entry = entries.entry(target.clone()).or_default();
        entry.progress = progress;
        entry.has_turn &= entry.wants_turn();
        entries.retain(|_, entry| entry.progress != RolloutProgress::default());
        let has_flipped = is_stopped(&entries) != was_stopped;
        let mut room = TARGETS_AT_ONCE.saturating_sub(entries.values().filter(|entry| entry.has_turn).count());
        let mut changed = Vec::new();
        for ((tenant, _), entry) in entries.iter_mut().filter(|(_, entry)| entry.wants_turn()) {
            let is_admitted = !entry.has_turn && room > 0;
            if is_admitted {
                (entry.has_turn, room) = (true, room - 1);
            }
            changed.extend((is_admitted || has_flipped).then(|| tenant.clone()));
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_go_at_a_time_until_failures_stop_the_rest() {
        let rollouts = Rollouts::default();
        let targets = ["a", "b", "c", "d", "e"].map(|name| (name.parse().unwrap(), TargetId::PRODUCTION));
        targets.iter().for_each(|target| drop(rollouts.note(target, RolloutProgress { pending: 3, failed: 0 })));
        assert_eq!(targets.each_ref().map(|it| rollouts.turn(it) == Rollout::Go), [true, true, true, false, false]);
        assert_eq!(rollouts.note(&targets[0], RolloutProgress::default()), [targets[3].0.clone()]);
        rollouts.note(&targets[1], RolloutProgress { pending: 0, failed: 3 });
        assert_eq!([1, 4].map(|index| rollouts.turn(&targets[index])), [Rollout::Stopped, Rollout::Go]);
        rollouts.note(&targets[2], RolloutProgress { pending: 0, failed: 1 });
        assert_eq!(rollouts.turn(&targets[4]), Rollout::Stopped);
    }
}
