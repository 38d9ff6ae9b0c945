//! Who and what lay behind an event.

use serde::{Deserialize, Serialize};

use super::{Commit, Event, Happening, Manual, Records};
use model::release::is_default;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Origin {
    /// The revision of the platform file that was in force.
    #[serde(skip_serializing_if = "is_default")]
    pub platform: Option<String>,
    /// Of the event's commit, if that commit is what caused it.
    #[serde(skip_serializing_if = "is_default")]
    pub author: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub signer: Option<String>,
    /// The rollback or revival that a deploy carried out.
    #[serde(skip_serializing_if = "is_default")]
    pub manual: Option<Manual>,
}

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
            Happening::Failed { .. } => tip.filter(|tip| Some(&tip.id) == self.commit.as_ref()),
            Happening::Removed => tip,
            _ => None,
        };
        if let Some(commit) = cause {
            self.commit = Some(commit.id.clone());
            (self.origin.author, self.origin.signer) =
                (Some(commit.author.clone()), commit.signer().map(str::to_owned));
        }
    }
}
