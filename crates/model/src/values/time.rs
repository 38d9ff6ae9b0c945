//! Lengths of time and calendar days.

use std::{fmt, str::FromStr, time::Duration};

use jiff::{Timestamp, civil::Date, tz::TimeZone};

use crate::checked::{Invalid, text_form};

/// A positive length of time, short enough that adding it to the present cannot overflow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(Duration);

impl Span {
    const MAX: Duration = Duration::from_hours(100 * 365 * 24);

    pub const fn seconds(seconds: u32) -> Self {
        Self(Duration::from_secs(seconds as u64))
    }

    pub const fn days(days: u16) -> Self {
        Self(Duration::from_hours(days as u64 * 24))
    }

    pub const fn duration(self) -> Duration {
        self.0
    }

    pub fn whole_seconds(self) -> u64 {
        self.0.as_secs() + u64::from(self.0.subsec_nanos() > 0)
    }

    pub fn after(self, start: Timestamp) -> Timestamp {
        start.checked_add(self.0).unwrap_or(Timestamp::MAX)
    }
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |rule| Invalid::new(text, "a length of time", rule);
        let has_bare_capital_m = text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M");
        if has_bare_capital_m {
            return Err(invalid("`M` could be minutes or months; use `m` for minutes, or count days"));
        }
        let parsed = humantime::parse_duration(&text.to_lowercase()).ok();
        let span = parsed.filter(|span| !span.is_zero() && *span <= Self::MAX);
        span.map(Self).ok_or_else(|| invalid("give a unit, as in 45s, 10m, 12h or 30d"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
        let millis = self.0.as_millis().max(1);
        let (name, size) = units.into_iter().find(|(_, size)| millis.is_multiple_of(*size)).unwrap_or(("ms", 1));
        write!(f, "{}{name}", millis / size)
    }
}

/// A day in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(pub Date);

impl Day {
    /// The first whole day after `time`.
    pub fn after(time: Timestamp) -> Self {
        Self::of(Span::days(1).after(time))
    }

    pub fn of(time: Timestamp) -> Self {
        Self(TimeZone::UTC.to_datetime(time).date())
    }

    /// The range of `days` days that ends with this one.
    pub fn ending(self, days: u16) -> std::ops::RangeInclusive<Self> {
        Self(self.0.saturating_sub(jiff::SignedDuration::from_hours(24 * (i64::from(days) - 1))))..=self
    }

    pub fn start(self) -> Timestamp {
        self.0.to_zoned_datetime(TimeZone::UTC).map_or(Timestamp::MAX, |start| start.timestamp())
    }
}

impl FromStr for Day {
    type Err = Invalid;

    /// Accepts common date formats, but refuses text that could mean two days, such as `01/02/2027`.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let words: Vec<_> = text.split(['-', '/', '.', ' ', ',']).filter(|word| !word.is_empty()).collect();
        let spelled = ["%Y %m %d", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y", "%d %m %Y", "%m %d %Y"];
        let readings = spelled.iter().filter_map(|format| Date::strptime(format, words.join(" ")).ok());
        let mut days: Vec<Date> = text.parse().into_iter().chain(readings).filter(|day| day.year() >= 2000).collect();
        days.dedup();
        match days[..] {
            [day] => Ok(Self(day)),
            [first, second, ..] => Err(Invalid::new(text, "one day", format!("write {first} or {second}"))),
            [] => Err(Invalid::new(text, "a day", "write it as year-month-day, as in 2027-06-30")),
        }
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

text_form!(Span, { "type": "string", "examples": ["60s", "30d"] });
text_form!(Day, { "type": "string", "format": "date" });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_need_a_clear_unit_and_cannot_overflow() {
        assert_eq!(
            ["30D", "1h 30m", "90 days"].map(|text| text.parse::<Span>().unwrap().to_string()),
            ["30d", "90m", "90d"]
        );
        assert!(["60", "0s", "1M", "99999999999y", "-1s"].iter().all(|text| text.parse::<Span>().is_err()));
    }

    #[test]
    fn a_day_is_read_unless_it_is_ambiguous() {
        for text in ["2027-06-30", "2027/6/30", "30.06.2027", "06/30/2027", "30 June 2027", "Jun 30, 2027"] {
            assert_eq!(text.parse::<Day>().unwrap().to_string(), "2027-06-30", "{text}");
        }
        assert!("01/02/2027".parse::<Day>().unwrap_err().to_string().ends_with("write 2027-02-01 or 2027-01-02"));
        assert!("01/02/27".parse::<Day>().is_err());
    }
}
