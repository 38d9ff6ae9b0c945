//! A world on a cluster that runs Fission: the stand-in, unless `FISSION_KUBECONFIG` names a real one.
//! It is offboarded afterwards.

use std::{
    ops::Deref,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use fission_gitops::{
    fission,
    store::Store,
    sync::{ConfigSource, Mode, Options, Running, StateDir},
};
use model::platform::Platform;
use planner::{capabilities::Capabilities, render::Kind};

use crate::{
    support::{block_on, cluster::Cluster, eventually, postgres::Postgres, stand_in_fission::StandInFission},
    world::World,
};

pub struct Lab {
    world: World<'static>,
    /// The address at which functions answer.
    pub router: String,
}

/// One for all tests, on a cluster of its own, since the shared cluster must have no Fission.
static STAND_IN: LazyLock<StandInFission> = LazyLock::new(StandInFission::start);

fn cluster() -> &'static Cluster {
    Cluster::with_real_fission().unwrap_or_else(|| &STAND_IN.cluster)
}

/// `FISSION_ROUTER_URL`, or else the cluster address of the router's Service.
fn real_router(cluster: &Cluster) -> String {
    let capabilities = capabilities();
    assert!(capabilities.running.is_some(), "no Fission runs in the cluster that FISSION_KUBECONFIG names");
    std::env::var("FISSION_ROUTER_URL").unwrap_or_else(|_| {
        let path = format!("/api/v1/namespaces/{}/services/router", capabilities.namespace);
        format!(
            "http://{}",
            block_on(cluster.api.get::<serde_json::Value>(&path)).unwrap()["spec"]["clusterIP"].as_str().unwrap()
        )
    })
}

pub fn capabilities() -> Capabilities {
    block_on(fission::discover(&cluster().api, &Platform::default())).unwrap()
}

/// A client for Fission's own services.
pub fn services() -> fission::Services {
    fission::Services { api: cluster().api.clone(), capabilities: capabilities().into() }
}

/// The status and body, or status 0 and the error.
pub fn get(url: &str) -> (u16, String) {
    // Making a client reads every root certificate. With no idle connections, each call is a new caller's.
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        let client = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
        client.timeout(Duration::from_secs(70)).build().unwrap()
    });
    let answer = block_on(async {
        let response = CLIENT.get(url).send().await?;
        Ok::<_, reqwest::Error>((response.status().as_u16(), response.text().await?))
    });
    answer.unwrap_or_else(|error| (0, model::text::causes(&error)))
}

impl Lab {
    pub fn new() -> Self {
        Self::of(World::on(cluster()))
    }

    /// See [`World::named`].
    pub fn named(tenant: &str, home: &str) -> Self {
        Self::of(World::named(cluster(), tenant, home))
    }

    fn of(world: World<'static>) -> Self {
        let router = Cluster::with_real_fission().map_or_else(|| STAND_IN.router.clone(), real_router);
        Self { world, router }
    }

    /// With a database that several replicas can share.
    pub fn on_postgres() -> Self {
        let mut lab = Self::new();
        lab.world.database_url = Some(Postgres::shared().new_database());
        lab
    }

    /// For a test of what the stand-in leaves out.
    pub fn on_real_fission() -> Self {
        assert!(Cluster::with_real_fission().is_some(), "FISSION_KUBECONFIG must name a cluster that runs Fission");
        Self::new()
    }

    /// Of a route of the tenant's, such as `/hello`.
    pub fn url(&self, route: &str) -> String {
        format!("{}/{}{route}", self.router, self.tenant)
    }

    /// The first answer that is not a 404. Older routers do not say when they have taken a route.
    #[track_caller]
    pub fn answer(&self, route: &str) -> String {
        let (status, body) = eventually("the router knows the route", || {
            Some(get(&self.url(route))).filter(|(status, _)| *status != 404)
        });
        assert_eq!(status, 200, "{body}");
        body
    }
}

/// Calls `url` from two clients for as long as `work` takes, and returns every answer.
/// How many calls that is depends on the machine, but each client makes its last one after the work.
pub fn under_load(url: &str, work: impl FnOnce()) -> Vec<(u16, String)> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let is_done = AtomicBool::new(false);
    let client = || {
        let mut answers = Vec::new();
        loop {
            std::thread::sleep(Duration::from_millis(80));
            let is_last = is_done.load(Ordering::Relaxed);
            answers.push(get(url));
            if is_last {
                return answers;
            }
        }
    };
    std::thread::scope(|scope| {
        let clients = [scope.spawn(client), scope.spawn(client)];
        let stop = Stop(&is_done);
        work();
        drop(stop);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    })
}

#[track_caller]
pub fn assert_all_answered(answers: &[(u16, String)]) {
    let failed: Vec<_> = answers.iter().filter(|(status, _)| *status != 200).collect();
    eprintln!("{} calls, {} failed", answers.len(), failed.len());
    assert!(failed.is_empty(), "{failed:?}");
}

impl Deref for Lab {
    type Target = World<'static>;

    fn deref(&self) -> &Self::Target {
        &self.world
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        offboard(&self.world);
    }
}

/// Offboards the world's tenant, and deletes the installation.
pub fn offboard(world: &World<'_>) {
    offboard_tenant(world, &world.tenant);
    if world.cluster.get(Kind::Namespace, "", &world.home).is_some() {
        world.cluster.delete(Kind::Namespace, "", &world.home);
    }
}

/// Runs the services in this process, with no tenants, to offboard one.
pub fn offboard_tenant(world: &World<'_>, tenant: &str) {
    let state_dir = StateDir::open(&world.file(&format!("offboard-{tenant}"))).unwrap();
    block_on(async {
        let options = Options {
            mode: Mode::Look,
            api: world.cluster.api.clone(),
            home: world.home.parse().unwrap(),
            store: Store::open(&Store::sqlite_url(&state_dir.database())).await.unwrap(),
            state_dir,
            config: Arc::new(ConfigSource::Fixed(Box::default())),
            platform: Platform::default(),
        };
        let running = Running::start(options).await.unwrap();
        running.offboarder().offboard(&tenant.parse().unwrap()).await.unwrap();
        running.stop().await;
    });
}
