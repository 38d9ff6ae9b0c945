//! Calls one release through the router, whether or not a trigger points at it.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout};

use super::{
    Error,
    service::{Call, Service, Services, TransportError},
};
use model::{
    limits,
    release::{Delivery, Request},
};
use planner::render::Key;

const INTERNAL_ROUTER: Service = Service { name: "router-internal", port: 8889, component: "router", pod_port: 8889 };
/// Before Fission 1.23, the public port serves these calls.
const PUBLIC_ROUTER: Service = Service::of("router", 8888);
const CONNECT_DEADLINE: Duration = Duration::from_secs(20);

pub struct Answer {
    pub status: StatusCode,
    /// Up to [`limits::ANSWER_BYTES`] of it.
    pub body: Bytes,
    pub is_cut: bool,
    pub took: Duration,
}

/// Calls the Function with this key. `None` means that it did not answer `within` the time.
pub async fn invoke(
    services: &Services,
    function: &Key,
    request: &Request,
    delivery: &Delivery,
    within: Duration,
) -> Result<Option<Answer>, Error> {
    let is_old = services.capabilities.running.as_ref().and_then(|it| it.minor()).is_some_and(|minor| minor < 23);
    let router = if is_old { PUBLIC_ROUTER } else { INTERNAL_ROUTER };
    let namespace = function.namespace.as_ref().map_or("", |namespace| namespace.as_str());
    let path = format!("/fission-function/{namespace}/{}{}", function.name, delivery.path);
    let variables = delivery.variables.iter().map(|(name, value)| (format!("X-Fission-Params-{name}"), value.clone()));
    let own = request.headers.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    // An app's adapter reads this, since the router's own header has the path of the call by name.
    let original = delivery.original.iter().map(|url| ("X-Original-Url".to_owned(), url.clone()));
    let headers: Vec<_> = variables.chain(original).chain(own).collect();
    let attempt = async || -> Result<_, TransportError> {
        let method = Method::from_bytes(request.method.to_string().as_bytes())?;
        let headers = headers.iter().map(|(name, value)| (name.as_str(), value.clone())).collect();
        let call = Call { headers, ..Call::new(router, method, &path, request.body.clone(), within) };
        let connection = timeout(CONNECT_DEADLINE, services.connect(router)).await??;
        let sent = Instant::now();
        let exchange = async {
            let (response, _connection) = services.send(connection, call).await?;
            let status = response.status();
            let (body, is_cut) = read_start(response.into_body()).await?;
            Ok(Answer { status, body, is_cut, took: sent.elapsed() })
        };
        timeout(within, exchange).await.ok().transpose()
    };
    attempt().await.map_err(|error| router.unreachable(&error))
}

/// The start of a body, and whether there was more.
async fn read_start(mut body: Incoming) -> hyper::Result<(Bytes, bool)> {
    let mut bytes = Vec::new();
    while bytes.len() <= limits::ANSWER_BYTES
        && let Some(frame) = body.frame().await
    {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    let is_cut = bytes.len() > limits::ANSWER_BYTES;
    bytes.truncate(limits::ANSWER_BYTES);
    Ok((bytes.into(), is_cut))
}
