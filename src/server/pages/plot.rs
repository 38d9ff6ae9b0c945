//! The calls of the last days, as bars.

use askama::{Template, filters::HtmlSafe};
use jiff::{Timestamp, ToSpan};

use crate::{
    server::{Refusal, auth::Access},
    usage::{Count, RECENT_DAYS},
};
use model::{
    names::{FunctionName, TargetId},
    text::count,
    values::Day,
};

/// In the units of the drawing, in which each day is 10 wide.
const HEIGHT: u64 = 80;

#[derive(Template)]
#[template(path = "plot.html")]
pub struct Plot {
    days: Vec<(Day, Count)>,
    total: Count,
    peak: u64,
    is_counting: bool,
}

impl HtmlSafe for Plot {}

impl Plot {
    pub async fn recent(
        access: &Access,
        target_id: TargetId,
        function: Option<&FunctionName>,
    ) -> Result<Self, Refusal> {
        let services = access.services();
        let range = Day::of(Timestamp::now()).ending(RECENT_DAYS);
        let counts = services
            .store
            .daily_usage(&access.tenant, target_id, function, access.caller.usage_from(*range.start()))
            .await?;
        let days = range.start().0.series(1.day()).take(RECENT_DAYS.into()).map(Day);
        let days: Vec<_> = days.map(|day| (day, counts.get(&day).copied().unwrap_or_default())).collect();
        let mut total = Count::default();
        days.iter().for_each(|(_, count)| total += *count);
        let peak = days.iter().map(|(_, count)| count.calls).max().unwrap_or(0);
        Ok(Self { days, total, peak, is_counting: services.activity.get().read_at.complete().is_some() })
    }

    /// A bar has a least height, so that a single call still shows.
    fn height(&self, calls: u64) -> u64 {
        calls.saturating_mul(HEIGHT).div_ceil(self.peak.max(1))
    }
}

fn describe(Count { calls, errors, server_errors }: &Count) -> String {
    format!("{}, {} ({server_errors} 5xx)", count(*calls as usize, "call"), count(*errors as usize, "error"))
}
