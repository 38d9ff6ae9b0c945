//! Second thoughts about functions that git no longer declares.

use super::{Absent, Cause, CauseKind, Inputs, Intent, Intents, Keep, Resolved, Snapshot, State};
use model::{digest::Digest, source::Source, text::count};

/// Removing more than this many functions, when they are also over half, needs a second word.
const FREE_DELETIONS: usize = 5;

fn is_removed(function: &Resolved) -> bool {
    matches!(function.intent, Intent::Absent(Absent::Removed))
}

fn is_deployed(function: &Resolved) -> bool {
    match &function.record {
        Some(record) => record.serving.is_some(),
        None => function.declared.is_none(),
    }
}

/// A function whose folder has become a submodule, say, cannot be read. That is not the same as removed.
pub fn keep_hidden(intents: &mut Intents, source: &Source) {
    for function in intents.functions.values_mut().filter(|function| is_removed(function)) {
        let served = function.record.as_ref().and_then(|record| record.serving.as_ref());
        if let Some(problem) = served.and_then(|served| source.hides(&served.version.file)) {
            function.intent = Intent::invalid(Cause::from(&problem));
        }
    }
}

pub fn hold_mass_deletion(intents: &mut Intents, snapshot: &Snapshot, observed: &Inputs<'_>) {
    let deployed = || intents.functions.iter().filter(|(_, function)| is_deployed(function));
    let doomed: Vec<_> = deployed().filter(|(_, function)| is_removed(function)).map(|(name, _)| name).collect();
    let (removed, total) = (doomed.len(), deployed().count());
    // Replacing an only function with another is a rename.
    let is_everything = removed == total && (removed > 1 || snapshot.source.functions.is_empty());
    let is_most = removed > FREE_DELETIONS && 2 * removed > total;
    let is_preview = observed.renderer.target.is_temporary;
    if removed == 0 || !(is_everything || is_most) || snapshot.commit.confirms_deletion || is_preview {
        return;
    }
    let subject = Digest::of(&("delete", &doomed));
    intents.approvals.insert(subject);
    if observed.records.head.approvals.contains(&subject) {
        return;
    }
    let cause = Cause::new(
        CauseKind::Deletion,
        format!("this would remove {removed} of {}", count(total, "function")),
        "to go ahead, push a commit with the trailer `Confirm-Delete: yes`, or run `fission-gitops approve`",
    );
    // New functions wait too. Once deployed they would count towards the total, and so end the hold.
    let is_concerned = |it: &&mut Resolved| if is_deployed(it) { is_removed(it) } else { it.candidate().is_some() };
    for function in intents.functions.values_mut().filter(is_concerned) {
        function.intent = Intent::Keep(Keep::Blocked(State::Held, Box::new(cause.clone()), Some(subject)));
    }
}

/// Nothing is removed while another manifest could be the same function, renamed or merged into another.
pub fn await_heirs(intents: &mut Intents) {
    let may_be_heir = |function: &Resolved| {
        let Some(declared) = &function.declared else { return false };
        // Waiting for a function that lacks room would keep the room from ever being freed.
        let failure = function.record.as_ref().and_then(|record| record.failure.as_ref());
        let lacks_room = failure.is_some_and(|failure| failure.cause.kind == CauseKind::Quota);
        let is_refused = matches!(function.intent, Intent::Keep(Keep::Blocked(State::Invalid, ..)));
        let is_new = !is_deployed(function) && (is_refused || (function.candidate().is_some() && !lacks_room));
        declared.definition.is_none() || is_new
    };
    if intents.functions.values().any(is_removed) && intents.functions.values().any(may_be_heir) {
        let leaving = intents.functions.values_mut().filter(|it| is_removed(it) && is_deployed(it));
        leaving.for_each(|function| function.intent = Intent::Keep(Keep::HandingOver));
    }
}
