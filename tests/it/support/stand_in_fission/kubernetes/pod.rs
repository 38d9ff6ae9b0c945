//! A pod: a directory that stands for its file system, and at most one process that serves.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::body::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    net::UnixStream,
    process::{Child, Command},
    sync::Notify,
};

use super::{
    super::{counters::Counters, images::Image, json::Json, spawn},
    Cache,
    log::Log,
    quotas::quantity,
    volumes::{self, Contents},
};
use crate::support::process::Watchdog;

/// The runtime listens here, in place of port 8888 of an address of its own.
const SOCKET: &str = "runtime.sock";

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

    /// Starts the container once all that it needs exists, and afterwards keeps its mounted files current.
    pub fn sync(self: &Arc<Self>, cache: &Cache, wake: &Arc<Notify>) {
        let mounted = volumes::files(cache, &self.object, self.container()).map(|files| self.mount(files));
        if self.is_waiting() {
            let started =
                mounted.map_err(|_| ("ContainerCreating", String::new())).and_then(|()| self.start(cache, wake));
            if let Err((reason, message)) = started {
                self.state.lock().phase = Phase::Waiting { reason, message };
            }
        }
    }

    fn mount(&self, files: Contents) {
        let mut state = self.state.lock();
        for path in state.files.keys().filter(|path| !files.contains_key(*path)) {
            fs::remove_file(self.file(path)).unwrap();
        }
        for (path, bytes) in files.iter().filter(|(path, bytes)| state.files.get(*path) != Some(bytes)) {
            // A reader must never see half of a file.
            fs::create_dir_all(self.file(path).parent().unwrap()).unwrap();
            fs::write(self.file("mounting"), bytes).unwrap();
            fs::rename(self.file("mounting"), self.file(path)).unwrap();
        }
        state.files = files;
    }

    fn start(self: &Arc<Self>, cache: &Cache, wake: &Arc<Notify>) -> Result<(), (&'static str, String)> {
        let container = self.container();
        let image = self.image.as_ref().ok_or(("ErrImagePull", format!("no image {}", container["image"])))?;
        let own =
            volumes::variables(cache, &self.object, container).map_err(|it| ("CreateContainerConfigError", it))?;
        for mount in container["volumeMounts"].items().iter().filter(|mount| mount["subPath"].is_null()) {
            fs::create_dir_all(self.file(mount["mountPath"].text())).unwrap();
        }
        let mut variables = image.variables.clone();
        variables.extend(["HOME", "POD_ROOT"].map(|name| (name.to_owned(), self.root.display().to_string())));
        variables.extend(own.into_iter().map(|(name, value)| (name, self.map_path(&value))));
        self.state.lock().variables = variables;
        if image.server.is_empty() {
            self.state.lock().phase = Phase::Running;
            return Ok(());
        }
        let mut command = self.command(&image.server);
        let (mut child, watchdog) = Self::launch(command.arg(self.file(SOCKET))).map_err(|it| ("StartError", it))?;
        let name = container["name"].text();
        tokio::spawn(self.log.clone().follow(name.to_owned(), child.stdout.take().unwrap()));
        tokio::spawn(self.log.clone().follow(name.to_owned(), child.stderr.take().unwrap()));
        let mut state = self.state.lock();
        state.phase = Phase::Starting;
        state.process = Some((child.id().unwrap(), watchdog));
        let (pod, socket, wake) = (Arc::downgrade(self), self.file(SOCKET), wake.clone());
        spawn(async move {
            while UnixStream::connect(&socket).await.is_err() && child.try_wait().unwrap().is_none() {
                tokio::time::sleep(Duration::from_millis(15)).await;
            }
            if let (None, Some(pod)) = (child.try_wait().unwrap(), pod.upgrade()) {
                pod.state.lock().phase = Phase::Running;
                wake.notify_one();
            }
            child.wait().await.unwrap();
            if let Some(pod) = pod.upgrade() {
                pod.end("Error");
                wake.notify_one();
            }
        });
        Ok(())
    }

    fn end(&self, reason: &'static str) {
        let mut state = self.state.lock();
        if state.process.take().is_some() {
            state.phase = Phase::Exited { reason };
        }
    }

    /// A command as the container would run it, with none of this process's variables.
    pub fn command(&self, words: &[impl AsRef<str>]) -> Command {
        let mut words = words.iter().map(|word| self.map_path(word.as_ref()));
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env_clear().envs(&self.state.lock().variables).current_dir(&self.root);
        command
    }

    /// Starts `command` with its output piped. It and its children are killed when the watchdog is dropped.
    pub fn launch(command: &mut Command) -> Result<(Child, Watchdog), String> {
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().map_err(|error| error.to_string())?;
        let watchdog = Watchdog::killing_group(child.id().unwrap());
        Ok((child, watchdog))
    }

    /// Sends `request` to the runtime.
    pub async fn call(&self, request: Request<Bytes>) -> Result<Response<Bytes>, String> {
        let exchange = async {
            let socket = TokioIo::new(UnixStream::connect(self.file(SOCKET)).await?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request.map(Full::new)).await?.into_parts();
            Ok::<_, axum::BoxError>(Response::from_parts(head, body.collect().await?.to_bytes()))
        };
        let response = exchange.await.map_err(|error| error.to_string());
        if self.has_outgrown_its_limit() == Some(true) {
            self.end("OOMKilled");
            return Err("EOF".to_owned());
        }
        response
    }

    /// No cgroup holds the process, so its peak is compared with the limit after each call.
    fn has_outgrown_its_limit(&self) -> Option<bool> {
        let limit = quantity(self.container()["resources"]["limits"].get("memory")?);
        let status = fs::read_to_string(format!("/proc/{}/status", self.state.lock().process.as_ref()?.0)).ok()?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
        Some(peak.trim().parse::<u64>().ok()? * 1024 * 1000 > limit)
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
