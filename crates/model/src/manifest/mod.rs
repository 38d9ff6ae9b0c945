//! `function.yaml`: what a tenant may ask for. Doc comments here become the JSON Schema's descriptions.

mod queue;
mod rollout;

use std::collections::BTreeMap;

pub use queue::Reach;
pub use rollout::{Gradual, Strategy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    checked::checked_text,
    names::{DataName, FunctionName},
    values::{Cpu, Cron, Day, HeaderName, HeaderValue, Memory, Method, RequestPath, RoutePath, Span},
    yaml::{Switch, TextOr},
};

pub const FILE_NAMES: [&str; 2] = ["function.yaml", "function.yml"];

pub fn is_manifest(file_name: &str) -> bool {
    FILE_NAMES.iter().any(|name| name.eq_ignore_ascii_case(file_name))
}

/// One function. Several `---` documents declare several functions over one folder.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[schemars(title = "function.yaml")]
pub struct Manifest {
    /// Default: the folder's name, made a DNS label. Required at the repo's root.
    pub name: Option<FunctionName>,
    /// A runtime from the platform's catalogue.
    pub runtime: Option<String>,
    /// A container image that serves HTTP, in place of `runtime`.
    pub image: Option<Image>,
    /// The port that `image` listens on.
    pub port: Option<std::num::NonZeroU16>,
    /// Default: the runtime's convention, or its only source file.
    pub entrypoint: Option<String>,
    pub source: SourceSpec,
    /// The build command. Default: build if the runtime's marker file is there; `false` never builds.
    pub build: Option<Switch<String>>,
    /// Variables for the build alone, such as `PIP_INDEX_URL` or `NPM_TOKEN`.
    pub build_env: BTreeMap<Variable, TextOr<SecretKey>>,
    /// Any text, such as a date. Changing it builds the function again, with the newest versions that are allowed.
    pub refresh: Option<String>,
    /// Default, when there is no other trigger: `GET /<name>`; `false` for none.
    pub http: Option<Switch<Vec<RouteSpec>>>,
    /// No public route: the target's own functions call it at `$PRIVATE_URL/<name>`.
    pub private: bool,
    /// One cron line, or a list.
    #[schemars(with = "Option<TextOr<Vec<Cron>>>")]
    pub schedule: Vec<Cron>,
    pub queues: Vec<Queue>,
    /// Gives the function its own Deployment with an autoscaler. Without it, the function runs in the warm pool.
    pub scale: Option<Scale>,
    pub resources: Resources,
    pub requests_per_pod: Option<std::num::NonZeroU16>,
    /// How long one call may take. Default: 60s.
    pub timeout: Option<Span>,
    pub env: BTreeMap<Variable, TextOr<SecretKey>>,
    /// Each is `secrets/<name>.yaml` in the repo, or a Secret that an admin made.
    pub secrets: Vec<DataName>,
    /// Each is `configs/<name>.yaml` in the repo.
    pub configs: Vec<DataName>,
    /// Calls that a new release must answer before it gets any traffic.
    pub checks: Vec<CheckSpec>,
    /// How traffic moves to a new release. Default: the plan's, or else `watched`.
    pub rollout: Option<Strategy>,
    /// Expire after this long with no change and no call.
    pub ttl: Option<Span>,
    /// Expire on this day, used or not.
    pub expires: Option<Day>,
    /// What differs in a stage, or in `preview`. Each key replaces the one above, but `env` is merged.
    pub stages: BTreeMap<String, Manifest>,
}

#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SourceSpec {
    /// The folder with the code, relative to this file and inside the repo.
    pub dir: Option<String>,
    /// Shared code, packed under its own folder name.
    pub include: Vec<String>,
    /// Files to leave out, in gitignore syntax.
    pub exclude: Vec<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct RouteSpec {
    /// The exact path to match, made of literal segments, `{name}` and `{name:pattern}`.
    pub path: Option<RoutePath>,
    /// Matches every path below this one.
    pub prefix: Option<RoutePath>,
    /// Pass the whole path to the function, prefix included.
    pub keep_prefix: bool,
    /// Default: GET.
    pub methods: Option<Vec<Method>>,
    pub cors: Option<Cors>,
}

/// One call of a new release, and the answer that it must give.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CheckSpec {
    /// A path that one of the function's routes matches, with any query. Default: its first route.
    pub path: Option<RequestPath>,
    /// Default: the route's first method, or POST for a function with no route.
    pub method: Option<Method>,
    pub headers: BTreeMap<HeaderName, HeaderValue>,
    pub body: Option<String>,
    /// Default: any below 400.
    pub status: Option<u16>,
    /// Text that the answer's body must have.
    pub contains: Option<String>,
    /// How long the answer may take. Default: the function's `timeout`.
    pub within: Option<Span>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cors {
    pub origins: Vec<Origin>,
    /// Request headers that browsers may send.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub credentials: bool,
}

/// A queue trigger. With `metadata` it uses a KEDA scaler, and without it Fission's own Kafka consumer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Queue {
    #[serde(rename = "type")]
    pub kind: QueueKind,
    pub topic: String,
    pub response_topic: Option<String>,
    pub error_topic: Option<String>,
    pub retries: Option<u16>,
    pub secret: Option<DataName>,
    pub metadata: Option<BTreeMap<String, String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum QueueKind {
    Kafka,
    AwsSqsQueue,
    AwsKinesisStream,
    GcpPubsub,
    Stan,
    Rabbitmq,
    Redis,
    NatsJetstream,
}

impl QueueKind {
    pub const ALL: [Self; 8] = [
        Self::Kafka,
        Self::AwsSqsQueue,
        Self::AwsKinesisStream,
        Self::GcpPubsub,
        Self::Stan,
        Self::Rabbitmq,
        Self::Redis,
        Self::NatsJetstream,
    ];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    /// Default: 0.
    #[serde(default)]
    pub min: u16,
    /// Default: `min`, and at least 1.
    pub max: Option<u16>,
}

impl Scale {
    pub fn max(self) -> u16 {
        self.max.unwrap_or(self.min.max(1))
    }
}

/// What each pod is given, and may not exceed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Cpu>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
}

impl Resources {
    /// The request of a container that asks for nothing.
    pub const DEFAULT_REQUEST: (Cpu, Memory) = (Cpu(10), Memory(64 << 20));

    /// What so many pods count as against a plan. None counts as less than the default memory.
    pub fn reserved_by(self, pods: u16) -> (Cpu, Memory) {
        let (cpu, memory) = Self::DEFAULT_REQUEST;
        let cpu = self.cpu.unwrap_or(cpu);
        let memory = self.memory.unwrap_or(memory).max(memory);
        (Cpu(cpu.0.saturating_mul(pods.into())), Memory(memory.0.saturating_mul(pods.into())))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretKey {
    pub secret: DataName,
    pub key: DataKey,
}

checked_text!(
    Variable,
    "a variable name",
    |text| {
        text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && text.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
    },
    "use letters, digits and `_`, and start with a letter",
    { "type": "string", "pattern": "^[A-Za-z_][A-Za-z0-9_]*$" }
);

checked_text!(
    /// A key of a secret or config, which becomes a file name.
    DataKey,
    "a key that can name a file",
    |text| {
        (1..=253).contains(&text.len())
            && text != "."
            && !text.starts_with("..")
            && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._".contains(&c))
    },
    "use letters, digits and `-._`",
    { "type": "string", "pattern": "^[-._A-Za-z0-9]+$" }
);

checked_text!(
    Image,
    "an image name",
    |text| (1..=512).contains(&text.len()) && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._/:@".contains(&c)),
    "write it as registry/name:tag",
    { "type": "string" }
);

checked_text!(
    Origin,
    "an origin",
    |text| text == "*" || url::Url::parse(text).is_ok_and(|url| url.origin().ascii_serialization() == text),
    "give `*`, or a scheme and host with no path, as in https://shop.example.com",
    { "type": "string" }
);
