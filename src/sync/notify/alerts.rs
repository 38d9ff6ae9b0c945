//! Derives alerts from reports and events. Pure.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    forge,
    store::{Alert, AlertKind},
    sync::report::{Outcome, Report},
};
use model::{
    digest::Digest,
    names::{FunctionName, TenantName},
    platform::Platform,
    text::one_line,
};
use planner::{CauseKind, Change, Event, Happening, Rule, Watch};

const MAX_CHARS: usize = 400;

/// Makes the alerts of one tenant.
struct Subject<'a> {
    platform: &'a Platform,
    tenant: &'a TenantName,
    at: Timestamp,
}

impl Subject<'_> {
    /// `occasion` tells this alert from the tenant's others of its kind.
    fn alert(&self, kind: AlertKind, function: Option<&FunctionName>, occasion: &impl Serialize, text: &str) -> Alert {
        let mut page = vec!["tenants", self.tenant.as_str()];
        page.extend(function.into_iter().flat_map(|name| ["functions", name.as_str()]));
        Alert {
            id: Digest::of(&(kind, self.tenant, function, occasion)),
            kind,
            at: self.at,
            tenant: Some(self.tenant.clone()),
            function: function.cloned(),
            text: one_line(text, MAX_CHARS),
            link: self.platform.public_url.clone().map(|url| forge::join(url, &page)),
        }
    }
}

/// What is wrong in a tenant's production now.
pub(super) fn of_report(report: &Report, platform: &Platform) -> Vec<Alert> {
    let subject = Subject { platform, tenant: &report.target.tenant, at: report.at };
    let holds = report.holds();
    let mut alerts = Vec::new();
    for (id, hold) in &holds {
        let text = format!("hold {} waits for an approval: {}", hold.id, hold.summary());
        alerts.push(subject.alert(AlertKind::Hold, None, id, &text));
    }
    for (name, status) in &report.states {
        if let Some(expiry) = status.expiry.filter(|expiry| expiry.is_near) {
            // The time of the expiry moves while the idle clock stands still, so it cannot tell one warning from another.
            let change = status.record.as_ref().and_then(|record| record.change.as_ref());
            let change = change.filter(|change| change.warned.is_some() || matches!(expiry.rule, Rule::Day(_)));
            let alert =
                |it: &Change| subject.alert(AlertKind::Expiry, Some(name), &(it.at, it.warned), &expiry.to_string());
            alerts.extend(change.map(alert));
        }
    }
    if let Some(verdict) = (report.outcome() == Outcome::Failure).then(|| report.verdict()).flatten() {
        let still_serves = |name: &FunctionName| {
            let record = report.states.iter().find(|(it, _)| it == name).and_then(|(_, status)| status.record.as_ref());
            record.is_some_and(|record| matches!(record.watch, Watch::Failed { .. }))
        };
        let mut troubles = verdict.troubles.iter().filter(|trouble| {
            let is_news = match trouble.cause.kind {
                // A rollback has an alert of its own, unless it could not be made.
                CauseKind::Calls => trouble.function.as_ref().is_some_and(still_serves),
                // Someone has asked for these.
                CauseKind::Aborted | CauseKind::Suspended => false,
                _ => true,
            };
            is_news && holds.values().all(|hold| hold.cause != trouble.cause)
        });
        alerts.extend(troubles.next().map(|trouble| {
            let others = match troubles.count() {
                0 => String::new(),
                more => format!(", for this and {more} more"),
            };
            let text = format!("commit {} failed{others}: {}", verdict.commit.id.short(), trouble.cause);
            subject.alert(AlertKind::CommitFailed, trouble.function.as_ref(), &verdict.commit.id, &text)
        }));
    }
    alerts
}

/// These come from events, since the next report may no longer show them.
pub(super) fn of_event(event: &Event, platform: &Platform) -> Option<Alert> {
    let (kind, text) = match &event.what {
        _ if !platform.is_main(&event.tenant, event.target_id) => return None,
        Happening::Failed { cause, .. } if cause.kind == CauseKind::Calls => {
            (AlertKind::Rollback, format!("automatic rollback: {cause}"))
        }
        Happening::Degraded { failures, calls, .. } => {
            (AlertKind::Degraded, format!("degraded: {failures} of its last {calls} calls failed"))
        }
        Happening::Recovered { .. } => (AlertKind::Recovered, "recovered".to_owned()),
        _ => return None,
    };
    let subject = Subject { platform, tenant: &event.tenant, at: event.at };
    Some(subject.alert(kind, event.function.as_ref(), &event.id, &text))
}

/// `platform` is the last good one, which is still in force.
pub(super) fn of_broken_platform(error: &str, platform: &Platform, at: Timestamp) -> Alert {
    Alert {
        id: Digest::of(&(&platform.revision, error)),
        kind: AlertKind::PlatformFile,
        at,
        tenant: None,
        function: None,
        text: one_line(&format!("the platform file is broken, so the last good one is in force: {error}"), MAX_CHARS),
        link: platform.public_url.clone(),
    }
}
