//! Fetches repos into bare mirrors and reads their objects. A tenant's files are never checked out or run.

mod access;
mod checkout;
mod http;
mod local_size;
mod merge;
mod mirror;
mod objects;
mod signature;
mod tip;
mod worktree;

use std::{sync::Once, time::Duration};

use model::names::ObjectId;

pub use access::{Access, Token};
pub(crate) use checkout::Checkout;
pub use mirror::Mirror;
pub use objects::Objects;
pub use tip::Tip;
pub(crate) use worktree::Worktree;

use model::platform::Tracked;

/// How long a server may stay silent.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const FETCH_DEADLINE: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot fetch {repo}: {cause}")]
    Unreachable { repo: String, cause: String },
    #[error("the repo is empty")]
    Empty,
    #[error("the repo has no branch `{0}`")]
    NoBranch(String),
    #[error("the repo has no tag of a commit that matches `{0}`")]
    NoTag(String),
    #[error("the repo is too large: {0}")]
    TooLarge(String),
    /// The local mirror cannot be read. Fetching into a fresh one may help.
    #[error("cannot read the mirror: {0}")]
    Damaged(String),
}

impl Error {
    fn missing(tracked: &Tracked) -> Self {
        match tracked {
            Tracked::Branch(branch) => Self::NoBranch(branch.to_string()),
            Tracked::Tag(pattern) => Self::NoTag(pattern.to_string()),
        }
    }
}

impl From<git2::Error> for Error {
    fn from(error: git2::Error) -> Self {
        Self::Damaged(error.message().to_owned())
    }
}

impl From<model::source::Unreadable> for Error {
    fn from(error: model::source::Unreadable) -> Self {
        Self::Damaged(error.0)
    }
}

/// Sets libgit2's process-wide options. It must be called before any repo is opened.
pub(crate) fn configure() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let millis = IDLE_TIMEOUT.as_millis() as i32;
        // SAFETY: these write plain globals, and `Once` holds back every other user of a repo until they are set.
        #[expect(unsafe_code, reason = "libgit2 keeps its limits and transports in globals")]
        let results = unsafe {
            [
                git2::opts::set_server_connect_timeout_in_milliseconds(millis),
                git2::opts::set_server_timeout_in_milliseconds(millis),
                git2::transport::register("http", http::transport),
                git2::transport::register("https", http::transport),
                // The check guards against hooks and helpers in another user's repo, and libgit2 runs neither.
                git2::opts::set_verify_owner_validation(false),
                // git2 has no wrapper for this option, which takes one `size_t`.
                match libgit2_sys::git_libgit2_opts(
                    libgit2_sys::GIT_OPT_SET_PACK_MAX_OBJECT_SIZE as _,
                    model::limits::OBJECT_BYTES as usize,
                ) {
                    0 => Ok(()),
                    code => Err(git2::Error::last_error(code)),
                },
            ]
        };
        for error in results.into_iter().filter_map(Result::err) {
            tracing::warn!(%error, "cannot configure libgit2");
        }
    });
}

#[expect(clippy::expect_used, reason = "libgit2 has no hash but git's two")]
fn object_id(oid: git2::Oid) -> ObjectId {
    ObjectId::from_bytes(oid.as_bytes()).expect("a SHA-1 or a SHA-256")
}

fn oid(id: ObjectId) -> Result<git2::Oid, git2::Error> {
    git2::Oid::from_bytes(id.as_bytes())
}
