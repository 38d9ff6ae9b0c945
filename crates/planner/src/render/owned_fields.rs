//! The fields of an object that are ours to decide. Two objects with the same owned fields have not drifted apart.
//!
//! This works on JSON and not on typed objects, since a field that someone added is drift even if we have no type for it.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Kind, labels};
use model::{digest::sha256_hex, release::PrivateAddress};

/// Stands for a Package's archive, so that one can be compared without packing it.
pub const AS_PACKED: &str = "<archive>";
/// The owned field that stands for a Package's `source`, or else its `deployment`.
pub const ARCHIVE: &str = "archive";
const HIDDEN: &str = "<hidden>";
/// The most characters of one value in a [`FieldChange`].
const MAX_SHOWN: usize = 400;

pub fn of(kind: Kind, mut object: Value) -> Value {
    let mut take = |key: &str| object.get_mut(key).map(Value::take).unwrap_or_default();
    let metadata = take("metadata");
    let labels = metadata["labels"].as_object().into_iter().flatten().filter(|(key, _)| labels::is_our_label(key));
    let labels: Map<_, _> = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
    let mut owned_fields = json!({ "metadata": { "labels": labels } });
    if let Some(given) = metadata["annotations"][labels::GIVEN_ANNOTATIONS].as_str() {
        for name in given.split_terminator(',').chain([labels::GIVEN_ANNOTATIONS]) {
            owned_fields["metadata"]["annotations"][name] = metadata["annotations"][name].clone();
        }
    }
    let fields: &[&str] = match kind {
        Kind::Namespace | Kind::ServiceAccount => &[],
        Kind::Role => &["rules"],
        Kind::RoleBinding => &["roleRef", "subjects"],
        Kind::Secret | Kind::ConfigMap => &["data", "binaryData"],
        _ => &["spec"],
    };
    for field in fields {
        owned_fields[field] = take(field);
    }
    if kind.is_fission() {
        // Fission writes objects back with every unset field as its zero value.
        drop_zeroes(&mut owned_fields);
    }
    match (kind, owned_fields.get_mut("spec").and_then(Value::as_object_mut)) {
        (Kind::Function, Some(spec)) => {
            let reference = spec.get_mut("package").and_then(|package| package.get_mut("packageref")?.as_object_mut());
            reference.and_then(|reference| reference.remove("resourceversion"));
        }
        (Kind::Package, Some(spec)) if metadata["labels"].get(labels::PART).is_none() => {
            // Where and through which wrapper it was built is not part of a Package's name, and Fission never builds
            // it again. Comparing these would replace an archive that serves whenever the platform changes.
            spec.retain(|field, _| !matches!(field.as_str(), "environment" | "buildcmd"));
            summarize_archives(spec, metadata["annotations"][labels::ARCHIVE].as_str());
        }
        // The API server fills in the cluster's default class.
        (Kind::Ingress, Some(spec)) if metadata["labels"].get(labels::PART).is_some() => {
            drop(spec.remove("ingressClassName"))
        }
        (Kind::Secret, _) => hide_values(&mut owned_fields["data"]),
        _ => {}
    }
    drop_nulls(&mut owned_fields);
    owned_fields.sort_all_objects();
    owned_fields
}

fn summarize_archives(spec: &mut Map<String, Value>, packed: Option<&str>) {
    if spec.contains_key("source") {
        // Fission's builder writes this field.
        spec.remove("deployment");
    }
    for (_, archive) in
        spec.iter_mut().filter(|(key, it)| matches!(key.as_str(), "source" | "deployment") && it.is_object())
    {
        let sum = match archive["literal"].as_str() {
            Some(literal) => BASE64_STANDARD.decode(literal).ok().map(|bytes| sha256_hex(&bytes)),
            None => archive["checksum"]["sum"].as_str().map(str::to_owned),
        };
        let is_as_packed = sum.is_some() && sum.as_deref() == packed && archive.get("oci").is_none();
        *archive = if is_as_packed { AS_PACKED } else { "<another archive>" }.into();
    }
    // A Package of one name may have been built whole, or packed with dependencies that were built before.
    if let Some(archive) = spec.remove("source").or_else(|| spec.remove("deployment")) {
        spec.insert(ARCHIVE.to_owned(), archive);
    }
}

/// Keyed anew by each process, so that what stands for a value cannot be used to guess it.
fn hide_values(data: &mut Value) {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    for value in data.as_object_mut().into_iter().flat_map(Map::values_mut) {
        *value = format!("{HIDDEN}{:x}", KEY.hash_one(value.as_str())).into();
    }
}

fn retain_deep(value: &mut Value, keep: fn(&Value) -> bool) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            retain_deep(field, keep);
            keep(field)
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| retain_deep(item, keep)),
        _ => {}
    }
}

pub fn drop_nulls(value: &mut Value) {
    retain_deep(value, |field| !field.is_null());
}

fn drop_zeroes(value: &mut Value) {
    retain_deep(value, |field| match field {
        Value::Null => false,
        Value::Bool(set) => *set,
        Value::Number(number) => number.as_i64() != Some(0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    });
}

/// One field that differs. A secret's value is never in it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    pub path: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// The fields in which two sets of owned fields differ. Use `Null` for an object that is not there.
pub fn changes(from: &Value, to: &Value) -> Vec<FieldChange> {
    fn compare(path: &str, from: &Value, to: &Value, found: &mut Vec<FieldChange>) {
        let is_branch = |value: &Value| value.is_object() || value.is_null();
        let keys: std::collections::BTreeSet<_> =
            [from, to].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
        if is_branch(from) && is_branch(to) && !keys.is_empty() {
            keys.into_iter().for_each(|key| compare(&format!("{path}.{key}"), &from[key], &to[key], found));
        } else if let (Value::Array(before), Value::Array(after)) = (from, to)
            && [from, to].iter().any(|list| list.to_string().len() > MAX_SHOWN)
        {
            // Shown whole, both could be cut off before they differ.
            for index in 0..before.len().max(after.len()) {
                compare(&format!("{path}.{index}"), &from[index], &to[index], found);
            }
        } else if from != to {
            let show = |value: &Value| match value {
                Value::Null => None,
                Value::String(text) if text.starts_with(HIDDEN) => Some(HIDDEN.to_owned()),
                other => Some(model::text::one_line(&PrivateAddress::hide(&other.to_string()), MAX_SHOWN)),
            };
            let path = model::text::one_line(path.trim_start_matches('.'), 200);
            found.push(FieldChange { path, from: show(from), to: show(to) });
        }
    }
    let mut found = Vec::new();
    compare("", from, to, &mut found);
    found
}

/// Makes `wanted` a JSON merge patch that also removes whatever else `live` has. A forced apply would leave those.
pub fn add_removals(wanted: &mut Value, live: &Value) {
    let (Some(wanted), Some(live)) = (wanted.as_object_mut(), live.as_object()) else { return };
    for (key, field) in live {
        add_removals(wanted.entry(key).or_insert(Value::Null), field);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_fission_writes_back_is_not_drift() {
        let ours = json!({ "spec": { "package": { "packageref": { "name": "p" } } } });
        let theirs = json!({
            "metadata": { "labels": { "other": "x" }, "finalizers": ["fission.io/function-cleanup"] },
            "spec": { "resources": {}, "secrets": null, "package": { "packageref": { "resourceversion": "7", "name": "p" } } },
        });
        assert_eq!(of(Kind::Function, ours).to_string(), of(Kind::Function, theirs).to_string());
    }

    #[test]
    fn a_patch_removes_added_fields() {
        let mut patch = json!({ "spec": { "a": 1 } });
        add_removals(&mut patch, &json!({ "spec": { "a": 2, "b": { "c": 3 } } }));
        assert_eq!(patch, json!({ "spec": { "a": 1, "b": null } }));
    }

    #[test]
    fn a_change_at_the_end_of_a_long_list_is_shown() {
        let rules = |port: u16| json!({ "egress": [{ "to": "x".repeat(MAX_SHOWN) }, { "port": port }] });
        let (from, to) = (Some("1".to_owned()), Some("2".to_owned()));
        assert_eq!(changes(&rules(1), &rules(2)), [FieldChange { path: "egress.1.port".into(), from, to }]);
    }

    #[test]
    fn a_changed_secret_shows_its_key_only() {
        let secret = |value| of(Kind::Secret, json!({ "data": { "password": value } }));
        let hidden = Some(HIDDEN.to_owned());
        assert_eq!(
            changes(&secret("YQ=="), &secret("Yg==")),
            [FieldChange { path: "data.password".into(), from: hidden.clone(), to: hidden }]
        );
    }
}
