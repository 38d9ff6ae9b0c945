//! The repo on disk: opening it after a crash, making commits, and keeping it small.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use git2::{
    Commit, ErrorCode, FileMode, ObjectType, Oid, Repository, RepositoryInitOptions, Signature,
    build::TreeUpdateBuilder,
};

use super::Error;
use model::names::{ClusterName, ObjectId};

pub(super) const BRANCH: &str = "refs/heads/main";
/// Each commit has its own copy of the list of tenants until it is packed, where only the difference is kept.
const MAX_LOOSE_COMMITS: usize = 200;

pub struct Ledger {
    pub(super) repo: Repository,
    /// Installations in several clusters can share one history. Each reads and writes only its own part.
    pub(super) cluster: Option<ClusterName>,
}

/// A file's new contents, or `None` to remove what is at the path.
pub(super) type Edit = (String, Option<Oid>);

/// How much of the ledger is read to look for damage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    LatestCommit,
    WholeHistory,
}

impl Ledger {
    pub fn open(path: &Path) -> Result<Self, Error> {
        crate::git::configure();
        Ok(Self { repo: Repository::open_bare(path)?, cluster: None })
    }

    pub fn on_cluster(self, cluster: Option<ClusterName>) -> Self {
        Self { cluster, ..self }
    }

    /// Where this cluster keeps what would otherwise be at `path`. No tenant's name has a dot.
    pub(super) fn own_path(&self, path: &str) -> String {
        self.cluster.as_ref().map_or_else(|| path.to_owned(), |cluster| format!("cluster.{cluster}/{path}"))
    }

    pub(super) fn is_own(&self, commit: &Commit<'_>) -> bool {
        super::message::trailers(commit, "Cluster").next() == self.cluster.as_ref().map(ClusterName::as_str)
    }

    /// Makes sure that there is a ledger at `path` that can be written to. A damaged one is set aside.
    ///
    /// No other writer may be at work.
    pub fn prepare(path: &Path, depth: Depth) -> Result<(), Error> {
        if path.exists() {
            match Self::open(path).and_then(|ledger| ledger.verify(depth)) {
                Ok(()) => return remove_locks(&path.join("refs")),
                Err(error) if error.suggests_damage() => {
                    let aside = path.with_extension(format!("damaged-{}", jiff::Timestamp::now().as_millisecond()));
                    tracing::error!(%error, kept = %aside.display(), "the ledger is damaged, and is made again");
                    fs::rename(path, aside)?;
                }
                Err(error) => return Err(error),
            }
        }
        crate::git::configure();
        let mut options = RepositoryInitOptions::new();
        Repository::init_opts(path, options.bare(true).external_template(false).initial_head(BRANCH)?)?;
        Ok(())
    }

    /// Reads every object down to `depth`, which makes libgit2 check each against its id.
    pub fn verify(&self, depth: Depth) -> Result<(), Error> {
        let mut seen = HashSet::new();
        let mut next = self.tip()?;
        while let Some(commit) = next {
            let mut trees = vec![commit.tree_id()];
            while let Some(tree) = trees.pop() {
                for entry in self.repo.find_tree(tree)?.iter().filter(|entry| seen.insert(entry.id())) {
                    match entry.kind() {
                        Some(ObjectType::Tree) => trees.push(entry.id()),
                        Some(ObjectType::Blob) => drop(self.repo.find_blob(entry.id())?),
                        _ => {}
                    }
                }
            }
            let parent = commit.parent_ids().next().filter(|_| depth == Depth::WholeHistory);
            next = parent.map(|id| self.repo.find_commit(id)).transpose()?;
        }
        Ok(())
    }

    pub fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.tip()?.is_none())
    }

    pub(super) fn target(&self, reference: &str) -> Result<Option<Oid>, Error> {
        match self.repo.refname_to_id(reference) {
            Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
            id => Ok(Some(id?)),
        }
    }

    pub(super) fn tip(&self) -> Result<Option<Commit<'_>>, Error> {
        Ok(self.target(BRANCH)?.map(|id| self.repo.find_commit(id)).transpose()?)
    }

    /// Makes a commit without moving any branch.
    pub(super) fn commit(
        &self,
        parent: Option<&Commit<'_>>,
        edits: &[Edit],
        author: &Signature<'_>,
        committer: &Signature<'_>,
        message: &str,
    ) -> Result<Commit<'_>, Error> {
        let base = match parent {
            Some(parent) => parent.tree()?,
            None => self.repo.find_tree(self.repo.treebuilder(None)?.write()?)?,
        };
        let mut update = TreeUpdateBuilder::new();
        for (path, contents) in edits {
            match contents {
                Some(blob) => _ = update.upsert(path.as_str(), *blob, FileMode::Blob),
                None if base.get_path(path.as_ref()).is_ok() => _ = update.remove(path.as_str()),
                None => {}
            }
        }
        let tree = self.repo.find_tree(update.create_updated(&self.repo, &base)?)?;
        Ok(self.repo.find_commit(self.repo.commit(None, author, committer, message, &tree, parent.as_slice())?)?)
    }

    pub(super) fn advance(&self, tip: Oid) -> Result<(), Error> {
        self.repo.reference(BRANCH, tip, true, "")?;
        self.pack(tip)
    }

    /// Packs every loose object, even those that the walk leaves out: commits fetched on top of them need them.
    fn pack(&self, tip: Oid) -> Result<(), Error> {
        let objects = self.repo.path().join("objects");
        let is_loose = |id: &Oid| objects.join(&id.to_string()[..2]).join(&id.to_string()[2..]).exists();
        let parent = |id: &Oid| self.repo.find_commit(*id).ok()?.parent_id(0).ok();
        let loose: Vec<_> = std::iter::successors(Some(tip), parent).take_while(is_loose).collect();
        if loose.len() < MAX_LOOSE_COMMITS {
            return Ok(());
        }
        let mut walk = self.repo.revwalk()?;
        let mut pack = self.repo.packbuilder()?;
        walk.push(tip)?;
        if let Some(packed) = loose.last().and_then(parent) {
            walk.hide(packed)?;
        }
        pack.insert_walk(&mut walk)?;
        let is_fan_out = |folder: &PathBuf| folder.file_name().is_some_and(|name| name.len() == 2);
        let folders: Vec<_> = entries(&objects)?.into_iter().filter(is_fan_out).collect();
        for folder in &folders {
            // A crash can leave an object empty, and then there is nothing to keep.
            for file in entries(folder)?.iter().filter(|file| file.metadata().is_ok_and(|it| it.len() > 0)) {
                let id: String = file.strip_prefix(&objects).unwrap_or(file).to_string_lossy().replace('/', "");
                if let Ok(id) = id.parse::<ObjectId>() {
                    pack.insert_object(Oid::from_bytes(id.as_bytes())?, None)?;
                }
            }
        }
        pack.write(&objects.join("pack"), 0)?;
        for file in entries(&objects.join("pack"))? {
            fs::File::open(file)?.sync_all()?;
        }
        Ok(folders.into_iter().try_for_each(fs::remove_dir_all)?)
    }
}

fn entries(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// A process that was killed while it moved a ref has left that ref locked.
fn remove_locks(folder: &Path) -> Result<(), Error> {
    for path in entries(folder)? {
        if path.is_dir() {
            remove_locks(&path)?;
        } else if path.extension().is_some_and(|extension| extension == "lock") {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
