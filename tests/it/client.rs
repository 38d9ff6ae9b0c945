//! A running server, as its users reach it.

use serde_json::Value;

use crate::{
    support::eventually,
    world::{Run, Server, World, binary},
};

pub const ADMIN_TOKEN: &str = "the-admin-token-of-the-tests";

impl World<'_> {
    /// A server that lets [`ADMIN_TOKEN`] in.
    pub fn serve_api(&self) -> Server {
        self.serve_with(|command| _ = command.env("FISSION_GITOPS_ADMIN_TOKEN", ADMIN_TOKEN))
    }
}

impl Server {
    /// Runs a command against it, as an admin.
    pub fn run(&self, arguments: &[&str]) -> Run {
        self.run_as(ADMIN_TOKEN, arguments)
    }

    pub fn run_as(&self, token: &str, arguments: &[&str]) -> Run {
        Run::of(binary().args(arguments).env("FISSION_GITOPS_SERVER", &self.url).env("FISSION_GITOPS_TOKEN", token))
    }

    /// A new token for `tenant`: its id and its secret.
    pub fn token(&self, tenant: &str) -> (String, String) {
        let created = self.run(&["token", "create", tenant, "--name", "tenant-dev", "-o", "json"]).exits(0).json();
        ["id", "secret"].map(|key| created[key].as_str().unwrap().to_owned()).into()
    }

    /// The id of the first hold in `tenant`'s production.
    #[track_caller]
    pub fn hold(&self, tenant: &str) -> String {
        self.run(&["status", tenant, "-o", "json"]).json()["targets"][0]["holds"][0]["id"].as_str().unwrap().to_owned()
    }

    /// Waits until `commit` has this `outcome` in `tenant`'s production, whatever it had before.
    #[track_caller]
    pub fn turns(&self, tenant: &str, commit: &str, outcome: &str) -> Value {
        eventually(outcome, || Some(self.settled(tenant, commit)).filter(|target| target["outcome"] == outcome))
    }

    /// Waits until `commit` has settled in `tenant`'s production, and returns how that stands.
    #[track_caller]
    pub fn settled(&self, tenant: &str, commit: &str) -> Value {
        eventually("the commit has settled", || {
            let status: Value = serde_json::from_str(&self.run(&["status", tenant, "-o", "json"]).stdout).ok()?;
            let target = &status["targets"][0];
            (target["commit"]["id"] == commit && target["outcome"] != "pending").then(|| target.clone())
        })
    }
}
