//! `platform.yaml` as it is written. Doc comments here become the JSON Schema's descriptions.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Allow, Gateway, Ingress, NetworkSettings, RuntimeSpec, StageSpec};
use crate::{
    checked::checked_text,
    manifest::{QueueKind, Strategy},
    names::{
        ChannelName, ClusterName, ForgeName, Namespace, ObjectName, PlanName, RepoPath, RuntimeName, StageName,
        TenantName,
    },
    values::{Cpu, Cron, Host, Memory, RoutePath, Span, Windows},
    yaml::TextOr,
};

/// The tenants, and what they may use.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(title = "platform.yaml")]
pub struct PlatformSpec {
    /// Where statuses link to.
    #[schemars(with = "Option<String>")]
    pub public_url: Option<Url>,
    /// Where functions answer.
    #[schemars(with = "Option<String>")]
    pub router_url: Option<Url>,
    /// How often each repo is asked for news. Default: 60s.
    pub poll: Option<Span>,
    /// How often the routers' call counters are read. Default: 30s.
    pub scrape: Option<Span>,
    #[serde(default)]
    pub reaper: Reaper,
    pub ledger: Option<Ledger>,
    #[serde(default)]
    pub fission: FissionSettings,
    #[serde(default)]
    pub network: NetworkSettings,
    /// Keys for repos that are reached over SSH.
    pub ssh: Option<Ssh>,
    /// A repo under a forge's URL uses that forge and its token.
    #[serde(default)]
    pub forges: BTreeMap<ForgeName, Forge>,
    /// The channels that notifications can go to.
    #[serde(default)]
    pub notifications: BTreeMap<ChannelName, Channel>,
    /// The admins' channels, which hear of every tenant and of a broken platform file.
    #[serde(default)]
    pub notify: Vec<ChannelName>,
    /// Adds to or overrides the built-in catalogue.
    #[serde(default)]
    pub runtimes: BTreeMap<RuntimeName, RuntimeSpec>,
    /// `default` is built in, and can be overridden.
    #[serde(default)]
    pub plans: BTreeMap<PlanName, Plan>,
    pub tenants: BTreeMap<TenantName, TenantSpec>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reaper {
    /// When stale functions are expired.
    pub schedule: Cron,
    /// What a `ttl` counts from.
    pub idle: Idle,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Idle {
    /// The last change or call, whichever was later.
    Calls,
    /// The last change alone.
    Deploy,
}

impl Default for Reaper {
    fn default() -> Self {
        Self { schedule: Cron::nightly(), idle: Idle::Calls }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ledger {
    /// The ledger is pushed here.
    pub repo: super::RepoUrl,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct FissionSettings {
    /// Where Fission is installed. Default: wherever its executor is found.
    pub namespace: Option<Namespace>,
    /// Add tenants' namespaces to Fission. With `false`, a tenant is held until the admin has done so.
    pub manage_namespaces: bool,
}

impl Default for FissionSettings {
    fn default() -> Self {
        Self { namespace: None, manage_namespaces: true }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Ssh {
    /// A private key with no passphrase.
    pub key_file: PathBuf,
    /// The servers' keys, as `ssh-keyscan` prints them. Any other server is refused.
    pub known_hosts_file: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Forge {
    pub kind: ForgeKind,
    #[schemars(with = "String")]
    pub url: Url,
    /// Default: where this kind of forge keeps its API.
    #[schemars(with = "Option<String>")]
    pub api_url: Option<Url>,
    pub token_file: Option<PathBuf>,
    pub webhook_secret_file: Option<PathBuf>,
    /// A GitHub App, in place of `tokenFile`.
    pub app: Option<GithubApp>,
    /// What statuses and comments go by, to tell two installations apart. Default: fission-gitops.
    pub status_name: Option<ForgeName>,
}

impl Forge {
    /// Without any, its API is not used: there are no statuses and no previews.
    pub fn has_credentials(&self) -> bool {
        self.token_file.is_some() || self.app.is_some()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ForgeKind {
    Github,
    Gitlab,
    #[serde(alias = "forgejo")]
    Gitea,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GithubApp {
    pub id: u64,
    pub private_key_file: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Channel {
    pub kind: ChannelKind,
    /// A file with the address to post to, which is a secret.
    pub url_file: PathBuf,
    /// For the kind `webhook`, which needs it: a file with the key that signs each message.
    pub secret_file: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChannelKind {
    Slack,
    Teams,
    Discord,
    /// Signed CloudEvents.
    Webhook,
}

/// What a tenant may use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Plan {
    pub cpu: Cpu,
    pub memory: Memory,
    pub functions: u16,
    /// Each different runtime, `env` or pooled `resources` needs one.
    pub environments: u16,
    /// Warm pods in each environment.
    pub pool_size: std::num::NonZeroU16,
    pub egress: Egress,
    /// A RuntimeClass, such as gVisor or Kata, for function and builder pods.
    pub runtime_class: Option<ObjectName>,
    /// The `ttl` of functions that set none.
    pub ttl: Option<Span>,
    /// The longest `ttl` that a function may set.
    pub max_ttl: Option<Span>,
    pub previews: Previews,
    /// The queues that functions may listen to. Default: none.
    pub queues: Vec<QueueRule>,
    /// The `rollout` of functions that set none. Default: watched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Strategy>,
    /// When production may be deployed. Default: always.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub windows: Option<Windows>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            cpu: Cpu(4000),
            memory: Memory(8 << 30),
            functions: 2000,
            environments: 20,
            pool_size: std::num::NonZeroU16::MIN,
            egress: Egress::Internet,
            runtime_class: None,
            ttl: None,
            max_ttl: None,
            previews: Previews::default(),
            queues: Vec::new(),
            rollout: None,
            windows: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Egress {
    /// Only Fission, DNS and the tenant's `allow`.
    None,
    /// Also every public address.
    Internet,
    /// Anything, the cluster and private networks included.
    All,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Previews {
    /// At one time. 0 turns previews off.
    pub max: u16,
    /// A preview is removed after this long without a push.
    pub ttl: Span,
}

impl Default for Previews {
    fn default() -> Self {
        Self { max: 5, ttl: Span::days(7) }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueRule {
    #[serde(rename = "type")]
    pub kind: QueueKind,
    /// `{tenant}` stands for the tenant's name, and a final `*` for any ending.
    pub topics: Vec<String>,
    /// The addresses that a KEDA scaler's `metadata` may name, written the same way.
    #[serde(default)]
    pub brokers: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TenantSpec {
    /// An HTTPS or SSH URL, or a local path.
    pub repo: super::RepoUrl,
    /// Default: main.
    pub branch: Option<Branch>,
    /// The folder to look in.
    pub path: Option<RepoPath>,
    pub plan: Option<PlanName>,
    /// Default: `fn-<tenant>`. Naming a namespace that exists is consent to adopt it.
    pub namespace: Option<Namespace>,
    /// Default: `/<tenant>`, or none with `host`.
    pub prefix: Option<RoutePath>,
    /// A host name that is this tenant's alone.
    pub host: Option<Host>,
    pub ingress: Option<Ingress>,
    pub gateway: Option<Gateway>,
    /// Namespaces and addresses that functions may reach.
    #[serde(default)]
    pub allow: Vec<Allow>,
    /// A Secret that the admin keeps in the tenant's namespace, for the images of container functions.
    pub pull_secret: Option<ObjectName>,
    /// SSH public keys. If there are any, a commit that none of them signed is held.
    #[serde(default)]
    pub signing_keys: Vec<super::SigningKey>,
    /// Whether its commits get statuses on its forge. Default: true.
    pub statuses: Option<bool>,
    /// The channels, from `notifications`, that hear of its troubles.
    #[serde(default)]
    pub notify: Vec<ChannelName>,
    #[serde(default)]
    pub stages: BTreeMap<StageName, Option<StageSpec>>,
    /// Production takes only code that has been live in this stage.
    pub require_stage: Option<StageName>,
    /// When production may be deployed. Default: as its plan says.
    pub windows: Option<Windows>,
    /// One cluster, or a list. Only `serve --cluster` with one of these names takes the tenant.
    #[serde(default)]
    #[schemars(with = "Option<TextOr<Vec<ClusterName>>>")]
    pub cluster: Vec<ClusterName>,
}

checked_text!(
    Branch,
    "a branch name",
    |text| gix_validate::reference::name(format!("refs/heads/{text}").as_str().into()).is_ok(),
    "give a name that git accepts",
    { "type": "string" }
);

impl Default for Branch {
    fn default() -> Self {
        Self("main".to_owned().into())
    }
}
