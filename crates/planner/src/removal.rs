//! Keeps a function that git no longer declares, for as long as that may be a mistake.

use std::collections::HashSet;

use model::{digest::Digest, source::Source, text::count};

use crate::{
    Cause, CauseKind, Inputs, Served, Snapshot, State,
    intent::{Intent, Intents, Keep, Resolved},
    policy,
    status::Blocked,
};

/// Removing more than this many functions, when they are also over half, needs an approval.
const FREE_DELETIONS: usize = 5;

/// A function with no record and no manifest is known only by its objects.
fn is_deployed(function: &Resolved) -> bool {
    match &function.record {
        Some(record) => record.serving().is_some(),
        None => function.declared.is_none(),
    }
}

/// A function whose folder has become a submodule, say, cannot be read. That is not the same as removed.
pub(crate) fn keep_hidden(intents: &mut Intents, source: &Source) {
    for function in intents.functions.values_mut().filter(|function| function.is_removed()) {
        if let Some(problem) = function.serving().and_then(|served| source.hides(&served.revision.file)) {
            function.block(Blocked::invalid(Cause::from(&problem)));
        }
    }
}

pub(crate) fn hold_mass_deletion(intents: &mut Intents, snapshot: &Snapshot, inputs: &Inputs<'_>) {
    let deployed = || intents.functions.iter().filter(|(_, function)| is_deployed(function));
    // While the repo or a manifest cannot be read, nothing is removed, but what git lacks still holds new functions.
    let is_missing = |it: &Resolved| it.declared.is_none() && it.blocked.is_none();
    let doomed: Vec<_> = deployed().filter(|(_, function)| is_missing(function)).map(|(name, _)| name).collect();
    let (removed, total) = (doomed.len(), deployed().count());
    // Replacing an only function with another is a rename.
    let is_everything = removed == total && (removed > 1 || snapshot.source.functions.is_empty());
    let is_most = removed > FREE_DELETIONS && 2 * removed > total;
    let is_exempt = snapshot.commit.confirms_deletion || inputs.renderer.target.is_temporary;
    if removed == 0 || !(is_everything || is_most) || is_exempt {
        return;
    }
    // The hold is for exactly these functions, so approving it cannot let a later commit remove more.
    let hold = Digest::of(&("delete", &doomed));
    intents.holds.insert(hold);
    if inputs.records.head.approvals.contains(&hold) {
        return;
    }
    let cause = Cause::new(
        CauseKind::Deletion,
        format!("this would remove {removed} of {}", count(total, "function")),
        "to go ahead, push a commit with the trailer `Confirm-Delete: yes`, or run `fission-gitops approve`",
    );
    // New functions wait too. Once deployed they would count towards the total, and so end the hold.
    let is_concerned = |it: &&mut Resolved| if is_deployed(it) { it.is_removed() } else { it.candidate().is_some() };
    let approval = intents.functions.values().any(Resolved::is_removed).then_some(hold);
    for function in intents.functions.values_mut().filter(is_concerned) {
        function.block(Blocked::held(cause.clone(), approval));
    }
}

/// Nothing is removed while another manifest could be the same function, renamed or merged into another.
pub(crate) fn await_heirs(intents: &mut Intents) {
    let may_be_heir = |function: &Resolved| {
        let Some(declared) = &function.declared else { return false };
        // Waiting for a function that lacks quota would keep the quota from ever being freed.
        let failure = function.record.as_ref().and_then(|record| record.failure());
        let lacks_quota = failure.is_some_and(|failure| failure.cause.kind == CauseKind::Quota);
        let is_refused = function.blocked.as_ref().is_some_and(|blocked| blocked.state == State::Invalid);
        let is_new = !is_deployed(function) && (is_refused || (function.candidate().is_some() && !lacks_quota));
        declared.definition.is_none() || is_new
    };
    if !intents.functions.values().any(Resolved::is_removed) {
        return;
    }
    let has_unknown_heir = intents.functions.values().any(may_be_heir);
    let awaited = intents.functions.values().filter_map(Resolved::awaited);
    let awaited_routes: HashSet<_> = awaited.flat_map(|revision| policy::claims(revision)).collect();
    for function in intents.functions.values_mut().filter(|it| it.is_removed() && is_deployed(it)) {
        let has_heir = |served: &Served| policy::claims(&served.revision).any(|it| awaited_routes.contains(&it));
        if has_unknown_heir || function.serving().is_some_and(has_heir) {
            function.intent = Intent::Keep(Keep::AwaitingHeir);
        }
    }
}
