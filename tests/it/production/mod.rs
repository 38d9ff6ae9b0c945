//! Installing it, and what it survives.

mod abuse;
mod bombs;
mod chart;
mod database;
mod faults;
mod fuzz;
mod install;
mod rate;
mod recovery;
pub mod replicas;

use std::process::Command;

use base64::{Engine, prelude::BASE64_STANDARD};
use fission_gitops::store::EventFilter;
use planner::{Happening, json::string, render::Kind};
use serde_json::Value;

use crate::{
    support::{block_on, wait_until},
    world::World,
};

/// For the tests that can run for longer when asked.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

impl World<'_> {
    /// Whether `function`'s route leads to the code that `Repo::python` writes for `answer`.
    fn serves(&self, function: &str, answer: &str) -> bool {
        let archive = || {
            let release = self.cluster.get(Kind::Function, &self.namespace, &self.routed(function)?)?;
            let package = string(&release["spec"]["package"]["packageref"]["name"]);
            let package = self.cluster.get(Kind::Package, &self.namespace, package)?;
            BASE64_STANDARD.decode(string(&package["spec"]["deployment"]["literal"])).ok()
        };
        // So small a file is not compressed.
        archive().is_some_and(|zip| String::from_utf8_lossy(&zip).contains(&format!("return {answer:?}")))
    }

    /// Commits a new `answer`, and waits for a server to deploy it.
    #[track_caller]
    fn ship(&self, function: &str, answer: &str) -> String {
        let commit = self.repo.python(function, answer, "").commit("Change");
        wait_until(&format!("{function} answers {answer}"), || self.serves(function, answer));
        commit
    }

    /// Waits until the history has a deploy of `commit`.
    #[track_caller]
    fn remembers(&self, commit: &str) {
        let (store, tenant, commit) = (self.store(), self.tenant.parse().unwrap(), commit.parse().unwrap());
        wait_until("the history has the deploy", || {
            let events = block_on(store.events(&tenant, EventFilter::Commit(&commit), None, 100)).unwrap();
            events.iter().any(|it| matches!(it.event.what, Happening::Deployed { .. }))
        });
    }

    fn lease(&self) -> Value {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/fission-gitops", self.home);
        block_on(self.cluster.api.find::<Value>(&path)).unwrap().unwrap_or_default()["spec"].take()
    }
}

/// `inner`, as the last arguments of `outer`.
fn wrapped(mut outer: Command, inner: &Command) -> Command {
    outer.arg(inner.get_program()).args(inner.get_args()).current_dir(inner.get_current_dir().unwrap());
    outer.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer
}
