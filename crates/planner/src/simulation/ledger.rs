//! What serves in one target, if its events are to be believed.

use std::collections::HashSet;

use model::digest::Digest;

use crate::{
    Event,
    audit::{Comparison, Present},
};

#[derive(Clone, Default)]
pub struct Ledger {
    ids: HashSet<Digest>,
    pub present: Present,
    /// Records or events have been lost, and no comparison has made up for all of that yet.
    pub is_behind: bool,
}

impl Ledger {
    /// Like the database, it drops an event whose id it has already.
    pub fn append(&mut self, event: &Event) {
        if self.ids.insert(event.id) {
            self.present.apply(event);
        }
    }

    pub fn catch_up(&mut self, comparison: &Comparison) {
        for event in &comparison.missing {
            self.append(event);
        }
        self.is_behind = !comparison.undecided.is_empty();
    }
}
