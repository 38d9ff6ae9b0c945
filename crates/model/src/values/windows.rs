//! The hours of the week in which production may be deployed.

use std::{fmt, ops::Range, str::FromStr};

use jiff::{
    SignedDuration, Timestamp, ToSpan,
    civil::{Date, Time},
    tz::TimeZone,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checked::{Invalid, checked_text, text_form};

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY_MINUTES: i64 = 24 * 60;

/// Outside these hours, a commit waits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Windows {
    pub time_zone: Zone,
    /// With none, every deploy needs an approval.
    pub hours: Vec<Hours>,
}

checked_text!(
    Zone,
    "a time zone",
    |text| TimeZone::get(text).is_ok(),
    "name one as in Europe/Paris",
    { "type": "string", "examples": ["Europe/Paris"] }
);

/// Such as `Mon-Thu 09:00-17:00`. Hours that end before they begin go on into the next day.
#[derive(Debug, Clone, PartialEq)]
pub struct Hours {
    text: String,
    /// From Monday on.
    days: [bool; 7],
    /// Counted from the midnight that begins each of the days.
    minutes: Range<i64>,
}

impl Windows {
    fn zone(&self) -> TimeZone {
        TimeZone::get(self.time_zone.as_str()).unwrap_or(TimeZone::UTC)
    }

    /// The first moment from `now` on that is in a window, if there is one.
    pub fn next_open(&self, now: Timestamp) -> Option<Timestamp> {
        let zone = self.zone();
        let today = zone.to_datetime(now).date();
        let days = (-1..=7).filter_map(|offset| today.checked_add(offset.days()).ok());
        let windows =
            days.flat_map(|day| self.hours.iter().filter_map(|hours| hours.on(day, &zone)).collect::<Vec<_>>());
        windows.filter(|window| now < window.end && !window.is_empty()).map(|window| window.start.max(now)).min()
    }

    /// Such as `Mon 09:00 Europe/Paris`.
    pub fn describe(&self, time: Timestamp) -> String {
        format!("{} {}", self.zone().to_datetime(time).strftime("%a %H:%M"), self.time_zone)
    }
}

impl Hours {
    fn on(&self, day: Date, zone: &TimeZone) -> Option<Range<Timestamp>> {
        // The minutes are added on the wall clock, so that a change to summer time moves no window.
        let at = |minutes| {
            let time = day.to_datetime(Time::MIN).checked_add(SignedDuration::from_mins(minutes)).ok()?;
            zone.to_timestamp(time).ok()
        };
        let is_listed = self.days[usize::from(day.weekday().to_monday_zero_offset().unsigned_abs())];
        is_listed.then_some(at(self.minutes.start)?..at(self.minutes.end)?)
    }
}

fn days(text: &str) -> Option<[bool; 7]> {
    let day = |name: &str| DAYS.iter().position(|day| name.trim().len() >= 3 && day.starts_with(name.trim()));
    let mut listed = [false; 7];
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = day(first).zip(day(last))?;
        (0..=(last + 7 - first) % 7).for_each(|step| listed[(first + step) % 7] = true);
    }
    Some(listed)
}

impl FromStr for Hours {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let read = || {
            let plain = text.to_lowercase().replace('–', "-");
            let form = regex::regex!(r"^([a-z, -]*?) *([0-9]{1,2}):([0-5][0-9]) *- *([0-9]{1,2}):([0-5][0-9])$");
            let found = form.captures(plain.trim())?;
            let minutes = |at: usize| Some(found[at].parse::<i64>().ok()? * 60 + found[at + 1].parse::<i64>().ok()?);
            let (start, end) = minutes(2).zip(minutes(4))?;
            let minutes = start..if end < start { end + DAY_MINUTES } else { end };
            let hours = Self { text: text.to_owned(), days: days(&found[1])?, minutes };
            (start < DAY_MINUTES && end <= DAY_MINUTES && start != end).then_some(hours)
        };
        let rule = "write days and hours, as in Mon-Fri 09:00-17:00 or, in quotes, 'Mon, Wed 09:00-17:00'";
        read().ok_or_else(|| Invalid::new(text, "a window", rule))
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

text_form!(Hours, { "type": "string", "examples": ["Mon-Fri 09:00-17:00"] });

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn in_paris(hours: &str) -> Result<Windows, Invalid> {
        Ok(Windows { time_zone: "Europe/Paris".parse()?, hours: vec![hours.parse()?] })
    }

    #[test]
    fn a_window_follows_the_wall_clock_of_its_zone() {
        for (hours, now, open) in [
            ("Mon-Thu 09:00-17:00", "2027-01-11T08:00Z", "2027-01-11T08:00Z"),
            ("Mon-Thu 09:00-17:00", "2027-01-14T16:00Z", "2027-01-18T08:00Z"),
            ("MONDAY – thurs 9:00 – 17:00", "2027-03-26T12:00Z", "2027-03-29T07:00Z"),
            ("Fri 22:00-02:00", "2027-01-16T00:30Z", "2027-01-16T00:30Z"),
            ("Sat-Mon, Wed 00:00-24:00", "2027-01-12T12:00Z", "2027-01-12T23:00Z"),
            ("Mon-Sun 10:00-11:00", "2027-01-16T10:00Z", "2027-01-17T09:00Z"),
        ] {
            assert_eq!(in_paris(hours).unwrap().next_open(now.parse().unwrap()), open.parse().ok(), "{hours}");
        }
        for hours in [
            "Mon",
            "14:00-17:00",
            "Mo 09:00-17:00",
            "Mon 9-17",
            "Mon 09:00-25:00",
            "Mon 09:00-09:00",
            "Mon 9:00am-5:00pm",
        ] {
            assert!(in_paris(hours).is_err(), "{hours}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_window_opens_within_a_week_and_is_then_open(
            hours in "(mon|sun)(-wed)? [01][3-9]:[03]0-2[0-3]:15",
            second in 1_700_000_000..1_900_000_000_i64,
        ) {
            let (windows, now) = (in_paris(&hours).unwrap(), Timestamp::from_second(second).unwrap());
            let open = windows.next_open(now).unwrap();
            prop_assert!(now <= open && open.duration_since(now).as_hours() <= 7 * 24);
            prop_assert_eq!(windows.next_open(open), Some(open));
        }
    }
}
