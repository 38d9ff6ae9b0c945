//! Judges a new release by its calls, against the release before it. `docs/rollouts.md` states the thresholds.

mod sequential;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, fmt, iter::Sum, sync::Arc};

use jiff::Timestamp;
use model::{
    manifest::Gradual,
    names::ObjectName,
    release::Revision,
    values::{Percent, Span},
};

use self::sequential::{Sample, Test};
use crate::{Calls, Cause, CauseKind, LATENCY_BOUNDS};

/// The share of calls that a watched release may fail, whatever the release before it did.
const TOLERATED_FAILURES: Percent = Percent::whole(1);
/// A watch lasts this much longer than one call may take, since a call that hangs is counted only when it ends.
const WATCH_AFTER_TIMEOUT_SECONDS: u32 = 60;
/// The router ends a call that hangs at its `timeout`, and it takes a moment more to be counted.
const STEP_AFTER_TIMEOUT_SECONDS: u32 = 5;
/// After a restart, a step that is due still needs some calls to be judged by.
const RECOUNT: Span = Span::seconds(60);
/// With fewer calls a release has not proved itself.
const CALLS_THAT_PROVE: u64 = 30;
/// By then a failure is more likely to come from something else than from the release.
const LONGEST_WATCH: Span = Span::days(1);
/// A call is slow if it takes this many times the p95 of the serving release, and at least [`SLOW_SECONDS`].
const SLOW_FACTOR: f64 = 2.0;
const SLOW_SECONDS: f64 = 0.25;
const TOLERATED_SLOW_CALLS: Percent = Percent::whole(5);

/// A time in which a release has real traffic, and loses it again if it fails.
#[derive(Debug, Clone)]
pub struct Trial {
    pub revision: Arc<Revision>,
    /// The releases that it is compared with.
    pub baseline: BTreeSet<ObjectName>,
    pub since: Timestamp,
    /// Set for a step of a gradual rollout, in which both releases have traffic.
    pub gradual: Option<Arc<Gradual>>,
}

/// What the routers have counted for a trial.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    /// When the counting began, which after a restart is later than the trial did.
    pub since: Timestamp,
    /// The new release's calls since then.
    pub own: Calls,
    /// The baseline's calls since then.
    pub beside: Calls,
    pub baseline: Recent,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Finding {
    Undecided,
    Passed,
    Failed(Evidence),
}

/// How a release did worse than the one before it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Evidence {
    /// Set if its calls were too slow, and not failing: the seconds that they exceeded.
    pub slower_than: Option<f64>,
    sample: Sample,
    baseline: Sample,
}

/// The latest calls of a release, in bounded memory.
#[derive(Debug, Clone, Copy, Default)]
pub struct Recent {
    many: Window<1000>,
    few: Window<30>,
}

/// At least the latest `CALLS` calls, if there have been so many.
#[derive(Debug, Clone, Copy, Default)]
struct Window<const CALLS: u64> {
    filling: Calls,
    full: Calls,
}

impl<const CALLS: u64> Window<CALLS> {
    fn add(&mut self, calls: Calls) {
        self.filling += calls;
        if self.filling.total >= CALLS {
            self.full = std::mem::take(&mut self.filling);
        }
    }

    fn calls(&self) -> Calls {
        self.full + self.filling
    }
}

/// Several releases taken as one.
impl Sum for Recent {
    fn sum<I: Iterator<Item = Self>>(releases: I) -> Self {
        releases.fold(Self::default(), |mut sum, release| {
            sum.many.full += release.many.calls();
            sum.few.full += release.few.calls();
            sum
        })
    }
}

impl Recent {
    pub fn add(&mut self, calls: Calls) {
        self.many.add(calls);
        self.few.add(calls);
    }

    /// The test of whether a release has more of what `count` counts than this one, and than `tolerated`.
    fn test(&self, tolerated: Percent, count: impl Fn(&Calls) -> Sample) -> (Test, Sample) {
        let baseline = count(&self.many.calls());
        // An outage that began just before the push shows only in the latest calls.
        let lately = count(&self.few.calls()).share();
        (Test::tolerating(tolerated.fraction().max(baseline.plausible_share()).max(lately)), baseline)
    }
}

pub(crate) fn shortest_watch(revision: &Revision) -> Span {
    Span::seconds(revision.release.spec.timeout_seconds + WATCH_AFTER_TIMEOUT_SECONDS)
}

impl Trial {
    /// The trial cannot be passed before this time, and most failures show by then.
    pub fn earliest_end(&self, counts: &Counts) -> Timestamp {
        let Some(gradual) = &self.gradual else { return shortest_watch(&self.revision).after(self.since) };
        let end = gradual.hold.after(self.since).max(gradual.hold.min(RECOUNT).after(counts.since));
        let may_hang = counts.own.total == 0 && counts.beside.total > 0;
        let timeout = Span::seconds(self.revision.release.spec.timeout_seconds + STEP_AFTER_TIMEOUT_SECONDS);
        if may_hang { end.max(timeout.after(self.since)) } else { end }
    }

    /// This may be asked as often as the counts change.
    pub fn judge(&self, counts: &Counts, now: Timestamp) -> Finding {
        let (calls, baseline) = (&counts.own, &counts.baseline);
        let is_due = now >= self.earliest_end(counts);
        let compare = |tolerated, slower_than, count: &dyn Fn(&Calls) -> Sample| {
            let (test, baseline) = baseline.test(tolerated, count);
            (test, Evidence { slower_than, sample: count(calls), baseline })
        };
        let failures = |calls: &Calls| Sample { bad: calls.failures(), total: calls.total };
        let Some(gradual) = &self.gradual else {
            let (test, evidence) = compare(TOLERATED_FAILURES, None, &failures);
            let is_proved = is_due && calls.total >= CALLS_THAT_PROVE && test.favours(evidence.sample);
            return match () {
                () if now >= LONGEST_WATCH.after(self.since) => Finding::Passed,
                () if test.rejects(evidence.sample) => Finding::Failed(evidence),
                () if is_proved => Finding::Passed,
                () => Finding::Undecided,
            };
        };
        let limit = baseline.many.calls().p95().map(|p95| (p95 * SLOW_FACTOR).max(SLOW_SECONDS));
        let slowness = limit.and_then(|limit| LATENCY_BOUNDS.iter().position(|bound| *bound >= limit)).map(|bound| {
            let slow = |calls: &Calls| Sample { bad: calls.slower_than(bound), total: calls.timed() };
            compare(TOLERATED_SLOW_CALLS, Some(LATENCY_BOUNDS[bound]), &slow)
        });
        let mut tests = [compare(gradual.max_errors, None, &failures)].into_iter().chain(slowness);
        match tests.find(|(test, it)| test.rejects(it.sample) || (is_due && test.is_exceeded_by(it.sample))) {
            Some((_, evidence)) => Finding::Failed(evidence),
            None if is_due => Finding::Passed,
            None => Finding::Undecided,
        }
    }
}

impl Evidence {
    /// The cause of a release's failure. `failed` is the commonest error in its logs.
    pub fn cause(&self, failed: Option<Cause>) -> Cause {
        let hint =
            "fix it and push, or `retry` it, unwatched unless its rollout is gradual; `errors` has its tracebacks";
        let Some(failed) = failed else { return Cause::new(CauseKind::Calls, self.to_string(), hint) };
        let message = format!("{}; {self}", model::text::one_line(&failed.message, 240));
        Cause { file: failed.file, line: failed.line, ..Cause::new(CauseKind::Calls, message, hint) }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = self.slower_than.map_or("failed".to_owned(), |seconds| format!("took over {seconds}s"));
        write!(f, "taken back, since {} calls {what}", self.sample)?;
        match self.baseline.total {
            0 => Ok(()),
            _ => write!(f, ", against {} for the release before", self.baseline),
        }
    }
}
