//! Puts each commit's outcome in the history, so that a status's link explains it after newer commits have come.

use std::{collections::HashMap, sync::Arc};

use super::{
    history::History,
    leadership::Leadership,
    report::{Outcome, Report},
    reports::Reports,
    source::SourceError,
};
use crate::store::EventFilter;
use model::{
    digest::Digest,
    names::{FunctionName, ObjectName, TargetId, TenantName},
};
use planner::{Cause, CauseKind, Event, FunctionChange, Happening, Trouble, Verdict};

/// How many changes, troubles and problems a verdict keeps of each.
const KEPT: usize = 200;

impl Report {
    /// How its commit stands. A report does not know of functions that are gone, so removals are not in it.
    pub fn verdict(&self) -> Option<Verdict> {
        let commit = self.commit()?.clone();
        let seconds = self.at.duration_since(self.source_state.seen_at).as_secs_f64().max(0.0);
        let of_commit = |cause| Trouble { function: None, cause };
        if let Some(SourceError::Refused { commit: Some(_), cause }) = &self.source_state.error {
            let troubles = vec![of_commit(Cause::new(CauseKind::Manifest, cause, "what was deployed goes on serving"))];
            let (tally, changes, problems) = ("refused".to_owned(), Vec::new(), Vec::new());
            return Some(Verdict { commit, tally, seconds: 0.0, changes, troubles, problems });
        }
        let blocked = self.blocked.as_ref().map(|(cause, _)| cause);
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
        let changes = changes.take(KEPT).collect();
        Some(Verdict { commit, tally: self.tally(), seconds, changes, troubles, problems })
    }
}

/// What was last seen of a target when it had settled.
#[derive(Default)]
struct Seen {
    /// Of the commit and its troubles.
    outcome: Option<Digest>,
    serving: Vec<(FunctionName, ObjectName)>,
}

pub(super) struct VerdictRecorder {
    pub leadership: Leadership,
    pub reports: Arc<Reports>,
    pub history: Arc<History>,
}

impl VerdictRecorder {
    pub async fn run(self) {
        let mut reports = self.reports.follow();
        let mut seen = HashMap::<(TenantName, TargetId), Seen>::new();
        while let Some(report) = reports.next().await {
            let id = (report.target.tenant.clone(), report.target.id);
            if report.is_ending {
                seen.remove(&id);
            } else if self.leadership.leads() && matches!(report.outcome(), Outcome::Success | Outcome::Failure) {
                self.conclude(&report, seen.entry(id).or_default()).await;
            }
        }
    }

    async fn conclude(&self, report: &Report, seen: &mut Seen) {
        let outcome = Some(Digest::of(&(report.commit(), report.trouble(), report.tally())));
        let Some(mut verdict) = (seen.outcome != outcome).then(|| report.verdict()).flatten() else { return };
        let serving = report
            .states
            .iter()
            .filter_map(|(name, it)| Some((name.clone(), it.serving()?.revision.release.name.clone())));
        let before = std::mem::replace(seen, Seen { outcome, serving: serving.collect() });
        let removed = before.serving.into_iter().filter(|(name, _)| report.status(name).is_none());
        verdict.changes.extend(removed.take(KEPT).map(|(name, release)| FunctionChange::removal(name, release)));

        // The history knows what an earlier process has told. While it is away, telling twice is the lesser harm.
        let (target, commit) = (&report.target, verdict.commit.id.clone());
        let told = self.history.store.events(&target.tenant, EventFilter::Commit(&commit), None, KEPT as u32).await;
        let horizon = self.history.store.horizon(&target.tenant).await.unwrap_or_default();
        let last = told.iter().flatten().filter(|stored| stored.event.at > horizon).find_map(|stored| {
            match &stored.event.what {
                Happening::Concluded(verdict) if stored.event.target_id == target.id => Some(verdict),
                _ => None,
            }
        });
        if last.is_none_or(|last| !last.is_success() && last.troubles != verdict.troubles) {
            let what = Happening::Concluded(Box::new(verdict));
            let event = Event::new(target, None, what, &("concluded", &commit, report.at), report.at);
            self.history.emit(vec![Event { commit: Some(commit), ..event }]).await;
        }
    }
}
