//! Reports changes to local repos and to the platform file. Polling covers whatever this misses.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::watch;

type Folders = Mutex<HashMap<PathBuf, watch::Sender<()>>>;

pub(super) struct FileWatcher {
    watcher: Option<Mutex<RecommendedWatcher>>,
    folders: Arc<Folders>,
}

impl FileWatcher {
    pub fn new() -> Self {
        let folders = Arc::<Folders>::default();
        let listeners = folders.clone();
        let handle = move |event: notify::Result<notify::Event>| {
            // Git writes a ref under another name first, and then renames it.
            let paths = event.map(|event| event.paths).unwrap_or_default();
            for path in paths.iter().filter(|path| path.extension().is_none_or(|extension| extension != "lock")) {
                let listeners = listeners.lock();
                for changed in path.ancestors().filter_map(|folder| listeners.get(folder)) {
                    changed.send_replace(());
                }
            }
        };
        // Without the mask, our own reads would raise events.
        let watcher = RecommendedWatcher::new(handle, Config::default().with_event_kinds(EventKindMask::CORE));
        let watcher = watcher.inspect_err(|error| tracing::warn!(%error, "cannot watch files; they are only polled"));
        Self { watcher: watcher.ok().map(Mutex::new), folders }
    }

    pub fn repo(&self, repo: &Path) -> Changes {
        let branches =
            [repo.join(".git/refs/heads"), repo.join("refs/heads")].into_iter().find(|folder| folder.is_dir());
        Changes(branches.and_then(|folder| self.watch(&folder, RecursiveMode::Recursive)))
    }

    /// Watches the folder, since editors and Kubernetes replace a file and do not write to it.
    pub fn file(&self, file: &Path) -> Changes {
        Changes(std::path::absolute(file).ok().and_then(|file| self.watch(file.parent()?, RecursiveMode::NonRecursive)))
    }

    fn watch(&self, folder: &Path, mode: RecursiveMode) -> Option<watch::Receiver<()>> {
        let folder = folder.canonicalize().ok()?;
        let watched = self.watcher.as_ref()?.lock().watch(&folder, mode);
        watched.inspect_err(|error| tracing::warn!(%error, "cannot watch a folder; it is only polled")).ok()?;
        Some(self.folders.lock().entry(folder).or_default().subscribe())
    }
}

#[derive(Default)]
pub(super) struct Changes(Option<watch::Receiver<()>>);

impl Changes {
    pub fn is_watching(&self) -> bool {
        self.0.is_some()
    }

    /// Never returns if nothing is being watched.
    pub async fn next(&mut self) {
        let Some(receiver) = &mut self.0 else { return std::future::pending().await };
        if receiver.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
