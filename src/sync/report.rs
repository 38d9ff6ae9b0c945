//! How a target stood at the end of a reconcile. Commands, statuses and pages are all made from this.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::source::{SourceError, SourceState};
use model::{digest::Digest, names::FunctionName, platform::TargetSpec, text::count, values::Day, yaml::Diagnostic};
use planner::{Cause, CauseKind, Commit, Hold, State, Status, Suspension};

#[derive(Debug)]
pub(crate) struct Report {
    pub target: TargetSpec,
    pub at: Timestamp,
    pub source_state: SourceState,
    /// In order of name.
    pub states: Vec<(FunctionName, Status)>,
    /// The functions whose serving release fails its calls.
    pub degraded: BTreeSet<FunctionName>,
    /// What stands in the way of the whole target, and the approval that would clear it.
    pub blocked: Option<(Cause, Option<Digest>)>,
    pub suspension: Option<Suspension>,
    /// There is more to write, or the namespace is not ready.
    pub is_busy: bool,
    /// A preview whose pull request has ended.
    pub is_ending: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Pending,
    Success,
    Failure,
    /// The repo cannot be reached.
    Unknown,
}

impl Report {
    /// The commit that this report is about.
    pub fn commit(&self) -> Option<&Commit> {
        match &self.source_state.error {
            Some(SourceError::Refused { commit: Some(commit), .. }) => Some(commit),
            _ => self.source_state.snapshot.as_ref().map(|snapshot| &snapshot.commit),
        }
    }

    pub fn status(&self, function: &FunctionName) -> Option<&Status> {
        self.states.binary_search_by(|(name, _)| name.cmp(function)).ok().map(|index| &self.states[index].1)
    }

    pub fn holds(&self) -> BTreeMap<Digest, Hold> {
        Hold::all(&self.states, self.blocked.as_ref())
    }

    /// What stands in the way of the whole commit. A cut in the quota that waits for an admin does not.
    pub fn commit_blocker(&self) -> Option<&Cause> {
        let (cause, hold) = self.blocked.as_ref()?;
        (cause.kind != CauseKind::Quota || hold.is_none()).then_some(cause)
    }

    /// Says which functions are rolled back, if any is.
    pub fn differs_from_git(&self) -> Option<String> {
        let mut pinned = self.states.iter().filter(|(_, it)| it.record.as_ref().is_some_and(|it| it.pin().is_some()));
        let (name, _) = pinned.next()?;
        Some(match pinned.count() {
            0 => format!("{name} is rolled back and differs from git"),
            more => format!("{name} and {more} more are rolled back and differ from git"),
        })
    }

    /// Every error and warning in the commit's files.
    pub fn problems(&self) -> Vec<&Diagnostic> {
        let Some(snapshot) = &self.source_state.snapshot else { return Vec::new() };
        // A day that was still to come at the push is no mistake.
        let dated = snapshot.source.past_dates(Day::of(self.source_state.seen_at));
        snapshot.source.problems().into_iter().chain(dated).collect()
    }

    /// Whether nothing more will change by itself.
    pub fn is_settled(&self) -> bool {
        self.source_state.is_read() && !self.is_busy && self.states.iter().all(|(_, status)| status.state.is_settled())
    }

    /// Whether it waits for something with no set end.
    pub(super) fn is_waiting(&self) -> bool {
        !self.source_state.is_read() || self.is_busy || self.states.iter().any(|(_, status)| status.is_waiting())
    }

    pub(super) fn has_route_conflict(&self) -> bool {
        self.states.iter().flat_map(|(_, status)| &status.cause).any(|cause| cause.kind == CauseKind::RouteConflict)
    }

    /// The first thing that someone has to act on, in one line.
    pub fn trouble(&self) -> Option<String> {
        let refusal = self.source_state.error.as_ref().filter(|_| self.source_state.is_refused());
        refusal.map(ToString::to_string).or_else(|| self.trouble_of_commit())
    }

    /// Leaves out a fetch that was refused, which is not the doing of the commit before it.
    pub fn trouble_of_commit(&self) -> Option<String> {
        if let Some(error @ SourceError::Refused { commit: Some(_), .. }) = &self.source_state.error {
            return Some(error.to_string());
        }
        let in_function = || {
            let (name, cause) = self.states.iter().find_map(|(name, status)| Some((name, status.trouble()?)))?;
            Some(if cause.file.is_some() { cause.to_string() } else { format!("{name}: {cause}") })
        };
        let in_file = || {
            let source = &self.source_state.snapshot.as_ref()?.source;
            Some(source.unreadable.values().flatten().chain(&source.exposed).next()?.to_string())
        };
        self.commit_blocker().map(ToString::to_string).or_else(in_function).or_else(in_file)
    }

    pub fn outcome(&self) -> Outcome {
        match &self.source_state.error {
            Some(SourceError::Unreachable(_)) => Outcome::Unknown,
            _ if !self.is_settled() => Outcome::Pending,
            _ if self.trouble().is_some() => Outcome::Failure,
            _ => Outcome::Success,
        }
    }

    /// "2 live, 1 failed".
    pub fn tally(&self) -> String {
        let mut counts = BTreeMap::<State, usize>::new();
        self.states.iter().for_each(|(_, status)| *counts.entry(status.state).or_default() += 1);
        match counts.iter().map(|(state, number)| format!("{number} {state}")).collect::<Vec<_>>() {
            parts if parts.is_empty() => count(0, "function"),
            parts => parts.join(", "),
        }
    }
}
