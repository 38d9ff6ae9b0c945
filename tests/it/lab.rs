//! A world on a cluster that runs Fission, which `KUBECONFIG` must name. It is offboarded afterwards.

use std::{
    ops::Deref,
    sync::{
        Arc,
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
    support::{block_on, cluster::Cluster, eventually},
    world::World,
};

pub struct Lab {
    world: World<'static>,
    /// `FISSION_ROUTER_URL`, or else the router's cluster address.
    pub router: String,
}

pub fn capabilities() -> Capabilities {
    block_on(fission::discover(&Cluster::outside().api, None)).unwrap()
}

/// The status and body, or status 0 and the error.
pub fn get(url: &str) -> (u16, String) {
    let answer = block_on(async {
        let response =
            reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(70)).build()?.get(url).send().await?;
        Ok::<_, reqwest::Error>((response.status().as_u16(), response.text().await?))
    });
    answer.unwrap_or_else(|error| (0, model::text::causes(&error)))
}

impl Lab {
    pub fn new() -> Self {
        let (cluster, capabilities) = (Cluster::outside(), capabilities());
        assert!(capabilities.running.is_some(), "no Fission runs in the cluster that KUBECONFIG names");
        let router = std::env::var("FISSION_ROUTER_URL").unwrap_or_else(|_| {
            let service =
                block_on(cluster.api.get(&format!("/api/v1/namespaces/{}/services/router", capabilities.namespace)))
                    .unwrap();
            format!("http://{}", service["spec"]["clusterIP"].as_str().unwrap())
        });
        Self { world: World::on(cluster), router }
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
pub fn under_load(url: &str, work: impl FnOnce()) -> Vec<(u16, String)> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let is_done = AtomicBool::new(false);
    let client = || {
        let calls = std::iter::repeat_with(|| {
            std::thread::sleep(Duration::from_millis(40));
            get(url)
        });
        calls.take(20_000).take_while(|_| !is_done.load(Ordering::Relaxed)).collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        let clients = [scope.spawn(client), scope.spawn(client)];
        let stop = Stop(&is_done);
        work();
        drop(stop);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    })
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

/// Runs the engine in this process, with no tenants, to offboard the world's.
pub fn offboard(world: &World<'_>) {
    let state_dir = StateDir::open(&world.file("offboard")).unwrap();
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
        running.engine.offboard(&world.tenant.parse().unwrap()).await.unwrap();
        running.stop().await;
    });
    if world.cluster.get(Kind::Namespace, "", &world.home).is_some() {
        world.cluster.delete(Kind::Namespace, "", &world.home);
    }
}
