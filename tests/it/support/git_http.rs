//! Serves one repo for fetching over HTTP, through the real `git upload-pack`.

use std::{io, path::Path, process::Stdio};

use axum::{
    body::{Body, Bytes},
    routing::{get, post},
};
use http::header::CONTENT_TYPE;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
};
use tokio_util::{io::ReaderStream, task::AbortOnDropHandle};

use super::block_on;

pub struct GitHttp {
    pub url: String,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl GitHttp {
    pub fn start(host: &str, repo: &Path) -> Self {
        let [advertised, fetched] = [repo.to_owned(), repo.to_owned()];
        let advertise = async move || {
            let refs = upload_pack(&advertised, &["--advertise-refs"], &[]).await;
            let body = Body::from_stream(ReaderStream::new(b"001e# service=git-upload-pack\n0000".chain(refs)));
            ([(CONTENT_TYPE, "application/x-git-upload-pack-advertisement")], body)
        };
        let fetch = async move |wanted: Bytes| {
            let body = Body::from_stream(ReaderStream::new(upload_pack(&fetched, &[], &wanted).await));
            ([(CONTENT_TYPE, "application/x-git-upload-pack-result")], body)
        };
        let router =
            axum::Router::new().route("/repo/info/refs", get(advertise)).route("/repo/git-upload-pack", post(fetch));
        block_on(async {
            let listener = tokio::net::TcpListener::bind((host, 0)).await.unwrap();
            let url = format!("http://{}/repo", listener.local_addr().unwrap());
            Self { url, _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())) }
        })
    }
}

/// It ends when its output is no longer read.
async fn upload_pack(repo: &Path, flags: &[&str], input: &[u8]) -> impl AsyncRead + use<> {
    let mut git = Command::new("git");
    git.args(["upload-pack", "--stateless-rpc"]).args(flags).arg(repo);
    let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    git.stdin.take().unwrap().write_all(input).await.unwrap();
    git.stdout.take().unwrap()
}
