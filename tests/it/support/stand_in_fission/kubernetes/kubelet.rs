//! The kubelet's endpoint, to which the API server passes requests for logs and port-forwards.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, Query, Request, State},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use futures::{SinkExt, StreamExt};
use http::{StatusCode, header};
use hyper::upgrade::Upgraded;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::derive_accept_key, protocol::Role},
};

use super::{
    super::{Fission, install, json::Json, spawn},
    Kind, Node, Pod,
    log::LogQuery,
};
use crate::support::tls::TlsListener;

/// Each message starts with a channel. A port has one for its data and one for errors.
const DATA: u8 = 0;
const ERRORS: u8 = 1;
const BUFFER_BYTES: usize = 64 << 10;

/// Registers the node. The API server does not verify a kubelet's certificate, so its own in `certs` will do.
pub async fn start(fission: &Arc<Fission>, certs: &std::path::Path) {
    let listener = TlsListener::bind(&certs.join("apiserver.crt"), &certs.join("apiserver.key")).await;
    let status = json!({
        "addresses": [{ "type": "InternalIP", "address": "127.0.0.1" }],
        "daemonEndpoints": { "kubeletEndpoint": { "Port": listener.address().port() } },
    });
    fission.api.create(Kind::NODE, &json!({ "metadata": { "name": Node::NAME }, "status": status })).await.unwrap();
    let service = Router::new()
        .route("/containerLogs/{namespace}/{pod}/{container}", get(logs))
        .route("/portForward/{namespace}/{pod}", any(port_forward))
        .with_state(fission.clone());
    spawn(async { axum::serve(listener, service).await.unwrap() });
}

fn find(fission: &Fission, namespace: &str, name: &str) -> Result<Arc<Pod>, StatusCode> {
    fission
        .node
        .find(|pod| pod.object.namespace() == namespace && pod.object.name() == name)
        .ok_or(StatusCode::NOT_FOUND)
}

async fn logs(
    State(fission): State<Arc<Fission>>,
    Path((namespace, name, container)): Path<(String, String, String)>,
    Query(query): Query<LogQuery>,
) -> Result<Vec<u8>, StatusCode> {
    let pod = find(&fission, &namespace, &name)?;
    if pod.is_waiting() { Err(StatusCode::BAD_REQUEST) } else { Ok(pod.log.read(&container, &query)) }
}

#[derive(Deserialize)]
struct Forward {
    port: u16,
}

async fn port_forward(
    State(fission): State<Arc<Fission>>,
    Path((namespace, name)): Path<(String, String)>,
    Query(Forward { port }): Query<Forward>,
    request: Request,
) -> Result<Response, StatusCode> {
    let service =
        install::service(&fission, &find(&fission, &namespace, &name)?, port).ok_or(StatusCode::BAD_GATEWAY)?;
    let key = request.headers().get(header::SEC_WEBSOCKET_KEY).ok_or(StatusCode::BAD_REQUEST)?;
    let accept = derive_accept_key(key.as_bytes());
    spawn(async move {
        if let Ok(upgraded) = hyper::upgrade::on(request).await {
            // Either end may hang up at any time.
            drop(tunnel(upgraded, port, service).await);
        }
    });
    let headers = [
        (header::CONNECTION, "Upgrade"),
        (header::UPGRADE, "websocket"),
        (header::SEC_WEBSOCKET_PROTOCOL, "v4.channel.k8s.io"),
        (header::SEC_WEBSOCKET_ACCEPT, &accept),
    ];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

async fn tunnel(upgraded: Upgraded, port: u16, service: Router) -> Result<(), axum::BoxError> {
    let (mut sink, mut messages) =
        WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Server, None).await.split();
    let (near, far) = tokio::io::duplex(BUFFER_BYTES);
    let server = hyper::server::conn::http1::Builder::new();
    tokio::spawn(server.serve_connection(TokioIo::new(far), TowerToHyperService::new(service)));
    let (mut replies, mut requests) = tokio::io::split(near);
    let inward = async {
        while let Some(message) = messages.next().await {
            if let Message::Binary(bytes) = message?
                && let [DATA, data @ ..] = &bytes[..]
            {
                requests.write_all(data).await?;
            }
        }
        Ok(())
    };
    let outward = async {
        // Each channel opens with its port.
        for channel in [DATA, ERRORS] {
            sink.send(Message::binary([&[channel][..], &port.to_le_bytes()].concat())).await?;
        }
        let mut buffer = vec![DATA; BUFFER_BYTES];
        while let length @ 1.. = replies.read(&mut buffer[1..]).await? {
            sink.send(Message::binary(buffer[..=length].to_vec())).await?;
        }
        Ok(sink.close().await?)
    };
    tokio::select! {
        outcome = inward => outcome,
        outcome = outward => outcome,
    }
}
