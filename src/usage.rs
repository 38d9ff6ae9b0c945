//! Calls, as the routers count them and as they are billed. Pure.

use std::{collections::HashMap, ops::AddAssign};

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use model::{
    names::{FunctionName, TargetId, TenantName},
    values::Day,
};
use planner::{
    Calls, Observed,
    render::{Key, Kind, labels::Part},
};

/// What "lately" means.
pub const RECENT_DAYS: u16 = 30;
/// A process works out its start time from the node's boot time, which shifts as the clock is set.
const START_JITTER: SignedDuration = SignedDuration::from_secs(2);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Count {
    pub calls: u64,
    /// The calls that were answered with a status of 400 or more.
    pub errors: u64,
    /// Those of the errors whose status was 500 or more.
    #[serde(default, rename = "serverErrors")]
    pub server_errors: u64,
}

impl AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.errors = self.errors.saturating_add(other.errors);
        self.server_errors = self.server_errors.saturating_add(other.server_errors);
    }
}

/// A Function as the router names it, which need not be one of ours.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ReleaseId {
    pub namespace: String,
    pub name: String,
}

impl ReleaseId {
    pub fn of(function: &Key) -> Self {
        let namespace = function.namespace.as_ref().map(ToString::to_string).unwrap_or_default();
        Self { namespace, name: function.name.to_string() }
    }
}

/// Whom the calls of a release count for.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Callee {
    pub tenant: TenantName,
    pub target_id: TargetId,
    pub function: FunctionName,
}

impl Callee {
    /// `None` for anything but one of our Functions.
    pub fn of(live: &Observed) -> Option<Self> {
        let owner = live.owner.as_ref().filter(|_| live.key.kind == Kind::Function && live.is_ours)?;
        let Part::Target(target_id) = owner.part else { return None };
        Some(Self { tenant: owner.tenant.clone(), target_id, function: live.function.clone()? })
    }
}

/// What one router process has counted since it started.
#[derive(Debug, Clone, PartialEq)]
pub struct Counters {
    pub started: Timestamp,
    pub counts: HashMap<ReleaseId, Calls>,
}

impl Counters {
    /// Whether `earlier`, from the same pod, was read from the same process.
    pub fn continues(&self, earlier: &Self) -> bool {
        let has_kept =
            |(release, before): (_, &Calls)| self.counts.get(release).is_some_and(|it| it.total >= before.total);
        self.started.duration_since(earlier.started).abs() <= START_JITTER && earlier.counts.iter().all(has_kept)
    }

    /// The counts that have grown since `earlier`, which this [continues](Self::continues), and by how much.
    pub fn since<'a>(&'a self, earlier: Option<&'a Self>) -> impl Iterator<Item = (&'a ReleaseId, Calls)> {
        let before = move |release| earlier.and_then(|it| it.counts.get(release)).copied().unwrap_or_default();
        let growth = self.counts.iter().map(move |(release, now)| (release, *now - before(release)));
        growth.filter(|(_, growth)| *growth != Calls::default())
    }
}

/// The calls of a tenant or a function in a range of days. What was summed over is absent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub tenant: TenantName,
    #[serde(rename = "slot")]
    pub target_id: Option<TargetId>,
    pub function: Option<FunctionName>,
    pub day: Option<Day>,
    #[serde(flatten)]
    pub count: Count,
    #[schemars(with = "String")]
    pub last_call: Timestamp,
}

/// What each row stands for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    Tenant,
    #[default]
    Function,
    /// One function on one day.
    Day,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counters(started: i64, calls: u64) -> Counters {
        let release = ReleaseId { namespace: "fn-acme".into(), name: "a-1".into() };
        let counts = [(release, Calls::answered(calls, 200, true))].into();
        Counters { started: Timestamp::from_second(started).unwrap(), counts }
    }

    #[test]
    fn a_restart_shows_in_the_start_time_or_in_a_counter_that_fell() {
        assert!(counters(101, 5).continues(&counters(100, 5)));
        assert!(!counters(160, 9).continues(&counters(100, 5)));
        assert!(!counters(101, 4).continues(&counters(100, 5)));
    }
}
