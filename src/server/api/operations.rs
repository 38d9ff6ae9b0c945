//! The operations. Each is a write to the records, so any replica can do it, and git is not needed.

use axum::Json;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Body, history::Description};
use crate::server::{
    Refusal,
    auth::{Access, status_in},
};
use model::{
    names::{FunctionName, PreviewId, StageName},
    release::is_default,
    values::Span,
};
use planner::{
    Event,
    operation::{Operation, Request},
};

/// Unknown keys are refused: a misspelt `function` would otherwise act on the whole tenant.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// Why. It is recorded with the name of the token.
    pub reason: String,
    /// Only this function.
    pub function: Option<FunctionName>,
    /// This stage, in place of production.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<StageName>,
    /// The preview of this pull request or run of `dev`, in place of production.
    pub preview: Option<PreviewId>,
    /// For `rollback` alone: a release, the commit that deployed it, or `git` to end the rollback. The default is the one before.
    pub to: Option<String>,
    /// For `rollback` alone: keep today's secrets and configs, in place of those that the release had.
    #[serde(default, rename = "currentSecrets", skip_serializing_if = "is_default")]
    pub current_secrets: bool,
    /// For `approve` alone, which needs it: the id of a hold from the status, or several with commas between them.
    pub hold: Option<String>,
    /// For `suspend` alone: a length of time such as `2h`, or a time such as `2027-06-30T08:00:00Z`.
    pub until: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Control {
    Rollback,
    Suspend,
    Resume,
    Approve,
    Retry,
    Revive,
    Promote,
    Abort,
}

/// An operation that was recorded; `status` shows how it goes. There is none if what was asked for is already so.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Taken {
    pub function: Option<FunctionName>,
    #[serde(flatten)]
    pub told: Description,
}

fn end_time(text: &str, now: Timestamp) -> Result<Timestamp, Refusal> {
    match text.parse::<Span>().map(|span| span.after(now)).or_else(|_| text.parse()) {
        Ok(until) if until > now => Ok(until),
        Ok(_) => Err(Refusal::bad_request("`until` is in the past")),
        Err(_) => Err(Refusal::bad_request("`until` is not a time")
            .hint("write a length such as 2h, or a time with its zone such as 2027-06-30T08:00:00Z")),
    }
}

pub(in crate::server) async fn take(access: &Access, control: Control, step: Step) -> Result<Vec<Taken>, Refusal> {
    let (services, target_id) = (access.services(), access.target(step.stage, step.preview)?);
    let (report, manual) = (access.report(target_id)?, access.caller.manual(&step.reason)?);
    step.function.as_ref().map(|function| status_in(&report, function)).transpose()?;
    let operation = match (control, step.to, step.current_secrets, step.until, step.hold) {
        (Control::Rollback, release, current_secrets, None, None) => {
            Operation::Rollback { release, current_secrets, restored: Vec::new() }
        }
        (Control::Suspend, None, false, until, None) => {
            Operation::Suspend { until: until.map(|it| end_time(&it, manual.at)).transpose()? }
        }
        (Control::Approve, None, false, None, holds) => {
            let ids = holds.iter().flat_map(|it| it.split(',')).map(|id| id.trim().to_lowercase()).collect();
            Operation::Approve { ids, hold: String::new() }
        }
        (Control::Resume, None, false, None, None) => Operation::Resume,
        (Control::Retry, None, false, None, None) => Operation::Retry,
        (Control::Revive, None, false, None, None) => Operation::Revive,
        (Control::Promote, None, false, None, None) => Operation::Promote,
        (Control::Abort, None, false, None, None) => Operation::Abort,
        _ => {
            let rule = "`to` and `currentSecrets` are for a rollback, `until` for a suspension, `hold` for an approval";
            return Err(Refusal::bad_request(rule));
        }
    };
    // Production's own suspension is read from its records, which are newer than its report.
    let production = services.reports.main(&access.tenant).filter(|main| main.target.id != target_id);
    let concerns = |name| step.function.as_ref().is_none_or(|function| function == name);
    let production_suspension = production.as_deref().and_then(|report| {
        let states = report.states.iter().filter(|(name, _)| concerns(name));
        let of_functions = states.filter_map(|(_, status)| status.record.as_ref()?.suspension.as_ref());
        of_functions.chain(&report.suspension).find(|it| it.locked && it.holds_at(manual.at)).cloned()
    });
    let capabilities = services.capabilities.get();
    let request = Request {
        operation: &operation,
        function: step.function.as_ref(),
        manual: &manual,
        is_admin: access.caller.is_admin(),
        target: &report.target,
        capabilities: &capabilities,
        states: &report.states,
        blocked: report.blocked.as_ref(),
        production_suspension: &production_suspension,
    };
    let decide = |records: &_| {
        let decision = request.decide(records)?;
        let event = |(function, step)| Event::steered(&access.tenant, target_id, function, step, &manual);
        Ok::<_, Refusal>((decision.changes, decision.done.into_iter().map(event).collect()))
    };
    let events = services.operations.apply(&access.tenant, target_id, decide).await?;
    let taken = events
        .iter()
        .map(|event| Taken { function: event.function.clone(), told: Description::of(&event.what) })
        .collect();
    Ok(taken)
}

macro_rules! handlers {
    ($($name:ident $control:ident,)*) => {$(
        pub(super) async fn $name(access: Access, Body(step): Body<Step>) -> Result<Json<Vec<Taken>>, Refusal> {
            to_the_end(async move { take(&access, Control::$control, step).await }).await.map(Json)
        }
    )*};
}

handlers! {
    rollback Rollback, suspend Suspend, resume Resume, approve Approve, retry Retry, revive Revive,
    promote Promote, abort Abort,
}

/// A request's future is dropped when its client hangs up, which must not leave a step taken but unrecorded.
pub(in crate::server) async fn to_the_end<T: Send + 'static>(
    step: impl Future<Output = Result<T, Refusal>> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::spawn(step).await.map_err(|error| Refusal::unavailable("the server", &error))?
}
