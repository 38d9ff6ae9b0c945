//! A folder on disk, as git would commit it. Nothing is written to the folder or to its repo.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::Arc,
};

use git2::{
    AttrCheckFlags, Delta, DiffOptions, FileMode, Index, IndexEntry, IndexEntryExtendedFlag, IndexTime, ObjectType,
    Oid, Repository, Signature, Time, TreeWalkMode, TreeWalkResult,
};
use tempfile::TempDir;

use super::{Checkout, Error, Objects, object_id, objects};
use model::{
    limits,
    names::{CommitId, ObjectId, RepoPath},
    source::{Blobs, Dir, Unreadable},
};

/// Above that of the backends on disk, so that new objects stay in memory.
const IN_MEMORY_PRIORITY: i32 = 1000;

pub struct Worktree {
    pub root: Arc<Dir>,
    /// `None` for a folder that is in no repo.
    pub checkout: Option<Checkout>,
    repo: Repository,
    index: Index,
    /// The real sizes of the files that are too large to pack, and so were not read.
    oversized: HashMap<ObjectId, u64>,
    _scratch: Option<TempDir>,
}

impl Worktree {
    /// Takes in the changes at or below `wanted`, since `top` may be far larger than the functions in it. The rest is
    /// as git's index has it.
    pub fn read(top: &Path, wanted: &[RepoPath]) -> Result<Self, Error> {
        super::configure();
        let (repo, scratch) = match top.join(".git").exists().then(|| Repository::open(top)) {
            Some(Ok(repo)) => (repo, None),
            // libgit2 cannot open every repo that git can make.
            _ => scratch_repo(top)?,
        };
        repo.odb()?.add_new_mempack_backend(IN_MEMORY_PRIORITY)?;
        let mut index = open_index(&repo)?;
        let oversized = stage(&repo, &mut index, wanted)?;
        let tree = index.write_tree()?;
        let checkout = scratch.is_none().then(|| Checkout::with_tree(&repo, tree)).transpose()?;
        let folders = Default::default();
        let objects = Objects::new(repo, &folders);
        let root = objects.root(object_id(tree))?;
        Ok(Self { root, checkout, repo: objects.repo, index, oversized, _scratch: scratch })
    }

    /// The top of the git work tree that `folder` is in, unless git ignores the folder there.
    pub fn top(folder: &Path) -> Option<&Path> {
        let top = folder.ancestors().find(|ancestor| ancestor.join(".git").exists())?;
        let is_ignored = || Repository::open(top).ok()?.is_path_ignored(folder.strip_prefix(top).ok()?).ok();
        (top == folder || is_ignored() != Some(true)).then_some(top)
    }

    /// The folder to read for `folder`, which is `otherwise` if it is in no repo, and the path from there.
    pub fn locate<'a>(folder: &'a Path, otherwise: &'a Path) -> (&'a Path, RepoPath) {
        let top = Self::top(folder).unwrap_or(otherwise);
        let within = folder.strip_prefix(top).ok().and_then(|within| within.to_str()?.parse().ok());
        within.map_or((folder, RepoPath::default()), |within| (top, within))
    }

    /// Makes a commit of these `files`, and a pack of those of its objects that are not in `sent` yet.
    pub fn pack(mut self, files: &HashSet<RepoPath>, sent: &mut HashSet<Oid>) -> Result<(CommitId, Vec<u8>), Error> {
        let is_wanted =
            |entry: &IndexEntry| String::from_utf8_lossy(&entry.path).parse().is_ok_and(|it| files.contains(&it));
        let kept: Vec<_> = self.index.iter().filter(is_wanted).collect();
        self.index.clear()?;
        kept.iter().try_for_each(|entry| self.index.add(entry))?;
        let tree = self.repo.find_tree(self.index.write_tree()?)?;
        // With a fixed time, the same files make the same commit.
        let author = Signature::new("fission-gitops dev", "dev@localhost", &Time::new(0, 0))?;
        let commit = self.repo.commit(None, &author, &author, "Working tree", &tree, &[])?;
        let mut objects = vec![commit, tree.id()];
        tree.walk(TreeWalkMode::PreOrder, |_, entry| {
            objects.extend((entry.kind() != Some(ObjectType::Commit)).then(|| entry.id()));
            TreeWalkResult::Ok
        })?;
        let (mut builder, mut pack) = (self.repo.packbuilder()?, git2::Buf::new());
        // A pack is never empty, so the commit is always in it.
        sent.remove(&commit);
        objects.into_iter().filter(|id| sent.insert(*id)).try_for_each(|id| builder.insert_object(id, None))?;
        builder.write_buf(&mut pack)?;
        Ok((commit.to_string().parse().map_err(|error| Error::Damaged(format!("{error}")))?, pack.to_vec()))
    }
}

/// An empty repo elsewhere, whose work tree is `folder`.
fn scratch_repo(folder: &Path) -> Result<(Repository, Option<TempDir>), Error> {
    let scratch = tempfile::tempdir().map_err(|error| Error::Damaged(error.to_string()))?;
    let mut repo = Repository::init_bare(&scratch)?;
    repo.set_workdir(folder, false)?;
    Ok((repo, Some(scratch)))
}

/// Git's index with its conflicts settled. If libgit2 cannot read it, as when it is split, one made from HEAD.
fn open_index(repo: &Repository) -> Result<Index, git2::Error> {
    let Ok(mut index) = repo.index() else {
        let mut index = Index::new_ext(repo.object_format())?;
        index.read_tree(&repo.head()?.peel_to_tree()?)?;
        repo.set_index(&mut index)?;
        return Ok(index);
    };
    let conflicts: Vec<_> = index.conflicts()?.flatten().filter_map(|it| it.our.or(it.their).or(it.ancestor)).collect();
    for conflict in conflicts {
        let path = Path::new(OsStr::from_bytes(&conflict.path));
        index.add_path(path).or_else(|_| index.remove_path(path))?;
    }
    Ok(index)
}

/// Does what `git add --all` would, and returns the sizes of the files that it left unread.
fn stage(repo: &Repository, index: &mut Index, wanted: &[RepoPath]) -> Result<HashMap<ObjectId, u64>, git2::Error> {
    let mut options = DiffOptions::new();
    options.include_untracked(true).recurse_untracked_dirs(true).include_typechange(true).ignore_submodules(true);
    for path in wanted.iter().filter(|_| !wanted.iter().any(RepoPath::is_root)) {
        options.disable_pathspec_match(true).pathspec(path.as_str())?;
    }
    let mut oversized = HashMap::new();
    for delta in repo.diff_index_to_workdir(Some(index), Some(&mut options))?.deltas() {
        let file = delta.new_file();
        let Some(path) = file.path() else { continue };
        let is_in_lfs = || repo.get_attr(path, "filter", AttrCheckFlags::default()).ok().flatten() == Some("lfs");
        if delta.status() == Delta::Deleted {
            // A sparse checkout leaves files out without deleting them.
            let flags = index.get_path(path, 0).map(|it| IndexEntryExtendedFlag::from_bits_truncate(it.flags_extended));
            if !flags.is_some_and(|flags| flags.is_skip_worktree()) {
                index.remove_path(path)?;
            }
        } else if file.mode() == FileMode::Tree {
            // Git does not look into a folder that is a repo of its own.
            index.add(&entry(path.components().as_path(), FileMode::Commit, repo.blob(&[])?))?;
        } else if is_in_lfs() {
            // libgit2 runs no filter programs, and git would commit a pointer like this one.
            let pointer =
                format!("version https://git-lfs.github.com/spec/v1\noid sha256:{:064}\nsize {}\n", 0, file.size());
            index.add(&entry(path, FileMode::Blob, repo.blob(pointer.as_bytes())?))?;
        } else if file.size() > limits::SOURCE_BYTES {
            let id = repo.blob(format!("\0{}", file.size()).as_bytes())?;
            oversized.insert(object_id(id), file.size());
            index.add(&entry(path, FileMode::Blob, id))?;
        } else {
            index.add_path(path)?;
        }
    }
    Ok(oversized)
}

fn entry(path: &Path, mode: FileMode, id: Oid) -> IndexEntry {
    let (time, path) = (IndexTime::new(0, 0), path.as_os_str().as_bytes().to_vec());
    let [dev, ino, uid, gid, file_size] = [0; _];
    IndexEntry {
        ctime: time,
        mtime: time,
        dev,
        ino,
        mode: mode.into(),
        uid,
        gid,
        file_size,
        id,
        flags: 0,
        flags_extended: 0,
        path,
    }
}

impl Blobs for Worktree {
    fn size(&self, id: ObjectId) -> Result<u64, Unreadable> {
        self.oversized.get(&id).map_or_else(|| objects::blob_size(&self.repo, id), |size| Ok(*size))
    }

    fn read(&self, id: ObjectId) -> Result<Vec<u8>, Unreadable> {
        objects::read_blob(&self.repo, id)
    }
}
