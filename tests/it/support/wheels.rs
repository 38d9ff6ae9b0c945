//! Python packages that are made on the spot, and an index that asks for a password.

use std::{
    collections::BTreeMap,
    io::{Cursor, Write},
    sync::Arc,
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header},
    response::{Html, IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use zip::{ZipWriter, write::SimpleFileOptions};

use super::block_on;

/// The file name and the bytes of a wheel. Its module has `VERSION`, and these other `files` beside it.
pub fn wheel(name: &str, version: &str, files: impl IntoIterator<Item = (String, Vec<u8>)>) -> (String, Vec<u8>) {
    let info = format!("{name}-{version}.dist-info");
    let own = [
        (format!("{name}/__init__.py"), format!("VERSION = '{version}'\n")),
        (format!("{info}/METADATA"), format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")),
        (format!("{info}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".to_owned()),
        (format!("{info}/RECORD"), String::new()),
    ];
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let files = files.into_iter().map(|(path, bytes)| (format!("{name}/{path}"), bytes));
    for (path, bytes) in own.map(|(path, text)| (path, text.into_bytes())).into_iter().chain(files) {
        zip.start_file(path, SimpleFileOptions::default()).unwrap();
        zip.write_all(&bytes).unwrap();
    }
    (format!("{name}-{version}-py3-none-any.whl"), zip.finish().unwrap().into_inner())
}

type Wheels = Arc<Mutex<BTreeMap<String, Vec<u8>>>>;

pub struct Index {
    /// With the user and the password.
    pub url: String,
    /// What a tenant's `allow` needs for its builds to get here.
    pub allow: String,
    wheels: Wheels,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Index {
    /// `FISSION_TEST_HOST` is this machine's address as the pods of a real cluster see it.
    pub fn start(password: &str) -> Self {
        let host = std::env::var("FISSION_TEST_HOST").unwrap_or_else(|_| "127.0.0.1".to_owned());
        let (wheels, expected) =
            (Wheels::default(), format!("Basic {}", BASE64_STANDARD.encode(format!("ci:{password}"))));
        let app = Router::new().fallback(answer).with_state((wheels.clone(), expected));
        block_on(async {
            let listener = tokio::net::TcpListener::bind((host.as_str(), 0)).await.unwrap();
            let port = listener.local_addr().unwrap().port();
            Self {
                url: format!("http://ci:{password}@{host}:{port}/"),
                allow: format!("allow: [{{cidr: {host}/32, port: {port}}}]"),
                wheels,
                _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, app).into_future())),
            }
        })
    }

    pub fn publish(&self, (name, bytes): (String, Vec<u8>)) {
        self.wheels.lock().insert(name, bytes);
    }

    /// The settings with which pip takes its packages from here alone.
    pub fn pip_options(url: &str) -> [(&'static str, String); 3] {
        let host = url::Url::parse(url).unwrap().host_str().unwrap().to_owned();
        [("NO_INDEX", "1".to_owned()), ("TRUSTED_HOST", host), ("FIND_LINKS", url.to_owned())]
    }
}

async fn answer(State((wheels, expected)): State<(Wheels, String)>, uri: Uri, headers: HeaderMap) -> Response {
    if headers.get(header::AUTHORIZATION).is_none_or(|given| *given != expected) {
        return StatusCode::FORBIDDEN.into_response();
    }
    let wheels = wheels.lock();
    match wheels.get(&uri.path()[1..]) {
        Some(bytes) => bytes.clone().into_response(),
        None => {
            Html(wheels.keys().map(|name| format!("<a href='{name}'>{name}</a>")).collect::<String>()).into_response()
        }
    }
}
