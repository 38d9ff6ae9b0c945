//! A container's variables and mounted files, from the objects that they name.

use std::{collections::BTreeMap, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use regex::{Captures, Regex};
use serde_json::Value;

use super::{super::json::Json, Cache, Kind};

/// Values by key, or files by path.
pub type Contents = BTreeMap<String, Vec<u8>>;

/// The `data` of a Secret or a ConfigMap.
pub fn contents(kind: Kind, object: &Value) -> Contents {
    let decode = |value: &str| if kind == Kind::SECRET { BASE64_STANDARD.decode(value).unwrap() } else { value.into() };
    object["data"].fields().map(|(key, value)| (key.clone(), decode(value.text()))).collect()
}

fn read(cache: &Cache, kind: Kind, pod: &Value, name: &Value, source: &Value) -> Result<Contents, String> {
    match cache.get(kind, pod.namespace(), name.text()) {
        Some(object) => Ok(contents(kind, &object)),
        None if source["optional"] == true => Ok(Contents::new()),
        None => Err(format!("{} {name} not found", kind.1.trim_end_matches('s'))),
    }
}

/// The value of a downward API path, such as `metadata.annotations['key']`.
fn field(pod: &Value, reference: &Value) -> Vec<u8> {
    let path = reference["fieldPath"].text().trim_end_matches("']");
    let (parents, key) = path.split_once("['").map_or((path, None), |(parents, key)| (parents, Some(key)));
    parents.split('.').chain(key).fold(pod, |value, key| &value[key]).text().into()
}

/// The files that `container` sees, by their absolute paths.
pub fn files(cache: &Cache, pod: &Value, container: &Value) -> Result<Contents, String> {
    let mut files = Contents::new();
    for mount in container["volumeMounts"].items() {
        let volume = pod["spec"]["volumes"].items().iter().find(|volume| volume["name"] == mount["name"]).unwrap();
        for (name, bytes) in volume_files(cache, pod, volume)? {
            match mount["subPath"].text() {
                "" => drop(files.insert(format!("{}/{name}", mount["mountPath"].text()), bytes)),
                only if only == name => drop(files.insert(mount["mountPath"].text().to_owned(), bytes)),
                _ => {}
            }
        }
    }
    Ok(files)
}

fn volume_files(cache: &Cache, pod: &Value, volume: &Value) -> Result<Contents, String> {
    let (source, all) = if let Some(source) = volume.get("secret") {
        (source, read(cache, Kind::SECRET, pod, &source["secretName"], source)?)
    } else if let Some(source) = volume.get("configMap") {
        (source, read(cache, Kind::CONFIG_MAP, pod, &source["name"], source)?)
    } else if let Some(source) = volume.get("downwardAPI") {
        let file = |item: &Value| (item["path"].text().to_owned(), field(pod, &item["fieldRef"]));
        return Ok(source["items"].items().iter().map(file).collect());
    } else if volume.get("emptyDir").is_some() {
        return Ok(Contents::new());
    } else {
        return Err(format!("the stand-in cannot mount {volume}"));
    };
    let chosen = |item: &Value| {
        let bytes = all.get(item["key"].text()).ok_or(format!("no key {} to mount", item["key"]))?;
        Ok((item["path"].text().to_owned(), bytes.clone()))
    };
    match source["items"].items() {
        [] => Ok(all),
        items => items.iter().map(chosen).collect(),
    }
}

pub fn variables(cache: &Cache, pod: &Value, container: &Value) -> Result<BTreeMap<String, String>, String> {
    let mut variables = BTreeMap::new();
    for variable in container["env"].items() {
        let from = &variable["valueFrom"];
        let keyed = [(Kind::SECRET, "secretKeyRef"), (Kind::CONFIG_MAP, "configMapKeyRef")];
        let value = if let Some((kind, source)) = keyed.iter().find_map(|(kind, key)| Some((*kind, from.get(key)?))) {
            let (name, key) = (&source["name"], source["key"].text());
            match read(cache, kind, pod, name, source)?.remove(key) {
                Some(value) => value,
                None if source["optional"] == true => continue,
                None => {
                    let kind = if kind == Kind::SECRET { "Secret" } else { "ConfigMap" };
                    return Err(format!("couldn't find key {key} in {kind} {}/{}", pod.namespace(), name.text()));
                }
            }
        } else if let Some(reference) = from.get("fieldRef") {
            field(pod, reference)
        } else {
            expand(variable["value"].text(), &variables).into()
        };
        variables.insert(variable["name"].text().to_owned(), String::from_utf8_lossy(&value).into_owned());
    }
    Ok(variables)
}

/// Kubernetes replaces `$(NAME)` with an earlier variable, and `$$` with `$`.
fn expand(value: &str, earlier: &BTreeMap<String, String>) -> String {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\$|\$\(([^)]*)\)").unwrap());
    let replace = |found: &Captures<'_>| match found.get(1) {
        Some(name) => earlier.get(name.as_str()).map_or(&found[0], String::as_str).to_owned(),
        None => "$".to_owned(),
    };
    REFERENCE.replace_all(value, replace).into_owned()
}
