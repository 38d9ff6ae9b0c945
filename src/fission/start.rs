//! Starts a release without calling its handler, and watches its pods for the reason if it does not come up.

use std::time::Duration;

use http::{Method, StatusCode};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{
    Pods,
    pods::{container_failure, is_ready, name, runtime_container},
    redact::redactor,
    service::{Call, Service, Services},
};
use crate::cluster::{self, object_path};
use model::{
    names::Namespace,
    release::{Revision, Workload},
    sops::Redactor,
    text,
};
use planner::{Cause, CauseKind, Fault, Observed, capabilities::Tenancy, diagnose};

const EXECUTOR: Service = Service::of("executor", 8888);
/// Long enough to pull a large image.
const DEADLINE: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// Capacity often frees up by itself, as pods finish terminating or a node is added.
const WAIT_FOR_CAPACITY: Duration = Duration::from_secs(15);
/// How long after the fetcher's error the runtime may still log a better explanation.
const WAIT_FOR_TRACEBACK: Duration = Duration::from_secs(5);

/// The executor adds its finalizer to a new Function at once, unless it is set to add none.
const WAIT_FOR_FINALIZER: Duration = Duration::from_millis(300);

/// A Function as the API server returned it. The executor needs all of it, including fields that we do not know.
#[derive(Serialize, Deserialize)]
struct LiveFunction {
    metadata: ObjectMeta,
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

impl LiveFunction {
    /// The executor writes this condition unless the Function that it is sent has it.
    fn mark_ready(&mut self) {
        let generation = self.metadata.generation;
        let ready =
            json!({ "type": "Ready", "status": "True", "reason": "Available", "observedGeneration": generation });
        self.rest.insert("status".to_owned(), json!({ "conditions": [ready] }));
    }
}

/// Tells the executor that a pod from the warm pool is no longer in use.
#[derive(Serialize)]
struct Untap<'a> {
    #[serde(rename = "FnMetadata")]
    function: &'a ObjectMeta,
    #[serde(rename = "FnExecutorType")]
    executor_type: &'static str,
    /// The pod's host and port, with no scheme.
    #[serde(rename = "ServiceURL")]
    address: &'a str,
}

/// Polls starting pods for a reason that they cannot come up. A lack of capacity is given time to clear.
struct PodMonitor<'a> {
    pods: Pods<'a>,
    redactor: &'a Redactor,
    short_of_capacity_since: Option<Instant>,
}

impl<'a> PodMonitor<'a> {
    fn new(pods: Pods<'a>, redactor: &'a Redactor) -> Self {
        Self { pods, redactor, short_of_capacity_since: None }
    }

    /// Lists the pods for `selector`, and fails if they cannot come up.
    async fn poll(&mut self, selector: &str) -> Result<Vec<Pod>, Fault> {
        let mut pods = self.pods.list(selector).await.map_err(Fault::infrastructure)?;
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        if pods.iter().any(is_ready) {
            return Ok(pods);
        }
        if let Some((pod, cause)) = pods.iter().find_map(|pod| Some((pod, container_failure(pod)?))) {
            return Err(diagnose::with_log(cause, &self.runtime_log(pod).await));
        }
        match self.pods.scheduling_failure(selector, &pods).await.map_err(Fault::infrastructure)? {
            Some(cause) if cause.kind != CauseKind::Quota => Err(cause.into()),
            Some(cause)
                if self.short_of_capacity_since.get_or_insert_with(Instant::now).elapsed() > WAIT_FOR_CAPACITY =>
            {
                Err(cause.into())
            }
            _ => Ok(pods),
        }
    }

    async fn until_ready(&mut self, selector: &str) -> Result<(), Fault> {
        while !self.poll(selector).await?.iter().any(is_ready) {
            sleep(POLL_INTERVAL / 2).await;
        }
        Ok(())
    }

    /// The log is redacted at once, since a secret would not be recognised after a line is cut or reworded.
    async fn runtime_log(&self, pod: &Pod) -> String {
        let runtime = runtime_container(pod);
        self.redactor.redact(&self.pods.log(name(pod), runtime.unwrap_or_default()).await)
    }
}

/// Waits until the Environment's builder pod is ready.
pub async fn await_builder(services: &Services, namespace: &Namespace, environment: &Observed) -> Result<(), Fault> {
    // No build has run yet, so none has printed a secret.
    let redactor = Redactor::default();
    let mut monitor = PodMonitor::new(Pods { api: &services.api, namespace }, &redactor);
    let selector = format!("owner=buildermgr,envName={}", environment.key.name);
    let timed_out = || Cause {
        kind: CauseKind::Builder,
        ..Cause::infrastructure(format!("the builder did not come up in {DEADLINE:?}"))
    };
    timeout(DEADLINE, monitor.until_ready(&selector)).await.unwrap_or_else(|_| Err(timed_out().into()))
}

/// Has the executor load the function into a pod, and waits until it is ready for calls.
pub async fn start(
    services: &Services,
    namespace: &Namespace,
    function: &Observed,
    revision: &Revision,
) -> Result<(), Fault> {
    let pods = Pods { api: &services.api, namespace };
    let redactor = redactor(&services.api, namespace, function, revision).await.map_err(Fault::infrastructure)?;
    let starter =
        Starter { services, pods, redactor, function, revision, selector: format!("functionUid={}", function.uid) };
    let timed_out = || {
        Cause::new(
            CauseKind::Deadline,
            format!("the function did not start in {DEADLINE:?}"),
            "do less when it is loaded, or `retry` it",
        )
    };
    timeout(DEADLINE, starter.start()).await.unwrap_or_else(|_| Err(timed_out().into()))
}

struct Starter<'a> {
    services: &'a Services,
    pods: Pods<'a>,
    redactor: Redactor,
    function: &'a Observed,
    revision: &'a Revision,
    /// Selects the function's own pods.
    selector: String,
}

impl Starter<'_> {
    async fn start(&self) -> Result<(), Fault> {
        let mut monitor = PodMonitor::new(self.pods, &self.redactor);
        let pool = self.revision.environment().filter(|_| self.revision.release.spec.scale.is_none());
        if let Some(pool) = pool {
            monitor.until_ready(&format!("environmentName={},executorType=poolmgr,managed=true", pool.name)).await?;
        }
        let started = async {
            self.ask_executor(pool.is_some()).await?;
            // For a Deployment the executor may answer from its cache, so its answer does not prove a pod is ready.
            match pool {
                Some(_) => Ok(()),
                None => PodMonitor::new(self.pods, &self.redactor).until_ready(&self.selector).await,
            }
        };
        // The executor retries for half a minute and then says only that it failed. The pod shows the cause sooner.
        let mut logs = Logs::default();
        let outcome = tokio::select! {
            outcome = started => outcome,
            fault = self.first_fault(&mut monitor, &mut logs) => return Err(fault),
        };
        outcome.map_err(
            |fault| if logs.runtime.is_empty() { fault } else { self.explain(&logs.runtime, &fault.cause.message) },
        )
    }

    async fn ask_executor(&self, is_pooled: bool) -> Result<(), Fault> {
        let function = self.read_function(is_pooled).await.map_err(Fault::infrastructure)?;
        let post = async |path, body| {
            let call = Call::new(EXECUTOR, Method::POST, path, body, DEADLINE);
            self.services.call(call).await.map_err(Fault::infrastructure)
        };
        let (status, reply) = post("/v2/getServiceForFunction", text::json(&function)).await?;
        if status != StatusCode::OK {
            return Err(self.explain("", &reply));
        }
        if is_pooled {
            // The executor counts the pod as busy, so until this call it takes no calls and is never reaped.
            let untap = Untap { function: &function.metadata, executor_type: "poolmgr", address: &reply };
            post("/v2/unTapService", text::json(&untap)).await?;
        }
        Ok(())
    }

    /// Outside static mode, the router finds a pooled pod by its Function's resourceVersion. Any later write to the
    /// Function would leave the started pod unused, and make the first call load another.
    async fn read_function(&self, is_pooled: bool) -> Result<LiveFunction, cluster::Error> {
        let (path, began) = (object_path(&self.function.key), Instant::now());
        let mut function: LiveFunction = self.services.api.get(&path).await?;
        if is_pooled && self.services.capabilities.running.as_ref().is_some_and(|it| it.tenancy != Tenancy::Static) {
            while function.metadata.finalizers.is_none() && began.elapsed() < WAIT_FOR_FINALIZER {
                sleep(WAIT_FOR_FINALIZER / 20).await;
                function = self.services.api.get(&path).await?;
            }
            function.mark_ready();
        }
        Ok(function)
    }

    /// Polls the function's pods until they show why it cannot start. Never returns if they show no fault.
    async fn first_fault(&self, monitor: &mut PodMonitor<'_>, logs: &mut Logs) -> Fault {
        loop {
            sleep(POLL_INTERVAL).await;
            let pods = match monitor.poll(&self.selector).await {
                Ok(pods) => pods,
                Err(fault) => return fault,
            };
            let Some(pod) = pods.first().filter(|_| self.revision.package().is_some()) else { continue };
            let fetcher = self.pods.log(name(pod), "fetcher").await;
            logs.runtime = monitor.runtime_log(pod).await;
            if let Some(cause) = container_failure(pod) {
                return diagnose::with_log(cause, &logs.runtime);
            }
            if let Some(error) = diagnose::fetcher_error(&fetcher) {
                // The traceback, or the kubelet's report that the runtime was killed, can come a moment later.
                let fault = self.explain(&logs.runtime, &error);
                let is_clear = fault.cause.file.is_some()
                    || matches!(fault.cause.kind, CauseKind::Entrypoint | CauseKind::MissingData);
                if is_clear || logs.has_waited_for_traceback() {
                    return fault;
                }
            }
        }
    }

    fn explain(&self, log: &str, reply: &str) -> Fault {
        // Fission passes on what the runtime answered, which may be the function's own error.
        let reply = &self.redactor.redact(reply);
        match &self.revision.release.spec.workload {
            Workload::Code { package, entrypoint, .. } => {
                diagnose::start(log, reply, Some(&package.artifact.recipe), entrypoint)
            }
            Workload::Container { .. } => diagnose::start(log, reply, None, ""),
        }
    }
}

/// What has been read from a pod that is starting.
#[derive(Default)]
struct Logs {
    runtime: String,
    failing_since: Option<Instant>,
}

impl Logs {
    fn has_waited_for_traceback(&mut self) -> bool {
        self.failing_since.get_or_insert_with(Instant::now).elapsed() > WAIT_FOR_TRACEBACK
    }
}
