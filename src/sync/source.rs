//! What is known of a tenant's repo: for each target, the last commit that was read, or why none can be.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use crate::{
    cluster::{Keys, PublicKeys},
    forge, git,
};
use model::{
    names::{CommitId, PreviewId, TargetId},
    text::causes,
};
use planner::{Commit, Desired, Snapshot};

#[derive(Default)]
pub(super) struct Sources {
    pub by_target: BTreeMap<TargetId, SourceState>,
    /// The last list of pull requests was complete, so a preview with no entry has ended.
    pub knows_previews: bool,
    /// The same for the runs of `dev`.
    pub knows_dev_runs: bool,
    /// The tenant's keys as last seen, so that they can be stored again if their Secret is deleted.
    pub keys: Option<Keys>,
    /// The term of the Lease in which all this was read.
    term: u64,
}

impl Sources {
    /// Forgets all that was read from the repo.
    pub fn reset(&mut self, term: u64) {
        *self = Self { term, keys: self.keys.take(), ..Self::default() };
    }

    pub fn of(&self, target_id: TargetId) -> SourceState {
        self.by_target.get(&target_id).cloned().unwrap_or_default()
    }

    /// A target's source, and whether it is a preview that has ended. `None` if it was read in another `term`.
    pub fn of_target(&self, target_id: TargetId, term: u64) -> Option<(SourceState, bool)> {
        let source = self.by_target.get(&target_id);
        let is_listed = target_id.preview_id().is_some_and(|preview| match preview {
            PreviewId::PullRequest(_) => self.knows_previews,
            PreviewId::Dev(_) => self.knows_dev_runs,
        });
        let is_ending = source.is_none() && is_listed;
        (self.term == term).then(|| (source.cloned().unwrap_or_default(), is_ending))
    }

    /// Stores a read of a preview's source, and returns whether it differs from the last.
    pub fn update(&mut self, target_id: TargetId, read: Result<Arc<Snapshot>, SourceError>) -> bool {
        let source = self.by_target.entry(target_id).or_default();
        let before = source.clone();
        source.update(read);
        source.differs_from(&before)
    }

    /// The last usable commit of production or a stage. `None` if its branch has had none.
    pub fn tracked_commit(&self, target_id: TargetId) -> Result<Option<CommitId>, SourceError> {
        let SourceState { snapshot, error, .. } = self.of(target_id);
        match (snapshot, error) {
            (Some(snapshot), _) => match snapshot.commit.distrust() {
                Some(cause) => {
                    Err(SourceError::Refused { commit: None, cause: format!("on the tracked branch, {cause}") })
                }
                None => Ok(Some(snapshot.commit.id.clone())),
            },
            (None, Some(SourceError::Refused { .. })) => Ok(None),
            (None, _) => Err(SourceError::Unreachable("the tracked branch has not been read yet".to_owned())),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct SourceState {
    /// The last commit that could be read.
    pub snapshot: Option<Arc<Snapshot>>,
    /// When that commit was first seen.
    pub seen_at: Timestamp,
    /// Why the latest attempt failed.
    pub error: Option<SourceError>,
    pub keys: Option<PublicKeys>,
    /// The branch or tag that was fetched last. A preview has none.
    pub reference: Option<Arc<str>>,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum SourceError {
    #[error("{0}")]
    Unreachable(String),
    /// The repo answered, and what it holds cannot be used.
    #[error("{cause}")]
    Refused { commit: Option<Box<Commit>>, cause: String },
}

impl From<git::Error> for SourceError {
    fn from(error: git::Error) -> Self {
        match error {
            git::Error::Unreachable { .. } | git::Error::Damaged(_) => Self::Unreachable(error.to_string()),
            _ => Self::Refused { commit: None, cause: error.to_string() },
        }
    }
}

impl From<forge::Error> for SourceError {
    fn from(error: forge::Error) -> Self {
        Self::Unreachable(causes(&error))
    }
}

impl SourceState {
    pub fn desired(&self) -> Desired<'_> {
        match (&self.snapshot, &self.error) {
            (Some(snapshot), None) => Desired::Current(snapshot),
            (last, _) => Desired::Unknown(last.as_deref()),
        }
    }

    /// Whether an attempt to read it has ended, well or not.
    pub fn is_read(&self) -> bool {
        self.snapshot.is_some() || self.error.is_some()
    }

    pub fn is_refused(&self) -> bool {
        matches!(self.error, Some(SourceError::Refused { .. }))
    }

    pub(super) fn has_snapshot_of(&self, other: &Self) -> bool {
        self.snapshot.as_ref().map(Arc::as_ptr) == other.snapshot.as_ref().map(Arc::as_ptr)
    }

    pub(super) fn differs_from(&self, other: &Self) -> bool {
        !self.has_snapshot_of(other)
            || self.error != other.error
            || (&self.keys, &self.reference) != (&other.keys, &other.reference)
    }

    pub fn update(&mut self, read: Result<Arc<Snapshot>, SourceError>) {
        self.error = read.as_ref().err().cloned();
        if let Ok(snapshot) = read {
            if self.snapshot.as_ref().is_none_or(|last| last.commit.id != snapshot.commit.id) {
                self.seen_at = Timestamp::now();
            }
            self.snapshot = Some(snapshot);
        }
    }
}
