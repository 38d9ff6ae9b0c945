//! How many calls a bad release fails, and whether a good one is left alone, on the running Fission that
//! `FISSION_KUBECONFIG` names.

use std::{
    io::Write,
    process::Stdio,
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::{sync::oneshot, task::JoinSet};

use crate::{
    inputs,
    samples::{Samples, table, time},
    setting,
    support::{
        block_on,
        cluster::Cluster,
        eventually,
        process::{Daemon, free_port},
        repo::Repo,
        wait_until, within,
    },
};

const TENANT: &str = "trials";
const TOKEN: &str = "the-admin-token-of-the-benchmark";
const BETWEEN_CALLS: Duration = Duration::from_millis(50);
const BASELINE: Duration = Duration::from_secs(10);
/// The plan bounds the pods that hanging calls can take, since the whole cluster has two cores.
const SMALL_PLAN: &str = "plans: {default: {memory: 2Gi}}";
const TENANTS: &str = "tenants: {trials: {repo: repo}}";
const FEW_PODS: usize = 8;
const SETTINGS: &str = "timeout: 5s\nresources: {memory: 128Mi}\nenv: {PASSWORD: {secret: db, key: password}}";
const GOOD: &str = "assert os.environ['PASSWORD'] == 'right', 'cannot log in'\nreturn 'ok'";
const FAULTS: [(&str, &str, &str); 5] = [
    ("throws on every call", "raise KeyError('total')", "right"),
    ("fails one call in five", "assert random.random() > 0.2\nreturn 'ok'", "right"),
    ("hangs", "time.sleep(600)", "right"),
    ("a wrong secret", GOOD, "wrong"),
    ("runs out of memory", "return str(len(b'x' * (400 << 20)))", "right"),
];

struct Bench {
    cluster: &'static Cluster,
    repo: Repo,
    server: String,
    url: String,
    key: String,
    pushes: usize,
}

/// When a call was sent and answered, and whether it failed.
type Call = (Instant, Instant, bool);

/// Sends calls at a steady rate, however long they take, for as long as `work` does.
fn under_load(url: &str, work: impl FnOnce()) -> Vec<Call> {
    let (stop, mut stopped) = oneshot::channel::<()>();
    let load = async {
        let (client, mut calls) = (reqwest::Client::builder().no_proxy().build().unwrap(), JoinSet::new());
        let mut ticks = tokio::time::interval(BETWEEN_CALLS);
        while stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
            ticks.tick().await;
            let (sent, call) = (Instant::now(), client.get(url).timeout(Duration::from_secs(30)).send());
            calls.spawn(async move {
                let has_failed = !call.await.is_ok_and(|answer| !answer.status().is_server_error());
                (sent, Instant::now(), has_failed)
            });
        }
        calls.join_all().await
    };
    std::thread::scope(|scope| {
        let calls = scope.spawn(|| block_on(load));
        work();
        drop(stop);
        calls.join().unwrap()
    })
}

impl Bench {
    fn production(&self) -> Option<Value> {
        let request = reqwest::Client::new().get(format!("{}/api/v1/tenants/{TENANT}", self.server)).bearer_auth(TOKEN);
        block_on(async { request.send().await?.json::<Value>().await }).ok()?.pointer("/targets/0").cloned()
    }

    fn await_outcome(&self, commit: &str, outcome: &str) -> Value {
        let is_there = |target: &Value| target["commit"]["id"] == commit && target["outcome"] == outcome;
        within(Duration::from_secs(300), outcome, || self.production().filter(is_there))
    }

    fn set_password(&self, password: &str) {
        let mut encrypt = inputs::product();
        let encrypt = encrypt.args(["encrypt", "--to", &self.key]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut encrypt = encrypt.spawn().unwrap();
        write!(encrypt.stdin.take().unwrap(), "password: {password}").unwrap();
        self.repo.write("secrets/db.yaml", encrypt.wait_with_output().unwrap().stdout);
    }

    /// Each push is a new release, as its code ends with its number.
    fn write(&mut self, body: &str, settings: &str) -> &Repo {
        self.pushes += 1;
        self.repo.handler("f", &format!("{body}\n# {}", self.pushes), &format!("{SETTINGS}\n{settings}"))
    }

    fn deploy_good(&mut self, body: &str) {
        self.set_password("right");
        let commit = self.write(body, "rollout: immediate").commit("Good");
        self.await_outcome(&commit, "success");
        // The pods of earlier releases hold quota until they have drained and stopped.
        let pods = || block_on(self.cluster.api.list::<Value>(&format!("/api/v1/namespaces/fn-{TENANT}/pods"), ""));
        within(Duration::from_secs(300), "few pods are left", || (pods().unwrap().len() <= FEW_PODS).then_some(()));
    }

    fn push_bad(&mut self, (fault, body, password): (&str, &str, &str), protection: &str) {
        self.deploy_good(GOOD);
        let (mut pushed, mut cause) = (Instant::now(), Value::Null);
        let calls = under_load(&self.url.clone(), || {
            std::thread::sleep(BASELINE);
            if password != "right" {
                self.set_password(password);
            }
            pushed = Instant::now();
            let commit = self.write(body, protection).commit("Bad");
            if protection.ends_with("immediate") {
                self.await_outcome(&commit, "success");
                std::thread::sleep(Duration::from_secs(60));
            } else {
                cause = self.await_outcome(&commit, "failure")["functions"][0]["cause"].take();
                std::thread::sleep(Duration::from_secs(5));
            }
        });
        let failed: Vec<_> = calls.iter().filter(|(sent, _, has_failed)| *has_failed && *sent > pushed).collect();
        let span = failed.iter().map(|it| it.0).max().zip(failed.iter().map(|it| it.1).min());
        let back = span
            .map_or("-".to_owned(), |(last_sent, first)| format!("{:.1?}", last_sent.saturating_duration_since(first)));
        let place = cause["file"].as_str().map(|file| format!("{file}:{} ", cause["line"])).unwrap_or_default();
        let message = cause["message"].as_str().unwrap_or_default();
        println!("{fault:24} {protection:20} {:>6} {back:>10}  {place}{message}", failed.len());
    }

    fn push_good(&mut self) {
        let body = |number| {
            format!("draw = random.random()\nreturn '{number}', 500 if draw < 0.02 else 404 if draw < 0.12 else 200")
        };
        self.deploy_good(&body(0));
        let (mut rows, mut taken_back) = (["immediate", "watched"].map(|name| (name, Samples::default())), 0);
        let (url, pushes) = (self.url.clone(), setting("pushes", 50));
        under_load(&url, || {
            for number in 1..=pushes + pushes / 4 {
                let (strategy, samples) = &mut rows[usize::from(number % 5 != 0)];
                let repo = self.write(&body(number), &format!("rollout: {strategy}"));
                let answer = || block_on(async { reqwest::get(&url).await?.text().await }).unwrap_or_default();
                samples.0.push(time(|| {
                    repo.commit("Good");
                    wait_until("the new code answers", || answer() == number.to_string());
                }));
                std::thread::sleep(Duration::from_secs(setting("watch", 5) as u64));
                taken_back += usize::from(self.production().unwrap()["outcome"] != "success");
            }
        });
        table("Good pushes, to the first answer from the new code", &rows);
        println!("{taken_back} taken back");
    }
}

pub fn run() {
    let cluster = Cluster::with_real_fission().expect("FISSION_KUBECONFIG must name a cluster that runs Fission");
    let router = std::env::var("FISSION_ROUTER_URL").expect("FISSION_ROUTER_URL must say where functions answer");
    let (dir, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
    let repo = Repo::init(dir.path().join("repo"));
    repo.commit("Start");
    let platform = dir.path().join("platform.yaml");
    let set_plans = |plans: &str| std::fs::write(&platform, format!("{plans}\n{TENANTS}")).unwrap();
    set_plans(SMALL_PLAN);
    let mut serve = inputs::serve(dir.path(), "fission-gitops-trials", &address);
    serve.env("KUBECONFIG", &cluster.kubeconfig).env("FISSION_GITOPS_ADMIN_TOKEN", TOKEN);
    let _server = Daemon::start(&mut serve, &dir.path().join("serve.log"));
    let (server, url) = (format!("http://{address}"), format!("{router}/{TENANT}/f"));
    let mut bench = Bench { cluster, repo, server, url, key: String::new(), pushes: fastrand::u32(..) as usize };
    bench.key =
        eventually("the tenant has a key", || Some(bench.production()?["keys"]["production"].as_str()?.to_owned()));

    println!("\n{:24} {:20} {:>6} {:>10}  cause", "The release", "with", "failed", "back after");
    for (index, fault) in FAULTS.into_iter().enumerate().filter(|(index, _)| setting("fault", *index) == *index) {
        let protections = match index {
            0 => vec!["checks: [{}]", "rollout: watched"],
            _ => {
                ["rollout: watched", "rollout: gradual", "rollout: immediate"][..2 + setting("unprotected", 1)].to_vec()
            }
        };
        protections.into_iter().for_each(|protection| bench.push_bad(fault, protection));
    }
    if setting("pushes", 50) > 0 {
        set_plans("");
        bench.push_good();
    }
    println!("The tenant `{TENANT}` is left in the cluster.");
}
