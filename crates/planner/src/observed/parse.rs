//! Reads what decisions need out of an object's JSON.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use model::{digest::Digest, limits, names::Namespace, text};
use serde::Deserialize;
use serde_json::Value;

use super::{Build, Claim, Condition, Detail, Observed, References};
use crate::{
    Compact,
    api::{Checksum, EnvironmentPod, EnvironmentSpec, FunctionSpec, PackageSpec, PackageStatus, TriggerSpec},
    render::{
        Key, Kind, is_host_guard,
        labels::{self, Owner, Part},
        owned_fields,
    },
};

/// The parts of `metadata` that are read. `ObjectMeta` would copy every `managedFields` entry whole.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    name: &'a str,
    namespace: &'a str,
    uid: &'a str,
    resource_version: &'a str,
    generation: Option<i64>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    labels: BTreeMap<&'a str, &'a str>,
    annotations: BTreeMap<&'a str, &'a str>,
    managed_fields: Vec<ManagedFields<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManagedFields<'a> {
    manager: &'a str,
    subresource: Option<&'a str>,
    time: &'a str,
}

/// One top-level field of an object, or the default if it is missing or has another shape.
fn field<'a, T: Deserialize<'a> + Default>(object: &'a Value, name: &str) -> T {
    object.get(name).and_then(|field| T::deserialize(field).ok()).unwrap_or_default()
}

impl Observed {
    /// Takes any JSON, since one odd object must not stop the watch that carries all the others.
    pub fn parse(kind: Kind, installation: &Namespace, object: Value) -> Self {
        let metadata: Metadata<'_> = field(&object, "metadata");
        let key = Key { kind, namespace: metadata.namespace.parse().ok(), name: metadata.name.into() };
        let owner = Owner::from_labels(&metadata.labels, installation);
        let digest = |annotation: &str| metadata.annotations.get(annotation)?.parse().ok();
        let others =
            metadata.managed_fields.iter().filter(|it| it.manager != labels::MANAGER && it.subresource.is_none());
        let is_state = owner.as_ref().is_some_and(|owner| owner.part == Part::State);
        let mut live = Self {
            uid: metadata.uid.into(),
            revision: metadata.resource_version.parse().unwrap_or(0),
            created: metadata.creation_timestamp.unwrap_or_default(),
            terminating: metadata.deletion_timestamp.is_some(),
            function: metadata.labels.get(labels::FUNCTION).and_then(|name| name.parse().ok()),
            is_ours: owner.as_ref().is_some_and(|owner| digest(labels::MARK) == Some(owner.mark(installation, &key))),
            fingerprint: Digest::of_bytes(&[]),
            applied: digest(labels::APPLIED),
            is_as_accepted: false,
            manager: others.max_by_key(|entry| entry.time).map(|entry| text::one_line(entry.manager, 80).into()),
            detail: if is_state { state(&object) } else { detail(&key, owner.is_some(), &metadata, &object) },
            owned_fields: Compact::default(),
            owner,
            key,
        };
        if !is_state {
            let fields = text::json(&owned_fields::of(kind, object));
            live.owned_fields = Compact::owned_fields(kind, &fields);
            live.fingerprint = Digest::of_bytes(fields.as_bytes());
        }
        live
    }
}

fn state(object: &Value) -> Detail {
    let entries: BTreeMap<&str, &str> = field(object, "data");
    Detail::State(entries.into_iter().map(|(name, text)| (name.to_owned(), Compact::entry(name, text))).collect())
}

fn detail(key: &Key, has_owner: bool, metadata: &Metadata<'_>, object: &Value) -> Detail {
    match key.kind {
        Kind::Namespace => {
            Detail::Namespace { created_by_us: metadata.annotations.get(labels::CREATED) == Some(&"true") }
        }
        Kind::ResourceQuota => Detail::Quota(field(object, "status")),
        Kind::FissionTenant => {
            Detail::FissionTenant { ready: condition(metadata.generation, &object["status"], "Ready") }
        }
        Kind::HTTPRoute => {
            // It has one parent, its Gateway.
            let of_parent = |name| condition(metadata.generation, &object["status"]["parents"][0], name);
            let refusal = ["Accepted", "ResolvedRefs"].map(of_parent).into_iter().find(|it| *it != Condition::True);
            Detail::HttpRoute { accepted: refusal.unwrap_or(Condition::True) }
        }
        Kind::Package => package(field(object, "spec"), &field(object, "status")),
        Kind::Environment => {
            let EnvironmentPod { container, podspec, .. } = field::<EnvironmentSpec>(object, "spec").runtime;
            Detail::Workload { references: data_of(container.as_ref(), podspec.as_ref()).collect() }
        }
        Kind::Function => Detail::Workload { references: parts_of(&field(object, "spec")) },
        Kind::HTTPTrigger | Kind::TimeTrigger | Kind::MessageQueueTrigger => {
            let TriggerSpec { functionref, secret, topic } = field(object, "spec");
            let claim = match key.kind {
                // A guard takes only what no route of its tenant has, and makes way for one.
                _ if has_owner && metadata.labels.get(labels::PART).is_some_and(|part| is_host_guard(part)) => None,
                Kind::HTTPTrigger => Some(Claim::of(&field(object, "spec"))),
                _ if has_owner => None,
                _ => functionref.functions().next().map(|function| Claim::of_calls(key, function, topic.as_deref())),
            };
            let functions = functionref.functions().map(|name| (Kind::Function, name.into()));
            Detail::Trigger {
                references: functions.chain(secret.map(|name| (Kind::Secret, name.into()))).collect(),
                claim,
                admitted: match key.kind {
                    // Fission writes this when it first subscribes, and not again when the trigger moves.
                    Kind::MessageQueueTrigger => condition(None, &object["status"], "BindingReady"),
                    _ => condition(metadata.generation, &object["status"], "RouteAdmitted"),
                },
            }
        }
        _ => Detail::None,
    }
}

/// An archive without its contents, which may be large.
#[derive(Deserialize)]
struct ArchiveLocation {
    url: Option<String>,
    checksum: Option<Checksum>,
}

fn package(spec: Option<PackageSpec<ArchiveLocation>>, status: &PackageStatus) -> Detail {
    let build = match status.buildstatus.as_str() {
        "none" | "succeeded" => Build::Ready,
        "failed" => Build::Failed { log: text::tail(&status.buildlog, limits::LOG_BYTES).into() },
        _ => Build::Pending,
    };
    let Some(spec) = spec else {
        return Detail::Package { build, urls: Box::default(), has_output: false, checksum: None, builder: None };
    };
    let has_output = spec.deployment.as_ref().and_then(|it| it.url.as_ref()).is_some_and(|url| !url.is_empty());
    let checksum = spec.deployment.as_ref().and_then(|it| it.checksum.as_ref()).map(|it| it.sum.as_str());
    let checksum = checksum.filter(|sum| !sum.is_empty()).map(Box::from);
    let urls = [spec.deployment, spec.source].into_iter().filter_map(|archive| archive?.url);
    let builder = spec.buildcmd.map(|_| spec.environment.name.into());
    Detail::Package { build, urls: urls.filter(|url| !url.is_empty()).collect(), has_output, checksum, builder }
}

fn parts_of(function: &FunctionSpec) -> References {
    let package = function.package.packageref.iter().map(|package| (Kind::Package, package));
    let secrets = function.secrets.iter().flatten().map(|secret| (Kind::Secret, secret));
    let configs = function.configmaps.iter().flatten().map(|config| (Kind::ConfigMap, config));
    let named = package.chain([(Kind::Environment, &function.environment)]).chain(secrets).chain(configs);
    let pod = function.podspec.as_ref();
    let in_pod = data_of(pod.and_then(|pod| pod.containers.first()), pod);
    named.map(|(kind, reference)| (kind, reference.name.as_str().into())).chain(in_pod).collect()
}

/// The Secrets and ConfigMaps behind a container's variables and a pod's volumes.
fn data_of<'a>(container: Option<&'a Container>, pod: Option<&'a PodSpec>) -> impl Iterator<Item = (Kind, Arc<str>)> {
    let variables = container.into_iter().flat_map(|container| container.env.iter().flatten());
    let in_variables =
        variables.filter_map(|it| Some((Kind::Secret, &it.value_from.as_ref()?.secret_key_ref.as_ref()?.name)));
    let in_volumes = pod.into_iter().flat_map(|pod| pod.volumes.iter().flatten()).filter_map(|volume| {
        let secret = || Some((Kind::Secret, volume.secret.as_ref()?.secret_name.as_ref()?));
        volume.config_map.as_ref().map(|config| (Kind::ConfigMap, &config.name)).or_else(secret)
    });
    in_variables.chain(in_volumes).map(|(kind, name)| (kind, name.as_str().into()))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConditionEntry<'a> {
    #[serde(rename = "type")]
    name: &'a str,
    status: &'a str,
    reason: &'a str,
    message: &'a str,
    observed_generation: Option<i64>,
}

/// With no `generation`, a condition for any will do.
fn condition(generation: Option<i64>, status: &Value, name: &str) -> Condition {
    let conditions: Vec<ConditionEntry<'_>> = field(status, "conditions");
    // A condition that was written for an earlier spec says nothing about this one.
    let mut current =
        conditions.iter().filter(|it| it.observed_generation.zip(generation).is_none_or(|(seen, now)| seen == now));
    match current.find(|condition| condition.name == name) {
        Some(ConditionEntry { status: "True", .. }) => Condition::True,
        Some(&ConditionEntry { status: "False", reason, message, .. }) => {
            Condition::False { reason: reason.into(), message: message.into() }
        }
        _ => Condition::Unknown,
    }
}
