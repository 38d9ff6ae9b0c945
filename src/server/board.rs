//! Every tenant's health, kept up as reports arrive, so that no request has to look at all tenants.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    sync::Arc,
};

use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::App;
use crate::{
    names::{Slot, TenantName},
    plan::{CauseKind, State},
    sync::{Outcome, Report},
};

/// Of a tenant's production, worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Health {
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
    pub fn of(report: Option<&Report>) -> Self {
        let Some(report) = report else { return Self::Deploying };
        let causes =
            || report.states.iter().filter_map(|(_, status)| Some((status.state, status.cause.as_ref()?.kind)));
        let is_held = matches!(report.blocked, Some((_, Some(_))))
            || causes().any(|(state, kind)| state == State::Held && kind != CauseKind::Suspended);
        match report.outcome() {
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
        f.pad(crate::text::json(self).trim_matches('"'))
    }
}

#[derive(Default)]
pub struct Board {
    index: RwLock<Index>,
}

#[derive(Default)]
struct Index {
    health: HashMap<TenantName, Health>,
    by_health: BTreeMap<Health, BTreeSet<TenantName>>,
}

impl Index {
    fn set(&mut self, tenant: &TenantName, health: Health) {
        if let Some(before) = self.health.insert(tenant.clone(), health) {
            self.by_health.entry(before).or_default().remove(tenant);
        }
        self.by_health.entry(health).or_default().insert(tenant.clone());
    }
}

impl App {
    pub(super) async fn keep_board(self: Arc<Self>) {
        let (engine, board) = (&self.engine, &self.board);
        let (mut reports, mut platforms) = (engine.subscribe(), engine.platform.subscribe());
        let health = |tenant: &TenantName| Health::of(engine.report(tenant, Slot::Main).as_deref());
        loop {
            let mut index = Index::default();
            engine.platform().tenants.keys().for_each(|tenant| index.set(tenant, health(tenant)));
            *board.index.write() = index;
            // Until reports were missed, or tenants have come or gone.
            while let Some(report) = tokio::select! { it = reports.recv() => it.ok(), _ = platforms.changed() => None }
            {
                let tenant = &report.target.tenant;
                if engine.tenant(tenant).is_some() {
                    board.index.write().set(tenant, health(tenant));
                }
            }
        }
    }
}
