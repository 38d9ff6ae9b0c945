//! The router's pods, each of which counts only the calls that it carried itself.

use std::{collections::BTreeMap, io, time::Duration};

use futures::{StreamExt, TryStreamExt};
use http::{Request, header::HOST};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use kube::runtime::watcher;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
    task::AbortOnDropHandle,
};

use super::{
    Pods,
    counters::Page,
    pods::{is_ready, name},
    service::{Connection, Failure, forward, is_in_cluster},
};
use crate::{
    cluster::{self, Api},
    usage::Counters,
};
use model::{names::Namespace, read::Read, text::causes};
use planner::json::{items, string};

const SELECTOR: &str = "svc=router";
const DEFAULT_METRICS_PORT: u16 = 8080;
const DEADLINE: Duration = Duration::from_secs(20);
const MAX_PAGE_BYTES: usize = 512 << 20;
const MAX_LINE_BYTES: usize = 64 << 10;
const REWATCH_PAUSE: Duration = Duration::from_secs(10);

/// By UID, which a pod keeps through restarts of its container.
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
    /// `None` for a pod that has no process.
    fn of(namespace: &Namespace, pod: &Value) -> Option<Self> {
        let mut ports = items(&pod["spec"]["containers"]).flat_map(|container| items(&container["ports"]));
        let port = ports.find(|port| port["name"] == "metrics").and_then(|port| port["containerPort"].as_u64());
        Some(Self {
            namespace: namespace.clone(),
            name: name(pod).to_owned(),
            ip: pod["status"]["podIP"].as_str().filter(|_| pod["status"]["phase"] == "Running")?.to_owned(),
            port: port.and_then(|port| port.try_into().ok()).unwrap_or(DEFAULT_METRICS_PORT),
            is_ready: is_ready(pod),
        })
    }
}

fn note(pods: &mut RouterPods, namespace: &Namespace, pod: &Value) {
    let uid = string(&pod["metadata"]["uid"]);
    pods.remove(uid);
    pods.extend(RouterPod::of(namespace, pod).map(|pod| (uid.to_owned(), pod)));
}

pub async fn router_pods(api: &Api, namespace: &Namespace) -> Result<RouterPods, cluster::Error> {
    let mut pods = RouterPods::new();
    Pods { api, namespace }.list(SELECTOR).await?.iter().for_each(|pod| note(&mut pods, namespace, pod));
    Ok(pods)
}

/// Keeps `known` true. A watch that broke may have missed a pod, so they are then unknown until they are listed again.
pub async fn watch_routers(api: &Api, namespace: &Namespace, known: &watch::Sender<Read<RouterPods>>) {
    let publish = |now: Read<RouterPods>| known.send_if_modified(|known| std::mem::replace(known, now.clone()) != now);
    loop {
        let config = watcher::Config::default().labels(SELECTOR).fields(&format!("metadata.namespace={namespace}"));
        let (mut events, mut pods) = (cluster::changes(api, "v1", "pods", config).boxed(), RouterPods::new());
        while let Some(event) = events.next().await {
            let is_whole = !matches!(event, Ok(watcher::Event::Init | watcher::Event::InitApply(_)));
            match event {
                Ok(watcher::Event::Init) => pods.clear(),
                Ok(watcher::Event::InitApply(pod) | watcher::Event::Apply(pod)) => {
                    note(&mut pods, namespace, &pod.json)
                }
                Ok(watcher::Event::Delete(pod)) => drop(pods.remove(string(&pod.json["metadata"]["uid"]))),
                Ok(watcher::Event::InitDone) => {}
                Err(error) => {
                    publish(Read::Unknown(format!("cannot watch the router's pods: {}", causes(&error))));
                    break;
                }
            }
            if is_whole {
                publish(Read::Complete(pods.clone()));
            }
        }
        tokio::time::sleep(REWATCH_PAUSE).await;
    }
}

/// Reads routers over connections that it keeps, so that a reading from outside asks nothing new of Kubernetes.
pub struct Scraper {
    api: Api,
    links: BTreeMap<String, Link>,
}

struct Link {
    sender: SendRequest<Empty<bytes::Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

/// One round of all routers.
#[derive(Default)]
pub struct Scrape {
    /// By the pod's UID.
    pub counters: BTreeMap<String, Counters>,
    /// Why these may not be all calls.
    pub gap: Option<String>,
}

impl Scraper {
    pub fn new(api: Api) -> Self {
        Self { api, links: BTreeMap::new() }
    }

    pub async fn scrape(&mut self, pods: &RouterPods) -> Scrape {
        let (api, mut links) = (&self.api, std::mem::take(&mut self.links));
        let readings = pods.iter().map(|(uid, pod)| tokio::time::timeout(DEADLINE, read(api, pod, links.remove(uid))));
        let readings = futures::future::join_all(readings).await;
        let mut scrape =
            Scrape { gap: pods.is_empty().then(|| "no router is running".to_owned()), ..Scrape::default() };
        for ((uid, pod), reading) in pods.iter().zip(readings) {
            match reading.unwrap_or_else(|_| Err(format!("no answer in {DEADLINE:?}").into())) {
                Ok((link, counters)) => {
                    self.links.insert(uid.clone(), link);
                    scrape.counters.insert(uid.clone(), counters);
                }
                Err(error) => scrape.gap = Some(format!("port {} of {}: {}", pod.port, pod.name, causes(&*error))),
            }
        }
        scrape
    }
}

async fn read(api: &Api, pod: &RouterPod, kept: Option<Link>) -> Result<(Link, Counters), Failure> {
    // Either end may have closed a connection that was kept, which says nothing about the router.
    if let Some(mut link) = kept
        && let Ok(counters) = link.counters(pod).await
    {
        return Ok((link, counters));
    }
    let connection: Box<dyn Connection> = if is_in_cluster() {
        Box::new(tokio::net::TcpStream::connect((pod.ip.as_str(), pod.port)).await?)
    } else {
        forward(api, &pod.namespace, &pod.name, pod.port).await?
    };
    let (sender, driver) = handshake(TokioIo::new(connection)).await?;
    let mut link = Link { sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) };
    link.counters(pod).await.map(|counters| (link, counters))
}

impl Link {
    async fn counters(&mut self, pod: &RouterPod) -> Result<Counters, Failure> {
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
        Ok(page.finish()?)
    }
}
