//! Wald's sequential probability ratio test for a share of bad calls. Its error rate holds however often it is asked.

use std::fmt;

/// The test tells the tolerated share from one with this many times its odds.
const WORSE_ODDS: f64 = 8.0;
/// A sample is rejected once the worse share makes it this many times as likely as the tolerated one does.
const LIKELIHOOD_RATIO: f64 = 100_000.0;
/// A baseline with no bad call is taken to have had this many more good ones, so that a release can be judged even
/// if the one before it was hardly called.
const ASSUMED_GOOD_CALLS: u64 = 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Sample {
    pub bad: u64,
    pub total: u64,
}

impl Sample {
    pub fn share(self) -> f64 {
        self.bad as f64 / self.total.max(1) as f64
    }

    /// The highest true share that this sample could well have come from.
    pub fn plausible_share(self) -> f64 {
        let assumed = if self.bad == 0 { ASSUMED_GOOD_CALLS } else { 0 };
        Self { total: self.total + assumed, ..self }.wilson_bound(2.0)
    }

    /// The end of the Wilson score interval that lies `z` standard deviations away, upwards if `z` is positive.
    fn wilson_bound(self, z: f64) -> f64 {
        let (bad, total) = (self.bad as f64, self.total as f64);
        (bad + z * z / 2.0 + z * (bad * (1.0 - self.share()) + z * z / 4.0).sqrt()) / (total + z * z)
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.bad, self.total)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Test {
    tolerated: f64,
}

impl Test {
    pub fn tolerating(share: f64) -> Self {
        Self { tolerated: share.min(1.0) }
    }

    pub fn rejects(self, sample: Sample) -> bool {
        self.log_likelihood_ratio(sample) >= LIKELIHOOD_RATIO.ln()
    }

    /// Whether the tolerated share explains the sample at least as well as the worse one does.
    pub fn favours(self, sample: Sample) -> bool {
        self.log_likelihood_ratio(sample) <= 0.0
    }

    /// Whether the true share is above the tolerated one, if only a little. This may be asked only once of a sample.
    pub fn is_exceeded_by(self, sample: Sample) -> bool {
        // The normal approximation does not hold for a handful of bad calls.
        sample.bad >= 10 && sample.wilson_bound(-4.0) > self.tolerated
    }

    fn log_likelihood_ratio(self, Sample { bad, total }: Sample) -> f64 {
        bad as f64 * WORSE_ODDS.ln() - total as f64 * (self.tolerated * (WORSE_ODDS - 1.0)).ln_1p()
    }
}
