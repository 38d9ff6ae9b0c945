//! Works out who and what caused an event.

use super::{Commit, Event, Happening, Records};

impl Event {
    /// Says what caused it, given the commit and the records that its plan was made from.
    pub fn attribute(&mut self, tip: Option<&Commit>, records: &Records) {
        let record = self.function.as_ref().and_then(|function| records.functions.get(function));
        let serving = record.and_then(|record| record.serving());
        let cause = match &self.what {
            Happening::Deployed { rollback: true, .. } => {
                self.origin.manual = record.and_then(|record| Some(record.pin()?.manual.clone()));
                None
            }
            // The tenant changed nothing, so the platform did.
            Happening::Deployed { version, .. }
                if serving.is_some_and(|it| it.revision.authored == version.authored) =>
            {
                None
            }
            Happening::Deployed { .. } => {
                self.origin.manual = record
                    .and_then(|record| record.change.as_ref()?.revived.as_deref().cloned())
                    .filter(|_| serving.is_none());
                tip.filter(|_| self.origin.manual.is_none())
            }
            Happening::Failed { .. } | Happening::Shifted { .. } => {
                tip.filter(|tip| Some(&tip.id) == self.commit.as_ref())
            }
            Happening::Removed { .. } => tip,
            _ => None,
        };
        if let Some(commit) = cause {
            self.commit = Some(commit.id.clone());
            self.origin.author = Some(commit.author.clone());
            self.origin.signer = commit.signer().map(str::to_owned);
        }
    }
}
