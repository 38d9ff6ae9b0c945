//! Fission's storage service, for archives too large to go inside a Package.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Seek},
    time::Duration,
};

use bytes::Bytes;
use futures::TryStreamExt;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;
use tokio_util::io::StreamReader;
use url::Url;

use super::{
    Error,
    service::{Call, Service, Services, TransportError},
};
use model::{names::Namespace, text::one_line};
use planner::render::archive::Archive;

const STORAGE: Service = Service::of("storagesvc", 8000);
const PATH: &str = "/v1/archive";
const TRANSFER_DEADLINE: Duration = Duration::from_secs(600);
const CHUNK_BYTES: usize = 256 * 1024;

/// The storage service's answer to an upload.
#[derive(Deserialize)]
struct Uploaded {
    id: String,
}

/// What must be known of an archive before it is sent.
struct Measured {
    /// The archive, rewound to its start.
    archive: File,
    size: u64,
    sha256: String,
    /// The checksum of the request's whole body, which is signed.
    body_sha256: String,
}

fn failed(what: impl ToString) -> Error {
    Error::Service { service: STORAGE.name, what: what.to_string() }
}

/// Streams `archive`, so that memory does not grow with its size.
pub async fn upload_archive(services: &Services, namespace: &Namespace, archive: File) -> Result<Archive, Error> {
    let boundary = format!("{:032x}", fastrand::u128(..));
    let opening = format!(
        "--{boundary}\r\nContent-Disposition: form-data; name=\"uploadfile\"; filename=\"archive.zip\"\r\n\r\n"
    );
    let closing = format!("\r\n--{boundary}--\r\n");
    let framing = (opening.clone(), closing.clone());
    let measured =
        tokio::task::spawn_blocking(move || measure(archive, &framing.0, &framing.1)).await.map_err(io::Error::other);
    let Measured { archive, size, sha256, body_sha256 } =
        measured.flatten().map_err(|error| failed(format!("cannot be sent the archive: {error}")))?;

    let headers = vec![
        ("Content-Type", format!("multipart/form-data; boundary={boundary}")),
        ("Content-Length", (opening.len() as u64 + size + closing.len() as u64).to_string()),
        ("X-File-Size", size.to_string()),
    ];
    let whole = io::Cursor::new(opening).chain(tokio::fs::File::from_std(archive)).chain(io::Cursor::new(closing));
    let frames =
        tokio_util::io::ReaderStream::with_capacity(whole, CHUNK_BYTES).map_ok(hyper::body::Frame::<Bytes>::data);
    let empty = Call::new(STORAGE, Method::POST, PATH, String::new(), TRANSFER_DEADLINE);
    let call =
        Call { headers, body: StreamBody::new(frames).boxed_unsync(), body_sha256, scope: Some(namespace), ..empty };
    let (status, reply) = services.call(call).await?;
    let Uploaded { id } =
        serde_json::from_str(&reply).map_err(|_| failed(format!("answered {status}: {}", one_line(&reply, 200))))?;
    let url = Url::parse_with_params(
        &format!("http://{}.{}{PATH}", STORAGE.name, services.capabilities.namespace),
        [("id", id)],
    );
    Ok(Archive::Stored { url: url.map_err(failed)?.into(), sha256 })
}

/// Reads the archive once. The request's body is the archive between `opening` and `closing`.
fn measure(mut archive: File, opening: &str, closing: &str) -> io::Result<Measured> {
    let mut alone = Sha256::new();
    let mut framed = Sha256::new_with_prefix(opening);
    let mut size = 0;
    archive.rewind()?;
    let mut reader = BufReader::with_capacity(CHUNK_BYTES, &archive);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        alone.update(chunk);
        framed.update(chunk);
        let length = chunk.len();
        size += length as u64;
        reader.consume(length);
    }
    archive.rewind()?;
    let body_sha256 = hex::encode(framed.chain_update(closing).finalize());
    Ok(Measured { archive, size, sha256: hex::encode(alone.finalize()), body_sha256 })
}

/// The path and query of `url`, if it points at the storage service.
fn stored_at(url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    let is_stored = url.path() == PATH && url.host_str()?.split('.').next() == Some(STORAGE.name);
    is_stored.then(|| url[url::Position::BeforePath..].to_owned())
}

pub enum Download {
    Whole(File),
    /// The storage service does not have it, or the URL is another server's.
    Missing,
    TooLarge,
}

/// Streams an archive of up to `max` bytes into `file`.
pub async fn download_to(
    services: &Services,
    namespace: &Namespace,
    url: &str,
    file: File,
    max: u64,
) -> Result<Download, Error> {
    let Some(path) = stored_at(url) else { return Ok(Download::Missing) };
    let call =
        Call { scope: Some(namespace), ..Call::new(STORAGE, Method::GET, &path, String::new(), TRANSFER_DEADLINE) };
    let transfer = async {
        let (response, _connection) = services.send(services.connect(STORAGE).await?, call).await?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Ok(Download::Missing),
            status => return Err(TransportError::from(format!("it answered {status}"))),
        }
        let body = StreamReader::new(response.into_body().into_data_stream().map_err(io::Error::other));
        let mut out = tokio::io::BufWriter::with_capacity(CHUNK_BYTES, tokio::fs::File::from_std(file));
        let size = tokio::io::copy_buf(&mut body.take(max + 1), &mut out).await?;
        Ok(if size > max { Download::TooLarge } else { Download::Whole(out.into_inner().into_std().await) })
    };
    match tokio::time::timeout(TRANSFER_DEADLINE, transfer).await {
        Ok(outcome) => outcome.map_err(|error| STORAGE.unreachable(&error)),
        Err(_) => Err(failed(format!("did not answer in {TRANSFER_DEADLINE:?}"))),
    }
}

/// Does nothing if `url` does not point at the storage service.
pub async fn delete_archive(services: &Services, namespace: &Namespace, url: &str) -> Result<(), Error> {
    let Some(path) = stored_at(url) else { return Ok(()) };
    let call = Call {
        scope: Some(namespace),
        ..Call::new(STORAGE, Method::DELETE, &path, String::new(), Duration::from_secs(30))
    };
    match services.call(call).await? {
        (StatusCode::OK | StatusCode::NOT_FOUND, _) => Ok(()),
        (status, reply) => Err(failed(format!("answered {status}: {}", one_line(&reply, 200)))),
    }
}
