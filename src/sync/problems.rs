//! What is wrong with the installation itself, as opposed to one tenant. `status` and the metrics show it.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::state_dir::StateDir;
use model::text::causes;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ProblemKind {
    PlatformFile,
    Database,
    History,
    UnreadableEvents,
    DamagedDatabase,
    Ledger,
    LedgerRemote,
    DamagedLedger,
    Notifications,
}

impl ProblemKind {
    pub(crate) const ALL: [Self; 9] = [
        Self::PlatformFile,
        Self::Database,
        Self::History,
        Self::UnreadableEvents,
        Self::DamagedDatabase,
        Self::Ledger,
        Self::LedgerRemote,
        Self::DamagedLedger,
        Self::Notifications,
    ];

    /// A sentence that names no tenant, host or path, so that anyone may see it.
    pub(crate) fn summary(self) -> &'static str {
        match self {
            Self::PlatformFile => "the platform file is broken, so the last good one is in force",
            Self::Database => "the database cannot be used",
            Self::History => "the history is behind, and its events wait until the database takes them",
            Self::UnreadableEvents => "some events in the database are damaged, and are skipped",
            Self::DamagedDatabase => "the database was damaged, and has been replaced with an empty one",
            Self::Ledger => "the ledger cannot be written",
            Self::LedgerRemote => "the ledger cannot be pushed",
            Self::DamagedLedger => "the ledger was damaged, and has been made again",
            Self::Notifications => "a notification channel cannot be reached, and its alerts wait",
        }
    }
}

pub(crate) struct Problems {
    state_dir: Arc<StateDir>,
    details: Mutex<BTreeMap<ProblemKind, String>>,
}

impl Problems {
    pub(super) fn new(state_dir: Arc<StateDir>) -> Self {
        Self { state_dir, details: Mutex::default() }
    }

    /// Sets or clears a problem, and logs it if its detail is new.
    pub(super) fn set(&self, kind: ProblemKind, detail: Option<String>) {
        let mut details = self.details.lock();
        let Some(detail) = detail else { return drop(details.remove(&kind)) };
        if details.get(&kind) != Some(&detail) {
            tracing::error!(error = detail, "{}", kind.summary());
            details.insert(kind, detail);
        }
    }

    /// Sets the problem if `outcome` is an error, and clears it otherwise.
    pub(super) fn track<T, E: std::error::Error>(&self, kind: ProblemKind, outcome: Result<T, E>) -> Result<T, E> {
        self.set(kind, outcome.as_ref().err().map(|error| causes(error)));
        outcome
    }

    pub(super) fn detail(&self, kind: ProblemKind) -> Option<String> {
        self.details.lock().get(&kind).cloned()
    }

    pub fn has(&self, kind: ProblemKind) -> bool {
        self.details.lock().contains_key(&kind)
    }

    /// Each problem with its detail. Damage that was mended is listed for as long as the damaged copy is kept.
    pub fn all(&self) -> BTreeMap<ProblemKind, String> {
        let mut all = self.details.lock().clone();
        let state_dir = &self.state_dir;
        let files =
            [(ProblemKind::DamagedDatabase, state_dir.database()), (ProblemKind::DamagedLedger, state_dir.ledger())];
        for (kind, original) in files {
            if let Some(copy) = state_dir.damaged_copy(&original) {
                all.insert(kind, format!("the damaged copy is {}; delete it to end this warning", copy.display()));
            }
        }
        all
    }
}
