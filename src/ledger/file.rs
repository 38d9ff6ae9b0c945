//! The ledger's files. A value that a tenant set for a variable, a secret or a config is never in one.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::credit::Credit;
use model::{
    names::{CommitId, DataName, FunctionName, ObjectName, RepoPath, TargetId, TenantName},
    release::{DataKind, Matching, Revision, Route, is_default},
};
use planner::{Event, Provenance};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct File {
    /// In a function's file, while it serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serving: Option<Serving>,
    /// In the file of a tenant's guardrails: what the platform file grants it.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub terms: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terms_since: Option<Timestamp>,
    /// So that every commit changes a file, and shows in the log of a path.
    pub last: Note,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Note {
    pub at: Timestamp,
    pub what: String,
    #[serde(skip_serializing_if = "is_default")]
    pub details: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Serving {
    pub release: ObjectName,
    pub commit: Option<CommitId>,
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// It was found by comparing the ledger with the records, so who put it there is not known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub late: bool,
    #[serde(flatten)]
    pub credit: Credit,
    pub file: RepoPath,
    pub image: String,
    /// Given for a tenant with stages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<Provenance>,
    /// As `GET /acme/hello`, one for each method. A prefix ends in `/*`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub routes: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedules: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub topics: Vec<String>,
    /// The names of the secrets that it reads.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: Vec<DataName>,
}

impl Serving {
    pub(super) fn new(event: &Event, revision: &Revision, prefix: &str, credit: Credit) -> Self {
        let lines = |route: &Route| {
            let path = route.path.as_str();
            let ending = if route.matching == Matching::Exact { "" } else { "/*" };
            let path = if path == "/" || !ending.is_empty() { path.trim_end_matches('/') } else { path };
            route.methods.iter().map(|method| format!("{method} {prefix}{path}{ending}")).collect::<Vec<_>>()
        };
        Self {
            release: revision.release.name.clone(),
            commit: event.commit.clone(),
            since: event.happened_at(),
            late: event.origin.late.is_some(),
            credit,
            file: revision.file.clone(),
            image: revision.pod().image.clone(),
            archive: None,
            routes: revision.triggers.routes.iter().flat_map(lines).collect(),
            schedules: revision.triggers.schedules.iter().map(ToString::to_string).collect(),
            topics: revision.triggers.queues.iter().map(|queue| queue.topic.to_string()).collect(),
            secrets: revision.data_names(DataKind::Secret).into_iter().collect(),
        }
    }
}

pub(super) fn function_path(tenant: &TenantName, target_id: TargetId, function: &FunctionName) -> String {
    match target_id.variant() {
        None => format!("{tenant}/functions/{function}.yaml"),
        Some(_) => format!("{tenant}/{target_id}/{function}.yaml"),
    }
}

/// The reverse of [`function_path`], for the part below the tenant's folder.
pub(super) fn function_at(path: &str) -> Option<(TargetId, FunctionName)> {
    let (folder, name) = path.strip_suffix(".yaml")?.split_once('/')?;
    Some((if folder == "functions" { TargetId::PRODUCTION } else { folder.parse().ok()? }, name.parse().ok()?))
}
