//! Starts a release without calling its handler, and watches its pods for the reason if it does not come up.

use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Pods,
    pods::{container_trouble, is_ready, name, runtime_container},
    redact::redactor,
    service::{Call, Service, Services},
};
use crate::cluster::object_path;
use model::{
    names::Namespace,
    release::{Revision, Workload},
    sops::Redactor,
};
use planner::{Cause, CauseKind, Fault, Observed, diagnose};

const EXECUTOR: Service = Service { name: "executor", pod_port: 8888 };
/// Long enough to pull a large image.
const DEADLINE: Duration = Duration::from_secs(300);
const LOOK_EVERY: Duration = Duration::from_millis(400);
/// Room often frees up by itself, as pods finish terminating or a node is added.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(15);

/// Watches some pods, and gives a trouble that may clear up by itself the time to do so.
struct Lookout<'a> {
    pods: Pods<'a>,
    redactor: &'a Redactor,
    short_of_room_since: Option<Instant>,
}

impl<'a> Lookout<'a> {
    fn new(pods: Pods<'a>, redactor: &'a Redactor) -> Self {
        Self { pods, redactor, short_of_room_since: None }
    }

    /// The pods for `selector`, unless they cannot come up.
    async fn look(&mut self, selector: &str) -> Result<Vec<Value>, Fault> {
        let mut pods = self.pods.list(selector).await.map_err(Fault::infrastructure)?;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        if pods.iter().any(is_ready) {
            return Ok(pods);
        }
        if let Some((pod, cause)) = pods.iter().find_map(|pod| Some((pod, container_trouble(pod)?))) {
            return Err(diagnose::with_log(cause, &self.runtime_log(pod).await));
        }
        match self.pods.placement_trouble(selector, &pods).await.map_err(Fault::infrastructure)? {
            Some(cause) if cause.kind != CauseKind::Quota => Err(cause.into()),
            Some(cause) if self.short_of_room_since.get_or_insert_with(Instant::now).elapsed() > WAIT_FOR_ROOM => {
                Err(cause.into())
            }
            _ => Ok(pods),
        }
    }

    async fn until_ready(&mut self, selector: &str) -> Result<(), Fault> {
        while !self.look(selector).await?.iter().any(is_ready) {
            sleep(LOOK_EVERY / 2).await;
        }
        Ok(())
    }

    /// Secrets go first: once a line has been cut or reworded, what is left of one would not be recognised.
    async fn runtime_log(&self, pod: &Value) -> String {
        let runtime = runtime_container(pod);
        self.redactor.redact(&self.pods.log(name(pod), runtime.unwrap_or_default()).await)
    }
}

pub async fn await_builder(services: &Services, namespace: &Namespace, environment: &Observed) -> Result<(), Fault> {
    // Builders are given no secrets.
    let redactor = Redactor::default();
    let mut lookout = Lookout::new(Pods { api: &services.api, namespace }, &redactor);
    let selector = format!("owner=buildermgr,envName={}", environment.key.name);
    let never = || Cause {
        kind: CauseKind::Builder,
        ..Cause::infrastructure(format!("the builder did not come up in {DEADLINE:?}"))
    };
    timeout(DEADLINE, lookout.until_ready(&selector)).await.unwrap_or_else(|_| Err(never().into()))
}

pub async fn start(
    services: &Services,
    namespace: &Namespace,
    function: &Observed,
    version: &Revision,
) -> Result<(), Fault> {
    let pods = Pods { api: &services.api, namespace };
    let redactor = redactor(&services.api, namespace, function, version).await.map_err(Fault::infrastructure)?;
    let starter =
        Starter { services, pods, redactor, function, version, selector: format!("functionUid={}", function.uid) };
    let late = || {
        Cause::new(
            CauseKind::Deadline,
            format!("the function did not start in {DEADLINE:?}"),
            "do less when it is loaded, or `retry` it",
        )
    };
    timeout(DEADLINE, starter.start()).await.unwrap_or_else(|_| Err(late().into()))
}

struct Starter<'a> {
    services: &'a Services,
    pods: Pods<'a>,
    redactor: Redactor,
    function: &'a Observed,
    version: &'a Revision,
    /// Selects the function's own pods.
    selector: String,
}

impl Starter<'_> {
    async fn start(&self) -> Result<(), Fault> {
        let mut lookout = Lookout::new(self.pods, &self.redactor);
        let pool = self.version.environment().filter(|_| self.version.release.spec.scale.is_none());
        if let Some(pool) = pool {
            lookout.until_ready(&format!("environmentName={},executorType=poolmgr,managed=true", pool.name)).await?;
        }
        let started = async {
            self.ask_executor(pool.is_some()).await?;
            // For a Deployment, the executor may answer from its cache.
            match pool {
                Some(_) => Ok(()),
                None => Lookout::new(self.pods, &self.redactor).until_ready(&self.selector).await,
            }
        };
        // The executor retries for half a minute and then says only that it failed. The pod knows sooner, and why.
        let mut logs = Logs::default();
        let outcome = tokio::select! {
            outcome = started => outcome,
            fault = self.first_fault(&mut lookout, &mut logs) => return Err(fault),
        };
        outcome.map_err(
            |fault| if logs.runtime.is_empty() { fault } else { self.explain(&logs.runtime, &fault.cause.message) },
        )
    }

    async fn ask_executor(&self, is_pooled: bool) -> Result<(), Fault> {
        let function = self.services.api.get(&object_path(&self.function.key)).await.map_err(Fault::infrastructure)?;
        let post = async |path, body: &Value| {
            self.services.call(Call::new(EXECUTOR, Method::POST, path, body.to_string(), DEADLINE)).await
        };
        let (status, reply) = post("/v2/getServiceForFunction", &function).await.map_err(Fault::infrastructure)?;
        if status != StatusCode::OK {
            return Err(self.explain("", &reply));
        }
        if is_pooled {
            // Until it is let go, the pod takes no calls and is never reaped. Despite its name, the URL has no scheme.
            let tap = json!({ "FnMetadata": function["metadata"], "FnExecutorType": "poolmgr", "ServiceURL": reply });
            post("/v2/unTapService", &tap).await.map_err(Fault::infrastructure)?;
        }
        Ok(())
    }

    async fn first_fault(&self, lookout: &mut Lookout<'_>, logs: &mut Logs) -> Fault {
        loop {
            sleep(LOOK_EVERY).await;
            let pods = match lookout.look(&self.selector).await {
                Ok(pods) => pods,
                Err(fault) => return fault,
            };
            let Some(pod) = pods.first().filter(|_| self.version.package().is_some()) else { continue };
            let fetcher = self.pods.log(name(pod), "fetcher").await;
            logs.runtime = lookout.runtime_log(pod).await;
            if let Some(cause) = container_trouble(pod) {
                return diagnose::with_log(cause, &logs.runtime);
            }
            if let Some(error) = diagnose::fetcher_error(&fetcher) {
                // The traceback, or the kubelet's word that the runtime was killed, can come a moment later.
                let fault = self.explain(&logs.runtime, &error);
                let is_clear = fault.cause.file.is_some()
                    || matches!(fault.cause.kind, CauseKind::Entrypoint | CauseKind::MissingData);
                if is_clear || logs.has_waited() {
                    return fault;
                }
            }
        }
    }

    fn explain(&self, log: &str, reply: &str) -> Fault {
        // Fission passes on what the runtime answered, which may be the function's own error.
        let reply = &self.redactor.redact(reply);
        match &self.version.release.spec.workload {
            Workload::Code { package, entrypoint, .. } => {
                diagnose::start(log, reply, Some(&package.recipe), entrypoint)
            }
            Workload::Container { .. } => diagnose::start(log, reply, None, ""),
        }
    }
}

#[derive(Default)]
struct Logs {
    runtime: String,
    failing_since: Option<Instant>,
}

impl Logs {
    fn has_waited(&mut self) -> bool {
        self.failing_since.get_or_insert_with(Instant::now).elapsed() > Duration::from_secs(5)
    }
}
