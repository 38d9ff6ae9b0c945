//! One installation with one tenant, driven through the real binary.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use fission_gitops::store::Store;
use planner::render::Kind;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    block_on,
    cluster::{Cluster, name},
    postgres::Postgres,
    process::{Daemon, free_port},
    repo::Repo,
};

pub struct World<'a> {
    pub cluster: &'a Cluster,
    /// No other test has a tenant of this name.
    pub tenant: String,
    /// The tenant's.
    pub namespace: String,
    /// The installation's.
    pub home: String,
    /// What the binary runs with: an account with the chart's role, under its admission policy.
    pub kubeconfig: PathBuf,
    /// In place of SQLite. `TEST_DATABASE=postgres` gives every world one.
    pub database_url: Option<String>,
    pub repo: Repo,
    pub dir: TempDir,
}

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub struct Server {
    pub daemon: Daemon,
    pub url: String,
}

/// The binary, with nothing of the caller's environment.
pub fn binary() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fission-gitops"));
    command.env_clear();
    command
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// On stdout or stderr.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl World<'static> {
    pub fn new() -> Self {
        Self::on(Cluster::shared())
    }
}

impl<'a> World<'a> {
    pub fn on(cluster: &'a Cluster) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let tenant = format!("t{}x{:04x}", COUNT.fetch_add(1, Ordering::Relaxed), fastrand::u16(..));
        Self::named(cluster, &tenant, &format!("fission-gitops-{tenant}"))
    }

    /// For a test whose stored data has these names in it. No other test may use them.
    pub fn named(cluster: &'a Cluster, tenant: &str, home: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (tenant, namespace, home) = (tenant.to_owned(), format!("fn-{tenant}"), home.to_owned());
        let kubeconfig = dir.path().join("kubeconfig");
        cluster.make_account(&home, &kubeconfig);
        let on_postgres = std::env::var("TEST_DATABASE").is_ok_and(|it| it == "postgres");
        let database_url = on_postgres.then(|| Postgres::shared().new_database());
        let world = Self {
            cluster,
            tenant,
            namespace,
            home,
            kubeconfig,
            database_url,
            repo: Repo::init(dir.path().join("repo")),
            dir,
        };
        world.configure("", "");
        world
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes the platform file, with more `top`-level lines and more keys for the `tenant`, as in `plan: small`.
    pub fn configure(&self, top: &str, tenant: &str) {
        self.write_platform(&format!("{top}\ntenants:\n  {}: {{repo: {}, {tenant}}}\n", self.tenant, self.repo.url()));
    }

    pub fn write_platform(&self, text: &str) {
        fs::write(self.file("platform.new"), text).unwrap();
        fs::rename(self.file("platform.new"), self.file("platform.yaml")).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = binary();
        command.current_dir(&self.dir).args(arguments).env("KUBECONFIG", &self.kubeconfig);
        command.env("FISSION_GITOPS_NAMESPACE", &self.home).env("FISSION_GITOPS_STATE_DIR", self.file("state"));
        command.envs(self.database_url.iter().map(|url| ("FISSION_GITOPS_DATABASE_URL", url)));
        command
    }

    /// The database that the binary uses.
    pub fn store(&self) -> Store {
        let sqlite = Store::sqlite_url(&self.file("state/fission-gitops.db"));
        block_on(Store::open(self.database_url.as_ref().unwrap_or(&sqlite))).unwrap()
    }

    pub fn run(&self, arguments: &[&str]) -> Run {
        Run::of(&mut self.command(arguments))
    }

    pub fn sync(&self) -> Run {
        self.run(&["sync", "--config", "platform.yaml", "--timeout", "4m"])
    }

    /// Commits what has been written, and syncs it.
    pub fn push(&self) -> Run {
        self.repo.commit("Change");
        self.sync()
    }

    pub fn serve(&self) -> Server {
        self.serve_with(|_| {})
    }

    pub fn serve_with(&self, adjust: impl FnOnce(&mut Command)) -> Server {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = self.command(&["serve", "--config", "platform.yaml", "--listen", &address]);
        adjust(&mut command);
        let (mut daemon, url) = (Daemon::start(&mut command, &self.file("serve.log")), format!("http://{address}"));
        daemon.wait_until_up(|| {
            block_on(async { reqwest::get(format!("{url}/readyz")).await }).is_ok_and(|it| it.status().is_success())
        });
        Server { daemon, url }
    }

    /// In the tenant's namespace.
    pub fn list(&self, kind: Kind) -> Vec<Value> {
        self.cluster.list(kind, &self.namespace)
    }

    /// Those that are labelled as `function`'s.
    pub fn of(&self, function: &str, kind: Kind) -> Vec<Value> {
        self.list(kind)
            .into_iter()
            .filter(|it| it["metadata"]["labels"]["fission-gitops.io/function"] == function)
            .collect()
    }

    /// The release that `function`'s route points at.
    pub fn routed(&self, function: &str) -> Option<String> {
        Some(self.of(function, Kind::HTTPTrigger).first()?["spec"]["functionref"]["name"].as_str()?.to_owned())
    }

    /// Every version of the secret or config `name`.
    pub fn versions(&self, kind: Kind, data: &str) -> Vec<Value> {
        let is_version = |it: &Value| name(it).rsplit_once('-').is_some_and(|(start, _)| start == data);
        self.list(kind).into_iter().filter(is_version).collect()
    }

    /// The version of the secret or config `name` that `function`'s serving release reads.
    pub fn version_read_by(&self, function: &str, kind: Kind, data: &str) -> Option<Value> {
        let release = self.cluster.get(Kind::Function, &self.namespace, &self.routed(function)?)?;
        let environment = release["spec"]["environment"]["name"].as_str()?;
        let environment = self.cluster.get(Kind::Environment, &self.namespace, environment)?.to_string();
        self.versions(kind, data).into_iter().find(|it| environment.contains(name(it)))
    }

    /// The resourceVersion of everything in the tenant's namespace and our own, by `Kind/name`.
    pub fn revisions(&self) -> BTreeMap<String, String> {
        let namespaced = Kind::ALL.iter().filter(|kind| !kind.is_cluster_wide() && !kind.is_optional());
        let objects = namespaced.flat_map(|kind| self.list(*kind).into_iter().map(move |object| (*kind, object)));
        let records =
            self.cluster.list(Kind::ConfigMap, &self.home).into_iter().map(|object| (Kind::ConfigMap, object));
        let namespace = self.cluster.get(Kind::Namespace, "", &self.namespace).map(|object| (Kind::Namespace, object));
        let revision = |(kind, object): (Kind, Value)| {
            (format!("{kind}/{}", name(&object)), object["metadata"]["resourceVersion"].to_string())
        };
        objects.chain(records).chain(namespace).map(revision).collect()
    }
}

impl Drop for World<'_> {
    fn drop(&mut self) {
        if let (true, Ok(log)) = (std::thread::panicking(), fs::read_to_string(self.file("serve.log"))) {
            eprintln!("the server's log:\n{}", model::text::tail(&log, 6000));
        }
    }
}
