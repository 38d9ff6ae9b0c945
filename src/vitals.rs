//! How a function has answered in the last hour, and whether it counts as degraded. Pure.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::usage::Callee;
use model::names::{FunctionName, ObjectName, TargetId, TenantName};
use planner::{Calls, Happening};

const HOUR: SignedDuration = SignedDuration::from_hours(1);
/// The hour is kept in slots of this length, so it may be this much short.
const SLOT: SignedDuration = SignedDuration::from_mins(5);
/// Health is judged by the newest readings that have this many calls between them, or by this many readings.
const JUDGED_CALLS: u64 = 100;
const JUDGED_READINGS: usize = 20;
const DEGRADED_FAILURES: u64 = 3;
const DEGRADED_PERCENT: u64 = 10;
/// This is lower, so that a function near the limit does not change its health at each reading.
const RECOVERED_PERCENT: u64 = 5;

/// Stored as JSON, so every later release must read it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Vitals {
    /// The calls of all of the function's releases, by the start of their slot.
    slots: VecDeque<(Timestamp, Calls)>,
    /// The release that `readings` and `is_degraded` are about.
    release: Option<ObjectName>,
    /// The time, calls and failures of its newest readings.
    readings: VecDeque<(Timestamp, u64, u64)>,
    is_degraded: bool,
    /// The reading that last showed a call through no route, and whether one of those failed.
    pub last_run: Option<(Timestamp, bool)>,
}

impl Vitals {
    /// Takes in a reading's new calls of any release.
    pub fn add(&mut self, calls: Calls, at: Timestamp) {
        self.slots.retain(|(start, _)| at.duration_since(*start) < HOUR);
        match self.slots.back_mut().filter(|(start, _)| at.duration_since(*start) < SLOT) {
            Some((_, slot)) => *slot += calls,
            None => self.slots.push_back((at, calls)),
        }
        if calls.unrouted > 0 {
            self.last_run = Some((at, calls.unrouted_server_errors > 0));
        }
    }

    /// Takes in a reading's new calls of the release that serves, and returns the change of health that they make.
    pub fn judge(&mut self, release: &ObjectName, calls: &Calls, at: Timestamp) -> Option<Happening> {
        if self.release.replace(release.clone()).as_ref() != Some(release) {
            self.readings.clear();
        }
        self.readings.push_front((at, calls.total, calls.failures()));
        let mut newer = 0;
        self.readings.truncate(JUDGED_READINGS);
        self.readings.retain(|(time, calls, _)| {
            let is_needed = newer < JUDGED_CALLS && at.duration_since(*time) < HOUR;
            newer += calls;
            is_needed
        });
        let (calls, failures) = self.readings.iter().fold((0, 0), |sum, it| (sum.0 + it.1, sum.1 + it.2));
        let is_failing =
            failures == calls || (failures >= DEGRADED_FAILURES && 100 * failures >= DEGRADED_PERCENT * calls);
        let is_degraded = if self.is_degraded { 100 * failures >= RECOVERED_PERCENT * calls } else { is_failing };
        let release = release.clone();
        match (std::mem::replace(&mut self.is_degraded, is_degraded), is_degraded) {
            (false, true) => Some(Happening::Degraded { release, failures, calls }),
            (true, false) => Some(Happening::Recovered { release }),
            _ => None,
        }
    }

    pub fn last_hour(&self, now: Timestamp) -> Calls {
        let recent = self.slots.iter().filter(|(start, _)| now.duration_since(*start) < HOUR);
        recent.fold(Calls::default(), |sum, (_, calls)| sum + *calls)
    }

    /// The release that was failing when the function was last called, if one was.
    pub fn degraded_release(&self) -> Option<&ObjectName> {
        self.release.as_ref().filter(|_| self.is_degraded)
    }

    /// Whether `release` has been called in the last hour.
    pub fn knows(&self, release: &ObjectName, now: Timestamp) -> bool {
        self.release.as_ref() == Some(release)
            && self.readings.front().is_some_and(|it| now.duration_since(it.0) < HOUR)
    }
}

/// The vitals of every function that has been called. Cloning it copies no target's.
#[derive(Debug, Clone, Default)]
pub struct AllVitals(HashMap<(TenantName, TargetId), Arc<ByFunction>>);

type ByFunction = HashMap<FunctionName, Arc<Vitals>>;

impl AllVitals {
    pub fn of_target(&self, tenant: &TenantName, target_id: TargetId) -> Option<&ByFunction> {
        self.0.get(&(tenant.clone(), target_id)).map(Arc::as_ref)
    }

    pub fn get(&self, callee: &Callee) -> Option<&Vitals> {
        self.of_target(&callee.tenant, callee.target_id)?.get(&callee.function).map(Arc::as_ref)
    }

    pub fn insert(&mut self, Callee { tenant, target_id, function }: Callee, vitals: Vitals) {
        Arc::make_mut(self.0.entry((tenant, target_id)).or_default()).insert(function, Arc::new(vitals));
    }

    pub fn retain_tenants(&mut self, keep: impl Fn(&TenantName) -> bool) {
        self.0.retain(|(tenant, _), _| keep(tenant));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The changes of health after readings of so many calls and failures, `minutes` apart.
    fn changes(minutes: i32, readings: &[(u64, u64)]) -> Vec<(usize, bool)> {
        let (mut vitals, release) = (Vitals::default(), "a-1".parse().unwrap());
        let changes = readings.iter().enumerate().filter_map(|(index, (calls, failures))| {
            let calls = Calls::answered(calls - failures, 404, true) + Calls::answered(*failures, 500, true);
            let at = Timestamp::UNIX_EPOCH + SignedDuration::from_mins(1) * minutes * index as i32;
            Some((index, matches!(vitals.judge(&release, &calls, at)?, Happening::Degraded { .. })))
        });
        changes.collect()
    }

    #[test]
    fn a_busy_function_is_degraded_from_a_tenth_until_below_a_twentieth() {
        assert_eq!(changes(1, &[(200, 4), (200, 20), (200, 12), (200, 21), (200, 9)]), [(1, true), (4, false)]);
    }

    #[test]
    fn one_failure_degrades_a_daily_schedule_but_not_a_function_with_other_calls() {
        assert_eq!(changes(24 * 60, &[(1, 0), (1, 1), (1, 0)]), [(1, true), (2, false)]);
        assert_eq!(changes(1, &[(1, 0), (1, 1), (1, 0)]), []);
    }

    #[test]
    fn calls_leave_the_last_hour() {
        let (mut vitals, minute) = (Vitals::default(), |it| Timestamp::UNIX_EPOCH + SignedDuration::from_mins(it));
        (0..120).for_each(|it| vitals.add(Calls::answered(1, 200, true), minute(it)));
        assert_eq!([119, 150, 200].map(|it| vitals.last_hour(minute(it)).total), [60, 25, 0]);
    }
}
