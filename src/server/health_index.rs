//! Every tenant's health, kept up as reports arrive, so that no request has to look at all tenants.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    ops::Bound,
    sync::Arc,
};

use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

use crate::sync::{Latest, Outcome, Report, Reports};
use model::{names::TenantName, platform::Platform};
use planner::{CauseKind, Event, State};

/// The health of a tenant's production, worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// A function that serves fails its calls.
    Degraded,
    Failing,
    /// Its repo cannot be fetched.
    Unreachable,
    /// Something waits for an approval.
    Held,
    Suspended,
    Deploying,
    Healthy,
}

impl Health {
    const ALL: [Self; 7] =
        [Self::Degraded, Self::Failing, Self::Unreachable, Self::Held, Self::Suspended, Self::Deploying, Self::Healthy];

    pub(crate) fn of(report: Option<&Report>) -> Self {
        let Some(report) = report else { return Self::Deploying };
        let causes =
            || report.states.iter().filter_map(|(_, status)| Some((status.state, status.cause.as_ref()?.kind)));
        let is_held = matches!(report.blocked, Some((_, Some(_))))
            || causes().any(|(state, kind)| state == State::Held && kind != CauseKind::Suspended);
        match report.outcome() {
            _ if !report.degraded.is_empty() => Self::Degraded,
            Outcome::Unknown => Self::Unreachable,
            _ if causes().any(|(state, _)| state != State::Held) => Self::Failing,
            _ if is_held => Self::Held,
            _ if report.suspension.is_some() || causes().next().is_some() => Self::Suspended,
            Outcome::Failure => Self::Failing,
            Outcome::Pending => Self::Deploying,
            Outcome::Success => Self::Healthy,
        }
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&model::text::word(self))
    }
}

pub struct HealthIndex {
    index: RwLock<Index>,
    changed: broadcast::Sender<TenantName>,
}

impl Default for HealthIndex {
    fn default() -> Self {
        Self { index: RwLock::default(), changed: broadcast::Sender::new(1024) }
    }
}

impl HealthIndex {
    /// Receives each tenant whose pages may have changed.
    pub fn changes(&self) -> broadcast::Receiver<TenantName> {
        self.changed.subscribe()
    }

    pub fn counts(&self) -> Vec<(Health, usize)> {
        let index = self.index.read();
        Health::ALL.map(|health| (health, index.by_health.get(&health).map_or(0, BTreeMap::len))).into()
    }

    /// The tenants whose names have this `start`, worst first and then by name.
    pub fn page(
        &self,
        only: Option<Health>,
        start: &str,
        after: Option<(Health, &TenantName)>,
        limit: usize,
    ) -> Vec<(Health, TenantName)> {
        let index = self.index.read();
        let groups = index.by_health.iter().filter(|(health, _)| {
            only.is_none_or(|only| only == **health) && after.is_none_or(|(after, _)| after <= **health)
        });
        let rows = groups.flat_map(|(&health, names)| {
            let from = match after.filter(|(after, _)| *after == health) {
                Some((_, name)) => Bound::Excluded(name.as_str()),
                None => Bound::Included(start),
            };
            let names = names.range::<str, _>((from, Bound::Unbounded));
            names.take_while(|(text, _)| text.starts_with(start)).map(move |(_, name)| (health, name.clone()))
        });
        rows.take(limit).collect()
    }
}

#[derive(Default)]
struct Index {
    health: HashMap<TenantName, Health>,
    /// Keyed by plain text, so that it can be searched by the start of a name.
    by_health: BTreeMap<Health, BTreeMap<String, TenantName>>,
}

impl Index {
    fn set(&mut self, tenant: &TenantName, health: Health) {
        if let Some(before) = self.health.insert(tenant.clone(), health) {
            self.by_health.entry(before).or_default().remove(tenant.as_str());
        }
        self.by_health.entry(health).or_default().insert(tenant.to_string(), tenant.clone());
    }
}

impl HealthIndex {
    pub(super) async fn run(
        self: Arc<Self>,
        platform: Latest<Platform>,
        reports: Arc<Reports>,
        mut events: broadcast::Receiver<Event>,
    ) {
        let mut published = reports.subscribe();
        let mut platforms = platform.subscribe();
        let health = |tenant: &TenantName| Health::of(reports.main(tenant).as_deref());
        loop {
            let platform = platform.get();
            let mut index = Index::default();
            for tenant in platform.tenants.keys() {
                index.set(tenant, health(tenant));
            }
            let before = std::mem::replace(&mut *self.index.write(), index);
            for tenant in before.health.into_keys() {
                drop(self.changed.send(tenant));
            }
            // The index is built anew when a message was missed, or tenants have come or gone.
            while let Some(tenant) = tokio::select! {
                report = published.recv() => report.ok().map(|report| report.target.tenant.clone()),
                event = events.recv() => event.ok().map(|event| event.tenant),
                _ = platforms.changed() => None,
            } {
                if platform.tenants.contains_key(&tenant) {
                    self.index.write().set(&tenant, health(&tenant));
                }
                drop(self.changed.send(tenant));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_go_worst_first_and_carry_on_across_healths() {
        let health_index = HealthIndex::default();
        let tenants = ["a-1", "a-2", "a-3", "b"].map(|name| name.parse::<TenantName>().unwrap());
        tenants.iter().for_each(|tenant| health_index.index.write().set(tenant, Health::Healthy));
        health_index.index.write().set(&tenants[2], Health::Failing);
        let page = |only, start, after, limit| {
            health_index.page(only, start, after, limit).iter().map(|(_, name)| name.to_string()).collect::<Vec<_>>()
        };
        assert_eq!(page(None, "", None, 2), ["a-3", "a-1"]);
        assert_eq!(page(None, "", Some((Health::Healthy, &tenants[0])), 9), ["a-2", "b"]);
        assert_eq!(page(None, "a-", Some((Health::Failing, &tenants[2])), 9), ["a-1", "a-2"]);
        assert_eq!(page(Some(Health::Healthy), "b", None, 9), ["b"]);
    }
}
