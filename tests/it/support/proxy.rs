//! Stands between a client and the API server, counts its requests, and spoils those that it is told to.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    extract::State,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use http::{Method, StatusCode, header::HOST};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    block_on,
    cluster::{connect, write_kubeconfig},
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    /// `get` (a list too), `watch`, `create`, `update`, `patch` or `delete`.
    pub verb: &'static str,
    /// Without the query.
    pub path: String,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb, "get" | "watch")
    }

    /// A Kubernetes Event changes nothing. A server tells of each commit once, even of one that `sync` deployed.
    pub fn is_event(&self) -> bool {
        self.path.starts_with("/apis/events.k8s.io/")
    }

    /// The Lease is renewed whether or not there is work.
    pub fn is_lease(&self) -> bool {
        self.path.contains("/leases")
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    /// The connection breaks before the API server hears of the request.
    Drop,
    /// The API server carries the request out, and the connection breaks in the middle of its answer.
    LoseAnswer,
    Delay(Duration),
    /// Answered with this status in the API server's place.
    Status(u16),
}

type Rule = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

struct Shared {
    upstream: kube::Client,
    counts: Mutex<BTreeMap<Request, usize>>,
    rule: Mutex<Rule>,
    watches: Mutex<CancellationToken>,
}

pub struct Proxy {
    /// Leads through the proxy.
    pub kubeconfig: PathBuf,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<io::Result<()>>,
    _dir: TempDir,
}

impl Proxy {
    /// Passes requests on as the user of the kubeconfig `upstream`. It does not carry port-forwards.
    pub fn start(upstream: &Path) -> Self {
        let shared = Arc::new(Shared {
            upstream: connect(upstream).client,
            counts: Mutex::default(),
            rule: Mutex::new(Box::new(|_| None)),
            watches: Mutex::default(),
        });
        let router = axum::Router::new().fallback(relay).with_state(shared.clone());
        let (address, server) = block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            let listener = axum::serve::ListenerExt::tap_io(listener, |socket| drop(socket.set_nodelay(true)));
            (address, tokio::spawn(axum::serve(listener, router).into_future()))
        });
        let dir = tempfile::tempdir().unwrap();
        let kubeconfig = dir.path().join("kubeconfig");
        write_kubeconfig(&kubeconfig, &json!({ "server": format!("http://{address}") }), &json!({}));
        Self { kubeconfig, shared, _server: AbortOnDropHandle::new(server), _dir: dir }
    }

    /// How often each request was made since the last call, spoiled or not.
    pub fn take_counts(&self) -> BTreeMap<Request, usize> {
        std::mem::take(&mut self.shared.counts.lock())
    }

    /// From now on, `rule` is asked about each request.
    pub fn inject(&self, rule: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    pub fn heal(&self) {
        self.inject(|_| None);
    }

    /// Ends the watches that are open.
    pub fn cut_watches(&self) {
        std::mem::take(&mut *self.shared.watches.lock()).cancel();
    }
}

async fn relay(State(shared): State<Arc<Shared>>, request: axum::extract::Request) -> Response {
    let (mut head, body) = request.into_parts();
    let verb = match head.method {
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ if head.uri.query().is_some_and(|query| query.contains("watch=true")) => "watch",
        _ => "get",
    };
    let seen = Request { verb, path: head.uri.path().to_owned() };
    let Ok(body) = body.collect().await else { return broken(Bytes::new()) };
    let fault = shared.rule.lock()(&seen);
    *shared.counts.lock().entry(seen).or_default() += 1;
    match fault {
        Some(Fault::Drop) => return broken(Bytes::new()),
        Some(Fault::Status(code)) => return refusal(code, verb),
        Some(Fault::Delay(delay)) => tokio::time::sleep(delay).await,
        Some(Fault::LoseAnswer) | None => {}
    }
    head.headers.remove(HOST);
    let cut = shared.watches.lock().clone().cancelled_owned();
    let Ok(answer) = shared.upstream.send(http::Request::from_parts(head, body.to_bytes().into())).await else {
        return broken(Bytes::new());
    };
    match (fault, verb) {
        (Some(Fault::LoseAnswer), "watch") => broken(Bytes::new()),
        (Some(Fault::LoseAnswer), _) => {
            let whole = answer.into_body().collect_bytes().await.unwrap_or_default();
            broken(whole.slice(..whole.len() / 2))
        }
        (_, "watch") => answer.map(|body| Body::from_stream(body.into_data_stream().take_until(cut))),
        _ => answer.map(Body::new),
    }
}

fn broken(start: Bytes) -> Response {
    Body::from_stream(stream::iter([Ok(start), Err(io::Error::other("dropped by the proxy"))])).into_response()
}

fn refusal(code: u16, verb: &str) -> Response {
    let status = json!({ "kind": "Status", "status": "Failure", "code": code, "message": "injected by the proxy" });
    match (code, verb) {
        // A watch is told in its stream that its place in history is gone.
        (410, "watch") => format!("{}\n", json!({ "type": "ERROR", "object": status })).into_response(),
        _ => (StatusCode::from_u16(code).unwrap(), axum::Json(status)).into_response(),
    }
}
