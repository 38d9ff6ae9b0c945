//! The manual steps. Each is a write to the records, so any replica can take it, and git is not needed.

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
    names::{FunctionName, TargetId},
    values::Span,
};
use planner::{
    Event,
    operation::{Operation, Steering},
};

/// Unknown keys are refused: a misspelt `function` would otherwise steer the whole tenant.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// Why. It is recorded with the name of the token.
    pub reason: String,
    /// Only this function.
    pub function: Option<FunctionName>,
    /// The preview of this pull request, in place of production.
    pub preview: Option<u32>,
    /// For `rollback` alone: a release, or the commit that deployed it. The default is the one before.
    pub to: Option<String>,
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
}

/// A step that was recorded. The loop acts on it at once, and `status` shows how that goes.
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
    let (services, target_id) = (access.services(), step.preview.map_or(TargetId::PRODUCTION, TargetId::preview));
    let (report, manual) = (access.report(target_id)?, access.caller.manual(&step.reason)?);
    step.function.as_ref().map(|function| status_in(&report, function)).transpose()?;
    let order = match (control, step.to, step.until) {
        (Control::Rollback, to, None) => Operation::Rollback { to },
        (Control::Suspend, None, until) => {
            Operation::Suspend { until: until.map(|it| end_time(&it, manual.at)).transpose()? }
        }
        (Control::Resume, None, None) => Operation::Resume,
        (Control::Approve, None, None) => Operation::Approve,
        (Control::Retry, None, None) => Operation::Retry,
        (Control::Revive, None, None) => Operation::Revive,
        _ => return Err(Refusal::bad_request("`to` is for a rollback alone, and `until` for a suspension")),
    };
    let steering = Steering {
        order: &order,
        function: step.function.as_ref(),
        manual: &manual,
        is_admin: access.caller.is_admin(),
        states: &report.states,
        blocked: report.blocked.as_ref(),
    };
    let decide = |records: &_| {
        let steered = steering.decide(records)?;
        let event = |(function, step)| Event::steered(&access.tenant, target_id, function, step, &manual);
        Ok::<_, Refusal>((steered.changes, steered.steps.into_iter().map(event).collect()))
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

handlers! { rollback Rollback, suspend Suspend, resume Resume, approve Approve, retry Retry, revive Revive, }

/// A request's future is dropped when its client hangs up, which must not leave a step taken but unrecorded.
pub(in crate::server) async fn to_the_end<T: Send + 'static>(
    step: impl Future<Output = Result<T, Refusal>> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::spawn(step).await.map_err(|error| Refusal::unavailable("the server", &error))?
}
