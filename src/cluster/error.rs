//! Why a read from Kubernetes, or a write to it, failed.

use std::time::Duration;

use model::text::causes;
use planner::{RejectionKind, render::Key};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("cannot reach Kubernetes: {0}")]
    Unreachable(String),
    /// The API server answered with an error status.
    #[error("{message}")]
    Answered { code: u16, message: String },
    /// The API server has not carried the request out, and asks for it again after a pause.
    #[error("{message}")]
    Busy { message: String, pause: Duration },
    #[error("this process no longer holds the Lease")]
    NotLeading,
    #[error("someone else made an object of that name")]
    Taken,
    #[error("{0} does not hold the age keys `production` and `preview`; restore it from a backup")]
    DamagedKeys(Key),
    #[error("cannot store the tenant's keys in {secret}")]
    KeysNotStored { secret: Key, source: Box<Self> },
}

impl Error {
    /// The HTTP status, if the API server answered with one.
    pub fn code(&self) -> Option<u16> {
        if let Self::Answered { code, .. } = self { Some(*code) } else { None }
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        if let Self::Busy { pause, .. } = self { Some(*pause) } else { None }
    }

    /// How the planner should treat a write that failed in this way.
    pub(crate) fn kind(&self) -> RejectionKind {
        match self {
            Self::Taken => RejectionKind::Taken,
            Self::Answered { code: 400 | 403 | 413 | 422, .. } => RejectionKind::Refused,
            _ => RejectionKind::Passing,
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 429 => {
                let seconds = status.details.map_or(0, |details| details.retry_after_seconds);
                Self::Busy { message: status.message, pause: Duration::from_secs(seconds.max(1).into()) }
            }
            kube::Error::Api(status) => Self::Answered { code: status.code, message: status.message },
            other => Self::Unreachable(causes(&other)),
        }
    }
}
