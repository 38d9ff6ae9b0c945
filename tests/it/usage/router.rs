//! A stand-in for a router's pod and its page of metrics, for what a real one cannot be made to do on cue.

use std::{collections::BTreeMap, fs, sync::Arc};

use axum::{http::StatusCode, routing::get};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    client::ADMIN_TOKEN,
    support::{block_on, wait_until},
    world::{Server, World},
};

#[derive(Default)]
pub struct Process {
    started: Timestamp,
    /// By release and status.
    calls: BTreeMap<(String, u16), u64>,
    pub is_broken: bool,
    readings: usize,
}

pub struct Router {
    pub process: Arc<Mutex<Process>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Process {
    fn page(&mut self, namespace: &str) -> Result<String, StatusCode> {
        self.readings += 1;
        let mut page = format!("process_start_time_seconds {:e}\n", self.started.as_duration().as_secs_f64());
        for ((release, code), calls) in &self.calls {
            for family in ["calls", "errors"].into_iter().filter(|family| *family == "calls" || *code >= 400) {
                let labels = format!(r#"code="{code}",function_name="{release}",function_namespace="{namespace}""#);
                page += &format!("fission_function_{family}_total{{{labels}}} {calls}\n");
            }
        }
        if self.is_broken { Err(StatusCode::SERVICE_UNAVAILABLE) } else { Ok(page) }
    }
}

impl Router {
    /// The line of the platform file that has the routers looked for where this puts them.
    pub fn setting(world: &World<'_>) -> String {
        format!("fission: {{namespace: {}}}", world.home)
    }

    pub fn start(world: &World<'_>, name: &str) -> Self {
        let process = Arc::new(Mutex::new(Process { started: Timestamp::now(), ..Process::default() }));
        let (shared, namespace) = (process.clone(), world.namespace.clone());
        let app = axum::Router::new().route("/metrics", get(async move || shared.lock().page(&namespace)));
        let (port, server) = block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            (listener.local_addr().unwrap().port(), tokio::spawn(axum::serve(listener, app).into_future()))
        });
        let container =
            json!({ "name": "router", "image": "router", "ports": [{ "name": "metrics", "containerPort": port }] });
        let pod = json!({ "metadata": { "name": name, "labels": { "svc": "router" } }, "spec": { "containers": [container] } });
        let pods = format!("/api/v1/namespaces/{}/pods", world.home);
        world.cluster.create(&pods, &pod);
        let status = json!({ "status": { "phase": "Running", "podIP": "127.0.0.1" } });
        block_on(world.cluster.api.merge(&format!("{pods}/{name}/status"), &status)).unwrap();
        Self { process, _server: AbortOnDropHandle::new(server) }
    }

    pub fn call(&self, release: &str, status: u16, times: u64) {
        *self.process.lock().calls.entry((release.to_owned(), status)).or_default() += times;
    }

    /// As when its container is restarted, `seconds` after it last started.
    pub fn restart(&self, seconds: u64) {
        let mut process = self.process.lock();
        process.started += std::time::Duration::from_secs(seconds);
        process.calls.clear();
    }

    /// Returns once all calls so far have been counted, which they have when a later reading begins.
    pub fn await_reading(&self) {
        let before = self.process.lock().readings;
        wait_until("the router has been read twice", || self.process.lock().readings >= before + 2);
    }
}

impl World<'_> {
    /// A server that takes itself for a pod, and so reads routers directly.
    pub fn serve_as_pod(&self) -> Server {
        fs::create_dir_all(self.file(".kube")).unwrap();
        fs::copy(&self.kubeconfig, self.file(".kube/config")).unwrap();
        self.serve_with(|command| {
            command.env_remove("KUBECONFIG").env("HOME", self.dir.path());
            command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("FISSION_GITOPS_ADMIN_TOKEN", ADMIN_TOKEN);
        })
    }
}
