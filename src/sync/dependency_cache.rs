//! Keeps built dependencies on disk, so that a push of code alone downloads nothing.

use std::{
    cmp::Reverse,
    fs::{self, File},
    io,
    path::PathBuf,
    time::SystemTime,
};

use tempfile::NamedTempFile;

use model::{digest::Digest, limits, names::TenantName};
use planner::Observed;

/// Beyond this, the archives that were used longest ago are deleted.
const MAX_BYTES: u64 = 512 * limits::MIB;

/// Its folder. Any file in it can be lost.
pub(super) struct DependencyCache(pub PathBuf);

impl DependencyCache {
    /// A Package that is built again has another UID, so an archive is never stale.
    fn path(&self, tenant: &TenantName, built: &Observed) -> PathBuf {
        self.0.join(format!("{tenant}.{}", Digest::of(&(&built.uid, built.build_output()))))
    }

    pub fn open(&self, tenant: &TenantName, built: &Observed) -> Option<File> {
        let file = File::open(self.path(tenant, built)).ok()?;
        file.set_modified(SystemTime::now()).ok().map(|()| file)
    }

    pub fn new_file(&self) -> io::Result<NamedTempFile> {
        fs::create_dir_all(&self.0).and_then(|()| NamedTempFile::new_in(&self.0))
    }

    pub fn insert(&self, tenant: &TenantName, built: &Observed, archive: NamedTempFile) -> io::Result<File> {
        // After a crash, a name must not stand for half an archive.
        archive.as_file().sync_data()?;
        let file = archive.persist(self.path(tenant, built))?;
        let mut all: Vec<_> = self.entries().filter_map(|it| Some((it.metadata().ok()?, it.path()))).collect();
        all.sort_by_key(|(metadata, _)| Reverse(metadata.modified().ok()));
        let mut total = 0;
        for (metadata, path) in all {
            total += metadata.len();
            if total > MAX_BYTES {
                drop(fs::remove_file(path));
            }
        }
        Ok(file)
    }

    pub fn discard(&self, tenant: &TenantName) {
        let own = self.entries().filter(|entry| entry.path().file_stem().is_some_and(|it| it == tenant.as_str()));
        own.for_each(|entry| drop(fs::remove_file(entry.path())));
    }

    fn entries(&self) -> impl Iterator<Item = fs::DirEntry> {
        fs::read_dir(&self.0).into_iter().flatten().flatten()
    }
}
