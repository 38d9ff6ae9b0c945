//! How each function is doing.

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Canary, Cause, Expiry, Record, Served};
use model::{digest::Digest, source::Declared, values::Percent};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Invalid,
    Building,
    Starting,
    /// A new release has a share of its calls.
    RollingOut,
    Live,
    /// Its objects are in a cluster where no Fission is running.
    Applied,
    Failed,
    Held,
    Expired,
}

impl State {
    pub fn is_settled(self) -> bool {
        !matches!(self, Self::Building | Self::Starting | Self::RollingOut)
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
    /// Git no longer has the function, and something keeps it from being removed.
    pub is_leaving: bool,
    /// The cause makes the commit fail. A suspension that holds back nothing of the commit does not.
    pub fails_commit: bool,
    /// What an unsettled function, or a removal, waits for.
    pub wait: Option<Wait>,
    /// The hold that an approval would end.
    pub approval: Option<Digest>,
    /// Set while it serves, if it can expire.
    pub expiry: Option<Expiry>,
    /// What git says of it, problems included.
    pub declared: Option<Arc<Declared>>,
    pub record: Option<Arc<Record>>,
}

impl Status {
    pub fn serving(&self) -> Option<&Served> {
        self.record.as_ref()?.serving()
    }

    /// The revision that has a share of the calls.
    pub fn canary(&self) -> Option<&Canary> {
        self.record.as_ref()?.rolling_out().filter(|_| self.state == State::RollingOut)
    }

    /// Whether it waits for something with no set end. A step of a rollout has one, and may be long.
    pub fn is_waiting(&self) -> bool {
        !self.state.is_settled() && !matches!(self.wait, Some(Wait::Step(_)))
    }

    /// The cause, if the commit fails for it.
    pub fn trouble(&self) -> Option<&Cause> {
        self.cause.as_deref().filter(|_| self.fails_commit)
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
    Checks,
    /// The new release has this share of the calls, and is being judged.
    Step(Percent),
    Router,
    Consumer,
    /// It is to be removed, once no other manifest could be the same function.
    Heir,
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
            Self::Checks => "running the checks",
            Self::Step(share) => return write!(f, "the new release has {share} of the calls"),
            Self::Router => "waiting for the router",
            Self::Consumer => "waiting for a queue's consumer to reach its broker",
            Self::Heir => "will be removed once every other function is valid and has started",
            Self::Retry(error) => return write!(f, "trying again after: {error}"),
        })
    }
}

/// Something other than a failed attempt that keeps a function from doing what git asks.
#[derive(Debug, Clone)]
pub(crate) struct Blocked {
    pub state: State,
    pub cause: Box<Cause>,
    /// See [`Status::approval`].
    pub approval: Option<Digest>,
    /// See [`Status::fails_commit`].
    pub fails_commit: bool,
}

impl Blocked {
    pub fn invalid(cause: Cause) -> Self {
        Self { state: State::Invalid, ..Self::held(cause, None) }
    }

    pub fn failed(cause: Cause) -> Self {
        Self { state: State::Failed, ..Self::held(cause, None) }
    }

    pub fn held(cause: Cause, approval: Option<Digest>) -> Self {
        Self { state: State::Held, cause: Box::new(cause), approval, fails_commit: true }
    }
}

/// Why a function gets no further in this plan.
#[derive(Debug, Clone)]
pub(crate) enum Stop {
    Wait(Wait),
    /// The release did not come up. This counts as an attempt.
    Fail(super::Fault),
    Block(Blocked),
}

impl Stop {
    pub fn held(cause: Cause, approval: Option<Digest>) -> Self {
        Self::Block(Blocked::held(cause, approval))
    }

    pub fn fail(cause: Cause) -> Self {
        Self::Fail(cause.into())
    }
}

/// The worst of several outcomes. A failure is worse than a wait.
pub(crate) fn worst(outcomes: impl IntoIterator<Item = Result<(), Stop>>) -> Result<(), Stop> {
    let rank = |stop: &Stop| match stop {
        Stop::Wait(Wait::Retry(_)) => 1,
        Stop::Wait(_) => 0,
        Stop::Block(_) | Stop::Fail(_) => 2,
    };
    outcomes.into_iter().filter_map(Result::err).max_by_key(rank).map_or(Ok(()), Err)
}
