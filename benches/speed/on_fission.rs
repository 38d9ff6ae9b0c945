//! From an edit to the first answer from the new code, on the running Fission that `FISSION_KUBECONFIG` names.

use std::{path::Path, time::Duration};

use planner::render::Kind;
use serde_json::{Value, json};

use crate::{
    inputs::{self, Shape},
    samples::{Samples, table, time},
    setting, spec_apply,
    support::{
        block_on,
        cluster::Cluster,
        eventually,
        process::{Daemon, free_port},
        repo::Repo,
        wheels::{Index, wheel},
        within,
    },
};

/// Long enough for the warm pool to have a fresh pod.
const LULL: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(300);
const ADMIN_TOKEN: &str = "the-admin-token-of-the-benchmark";
const SHAPE: Shape = Shape::of(1);
/// About the mean size of a module in popular packages.
const MODULE_BYTES: usize = 16 * 1024;

/// A package of `mib` MiB of Python, which compresses to about a third as real code does.
fn library(mib: usize) -> (String, Vec<u8>) {
    let mut random = fastrand::Rng::with_seed(setting("seed", 1) as u64);
    let mut module = || {
        let mut code = String::new();
        while code.len() < MODULE_BYTES {
            let [a, b, c] = [(); 3].map(|()| random.u32(..100_000));
            code += &format!("def step_{a}(value):\n    \"\"\"Scales a value.\"\"\"\n    return value * {b} + {c}\n\n");
        }
        code.into_bytes()
    };
    wheel(&format!("library{mib}"), "1.0", (0..(mib << 20) / MODULE_BYTES).map(|it| (format!("m{it}.py"), module())))
}

struct Bench {
    cluster: &'static Cluster,
    router: String,
    index: Index,
    /// Rises with every edit, so that no two have the same code.
    revision: std::cell::Cell<usize>,
}

impl Bench {
    fn requirements(&self, mib: usize) -> String {
        let [_, (_, host), (_, url)] = Index::pip_options(&self.index.url);
        format!("--no-index\n--trusted-host {host}\n--find-links {url}\nlibrary{mib}\n")
    }

    /// Times edits of the function in `repo`, from `deploy` to the new answer at `prefix`. A first one is not timed.
    fn edits(&self, repo: &Repo, prefix: &str, count: usize, mut deploy: impl FnMut(&dyn Fn())) -> Samples {
        let client = reqwest::Client::new();
        let mut edit = || {
            let revision = self.revision.replace(self.revision.get() + 1);
            let answer = async || client.get(format!("{}{prefix}/f0", self.router)).send().await?.text().await;
            std::thread::sleep(LULL);
            time(|| {
                deploy(&|| drop(inputs::change(repo, SHAPE, revision)));
                let is_new = || block_on(answer()).is_ok_and(|text| text == revision.to_string()).then_some(());
                within(PATIENCE, "the new code answers", is_new);
            })
        };
        edit();
        (0..count).map(|_| edit()).collect()
    }

    fn builds(&self) -> Vec<Value> {
        let packages = self.cluster.list(Kind::Package, "fn-bench").into_iter();
        packages.filter(|it| it["spec"]["buildcmd"].is_string()).map(|mut it| it["metadata"]["uid"].take()).collect()
    }

    fn pushes(&self, repo: &Repo, mib: usize) -> Samples {
        if mib > 0 {
            repo.write("f0/requirements.txt", self.requirements(mib));
        }
        // The first edit builds, so what has been built is noted at the second.
        let mut built = Vec::new();
        let samples = self.edits(repo, "/bench", setting("repeats", 3) * 3, |edit| {
            if built.len() < 2 {
                built.push(self.builds());
            }
            edit();
            repo.commit("Change");
        });
        assert!(self.builds().iter().all(|uid| built[1].contains(uid)), "a push of code alone was built");
        samples
    }

    fn saves(&self, dir: &Path, server: &str) -> Samples {
        let command = |arguments: &[&str], token: &str| {
            let mut command = inputs::product();
            command.args(arguments).env("FISSION_GITOPS_SERVER", server).env("FISSION_GITOPS_TOKEN", token);
            command
        };
        let arguments = ["token", "create", "bench", "--name", "bench", "--role", "developer", "-o", "json"];
        let created: Value = serde_json::from_str(&spec_apply::succeed(&mut command(&arguments, ADMIN_TOKEN))).unwrap();
        let tree = inputs::functions(&dir.join("tree"), SHAPE);
        let mut dev = Daemon::start(
            &mut command(&["dev", tree.url()], created["secret"].as_str().unwrap()),
            &dir.join("dev.log"),
        );
        let preview =
            eventually("dev runs", || dev.log().split(' ').find(|it| it.starts_with("dev-")).map(str::to_owned));
        let samples = self.edits(&tree, &format!("/pr/bench/{preview}"), setting("repeats", 3) * 3, |edit| edit());
        dev.signal("INT");
        dev.child.wait().unwrap();
        samples
    }

    /// On Fission 1.27, `spec apply` drops what a Package has built, and does not ask for another build.
    fn build_again(&self) {
        let package = || self.cluster.get(Kind::Package, "default", "f0").unwrap();
        if package()["spec"]["deployment"]["url"].is_null() {
            let pending = json!({ "status": { "buildstatus": "pending" } });
            self.cluster.patch(Kind::Package, "default", "f0/status", &pending);
            within(PATIENCE, "it is built", || (package()["status"]["buildstatus"] == "succeeded").then_some(()));
        }
    }

    fn applies(&self, dir: &Path, mib: usize, count: usize) -> Samples {
        let specs = spec_apply::write(&dir.join(format!("specs{mib}")), SHAPE, "default");
        if mib > 0 {
            spec_apply::add_build(&specs, "default", &self.requirements(mib));
        }
        let command = |verb| spec_apply::command(self.cluster, &specs, verb).expect("`fission` must be on the PATH");
        let samples = self.edits(&specs, "/default", count, |edit| {
            edit();
            // A call during the build would fail only after its retries, long after the build has ended.
            spec_apply::succeed(command("apply").args((mib > 0).then_some("--wait")));
            if mib > 0 {
                self.build_again();
            }
        });
        spec_apply::succeed(&mut command("destroy"));
        samples
    }
}

pub fn run() {
    let cluster = Cluster::with_real_fission().expect("FISSION_KUBECONFIG must name a cluster that runs Fission");
    let router = std::env::var("FISSION_ROUTER_URL").expect("FISSION_ROUTER_URL must say where functions answer");
    let bench = Bench { cluster, router, index: Index::start("bench"), revision: 1.into() };
    let [small, large] = [setting("small", 5), setting("large", 30)];
    [small, large].into_iter().for_each(|mib| bench.index.publish(library(mib)));

    let (dir, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
    let repo = inputs::functions(&dir.path().join("ours"), SHAPE);
    let platform = format!("tenants: {{bench: {{repo: ours, {}}}}}", bench.index.allow);
    std::fs::write(dir.path().join("platform.yaml"), platform).unwrap();
    let mut serve = inputs::serve(dir.path(), "fission-gitops-bench", &address);
    serve.env("KUBECONFIG", &cluster.kubeconfig).env("FISSION_GITOPS_ADMIN_TOKEN", ADMIN_TOKEN);
    let _server = Daemon::start(&mut serve, &dir.path().join("serve.log"));

    let repeats = setting("repeats", 3);
    let rows = [
        ("a push, with no dependencies".to_owned(), bench.pushes(&repo, 0)),
        ("a save in `dev`".to_owned(), bench.saves(dir.path(), &format!("http://{address}"))),
        (format!("a push, with {small} MiB"), bench.pushes(&repo, small)),
        (format!("a push, with {large} MiB"), bench.pushes(&repo, large)),
        ("fission spec apply, with none".to_owned(), bench.applies(dir.path(), 0, repeats * 3)),
        (format!("fission spec apply, with {large} MiB"), bench.applies(dir.path(), large, repeats)),
    ];
    table("From an edit to the first answer from the new code", &rows);
    println!("The tenant `bench` is left in the cluster.");
}
