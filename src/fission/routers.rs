//! Watches and scrapes Fission's router pods. Each counts only the calls that it carried, so all must be read.

use std::{collections::BTreeMap, convert::Infallible, io, sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use futures::{StreamExt, TryStreamExt};
use http::{Request, header::HOST};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{core::DynamicObject, runtime::watcher};
use serde::Deserialize;
use tokio::{sync::watch, time::Instant};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
    task::AbortOnDropHandle,
};

use super::{
    Pods,
    counters::Page,
    pods::{containers, is_ready, name},
    service::{Connection, TransportError, forward, is_in_cluster},
};
use crate::{
    cluster::{self, Api, RawObject},
    usage::Counters,
};
use model::{names::Namespace, read::Read, text::causes};

const SELECTOR: &str = "svc=router";
const DEFAULT_METRICS_PORT: u16 = 8080;
const DEADLINE: Duration = Duration::from_secs(20);
/// A pod on a lost node counts as running for minutes, and must not hold up the reading of the others.
const DEADLINE_WHEN_NOT_READY: Duration = Duration::from_secs(1);
const MAX_PAGE_BYTES: usize = 512 << 20;
const MAX_LINE_BYTES: usize = 64 << 10;
const OVERFLOW: &str = "has too many series to name each function; set OTEL_GO_X_CARDINALITY_LIMIT=0 on the router";
const REWATCH: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_secs(10)).without_max_times();

/// The running routers by UID, which a pod keeps through restarts of its container.
pub type RouterPods = BTreeMap<String, RouterPod>;

#[derive(Debug, Clone, PartialEq)]
pub struct RouterPod {
    namespace: Namespace,
    name: String,
    ip: String,
    port: u16,
    /// It turns false when the pod is told to stop, which is the last chance to read it.
    is_ready: bool,
}

impl RouterPod {
    /// Returns `None` for a pod that is not running.
    fn of(namespace: &Namespace, pod: &Pod) -> Option<Self> {
        let status = pod.status.as_ref().filter(|status| status.phase.as_deref() == Some("Running"))?;
        let mut ports = containers(pod).flat_map(|container| container.ports.iter().flatten());
        let port = ports.find(|port| port.name.as_deref() == Some("metrics"));
        Some(Self {
            namespace: namespace.clone(),
            name: name(pod).to_owned(),
            ip: status.pod_ip.clone()?,
            port: port.and_then(|port| port.container_port.try_into().ok()).unwrap_or(DEFAULT_METRICS_PORT),
            is_ready: is_ready(pod),
        })
    }
}

pub(super) async fn router_pods(api: &Api, namespace: &Namespace) -> Result<RouterPods, cluster::Error> {
    let pods = Pods { api, namespace }.list(SELECTOR).await?;
    Ok(pods.iter().filter_map(|pod| Some((pod.metadata.uid.clone()?, RouterPod::of(namespace, pod)?))).collect())
}

/// The pods that a watch has reported, by UID. One that cannot be decoded is kept as its error.
#[derive(Default)]
struct WatchedPods(BTreeMap<String, Result<RouterPod, String>>);

impl WatchedPods {
    fn uid(object: &RawObject) -> String {
        DynamicObject::deserialize(&object.json).ok().and_then(|object| object.metadata.uid).unwrap_or_default()
    }

    fn apply(&mut self, namespace: &Namespace, object: &RawObject) {
        let decoded = Pod::deserialize(&object.json).map_err(|error| format!("cannot decode a router's pod: {error}"));
        match decoded.map(|pod| RouterPod::of(namespace, &pod)).transpose() {
            Some(pod) => drop(self.0.insert(Self::uid(object), pod)),
            None => self.remove(object),
        }
    }

    fn remove(&mut self, object: &RawObject) {
        self.0.remove(&Self::uid(object));
    }

    /// Unknown while any pod cannot be decoded, since the calls that it carries would go uncounted.
    fn read(&self) -> Read<RouterPods> {
        let pods: Result<_, String> = self.0.iter().map(|(uid, pod)| Ok((uid.clone(), pod.clone()?))).collect();
        pods.map_or_else(Read::Unknown, Read::Complete)
    }
}

/// Keeps `known` up to date, and never returns. A broken watch may have missed a pod, so the pods are then unknown
/// until they have been listed again.
pub async fn watch_routers(api: &Api, namespace: &Namespace, known: &watch::Sender<Read<RouterPods>>) {
    let publish = |now: Read<RouterPods>| {
        known.send_if_modified(|known| std::mem::replace(known, now.clone()) != now);
    };
    let watch = || watch_until_broken(api, namespace, &publish);
    let report = |cause: &String, _| publish(Read::Unknown(format!("cannot watch the router's pods: {cause}")));
    drop(watch.retry(REWATCH).notify(report).await);
}

async fn watch_until_broken(
    api: &Api,
    namespace: &Namespace,
    publish: &impl Fn(Read<RouterPods>),
) -> Result<Infallible, String> {
    let config = watcher::Config::default().labels(SELECTOR).fields(&format!("metadata.namespace={namespace}"));
    let mut events = cluster::changes(api, "v1", "pods", config).boxed();
    let mut pods = WatchedPods::default();
    while let Some(event) = events.try_next().await.map_err(|error| causes(&error))? {
        let is_listing = matches!(event, watcher::Event::Init | watcher::Event::InitApply(_));
        match event {
            watcher::Event::Init => pods = WatchedPods::default(),
            watcher::Event::InitApply(pod) | watcher::Event::Apply(pod) => pods.apply(namespace, &pod),
            watcher::Event::Delete(pod) => pods.remove(&pod),
            watcher::Event::InitDone => {}
        }
        if !is_listing {
            publish(pods.read());
        }
    }
    Err("the watch ended".to_owned())
}

/// Reads the routers' counters. It keeps its connections, so that outside the cluster one port forward is enough.
pub struct Scraper {
    api: Api,
    connections: BTreeMap<String, KeptConnection>,
}

struct KeptConnection {
    sender: SendRequest<Empty<bytes::Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

/// One router's page.
struct Reading {
    counters: Counters,
    has_overflowed: bool,
}

/// The result of reading every router once.
#[derive(Default)]
pub struct Scrape {
    /// Each router's counters, by its pod's UID.
    pub counters: BTreeMap<String, Arc<Counters>>,
    /// Why some calls may be missing from the counters.
    pub gap: Option<String>,
    /// How long the slowest answer took.
    pub took: Duration,
}

impl Scraper {
    pub fn new(api: Api) -> Self {
        Self { api, connections: BTreeMap::new() }
    }

    pub async fn scrape(&mut self, pods: &RouterPods) -> Scrape {
        let api = &self.api;
        let mut connections = std::mem::take(&mut self.connections);
        let began = Instant::now();
        let readings = pods.iter().map(|(uid, pod)| {
            let deadline = if pod.is_ready { DEADLINE } else { DEADLINE_WHEN_NOT_READY };
            let reading = tokio::time::timeout(deadline, read(api, pod, connections.remove(uid)));
            async move {
                (reading.await.unwrap_or_else(|_| Err(format!("no answer in {deadline:?}").into())), began.elapsed())
            }
        });
        let readings = futures::future::join_all(readings).await;
        let mut scrape =
            Scrape { gap: pods.is_empty().then(|| "no router is running".to_owned()), ..Scrape::default() };
        for ((uid, pod), (reading, took)) in pods.iter().zip(readings) {
            match reading {
                Ok((open, Reading { counters, has_overflowed })) => {
                    if has_overflowed {
                        scrape.gap = Some(format!("{} {OVERFLOW}", pod.name));
                    }
                    scrape.took = scrape.took.max(took);
                    self.connections.insert(uid.clone(), open);
                    scrape.counters.insert(uid.clone(), Arc::new(counters));
                }
                Err(error) => scrape.gap = Some(format!("port {} of {}: {}", pod.port, pod.name, causes(&*error))),
            }
        }
        scrape
    }
}

async fn read(
    api: &Api,
    pod: &RouterPod,
    kept: Option<KeptConnection>,
) -> Result<(KeptConnection, Reading), TransportError> {
    // Either end may have closed a connection that was kept, which says nothing about the router.
    if let Some(mut open) = kept
        && let Ok(counters) = open.counters(pod).await
    {
        return Ok((open, counters));
    }
    let connection: Box<dyn Connection> = if is_in_cluster() {
        Box::new(tokio::net::TcpStream::connect((pod.ip.as_str(), pod.port)).await?)
    } else {
        forward(api, &pod.namespace, &pod.name, pod.port).await?
    };
    let (sender, driver) = handshake(TokioIo::new(connection)).await?;
    let mut open = KeptConnection { sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) };
    open.counters(pod).await.map(|counters| (open, counters))
}

impl KeptConnection {
    async fn counters(&mut self, pod: &RouterPod) -> Result<Reading, TransportError> {
        self.sender.ready().await?;
        let reply =
            self.sender.send_request(Request::get("/metrics").header(HOST, &pod.name).body(Empty::new())?).await?;
        if !reply.status().is_success() {
            return Err(format!("it answered {}", reply.status()).into());
        }
        let chunks = Limited::new(reply.into_body(), MAX_PAGE_BYTES).into_data_stream().map_err(io::Error::other);
        let mut lines = FramedRead::new(StreamReader::new(chunks), LinesCodec::new_with_max_length(MAX_LINE_BYTES));
        let mut page = Page::default();
        while let Some(line) = lines.try_next().await? {
            page.add(&line)?;
        }
        Ok(Reading { has_overflowed: page.has_overflowed(), counters: page.finish()? })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_that_cannot_be_decoded_makes_the_routers_unknown_until_it_is_gone() {
        let namespace = "fission".parse().unwrap();
        let pod = |uid: &str, status| RawObject::deserialize(json!({ "metadata": { "uid": uid }, "status": status }));
        let odd = pod("odd", json!({ "phase": 7 })).unwrap();
        let mut pods = WatchedPods::default();
        pods.apply(&namespace, &odd);
        pods.apply(&namespace, &pod("fine", json!({ "phase": "Running", "podIP": "127.0.0.1" })).unwrap());
        assert!(pods.read().cause().is_some());
        pods.remove(&odd);
        assert_eq!(pods.read().complete().unwrap().keys().collect::<Vec<_>>(), ["fine"]);
    }
}
