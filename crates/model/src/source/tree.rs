//! A repo's folders as plain values. Commits share the folders that did not change.

use std::sync::Arc;

use crate::{
    manifest::is_manifest,
    names::{ObjectId, RepoPath},
};

/// The contents of files, which are read only when needed.
pub trait Blobs {
    fn size(&self, id: ObjectId) -> Result<u64, Unreadable>;
    fn read(&self, id: ObjectId) -> Result<Vec<u8>, Unreadable>;
}

/// The store failed, which says nothing about the tenant's files.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

#[derive(Debug, Clone)]
pub enum Entry {
    File {
        id: ObjectId,
        executable: bool,
    },
    Link(ObjectId),
    Dir(Arc<Dir>),
    Submodule,
    /// Its name is not UTF-8, or would mean something else in an archive.
    BadName,
}

/// Equal for two entries of one kind with the same contents.
pub(super) type Identity = (Option<ObjectId>, u8);

impl Entry {
    pub(super) fn identity(&self) -> Identity {
        match self {
            Self::File { id, executable } => (Some(*id), u8::from(*executable)),
            Self::Link(id) => (Some(*id), 2),
            Self::Dir(dir) => (Some(dir.id), 3),
            Self::Submodule => (None, 4),
            Self::BadName => (None, 5),
        }
    }
}

#[derive(Debug)]
pub struct Dir {
    pub id: ObjectId,
    entries: Box<[(Box<str>, Entry)]>,
    /// How many entries it would have if it were written out, at any depth.
    pub weight: u64,
    pub depth: usize,
    has_manifests: bool,
}

impl Dir {
    pub fn new<N: AsRef<[u8]>>(id: ObjectId, entries: impl IntoIterator<Item = (N, Entry)>) -> Self {
        let checked = |(name, entry): (N, Entry)| match str::from_utf8(name.as_ref()) {
            Ok(name) if !matches!(name, "" | "." | "..") && !name.contains(['/', '\\']) => (name.into(), entry),
            _ => (String::from_utf8_lossy(name.as_ref()).into(), Entry::BadName),
        };
        let mut entries: Vec<(Box<str>, Entry)> = entries.into_iter().map(checked).collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        let (mut weight, mut depth, mut has_manifests) = (entries.len() as u64, 0, false);
        for (name, entry) in &entries {
            if let Entry::Dir(dir) = entry {
                (weight, depth) = (weight.saturating_add(dir.weight), depth.max(dir.depth + 1));
                has_manifests |= dir.has_manifests;
            } else {
                has_manifests |= is_manifest(name);
            }
        }
        Self { id, entries: entries.into(), weight, depth, has_manifests }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.entries.iter().map(|(name, entry)| (&**name, entry))
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.binary_search_by(|(other, _)| (**other).cmp(name)).ok().map(|index| &self.entries[index].1)
    }

    /// The entry at `path`, without following links.
    pub fn find(self: &Arc<Self>, path: &RepoPath) -> Option<Entry> {
        let mut segments = path.segments();
        let Some(last) = segments.next_back() else { return Some(Entry::Dir(self.clone())) };
        let parent = segments.try_fold(self, |dir, name| match dir.get(name)? {
            Entry::Dir(child) => Some(child),
            _ => None,
        });
        parent?.get(last).cloned()
    }

    /// Adds every `function.yaml` in or below this folder, which is at `path`.
    pub(super) fn manifests(&self, path: &RepoPath, found: &mut Vec<RepoPath>) {
        for (name, entry) in self.entries() {
            match entry {
                Entry::Dir(dir) if dir.has_manifests => dir.manifests(&path.child(name), found),
                Entry::File { .. } | Entry::Link(_) if is_manifest(name) => found.push(path.child(name)),
                _ => {}
            }
        }
    }
}
