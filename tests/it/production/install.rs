//! The two ways in: the chart on a cluster that runs Fission, and a binary that `cargo install` made.

use std::{path::Path, process::Command};

use planner::{json::string, render::Kind};
use serde_json::json;

use crate::{
    lab::{Lab, get},
    support::{
        block_on, chart::CHART, cluster::name, eventually, git_http::GitHttp, postgres::Postgres, tools, wait_until,
    },
    world::{Run, World},
};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} must be set"))
}

/// Uninstalled when it is dropped.
struct Release<'a>(&'a Lab);

impl Release<'_> {
    fn helm(&self) -> Command {
        let mut helm = Command::new(tools::program("helm"));
        helm.args(["--namespace", &self.0.home]).env("KUBECONFIG", &self.0.cluster.kubeconfig);
        helm
    }
}

impl Drop for Release<'_> {
    fn drop(&mut self) {
        Run::of(self.helm().args(["uninstall", "server", "--wait", "--cascade=foreground"]));
    }
}

#[test]
#[ignore = "needs real Fission, IMAGE as repository:tag, and HOST_ADDRESS, at which pods reach this machine"]
fn with_two_replicas_a_push_goes_live_though_the_leader_is_killed() {
    let (lab, host, image) = (Lab::on_real_fission(), variable("HOST_ADDRESS"), variable("IMAGE"));
    let (postgres, git) = (Postgres::start(&host), GitHttp::start(&host, &lab.repo.path));
    lab.repo.python("hello", "first", "").commit("Start");

    let secret = json!({ "metadata": { "name": "db" }, "stringData": { "url": postgres.new_database() } });
    lab.cluster.create(&format!("/api/v1/namespaces/{}/secrets", lab.home), &secret);
    let (repository, tag) = image.rsplit_once(':').unwrap();
    let values = json!({
        "replicas": 2,
        "image": { "repository": repository, "tag": tag },
        "database": { "secret": "db" },
        "platform": { "poll": "2s", "tenants": { &lab.tenant: { "repo": git.url } } },
    });
    std::fs::write(lab.file("values.json"), values.to_string()).unwrap();
    let release = Release(&lab);
    Run::of(release.helm().args(["install", "server", CHART, "--wait", "--values"]).arg(lab.file("values.json")))
        .exits(0);
    crate::support::within(std::time::Duration::from_secs(240), "the first commit answers", || {
        (get(&lab.url("/hello")) == (200, "first".to_owned())).then_some(())
    });

    let holder = string(&lab.lease()["holderIdentity"]).to_owned();
    let pods = format!("/api/v1/namespaces/{}/pods", lab.home);
    let replicas = block_on(lab.cluster.api.list::<serde_json::Value>(&pods, "")).unwrap();
    assert_eq!(replicas.len(), 2);
    let leader = replicas.iter().find(|pod| holder.starts_with(name(pod))).unwrap();
    let process = process_of(string(&leader["metadata"]["uid"]));
    let commit = lab.repo.python("hello", "second", "").commit("Change");
    wait_until("the push is under way", || lab.of("hello", Kind::Package).len() == 2);
    let killed = std::time::Instant::now();
    Run::of(Command::new("sh").args(["-c", &format!("kill -9 {process}")])).exits(0);
    assert!(!lab.serves("hello", "second"), "the leader was killed too late");
    // Or the kubelet would start it again, and it would take up its own Lease.
    block_on(lab.cluster.api.delete(&format!("{pods}/{}", name(leader)), None)).unwrap();

    wait_until("the push is live", || get(&lab.url("/hello")) == (200, "second".to_owned()));
    println!("live {:.1?} after the kill", killed.elapsed());
    assert_ne!(lab.lease()["holderIdentity"], holder);
    let trigger = &lab.of("hello", Kind::HTTPTrigger)[0];
    assert_eq!(trigger["metadata"]["annotations"]["fission-gitops.io/commit"], commit);
}

/// The server in the pod with this UID, on a node whose processes can be seen from here.
fn process_of(pod: &str) -> String {
    eventually("the leader's process is found", || {
        std::fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
            let read = |file: &str| std::fs::read_to_string(entry.path().join(file)).unwrap_or_default();
            (read("comm").trim() == "fission-gitops" && read("mountinfo").contains(pod))
                .then(|| entry.file_name().into_string().unwrap())
        })
    })
}

#[test]
#[ignore = "compiles the program twice"]
fn cargo_install_from_the_package_and_from_git_each_gives_a_binary_that_syncs() {
    let scratch = tempfile::tempdir().unwrap();
    let target = std::env::var("CARGO_TARGET_DIR").unwrap_or_else(|_| format!("{PROJECT}/target"));
    let cargo = |arguments: &[&str]| {
        let mut cargo = Command::new(env!("CARGO"));
        Run::of(cargo.current_dir(&scratch).env("CARGO_TARGET_DIR", &target).args(arguments)).exits(0);
    };
    let manifest = format!("{PROJECT}/Cargo.toml");
    cargo(&["package", "--workspace", "--locked", "--no-verify", "--allow-dirty", "--manifest-path", &manifest]);
    let unpack = |name: &str| {
        let folder = format!("{name}-{}", env!("CARGO_PKG_VERSION"));
        let archive = format!("{target}/package/{folder}.crate");
        Run::of(Command::new("tar").current_dir(&scratch).args(["xzf", &archive])).exits(0);
        folder
    };
    let package = unpack(env!("CARGO_PKG_NAME"));
    // The packaged libraries stand in for published ones.
    let mut patches = "[patch.crates-io]\n".to_owned();
    for library in ["fission-gitops-model", "fission-gitops-planner"] {
        patches += &format!("{library} = {{ path = \"../{}\" }}\n", unpack(library));
    }
    let manifest = scratch.path().join(&package).join("Cargo.toml");
    std::fs::write(&manifest, std::fs::read_to_string(&manifest).unwrap() + &patches).unwrap();
    cargo(&["update", "--workspace", "--manifest-path", manifest.to_str().unwrap()]);

    for (root, source) in [("packaged", ["--path", &*package]), ("cloned", ["--git", &format!("file://{PROJECT}")])] {
        cargo(&["install", "--locked", "--debug", "--root", root, source[0], source[1], env!("CARGO_PKG_NAME")]);
        let world = World::new();
        world.repo.copy_in(&Path::new(PROJECT).join("examples/tenant")).commit("Start");
        let usual = world.command(&["sync", "repo", "--tenant", &world.tenant]);
        let mut installed = Command::new(scratch.path().join(root).join("bin/fission-gitops"));
        installed.args(usual.get_args()).current_dir(&world.dir).env_clear();
        Run::of(installed.envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))))).exits(0);
        assert!(world.routed("hello").is_some());
    }
}
