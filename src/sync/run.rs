//! Starting and stopping the engine, and the tasks that wake it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace as NamespaceObject;
use kube::{
    ResourceExt,
    core::PartialObjectMeta,
    runtime::{
        controller::{self, Action},
        reflector::{self, ObjectRef},
        watcher,
    },
};
use tokio::sync::{Semaphore, broadcast, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    ConfigSource, Engine, StateDir, TenantState,
    history::{self, History},
    watch_files::FileWatcher,
};
use crate::{
    cluster::{self, Api, Cache, Lease, LeaseError, Touched, Writer},
    fission::{self, Enroller},
    git::Mirror,
    store::Store,
};
use model::{
    names::{Namespace, TenantName},
    platform::Platform,
};
use planner::{
    capabilities::{Capabilities, Tenancy},
    render::Kind,
};

const FETCHES_AT_ONCE: usize = 4;
const UPLOADS_AT_ONCE: usize = 2;
const LARGE_ARCHIVES_AT_ONCE: usize = 4;
const NEWCOMERS_AT_ONCE: usize = 8;
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Read each repo once, and write nothing.
    Look,
    /// Read each repo once, and deploy it.
    Once,
    Serve,
}

pub struct Options {
    pub mode: Mode,
    pub api: Api,
    pub home: Namespace,
    pub state_dir: StateDir,
    pub store: Store,
    pub config: Arc<ConfigSource>,
    /// What `config` gave at start.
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

/// The engine, and the tasks that last as long as this does.
pub struct Running {
    pub engine: Arc<Engine>,
    tasks: Vec<AbortOnDropHandle<()>>,
}

impl Running {
    /// Returns once the cache is filled.
    pub async fn start(options: Options) -> Result<Self, StartError> {
        let Options { mode, api, home, state_dir, store, config, platform } = options;
        let capabilities = fission::discover(&api, platform.fission.namespace.as_ref()).await?;
        let (cache, touched) = Cache::new(home.clone());
        let kinds = Kind::ALL.iter().filter(|kind| **kind != Kind::FissionTenant || uses_tenants(&capabilities));
        let tasks = futures::future::try_join_all(kinds.map(|kind| cache.watch(&api, *kind))).await?;
        let (wakes, woken) = mpsc::unbounded_channel();
        let engine = Arc::new(Engine {
            lease: Lease::new(&api, &home, state_dir.identity.clone()),
            enroller: Enroller::new(api.express()),
            writer: Writer { api, cache },
            history: History::new(store),
            platform: watch::Sender::default(),
            capabilities: watch::Sender::new(Arc::new(capabilities)),
            reported: broadcast::Sender::new(1024),
            files: FileWatcher::new(),
            fetches: Semaphore::new(FETCHES_AT_ONCE),
            uploads: Semaphore::new(UPLOADS_AT_ONCE),
            large_archives: Semaphore::new(LARGE_ARCHIVES_AT_ONCE),
            newcomers: Semaphore::new(NEWCOMERS_AT_ONCE),
            stopping: Default::default(),
            config_error: Default::default(),
            workload: Default::default(),
            tenants: Default::default(),
            reports: Default::default(),
            passes: Default::default(),
            rollouts: Default::default(),
            activity: Default::default(),
            ledger_writer: Default::default(),
            forges: Default::default(),
            state_dir,
            mode,
            wakes,
        });
        let mut running = Self { engine: engine.clone(), tasks };
        if mode != Mode::Look {
            engine.writer.ensure_home().await?;
            if mode == Mode::Once {
                engine.lease.acquire().await?;
            } else if let Err(LeaseError::Held(leader)) = engine.lease.attempt().await {
                // Tried before any repo is read, since taking the Lease later has them all read again.
                tracing::info!(leader, "standing by");
            }
            running.spawn(async |engine| engine.lease.keep(|leads| engine.on_leadership(leads)).await);
            running.spawn(async |engine| engine.history.keep_catching_up().await);
            running.spawn(|engine| engine.follow_fission());
            running.spawn(Engine::keep_ledger);
        }
        running.spawn(|engine| engine.follow_cache(touched));
        running.spawn(|engine| engine.run_passes(woken));
        engine.adopt_platform(Arc::new(platform));
        if mode == Mode::Serve {
            running.spawn(|engine| engine.follow_config(config));
            running.spawn(|engine| engine.restore_state_dir());
            running.spawn(|engine| engine.forget_old_history());
            running.spawn(Engine::queue_statuses);
            running.spawn(Engine::record_verdicts);
            running.spawn(Engine::keep_metering);
        }
        Ok(running)
    }

    /// Runs a task until the engine stops.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(&mut self, task: impl FnOnce(Arc<Engine>) -> F) {
        self.tasks.push(AbortOnDropHandle::new(tokio::spawn(task(self.engine.clone()))));
    }

    /// Lets the writes in hand finish, and then hands over the Lease.
    pub async fn stop(self) {
        let Self { engine, tasks } = self;
        let has_led = engine.leads();
        engine.stopping.cancel();
        engine.passes.close();
        if tokio::time::timeout(SHUTDOWN_DEADLINE, engine.passes.wait()).await.is_err() {
            tracing::warn!("stopping with writes still in flight");
        }
        drop(tasks);
        tokio::join!(engine.lease.release(), engine.history.catch_up(history::PATIENCE));
        if has_led {
            engine.close_ledger().await;
        }
        engine.tenants.write().clear();
    }
}

fn uses_tenants(capabilities: &Capabilities) -> bool {
    capabilities.running.as_ref().is_some_and(|fission| fission.tenancy != Tenancy::Static)
}

/// What kube's applier is keyed by. It has the tenant's name and nothing else, and is not in the cluster.
type TenantKey = PartialObjectMeta<NamespaceObject>;

impl Engine {
    fn on_leadership(&self, leads: bool) {
        tracing::info!(identity = self.state_dir.identity, "{}", if leads { "leading" } else { "standing by" });
        self.wake_all();
    }

    /// The applier merges wakes, keeps two passes of one tenant apart, and runs the timers.
    async fn run_passes(self: Arc<Self>, mut woken: mpsc::UnboundedReceiver<TenantName>) {
        let (keys, mut writer) = reflector::store::<TenantKey>();
        writer.apply_watcher_event(&watcher::Event::Init);
        writer.apply_watcher_event(&watcher::Event::InitDone);
        let queue = futures::stream::poll_fn(move |context| woken.poll_recv(context)).map(move |tenant| {
            let mut key = TenantKey::default();
            key.metadata.name = Some(tenant.to_string());
            let reference = ObjectRef::from_obj(&key);
            writer.apply_watcher_event(&watcher::Event::Apply(key));
            Ok::<_, Infallible>(reference)
        });
        let reconcile = |key: Arc<TenantKey>, engine: Arc<Self>| {
            let pass = key.name_any().parse().ok().map(|tenant| engine.passes.spawn(engine.clone().pass(tenant)));
            futures::future::OptionFuture::from(pass).map(|finished| {
                let wake_at = finished.transpose()?.flatten();
                // The applier's timers reach only so far, and an early pass does no harm.
                let delay = wake_at.map(|at| {
                    Duration::try_from(at.duration_since(Timestamp::now()))
                        .unwrap_or_default()
                        .min(Duration::from_hours(1))
                });
                Ok::<_, tokio::task::JoinError>(delay.map_or_else(Action::await_change, Action::requeue))
            })
        };
        let after_panic = |key: Arc<TenantKey>, error: &tokio::task::JoinError, _| {
            tracing::error!(tenant = key.name_any(), %error, "the pass broke off");
            Action::requeue(Duration::from_secs(30))
        };
        controller::applier(reconcile, after_panic, self, keys, queue, controller::Config::default())
            .for_each(async |_| {})
            .await;
    }

    async fn follow_cache(self: Arc<Self>, mut touched: mpsc::UnboundedReceiver<Touched>) {
        while let Some(touched) = touched.recv().await {
            match touched {
                Touched::Tenant(tenant) => {
                    self.hear_replicas(&tenant);
                    self.wake(&tenant);
                }
                Touched::Namespace(name) => {
                    let platform = self.platform();
                    let previews_of = name.as_str().strip_prefix("fn-").and_then(|rest| rest.strip_suffix("-preview"));
                    let mut tenants = platform.tenants.values();
                    tenants
                        .find(|it| it.namespace == name || previews_of == Some(it.name.as_str()))
                        .iter()
                        .for_each(|it| self.wake(&it.name));
                }
            }
        }
    }

    async fn follow_fission(self: Arc<Self>) {
        let mut changes = fission::changes(&self.writer.api).boxed().ready_chunks(256);
        let (api, mut platforms) = (self.writer.api.express(), self.platform.subscribe());
        let (mut is_watching_tenants, mut _tenants_watch) = (uses_tenants(&self.capabilities()), None);
        loop {
            tokio::select! {
                _ = changes.next() => {}
                _ = platforms.changed() => {}
            }
            loop {
                let found = async {
                    let found = fission::discover(&api, self.platform().fission.namespace.as_ref()).await?;
                    if uses_tenants(&found) && !is_watching_tenants {
                        (_tenants_watch, is_watching_tenants) =
                            (Some(self.writer.cache.watch(&api, Kind::FissionTenant).await?), true);
                    }
                    Ok::<_, fission::Error>(found)
                };
                match found.await {
                    Ok(found) => break self.adopt_capabilities(found),
                    Err(error) => tracing::warn!(%error, "cannot see how Fission is doing"),
                }
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        }
    }

    fn adopt_capabilities(&self, found: Capabilities) {
        let before = self.capabilities();
        if *before == found {
            return;
        }
        let has_moved = before.namespace != found.namespace;
        self.capabilities.send_replace(Arc::new(found));
        if has_moved {
            self.platform().tenants.keys().for_each(|tenant| self.refresh(tenant));
        }
        self.wake_all();
    }

    /// A tenant that has left is forgotten. Its objects stay.
    pub(super) fn adopt_platform(self: &Arc<Self>, platform: Arc<Platform>) {
        let before = self.platform.send_replace(platform.clone());
        let left: Vec<_> = self.tenants.write().extract_if(|name, _| !platform.tenants.contains_key(name)).collect();
        for (name, state) in left {
            state.left.cancel();
            self.reports(&name).iter().for_each(|report| self.forget_target(&name, report.target.id));
            tracing::info!(tenant = %name, "left the platform file; its objects stay until `offboard`");
        }
        let concerns_all = (&before.runtimes, &before.forges, &before.ssh, before.poll, &before.fission)
            != (&platform.runtimes, &platform.forges, &platform.ssh, platform.poll, &platform.fission);
        if (&before.reaper, &before.public_url, &before.router_url)
            != (&platform.reaper, &platform.public_url, &platform.router_url)
        {
            self.wake_all();
        }
        for (name, tenant) in &platform.tenants {
            match before.tenants.get(name) {
                Some(earlier) if earlier == tenant && !concerns_all => {}
                Some(_) => {
                    self.refresh(name);
                    self.refresh_pulls(name);
                    self.tenant(name).iter().for_each(|state| state.notifier.queued.notify_one());
                }
                None => self.add_tenant(name),
            }
        }
    }

    fn add_tenant(self: &Arc<Self>, name: &TenantName) {
        let state = Arc::new(TenantState {
            name: name.clone(),
            mirror: Mirror::new(self.state_dir.mirror(name.as_str())),
            left: self.stopping.child_token(),
            source_watcher: Default::default(),
            refresh: Default::default(),
            pulls: Default::default(),
            hints: Default::default(),
            notifier: Default::default(),
            targets: Default::default(),
        });
        self.tenants.write().insert(name.clone(), state.clone());
        let engine = self.clone();
        tokio::spawn(async move {
            state.left.run_until_cancelled(Box::pin(engine.follow_in_each_term(&state))).await;
            // Its jobs hold on to it, so they have to be ended from here.
            state.targets.lock().await.clear();
        });
    }
}
