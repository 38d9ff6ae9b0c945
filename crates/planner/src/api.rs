//! Fission's objects, as far as we write or read them. Field names follow Fission's CRDs, which mix several styles.
//!
//! Every field has a default, since Fission leaves out or zeroes whatever is unset.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        autoscaling::v2::MetricSpec,
        core::v1::{Container, PodSpec, ResourceRequirements},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::{Deserialize, Serialize};

/// An object that has a `spec`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Resource<S> {
    #[serde(default)]
    pub metadata: ObjectMeta,
    pub spec: S,
}

impl<S> Resource<S> {
    pub fn new(spec: S) -> Self {
        Self { metadata: ObjectMeta::default(), spec }
    }

    pub fn with_label(mut self, key: &str, value: &str) -> Self {
        self.metadata.labels.get_or_insert_default().insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn with_annotation(mut self, key: &str, value: &str) -> Self {
        self.metadata.annotations.get_or_insert_default().insert(key.to_owned(), value.to_owned());
        self
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub name: String,
    pub namespace: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnvironmentSpec {
    pub version: u8,
    pub runtime: EnvironmentPod,
    pub builder: Option<EnvironmentPod>,
    pub poolsize: u16,
    pub resources: Option<ResourceRequirements>,
    pub keeparchive: bool,
    pub imagepullsecret: Option<String>,
    #[serde(rename = "terminationGracePeriod")]
    pub termination_grace_period: i64,
}

/// An Environment's `runtime` or `builder`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnvironmentPod {
    pub image: String,
    /// A builder's default build command.
    pub command: Option<String>,
    pub container: Option<Container>,
    pub podspec: Option<PodSpec>,
}

/// `A` is how the archives are given: as Fission takes them, or by a placeholder until they are packed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PackageSpec<A = Archive> {
    #[serde(default)]
    pub environment: Reference,
    pub source: Option<A>,
    pub deployment: Option<A>,
    pub buildcmd: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Archive {
    #[serde(rename = "type")]
    pub kind: String,
    /// The archive itself, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub literal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksum: Option<Checksum>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checksum {
    #[serde(rename = "type")]
    pub kind: String,
    pub sum: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PackageStatus {
    pub buildstatus: String,
    pub buildlog: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionSpec {
    pub environment: Reference,
    pub package: FunctionPackage,
    #[serde(rename = "InvokeStrategy")]
    pub invoke_strategy: InvokeStrategy,
    pub resources: Option<ResourceRequirements>,
    pub secrets: Option<Vec<Reference>>,
    pub configmaps: Option<Vec<Reference>>,
    pub function_timeout: u32,
    pub idletimeout: u32,
    pub concurrency: u32,
    pub requests_per_pod: u16,
    pub podspec: Option<PodSpec>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionPackage {
    pub packageref: Option<Reference>,
    /// The entrypoint.
    pub function_name: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct InvokeStrategy {
    pub strategy_type: String,
    pub execution_strategy: ExecutionStrategy,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ExecutionStrategy {
    pub executor_type: String,
    pub min_scale: Option<u16>,
    pub max_scale: Option<u16>,
    #[serde(rename = "hpaMetrics")]
    pub hpa_metrics: Option<Vec<MetricSpec>>,
    pub specialization_timeout: u32,
}

/// What a trigger calls: one Function by its name, or several by their weights.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FunctionReference {
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    pub functionweights: Option<BTreeMap<String, i64>>,
}

impl FunctionReference {
    pub fn named(function: &str) -> Self {
        Self { kind: "name".to_owned(), name: function.to_owned(), functionweights: None }
    }

    pub fn weighted(weights: [(&str, u8); 2]) -> Self {
        let weights = weights.map(|(function, weight)| (function.to_owned(), weight.into()));
        Self { kind: "function-weights".to_owned(), name: String::new(), functionweights: Some(weights.into()) }
    }

    pub fn functions(&self) -> impl Iterator<Item = &str> {
        let weighted = self.functionweights.iter().flat_map(BTreeMap::keys);
        [&self.name].into_iter().chain(weighted).map(String::as_str).filter(|name| !name.is_empty())
    }
}

/// What every kind of trigger has.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct TriggerSpec {
    pub functionref: FunctionReference,
    /// The Secret of a MessageQueueTrigger.
    pub secret: Option<String>,
    pub topic: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HttpTriggerSpec {
    pub functionref: FunctionReference,
    pub host: Option<String>,
    /// The exact path. Fission's CRD requires the field even beside a prefix.
    pub relativeurl: String,
    pub prefix: Option<String>,
    pub keep_prefix: bool,
    pub methods: Option<Vec<String>>,
    /// An older field, which the router adds to `methods`.
    pub method: Option<String>,
    pub cors_config: Option<CorsConfig>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CorsConfig {
    pub allow_origins: Vec<String>,
    pub allow_methods: Vec<String>,
    pub allow_headers: Vec<String>,
    pub allow_credentials: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimeTriggerSpec {
    pub functionref: FunctionReference,
    pub cron: String,
    pub method: String,
    pub subpath: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MessageQueueTriggerSpec {
    pub functionref: FunctionReference,
    pub mqtkind: String,
    pub message_queue_type: String,
    pub topic: String,
    pub resp_topic: Option<String>,
    pub error_topic: Option<String>,
    pub max_retries: Option<u16>,
    pub secret: Option<String>,
    pub metadata: Option<BTreeMap<String, String>>,
    pub content_type: String,
    pub polling_interval: u32,
    pub cooldown_period: u32,
    pub min_replica_count: u32,
    pub max_replica_count: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FissionTenantSpec {
    pub namespace: String,
}
