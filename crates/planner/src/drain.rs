//! Makes sure that a release which loses a trigger gets the time to finish its calls.
//!
//! The release that is recorded as serving gets that time when its record changes. Others can have triggers too, such
//! as a candidate that a newer commit overtakes while the router is still admitting it.

use jiff::Timestamp;
use model::{names::ObjectName, values::Span};
use serde::Deserialize;

use crate::{
    Changes, Inputs, Observed, Record, Step,
    api::{FunctionSpec, TriggerSpec},
};

/// How long the step that moves the trigger may take after the drain has been recorded.
const TIME_TO_MOVE_SECONDS: u32 = 15;

/// The drains that have to be recorded before `steps` may be carried out.
pub(crate) fn missing(steps: &[Step], inputs: &Inputs<'_>, now: Timestamp) -> Changes {
    let mut changes = Changes::default();
    if !inputs.is_running() {
        return changes;
    }
    let owner = Some(inputs.renderer.owner());
    for step in steps {
        let callees = step.action.live().into_iter().flat_map(|trigger| trigger.callees());
        let callees = callees.filter_map(|key| inputs.inventory.get(&key));
        for callee in callees.filter(|it| it.is_ours && it.owner == owner && !it.terminating) {
            let (Some(name), Ok(release)) = (&callee.function, callee.key.name.parse::<ObjectName>()) else { continue };
            let record = changes.functions.get(name).and_then(Option::as_ref).or(inputs.records.functions.get(name));
            let is_serving = record.and_then(|it| it.serving()).is_some_and(|it| it.revision.release.name == release);
            if is_serving || keeps_calling(step, callee) {
                continue;
            }
            let longest_call = timeout_seconds(callee);
            let drained = record.and_then(|record| record.draining.get(&release));
            if drained.is_none_or(|drained| *drained < Span::seconds(longest_call).after(now)) {
                let mut record = record.map(|record| Record::clone(record)).unwrap_or_default();
                let until = Span::seconds(longest_call.saturating_add(TIME_TO_MOVE_SECONDS)).after(now);
                record.draining.insert(release, until);
                changes.set(name.clone(), record);
            }
        }
    }
    changes
}

fn keeps_calling(step: &Step, function: &Observed) -> bool {
    let written = step.action.object().map(|trigger| trigger.spec::<TriggerSpec>());
    written.is_some_and(|spec| spec.functionref.functions().any(|name| *name == *function.key.name))
}

fn timeout_seconds(function: &Observed) -> u32 {
    FunctionSpec::deserialize(&function.owned_fields()["spec"]).unwrap_or_default().function_timeout
}
