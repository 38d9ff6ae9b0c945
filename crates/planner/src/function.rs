//! Plans one function: the steps towards its intent, its next record, and what it needs kept.

use std::borrow::Cow;

use jiff::Timestamp;
use model::{names::FunctionName, values::Span};

use crate::{
    Cause, CauseKind, Event, Inputs, Record, RolloutProgress, State, Status, Wait,
    budget::Budget,
    deploy::Deployer,
    intent::{Intent, Keep, Resolved},
    needs::{Needs, Spare},
    status::{Blocked, Stop},
    steps::{Effects, Steps},
    transition::Transition,
};

/// Waits that have no deadline of their own are reported as failures after this long.
const PATIENCE: Span = Span::seconds(600);

pub(crate) struct FunctionPlan {
    pub effects: Effects,
    /// The next record, if it differs.
    pub record: Option<Record>,
    /// What the change to the record means.
    pub event: Option<Event>,
    /// `None` for a function that is removed.
    pub status: Option<Status>,
    pub needs: Needs,
    pub rollout: RolloutProgress,
    /// It has waited so long that the wait is reported as a failure.
    pub is_overdue: bool,
}

/// `gate` says whether the namespace is ready for new releases.
pub(crate) fn plan_function(
    name: &FunctionName,
    function: Resolved,
    inputs: &Inputs<'_>,
    gate: &Result<(), Stop>,
    budget: &mut Budget,
    now: Timestamp,
) -> FunctionPlan {
    let empty = Record::default();
    let before = function.record.as_deref().unwrap_or(&empty);
    let data = function.definition().map_or(&[][..], |definition| &definition.data);
    let mut transition = Transition {
        name,
        function: &function,
        before,
        next: Cow::Borrowed(before),
        deployer: Deployer { steps: Steps::new(inputs, now, Some(name.clone())), gate, budget, data },
        event: None,
        rollout: RolloutProgress::default(),
    };
    transition.run_timers();
    if !matches!(function.intent, Intent::Absent(_)) {
        transition.note_source();
    }
    let outcome = match &function.intent {
        Intent::Run(run) => Some(transition.plan_run(run)),
        Intent::Keep(Keep::Untouched) => None,
        Intent::Keep(_) => before.serving().map(|served| transition.deployer.maintain(served)),
        Intent::Absent(why) => transition.plan_absence(*why).map(Ok),
    };
    transition.end_rollout();
    transition.plan_watch();
    let outcome = match (outcome, &function.blocked) {
        (Some(Err(stop)), _) if function.run().is_some() => Some(Err(stop)),
        (_, Some(blocked)) => Some(Err(Stop::Block(blocked.clone()))),
        (outcome, None) => outcome,
    };

    let Transition { next, deployer: Deployer { mut steps, .. }, event, rollout, .. } = transition;
    let overdue = outcome.as_ref().and_then(|outcome| overdue(&mut steps, outcome.as_ref().err()?));
    let record = match next {
        Cow::Owned(next) if next != *before => Some(next),
        _ => None,
    };
    FunctionPlan {
        effects: steps.effects,
        record,
        event,
        needs: needs(&function, now),
        rollout,
        is_overdue: overdue.is_some(),
        status: overdue.map(Err).or(outcome).map(|outcome| status(function, outcome)),
    }
}

fn needs(function: &Resolved, now: Timestamp) -> Needs {
    let spare = match (&function.intent, function.serving()) {
        (Intent::Keep(Keep::Untouched), _) | (Intent::Keep(_), None) => Spare::Everything,
        (Intent::Run(_), None) => Spare::Triggers,
        _ => Spare::Nothing,
    };
    let (candidate, awaited) = (function.active_candidate(now).cloned(), function.awaited().cloned());
    Needs { record: function.record.clone(), candidate, awaited, spare }
}

/// Turns a long wait into a failure, so that a commit gets a final status even if Fission never answers.
fn overdue(steps: &mut Steps<'_>, stop: &Stop) -> Option<Stop> {
    let Stop::Wait(wait @ (Wait::Guardrails | Wait::Onboarding | Wait::Router | Wait::Consumer | Wait::Retry(_))) =
        stop
    else {
        return None;
    };
    if steps.is_before(PATIENCE.after(steps.inputs.unsettled_since.unwrap_or(steps.now))) {
        return None;
    }
    Some(Stop::fail(Cause {
        kind: CauseKind::Deadline,
        ..Cause::infrastructure(format!("after {PATIENCE}, still {wait}"))
    }))
}

fn status(function: Resolved, outcome: Result<State, Stop>) -> Status {
    let canary = function.record.as_ref().and_then(|record| record.rolling_out());
    let is_rolling_out = canary.zip(function.candidate()).is_some_and(|(canary, it)| canary.revision.id == it.id);
    let Resolved { intent, is_gone, outlook, declared, record, .. } = function;
    let status = Status {
        state: State::Starting,
        cause: None,
        is_leaving: is_gone,
        fails_commit: false,
        wait: None,
        approval: None,
        expiry: outlook.map(|outlook| outlook.expiry),
        declared,
        record,
    };
    match outcome {
        Ok(state) => {
            Status { state, wait: matches!(intent, Intent::Keep(Keep::AwaitingHeir)).then_some(Wait::Heir), ..status }
        }
        Err(Stop::Wait(wait @ (Wait::Upload | Wait::Builder | Wait::Build))) => {
            Status { state: State::Building, wait: Some(wait), ..status }
        }
        Err(Stop::Wait(wait)) if is_rolling_out => Status { state: State::RollingOut, wait: Some(wait), ..status },
        Err(Stop::Wait(wait)) => Status { wait: Some(wait), ..status },
        Err(Stop::Fail(fault)) => {
            Status { state: State::Failed, cause: Some(fault.cause), fails_commit: true, ..status }
        }
        Err(Stop::Block(Blocked { state, cause, approval, fails_commit })) => {
            Status { state, cause: Some(cause), approval, fails_commit, ..status }
        }
    }
}
