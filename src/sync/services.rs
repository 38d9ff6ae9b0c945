//! What the commands and the HTTP server may use of the running services.

use std::sync::Arc;

use super::{
    forecast::Forecaster, history::History, latest::Latest, leadership::Leadership, ledger_writer::LedgerWriter,
    offboard::Offboarder, operations::Operations, problems::Problems, queue::Queue, reports::Reports, tenant::Tenants,
};
use crate::{cluster::Writer, forge::Forges, store::Store, supervisor::Supervisor, vitals::AllVitals};
use model::platform::Platform;
use planner::{Activity, capabilities::Capabilities};

/// Handles only. No service holds this, so none can reach another through it.
pub(crate) struct Services {
    pub supervisor: Supervisor,
    pub leadership: Leadership,
    pub writer: Writer,
    pub store: Store,
    pub forges: Arc<Forges>,
    pub platform: Latest<Platform>,
    pub problems: Arc<Problems>,
    pub capabilities: Latest<Capabilities>,
    pub activity: Latest<Activity>,
    pub vitals: Latest<AllVitals>,
    pub tenants: Arc<Tenants>,
    pub queue: Arc<Queue>,
    pub reports: Arc<Reports>,
    pub history: Arc<History>,
    pub ledger: Arc<LedgerWriter>,
    pub forecaster: Forecaster,
    pub operations: Operations,
    pub offboarder: Offboarder,
}
