//! How each function is doing.

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cause, Expiry, Record, Served};
use model::{digest::Digest, source::Declared};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Invalid,
    Building,
    Starting,
    Live,
    /// In a cluster where no Fission is running.
    Applied,
    Failed,
    Held,
    Expired,
}

impl State {
    pub fn is_settled(self) -> bool {
        !matches!(self, Self::Building | Self::Starting)
    }

    /// Someone has to act.
    pub fn is_trouble(self) -> bool {
        matches!(self, Self::Invalid | Self::Failed | Self::Held)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(model::text::json(self).trim_matches('"'))
    }
}

#[derive(Debug, Clone)]
pub struct Status {
    pub state: State,
    /// Set when the state [is trouble](State::is_trouble).
    pub cause: Option<Box<Cause>>,
    /// What an unsettled function waits for.
    pub wait: Option<Wait>,
    /// Adding this to the target's approvals ends the hold.
    pub approval: Option<Digest>,
    /// Set while it serves, if it can expire.
    pub expiry: Option<Expiry>,
    /// What git says of it, problems included.
    pub declared: Option<Arc<Declared>>,
    pub record: Option<Arc<Record>>,
}

impl Status {
    pub fn serving(&self) -> Option<&Served> {
        self.record.as_ref()?.serving.as_ref()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Wait {
    Cluster,
    Guardrails,
    Onboarding,
    Turn,
    Upload,
    Builder,
    Build,
    Start,
    Router,
    /// Something that may pass went wrong, and will be tried again.
    Retry(String),
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cluster => "writing to the cluster",
            Self::Guardrails => "setting up the namespace",
            Self::Onboarding => "waiting for Fission to serve the namespace",
            Self::Turn => "waiting for its turn",
            Self::Upload => "uploading the archive",
            Self::Builder => "starting the builder",
            Self::Build => "waiting for the build",
            Self::Start => "starting the new release",
            Self::Router => "waiting for the router",
            Self::Retry(error) => return write!(f, "trying again after: {error}"),
        })
    }
}

/// Why a function got no further in this pass.
#[derive(Debug, Clone)]
pub(super) enum Stop {
    Wait(Wait),
    /// The release is at fault, or at least did not come up.
    Fail(super::Fault),
    /// Something outside the release stands in its way.
    Block(State, Box<Cause>, Option<Digest>),
}

impl Stop {
    pub fn held(cause: Cause, approval: Option<Digest>) -> Self {
        Self::Block(State::Held, Box::new(cause), approval)
    }

    pub fn fail(cause: Cause) -> Self {
        Self::Fail(cause.into())
    }
}
