//! Signed HTTP calls to Fission's internal services, from inside the cluster or through the API server.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use hkdf::Hkdf;
use hmac::{Hmac, KeyInit, Mac};
use http::{Method, Request, Response, StatusCode, header::HOST};
use http_body_util::{BodyExt, Full, Limited, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use secrecy::ExposeSecret;
use sha2::Sha256;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Error,
    pods::{Pods, is_ready, name},
};
use crate::cluster::Api;
use model::{digest::sha256_hex, names::Namespace, text::causes};
use planner::capabilities::{Capabilities, Tenancy};

const MAX_REPLY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Service {
    pub name: &'static str,
    pub port: u16,
    /// The `svc` label of its pods.
    pub component: &'static str,
    pub pod_port: u16,
}

impl Service {
    /// One that is named after its component and has the usual port.
    pub const fn of(component: &'static str, pod_port: u16) -> Self {
        Self { name: component, port: 80, component, pod_port }
    }

    pub fn unreachable(self, error: &TransportError) -> Error {
        Error::Service { service: self.name, what: format!("cannot be reached: {}", causes(&**error)) }
    }
}

pub(super) struct Call<'a> {
    pub service: Service,
    pub method: Method,
    /// The path, including any query.
    pub path: &'a str,
    pub headers: Vec<(&'a str, String)>,
    pub body: UnsyncBoxBody<Bytes, std::io::Error>,
    pub body_sha256: String,
    /// The namespace whose key signs the call. Outside static mode, only that key can read the namespace's archives.
    pub scope: Option<&'a Namespace>,
    pub deadline: Duration,
}

impl<'a> Call<'a> {
    pub fn new(service: Service, method: Method, path: &'a str, body: String, deadline: Duration) -> Self {
        let body_sha256 = sha256_hex(body.as_bytes());
        let body = Full::from(body).map_err(|never| match never {}).boxed_unsync();
        Self { service, method, path, headers: Vec::new(), body, body_sha256, scope: None, deadline }
    }
}

/// A client for Fission's executor, storage service and router.
#[derive(Clone)]
pub struct Services {
    pub api: Api,
    pub capabilities: Arc<Capabilities>,
}

pub(super) trait Connection: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Connection for T {}

/// Any failure of a connection or of HTTP on it. It is only ever shown, as the cause of an [`Error`].
pub(super) type TransportError = Box<dyn std::error::Error + Send + Sync>;

pub(super) fn is_in_cluster() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() && std::env::var_os("KUBECONFIG").is_none()
}

/// Opens a port forward to a pod, through the API server.
pub(super) async fn forward(
    api: &Api,
    namespace: &Namespace,
    pod: &str,
    port: u16,
) -> Result<Box<dyn Connection>, TransportError> {
    let pods: kube::Api<Pod> = kube::Api::namespaced(api.client.clone(), namespace.as_str());
    let mut forwarder = pods.portforward(pod, &[port]).await?;
    Ok(Box::new(forwarder.take_stream(port).ok_or("the port was not forwarded")?))
}

impl Services {
    pub(super) async fn call(&self, call: Call<'_>) -> Result<(StatusCode, String), Error> {
        let (service, deadline) = (call.service, call.deadline);
        let exchange = async {
            let (response, _connection) = self.send(self.connect(service).await?, call).await?;
            let (head, body) = response.into_parts();
            let reply = Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes();
            Ok::<_, TransportError>((head.status, String::from_utf8_lossy(&reply).into_owned()))
        };
        let failed = |what| Err(Error::Service { service: service.name, what });
        match tokio::time::timeout(deadline, exchange).await {
            Ok(Ok((StatusCode::UNAUTHORIZED, _))) => failed("refused our signature".to_owned()),
            Ok(reply) => reply.map_err(|error| service.unreachable(&error)),
            Err(_) => failed(format!("did not answer in {deadline:?}")),
        }
    }

    /// Sends `call` with no deadline. The answer's body can be read for as long as the handle is kept.
    pub(super) async fn send(
        &self,
        connection: Box<dyn Connection>,
        call: Call<'_>,
    ) -> Result<(Response<Incoming>, AbortOnDropHandle<hyper::Result<()>>), TransportError> {
        let mut request = Request::builder().method(&call.method).uri(call.path).header(HOST, self.host(call.service));
        for (name, value) in self.signature(&call)?.iter().chain(&call.headers) {
            request = request.header(*name, value);
        }
        let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(connection)).await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(driver));
        Ok((sender.send_request(request.body(call.body)?).await?, driver))
    }

    fn host(&self, service: Service) -> String {
        format!("{}.{}", service.name, self.capabilities.namespace)
    }

    pub(super) async fn connect(&self, service: Service) -> Result<Box<dyn Connection>, TransportError> {
        if is_in_cluster() {
            return Ok(Box::new(tokio::net::TcpStream::connect((self.host(service), service.port)).await?));
        }
        let namespace = &self.capabilities.namespace;
        let pods = Pods { api: &self.api, namespace }.list(&format!("svc={}", service.component)).await?;
        let pod = pods.iter().find(|pod| is_ready(pod)).ok_or("none of its pods is ready")?;
        forward(&self.api, namespace, name(pod), service.pod_port).await
    }

    /// The headers that authenticate a call, or none if this Fission does not ask for them.
    fn signature(&self, call: &Call<'_>) -> Result<Vec<(&'static str, String)>, TransportError> {
        let Some(fission) = &self.capabilities.running else { return Ok(Vec::new()) };
        let Some(auth) = &fission.auth else { return Ok(Vec::new()) };
        let scope = call.scope.filter(|_| fission.tenancy != Tenancy::Static);
        let purpose = format!(
            "fission-internal-v1:{}{}",
            call.service.name,
            scope.map(|it| format!(":{it}")).unwrap_or_default()
        );
        let mut key = [0; 32];
        Hkdf::<Sha256>::new(None, auth.secret.expose_secret())
            .expand(purpose.as_bytes(), &mut key)
            .map_err(|error| error.to_string())?;
        let now = jiff::Timestamp::now().as_second();
        let signed = format!("{}\n{}\n{}\n{}", call.method, call.path, call.body_sha256, now - now % 60);
        let signature = Hmac::<Sha256>::new_from_slice(&key)?.chain_update(signed).finalize().into_bytes();
        let mut headers =
            vec![("X-Fission-Auth-Signature", hex::encode(signature)), ("X-Fission-Auth-Timestamp", now.to_string())];
        headers.extend(scope.map(|namespace| ("X-Fission-Auth-Namespace", namespace.to_string())));
        Ok(headers)
    }
}
