//! A folder on disk, seen as git would see it if everything were committed.

use std::{
    collections::HashMap,
    fs, io,
    iter::Peekable,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use git2::{ObjectType, Oid};
use ignore::{Walk, WalkBuilder};

use model::{
    limits,
    names::{ObjectId, RepoPath},
    source::{Blobs, Dir, Entry, Unreadable},
};

pub struct Worktree {
    pub root: Arc<Dir>,
    blobs: HashMap<ObjectId, Blob>,
}

enum Blob {
    File(PathBuf, u64),
    Link(PathBuf),
}

impl Worktree {
    /// Reads only what is at or below `wanted`, since `folder` may be far larger than the functions in it.
    pub fn read(folder: &Path, wanted: &[RepoPath]) -> io::Result<Self> {
        let wanted: Vec<_> = wanted.iter().map(|path| folder.join(path.as_str())).collect();
        let is_wanted = move |path: &Path| wanted.iter().any(|it| path.starts_with(it) || it.starts_with(path));
        let mut builder = WalkBuilder::new(folder);
        builder
            .hidden(false)
            .ignore(false)
            .parents(false)
            .require_git(false)
            .filter_entry(move |entry| entry.file_name() != ".git" && is_wanted(entry.path()));
        let mut walk = builder.max_depth(Some(limits::TREE_DEPTH + 2)).build().peekable();
        walk.next().transpose().map_err(io::Error::other)?;
        let mut blobs = HashMap::new();
        Ok(Self { root: read_folder(&mut walk, 1, &mut blobs)?, blobs })
    }

    /// The top of the git work tree that `folder` is in, if it is in one.
    pub fn top(folder: &Path) -> Option<&Path> {
        folder.ancestors().find(|ancestor| ancestor.join(".git").exists())
    }
}

/// Takes from `walk` the entries at `depth`, with everything below them.
fn read_folder(walk: &mut Peekable<Walk>, depth: usize, blobs: &mut HashMap<ObjectId, Blob>) -> io::Result<Arc<Dir>> {
    let hash = |bytes: &[u8]| Oid::hash_object(ObjectType::Blob, bytes).map(super::object_id).map_err(io::Error::other);
    let mut entries = Vec::new();
    let mut listing = Vec::new();
    while let Some(item) = walk.next_if(|item| item.as_ref().map_or(true, |item| item.depth() == depth)) {
        let item = item.map_err(io::Error::other)?;
        let path = item.path();
        let Some(kind) = item.file_type() else { continue };
        let (id, entry) = if kind.is_dir() {
            let dir = read_folder(walk, depth + 1, blobs)?;
            match dir.weight {
                0 => continue,
                _ if path.join(".git").exists() => (dir.id, Entry::Submodule),
                _ => (dir.id, Entry::Dir(dir)),
            }
        } else if kind.is_symlink() {
            let target = fs::read_link(path)?;
            let id = hash(target.as_os_str().as_bytes())?;
            blobs.insert(id, Blob::Link(target));
            (id, Entry::Link(id))
        } else if kind.is_file() {
            let metadata = item.metadata().map_err(io::Error::other)?;
            // A file too large to pack is never read, so any id will do.
            let id = match metadata.len() {
                size if size > limits::SOURCE_BYTES => hash(format!("\0{size}").as_bytes())?,
                _ => Oid::hash_file(ObjectType::Blob, path).map(super::object_id).map_err(io::Error::other)?,
            };
            blobs.insert(id, Blob::File(path.to_owned(), metadata.len()));
            (id, Entry::File { id, executable: metadata.permissions().mode() & 0o100 != 0 })
        } else {
            continue;
        };
        listing.extend([item.file_name().as_bytes(), id.as_bytes()].concat());
        entries.push((item.file_name().as_bytes().to_vec(), entry));
    }
    Ok(Arc::new(Dir::new(hash(&listing)?, entries)))
}

impl Worktree {
    fn blob(&self, id: ObjectId) -> Result<&Blob, Unreadable> {
        self.blobs.get(&id).ok_or_else(|| Unreadable(format!("no file has the id {id}")))
    }
}

impl Blobs for Worktree {
    fn size(&self, id: ObjectId) -> Result<u64, Unreadable> {
        Ok(match self.blob(id)? {
            Blob::File(_, size) => *size,
            Blob::Link(target) => target.as_os_str().len() as u64,
        })
    }

    fn read(&self, id: ObjectId) -> Result<Vec<u8>, Unreadable> {
        match self.blob(id)? {
            Blob::File(path, _) => fs::read(path).map_err(|error| Unreadable(format!("{}: {error}", path.display()))),
            Blob::Link(target) => Ok(target.as_os_str().as_bytes().to_vec()),
        }
    }
}
