//! Reads the logs of running functions from a cursor on, so that following them needs no open stream.

use std::{collections::BTreeMap, fmt, str::FromStr};

use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use super::{
    Pods,
    pods::{self, name},
};
use crate::cluster::Error;
use model::{
    checked::{Invalid, text_form},
    limits,
};

const FIRST_LINES: usize = 200;

/// The time of the last line that was read from each pod. Each has its own, as nodes' clocks differ.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LogCursor(pub BTreeMap<String, Timestamp>);

impl fmt::Display for LogCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(pod, at)| write!(f, "{pod}@{at},"))
    }
}

impl FromStr for LogCursor {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let entry = |entry: &str| entry.split_once('@').and_then(|(pod, at)| Some((pod.to_owned(), at.parse().ok()?)));
        let entries = text.split_terminator(',').map(entry).collect::<Option<_>>();
        entries.map(Self).ok_or_else(|| Invalid::new(text, "a log cursor", "send the `next` of an earlier answer"))
    }
}

text_form!(LogCursor, { "type": "string" });

impl Pods<'_> {
    /// The lines that a function's pod has printed since `after`, or else its last ones.
    pub(crate) async fn lines(&self, pod: &Pod, after: Option<Timestamp>) -> Result<Vec<(Timestamp, String)>, Error> {
        let runtime = pods::runtime_container(pod);
        let start = after.map_or(format!("tailLines={FIRST_LINES}"), |after| format!("sinceTime={after:.0}"));
        let query =
            format!("container={}&timestamps=true&limitBytes={}", runtime.unwrap_or_default(), limits::LOG_BYTES);
        let path = format!("/api/v1/namespaces/{}/pods/{}/log?{query}&{start}", self.namespace, name(pod));
        match self.api.text(Method::GET, &path, "text/plain", String::new()).await {
            Ok(log) => Ok(lines_after(&log, after)),
            // The container has not started, or the pod has gone.
            Err(error) if matches!(error.code(), Some(400 | 404)) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}

/// A line that was cut off is left for the next read, since redaction would not recognise half of a secret.
fn lines_after(log: &str, after: Option<Timestamp>) -> Vec<(Timestamp, String)> {
    let stamped = |line: &str| line.split_once(' ').and_then(|(at, text)| Some((at.parse().ok()?, text.to_owned())));
    let (whole, cut) = log.rsplit_once('\n').unwrap_or(("", log));
    let lines: Vec<_> = whole.lines().filter_map(stamped).filter(|(at, _)| Some(*at) > after).collect();
    // A read can start only at a whole second. If one second's lines exceed a read, skip to the next second.
    let stuck_at =
        after.max(stamped(cut).map(|(at, _)| at)).filter(|_| lines.is_empty() && log.len() >= limits::LOG_BYTES);
    match stuck_at.and_then(|at| Timestamp::from_second(at.as_second() + 1).ok()) {
        Some(next) => vec![(next, "(too much was printed in this second; the rest of it is left out)".to_owned())],
        None => lines,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_and_whole_lines_are_read() {
        let log = "2027-01-01T00:00:00.1Z old\n2027-01-01T00:00:00.2Z new one\n2027-01-01T00:00:00.3Z half a sec";
        let lines = lines_after(log, "2027-01-01T00:00:00.1Z".parse().ok());
        assert_eq!(lines, [("2027-01-01T00:00:00.2Z".parse().unwrap(), "new one".to_owned())]);
    }

    #[test]
    fn a_flood_is_skipped_and_not_read_for_ever() {
        let flood = "2027-01-01T00:00:00.1Z again\n".repeat(limits::LOG_BYTES / 20);
        let lines = lines_after(&flood, "2027-01-01T00:00:00.1Z".parse().ok());
        assert_eq!(lines[0].0.to_string(), "2027-01-01T00:00:01Z");
    }
}
