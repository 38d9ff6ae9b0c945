//! Reads commits, trees and blobs from a mirror.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use git2::{Oid, Repository};
use parking_lot::Mutex;

use super::{Error, object_id, oid};
use model::{
    limits,
    names::{CommitId, ObjectId},
    source::{Blobs, Dir, Entry, SecretSource, Unreadable},
    text::one_line,
};
use planner::Commit;

const MAX_OBJECT_BYTES: u64 = 16 * limits::MIB;

/// The folders that are in memory, so that a commit loads only those that it changed.
#[derive(Default)]
pub(super) struct Folders {
    loaded: HashMap<Oid, Weak<Dir>>,
    /// How many entries were alive when the dead ones were last dropped.
    in_use: usize,
}

pub struct Objects<'a> {
    pub repo: Repository,
    folders: &'a Mutex<Folders>,
}

impl<'a> Objects<'a> {
    pub(super) fn new(repo: Repository, folders: &'a Mutex<Folders>) -> Self {
        Self { repo, folders }
    }

    /// The commit, and the id of its root folder.
    pub fn commit(&self, id: &CommitId) -> Result<(Commit, ObjectId), Error> {
        let commit = self.find_commit(self.oid(id)?)?;
        // A forge's merge commit has its own message, so the tip that it merges counts too.
        let merged = commit.parent_ids().nth(1).map(|id| self.find_commit(id)).transpose()?;
        let author = commit.author();
        let text = String::from_utf8_lossy;
        let described = Commit {
            id: id.clone(),
            summary: one_line(&text(commit.summary_bytes().unwrap_or_default()), 200),
            author: one_line(&format!("{} <{}>", text(author.name_bytes()), text(author.email_bytes())), 200),
            confirms_deletion: confirms_deletion(&commit) || merged.as_ref().is_some_and(confirms_deletion),
            signature: None,
        };
        Ok((described, object_id(commit.tree_id())))
    }

    /// The commit that `id` is, or that it tags. `None` for a tag of anything else.
    pub(super) fn peel(&self, id: &CommitId) -> Result<Option<CommitId>, Error> {
        let mut id = self.oid(id)?;
        loop {
            self.refuse_if_huge(id)?;
            match self.repo.odb()?.read_header(id)?.1 {
                git2::ObjectType::Tag => id = self.repo.find_tag(id)?.target_id(),
                kind => return Ok(id.to_string().parse().ok().filter(|_| kind == git2::ObjectType::Commit)),
            }
        }
    }

    /// Whether `earlier` is `tip` or an ancestor of it. A mirror has all of the history, so a missing commit is not.
    pub fn leads_to(&self, earlier: &CommitId, tip: &CommitId) -> Result<bool, Error> {
        let id = |commit: &CommitId| Oid::from_str_ext(commit.as_str(), self.repo.object_format());
        let Ok(earlier) = id(earlier) else { return Ok(false) };
        Ok(earlier == id(tip)?
            || (self.repo.odb()?.exists(earlier) && self.repo.graph_descendant_of(id(tip)?, earlier)?))
    }

    /// Loads a commit's root folder, sharing the subfolders that are already in memory.
    pub fn root(&self, tree: ObjectId) -> Result<Arc<Dir>, Error> {
        let mut folders = self.folders.lock();
        if folders.loaded.len() > 2 * folders.in_use {
            folders.loaded.retain(|_, dir| dir.strong_count() > 0);
            folders.in_use = folders.loaded.len();
        }
        self.load(oid(tree)?, &mut folders.loaded, 0, &mut 0)
    }

    /// A preview's secrets, which come from the `tracked` branch's commit or else are withheld.
    pub fn secrets_at(&self, tracked: Option<CommitId>) -> Result<SecretSource, Error> {
        let Some(commit) = tracked else { return Ok(SecretSource::Withheld) };
        Ok(SecretSource::Branch(self.root(self.commit(&commit)?.1)?))
    }

    /// The whole id of the one object whose id begins with `start`.
    pub fn complete(&self, start: &str) -> Option<CommitId> {
        let prefix = Oid::from_str_ext(start, self.repo.object_format()).ok()?;
        self.repo.odb().ok()?.exists_prefix(prefix, start.len()).ok()?.to_string().parse().ok()
    }

    pub fn has(&self, commit: &CommitId) -> bool {
        self.oid(commit).is_ok_and(|id| self.repo.odb().is_ok_and(|odb| odb.exists(id)))
    }

    pub(super) fn oid(&self, commit: &CommitId) -> Result<Oid, Error> {
        Ok(Oid::from_str_ext(commit.as_str(), self.repo.object_format())?)
    }

    pub(super) fn find_commit(&self, id: Oid) -> Result<git2::Commit<'_>, Error> {
        self.refuse_if_huge(id)?;
        Ok(self.repo.find_commit(id)?)
    }

    pub(super) fn refuse_if_huge(&self, id: Oid) -> Result<(), Error> {
        if self.repo.odb()?.read_header(id)?.0 as u64 > MAX_OBJECT_BYTES {
            return Err(Error::TooLarge(format!("the object {id} is over {} MiB", MAX_OBJECT_BYTES / limits::MIB)));
        }
        Ok(())
    }

    /// A tree that appears many times is loaded once, so one that would expand to billions of entries costs nothing.
    fn load(
        &self,
        id: Oid,
        loaded: &mut HashMap<Oid, Weak<Dir>>,
        depth: usize,
        seen: &mut u64,
    ) -> Result<Arc<Dir>, Error> {
        if let Some(dir) = loaded.get(&id).and_then(Weak::upgrade) {
            return Ok(dir);
        }
        self.refuse_if_huge(id)?;
        let tree = self.repo.find_tree(id)?;
        *seen += tree.len() as u64;
        check_limits(*seen, depth)?;
        let mut entries = Vec::with_capacity(tree.len());
        for item in &tree {
            let id = object_id(item.id());
            let entry = match item.filemode() {
                0o040_000 => Entry::Dir(self.load(item.id(), loaded, depth + 1, seen)?),
                0o120_000 => Entry::Link(id),
                0o160_000 => Entry::Submodule,
                mode => Entry::File { id, executable: mode == 0o100_755 },
            };
            entries.push((item.name_bytes().to_vec(), entry));
        }
        let dir = Arc::new(Dir::new(object_id(id), entries));
        check_limits(dir.weight, dir.depth)?;
        loaded.insert(id, Arc::downgrade(&dir));
        Ok(dir)
    }
}

fn check_limits(entries: u64, depth: usize) -> Result<(), Error> {
    if entries > limits::REPO_ENTRIES {
        return Err(Error::TooLarge(format!("it has more than {} files and folders", limits::REPO_ENTRIES)));
    }
    if depth > limits::TREE_DEPTH {
        return Err(Error::TooLarge(format!("its folders nest more than {} deep", limits::TREE_DEPTH)));
    }
    Ok(())
}

/// Whether the commit's message has the trailer `Confirm-Delete: yes`.
fn confirms_deletion(commit: &git2::Commit<'_>) -> bool {
    let is_trailer = |line: &str| {
        line.split_once(':').is_some_and(|(key, value)| {
            key.eq_ignore_ascii_case("Confirm-Delete") && value.trim().eq_ignore_ascii_case("yes")
        })
    };
    String::from_utf8_lossy(commit.message_bytes()).lines().any(is_trailer)
}

fn unreadable(error: git2::Error) -> Unreadable {
    Unreadable(error.message().to_owned())
}

pub(super) fn blob_size(repo: &Repository, id: ObjectId) -> Result<u64, Unreadable> {
    let header = oid(id).and_then(|id| repo.odb()?.read_header(id));
    Ok(header.map_err(unreadable)?.0 as u64)
}

pub(super) fn read_blob(repo: &Repository, id: ObjectId) -> Result<Vec<u8>, Unreadable> {
    let blob = oid(id).and_then(|id| repo.find_blob(id));
    Ok(blob.map_err(unreadable)?.content().to_vec())
}

impl Blobs for Objects<'_> {
    fn size(&self, id: ObjectId) -> Result<u64, Unreadable> {
        blob_size(&self.repo, id)
    }

    fn read(&self, id: ObjectId) -> Result<Vec<u8>, Unreadable> {
        read_blob(&self.repo, id)
    }
}
