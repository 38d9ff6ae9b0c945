//! `fission-gitops serve`, told of pushes by webhook.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::json;

use crate::{
    inputs,
    rig::Rig,
    samples::time,
    support::{
        block_on,
        process::{Daemon, free_port},
    },
};

pub struct Ours<'a> {
    rig: &'a Rig,
    pub home: String,
    pub dir: PathBuf,
    address: String,
    pub daemon: Option<Daemon>,
    client: reqwest::Client,
}

impl<'a> Ours<'a> {
    /// With no tenants yet.
    pub fn start(rig: &'a Rig) -> Self {
        let home = rig.fresh("ours");
        let (dir, address) = (rig.dir.path().join(&home), format!("127.0.0.1:{}", free_port()));
        fs::create_dir(&dir).and_then(|()| fs::write(dir.join("hook"), HOOK_SECRET)).unwrap();
        let mut ours =
            Self { rig, home, dir, address, daemon: None, client: block_on(async { reqwest::Client::new() }) };
        ours.configure(&[], "");
        ours.restart(&rig.cluster.kubeconfig);
        ours
    }

    /// Returns how long it took to be ready.
    pub fn restart(&mut self, kubeconfig: &Path) -> Duration {
        self.daemon = None;
        let mut command = inputs::serve(&self.dir, &self.home, &self.address);
        command.env("KUBECONFIG", kubeconfig).env("FISSION_GITOPS_ADMIN_TOKEN", ADMIN_TOKEN);
        time(|| {
            let mut daemon = Daemon::start(&mut command, &self.dir.join("serve.log"));
            let ready = || block_on(async { self.client.get(format!("http://{}/readyz", self.address)).send().await });
            daemon.wait_until_up(|| ready().is_ok_and(|answer| answer.status().is_success()));
            self.daemon = Some(daemon);
        })
    }

    pub fn pid(&self) -> u32 {
        self.daemon.as_ref().unwrap().child.id()
    }

    /// `more` are further lines under `tenants`.
    pub fn configure(&self, tenants: &[String], more: &str) {
        let lines: String =
            tenants.iter().map(|name| format!("  {name}: {{repo: '{}'}},\n", self.rig.repo(name).1)).collect();
        let forge = format!("{{kind: gitlab, url: '{}', webhookSecretFile: hook}}", self.rig.git.url);
        self.write_platform(&format!("forges: {{main: {forge}}}\ntenants: {{\n{lines}{more}  }}\n"));
    }

    pub fn write_platform(&self, text: &str) {
        fs::write(self.dir.join("next"), text).unwrap();
        fs::rename(self.dir.join("next"), self.dir.join("platform.yaml")).unwrap();
    }

    /// From the change to the platform file until every tenant's last write, which is of its records.
    pub fn onboard(&self, tenants: &[String], functions: usize) -> Duration {
        let mut records = self.rig.watch("v1", "configmaps", &self.home);
        time(|| {
            self.configure(tenants, "");
            records.until_many(tenants.len() * functions.div_ceil(16), |it| it["data"].to_string().contains("serving"));
        })
    }

    pub fn notify(&self, tenant: &str, commit: &str) {
        let push = json!({ "ref": "refs/heads/main", "after": commit, "project": { "path_with_namespace": format!("repos/{tenant}") } });
        self.deliver([("X-Gitlab-Event", "Push Hook"), ("X-Gitlab-Token", HOOK_SECRET)], &push);
    }

    pub fn deliver(&self, headers: [(&str, &str); 2], body: &serde_json::Value) {
        let request = self.client.post(format!("http://{}/hooks/main", self.address)).body(body.to_string());
        let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let answer = block_on(async { request.send().await });
        assert_eq!(answer.unwrap().status(), 202);
    }

    /// Whether the tenant has settled on its commit, as its API says.
    pub fn is_settled(&self, tenant: &str) -> bool {
        let request =
            self.client.get(format!("http://{}/api/v1/tenants/{tenant}", self.address)).bearer_auth(ADMIN_TOKEN);
        let status: serde_json::Value = block_on(async { request.send().await?.json().await }).unwrap();
        status["targets"][0]["outcome"] == "success"
    }
}

pub const HOOK_SECRET: &str = "secret";
const ADMIN_TOKEN: &str = "a-token-for-the-benchmark-and-nothing-else";
