//! Why a release did not build or start, and what the one that serves prints.

use std::{collections::HashMap, sync::Arc};

use axum::Json;
use jiff::Timestamp;
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Query, status::Filter};
use crate::{
    cluster::object_path,
    fission::{LogCursor, Pods},
    server::{
        Refusal,
        auth::{Access, status_in},
    },
    store::{EventFilter, Stored},
    sync::Report,
    usage::Callee,
};
use model::{
    limits,
    names::{CommitId, FunctionName, ObjectName, TargetId},
    text::{printable, tail},
    values::Span,
};
use planner::{
    Candidate, Cause, Happening, Status,
    render::{Key, Kind},
};

/// How many pods, failures and builds one answer covers of each.
const MAX_SOURCES: usize = 20;
/// How far back in a function's history its latest failure is looked for.
const RECENT_EVENTS: u32 = 50;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Selection {
    /// The build logs of the releases that serve, in place of what they print.
    #[serde(default)]
    pub build: bool,
    /// The `next` of an earlier answer, for only the lines since.
    pub after: Option<LogCursor>,
    /// Only the lines from this time on: a length of time such as `10m`, or a time such as `2027-06-30T08:00:00Z`.
    pub since: Option<String>,
    /// Only this release, which may be one that is rolling out or has been replaced.
    pub release: Option<ObjectName>,
    /// Only the lines that have this text, in any letter case.
    pub grep: Option<String>,
}

impl Selection {
    fn start(&self) -> Result<Option<Timestamp>, Refusal> {
        let Some(text) = &self.since else { return Ok(None) };
        let ago =
            text.parse::<Span>().ok().map(|span| Timestamp::now().checked_sub(span.duration()).unwrap_or_default());
        let start = ago.or_else(|| text.parse().ok()).map(|start| Some(start.max(Timestamp::UNIX_EPOCH)));
        start.ok_or_else(|| {
            Refusal::bad_request("`since` is not a time")
                .hint("write a length such as 10m, or a time with its zone such as 2027-06-30T08:00:00Z")
        })
    }
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Logs {
    /// Of each function whose latest release did not build or start, and the builds that were asked for.
    pub releases: Vec<ReleaseLog>,
    /// From the pods of the releases that have traffic, oldest first. A pod's first lines are its start-up.
    pub lines: Vec<Line>,
    /// Pods and releases that were left out. Name a function to see them.
    pub omitted: usize,
    pub next: LogCursor,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseLog {
    pub function: FunctionName,
    pub release: ObjectName,
    /// Why it failed, if it did.
    pub failure: Option<String>,
    pub log: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub function: FunctionName,
    pub pod: String,
    pub text: String,
}

pub(super) async fn show(
    access: Access,
    Query(filter): Query<Filter>,
    Query(selection): Query<Selection>,
) -> Result<Json<Logs>, Refusal> {
    let report = access.report(filter.target_id(&access)?)?;
    let functions: Vec<_> = match &filter.function {
        Some(name) => vec![(name, status_in(&report, name)?)],
        None => report.states.iter().map(|(name, status)| (name, status)).collect(),
    };
    let mut logs = Logs::default();
    for (name, status) in &functions {
        let failure = status.record.as_ref().and_then(|record| record.failure());
        let failure = failure.filter(|it| selection.release.as_ref().is_none_or(|release| *release == it.release));
        if logs.releases.len() >= MAX_SOURCES {
            logs.omitted += usize::from(failure.is_some() || selection.build);
        } else if let Some(Candidate { release, cause, .. }) = failure {
            let log = access.failure_log(report.target.id, name, cause, None).await?;
            let function = FunctionName::clone(name);
            let release = release.clone();
            logs.releases.push(ReleaseLog { function, release, failure: Some(cause.to_string()), log });
        } else if selection.build {
            logs.releases.extend(build(&access, &report, name, status).await?);
        }
    }
    if !selection.build {
        read_pods(&access, &report, &functions, &selection, &mut logs).await?;
    }
    if !logs.releases.is_empty() || !logs.lines.is_empty() {
        let redactor = access.redactor(report.target.id).await?;
        let of_releases = logs.releases.iter_mut().flat_map(|it| it.failure.iter_mut().chain([&mut it.log]));
        let texts = of_releases.chain(logs.lines.iter_mut().map(|line| &mut line.text));
        let redact = |text: &mut String| *text = printable(tail(&redactor.redact(text), limits::LOG_BYTES));
        tokio::task::block_in_place(|| texts.for_each(redact));
    }
    // Searching comes after redaction, or a secret could be found out a letter at a time.
    if let Some(wanted) = selection.grep.map(|text| text.to_lowercase()) {
        logs.lines.retain(|line| line.text.to_lowercase().contains(&wanted));
        logs.releases.retain(|release| release.log.to_lowercase().contains(&wanted));
    }
    Ok(Json(logs))
}

impl Access {
    /// The log in which `cause` was found, still to be redacted. It is empty if there was none, or it has gone.
    pub(in crate::server) async fn failure_log(
        &self,
        target_id: TargetId,
        function: &FunctionName,
        cause: &Cause,
        commit: Option<&CommitId>,
    ) -> Result<String, Refusal> {
        let store = &self.services().store;
        // A commit can inherit a failure from an earlier one.
        for filter in commit.map(EventFilter::Commit).into_iter().chain([EventFilter::Function(function)]) {
            for Stored { event, .. } in self.events(filter, None, RECENT_EVENTS).await? {
                let is_it = matches!(&event.what, Happening::Failed { cause: its, .. } if its == cause);
                if is_it && event.target_id == target_id && event.function.as_ref() == Some(function) {
                    return Ok(store.log(event.id).await?.unwrap_or_default());
                }
            }
        }
        Ok(String::new())
    }
}

async fn build(
    access: &Access,
    report: &Report,
    function: &FunctionName,
    status: &Status,
) -> Result<Option<ReleaseLog>, Refusal> {
    let Some(version) = status.serving().map(|served| &served.revision) else { return Ok(None) };
    let Some(package) = version.package().filter(|package| package.artifact.build.is_some()) else { return Ok(None) };
    // A Package that was packed with its dependencies has no log of its own.
    for name in package.names() {
        let key = Key::new(Kind::Package, &report.target.namespace, name.as_str());
        let built = access.services().writer.api.find::<BuiltPackage>(&object_path(&key)).await?;
        if let Some(log) = built.map(|package| package.status.buildlog).filter(|log| !log.is_empty()) {
            return Ok(Some(ReleaseLog {
                function: function.clone(),
                release: version.release.name.clone(),
                failure: None,
                log,
            }));
        }
    }
    Ok(None)
}

async fn read_pods(
    access: &Access,
    report: &Report,
    functions: &[(&FunctionName, &Status)],
    selection: &Selection,
    logs: &mut Logs,
) -> Result<(), Refusal> {
    let writer = &access.services().writer;
    let namespace = &report.target.namespace;
    let (after, start) = (&selection.after.clone().unwrap_or_default(), selection.start()?);
    let inventory = writer.cache.inventory();
    let mut by_uid = HashMap::<Arc<str>, _>::new();
    for (name, status) in functions {
        let with_traffic =
            status.serving().map(|it| &it.revision).into_iter().chain(status.canary().map(|it| &it.revision));
        let releases = match &selection.release {
            Some(release) => vec![release],
            None => with_traffic.map(|revision| &revision.release.name).collect(),
        };
        let found =
            releases.into_iter().filter_map(|it| inventory.get(&Key::new(Kind::Function, namespace, it.as_str())));
        // Previews share a namespace, so the Function must also be this target's.
        let own = Callee { tenant: access.tenant.clone(), target_id: report.target.id, function: (*name).clone() };
        by_uid.extend(found.filter(|live| Callee::of(live).as_ref() == Some(&own)).map(|it| (it.uid.clone(), *name)));
    }
    if let Some(release) = selection.release.as_ref().filter(|_| by_uid.is_empty() && logs.releases.is_empty()) {
        let hint = "a release's logs go with its pods; `errors` keeps its tracebacks";
        return Err(Refusal::not_found(format!("`{release}` is not running")).hint(hint));
    }
    let pods = Pods { api: &writer.api.express(), namespace };
    let all = pods.list("functionUid").await?;
    let mut reads = Vec::new();
    for pod in &all {
        let Some(function) = pod.labels().get("functionUid").and_then(|uid| by_uid.get(uid.as_str())) else { continue };
        let name = pod.metadata.name.as_deref().unwrap_or_default();
        reads.push(async move {
            pods.lines(pod, after.0.get(name).copied().or(start)).await.map(|it| (*function, name, it))
        });
    }
    logs.omitted += reads.len().saturating_sub(MAX_SOURCES);
    reads.truncate(MAX_SOURCES);
    for (function, pod, lines) in futures::future::try_join_all(reads).await? {
        let last = lines.iter().map(|(at, _)| at).chain(after.0.get(pod)).max();
        logs.next.0.extend(last.map(|at| (pod.to_owned(), *at)));
        logs.lines.extend(lines.into_iter().map(|(at, text)| Line {
            at,
            function: function.clone(),
            pod: pod.into(),
            text,
        }));
    }
    logs.lines.sort_by_key(|line| line.at);
    Ok(())
}

/// The part of a Fission Package that holds its build log.
#[derive(Deserialize)]
struct BuiltPackage {
    #[serde(default)]
    status: PackageStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PackageStatus {
    buildlog: String,
}
