//! Accepts HTTP connections, within limits that hold before any token has been seen.

use std::{collections::VecDeque, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, task::JoinHandle};
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: usize = 2000;
/// This also bounds the memory that one connection takes.
const MAX_HEADER_BYTES: usize = 64 << 10;
/// It also ends a connection that is idle between two requests.
const HEADER_DEADLINE: Duration = Duration::from_secs(10);

/// Returns once `stopping` is cancelled and the requests in flight have been answered.
pub(crate) async fn listen(mut listener: TcpListener, router: Router, stopping: CancellationToken) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_DEADLINE).max_buf_size(MAX_HEADER_BYTES);
    let (shutdown, mut open) = (GracefulShutdown::new(), VecDeque::<JoinHandle<_>>::new());
    while let Some((socket, _)) = stopping.run_until_cancelled(Listener::accept(&mut listener)).await {
        open.retain(|connection| !connection.is_finished());
        // Refusing the newest would let anyone lock out the health probes, by holding every connection.
        if open.len() == MAX_CONNECTIONS {
            open.pop_front().inspect(JoinHandle::abort);
        }
        let connection = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router.clone()));
        open.push_back(tokio::spawn(shutdown.watch(connection)));
    }
    drop(listener);
    shutdown.shutdown().await;
}
