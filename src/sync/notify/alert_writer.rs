//! Queues each alert for the channels that are to hear of it.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::sync::{Notify, broadcast::Receiver};

use super::alerts;
use crate::{
    store::{Alert, Store},
    sync::{
        latest::Latest,
        leadership::Leadership,
        problems::{ProblemKind, Problems},
        reports::Reports,
    },
};
use model::{
    digest::Digest,
    names::{ChannelName, TargetId, TenantName},
    platform::Platform,
};
use planner::Event;

/// How often the platform file's state is looked at, and the database is tried again.
const TICK: Duration = Duration::from_secs(1);
/// How many alerts may wait in memory while the database is away.
const MAX_UNSAVED: usize = 50_000;

pub(in crate::sync) struct AlertWriter {
    pub store: Store,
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
    pub async fn run(self, mut events: Receiver<Event>) {
        let mut reports = self.reports.follow();
        // Most reports repeat the one before, and then the database is not asked. `None` stands for the platform.
        let mut standing = HashMap::<Option<TenantName>, HashSet<(ChannelName, Digest)>>::new();
        let mut unsaved = VecDeque::<(ChannelName, Alert)>::new();
        let mut ticks = tokio::time::interval(TICK);
        let mut is_database_away = false;
        loop {
            let (tenant, alerts, are_all) = tokio::select! {
                Some(report) = reports.next() => {
                    let (platform, tenant) = (self.platform.get(), &report.target.tenant);
                    if report.target.id != TargetId::PRODUCTION || channels(&platform, Some(tenant)).next().is_none() {
                        continue;
                    }
                    (Some(tenant.clone()), alerts::of_report(&report, &platform), true)
                }
                event = events.recv() => {
                    let Some(alert) = event.ok().and_then(|it| alerts::of_event(&it, &self.platform.get())) else { continue };
                    (alert.tenant.clone(), vec![alert], false)
                }
                _ = ticks.tick() => {
                    is_database_away = false;
                    let error = self.problems.detail(ProblemKind::PlatformFile);
                    let alert = error.map(|it| alerts::of_broken_platform(&it, &self.platform.get(), Timestamp::now()));
                    (None, Vec::from_iter(alert), true)
                }
            };
            if self.leadership.leads() {
                let platform = self.platform.get();
                let mut addressed: Vec<_> = channels(&platform, tenant.as_ref())
                    .flat_map(|channel| alerts.iter().map(|alert| (channel.clone(), alert.clone())))
                    .collect();
                if are_all {
                    let ids = addressed.iter().map(|(channel, alert)| (channel.clone(), alert.id)).collect();
                    let before = standing.insert(tenant, ids).unwrap_or_default();
                    addressed.retain(|(channel, alert)| !before.contains(&(channel.clone(), alert.id)));
                }
                unsaved.extend(addressed.into_iter().take(MAX_UNSAVED.saturating_sub(unsaved.len())));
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
}
