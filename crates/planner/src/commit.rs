//! What is known of a target's repo.

use model::{names::CommitId, source::Source};
use serde::{Deserialize, Serialize};

use crate::{Cause, CauseKind};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Commit {
    pub id: CommitId,
    /// The first line of its message.
    pub summary: String,
    /// The author as the commit claims it, which proves nothing.
    pub author: String,
    /// It has the trailer `Confirm-Delete: yes`.
    pub confirms_deletion: bool,
    /// Checked only for a tenant that has `signingKeys`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Signature {
    /// The name and fingerprint of a listed key.
    Signer(String),
    /// What is wrong, in words that follow "the commit".
    Untrusted(String),
}

impl Commit {
    pub fn signer(&self) -> Option<&str> {
        if let Some(Signature::Signer(signer)) = &self.signature { Some(signer) } else { None }
    }

    /// Why nothing of this commit may be acted on.
    pub fn distrust(&self) -> Option<Cause> {
        let Some(Signature::Untrusted(why)) = &self.signature else { return None };
        let hint = "push a commit that is signed with a listed key, as with `git commit --allow-empty -S`";
        Some(Cause::new(CauseKind::Signature, format!("the commit {} {why}", self.id.short()), hint))
    }
}

/// One commit, read in full.
#[derive(Debug)]
pub struct Snapshot {
    pub commit: Commit,
    pub source: Source,
}

/// What is known of a target's source.
#[derive(Debug, Clone, Copy)]
pub enum Desired<'a> {
    Current(&'a Snapshot),
    /// The last read failed. An earlier one may still be deployed, but nothing is deleted.
    Unknown(Option<&'a Snapshot>),
    /// A preview that has ended.
    Nothing,
}

impl<'a> Desired<'a> {
    pub fn snapshot(self) -> Option<&'a Snapshot> {
        match self {
            Self::Current(snapshot) => Some(snapshot),
            Self::Unknown(last) => last,
            Self::Nothing => None,
        }
    }
}
