//! Creates the services, connects them, starts their tasks under one supervisor, and stops them in order.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    audit_queue::AuditQueue,
    auditor::Auditor,
    cache_watcher::CacheWatcher,
    commit_reader::Contexts,
    config::{ConfigSource, ConfigWatcher},
    dev_watcher::DevWatcher,
    error_collector::ErrorCollector,
    execute::{ArchiveCleaner, Executor},
    fission_watcher::FissionWatcher,
    forecast::Forecaster,
    history::History,
    jobs::JobRunner,
    latest::Latest,
    leadership::Leadership,
    ledger_writer::LedgerWriter,
    meter::Meter,
    mode::Mode,
    monitor::Monitor,
    notify::{AlertSender, AlertWriter, CommentWriter, Deliverer, PlatformReviewer, StatusWriter},
    offboard::Offboarder,
    operations::Operations,
    problems::Problems,
    pull_watcher::PullWatcher,
    queue::{Queue, Worker},
    reconcile::Reconciler,
    replicas::Replicas,
    reports::Reports,
    rollout::Rollouts,
    services::Services,
    source_watcher::SourceWatcher,
    state_dir::StateDir,
    target::Observer,
    tenant::Tenants,
    tenant_manager::{TenantLoops, TenantManager},
    trials::Trials,
    upkeep::Upkeep,
    verdicts::VerdictRecorder,
    watch_files::FileWatcher,
};
use crate::{
    cluster::{self, Api, Cache, Lease, LeaseError, SecretWatches, Touched, Writer},
    fission::{self, Enroller},
    forge::Forges,
    store::Store,
    supervisor::Supervisor,
    vitals::AllVitals,
};
use model::{names::Namespace, platform::Platform, text::causes};
use planner::Activity;

/// How long writes in flight may take after the program is asked to stop.
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(10);
/// How long a stopping process goes on with the audit trail. `sync` gets longer, as it may never run again.
const SERVER_AUDIT_DEADLINE: Duration = Duration::from_secs(5);
const SYNC_AUDIT_DEADLINE: Duration = Duration::from_secs(120);

pub struct Options {
    pub mode: Mode,
    pub api: Api,
    /// Our own namespace.
    pub home: Namespace,
    pub state_dir: StateDir,
    pub store: Store,
    pub config: Arc<ConfigSource>,
    /// The platform file as `config` gave it at start.
    pub platform: Platform,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Fission(#[from] fission::Error),
    #[error(transparent)]
    Lease(#[from] LeaseError),
}

/// The started services. Dropping this ends their tasks.
pub struct Running {
    pub(crate) services: Arc<Services>,
    mode: Mode,
    state_dir: Arc<StateDir>,
    jobs: Arc<JobRunner>,
    observer: Observer,
    secrets: SecretWatches,
    archives: ArchiveCleaner,
    auditor: Arc<Auditor>,
}

impl Running {
    /// Returns once the cache is filled.
    pub async fn start(options: Options) -> Result<Self, StartError> {
        let config = options.config.clone();
        let (running, worker, touched) = Self::create(options).await?;
        running.fill_cache().await?;
        if running.mode != Mode::Look {
            running.take_lease().await?;
        }
        running.start_reconciler(worker);
        running.start_tenants(config, touched);
        if running.mode != Mode::Look {
            running.start_writers();
        }
        if running.mode == Mode::Serve {
            running.start_server_tasks();
        }
        Ok(running)
    }

    pub fn offboarder(&self) -> &Offboarder {
        &self.services.offboarder
    }

    /// Lets the writes in flight finish, hands over the Lease, and completes the audit trail.
    pub async fn stop(self) {
        let Services { supervisor, leadership, history, ledger, .. } = &*self.services;
        let has_led = leadership.leads();
        leadership.stopping.cancel();
        if tokio::time::timeout(SHUTDOWN_DEADLINE, supervisor.finish_in_flight()).await.is_err() {
            tracing::warn!("stopping with writes still in flight");
        }
        supervisor.abort();
        tokio::join!(leadership.lease.release(), history.close());
        if !has_led {
            return;
        }
        let deadline = if self.mode == Mode::Serve { SERVER_AUDIT_DEADLINE } else { SYNC_AUDIT_DEADLINE };
        let close = async {
            self.auditor.audit_pending().await?;
            ledger.close().await
        };
        let error = match tokio::time::timeout(deadline, close).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => causes(&error),
            Err(_) => format!("it took more than {deadline:?}"),
        };
        tracing::error!(error, "the ledger is behind, and catches up at the next start");
    }

    async fn create(options: Options) -> Result<(Self, Worker, mpsc::UnboundedReceiver<Touched>), StartError> {
        let Options { mode, api, home, state_dir, store, platform, .. } = options;
        let capabilities = Latest::new(fission::discover(&api, &platform).await?);
        let platform = Latest::new(platform);
        let activity = Latest::new(Activity::default());
        let supervisor = Supervisor::default();
        let state_dir = Arc::new(state_dir);
        let lease = Arc::new(Lease::new(&api, &home, state_dir.identity.clone()));
        let leadership = Leadership { lease, stopping: CancellationToken::new() };
        let access = cluster::tenant_access(&api, &home).await?.map(Arc::new);
        let (cache, touched) = Cache::new(home);
        let writer = Writer { api, cache };
        let (queue, worker) = Queue::new();
        let forges = Arc::<Forges>::default();
        let tenants = Arc::<Tenants>::default();
        let audits = Arc::<AuditQueue>::default();
        let problems = Arc::new(Problems::new(state_dir.clone()));
        let history = Arc::new(History {
            store: store.clone(),
            writer: writer.clone(),
            platform: platform.clone(),
            problems: problems.clone(),
            queue: queue.clone(),
            state: Default::default(),
        });
        let ledger = Arc::new(LedgerWriter {
            path: state_dir.ledger(),
            store: store.clone(),
            history: history.clone(),
            platform: platform.clone(),
            forges: forges.clone(),
            leadership: leadership.clone(),
            problems: problems.clone(),
            audits: audits.clone(),
            state: Default::default(),
        });
        let auditor = Arc::new(Auditor {
            cache: writer.cache.clone(),
            leadership: leadership.clone(),
            platform: platform.clone(),
            tenants: tenants.clone(),
            history: history.clone(),
            ledger: ledger.clone(),
            queue: audits,
        });
        let (enroller, enroll_in_batches) = Enroller::new(leadership.fence(&writer).api.express());
        supervisor.essential("enroller", enroll_in_batches);
        let monitor = Arc::new(Monitor::new(writer.api.clone(), capabilities.clone()));
        supervisor.essential("router watcher", monitor.clone().run());
        let jobs = Arc::new(JobRunner {
            trials: Trials { mode, monitor, store: store.clone(), platform: platform.clone() },
            writer: leadership.fence(&writer),
            leadership: leadership.clone(),
            contexts: Contexts {
                writer: writer.clone(),
                platform: platform.clone(),
                capabilities: capabilities.clone(),
            },
            queue: queue.clone(),
            state_dir: state_dir.clone(),
            enroller,
            uploads: JobRunner::upload_limit(),
        });
        let observer = Observer {
            cache: writer.cache.clone(),
            platform: platform.clone(),
            capabilities: capabilities.clone(),
            activity: activity.clone(),
            access,
        };
        let secrets = SecretWatches::new(writer.clone(), supervisor.clone());
        let archives = ArchiveCleaner {
            supervisor: supervisor.clone(),
            api: writer.api.express(),
            capabilities: capabilities.clone(),
        };
        let services = Arc::new(Services {
            forecaster: Forecaster { observer: observer.clone(), jobs: jobs.clone() },
            operations: Operations { writer: writer.clone(), history: history.clone(), queue: queue.clone() },
            offboarder: Offboarder {
                writer: writer.clone(),
                platform: platform.clone(),
                capabilities: capabilities.clone(),
                archives: archives.clone(),
                state_dir: state_dir.clone(),
            },
            vitals: Latest::new(AllVitals::default()),
            problems,
            tenants,
            reports: Arc::new(Reports::new()),
            supervisor,
            leadership,
            writer,
            store,
            forges,
            platform,
            capabilities,
            activity,
            queue,
            history,
            ledger,
        });
        Ok((Self { services, mode, state_dir, jobs, observer, secrets, archives, auditor }, worker, touched))
    }

    async fn fill_cache(&self) -> Result<(), cluster::Error> {
        let Services { supervisor, writer, capabilities, .. } = &*self.services;
        let kinds = capabilities.get().kinds();
        try_join_all(kinds.map(|kind| writer.cache.watch(&writer.api, kind, supervisor))).await?;
        self.secrets.start().await
    }

    /// A server tries before it reads any repo, since taking the Lease later makes it read them all again.
    async fn take_lease(&self) -> Result<(), StartError> {
        let lease = &self.services.leadership.lease;
        self.services.writer.ensure_home().await?;
        if self.mode == Mode::Once {
            lease.acquire().await?;
        } else if let Err(LeaseError::Held(leader)) = lease.attempt().await {
            tracing::info!(leader, "standing by");
        }
        Ok(())
    }

    /// Starts the tasks of a process that may write to the cluster.
    fn start_writers(&self) {
        let services = &self.services;
        let lease = services.leadership.lease.clone();
        let identity = self.state_dir.identity.clone();
        let platform = services.platform.clone();
        let queue = services.queue.clone();
        let audits = self.auditor.queue.clone();
        let on_change = move |leads| {
            tracing::info!(identity, "{}", if leads { "leading" } else { "standing by" });
            queue.add_all(platform.get().tenants.keys());
            audits.add(platform.get().tenants.keys());
        };
        let fission_watcher = FissionWatcher {
            supervisor: services.supervisor.clone(),
            writer: services.writer.clone(),
            platform: services.platform.clone(),
            capabilities: services.capabilities.clone(),
            tenants: services.tenants.clone(),
            queue: services.queue.clone(),
        };
        services.supervisor.essential("lease", async move { lease.keep(on_change).await });
        services.supervisor.essential("Fission watcher", fission_watcher.run());
        services.supervisor.essential("history", services.history.clone().run(services.leadership.clone()));
        services.supervisor.essential("auditor", self.auditor.clone().run());
        services.supervisor.essential("ledger writer", services.ledger.clone().run());
    }

    fn start_reconciler(&self, worker: Worker) {
        let services = &self.services;
        let reconciler = Reconciler {
            mode: self.mode,
            leadership: services.leadership.clone(),
            writer: services.writer.clone(),
            tenants: services.tenants.clone(),
            queue: services.queue.clone(),
            reports: services.reports.clone(),
            history: services.history.clone(),
            audits: self.auditor.queue.clone(),
            observer: self.observer.clone(),
            jobs: self.jobs.clone(),
            secrets: self.secrets.clone(),
            executor: Executor::new(
                services.leadership.fence(&services.writer),
                services.leadership.clone(),
                self.archives.clone(),
            ),
            vitals: services.vitals.clone(),
            rollouts: Rollouts::new(services.platform.get().tenants.keys().cloned()),
            state: Default::default(),
        };
        services.supervisor.essential("reconciler", reconciler.run(worker, services.supervisor.clone()));
    }

    fn start_tenants(&self, config: Arc<ConfigSource>, touched: mpsc::UnboundedReceiver<Touched>) {
        let services = &self.services;
        let files = Arc::new(FileWatcher::new());
        let loops = Arc::new(self.tenant_loops(files.clone()));
        let cache_watcher = CacheWatcher {
            platform: services.platform.clone(),
            tenants: services.tenants.clone(),
            queue: services.queue.clone(),
            history: services.history.clone(),
            replicas: loops.replicas.clone(),
        };
        let manager = TenantManager {
            supervisor: services.supervisor.clone(),
            state_dir: self.state_dir.clone(),
            platform: services.platform.clone(),
            tenants: services.tenants.clone(),
            queue: services.queue.clone(),
            loops,
        };
        manager.start();
        services.supervisor.essential("cache watcher", cache_watcher.run(touched));
        if self.mode == Mode::Serve {
            let reviewer = PlatformReviewer {
                leadership: services.leadership.clone(),
                forges: services.forges.clone(),
                tenants: services.tenants.clone(),
                forecaster: services.forecaster.clone(),
                contexts: self.jobs.contexts.clone(),
                memory: Default::default(),
            };
            let problems = services.problems.clone();
            let watcher = ConfigWatcher { source: config, files, manager, problems, reviewer };
            services.supervisor.essential("platform file watcher", watcher.run());
        }
    }

    fn tenant_loops(&self, files: Arc<FileWatcher>) -> TenantLoops {
        let services = &self.services;
        let contexts = self.jobs.contexts.clone();
        TenantLoops {
            mode: self.mode,
            leadership: services.leadership.clone(),
            source_watcher: SourceWatcher {
                leadership: services.leadership.clone(),
                mode: self.mode,
                writer: services.writer.clone(),
                platform: services.platform.clone(),
                forges: services.forges.clone(),
                queue: services.queue.clone(),
                reports: services.reports.clone(),
                history: services.history.clone(),
                contexts: contexts.clone(),
                files,
                fetches: Default::default(),
            },
            pull_watcher: PullWatcher {
                cache: services.writer.cache.clone(),
                store: services.store.clone(),
                platform: services.platform.clone(),
                capabilities: services.capabilities.clone(),
                forges: services.forges.clone(),
                queue: services.queue.clone(),
                contexts: contexts.clone(),
            },
            dev_watcher: DevWatcher {
                store: services.store.clone(),
                leadership: services.leadership.clone(),
                history: services.history.clone(),
                queue: services.queue.clone(),
                contexts: contexts.clone(),
            },
            comments: CommentWriter {
                store: services.store.clone(),
                leadership: services.leadership.clone(),
                platform: services.platform.clone(),
                activity: services.activity.clone(),
                reports: services.reports.clone(),
                forecaster: services.forecaster.clone(),
                contexts,
            },
            deliverer: Deliverer {
                store: services.store.clone(),
                leadership: services.leadership.clone(),
                platform: services.platform.clone(),
                forges: services.forges.clone(),
            },
            replicas: Replicas { writer: services.writer.clone(), leadership: services.leadership.clone() },
        }
    }

    fn start_server_tasks(&self) {
        let services = &self.services;
        let upkeep = Upkeep {
            problems: services.problems.clone(),
            state_dir: self.state_dir.clone(),
            store: services.store.clone(),
            leadership: services.leadership.clone(),
            tenants: services.tenants.clone(),
        };
        let verdicts = VerdictRecorder {
            leadership: services.leadership.clone(),
            reports: services.reports.clone(),
            history: services.history.clone(),
        };
        let meter = Meter {
            writer: services.writer.clone(),
            store: services.store.clone(),
            leadership: services.leadership.clone(),
            platform: services.platform.clone(),
            capabilities: services.capabilities.clone(),
            activity: services.activity.clone(),
            vitals: services.vitals.clone(),
            monitor: self.jobs.trials.monitor.clone(),
            history: services.history.clone(),
            queue: services.queue.clone(),
            reports: services.reports.clone(),
        };
        let errors = ErrorCollector {
            writer: services.writer.clone(),
            store: services.store.clone(),
            reports: services.reports.clone(),
        };
        let statuses = StatusWriter {
            store: services.store.clone(),
            leadership: services.leadership.clone(),
            platform: services.platform.clone(),
            tenants: services.tenants.clone(),
            reports: services.reports.clone(),
        };
        services.supervisor.essential("commit statuses", statuses.run());
        services.supervisor.essential("ledger check", services.ledger.clone().keep_verifying());
        services.supervisor.essential("upkeep", upkeep.run());
        services.supervisor.essential("verdicts", verdicts.run());
        services.supervisor.essential("error collector", errors.run(meter.monitor.failures()));
        services.supervisor.essential("meter", meter.run(services.history.subscribe()));
        self.start_alerts();
    }

    fn start_alerts(&self) {
        let Services { supervisor, store, leadership, platform, problems, reports, history, .. } = &*self.services;
        let sender = AlertSender {
            store: store.clone(),
            leadership: leadership.clone(),
            platform: platform.clone(),
            problems: problems.clone(),
            has_alerts: Arc::default(),
        };
        let writer = AlertWriter {
            store: store.clone(),
            history: history.clone(),
            leadership: leadership.clone(),
            platform: platform.clone(),
            problems: problems.clone(),
            reports: reports.clone(),
            has_alerts: sender.has_alerts.clone(),
        };
        supervisor.essential("alert writer", writer.run());
        supervisor.essential("alert sender", sender.run());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.services.supervisor.abort();
    }
}
