//! Starts a pod's container as a process, and talks to it.

use std::{fs, process::Stdio, sync::Arc, time::Duration};

use axum::body::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::{
    net::UnixStream,
    process::{Child, Command},
    sync::Notify,
};

use super::{Phase, Pod};
use crate::support::{
    process::Watchdog,
    stand_in_fission::{
        json::Json,
        kubernetes::{
            Cache,
            quotas::quantity,
            volumes::{self, Contents},
        },
        spawn,
    },
};

/// The runtime listens here, in place of port 8888 of an address of its own.
const SOCKET: &str = "runtime.sock";

impl Pod {
    /// Starts the container once all that it needs exists, and afterwards keeps its mounted files current.
    pub fn sync(self: &Arc<Self>, cache: &Cache, wake: &Arc<Notify>) {
        let mounted = volumes::files(cache, &self.object, self.container()).map(|files| self.mount(files));
        if self.is_waiting() {
            // A kubelet says why a volume cannot be mounted only in an Event.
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
}
