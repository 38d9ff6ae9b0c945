//! Why a read from Kubernetes, or a write to it, failed.

use model::text::causes;
use planner::{RejectionKind, render::Key};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("cannot reach Kubernetes: {0}")]
    Unreachable(String),
    /// The API server answered with an error status.
    #[error("{message}")]
    Answered { code: u16, message: String },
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
            kube::Error::Api(status) => Self::Answered { code: status.code, message: status.message },
            other => Self::Unreachable(causes(&other)),
        }
    }
}
