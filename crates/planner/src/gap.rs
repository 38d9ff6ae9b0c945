//! Finds a moment at which Fission can restart without skipping a scheduled run.

use jiff::{SignedDuration, Timestamp};
use model::values::Cron;

/// How long the timer is given to restart.
const GAP: SignedDuration = SignedDuration::from_secs(20);
/// How long after a run its call is taken to have been sent.
const MARGIN: SignedDuration = SignedDuration::from_secs(2);
const LONGEST_WAIT: SignedDuration = SignedDuration::from_secs(90);

/// The start of the first gap in `schedules`, or `now` if none comes soon.
pub fn next(schedules: &[Cron], now: Timestamp) -> Timestamp {
    // A schedule that leaves no gap by itself misses a run in any case.
    let leaves_gaps = |cron: &&Cron| {
        let first = cron.next_after(now);
        first.and_then(|first| Some(cron.next_after(first)?.duration_since(first))).is_none_or(|it| it > GAP + MARGIN)
    };
    let schedules: Vec<_> = schedules.iter().filter(leaves_gaps).collect();
    let mut start = now;
    while start <= now + LONGEST_WAIT {
        let runs = schedules.iter().filter_map(|cron| cron.next_after(start - MARGIN));
        match runs.filter(|run| *run <= start + GAP).max() {
            Some(run) => start = run + MARGIN,
            None => return start,
        }
    }
    now
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(lines: &[&str], second: i64) -> i64 {
        let schedules: Vec<_> = lines.iter().map(|line| line.parse().unwrap()).collect();
        let now = Timestamp::from_second(1_800_000_000 + second).unwrap();
        next(&schedules, now).duration_since(now).as_secs()
    }

    #[test]
    fn a_restart_waits_until_just_after_a_run_that_is_near() {
        assert_eq!([10, 39, 40, 59, 61].map(|second| wait(&["* * * * *"], second)), [0, 0, 22, 3, 1]);
        assert_eq!(wait(&["* * * * *", "10 * * * * *", "@every 5s", "@every 1h"], 50), 22);
    }

    #[test]
    fn schedules_that_leave_no_gap_do_not_hold_it_up() {
        assert_eq!(wait(&["0 * * * * *", "20 * * * * *", "40 * * * * *"], 5), 0);
    }
}
