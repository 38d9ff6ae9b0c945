//! What people can ask for besides a commit. An operation only changes the records, and the next plan does the rest.

mod decide;
mod rollback;
mod rollout;

use std::fmt;

pub use decide::{Decision, Declined, Request};
use jiff::Timestamp;
use model::release::is_default;
use serde::{Deserialize, Serialize};

/// An operation, as it is asked for and as the history stores it. Every later release must read that form.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Operation {
    Rollback {
        /// A release, the start of a commit's id, a revision's id, or [`Self::GIT`]. `None` means the release before.
        /// The history has the release's name.
        release: Option<String>,
        /// Keep today's secrets and configs, in place of those that the release had.
        #[serde(default, skip_serializing_if = "is_default")]
        current_secrets: bool,
        /// In the history: the secrets and configs that go back to an earlier value.
        #[serde(default, skip_serializing_if = "is_default")]
        restored: Vec<String>,
    },
    Suspend {
        until: Option<Timestamp>,
    },
    Resume,
    Approve {
        /// The ids of the holds. The history has one entry for each.
        #[serde(default)]
        ids: Vec<String>,
        /// In the history: what was held.
        hold: String,
    },
    Retry,
    /// Finish a gradual rollout now.
    Promote,
    /// End a gradual rollout, with all traffic back at the release that serves.
    Abort,
    Revive,
    Offboard,
}

impl Operation {
    /// A rollback to this, in place of a release, ends the one in force.
    pub const GIT: &str = "git";
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rollback { release: Some(release), .. } if release == Self::GIT => f.write_str("rollback ended"),
            Self::Rollback { release, current_secrets, restored } => {
                write!(f, "rolled back to {}", release.as_deref().unwrap_or("the release before"))?;
                match &restored[..] {
                    _ if *current_secrets => f.write_str(" (with today's secrets and configs)"),
                    [] => Ok(()),
                    _ => write!(f, " (with the earlier values of {})", restored.join(" and ")),
                }
            }
            Self::Suspend { until: Some(until) } => write!(f, "suspended until {until:.0}"),
            Self::Suspend { until: None } => f.write_str("suspended"),
            Self::Resume => f.write_str("resumed"),
            Self::Approve { hold, .. } => write!(f, "approved ({hold})"),
            Self::Retry => f.write_str("retried"),
            Self::Promote => f.write_str("promoted"),
            Self::Abort => f.write_str("aborted"),
            Self::Revive => f.write_str("revived"),
            Self::Offboard => f.write_str("offboarded"),
        }
    }
}
