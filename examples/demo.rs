//! Starts a Kubernetes API server and a stand-in for Fission on loopback, runs the reconciler on a copy of
//! `examples/`, and shows them at work.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "it borrows the tests' helpers, which panic")]

#[allow(dead_code, reason = "the demo needs only some of it")]
#[path = "../tests/it/support/mod.rs"]
mod support;

use std::{fs, io::IsTerminal, path::Path, process::Command, time::Instant};

use fission_gitops::sync::TargetView;
use planner::render::Kind;
use support::{
    cluster::name,
    eventually,
    http::{client, send},
    process::{Daemon, Watchdog, free_port},
    repo::Repo,
    stand_in_fission::StandInFission,
    wait_until,
};

/// Set when this program starts itself again to be `fission-gitops`, which cargo does not build for an example.
const AS_PRODUCT: &str = "FISSION_GITOPS_DEMO";

fn main() -> std::process::ExitCode {
    if std::env::var_os(AS_PRODUCT).is_some() {
        return fission_gitops::cli::main();
    }
    let (examples, dir) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("examples"), tempfile::tempdir().unwrap());
    let _cleanup = Watchdog::removing(dir.path());
    println!("Starting etcd, kube-apiserver and a stand-in for Fission on loopback...");
    let fission = StandInFission::start();
    let cluster = &fission.cluster;
    let repo = Repo::init(dir.path().join("tenant"));
    repo.git(&["config", "receive.denyCurrentBranch", "updateInstead"]);
    fs::copy(examples.join("platform.yaml"), dir.path().join("platform.yaml")).unwrap();

    let (address, token) = (format!("127.0.0.1:{}", free_port()), format!("{:032x}", fastrand::u128(..)));
    let product = |arguments: &[&str]| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.current_dir(&dir).args(arguments).env(AS_PRODUCT, "1").env("KUBECONFIG", &cluster.kubeconfig);
        command.env("FISSION_GITOPS_ADMIN_TOKEN", &token).env("FISSION_GITOPS_TOKEN", &token);
        command
    };
    let server_url = format!("http://{address}");
    let status = |format: &str| product(&["status", "acme", "--server", &server_url, "-o", format]);
    let push = |title: &str| {
        println!("\n== {title}");
        let (commit, started) = (repo.commit(title), Instant::now());
        wait_until("the push has settled", || {
            let answer: serde_json::Value =
                serde_json::from_slice(&status("json").output().unwrap().stdout).unwrap_or_default();
            let view = serde_json::from_value::<TargetView>(answer["targets"][0].clone());
            view.is_ok_and(|view| {
                view.outcome != fission_gitops::sync::Outcome::Pending
                    && view.commit.is_some_and(|it| it.id.as_str() == commit)
            })
        });
        println!("Settled in {:.0?}.", started.elapsed());
        status("text").status().unwrap();
    };

    let curl = |route: &str| {
        let url = format!("{}/acme{route}", fission.router);
        print!("$ curl '{url}'\n{}", send(client().get(&url)).body);
    };

    let serve = ["serve", "--config", "platform.yaml", "--state-dir", "state", "--listen", &address];
    let mut server = Daemon::start(&mut product(&serve), &dir.path().join("serve.log"));
    server.wait_until_up(|| std::net::TcpStream::connect(&address).is_ok());

    // The stand-in runs Python and Node, and this one function is in Go.
    repo.copy_in(&examples.join("tenant")).remove("shorten");
    push("A first push: four functions, and the guardrails around them");
    let guardrails = [Kind::ResourceQuota, Kind::LimitRange, Kind::NetworkPolicy, Kind::ServiceAccount];
    guardrails.into_iter().for_each(|kind| println!("{kind}: {}", cluster.names(kind, "fn-acme").join(", ")));
    for route in ["/hello", "/greet?name=you", "/orders/7"] {
        curl(route);
    }

    let working = "def main() -> str:\n    return \"Hello again!\\n\"\n";
    repo.write("hello/main.py", working);
    push("A change to hello: a new release, and nothing else is touched");
    curl("/hello");

    repo.write("hello/main.py", format!("import nowhere\n\n\n{working}"));
    push("A broken push: it gives its traceback, and the last good release keeps answering");
    println!("$ fission-gitops logs acme/hello");
    product(&["logs", "acme/hello", "--server", &server_url]).status().unwrap();
    curl("/hello");
    repo.write("hello/main.py", working).commit("Mend hello");

    println!("\n== Drift: someone deletes a route by hand");
    let routes = cluster.list(Kind::HTTPTrigger, "fn-acme");
    let route = routes.iter().find(|route| route["spec"]["relativeurl"] == "/acme/greet").unwrap();
    cluster.delete(Kind::HTTPTrigger, "fn-acme", name(route));
    let started = Instant::now();
    eventually("the route is back", || cluster.get(Kind::HTTPTrigger, "fn-acme", name(route)));
    println!("{} was put back in {:.0?}.", route["spec"]["relativeurl"], started.elapsed());

    println!("\n== The dashboard, for as long as the demo runs\nAddress: {server_url}\nToken:   {token}");
    if std::io::stdout().is_terminal() {
        println!("\n== Your turn. Ctrl-C ends the demo and removes everything.");
        println!("Call:      curl {}/acme/hello", fission.router);
        println!("Push to:   git clone {}", repo.url());
        println!(
            "Look with: kubectl --kubeconfig {} -n fn-acme get functions,httptriggers",
            cluster.kubeconfig.display()
        );
        follow(&server);
    }
    std::process::ExitCode::SUCCESS
}

/// Prints what the server logs from now on.
fn follow(server: &Daemon) -> ! {
    let mut printed = server.log().len();
    loop {
        std::thread::sleep(std::time::Duration::from_millis(200));
        let log = server.log();
        print!("{}", log.get(printed..).unwrap_or_default());
        printed = log.len();
    }
}
