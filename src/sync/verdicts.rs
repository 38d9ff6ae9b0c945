//! Puts each commit's outcome in the history, so that a status's link explains it after newer commits have come.

use std::{collections::HashMap, sync::Arc};

use super::{
    history::History,
    leadership::Leadership,
    report::{Outcome, Report},
    reports::Reports,
    source::SourceError,
};
use model::{
    digest::Digest,
    names::{TargetId, TenantName},
};
use planner::{Cause, CauseKind, Event, FunctionChange, Happening, Trouble, Verdict};

/// How many troubles, and how many problems, a verdict keeps.
const KEPT: usize = 200;

impl Report {
    /// How its commit stands. A report does not know of functions that are gone, so removals are not in it.
    pub fn verdict(&self) -> Option<Verdict> {
        let commit = self.commit()?.clone();
        let seconds = self.at.duration_since(self.source_state.seen_at).as_secs_f64().max(0.0);
        let of_commit = |cause| Trouble { function: None, cause };
        if let Some(SourceError::Refused { commit: Some(_), cause }) = &self.source_state.error {
            let troubles = vec![of_commit(Cause::new(CauseKind::Manifest, cause, "what was deployed goes on serving"))];
            let tally = "refused".to_owned();
            return Some(Verdict { commit, tally, seconds: 0.0, changes: Vec::new(), troubles, problems: Vec::new() });
        }
        let blocked = self.commit_blocker();
        let of_functions = self.states.iter().filter_map(|(name, status)| {
            let cause = status.trouble().filter(|cause| Some(*cause) != blocked)?;
            Some(Trouble { function: Some(name.clone()), cause: cause.clone() })
        });
        let mut troubles: Vec<_> = blocked.cloned().map(of_commit).into_iter().chain(of_functions).take(KEPT).collect();
        let problems: Vec<_> = self.problems().into_iter().take(KEPT).cloned().collect();
        for problem in problems.iter().filter(|problem| problem.is_error()) {
            if !troubles.iter().any(|trouble| trouble.cause.file.as_ref() == Some(&problem.file)) {
                troubles.push(of_commit(problem.into()));
            }
        }
        let changes = self.states.iter().filter_map(|(name, status)| FunctionChange::of(name, status, &commit.id));
        let changes = changes.collect();
        Some(Verdict { commit, tally: self.tally(), seconds, changes, troubles, problems })
    }
}

pub(super) struct VerdictRecorder {
    pub leadership: Leadership,
    pub reports: Arc<Reports>,
    pub history: Arc<History>,
}

impl VerdictRecorder {
    /// Emits a verdict whenever a target's outcome changes. The database drops those that it has already.
    pub async fn run(self) {
        let mut reports = self.reports.follow();
        let mut outcomes = HashMap::<(TenantName, TargetId), Digest>::new();
        while let Some(report) = reports.next().await {
            let target = &report.target;
            let key = (target.tenant.clone(), target.id);
            if report.is_ending {
                outcomes.remove(&key);
                continue;
            }
            if !self.leadership.leads() || !matches!(report.outcome(), Outcome::Success | Outcome::Failure) {
                continue;
            }
            let outcome = Digest::of(&(report.commit(), report.trouble(), report.tally()));
            if outcomes.insert(key, outcome) != Some(outcome)
                && let Some(verdict) = report.verdict()
            {
                let commit = Some(verdict.commit.id.clone());
                let what = Happening::Concluded(Box::new(verdict));
                let event = Event::new(target, None, what, &("concluded", &commit), report.at);
                self.history.emit(&target.tenant, vec![Event { commit, ..event }]).await;
            }
        }
    }
}
