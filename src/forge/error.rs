//! Why a call to a forge failed, and whether to try it again.

use std::path::PathBuf;

use jiff::Timestamp;
use reqwest::StatusCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{url} is not the address of a repository on its forge")]
    NotARepository { url: String },
    #[error("the forge has no `{key}` in the platform file")]
    NotConfigured { key: &'static str },
    #[error("cannot read {}", path.display())]
    UnreadableSecret { path: PathBuf, source: std::io::Error },
    #[error("{} does not hold {expected}", path.display())]
    InvalidSecret { path: PathBuf, expected: &'static str },
    #[error("cannot reach the forge")]
    Unreachable(#[from] reqwest::Error),
    #[error("the forge's rate limit is used up until {until}")]
    RateLimited { until: Timestamp },
    #[error("the forge redirects {call}; if the repository has moved, give the platform file its new address")]
    Moved { call: String },
    #[error("the forge answered {call} with {status}: {message}")]
    Refused { call: String, status: StatusCode, message: String },
    #[error("the forge's answer is not what its API describes")]
    Malformed(#[from] serde_json::Error),
    #[error("the forge's answer has more than {limit} {unit}")]
    TooLarge { limit: usize, unit: &'static str },
}

impl Error {
    /// Whether the same request is bound to fail the same way.
    ///
    /// A 401 is not, since tokens get replaced, and nor is a 404, which some proxies answer for a forge that is down.
    pub fn is_final(&self) -> bool {
        let status = self.status().map(|status| status.as_u16());
        matches!(status, Some(400 | 403 | 405 | 410 | 422 | 423))
            || matches!(self, Self::NotARepository { .. } | Self::NotConfigured { .. } | Self::TooLarge { .. })
    }

    pub(super) fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }
}

/// Turns a 404 into `None`.
pub(super) fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => Ok(None),
        other => other.map(Some),
    }
}
