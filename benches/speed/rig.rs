//! The one API server and the one git server that every contender works against.

use std::{
    path::PathBuf,
    pin::Pin,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use fission_gitops::cluster::{self, RawObject};
use futures::{Stream, StreamExt};
use kube::runtime::watcher::{self, Event};
use serde_json::Value;

use crate::support::{block_on, cluster::Cluster, git_server::GitServer, process::Watchdog, tools};

const PATIENCE: Duration = Duration::from_secs(1800);

pub struct Rig {
    pub cluster: Cluster,
    pub git: GitServer,
    _cleanup: Watchdog,
    pub dir: tempfile::TempDir,
    names: AtomicUsize,
}

impl Rig {
    pub fn start() -> Self {
        let (cluster, dir) = (Cluster::start(), tempfile::tempdir().unwrap());
        let crds = std::env::var("FISSION_CRDS")
            .unwrap_or_else(|_| "small stand-ins; set FISSION_CRDS for Fission's own".to_owned());
        println!("{} cores; CRDs: {crds}", std::thread::available_parallelism().unwrap());
        crate::flux::install_crds(&cluster);
        if tools::on_path("fission").is_none() {
            println!("`fission` is not on the PATH, and is left out");
        }
        // The API server delays creates for a CRD that is under five seconds old.
        std::thread::sleep(Duration::from_secs(6));
        Self {
            cluster,
            git: GitServer::start(dir.path()),
            _cleanup: Watchdog::removing(dir.path()),
            dir,
            names: AtomicUsize::new(0),
        }
    }

    /// A name that nothing else in this run has.
    pub fn fresh(&self, stem: &str) -> String {
        format!("{stem}{}", self.names.fetch_add(1, Ordering::Relaxed))
    }

    pub fn fresh_tenants(&self, count: usize) -> Vec<String> {
        let stem = self.fresh("g");
        (0..count).map(|index| format!("{stem}-{index}")).collect()
    }

    /// Where a repo is, on disk and on the git server.
    pub fn repo(&self, name: &str) -> (PathBuf, String) {
        (self.dir.path().join("repos").join(name), format!("{}/repos/{name}", self.git.url))
    }

    /// Reports changes from now on.
    pub fn watch(&self, api_version: &str, plural: &str, namespace: &str) -> Watch {
        let config = watcher::Config::default().fields(&format!("metadata.namespace={namespace}"));
        block_on(async {
            let mut events = cluster::changes(&self.cluster.api, api_version, plural, config).boxed();
            while !matches!(events.next().await.unwrap().unwrap(), Event::InitDone) {}
            // The watch itself opens on the next poll.
            drop(tokio::time::timeout(Duration::from_millis(100), events.next()).await);
            Watch(events)
        })
    }
}

pub struct Watch(Pin<Box<dyn Stream<Item = watcher::Result<Event<RawObject>>> + Send>>);

impl Watch {
    /// Until an object is written of which `is_it` holds.
    pub fn until(&mut self, mut is_it: impl FnMut(&Value) -> bool) {
        let found = async {
            while !matches!(self.0.next().await.unwrap(), Ok(Event::Apply(object) | Event::InitApply(object)) if is_it(&object.json))
            {
            }
        };
        block_on(async { tokio::time::timeout(PATIENCE, found).await }).expect("the contender never got there");
    }

    /// Until `is_it` has held of `count` different objects.
    pub fn until_many(&mut self, count: usize, is_it: impl Fn(&Value) -> bool) {
        let mut done = std::collections::HashSet::new();
        self.until(|object| {
            is_it(object) && done.insert(object["metadata"]["name"].to_string()) && done.len() == count
        });
    }
}
