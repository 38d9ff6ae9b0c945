//! Looks up paths in one commit, following links that stay inside it, and notes what it looked at.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
};

use super::{Blobs, Dir, Entry, Unreadable, tree::Identity};
use crate::{
    limits,
    names::{ObjectId, RepoPath},
    yaml::Diagnostic,
};

const MAX_LINK_HOPS: usize = 16;
const MAX_LINK_BYTES: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The tenant's to fix.
    #[error(transparent)]
    Problem(#[from] Diagnostic),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

/// The paths that a result was made from, and what was there. While they are the same, so is the result.
#[derive(Debug, Default)]
pub struct Trail(Vec<(RepoPath, Option<Identity>)>);

impl Trail {
    pub fn paths(&self) -> impl Iterator<Item = &RepoPath> {
        self.0.iter().map(|(path, _)| path)
    }

    pub fn holds_in(&self, root: &Arc<Dir>) -> bool {
        self.0.iter().all(|(path, was)| root.find(path).as_ref().map(Entry::identity) == *was)
    }
}

pub struct Reader<'a> {
    pub root: &'a Arc<Dir>,
    pub blobs: &'a dyn Blobs,
    trail: RefCell<Trail>,
    /// Entries walked so far, over all functions.
    pub(super) walked: Cell<usize>,
}

impl<'a> Reader<'a> {
    pub fn new(root: &'a Arc<Dir>, blobs: &'a dyn Blobs) -> Self {
        Self { root, blobs, trail: RefCell::default(), walked: Cell::new(0) }
    }

    pub fn take_trail(&self) -> Trail {
        let mut trail = self.trail.take();
        trail.0.shrink_to_fit();
        trail
    }

    /// What `path` leads to, and where that really is. Never a link.
    pub fn resolve(&self, path: &RepoPath) -> Result<Option<(RepoPath, Entry)>, Error> {
        let refuse = |link: &RepoPath, why: &str| {
            let hint = "point it, with a relative path, at something in this repo";
            Error::from(Diagnostic::error(link.as_str(), format!("this symlink {why}")).hint(hint))
        };
        let mut current = path.clone();
        for _ in 0..MAX_LINK_HOPS {
            let (reached, entry) = self.walk(&current);
            let Some(Entry::Link(id)) = entry else {
                return Ok(entry.filter(|_| reached == current).map(|entry| (current, entry)));
            };
            if self.blobs.size(id)? > MAX_LINK_BYTES {
                return Err(refuse(&reached, "is too long"));
            }
            let target = String::from_utf8_lossy(&self.blobs.read(id)?).into_owned();
            let rest = &current.as_str()[reached.as_str().len()..];
            current =
                reached.parent().join(&(target + rest)).ok_or_else(|| refuse(&reached, "leads out of the repo"))?;
        }
        Err(refuse(path, "leads in a circle"))
    }

    /// Goes down `path` as far as there are folders.
    fn walk(&self, path: &RepoPath) -> (RepoPath, Option<Entry>) {
        let (mut reached, mut entry) = (RepoPath::default(), Some(Entry::Dir(self.root.clone())));
        for name in path.segments() {
            let Some(Entry::Dir(dir)) = &entry else { break };
            (reached, entry) = (reached.child(name), dir.get(name).cloned());
        }
        self.trail.borrow_mut().0.push((reached.clone(), entry.as_ref().map(Entry::identity)));
        (reached, entry)
    }

    /// A file that people write by hand, if it is there.
    pub fn small_file(&self, path: &RepoPath) -> Result<Option<(ObjectId, Vec<u8>)>, Error> {
        let Some((_, Entry::File { id, .. })) = self.resolve(path)? else { return Ok(None) };
        if self.blobs.size(id)? > limits::MANIFEST_BYTES {
            let message = format!("the file is larger than {} KiB", limits::MANIFEST_BYTES / limits::KIB);
            return Err(Diagnostic::error(path.as_str(), message).hint("keep data in files of its own").into());
        }
        Ok(Some((id, self.blobs.read(id)?)))
    }
}
