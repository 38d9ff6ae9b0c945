//! The storage service, which holds large archives and the output of builds.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Query, State},
    routing::post,
};
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{Fission, HOME};

const PATH: &str = "/v1/archive";

/// Archives by their ids.
#[derive(Default)]
pub struct Storage(Mutex<HashMap<String, Bytes>>);

impl Storage {
    /// Returns the archive's id, which has slashes that a client must escape.
    fn add(&self, archive: Bytes) -> String {
        let id = format!("/fission/fission-functions/{:032x}", fastrand::u128(..));
        self.0.lock().insert(id.clone(), archive);
        id
    }

    /// Returns the URL by which a Package names the archive.
    pub fn upload(&self, archive: Bytes) -> String {
        Url::parse_with_params(&format!("http://storagesvc.{HOME}{PATH}"), [("id", self.add(archive))]).unwrap().into()
    }

    /// No other host can be reached.
    pub fn download(&self, url: &str) -> Option<Bytes> {
        let url =
            Url::parse(url).ok().filter(|url| url.as_str().starts_with(&format!("http://storagesvc.{HOME}{PATH}?")))?;
        let (_, id) = url.query_pairs().find(|(key, _)| key == "id")?;
        self.0.lock().get(&*id).cloned()
    }
}

#[derive(Deserialize)]
struct Archive {
    id: String,
}

pub fn service(fission: Arc<Fission>) -> Router {
    Router::new().route(PATH, post(upload).get(download).delete(delete)).with_state(fission)
}

async fn upload(
    State(fission): State<Arc<Fission>>,
    headers: HeaderMap,
    form: Bytes,
) -> Result<Json<Value>, StatusCode> {
    let archive = uploaded_file(&headers, &form).ok_or(StatusCode::BAD_REQUEST)?;
    Ok(Json(json!({ "id": fission.storage.add(form.slice_ref(archive)) })))
}

/// The one field of a multipart form, if it has the right name and the size that was announced.
fn uploaded_file<'a>(headers: &HeaderMap, form: &'a [u8]) -> Option<&'a [u8]> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let boundary = header(CONTENT_TYPE.as_str())?.strip_prefix("multipart/form-data; boundary=")?;
    let part = form.strip_prefix(format!("--{boundary}\r\n").as_bytes())?;
    let part = part.strip_suffix(format!("\r\n--{boundary}--\r\n").as_bytes())?;
    let (head, file) = part.split_at(part.windows(4).position(|it| it == b"\r\n\r\n")? + 4);
    let is_named = String::from_utf8_lossy(head).contains(r#" name="uploadfile"; filename="#);
    (is_named && header("x-file-size")?.parse() == Ok(file.len())).then_some(file)
}

async fn download(State(fission): State<Arc<Fission>>, Query(archive): Query<Archive>) -> Result<Bytes, StatusCode> {
    fission.storage.0.lock().get(&archive.id).cloned().ok_or(StatusCode::NOT_FOUND)
}

async fn delete(State(fission): State<Arc<Fission>>, Query(archive): Query<Archive>) -> Result<(), StatusCode> {
    fission.storage.0.lock().remove(&archive.id).map(drop).ok_or(StatusCode::NOT_FOUND)
}
