//! Queues each alert for the channels that are to hear of it.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::sync::Notify;

use super::alerts;
use crate::{
    store::{self, Alert, Store},
    sync::{
        history::History,
        latest::Latest,
        leadership::Leadership,
        problems::{ProblemKind, Problems},
        reports::Reports,
    },
};
use model::{
    digest::Digest,
    names::{ChannelName, TenantName},
    platform::Platform,
};

/// How often new events and the platform file's state are looked at, and the database is tried again.
const TICK: Duration = Duration::from_secs(1);
/// How many alerts may wait in memory while the database is away.
const MAX_UNSAVED: usize = 50_000;
const EVENTS_AT_ONCE: u32 = 200;

pub(in crate::sync) struct AlertWriter {
    pub store: Store,
    pub history: Arc<History>,
    pub leadership: Leadership,
    pub platform: Latest<Platform>,
    pub problems: Arc<Problems>,
    pub reports: Arc<Reports>,
    pub has_alerts: Arc<Notify>,
}

fn channels<'a>(
    platform: &'a Platform,
    tenant: Option<&TenantName>,
) -> impl Iterator<Item = &'a ChannelName> + use<'a> {
    let own = tenant.and_then(|tenant| platform.tenants.get(tenant));
    own.into_iter().flat_map(|tenant| &tenant.notify).chain(&platform.notify)
}

impl AlertWriter {
    pub async fn run(self) {
        let (mut reports, mut events) = (self.reports.follow(), self.history.subscribe());
        // Most reports repeat the one before, and then the database is not asked. `None` stands for the platform.
        let mut standing = HashMap::<Option<TenantName>, HashSet<(ChannelName, Digest)>>::new();
        let mut unsaved = VecDeque::<(ChannelName, Alert)>::new();
        let mut ticks = tokio::time::interval(TICK);
        let (mut is_database_away, mut has_new_events) = (false, true);
        loop {
            let (tenant, alerts) = tokio::select! {
                Some(report) = reports.next() => {
                    let (platform, tenant) = (self.platform.get(), &report.target.tenant);
                    if !platform.is_main(tenant, report.target.id) || channels(&platform, Some(tenant)).next().is_none() {
                        continue;
                    }
                    (Some(tenant.clone()), alerts::of_report(&report, &platform))
                }
                _ = ticks.tick() => {
                    is_database_away = false;
                    has_new_events |= !std::mem::replace(&mut events, self.history.subscribe()).is_empty();
                    has_new_events = !self.leadership.leads() || (has_new_events && self.queue_events().await.is_err());
                    let error = self.problems.detail(ProblemKind::PlatformFile);
                    let alert = error.map(|it| alerts::of_broken_platform(&it, &self.platform.get(), Timestamp::now()));
                    (None, Vec::from_iter(alert))
                }
            };
            if self.leadership.leads() {
                let platform = self.platform.get();
                let addressed: Vec<_> = channels(&platform, tenant.as_ref())
                    .flat_map(|channel| alerts.iter().map(|alert| (channel.clone(), alert.clone())))
                    .collect();
                let ids = addressed.iter().map(|(channel, alert)| (channel.clone(), alert.id)).collect();
                let before = standing.insert(tenant, ids).unwrap_or_default();
                let new =
                    addressed.into_iter().filter(|(channel, alert)| !before.contains(&(channel.clone(), alert.id)));
                unsaved.extend(new.take(MAX_UNSAVED.saturating_sub(unsaved.len())));
            }
            while !is_database_away && let Some((channel, alert)) = unsaved.front() {
                is_database_away = self.store.queue_alert(channel, alert).await.is_err();
                if !is_database_away {
                    unsaved.pop_front();
                    self.has_alerts.notify_one();
                }
            }
        }
    }

    /// Queues the alerts of all events that are new in the database, whichever process stored them.
    async fn queue_events(&self) -> Result<(), store::Error> {
        let platform = self.platform.get();
        loop {
            let rows = self.store.events_after(self.store.alerted().await?, EVENTS_AT_ONCE).await?;
            let Some(last) = rows.last() else { return Ok(()) };
            for alert in rows.iter().filter_map(|row| alerts::of_event(row.event.as_ref()?, &platform)) {
                for channel in channels(&platform, alert.tenant.as_ref()) {
                    self.store.queue_alert(channel, &alert).await?;
                    self.has_alerts.notify_one();
                }
            }
            self.store.set_alerted(last.seq).await?;
        }
    }
}
