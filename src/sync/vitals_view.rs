//! Adds to the views of a report what a server knows of each function's calls.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    report::Report,
    services::Services,
    view::{FunctionView, TargetView},
};
use model::{
    names::FunctionName,
    text::{count, word},
};
use planner::{Calls, Served, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FunctionHealth {
    Healthy,
    /// The release that serves fails its calls.
    Degraded,
    /// It has had no call in the last hour, or the routers' counters cannot be read.
    Unknown,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastHour {
    pub calls: u64,
    /// Answered with 500 or more.
    pub server_errors: u64,
    /// Estimated from the router's buckets, which end at 10. Fission has them from 1.25.
    pub p95_seconds: Option<f64>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleView {
    /// When a call that came through no route was last counted, which is up to one `scrape` after it.
    #[schemars(with = "Option<String>")]
    pub last_run: Option<Timestamp>,
    pub last_run_failed: bool,
    #[schemars(with = "Option<String>")]
    pub next_run: Option<Timestamp>,
}

impl Services {
    pub fn target_view(&self, report: &Report) -> TargetView {
        let mut view = TargetView::of(report, self.platform.get().router_url.as_ref());
        for (function, (_, status)) in view.functions.iter_mut().zip(&report.states) {
            self.add_vitals(function, report, status);
        }
        view
    }

    pub fn function_view(&self, report: &Report, name: &FunctionName, status: &Status) -> FunctionView {
        let mut view = FunctionView::of(name, status, &report.target, self.platform.get().router_url.as_ref());
        self.add_vitals(&mut view, report, status);
        view
    }

    fn add_vitals(&self, view: &mut FunctionView, report: &Report, status: &Status) {
        let Some(served) = status.serving() else { return };
        let (all, now) = (self.vitals.get(), Timestamp::now());
        let vitals = all.of_target(&report.target.tenant, report.target.id).and_then(|it| it.get(&view.name));
        let is_known = vitals.is_some_and(|vitals| vitals.knows(&served.revision.release.name, now))
            && self.activity.get().read_at.complete().is_some();
        view.health = Some(match report.degraded.contains(&view.name) {
            true => FunctionHealth::Degraded,
            false if is_known => FunctionHealth::Healthy,
            false => FunctionHealth::Unknown,
        });
        view.last_hour = vitals.and_then(|vitals| LastHour::of(&vitals.last_hour(now)));
        view.schedule = ScheduleView::of(served, vitals.and_then(|vitals| vitals.last_run), now);
    }
}

impl FunctionView {
    pub fn is_degraded(&self) -> bool {
        self.health == Some(FunctionHealth::Degraded)
    }
}

impl LastHour {
    fn of(calls: &Calls) -> Option<Self> {
        (calls.total > 0).then(|| Self {
            calls: calls.total,
            server_errors: calls.server_errors,
            p95_seconds: calls.p95(),
        })
    }
}

impl ScheduleView {
    fn of(served: &Served, last: Option<(Timestamp, bool)>, now: Timestamp) -> Option<Self> {
        let schedules = &served.revision.triggers.schedules;
        // The timer counts an `@every` from its last run, or from when it was given the trigger.
        let from = last.map_or(served.since, |(at, _)| at.max(served.since));
        let next = |cron: &model::values::Cron| cron.next_after(from).filter(|at| *at > now).or(cron.next_after(now));
        (!schedules.is_empty()).then(|| Self {
            last_run: last.map(|(at, _)| at),
            last_run_failed: last.is_some_and(|(_, has_failed)| has_failed),
            next_run: schedules.iter().filter_map(next).min(),
        })
    }
}

impl fmt::Display for FunctionHealth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&word(self))
    }
}

impl fmt::Display for LastHour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let share = 100.0 * self.server_errors as f64 / self.calls as f64;
        write!(f, "{}, {share:.1}% 5xx", count(self.calls as usize, "call"))?;
        self.p95_seconds.map_or(Ok(()), |seconds| write!(f, ", p95 {:.0}ms", seconds * 1000.0))
    }
}

impl fmt::Display for ScheduleView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.last_run {
            Some(at) => {
                write!(f, "last run {} (seen at {at:.0})", if self.last_run_failed { "failed" } else { "succeeded" })?
            }
            None => f.write_str("no run seen")?,
        }
        self.next_run.map_or(Ok(()), |at| write!(f, ", next at {at:.0}"))
    }
}
