//! The timer, which fires TimeTriggers. It reads cron lines in the dialect of robfig/cron.

use std::{sync::Arc, time::Duration};

use axum::body::Bytes;
use http::{Request, header};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use serde_json::Value;

use super::{Fission, install::served, json::Json, kubernetes::Kind, router, spawn};

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

pub async fn run(fission: Arc<Fission>) {
    for second in Timestamp::now().as_second()..Timestamp::MAX.as_second() {
        let now = Timestamp::from_second(second).unwrap();
        tokio::time::sleep(Duration::try_from(now.duration_since(Timestamp::now())).unwrap_or_default()).await;
        for trigger in served(&fission, "timer", Kind::TIME_TRIGGER) {
            let created = trigger["metadata"]["creationTimestamp"].text().parse().unwrap();
            let is_due = is_due(trigger["spec"]["cron"].text(), created, now);
            let verdict = is_due.map(|_| "CronRegistered").ok_or("InvalidCron");
            fission.api.set_condition(Kind::TIME_TRIGGER, &trigger, "Scheduled", verdict).await;
            if is_due == Some(true) {
                spawn(fire(fission.clone(), trigger));
            }
        }
    }
}

async fn fire(fission: Arc<Fission>, trigger: Arc<Value>) {
    let spec = &trigger["spec"];
    if let Some(function) = fission.cache.get(Kind::FUNCTION, trigger.namespace(), spec["functionref"]["name"].text()) {
        let request = Request::builder().method(spec["method"].as_str().unwrap_or("POST"));
        let request = request.uri(spec["subpath"].as_str().unwrap_or("/")).header(header::HOST, "router");
        let request = request.header("x-fission-timer-name", trigger.name()).body(Bytes::new());
        router::call(&fission, &function, "", request.unwrap()).await;
    }
}

/// Gives `None` for a line that is not valid.
fn is_due(line: &str, created: Timestamp, now: Timestamp) -> Option<bool> {
    let (zone, line) = match line.strip_prefix("CRON_TZ=").or(line.strip_prefix("TZ=")) {
        Some(rest) => rest.split_once(' ').and_then(|(zone, line)| Some((TimeZone::get(zone).ok()?, line)))?,
        None => (TimeZone::UTC, line),
    };
    if let Some(interval) = line.strip_prefix("@every ") {
        let interval = interval.parse::<SignedDuration>().ok()?.as_secs().max(1);
        return Some(now > created && (now.as_second() - created.as_second()) % interval == 0);
    }
    let line = match line {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        fields => fields,
    };
    let mut fields: Vec<_> = line.split_whitespace().collect();
    if fields.len() == 5 {
        fields.insert(0, "0");
    }
    let [second, minute, hour, day, month, weekday] = fields.try_into().ok()?;
    let time = zone.to_datetime(now);
    let is_day = includes(day, (1, 31), &[], time.day())?;
    let is_weekday = includes(weekday, (0, 6), &WEEKDAYS, time.weekday().to_sunday_zero_offset())?;
    let is_either_open = [day, weekday].iter().any(|field| matches!(*field, "*" | "?"));
    let parts = [
        includes(second, (0, 59), &[], time.second())?,
        includes(minute, (0, 59), &[], time.minute())?,
        includes(hour, (0, 23), &[], time.hour())?,
        includes(month, (1, 12), &MONTHS, time.month())?,
        if is_either_open { is_day && is_weekday } else { is_day || is_weekday },
    ];
    Some(!parts.contains(&false))
}

fn includes(field: &str, (least, most): (i8, i8), names: &[&str], value: i8) -> Option<bool> {
    let number = |text: &str| {
        let named = names.iter().position(|name| name.eq_ignore_ascii_case(text)).map(|index| index as i8 + least);
        named.or(text.parse().ok()).filter(|number| (least..=most).contains(number))
    };
    let mut is_included = false;
    for part in field.split(',') {
        let (range, step) = part.split_once('/').unwrap_or((part, "1"));
        let (first, last) = match range.split_once('-') {
            Some((first, last)) => (number(first)?, number(last)?),
            None if matches!(range, "*" | "?") => (least, most),
            None => (number(range)?, if part.contains('/') { most } else { number(range)? }),
        };
        is_included |= (first..=last).step_by(step.parse().ok().filter(|step| *step > 0)?).any(|it| it == value);
    }
    Some(is_included)
}
