//! The loop: wake, observe, decide, execute, record, report. `sync`, `diff` and `serve` all run this one engine.

mod config;
mod debouncer;
mod execute;
mod follow;
mod history;
mod jobs;
mod keys;
mod ledger_writer;
mod meter;
mod notify;
mod offboard;
mod pulls;
mod reconcile;
mod replicas;
mod report;
mod rollout;
mod run;
mod source_watcher;
mod state_dir;
mod target;
mod turn;
mod upkeep;
mod verdicts;
mod view;
mod watch_files;
mod workload;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

pub use config::{ConfigError, ConfigSource};
pub use ledger_writer::LedgerError;
pub use offboard::OffboardError;
use parking_lot::{Mutex, RwLock};
pub use report::{Outcome, Report};
pub use run::{Mode, Options, Running, StartError};
pub use source_watcher::{CommitReader, SourceError, SourceState, SourceWatcher};
pub use state_dir::StateDir;
use tokio::sync::{Semaphore, broadcast, mpsc, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
pub use view::{FunctionView, TargetView};

use crate::{
    cluster::{Lease, RecordStore, RecordStoreError, Writer},
    fission::{Enroller, Services},
    forge::Forges,
    git::Mirror,
};
use model::{
    names::{ForgeName, Namespace, TargetId, TenantName},
    platform::Platform,
};
use planner::{Activity, Changes, Records, capabilities::Capabilities};

pub struct Engine {
    pub writer: Writer,
    pub history: history::History,
    pub state_dir: StateDir,
    pub platform: watch::Sender<Arc<Platform>>,
    pub capabilities: watch::Sender<Arc<Capabilities>>,
    /// Cancelled when the program is asked to stop.
    pub stopping: CancellationToken,
    /// Why the platform file that is in force is not the latest.
    pub config_error: Mutex<Option<String>>,
    pub workload: workload::Workload,
    mode: Mode,
    lease: Lease,
    tenants: RwLock<HashMap<TenantName, Arc<TenantState>>>,
    reports: RwLock<BTreeMap<(TenantName, TargetId), Arc<Report>>>,
    reported: broadcast::Sender<Arc<Report>>,
    wakes: mpsc::UnboundedSender<TenantName>,
    /// Passes, which are allowed to finish the step in hand before the Lease is given up.
    passes: TaskTracker,
    activity: RwLock<Arc<Activity>>,
    ledger_writer: ledger_writer::LedgerWriter,
    enroller: Enroller,
    forges: Forges,
    rollouts: rollout::Rollouts,
    files: watch_files::FileWatcher,
    fetches: Semaphore,
    uploads: Semaphore,
    large_archives: Semaphore,
    newcomers: Semaphore,
}

/// What is kept in memory for a tenant while it is in the platform file.
pub struct TenantState {
    pub name: TenantName,
    pub mirror: Mirror,
    pub source_watcher: Mutex<SourceWatcher>,
    refresh: debouncer::Debouncer,
    pulls: pulls::Pulls,
    hints: replicas::Hints,
    notifier: notify::Notifier,
    /// Cancelled when the tenant leaves the platform file.
    pub left: CancellationToken,
    targets: tokio::sync::Mutex<BTreeMap<TargetId, Box<target::TargetState>>>,
}

impl Engine {
    pub fn platform(&self) -> Arc<Platform> {
        self.platform.borrow().clone()
    }

    pub fn capabilities(&self) -> Arc<Capabilities> {
        self.capabilities.borrow().clone()
    }

    /// Our own namespace.
    pub fn home(&self) -> &Namespace {
        &self.writer.cache.installation
    }

    pub fn services(&self) -> Services {
        Services { api: self.writer.api.express(), capabilities: self.capabilities() }
    }

    /// How many requests each forge last said that it still allows. One that names no limit is left out.
    pub fn forge_allowances(&self) -> Vec<(ForgeName, i64)> {
        let platform = self.platform();
        platform.forges.iter().filter_map(|(name, forge)| Some((name.clone(), self.forges.remaining(forge)?))).collect()
    }

    pub fn tenant(&self, name: &TenantName) -> Option<Arc<TenantState>> {
        self.tenants.read().get(name).cloned()
    }

    /// Whether this process may write to the cluster now.
    pub fn leads(&self) -> bool {
        self.lease.is_held() && !self.stopping.is_cancelled()
    }

    /// Asks for a pass. Wakes that come close together become one.
    pub fn wake(&self, tenant: &TenantName) {
        self.workload.note_wake(tenant);
        // No one listens while the program is stopping.
        drop(self.wakes.send(tenant.clone()));
    }

    fn wake_all(&self) {
        self.tenants.read().keys().for_each(|tenant| self.wake(tenant));
    }

    /// Asks for the tenant's repo to be fetched now. A burst becomes a few fetches.
    pub fn refresh(&self, tenant: &TenantName) {
        self.tenant(tenant).iter().for_each(|state| state.refresh.send());
    }

    /// The latest report of each of a tenant's targets, production first.
    pub fn reports(&self, tenant: &TenantName) -> Vec<Arc<Report>> {
        let range = (tenant.clone(), TargetId::PRODUCTION)..=(tenant.clone(), TargetId::preview(u32::MAX));
        self.reports.read().range(range).map(|(_, report)| report.clone()).collect()
    }

    pub fn report(&self, tenant: &TenantName, target_id: TargetId) -> Option<Arc<Report>> {
        self.reports.read().get(&(tenant.clone(), target_id)).cloned()
    }

    /// Every report from now on. A receiver that lags can catch up through [`Self::reports`].
    pub fn subscribe(&self) -> broadcast::Receiver<Arc<Report>> {
        self.reported.subscribe()
    }

    /// Changes a target's records for a manual step. `decide` is asked again if another write came first.
    pub async fn amend<E: From<RecordStoreError>>(
        &self,
        tenant: &TenantName,
        target_id: TargetId,
        mut decide: impl FnMut(&Records) -> Result<Changes, E>,
    ) -> Result<(), E> {
        let mut record_store = RecordStore::new(tenant, target_id);
        let mut pauses = [20, 100, 500, 2000].into_iter().map(std::time::Duration::from_millis);
        loop {
            record_store.refresh(&self.writer.cache.read().inventory, self.home())?;
            let changes = decide(&record_store.records)?;
            match (record_store.write(&self.writer, &changes).await, pauses.next()) {
                (Err(error), Some(pause)) if error.is_conflict() => tokio::time::sleep(pause).await,
                (written, _) => {
                    self.wake(tenant);
                    return Ok(written?);
                }
            }
        }
    }
}
