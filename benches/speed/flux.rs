//! Flux's source-controller and kustomize-controller, from the PATH, with their CRDs from the folder `FLUX_CRDS`.

use std::{fs, process::Command, time::Duration};

use futures::StreamExt;
use serde_json::{Value, json};

use crate::{
    rig::{Rig, Watch},
    samples::{peak_mib, time},
    support::{
        block_on,
        cluster::Cluster,
        process::{Daemon, free_port},
        tools, wait_until,
    },
};

const SOURCES: &str = "source.toolkit.fluxcd.io/v1";
const KUSTOMIZE: &str = "kustomize.toolkit.fluxcd.io/v1";

#[derive(Clone, Copy, PartialEq)]
pub enum Tuning {
    Default,
    Tuned,
}

impl Tuning {
    /// Those that can be run here.
    pub fn available() -> Vec<Self> {
        let is_there = std::env::var_os("FLUX_CRDS").is_some()
            && ["source-controller", "kustomize-controller"].into_iter().all(|it| tools::on_path(it).is_some());
        let wanted = [Self::Tuned, Self::Default].into_iter().take(crate::setting("flux", 2));
        wanted.filter(|_| is_there).collect()
    }

    pub fn name(self) -> &'static str {
        if self == Self::Tuned { "Flux, tuned" } else { "Flux, defaults" }
    }
}

pub fn install_crds(cluster: &Cluster) {
    if Tuning::available().is_empty() {
        return println!("Flux is left out: it needs its two controllers on the PATH, FLUX_CRDS, and no `flux=0`");
    }
    for file in fs::read_dir(std::env::var_os("FLUX_CRDS").unwrap()).unwrap() {
        let crd: Value = serde_yaml::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap();
        cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd);
    }
}

pub struct Flux<'a> {
    rig: &'a Rig,
    home: String,
    controllers: [Daemon; 2],
}

impl<'a> Flux<'a> {
    pub fn start(rig: &'a Rig, tuning: Tuning) -> Self {
        let home = rig.fresh("flux");
        let dir = rig.dir.path().join(&home);
        fs::create_dir(&dir).unwrap();
        rig.cluster.create("/api/v1/namespaces", &json!({ "metadata": { "name": home } }));
        let storage = format!("127.0.0.1:{}", free_port());
        let start = |name: &str, always: &[String], tuned: &[&str]| {
            let mut command = Command::new(tools::on_path(name).unwrap());
            command
                .env("KUBECONFIG", &rig.cluster.kubeconfig)
                .env("RUNTIME_NAMESPACE", &home)
                .env("TMPDIR", &dir)
                .args(always);
            command.args([
                "--watch-all-namespaces=false",
                "--metrics-addr=0",
                &format!("--health-addr=127.0.0.1:{}", free_port()),
            ]);
            if tuning == Tuning::Tuned {
                command.args(["--concurrent=16", "--kube-api-qps=2000", "--kube-api-burst=4000"]).args(tuned);
            }
            let mut daemon = Daemon::start(&mut command, &dir.join(format!("{name}.log")));
            daemon.wait_until_up(|| {
                fs::read_to_string(dir.join(format!("{name}.log"))).unwrap().contains("Starting workers")
            });
            daemon
        };
        let serving = [
            format!("--storage-path={}", dir.display()),
            format!("--storage-addr={storage}"),
            format!("--storage-adv-addr={storage}"),
        ];
        let controllers = [
            start("source-controller", &serving, &[]),
            start("kustomize-controller", &[], &["--concurrent-ssa=16", "--requeue-dependency=1s"]),
        ];
        wait_until("Flux serves artifacts", || std::net::TcpStream::connect(&storage).is_ok());
        Self { rig, home, controllers }
    }

    fn path(&self, api_version: &str, plural: &str) -> String {
        format!("/apis/{api_version}/namespaces/{}/{plural}", self.home)
    }

    pub fn watch(&self) -> Watch {
        self.rig.watch(KUSTOMIZE, "kustomizations", &self.home)
    }

    /// From the first of its objects being created until every Kustomization has been applied.
    pub fn onboard(&self, tenants: &[String]) -> Duration {
        let add = async |name: &String| {
            let source = json!({ "url": self.rig.repo(name).1, "ref": { "branch": "main" }, "interval": "1m" });
            let apply = json!({ "sourceRef": { "kind": "GitRepository", "name": name }, "prune": true, "wait": false, "interval": "10m" });
            for (version, kind, plural, spec) in [
                (SOURCES, "GitRepository", "gitrepositories", source),
                (KUSTOMIZE, "Kustomization", "kustomizations", apply),
            ] {
                let object = json!({ "apiVersion": version, "kind": kind, "metadata": { "name": name }, "spec": spec });
                self.rig.cluster.api.create(&self.path(version, plural), object.to_string()).await.unwrap();
            }
        };
        let mut applied = self.watch();
        time(|| {
            block_on(futures::stream::iter(tenants).for_each_concurrent(16, add));
            applied.until_many(tenants.len(), |it| it["status"]["lastAppliedRevision"].is_string());
        })
    }

    /// What Flux's own webhook receiver does.
    pub fn notify(&self, tenant: &str, commit: &str) {
        let patch = json!({ "metadata": { "annotations": { "reconcile.fluxcd.io/requestedAt": commit } } });
        block_on(self.rig.cluster.api.merge(&format!("{}/{tenant}", self.path(SOURCES, "gitrepositories")), &patch))
            .unwrap();
    }

    pub fn peak_mib(&self) -> f64 {
        self.controllers.iter().map(|controller| peak_mib(controller.child.id()).unwrap()).sum()
    }
}
