//! A pod: a directory that stands for its file system, and at most one process that serves.

mod process;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    super::{counters::Counters, images::Image, json::Json},
    log::Log,
    volumes::Contents,
};
use crate::support::process::Watchdog;

pub struct Pod {
    /// The pod as the API server admitted it.
    pub object: Value,
    pub ip: String,
    /// The Function that it loads as it starts, if it is in that Function's Deployment.
    pub function: Option<Arc<Value>>,
    pub log: Arc<Log>,
    /// Only a router's pod counts anything.
    pub counters: Counters,
    pub state: Mutex<State>,
    root: PathBuf,
    image: Option<Image>,
}

pub struct State {
    pub owner: Owner,
    pub is_loading: bool,
    pub is_loaded: bool,
    pub calls_in_flight: u64,
    pub last_call: Instant,
    phase: Phase,
    variables: BTreeMap<String, String>,
    files: Contents,
    /// The server's process id, and what kills it when it is dropped.
    process: Option<(u32, Watchdog)>,
}

#[derive(Clone, PartialEq)]
pub enum Owner {
    ReplicaSet(String),
    /// The executor took the pod out of its pool. `revision` stands for everything that it was loaded from.
    Function {
        name: String,
        revision: String,
    },
}

#[derive(Clone, PartialEq)]
enum Phase {
    Waiting { reason: &'static str, message: String },
    Starting,
    Running,
    Exited { reason: &'static str },
}

impl Pod {
    pub fn new(object: Value, number: u32, dir: &Path, image: Option<Image>, function: Option<Arc<Value>>) -> Self {
        let root = dir.join(number.to_string());
        let state = State {
            owner: Owner::ReplicaSet(object["metadata"]["generateName"].text().trim_end_matches('-').to_owned()),
            is_loading: false,
            is_loaded: false,
            calls_in_flight: 0,
            last_call: Instant::now(),
            phase: Phase::Waiting { reason: "ContainerCreating", message: String::new() },
            variables: BTreeMap::new(),
            files: Contents::new(),
            process: None,
        };
        let ip = std::net::Ipv4Addr::from_bits(0x7f01_0000 + number).to_string();
        let (log, counters) = (Log::new(&root), Counters::new());
        Self { object, ip, function, log, counters, state: Mutex::new(state), root, image }
    }

    /// The container that is run. The fetcher's work is done in this process.
    pub fn container(&self) -> &Value {
        &self.object["spec"]["containers"][0]
    }

    pub fn is_running(&self) -> bool {
        self.state.lock().phase == Phase::Running
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.state.lock().phase, Phase::Waiting { .. })
    }

    pub fn has_exited(&self) -> bool {
        matches!(self.state.lock().phase, Phase::Exited { .. })
    }

    pub fn is_ready(&self) -> bool {
        self.is_running() && (self.function.is_none() || self.state.lock().is_loaded)
    }

    /// Where an absolute path of the container's is kept.
    pub fn file(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    /// Moves `word` below the pod's directory if it is a path in a mount, or one that leads to a mount.
    pub fn map_path(&self, word: &str) -> String {
        let mut mounts = self.container()["volumeMounts"].items().iter().map(|it| Path::new(it["mountPath"].text()));
        let is_mounted = word.len() > 1 && mounts.any(|it| it.starts_with(word) || Path::new(word).starts_with(it));
        if is_mounted { self.file(word).display().to_string() } else { word.to_owned() }
    }

    /// What a kubelet would report.
    pub fn status(&self) -> Value {
        let (is_ready, phase) = (self.is_ready(), self.state.lock().phase.clone());
        let waiting = |reason: &str, message: &str| json!({ "waiting": { "reason": reason, "message": message } });
        let (state, last_state) = match &phase {
            Phase::Waiting { reason, message } => (waiting(reason, message), json!({})),
            Phase::Starting => (waiting("ContainerCreating", ""), json!({})),
            Phase::Running => (json!({ "running": {} }), json!({})),
            Phase::Exited { reason } => {
                (waiting("CrashLoopBackOff", ""), json!({ "terminated": { "reason": reason, "exitCode": 1 } }))
            }
        };
        let container = self.container();
        json!({
            "phase": if matches!(phase, Phase::Waiting { .. } | Phase::Starting) { "Pending" } else { "Running" },
            "podIP": self.ip,
            "conditions": [{ "type": "Ready", "status": if is_ready { "True" } else { "False" } }],
            "containerStatuses": [{
                "name": container["name"],
                "image": container["image"],
                "ready": is_ready,
                "state": state,
                "lastState": last_state,
            }],
        })
    }
}

/// Calls in flight hold the pod, so they finish first, as they would in its grace period.
impl Drop for Pod {
    fn drop(&mut self) {
        drop(self.state.get_mut().process.take());
        drop(fs::remove_dir_all(&self.root));
    }
}
