//! Puts new releases to the test: with their checks before they get traffic, and by their real calls afterwards.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{latest::Latest, mode::Mode, monitor::Monitor};
use crate::{
    fission::{self, Failure, LogCursor, Release, Services},
    store::{CheckCall, Store},
    usage::ReleaseId,
};
use model::{
    platform::{Platform, Prefix},
    text::causes,
    values::Span,
};
use planner::{Calls, CauseKind, Counts, Evidence, Fault, Finding, Trial, diagnose};

/// How often the counters are read at the start of a trial, when most failures show.
const QUICK: Duration = Duration::from_millis(250);
const QUICK_FOR_AT_MOST: Span = Span::seconds(300);
/// How often a trial looks at the usual readings after that.
const SLOW: Duration = Duration::from_secs(5);
/// Calls go on failing while the logs are read, so that may take only a moment.
const LOG_DEADLINE: Duration = Duration::from_secs(1);
const STORE_DEADLINE: Duration = Duration::from_secs(1);

pub(super) struct Trials {
    pub mode: Mode,
    pub monitor: Arc<Monitor>,
    pub store: Store,
    pub platform: Latest<Platform>,
}

impl Trials {
    /// Runs the release's checks in order, up to the first that fails.
    pub async fn check(&self, services: &Services, release: &Release<'_>, prefix: &Prefix) -> Result<(), Fault> {
        for check in &release.revision.triggers.checks {
            // It is stored first, so that no reading of the counters can have the call without it. No deploy waits
            // for the database, and without this row the call merely counts as usage.
            let calls = Calls::answered(1, check.status.unwrap_or(200), false);
            let call = CheckCall { release: ReleaseId::of(&release.function.key), at: Timestamp::now(), calls };
            drop(tokio::time::timeout(STORE_DEADLINE, self.store.add_check_call(&call)).await);
            let checked = fission::check(services, release, prefix, check).await;
            // The call was probably never made, and its row would cancel a real one.
            if checked.as_ref().is_err_and(|fault| fault.cause.kind == CauseKind::Infrastructure) {
                drop(tokio::time::timeout(STORE_DEADLINE, self.store.remove_check_call(&call)).await);
            }
            checked?;
        }
        Ok(())
    }

    /// Returns when the release has passed its trial or failed it.
    pub async fn judge(&self, release: &Release<'_>, trial: &Trial) -> Result<(), Fault> {
        // `sync` ends as soon as the release is live, so it could not see a rollback through.
        if self.mode != Mode::Serve && trial.gradual.is_none() {
            return std::future::pending().await;
        }
        let own = ReleaseId::of(&release.function.key);
        let baseline = || {
            let releases = trial.baseline.iter().map(|name| ReleaseId { name: name.to_string(), ..own.clone() });
            releases.map(|release| self.monitor.tally(&release))
        };
        let totals = || (self.monitor.tally(&own).total, baseline().fold(Calls::default(), |sum, it| sum + it.total));
        // The routers still count what a release did in an earlier trial, which must not be held against it again.
        // A watch of a new release can do without a first reading, and so counts its very first calls.
        let mut at_start = (trial.gradual.is_none() && self.monitor.is_new(&own)).then(totals);
        let (since, mut max_age) = (Timestamp::now(), QUICK);
        loop {
            self.monitor.refresh(max_age).await;
            at_start = at_start.or_else(|| self.monitor.has_read_since(since).then(totals));
            let (totals, now) = (totals(), Timestamp::now());
            let before = at_start.unwrap_or(totals);
            let baseline = baseline().map(|tally| tally.recent).sum();
            let counts = Counts { since, own: totals.0 - before.0, beside: totals.1 - before.1, baseline };
            match trial.judge(&counts, now) {
                Finding::Undecided => {}
                Finding::Passed => return Ok(()),
                Finding::Failed(evidence) => return Err(explain(release, &counts.own, &evidence).await),
            }
            let is_early = now < trial.earliest_end(&counts).min(QUICK_FOR_AT_MOST.after(since));
            max_age = if is_early { QUICK } else { self.platform.get().scrape.duration() };
            tokio::time::sleep(max_age.min(SLOW)).await;
        }
    }
}

async fn explain(release: &Release<'_>, calls: &Calls, evidence: &Evidence) -> Fault {
    if evidence.slower_than.is_some() {
        return evidence.cause(None).into();
    }
    let read = async { release.logged_failures(&release.redactor().await?, None, &mut LogCursor::default()).await };
    let logged = match tokio::time::timeout(LOG_DEADLINE, read).await {
        Ok(logged) => logged.map_err(|error| causes(&error)),
        Err(late) => Err(causes(&late)),
    };
    let Ok(logged) = logged.inspect_err(|error| tracing::warn!(error, "cannot read a failing release's logs")) else {
        return evidence.cause(None).into();
    };
    let failures = Failure::complete(logged, calls, release.revision);
    let tracebacks: Vec<_> = failures.iter().rev().map(|failure| failure.traceback.as_str()).collect();
    diagnose::with_log(evidence.cause(failures.first().map(|it| it.cause.clone())), tracebacks.join("\n\n").trim())
}
