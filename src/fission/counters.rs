//! Parses one router's call counters from its Prometheus metrics page, a line at a time.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use crate::usage::{Counters, ReleaseId};
use planner::{Calls, LATENCY_BOUNDS};

const FUNCTION_METRICS: &str = "fission_function_";
const CALLS: &str = "fission_function_calls_total{";
const BUCKETS: &str = "fission_function_overhead_seconds_bucket{";
const STARTED: &str = "process_start_time_seconds ";
/// The router's status for a call whose caller hung up.
const HUNG_UP: u16 = 499;

#[derive(Default)]
pub(super) struct Page {
    started: Option<Timestamp>,
    has_overflowed: bool,
    counts: HashMap<ReleaseId, Calls>,
    /// The calls whose callers hung up within the last latency bound, and all of those whose callers did.
    hang_ups: HashMap<ReleaseId, (u64, u64)>,
}

/// One line of a metric.
#[derive(Debug, PartialEq)]
struct Series {
    release: ReleaseId,
    status: u16,
    is_routed: bool,
    /// The upper bound of a latency bucket.
    bound: Option<f64>,
    value: u64,
}

impl Page {
    /// Fails on a counter that cannot be parsed. Skipping it would make a function that has calls look idle.
    pub fn add(&mut self, line: &str) -> Result<(), String> {
        let unreadable = || format!("cannot read the line `{}`", model::text::one_line(line, 120));
        if let Some(seconds) = line.strip_prefix(STARTED) {
            let since_epoch = number(seconds).and_then(|it| SignedDuration::try_from_secs_f64(it).ok());
            self.started = Some(since_epoch.and_then(|it| Timestamp::from_duration(it).ok()).ok_or_else(unreadable)?);
        } else if line.starts_with(FUNCTION_METRICS) && is_overflow(line) {
            self.has_overflowed |= line.starts_with(CALLS);
        } else if let Some(rest) = line.strip_prefix(CALLS) {
            let Series { release, status, is_routed, value, .. } = series(rest).ok_or_else(unreadable)?;
            *self.counts.entry(release).or_default() += Calls::answered(value, status, is_routed);
        } else if let Some(rest) = line.strip_prefix(BUCKETS) {
            self.add_bucket(series(rest).ok_or_else(unreadable)?);
        }
        Ok(())
    }

    fn add_bucket(&mut self, Series { release, status, bound, value, .. }: Series) {
        let bounds = || LATENCY_BOUNDS.into_iter().chain([f64::INFINITY]);
        let Some(index) = bounds().position(|known| Some(known) == bound) else { return };
        if status == HUNG_UP && index + 1 >= LATENCY_BOUNDS.len() {
            let (early, all) = self.hang_ups.entry(release.clone()).or_default();
            let count = if index < LATENCY_BOUNDS.len() { early } else { all };
            *count = count.saturating_add(value);
        }
        let bucket = &mut self.counts.entry(release).or_default().latency[index];
        *bucket = bucket.saturating_add(value);
    }

    /// Whether the router has counted calls without saying whose they were.
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    /// Fails without the process's start time. An idle router has no counters, so only that shows the page is metrics.
    pub fn finish(mut self) -> Result<Counters, String> {
        for (release, (early, all)) in self.hang_ups {
            self.counts.entry(release).or_default().abandoned = all.saturating_sub(early);
        }
        let started = self.started.ok_or("its answer is not a page of metrics")?;
        Ok(Counters { started, counts: self.counts })
    }
}

/// Past a limit, OpenTelemetry folds all further series into one with this label. A quote in a label's value is
/// escaped, so no route can imitate it.
fn is_overflow(line: &str) -> bool {
    line.contains("otel_metric_overflow=\"true\"")
}

fn number(text: &str) -> Option<f64> {
    text.split_whitespace().next()?.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

/// Reads `name="value",...} 12`. Each value is scanned to its end, as a route may contain text like a label.
fn series(mut rest: &str) -> Option<Series> {
    let mut namespace = None;
    let mut name = None;
    let (mut status, mut is_routed, mut bound) = (None, true, None);
    while !rest.starts_with('}') {
        let (label, quoted) = rest.split_once("=\"")?;
        let mut is_escaped = false;
        let is_end = |c: char| {
            let is_end = c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            is_end
        };
        let (value, after) = quoted.split_once(is_end)?;
        match label {
            "function_namespace" => namespace = Some(value),
            "function_name" => name = Some(value),
            "code" => status = value.parse().ok(),
            "path" => is_routed = !value.is_empty(),
            "le" => bound = value.parse().ok(),
            _ => {}
        }
        rest = after.trim_start_matches(',');
    }
    let release = ReleaseId { namespace: namespace?.to_owned(), name: name?.to_owned() };
    Some(Series { release, status: status?, is_routed, bound, value: number(&rest[1..])? as u64 })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> Result<Counters, String> {
        let mut page = Page::default();
        text.lines().try_for_each(|line| page.add(line))?;
        page.finish()
    }

    fn hello() -> ReleaseId {
        ReleaseId { namespace: "fn-acme".into(), name: "hello-1".into() }
    }

    #[test]
    fn a_releases_series_are_summed() {
        let counters = read(
            r#"# TYPE fission_function_calls_total counter
fission_function_calls_total{code="200",function_name="hello-1",function_namespace="fn-acme",method="GET",path="/a"} 1.000001e+06
fission_function_calls_total{code="500",function_name="hello-1",function_namespace="fn-acme",method="POST",path=""} 2
fission_function_errors_total{code="500",function_name="hello-1",function_namespace="fn-acme",method="POST",path=""} 2
fission_function_overhead_seconds_count{function_name="hello-1",function_namespace="fn-acme"} 9
process_start_time_seconds 1.7989056e+09"#,
        );
        let counts = [(hello(), Calls::answered(1_000_001, 200, true) + Calls::answered(2, 500, false))].into();
        assert_eq!(counters, Ok(Counters { started: Timestamp::from_second(1_798_905_600).unwrap(), counts }));
    }

    #[test]
    fn a_caller_who_hangs_up_counts_against_the_function_only_after_a_long_wait() {
        let labels = r#"code="499",function_name="hello-1",function_namespace="fn-acme",path="/a""#;
        let buckets =
            [("5", 1), ("10", 2), ("+Inf", 5)].map(|(le, calls)| format!("{BUCKETS}{labels},le=\"{le}\"}} {calls}\n"));
        let page = format!("{CALLS}{labels}}} 5\n{}{STARTED}1", buckets.concat());
        let calls = read(&page).unwrap().counts[&hello()];
        assert_eq!((calls.failures(), calls.server_errors, calls.timed()), (3, 0, 5));
    }

    #[test]
    fn series_that_were_folded_into_one_leave_the_others_readable() {
        let mut page = Page::default();
        page.add(&format!(r#"{CALLS}code="200",function_name="hello-1",function_namespace="fn-acme"}} 3"#)).unwrap();
        assert!(!page.has_overflowed());
        page.add(&format!(r#"{BUCKETS}otel_metric_overflow="true",le="5"}} 9"#)).unwrap();
        page.add(&format!(r#"{CALLS}otel_metric_overflow="true"}} 9"#)).unwrap();
        page.add(&format!("{STARTED}1")).unwrap();
        assert!(page.has_overflowed());
        assert_eq!(page.finish().unwrap().counts[&hello()].total, 3);
    }

    #[test]
    fn a_foreign_or_truncated_page_is_an_error() {
        assert!(read("<html>Welcome</html>").is_err());
        assert!(read("process_start_time_seconds 1\nfission_function_calls_total{function_name=\"hel").is_err());
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn no_path_changes_whose_call_it_is(path in r#"(\\|"|,|\}|function_name="b"| 7|é)*"#) {
            let path = path.replace('\\', r"\\").replace('"', "\\\"");
            let line = format!(r#"code="200",function_name="hello-1",function_namespace="fn-acme",path="{path}"}} 3"#);
            prop_assert_eq!(series(&line).map(|it| (it.release, it.value)), Some((hello(), 3)));
        }
    }
}
