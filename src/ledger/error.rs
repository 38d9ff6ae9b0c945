//! Why the ledger cannot be used.

use model::{platform::RepoUrl, text::one_line};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the ledger: {}", .0.message())]
    Git(git2::Error),
    #[error("cannot use the ledger's folder")]
    Folder(#[from] std::io::Error),
    #[error("cannot read or write a file of the ledger")]
    File(#[from] serde_yaml::Error),
    #[error("cannot reach the ledger at {repo}: {cause}")]
    Remote { repo: String, cause: String },
    #[error("the history of {0} has been rewritten; the local ledger goes on, and is pushed once that is undone")]
    Rewritten(String),
}

impl From<git2::Error> for Error {
    fn from(error: git2::Error) -> Self {
        Self::Git(error)
    }
}

impl Error {
    /// Whether the repo's contents may be at fault, as opposed to the disk or the network.
    pub fn suggests_damage(&self) -> bool {
        matches!(self, Self::Git(error) if error.class() != git2::ErrorClass::Os)
    }

    pub(super) fn remote(repo: &RepoUrl, cause: &str) -> Self {
        Self::Remote { repo: repo.to_string(), cause: one_line(cause, 200) }
    }
}
