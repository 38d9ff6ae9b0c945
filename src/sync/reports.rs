//! The latest report of every target.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use parking_lot::RwLock;
use tokio::sync::broadcast::{self, error::RecvError};

use super::report::Report;
use model::names::{TargetId, TenantName};

pub(crate) struct Reports {
    latest: RwLock<BTreeMap<(TenantName, TargetId), Arc<Report>>>,
    published: broadcast::Sender<Arc<Report>>,
}

impl Reports {
    pub(super) fn new() -> Self {
        Self { latest: RwLock::default(), published: broadcast::Sender::new(1024) }
    }

    pub fn get(&self, tenant: &TenantName, target_id: TargetId) -> Option<Arc<Report>> {
        self.latest.read().get(&(tenant.clone(), target_id)).cloned()
    }

    /// The reports of a tenant's targets, production first.
    pub fn of_tenant(&self, tenant: &TenantName) -> Vec<Arc<Report>> {
        let range = (tenant.clone(), *TargetId::ALL.start())..=(tenant.clone(), *TargetId::ALL.end());
        self.latest.read().range(range).map(|(_, report)| report.clone()).collect()
    }

    pub(super) fn all(&self) -> Vec<Arc<Report>> {
        self.latest.read().values().cloned().collect()
    }

    /// Receives every report from now on. A receiver that lags can catch up through [`Self::get`].
    pub fn subscribe(&self) -> broadcast::Receiver<Arc<Report>> {
        self.published.subscribe()
    }

    /// The report that stands for the tenant: production's, or the first stage's if production is on another cluster.
    pub fn main(&self, tenant: &TenantName) -> Option<Arc<Report>> {
        self.of_tenant(tenant).into_iter().next().filter(|report| report.target.id.preview_id().is_none())
    }

    pub(super) fn follow(&self) -> Follower<'_> {
        Follower { reports: self, new: self.subscribe(), backlog: self.all().into() }
    }

    pub(super) fn publish(&self, report: Arc<Report>) {
        self.latest.write().insert((report.target.tenant.clone(), report.target.id), report.clone());
        drop(self.published.send(report));
    }

    pub(super) fn remove(&self, tenant: &TenantName, target_id: TargetId) {
        self.latest.write().remove(&(tenant.clone(), target_id));
    }
}

/// Yields each target's latest report and then every new one. After falling behind, it starts over from the latest.
pub(super) struct Follower<'a> {
    reports: &'a Reports,
    new: broadcast::Receiver<Arc<Report>>,
    backlog: VecDeque<Arc<Report>>,
}

impl Follower<'_> {
    pub async fn next(&mut self) -> Option<Arc<Report>> {
        while self.backlog.is_empty() {
            match self.new.recv().await {
                Err(RecvError::Lagged(_)) => *self = self.reports.follow(),
                received => return received.ok(),
            }
        }
        self.backlog.pop_front()
    }
}
