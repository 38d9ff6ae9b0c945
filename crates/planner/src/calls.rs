//! How a release has answered, as the routers count it.

use std::ops::{Add, AddAssign, Sub};

use model::release::is_default;
use serde::{Deserialize, Serialize};

/// The upper bounds of the router's latency buckets, in seconds. One more bucket takes the rest.
pub const LATENCY_BOUNDS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// Counts of calls. They are stored as JSON, so every later release must read them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Calls {
    pub total: u64,
    /// Answered with 400 or more.
    #[serde(skip_serializing_if = "is_default")]
    pub errors: u64,
    /// Answered with 500 or more.
    #[serde(skip_serializing_if = "is_default")]
    pub server_errors: u64,
    /// Answered with 504. The router answers most calls that pass their `timeout` with 500: see [`Self::cut_off`].
    #[serde(skip_serializing_if = "is_default")]
    pub timeouts: u64,
    /// The caller hung up after waiting for longer than the last of [`LATENCY_BOUNDS`].
    #[serde(skip_serializing_if = "is_default")]
    pub abandoned: u64,
    /// Those that came through no route, as a schedule's or a queue's do.
    #[serde(skip_serializing_if = "is_default")]
    pub unrouted: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub unrouted_server_errors: u64,
    /// How many took at most each of [`LATENCY_BOUNDS`], and then how many were timed at all. Before 1.25, Fission
    /// has no buckets.
    #[serde(skip_serializing_if = "is_default")]
    pub latency: [u64; LATENCY_BOUNDS.len() + 1],
}

impl Calls {
    /// `number` calls that were answered with `status`.
    pub fn answered(number: u64, status: u16, is_routed: bool) -> Self {
        let counted = |applies: bool| if applies { number } else { 0 };
        Self {
            total: number,
            errors: counted(status >= 400),
            server_errors: counted(status >= 500),
            timeouts: counted(status == 504),
            unrouted: counted(!is_routed),
            unrouted_server_errors: counted(!is_routed && status >= 500),
            ..Self::default()
        }
    }

    /// These calls, all of which took `seconds`.
    pub fn taking(self, seconds: f64) -> Self {
        let fits = |index| LATENCY_BOUNDS.get(index).is_none_or(|bound| seconds <= *bound);
        Self { latency: std::array::from_fn(|index| if fits(index) { self.total } else { 0 }), ..self }
    }

    /// The calls that were the function's fault. A status from 400 to 499 is the caller's.
    pub fn failures(&self) -> u64 {
        self.server_errors.saturating_add(self.abandoned).min(self.total)
    }

    /// The calls that got a 5xx other than 504 and may have lasted `timeout_seconds`, as far as the buckets tell.
    pub fn cut_off(&self, timeout_seconds: u32) -> u64 {
        let bound = LATENCY_BOUNDS.iter().rposition(|bound| *bound <= timeout_seconds.into()).unwrap_or_default();
        let late = self.slower_than(bound).saturating_sub(self.timeouts + self.abandoned);
        late.min(self.server_errors.saturating_sub(self.timeouts))
    }

    pub fn timed(&self) -> u64 {
        self.latency[LATENCY_BOUNDS.len()]
    }

    /// How many took longer than the bound with this index.
    pub fn slower_than(&self, bound: usize) -> u64 {
        self.timed().saturating_sub(self.latency[bound])
    }

    /// The seconds within which 95% were answered, estimated as Prometheus does. It is at most the last bound.
    pub fn p95(&self) -> Option<f64> {
        let rank = 0.95 * self.timed() as f64;
        let (mut lower, mut below) = (0.0, 0.0);
        for (upper, within) in LATENCY_BOUNDS.into_iter().zip(self.latency.map(|calls| calls as f64)) {
            if within >= rank {
                return (rank > 0.0).then(|| lower + (upper - lower) * (rank - below) / (within - below));
            }
            (lower, below) = (upper, within);
        }
        Some(lower)
    }

    fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            total: join(self.total, other.total),
            errors: join(self.errors, other.errors),
            server_errors: join(self.server_errors, other.server_errors),
            timeouts: join(self.timeouts, other.timeouts),
            abandoned: join(self.abandoned, other.abandoned),
            unrouted: join(self.unrouted, other.unrouted),
            unrouted_server_errors: join(self.unrouted_server_errors, other.unrouted_server_errors),
            latency: std::array::from_fn(|index| join(self.latency[index], other.latency[index])),
        }
    }
}

impl Add for Calls {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl AddAssign for Calls {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// No count falls below zero.
impl Sub for Calls {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_p95_lies_in_the_bucket_of_the_slowest_twentieth() {
        let taking = |number, seconds| Calls::answered(number, 200, true).taking(seconds);
        assert_eq!((taking(90, 0.001) + taking(10, 0.7)).p95(), Some(0.75));
        assert_eq!(taking(3, 60.0).p95(), Some(10.0));
        assert_eq!(Calls::answered(3, 200, true).p95(), None);
    }

    #[test]
    fn a_500_that_took_as_long_as_the_timeout_was_cut_off() {
        let calls = Calls::answered(2, 500, true).taking(3.01) + Calls::answered(5, 500, true).taking(0.1);
        assert_eq!([calls.cut_off(3), calls.cut_off(60)], [2, 0]);
    }
}
