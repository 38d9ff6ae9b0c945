//! What happened, in words.

use axum::Json;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Page, Paging, Query};
use crate::{
    server::{
        Refusal,
        auth::{Access, status_in},
    },
    store::{EventFilter, Stored},
};
use model::{
    names::{CommitId, FunctionName, ObjectName, TargetId},
    text::count,
};
use planner::{Cause, Event, Happening, Operation};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// Its place in the history.
    pub seq: i64,
    #[schemars(with = "String")]
    pub at: Timestamp,
    #[serde(rename = "slot")]
    pub target_id: TargetId,
    pub function: Option<FunctionName>,
    pub commit: Option<CommitId>,
    /// It was missed, and found at this time by comparing the ledger with the records.
    #[serde(default)]
    pub late: bool,
    #[serde(flatten)]
    pub description: Description,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Description {
    pub kind: EntryKind,
    /// One line, for people.
    pub message: String,
    pub release: Option<ObjectName>,
    pub cause: Option<Cause>,
    /// Who took a manual step.
    pub by: Option<String>,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum EntryKind {
    Deployed,
    Failed,
    Shifted,
    Degraded,
    Recovered,
    Invoked,
    Dev,
    Removed,
    Expired,
    Repaired,
    Guardrails,
    Terms,
    ForcePushed,
    Restored,
    Manual,
    CommitSucceeded,
    CommitFailed,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Filter {
    /// Only this function, which may have been removed since.
    pub function: Option<FunctionName>,
}

impl Description {
    pub fn of(what: &Happening) -> Self {
        let plain = |kind, message: String| Self { kind, message, release: None, cause: None, by: None, reason: None };
        let of_release =
            |kind, release: &ObjectName, message| Self { release: Some(release.clone()), ..plain(kind, message) };
        match what {
            Happening::Deployed { version, replaced, rollback, because, .. } => {
                let release = &version.release.name;
                let message = match replaced {
                    Some(replaced) if because.is_some() => {
                        format!("{release} serves again, as {replaced} failed its calls")
                    }
                    _ if *rollback => format!("{release} serves again"),
                    Some(replaced) if replaced == release => format!("changed the triggers of {release}"),
                    Some(replaced) => format!("{release} replaced {replaced}"),
                    None => format!("deployed {release}"),
                };
                Self { cause: because.as_deref().cloned(), ..of_release(EntryKind::Deployed, release, message) }
            }
            Happening::Failed { release, cause, .. } => Self {
                release: Some(release.clone()),
                cause: Some(cause.clone()),
                ..plain(EntryKind::Failed, format!("failed: {cause}"))
            },
            Happening::Shifted { release, share } => {
                of_release(EntryKind::Shifted, release, format!("{release} has {share} of the calls"))
            }
            Happening::Degraded { release, failures, calls } => {
                of_release(EntryKind::Degraded, release, format!("degraded: {failures} of {calls} calls failed"))
            }
            Happening::Recovered { release } => of_release(EntryKind::Recovered, release, "recovered".to_owned()),
            Happening::DevBegan { by } => {
                Self { by: Some(by.clone()), ..plain(EntryKind::Dev, format!("`dev` begun by {by}")) }
            }
            Happening::DevEnded { by } => {
                let message =
                    by.as_ref().map_or("`dev` ended by itself".to_owned(), |by| format!("`dev` ended by {by}"));
                Self { by: by.clone(), ..plain(EntryKind::Dev, message) }
            }
            Happening::Invoked { by, request } => {
                Self { by: Some(by.clone()), ..plain(EntryKind::Invoked, format!("invoked by {by}: {request}")) }
            }
            Happening::Restored => plain(EntryKind::Restored, "records restored from a backup".to_owned()),
            Happening::Removed { .. } => plain(EntryKind::Removed, "removed".to_owned()),
            Happening::Expired { rule } => {
                plain(EntryKind::Expired, rule.map_or("expired".to_owned(), |rule| format!("expired: {rule}")))
            }
            Happening::Terms { terms } => {
                plain(EntryKind::Terms, format!("plan applied: {}", planner::json::string(&terms["plan"])))
            }
            Happening::ForcePushed { replaced } => {
                plain(EntryKind::ForcePushed, format!("force-pushed over {}", replaced.short()))
            }
            Happening::Repaired(change) => plain(EntryKind::Repaired, change.as_repair()),
            Happening::Guardrails { changes } => {
                plain(EntryKind::Guardrails, format!("applied {}", count(changes.len(), "guardrail")))
            }
            Happening::Steered { step, manual } => Self {
                release: if let Operation::Rollback { release: Some(name), .. } = step {
                    (name != Operation::GIT).then(|| name.parse().ok()).flatten()
                } else {
                    None
                },
                by: Some(manual.by.clone()),
                reason: Some(manual.reason.clone()),
                ..plain(EntryKind::Manual, format!("{step} by {}: {}", manual.by, manual.reason))
            },
            Happening::Concluded(verdict) => {
                let kind = if verdict.is_success() { EntryKind::CommitSucceeded } else { EntryKind::CommitFailed };
                let cause = verdict.troubles.first().map(|trouble| trouble.cause.clone());
                Self { cause, ..plain(kind, format!("{} ({})", verdict.commit.summary, verdict.tally)) }
            }
        }
    }
}

impl From<Stored> for Entry {
    fn from(Stored { seq, event: Event { at, target_id, function, commit, what, origin, .. } }: Stored) -> Self {
        let late = origin.late.is_some();
        let mut description = Description::of(&what);
        if late {
            description.message.push_str(" (found late)");
        }
        Self { seq, at, target_id, function, commit, late, description }
    }
}

/// The history outlasts both functions and tenants, so a name is refused only if it has none.
pub(in crate::server) async fn page(access: &Access, filter: &Filter, paging: &Paging) -> Result<Page<Entry>, Refusal> {
    let limit = paging.limit()?;
    let before = paging.after()?;
    let which = filter.function.as_ref().map_or(EventFilter::All, EventFilter::Function);
    let events = access.events(which, before, limit + 1).await?;
    if events.is_empty() && before.is_none() {
        access.listed()?;
        let reports = access.services().reports.of_tenant(&access.tenant);
        if let Some((name, main)) = filter.function.as_ref().zip(reports.first())
            && reports.iter().all(|report| report.status(name).is_none())
        {
            status_in(main, name)?;
        }
    }
    Ok(Page::of(events.into_iter().map(Entry::from).collect(), limit, |entry| entry.seq.to_string()))
}

pub(super) async fn list(
    access: Access,
    Query(filter): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Entry>>, Refusal> {
    page(&access, &filter, &paging).await.map(Json)
}
