//! A stand-in for Fission 1.27 in static mode, on a real API server. It shares no code with the product.
//!
//! One loop plays all of the controllers. The executor, the storage service and the router answer beside it.
//! `docs/fission.md` lists what is left out.

mod archive;
mod builder;
mod cors;
mod counters;
mod executor;
mod fetcher;
mod images;
mod install;
mod json;
mod kubernetes;
mod leases;
mod router;
mod routes;
mod signature;
mod storage;
mod templates;
mod timer;

use std::{io::Write, sync::Arc, time::Duration};

use tokio::{net::TcpListener, runtime::Runtime, sync::Notify};

use self::{
    images::Images,
    kubernetes::{Api, Cache, Node, ReplicaSets, kubelet, namespaces, quotas},
    routes::Routes,
    storage::Storage,
};
use super::cluster::Cluster;

/// The namespace that Fission is installed in.
const HOME: &str = "fission";
/// The loop runs this often when nothing wakes it, for retries and idle pods.
const TICK: Duration = Duration::from_millis(500);

pub struct StandInFission {
    /// The address at which functions answer.
    pub router: String,
    // It is dropped first, so that nothing is left talking to an API server that has gone.
    _runtime: Runtime,
    pub cluster: Cluster,
}

/// What the components share.
struct Fission {
    api: Api,
    cache: Arc<Cache>,
    node: Node,
    routes: Routes,
    storage: Storage,
    /// The master key, from which each service's own is derived.
    key: String,
    /// Starts a pass of the loop.
    wake: Arc<Notify>,
}

impl StandInFission {
    /// Starts a cluster of its own, and returns once every component is ready.
    pub fn start() -> Self {
        let (cluster, runtime) = (Cluster::start(), Runtime::new().unwrap());
        let dir = cluster.local.as_ref().unwrap().dir.path().canonicalize().unwrap();
        let images = Images::install(&dir.join("images"));
        let router = runtime.block_on(async {
            let (api, wake) = (Api::connect(&cluster.kubeconfig).await, Arc::new(Notify::new()));
            let fission = Arc::new(Fission {
                cache: Cache::watch(&api, &wake),
                node: Node::new(api.clone(), dir.join("pods"), images, wake.clone()),
                routes: Routes::default(),
                storage: Storage::default(),
                key: format!("{:032x}", fastrand::u128(..)),
                api,
                wake,
            });
            kubelet::start(&fission, &dir.join("certs")).await;
            install::install(&fission).await;
            spawn(control(fission.clone()));
            spawn(timer::run(fission.clone()));
            install::until_ready(&fission).await;
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            spawn(async { axum::serve(listener, router::service(fission)).await.unwrap() });
            url
        });
        Self { router, _runtime: runtime, cluster }
    }
}

async fn control(fission: Arc<Fission>) {
    let mut replica_sets = ReplicaSets::default();
    loop {
        routes::reconcile(&fission).await;
        install::roll_out(&fission).await;
        executor::reconcile(&fission).await;
        let workloads = [install::workloads(), executor::workloads(&fission), builder::workloads(&fission)];
        quotas::reconcile(&fission).await;
        replica_sets.reconcile(&fission, workloads.into_iter().flatten().collect()).await;
        fission.node.reconcile(&fission.cache).await;
        executor::load_deployments(&fission);
        builder::reconcile(&fission).await;
        namespaces::reconcile(&fission).await;
        // A pass follows either way.
        drop(tokio::time::timeout(TICK, fission.wake.notified()).await);
    }
}

/// Runs a task whose panic would otherwise be captured as the output of whichever test came first.
fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    let task = tokio::spawn(task);
    tokio::spawn(async {
        if let Err(error) = task.await
            && error.is_panic()
        {
            complain(&error);
        }
    });
}

/// Prints past the test harness's capture, since the stand-in belongs to no one test.
fn complain(trouble: &dyn std::fmt::Display) {
    drop(writeln!(std::io::stderr(), "stand-in Fission: {trouble}"));
}

/// Polls `check` until it gives a value, or `patience` runs out.
async fn poll<T>(patience: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let polling = async {
        loop {
            match check() {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(15)).await,
            }
        }
    };
    tokio::time::timeout(patience, polling).await.ok()
}
