//! Serves the repos in a folder over git's smart HTTP, through the real `git upload-pack`.

use std::{
    io,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
};

use axum::{
    body::Bytes,
    extract::State,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, StatusCode, Uri, header};
use tokio::{io::AsyncWriteExt, net::TcpListener};
use tokio_util::task::AbortOnDropHandle;

use super::{block_on, tls::TlsListener};

pub struct GitServer {
    /// `<url>/<path>` is the repo at `<folder>/<path>`.
    pub url: String,
    _task: AbortOnDropHandle<io::Result<()>>,
}

struct Served {
    folder: PathBuf,
    token: Option<String>,
}

impl GitServer {
    pub fn start(folder: &Path) -> Self {
        block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let listener = axum::serve::ListenerExt::tap_io(listener, |socket| drop(socket.set_nodelay(true)));
            Self {
                url,
                _task: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router(folder, None)).into_future())),
            }
        })
    }

    /// Over HTTPS, and only for whoever gives `token` as their password.
    pub fn start_private(folder: &Path, token: &str, certificate: &Path, key: &Path) -> Self {
        block_on(async {
            let listener = TlsListener::bind(certificate, key).await;
            let url = format!("https://{}", listener.address());
            Self {
                url,
                _task: AbortOnDropHandle::new(tokio::spawn(
                    axum::serve(listener, router(folder, Some(token))).into_future(),
                )),
            }
        })
    }
}

fn router(folder: &Path, token: Option<&str>) -> axum::Router {
    axum::Router::new()
        .fallback(upload_pack)
        .with_state(Arc::new(Served { folder: folder.to_owned(), token: token.map(str::to_owned) }))
}

async fn upload_pack(State(served): State<Arc<Served>>, uri: Uri, headers: HeaderMap, request: Bytes) -> Response {
    let login = headers
        .get(header::AUTHORIZATION)
        .and_then(|it| BASE64_STANDARD.decode(it.as_bytes().strip_prefix(b"Basic ")?).ok());
    if served
        .token
        .as_ref()
        .is_some_and(|token| !login.is_some_and(|login| login.ends_with(format!(":{token}").as_bytes())))
    {
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=git")]).into_response();
    }
    let (repo, flags, kind, opening): (_, &[&str], _, &[u8]) = match uri.path()[1..].strip_suffix("/info/refs") {
        Some(repo) => (Some(repo), &["--advertise-refs"], "advertisement", b"001e# service=git-upload-pack\n0000"),
        None => (uri.path()[1..].strip_suffix("/git-upload-pack"), &[], "result", b""),
    };
    let Some(repo) = repo.map(|repo| served.folder.join(repo)).filter(|repo| repo.exists()) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let mut git = tokio::process::Command::new("git");
    let mut git = git
        .args(["upload-pack", "--stateless-rpc"])
        .args(flags)
        .arg(repo)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    drop(git.stdin.take().unwrap().write_all(&request).await);
    let answer = [opening, &git.wait_with_output().await.unwrap().stdout].concat();
    ([(header::CONTENT_TYPE, format!("application/x-git-upload-pack-{kind}"))], answer).into_response()
}
