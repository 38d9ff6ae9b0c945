//! Times every page and list call with 10 tenants and 1,000 history rows, and with 1,000 and 100,000. It fails if
//! any is more than 3 times slower at the larger size. Each tenant has a real repo, deployed to a real API server.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "it borrows the tests' helpers, which panic")]

#[allow(dead_code, reason = "this benchmark needs only some of it")]
#[path = "../tests/it/support/mod.rs"]
mod support;

use std::{
    fs,
    process::{Command, ExitCode},
    time::{Duration, Instant},
};

use fission_gitops::store::{EventFilter, Store};
use model::digest::Digest;
use planner::Event;
use reqwest::Method;
use support::{
    block_on,
    cluster::Cluster,
    http::{Identity, client, send},
    process::{Daemon, free_port},
    repo::Repo,
    within,
};
use tempfile::TempDir;

const SIZES: [usize; 2] = [10, 1000];
const ROWS_PER_TENANT: usize = 100;
const SAMPLES: usize = 200;
const ALLOWED_RATIO: f64 = 3.0;
const TOKEN: &str = "the-admin-token-of-the-benchmark";

struct Installation {
    url: String,
    admin: Identity,
    _server: Daemon,
    _dir: TempDir,
}

/// The two sizes share a cluster, so their tenants' names differ.
fn tenant(size: usize, number: usize) -> String {
    format!("s{size}-{number:04}")
}

impl Installation {
    fn start(cluster: &Cluster, repo: &Repo, size: usize) -> Self {
        let (dir, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
        let tenants: String =
            (0..size).map(|it| format!("  {}: {{repo: {}}}\n", tenant(size, it), repo.url())).collect();
        fs::write(dir.path().join("platform.yaml"), format!("poll: 1h\ntenants:\n{tenants}")).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_fission-gitops"));
        command.args(["serve", "--config", "platform.yaml", "--state-dir", ".", "--listen", &address]);
        command.args(["--namespace", &format!("home-{size}")]).current_dir(&dir);
        command.env("KUBECONFIG", &cluster.kubeconfig).env("FISSION_GITOPS_ADMIN_TOKEN", TOKEN);
        let (server, url) = (Daemon::start(&mut command, &dir.path().join("serve.log")), format!("http://{address}"));
        let (client, patience) = (client(), Duration::from_mins(30));
        within(patience, "every tenant is healthy", || {
            let metrics = block_on(async { client.get(format!("{url}/metrics")).send().await?.text().await }).ok()?;
            metrics.contains(&format!("{{health=\"healthy\"}} {size}\n")).then_some(())
        });
        let store = block_on(Store::open(&Store::sqlite_url(&dir.path().join("fission-gitops.db")))).unwrap();
        for name in (0..size).map(|it| tenant(size, it)) {
            fill_history(&store, &name);
            let request = client.post(format!("{url}/api/v1/tokens")).bearer_auth(TOKEN);
            assert_eq!(send(request.json(&serde_json::json!({ "tenant": name }))).status, 200);
        }
        Self { admin: Identity::sign_in(&url, TOKEN), url, _server: server, _dir: dir }
    }
}

/// Repeats a tenant's real events, as if of other commits.
fn fill_history(store: &Store, tenant: &str) {
    let real = block_on(store.events(&tenant.parse().unwrap(), EventFilter::All, None, 100)).unwrap();
    let copies = real.iter().cycle().zip(real.len()..ROWS_PER_TENANT).map(|(stored, number)| Event {
        id: Digest::of(&(tenant, number)),
        commit: format!("{number:040x}").parse().ok(),
        ..stored.event.clone()
    });
    block_on(store.add_events(&copies.collect::<Vec<_>>())).unwrap();
}

fn main() -> ExitCode {
    let (cluster, dir) = (Cluster::start(), tempfile::tempdir().unwrap());
    let repo = Repo::init(dir.path());
    let commit = repo.python("hello", "hello", "").commit("Add hello");
    let installations = SIZES.map(|size| {
        eprintln!("setting up {size} tenants and {} history rows", size * ROWS_PER_TENANT);
        (size, Installation::start(&cluster, &repo, size))
    });
    let paths = [
        "/",
        "/?health=healthy",
        "/?name=TENANT",
        "/tenants/TENANT",
        "/tenants/TENANT/functions/hello",
        "/tenants/TENANT/commits/COMMIT",
        "/tenants/TENANT/history",
        "/api/v1/tenants",
        "/api/v1/tenants?after=TENANT&limit=4",
        "/api/v1/tenants/TENANT",
        "/api/v1/tenants/TENANT/history",
        "/api/v1/tenants/TENANT/history?function=hello",
        "/api/v1/tokens",
        "/metrics",
    ];
    println!("{:48}{:>12}{:>15}{:>7}", format!("median of {SAMPLES}"), "10 tenants", "1,000 tenants", "ratio");
    let (client, mut worst) = (client(), 0.0_f64);
    for path in paths {
        // In turns, so that whatever else the machine is doing slows both alike.
        let mut times = [Vec::new(), Vec::new()];
        for ((size, it), side) in installations.iter().zip(0..).cycle().take(2 * SAMPLES) {
            let path = path.replace("TENANT", &tenant(*size, size / 2)).replace("COMMIT", &commit);
            let (request, started) =
                (it.admin.request(&client, Method::GET, &format!("{}{path}", it.url)), Instant::now());
            assert_eq!(send(request).status, 200, "{path}");
            times[side].push(started.elapsed());
        }
        let [small, large] = times.map(|mut times| *times.select_nth_unstable(SAMPLES / 2).1);
        worst = worst.max(large.div_duration_f64(small));
        println!("{path:48}{small:>12.2?}{large:>15.2?}{:>7.2}", large.div_duration_f64(small));
    }
    println!("the worst ratio is {worst:.2}, and {ALLOWED_RATIO} is allowed");
    if worst <= ALLOWED_RATIO { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
