//! Which open pull requests get a preview.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;

use model::platform::Previews;

#[derive(Debug, Clone, Copy)]
pub struct Candidate {
    pub number: u32,
    /// When its head was first seen.
    pub pushed_at: Timestamp,
    /// Someone with write access pushed its head, or approved that very commit.
    pub is_trusted: bool,
    pub has_preview: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Deploy,
    /// Until the next push.
    Expired,
    NeedsApproval,
    /// The plan's places are all taken.
    NoRoom,
}

pub fn is_expired(pushed_at: Timestamp, plan: Previews, now: Timestamp) -> bool {
    plan.ttl.after(pushed_at) <= now
}

/// A preview is never evicted for a newer one, since someone may be using it. Free places go to the latest pushes.
pub fn decide(mut candidates: Vec<Candidate>, plan: Previews, now: Timestamp) -> BTreeMap<u32, Verdict> {
    candidates.sort_by_key(|it| Reverse((it.has_preview, it.pushed_at, it.number)));
    let mut places = 0..plan.max;
    let mut judge = |candidate: &Candidate| match candidate {
        it if is_expired(it.pushed_at, plan, now) => Verdict::Expired,
        it if !it.is_trusted => Verdict::NeedsApproval,
        _ => places.next().map_or(Verdict::NoRoom, |_| Verdict::Deploy),
    };
    candidates.iter().map(|candidate| (candidate.number, judge(candidate))).collect()
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};
    use model::values::Span;

    /// Each candidate is its time of push, whether it is trusted, and whether it has a preview. It is now 100.
    fn verdicts(max: u16, candidates: &[(i64, bool, bool)]) -> Vec<Verdict> {
        let at = |second| Timestamp::from_second(second).unwrap();
        let candidates = (1..).zip(candidates).map(|(number, &(pushed, is_trusted, has_preview))| Candidate {
            number,
            pushed_at: at(pushed),
            is_trusted,
            has_preview,
        });
        decide(candidates.collect(), Previews { max, ttl: Span::seconds(50) }, at(100)).into_values().collect()
    }

    #[test]
    fn a_running_preview_keeps_its_place_and_the_latest_push_gets_the_next() {
        assert_eq!(verdicts(2, &[(60, true, true), (90, true, false), (80, true, false)]), [Deploy, Deploy, NoRoom]);
    }

    #[test]
    fn expired_and_unapproved_pull_requests_take_no_place() {
        let candidates = [(50, true, true), (99, false, true), (51, true, false)];
        assert_eq!(verdicts(1, &candidates), [Expired, NeedsApproval, Deploy]);
    }

    #[test]
    fn a_lowered_cap_removes_the_stalest() {
        assert_eq!(verdicts(1, &[(70, true, true), (60, true, true)]), [Deploy, NoRoom]);
    }
}
