//! Notices that someone keeps undoing the repair of an object, and slows the repairs down.

use std::collections::HashMap;

use jiff::Timestamp;
use model::{names::FunctionName, values::Span};

use crate::{ObjectChange, Purpose, Rejection, RejectionKind, Step, Verb, render::Key};

/// This many repairs in a row are made at once, and each is recorded.
const PROMPT_REPAIRS: u32 = 10;
const LONGEST_PAUSE_SECONDS: u32 = 300;
/// A run of repairs has ended if none was needed for this long after its last pause.
const QUIET: Span = Span::seconds(60);
/// The repairs of a longer run are recorded together, at its end and this often.
const BETWEEN_ENTRIES: Span = Span::seconds(3600);

/// A repair to record, and the function that its object belongs to.
pub type Repair = (Option<FunctionName>, ObjectChange);

/// The latest repairs in one target.
#[derive(Default)]
pub struct Repairs(HashMap<Key, Run>);

#[derive(Default)]
struct Run {
    repairs: u32,
    ends_at: Timestamp,
    /// The repairs that have no entry yet, and when it is due at the latest.
    unrecorded: Option<(Repair, Timestamp)>,
}

impl Run {
    fn entry_due(&self) -> Option<Timestamp> {
        self.unrecorded.as_ref().map(|(_, due)| self.ends_at.min(*due))
    }
}

impl Repairs {
    /// Counts the repairs among the steps that were `done`, and returns those to record now. An object that has had
    /// too many gets a rejection, which postpones its next.
    pub fn count(&mut self, done: &[Step], rejections: &mut HashMap<Key, Rejection>, now: Timestamp) -> Vec<Repair> {
        let mut recorded = self.take_due(now);
        for step in done.iter().filter(|step| step.purpose == Purpose::Repair) {
            let (change, run) = (step.change(), self.0.entry(step.action.key().clone()).or_default());
            run.repairs += 1;
            run.ends_at = QUIET.after(now);
            let Some(excess) = run.repairs.checked_sub(PROMPT_REPAIRS + 1) else {
                recorded.push((step.function.clone(), change));
                continue;
            };
            // An immutable object is repaired by deleting it, and must then be made again at once.
            if change.verb != Verb::Delete {
                let retry_at = Span::seconds(2_u32.saturating_pow(excess).min(LONGEST_PAUSE_SECONDS)).after(now);
                let other = change.manager.as_ref().map_or("someone".to_owned(), |manager| format!("`{manager}`"));
                let message = format!("{other} keeps undoing the repair of {}", change.object);
                let (kind, attempts) = (RejectionKind::Contested, run.repairs);
                rejections
                    .insert(change.object.clone(), Rejection { fingerprint: None, kind, message, attempts, retry_at });
                run.ends_at = QUIET.after(retry_at);
            }
            let earlier = run.unrecorded.take().map(|((_, change), due)| (change.repeats + 1, due));
            let (repeats, due) = earlier.unwrap_or((0, BETWEEN_ENTRIES.after(now)));
            run.unrecorded = Some(((step.function.clone(), ObjectChange { repeats, ..change }), due));
        }
        recorded
    }

    /// The counted entries that are due.
    pub fn take_due(&mut self, now: Timestamp) -> Vec<Repair> {
        let due = self.0.values_mut().filter(|run| run.entry_due().is_some_and(|due| due <= now));
        let entries = due.filter_map(|run| Some(run.unrecorded.take()?.0)).collect();
        self.0.retain(|_, run| now < run.ends_at);
        entries
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.0.values().filter_map(Run::entry_due).min()
    }
}
