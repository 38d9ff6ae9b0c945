//! When a function in production is stale, when it is warned about, and when it goes.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Activity, Record};
use model::{
    platform::{Idle, Reaper},
    source::Definition,
    values::{Day, Span},
};

const LONGEST_NOTICE: Span = Span::days(7);

/// What makes a function stale.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Rule {
    /// This long with no change and no call.
    Unused(Span),
    /// This long with no change.
    Unchanged(Span),
    Day(Day),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Expiry {
    pub rule: Rule,
    /// When it becomes stale; once it is near, the run of the reaper that takes it. Absent if that is not known.
    #[schemars(with = "Option<String>")]
    pub at: Option<Timestamp>,
    /// It is close enough to be warned about.
    pub is_near: bool,
    /// It counts calls, and the counters are not being read, so its clock stands still.
    pub is_stopped: bool,
}

/// One function's expiry, and what the planner is to do about it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Outlook {
    pub expiry: Expiry,
    /// Since when it has been warned about for its `ttl`. The record keeps this.
    pub warned: Option<Timestamp>,
    pub is_due: bool,
    /// When the outlook changes if nothing else does.
    pub changes_at: Option<Timestamp>,
}

pub(super) struct Judge<'a> {
    pub reaper: &'a Reaper,
    pub activity: &'a Activity,
    pub plan_ttl: Option<Span>,
    pub now: Timestamp,
}

impl Judge<'_> {
    pub fn outlook(&self, definition: &Definition, record: &Record, last_call: Option<Timestamp>) -> Option<Outlook> {
        let change = record.change.as_ref().filter(|_| !record.is_changed_by(definition))?;
        let changed = change.at;
        let manual = record.pin().map(|pin| &pin.manual).into_iter().chain(change.revived.as_deref());
        let touched = manual.map(|manual| manual.at).fold(changed, Timestamp::max);
        // A yearly job is in use, however long it has been since the last call.
        let ttl = definition.ttl.or(self.plan_ttl.filter(|_| definition.revision.triggers.schedules.is_empty()));
        let by_ttl = ttl.map(|ttl| self.by_ttl(ttl, touched, last_call, change.warned));
        let by_day = definition.expires.map(|day| self.by_day(day, changed));
        let both = || by_ttl.into_iter().chain(by_day);
        let first = both().min_by_key(|it| (!it.is_due, !it.expiry.is_near, it.expiry.at.unwrap_or(Timestamp::MAX)))?;
        let (warned, changes_at) = (by_ttl.and_then(|it| it.warned), both().filter_map(|it| it.changes_at).min());
        Some(Outlook { warned, changes_at, ..first })
    }

    fn by_ttl(
        &self,
        ttl: Span,
        touched: Timestamp,
        last_call: Option<Timestamp>,
        warned: Option<Timestamp>,
    ) -> Outlook {
        let notice = (ttl.duration() / 4).min(LONGEST_NOTICE.duration());
        let (rule, start, stale, seen_until) = match self.reaper.idle {
            Idle::Deploy => (Rule::Unchanged(ttl), touched, Some(ttl.after(touched)), Some(self.now)),
            Idle::Calls => {
                let start = last_call.map_or(touched, |call| call.max(touched));
                let read_at = self.activity.read_at.complete().copied();
                (Rule::Unused(ttl), start, self.activity.reaches(start, ttl), read_at)
            }
        };
        let warn_at = stale.and_then(|stale| stale.checked_sub(notice).ok());
        let warned = warned.filter(|warned| *warned > start);
        let warned = match warn_at {
            Some(warn_at) if seen_until.is_some() => (warn_at <= self.now).then(|| warned.unwrap_or(self.now)),
            _ => warned,
        };
        let Some(since) = warned else {
            let expiry = Expiry { rule, at: stale, is_near: false, is_stopped: seen_until.is_none() };
            return Outlook { expiry, warned, is_due: false, changes_at: warn_at.filter(|at| *at > self.now) };
        };
        // The notice runs in full even for a function that was long idle when its `ttl` was set or shortened.
        let earliest = since.checked_add(notice).unwrap_or(Timestamp::MAX);
        let stale = stale.map_or(earliest, |stale| stale.max(earliest));
        Outlook { warned, ..self.near(rule, stale, seen_until) }
    }

    fn by_day(&self, day: Day, changed: Timestamp) -> Outlook {
        let (rule, stale) = (Rule::Day(day), day.start().max(changed));
        let warn_at = stale.checked_sub(LONGEST_NOTICE.duration()).unwrap_or(stale);
        if warn_at <= self.now {
            return self.near(rule, stale, Some(self.now));
        }
        let expiry = Expiry { rule, at: Some(stale), is_near: false, is_stopped: false };
        Outlook { expiry, warned: None, is_due: false, changes_at: Some(warn_at) }
    }

    /// It goes at the reaper's first run from `stale` on, and only once that moment is known to have passed in silence.
    fn near(&self, rule: Rule, stale: Timestamp, seen_until: Option<Timestamp>) -> Outlook {
        let just_before = stale.checked_sub(SignedDuration::from_nanos(1)).unwrap_or(stale);
        let at = self.reaper.schedule.next_after(just_before);
        let is_due = at.zip(seen_until).is_some_and(|(at, seen_until)| at <= seen_until);
        let changes_at = at.filter(|at| *at > self.now);
        Outlook {
            expiry: Expiry { rule, at, is_near: true, is_stopped: seen_until.is_none() },
            warned: None,
            is_due,
            changes_at,
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unused(ttl) => write!(f, "{ttl} with no change and no call"),
            Self::Unchanged(ttl) => write!(f, "{ttl} with no change"),
            Self::Day(day) => write!(f, "`expires: {day}`"),
        }
    }
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("expires ")?;
        if let Some(at) = self.at {
            write!(f, "{}{}, ", if self.is_near { "" } else { "from " }, at.strftime("%Y-%m-%d %H:%M UTC"))?;
        }
        write!(f, "{} {}", if matches!(self.rule, Rule::Day(_)) { "by" } else { "after" }, self.rule)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::Manual;
    use model::{read::Read, source::fixture};

    /// So many days after the function's last change, which was at midnight on 1 January 2027.
    fn day(days: f64) -> Timestamp {
        "2027-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_secs_f64(days * 86_400.0)
    }

    /// A function, on a platform whose reaper runs at 03:00.
    struct Case {
        definition: Definition,
        record: Record,
        reaper: Reaper,
        plan_ttl: Option<Span>,
        last_call: Option<Timestamp>,
        /// The days on which the counters cannot be read.
        outage: Range<f64>,
    }

    impl Case {
        fn new(settings: &str) -> Self {
            let source = fixture::scan(&[
                ("a/function.yaml", &*format!("runtime: python\n{settings}")),
                ("a/a.py", "main = str"),
            ]);
            let definition = source.functions.values().next().unwrap().definition.clone().unwrap();
            let mut record = Record::default();
            record.note_change(&definition, day(0.0));
            Self { definition, record, reaper: Reaper::default(), plan_ttl: None, last_call: None, outage: 0.0..0.0 }
        }

        /// A reconcile, just after the counters were asked for.
        fn on(&mut self, days: f64) -> Option<Outlook> {
            let mut activity = Activity::default();
            activity.watch(day(0.0)..day(days.min(self.outage.start)));
            if days >= self.outage.end {
                activity.watch(day(self.outage.end)..day(days));
            }
            if !self.outage.contains(&days) {
                activity.read_at = Read::Complete(day(days));
            }
            let judge = Judge { reaper: &self.reaper, activity: &activity, plan_ttl: self.plan_ttl, now: day(days) };
            let outlook = judge.outlook(&self.definition, &self.record, self.last_call)?;
            self.record.change.as_mut()?.warned = outlook.warned;
            Some(outlook)
        }

        /// The first day with a warning and the day on which it goes, with a reconcile every three hours from `first` on.
        fn life(&mut self, first: f64) -> (Option<f64>, Option<f64>) {
            let mut warned = None;
            let gone = (0..8 * 200).map(|step| first + f64::from(step) / 8.0).find(|days| {
                let outlook = self.on(*days);
                warned = warned.or(outlook.filter(|it| it.expiry.is_near).map(|_| *days));
                outlook.is_some_and(|it| it.is_due)
            });
            (warned, gone)
        }
    }

    #[test]
    fn the_warning_comes_a_week_or_a_quarter_ahead_and_the_reaper_at_its_next_run() {
        assert_eq!(Case::new("ttl: 60d").life(0.0), (Some(53.0), Some(60.125)));
        assert_eq!(Case::new("ttl: 8d").life(0.0), (Some(6.0), Some(8.125)));
        assert_eq!(Case::new("expires: 2027-01-31").life(0.0), (Some(23.0), Some(30.125)));
        assert_eq!(Case::new("").life(0.0), (None, None));
    }

    #[test]
    fn a_call_or_a_revival_starts_the_clock_again_but_does_not_move_a_day() {
        let mut case = Case::new("ttl: 8d");
        assert!(case.on(7.0).unwrap().expiry.is_near);
        case.last_call = Some(day(7.5));
        assert_eq!(case.life(7.5), (Some(13.5), Some(16.125)));
        case.record.change.as_mut().unwrap().revived =
            Some(Manual { by: "admin".into(), reason: String::new(), at: day(20.0) }.into());
        assert_eq!(case.life(20.0), (Some(26.0), Some(28.125)));

        let mut case = Case { last_call: Some(day(29.0)), ..Case::new("ttl: 8d\nexpires: 2027-01-31") };
        assert_eq!(case.life(29.0).1, Some(30.125));
    }

    #[test]
    fn the_clock_stands_while_the_counters_cannot_be_read() {
        assert_eq!(Case { outage: 2.0..52.0, ..Case::new("ttl: 8d") }.life(0.0), (Some(56.0), Some(58.125)));
        assert_eq!(Case { outage: 7.0..57.0, ..Case::new("ttl: 8d") }.life(0.0), (Some(6.0), Some(58.125)));
        // Stale already, but a call before the reaper's run would have gone unseen.
        assert_eq!(Case { outage: 8.1..999.0, ..Case::new("ttl: 8d") }.life(0.0).1, None);
    }

    #[test]
    fn idle_deploy_needs_no_counters_and_ignores_calls() {
        let reaper = Reaper { idle: Idle::Deploy, ..Reaper::default() };
        let mut case = Case { reaper, outage: 0.0..999.0, last_call: Some(day(5.0)), ..Case::new("ttl: 8d") };
        assert_eq!(case.life(0.0), (Some(6.0), Some(8.125)));
    }

    #[test]
    fn the_plans_ttl_gives_way_to_the_functions_own_and_spares_a_schedule() {
        let gone = |settings| Case { plan_ttl: Some(Span::days(8)), ..Case::new(settings) }.life(0.0).1;
        let settings = ["", "ttl: 12d", "schedule: '@yearly'", "schedule: '@yearly'\nttl: 12d"];
        assert_eq!(settings.map(gone), [Some(8.125), Some(12.125), None, Some(12.125)]);
    }

    #[test]
    fn a_function_that_is_stale_when_the_plan_gains_a_ttl_gets_the_whole_notice() {
        assert_eq!(Case { plan_ttl: Some(Span::days(30)), ..Case::new("") }.life(90.0), (Some(90.0), Some(97.125)));
    }
}
