//! The folder for the mirrors and SQLite. Everything in it can be lost.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

use super::dependency_cache::DependencyCache;

const DATABASE: &str = "fission-gitops.db";

pub struct StateDir {
    pub path: PathBuf,
    /// Names this process in the Lease. The lock makes it safe for the next process here to use the same
    /// name, and with it the Lease of one that was killed, at once.
    pub identity: String,
    lock: Mutex<File>,
}

impl StateDir {
    pub fn open(path: &Path) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let mut lock =
            File::options().read(true).write(true).create(true).truncate(false).open(path.join("identity"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another fission-gitops is using it"),
            TryLockError::Error(error) => error,
        })?;
        let mut token = String::new();
        if lock.read_to_string(&mut token)? == 0 {
            token = format!("{:016x}", fastrand::u64(..));
            lock.write_all(token.as_bytes())?;
        }
        // The host and the path are included, so that a copy of the folder gets another identity.
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "fission-gitops".to_owned());
        let path = path.canonicalize()?;
        let identity =
            format!("{host}-{:.12}", model::digest::Digest::of(&(path.to_string_lossy(), token)).to_string());
        Ok(Self { path, identity, lock: Mutex::new(lock) })
    }

    /// Whether someone has deleted the folder.
    pub fn is_lost(&self) -> bool {
        self.lock.lock().metadata().is_ok_and(|file| file.nlink() == 0)
    }

    /// Makes the folder again after it was deleted. This process keeps its name in the Lease.
    pub fn restore(&self) -> io::Result<()> {
        if self.is_lost() {
            *self.lock.lock() = Self::open(&self.path)?.lock.into_inner();
        }
        Ok(())
    }

    pub fn mirror(&self, name: &str) -> PathBuf {
        self.path.join("mirrors").join(format!("{name}.git"))
    }

    pub(super) fn dependencies(&self) -> DependencyCache {
        DependencyCache(self.path.join("dependencies"))
    }

    pub fn ledger(&self) -> PathBuf {
        self.path.join("ledger")
    }

    /// Moves SQLite's files into a new folder beside them, so that an empty database takes their place.
    pub(super) fn set_database_aside(&self) -> io::Result<()> {
        let folder =
            self.database().with_added_extension(format!("damaged-{}", jiff::Timestamp::now().as_millisecond()));
        fs::create_dir(&folder)?;
        // The database goes last, as a log that was left behind would be applied to the new one.
        for name in ["-wal", "-shm", ""].map(|suffix| format!("{DATABASE}{suffix}")) {
            match fs::rename(self.path.join(&name), folder.join(&name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                moved => moved?,
            }
        }
        Ok(())
    }

    /// The newest copy of `original` that was set aside as damaged.
    pub(super) fn damaged_copy(&self, original: &Path) -> Option<PathBuf> {
        let start = original.with_added_extension("damaged-").display().to_string();
        let paths = fs::read_dir(&self.path).ok()?.flatten().map(|entry| entry.path());
        paths.filter(|path| path.to_string_lossy().starts_with(&start)).max()
    }

    pub fn database(&self) -> PathBuf {
        self.path.join(DATABASE)
    }
}
