//! What a work tree has checked out, so that a command can say when it has read something else.

use std::{fmt, path::Path};

use git2::{Oid, Repository, StatusOptions};

use model::{
    names::CommitId,
    text::{count, one_line},
};

pub struct Checkout {
    /// `None` if HEAD is detached.
    pub branch: Option<String>,
    /// `None` before the first commit.
    pub commit: Option<CommitId>,
    /// How many files differ from that commit.
    pub changes: usize,
}

impl Checkout {
    /// The work tree that `folder` is in, if its repo has the commit `known`.
    pub fn around(folder: &Path, known: &CommitId) -> Option<Self> {
        let repo = Repository::discover(folder).ok()?;
        repo.find_commit(Oid::from_str_ext(known.as_str(), repo.object_format()).ok()?).ok()?;
        let changes = repo.statuses(Some(StatusOptions::new().include_untracked(true))).ok()?.len();
        Some(Self::of(&repo, changes))
    }

    /// For a work tree whose files make up `tree`.
    pub(super) fn with_tree(repo: &Repository, tree: Oid) -> Result<Self, git2::Error> {
        let committed = repo.head().and_then(|head| head.peel_to_tree()).ok();
        let changes = repo.diff_tree_to_tree(committed.as_ref(), Some(&repo.find_tree(tree)?), None)?;
        Ok(Self::of(repo, changes.deltas().len()))
    }

    fn of(repo: &Repository, changes: usize) -> Self {
        let head = repo.find_reference("HEAD").ok();
        let target = head.as_ref().and_then(|head| head.symbolic_target_bytes()).map(String::from_utf8_lossy);
        Self {
            branch: target.map(|name| one_line(name.trim_start_matches("refs/heads/"), 200)),
            commit: repo.refname_to_id("HEAD").ok().and_then(|id| id.to_string().parse().ok()),
            changes,
        }
    }
}

impl fmt::Display for Checkout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.branch.as_deref().unwrap_or("a detached HEAD"))?;
        match &self.commit {
            Some(commit) => write!(f, " at {}", commit.short())?,
            None => f.write_str(" before its first commit")?,
        }
        if self.changes > 0 { write!(f, ", with {}", count(self.changes, "uncommitted change")) } else { Ok(()) }
    }
}
