//! Cron lines in Fission's dialect (robfig/cron 3), which differs from the `cron` crate's in weekdays, in the
//! number of fields, and in firing when either the day of the month or the weekday matches.

use std::{collections::BTreeSet, fmt, str::FromStr};

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use super::Span;
use crate::checked::{Invalid, text_form};

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

/// A line that Fission accepts and that fires at some time. It is sent on as it was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cron(String);

enum Timing {
    Every(Span),
    /// Fires whenever any of these schedules does, in this time zone.
    Calendar(Vec<cron::Schedule>, TimeZone),
}

impl Cron {
    /// Every day at 03:00 UTC.
    pub fn nightly() -> Self {
        Self("0 3 * * *".to_owned())
    }

    /// What is wrong, and what to write, if Fission would not do what this line says. Stored lines may be like that.
    pub fn objection(&self) -> Option<(String, String)> {
        let (zone, line) = split_zone(&self.0);
        let spelled = zone.and_then(|zone| Some((zone, TimeZone::get(zone).ok()?.iana_name()?.to_owned())));
        if let Some((zone, right)) = spelled.filter(|(zone, right)| zone != right) {
            return Some((format!("Fission knows no time zone `{zone}`"), format!("write `{right}`")));
        }
        let message = "this is a schedule of AWS, and Fission would take its minutes for seconds";
        from_aws(line)
            .map(|ours| (message.to_owned(), format!("write `{}{ours}`", &self.0[..self.0.len() - line.len()])))
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        match timing(&self.0).ok()? {
            Timing::Every(span) => Some(span.after(time)),
            Timing::Calendar(schedules, zone) => {
                // The schedules run on wall-clock time, which is passed through them as if it were UTC.
                let wall_clock = TimeZone::UTC.to_timestamp(zone.to_datetime(time)).ok()?;
                let start = chrono::DateTime::from_timestamp(wall_clock.as_second(), 0)?;
                let in_zone = |next: chrono::DateTime<chrono::Utc>| {
                    let civil: DateTime = TimeZone::UTC.to_datetime(Timestamp::from_second(next.timestamp()).ok()?);
                    zone.to_timestamp(civil).ok().filter(|next| *next > time)
                };
                schedules.iter().filter_map(|schedule| schedule.after(&start).find_map(in_zone)).min()
            }
        }
    }
}

fn split_zone(line: &str) -> (Option<&str>, &str) {
    match line.strip_prefix("CRON_TZ=").or_else(|| line.strip_prefix("TZ=")) {
        Some(rest) => rest.split_once(' ').map_or((Some(rest), ""), |(zone, line)| (Some(zone), line)),
        None => (None, line),
    }
}

/// Our line for one in the dialect of AWS, which has no seconds, ends with a year, and counts Sunday as 1.
fn from_aws(line: &str) -> Option<String> {
    if let Some(rate) = regex::regex!(r"(?i)^rate\( ?([0-9]{1,6}) (minute|hour|day)s? ?\)$").captures(line) {
        let number: u32 = rate[1].parse().ok()?;
        return Some(match &*rate[2].to_lowercase() {
            "minute" => format!("@every {number}m"),
            "hour" => format!("@every {number}h"),
            _ => format!("@every {}h", 24 * number),
        });
    }
    let wrapped = line.strip_prefix("cron(").and_then(|line| line.strip_suffix(')'));
    let [minute, hour, day, month, weekday, _year] =
        *wrapped.unwrap_or(line).split(' ').collect::<Vec<_>>().as_array()?;
    // With seconds first, these two fields are the hour and the month, where no dialect has a `?`.
    if wrapped.is_none() && day != "?" && weekday != "?" {
        return None;
    }
    let weekday = regex::regex!(r"(^|[,-])([1-7])").replace_all(weekday, |found: &regex::Captures<'_>| {
        format!("{}{}", &found[1], found[2].parse::<u8>().unwrap_or(1) - 1)
    });
    Some([minute, hour, day, month, &weekday].join(" ").replace('?', "*"))
}

/// Our line for one that Fission refuses, if it is in another well-known dialect.
fn translated(line: &str) -> Option<String> {
    let sunday = |line: &str| regex::regex!(r"([ ,])7$").replace(line, "${1}0").replace("-7", "-6,0");
    let without_year = |line: &str| line.rsplit_once(' ').map(|(start, _)| start.to_owned());
    let quartz = without_year(line).filter(|start| start.split(' ').count() == 6);
    [from_aws(line), Some(sunday(line)), quartz].into_iter().flatten().find(|ours| timing(ours).is_ok())
}

fn timing(line: &str) -> Result<Timing, String> {
    let (zone, line) = split_zone(line);
    let zone = zone.map_or(Ok(TimeZone::UTC), TimeZone::get);
    let zone = zone.map_err(|_| "name a time zone as in CRON_TZ=Europe/Paris".to_owned())?;
    if let Some(interval) = line.strip_prefix("@every ") {
        let go_units = interval.split(|c: char| c.is_ascii_digit()).all(|unit| matches!(unit, "" | "h" | "m" | "s"));
        let span = interval.parse().ok().filter(|_| go_units);
        return span.map(Timing::Every).ok_or_else(|| "`@every` takes h, m and s, as in 1h30m".to_owned());
    }
    let line = match line {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        other => other,
    };
    let (second, [minute, hour, day, month, weekday]) = match line.split(' ').collect::<Vec<_>>()[..] {
        [minute, hour, day, month, weekday] => ("0", [minute, hour, day, month, weekday]),
        [second, minute, hour, day, month, weekday] => (second, [minute, hour, day, month, weekday]),
        _ => return Err("give five fields (minute, hour, day, month, weekday), or a word such as @daily".to_owned()),
    };
    // Each field is rewritten as a list of numbers. `shift` is for weekdays, which the `cron` crate counts from 1.
    let list = |name, text, low, high, words: &[&str], shift: u32| {
        let values = field(text, low, high, words).ok_or_else(|| format!("the {name} takes {low} to {high}"))?;
        Ok::<_, String>(values.iter().map(|value| (value + shift).to_string()).collect::<Vec<_>>().join(","))
    };
    let time = [list("second", second, 0, 59, &[], 0)?, list("minute", minute, 0, 59, &[], 0)?].join(" ");
    let hours = list("hour", hour, 0, 23, &[], 0)?;
    let days = list("day", day, 1, 31, &[], 0)?;
    let months = list("month", month, 1, 12, &MONTHS, 0)?;
    let weekdays = list("weekday", weekday, 0, 6, &WEEKDAYS, 1)?;
    let is_any = |text: &str| text.split(',').any(|part| matches!(part, "*" | "?" | "*/1" | "?/1"));
    let days = if is_any(day) || is_any(weekday) {
        vec![(&*days, &*weekdays)]
    } else {
        vec![(&*days, "*"), ("*", &*weekdays)]
    };
    let schedules = days.iter().map(|(days, weekdays)| format!("{time} {hours} {days} {months} {weekdays}").parse());
    Ok(Timing::Calendar(schedules.collect::<Result<_, cron::error::Error>>().map_err(|error| error.to_string())?, zone))
}

/// The values that one field selects.
fn field(text: &str, low: u32, high: u32, words: &[&str]) -> Option<BTreeSet<u32>> {
    let value = |text: &str| {
        let named = (low..).zip(words).find(|(_, word)| word.eq_ignore_ascii_case(text)).map(|(value, _)| value);
        named.or_else(|| text.parse().ok()).filter(|value| (low..=high).contains(value))
    };
    let mut values = BTreeSet::new();
    for part in text.split(',') {
        let (range, step) = match part.split_once('/') {
            Some((range, step)) => (range, Some(step.parse::<u32>().ok().filter(|step| *step > 0)?)),
            None => (part, None),
        };
        let (first, last) = match range.split_once('-') {
            _ if matches!(range, "*" | "?") => (low, high),
            Some((first, last)) => (value(first)?, value(last)?),
            None => (value(range)?, if step.is_some() { high } else { value(range)? }),
        };
        if first > last {
            return None;
        }
        values.extend((first..=last).step_by(step.unwrap_or(1) as usize));
    }
    Some(values)
}

impl FromStr for Cron {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let word = |word: &str| if word.starts_with('@') { word.to_lowercase() } else { word.to_owned() };
        let line = Self(text.split_whitespace().map(word).collect::<Vec<_>>().join(" "));
        let advice = |rule| translated(&line.0).map_or(rule, |ours| format!("in Fission's dialect, write `{ours}`"));
        timing(&line.0).map_err(|rule| Invalid::new(text, "a cron line", advice(rule)))?;
        match line.next_after(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(line),
            None => Err(Invalid::new(text, "a cron line that ever fires", "that month has no such day")),
        }
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

text_form!(Cron, { "type": "string", "examples": ["*/5 * * * *", "@daily"] });

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// From noon on Saturday, 2 January 2027.
    fn next(line: &str) -> String {
        line.parse::<Cron>().unwrap().next_after("2027-01-02T12:00:00Z".parse().unwrap()).unwrap().to_string()
    }

    #[test]
    fn lines_fire_when_fission_would_fire_them() {
        assert_eq!(next("0 9 * * 1-5"), "2027-01-04T09:00:00Z");
        assert_eq!(next("0 9 * * 0"), "2027-01-03T09:00:00Z");
        assert_eq!(next("0 0 15 * TUE"), "2027-01-05T00:00:00Z");
        assert_eq!(next("*/90 * * * *"), "2027-01-02T13:00:00Z");
        assert_eq!(next("*/10 * * * * *"), "2027-01-02T12:00:10Z");
        assert_eq!(next("@every 1h30m"), "2027-01-02T13:30:00Z");
        assert_eq!(next("CRON_TZ=Asia/Tokyo @midnight"), "2027-01-02T15:00:00Z");
    }

    #[test]
    fn what_fission_would_reject_or_never_fire_is_refused() {
        for line in ["", "* * * *", "0 0 * * 7", "0 0 L * *", "5-1 * * * *", "*/0 * * * *", "0 0 30 2 *", "@every 1d"] {
            assert!(line.parse::<Cron>().is_err(), "{line}");
        }
    }

    #[test]
    fn another_dialect_is_refused_with_ours_spelled_out() {
        for (line, ours) in [
            ("5 8 * * ? *", "`5 8 * * *`"),
            ("0/15 * * * ? *", "`0/15 * * * *`"),
            ("0 18 ? * 2-6 *", "`0 18 * * 1-5`"),
            ("0 8 ? * MON 2027", "`0 8 * * MON`"),
            ("CRON_TZ=Asia/Tokyo 5 8 * * ? *", "`CRON_TZ=Asia/Tokyo 5 8 * * *`"),
            ("cron(5 8 * * ? *)", "`5 8 * * *`"),
            ("rate(5 minutes)", "`@every 5m`"),
            ("rate(1 day)", "`@every 24h`"),
            ("0 4 * * 7", "`0 4 * * 0`"),
            ("0 4 * * 5-7", "`0 4 * * 5-6,0`"),
            ("0 0 12 * * ? *", "`0 0 12 * * ?`"),
            ("CRON_TZ=europe/paris @daily", "`Europe/Paris`"),
        ] {
            let advice = line.parse::<Cron>().map_or_else(|error| error.to_string(), |it| it.objection().unwrap().1);
            assert!(advice.ends_with(&format!("write {ours}")), "{line}: {advice}");
        }
        for line in ["0 0 12 * * ?", "0 12 ? * MON", "CRON_TZ=UTC @daily", "TZ=US/Eastern @daily"] {
            assert_eq!(line.parse::<Cron>().unwrap().objection(), None, "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_accepted_line_fires_later(line in "((\\*|[0-6]|[1-3]-[3-6]|x)(/[0-9])? ){5,6}") {
            let now: Timestamp = "2027-01-02T12:00:00Z".parse().unwrap();
            prop_assert!(line.parse::<Cron>().iter().all(|cron| cron.next_after(now) > Some(now)));
        }
    }
}
