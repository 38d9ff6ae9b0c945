//! The fetcher, which puts a Package and a Function's Secrets and ConfigMaps into a pod, and has its runtime load them.

use std::fs;

use axum::body::Bytes;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, header};
use serde_json::{Value, json};
use tokio::task::block_in_place;

use super::{
    Fission, archive,
    json::Json,
    kubernetes::{Kind, Pod, contents},
    signature::sha256,
};

const CODE: &str = "/userfunc/deployarchive";

/// Each kind of data, the Function's field that lists it, the word for it in errors, and the folder that it goes to.
pub const DATA: [(Kind, &str, &str, &str); 2] =
    [(Kind::SECRET, "secrets", "secret", "secrets"), (Kind::CONFIG_MAP, "configmaps", "configmap", "configs")];

/// Unpacks a Package's `source` or `deployment` at the pod's `path`, unless it is there already.
pub fn fetch(fission: &Fission, pod: &Pod, archive: &Value, path: &str, keep_archive: bool) -> Result<(), String> {
    if pod.file(path).exists() {
        return Ok(());
    }
    let bytes = match (archive["literal"].text(), archive["url"].text()) {
        ("", url) => {
            let bytes = fission.storage.download(url).ok_or(format!("failed to download url from archive {url}"))?;
            let sum = archive["checksum"]["sum"].text();
            if !sum.is_empty() && sum != sha256(&bytes) {
                return Err("failed to verify checksum: Checksum validation failed".to_owned());
            }
            bytes
        }
        (literal, _) => BASE64_STANDARD.decode(literal).map_err(|error| error.to_string())?.into(),
    };
    block_in_place(|| archive::unpack(&bytes, &pod.file(path), keep_archive)).map_err(|error| error.to_string())
}

/// A failure is also written to the fetcher's log.
pub async fn specialize(fission: &Fission, pod: &Pod, function: &Value) -> Result<(), String> {
    let outcome = async {
        fetch_code(fission, pod, function).await?;
        fetch_data(fission, pod, function).await.map_err(|error| format!("error fetching secrets/configs: {error}"))?;
        load(pod, function).await.map_err(|error| format!("error specializing function pod: {error}"))
    };
    let outcome = outcome.await;
    match &outcome {
        Ok(()) => pod.state.lock().is_loaded = true,
        Err(error) => {
            let entry = json!({ "level": "error", "msg": "error specializing pod", "error": error });
            pod.log.add("fetcher", &entry.to_string());
        }
    }
    fission.wake.notify_one();
    outcome
}

async fn fetch_code(fission: &Fission, pod: &Pod, function: &Value) -> Result<(), String> {
    let (namespace, spec) = (function.namespace(), &function["spec"]);
    let package = fission.api.get(Kind::PACKAGE, namespace, spec["package"]["packageref"]["name"].text()).await;
    let package = package.map_err(|error| format!("error getting package information: {error}"))?;
    let environment = fission.cache.get(Kind::ENVIRONMENT, namespace, spec["environment"]["name"].text());
    let keep_archive = environment.is_some_and(|it| it["spec"]["keeparchive"] == true);
    let fetched = match package["status"]["buildstatus"].text() {
        "succeeded" | "none" => fetch(fission, pod, &package["spec"]["deployment"], CODE, keep_archive),
        status => Err(format!("cannot fetch deployment: pkg {}.{namespace} has a status of {status}", package.name())),
    };
    fetched.map_err(|error| format!("error fetching deploy package: {error}"))
}

async fn fetch_data(fission: &Fission, pod: &Pod, function: &Value) -> Result<(), String> {
    for (kind, field, word, folder) in DATA {
        for reference in function["spec"][field].items() {
            let (namespace, name) = (function.namespace(), reference["name"].text());
            let object = fission.api.get(kind, namespace, name).await;
            let object = object.map_err(|_| format!("{word} was not found in kubeapi"))?;
            let folder = pod.file(&format!("/{folder}/{namespace}/{name}"));
            fs::create_dir_all(&folder).unwrap();
            for (key, value) in contents(kind, &object) {
                fs::write(folder.join(key), value).unwrap();
            }
        }
    }
    Ok(())
}

async fn load(pod: &Pod, function: &Value) -> Result<(), String> {
    let body = json!({ "filepath": CODE, "functionName": function["spec"]["package"]["functionName"].text() });
    let request = Request::post("/v2/specialize").header(header::HOST, "127.0.0.1");
    let request = request.header(header::CONTENT_TYPE, "application/json").body(Bytes::from(body.to_string()));
    let response = pod.call(request.unwrap()).await?;
    if response.status().is_success() {
        Ok(())
    } else {
        Err(format!("Internal error - {}", String::from_utf8_lossy(response.body())))
    }
}
