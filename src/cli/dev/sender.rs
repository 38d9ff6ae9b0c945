//! Watches the working tree, and sends the server what has changed in it.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::{sync::Notify, time::Instant};

use crate::{
    cli::{
        Error, Exit,
        client::Client,
        local::{Folder, Local},
    },
    server::api::dev::{End, Run, Save},
};
use model::{
    digest::Digest,
    limits,
    names::{CommitId, PreviewId, RepoPath, TenantName},
    source::{Entry, Reader},
};

/// An editor's save is several file events, which are over after this long.
const SETTLE: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Saved {
    pub preview: PreviewId,
    pub commit: CommitId,
    pub at: Instant,
}

pub struct Sender<'a> {
    client: &'a Client,
    /// The run's path in the API.
    path: String,
    name: String,
    folder: Folder,
    /// The commit that the server has last taken, and every object that it has been sent.
    last: Option<CommitId>,
    sent: HashSet<git2::Oid>,
    watcher: RecommendedWatcher,
    watched: HashSet<PathBuf>,
    events: Arc<Notify>,
}

impl<'a> Sender<'a> {
    pub fn new(client: &'a Client, tenant: &TenantName, dir: &Path, path: RepoPath) -> Result<Self, Error> {
        let events = Arc::new(Notify::new());
        let listener = events.clone();
        // Without the mask, our own reads would raise events.
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = RecommendedWatcher::new(move |_| listener.notify_one(), config);
        Ok(Self {
            client,
            path: format!("/tenants/{tenant}/dev"),
            name: Digest::of_bytes(std::path::absolute(dir)?.as_os_str().as_encoded_bytes()).to_string(),
            folder: Folder::at(dir).of_tenant_in(path),
            last: None,
            sent: HashSet::new(),
            watcher: watcher.map_err(|error| Error::new(Exit::Failed, format!("cannot watch files: {error}")))?,
            watched: HashSet::new(),
            events,
        })
    }

    pub async fn changed(&self) {
        self.events.notified().await;
        // A file that is written without a pause, such as a log, must not hold up the others.
        let quiet = async { while tokio::time::timeout(SETTLE, self.events.notified()).await.is_ok() {} };
        drop(tokio::time::timeout(20 * SETTLE, quiet).await);
    }

    /// `None` if nothing has changed.
    pub async fn save(&mut self) -> Result<Option<Saved>, Error> {
        let is_partial = self.last.is_some();
        let mut saved = self.send().await;
        // The server asks for everything when it has ended the run, or has stored enough changes.
        if is_partial && self.last.is_none() && matches!(saved, Err(Error::Message { exit: Exit::Failed, .. })) {
            saved = self.send().await;
        }
        saved
    }

    async fn send(&mut self) -> Result<Option<Saved>, Error> {
        let at = Instant::now();
        let local = self.folder.read(None)?;
        self.watch(&local);
        let wanted = files_to_send(&local)?;
        let mut sent = if self.last.is_some() { self.sent.clone() } else { HashSet::new() };
        let packed = local.worktree.pack(&wanted, &mut sent);
        let (commit, pack) = packed.map_err(|error| Error::new(Exit::Failed, error.to_string()))?;
        if self.last.as_ref() == Some(&commit) {
            return Ok(None);
        }
        if pack.len() as u64 > limits::DEV_PACK_BYTES {
            let message = format!("the files to send take more than {} MiB", limits::DEV_PACK_BYTES >> 20);
            return Err(Error::new(Exit::Failed, message).hint("name one function's folder, or have git ignore more"));
        }
        // If the answer is lost, it is not known what the server has.
        let after = self.last.take();
        let save = Save { name: self.name.clone(), commit: commit.clone(), after, pack: BASE64_STANDARD.encode(pack) };
        let Run { preview } = self.client.post(&self.path, &save).await?;
        (self.last, self.sent) = (Some(commit.clone()), sent);
        Ok(Some(Saved { preview, commit, at }))
    }

    /// Watches each folder by itself, and so none that git ignores, such as `node_modules`.
    fn watch(&mut self, local: &Local) {
        let mut pending: Vec<RepoPath> = local.looked_at.iter().cloned().collect();
        let mut folders = HashSet::new();
        while let Some(path) = pending.pop() {
            match local.worktree.root.find(&path) {
                Some(Entry::Dir(dir)) => {
                    let inner = dir.entries().filter(|(_, entry)| matches!(entry, Entry::Dir(_)));
                    pending.extend(inner.map(|(name, _)| path.child(name)));
                    folders.insert(local.top.join(path.as_str()))
                }
                _ => folders.insert(local.top.join(path.parent().as_str())),
            };
        }
        // A folder that cannot be watched is still polled.
        folders.retain(|it| self.watched.contains(it) || self.watcher.watch(it, RecursiveMode::NonRecursive).is_ok());
        self.watched = folders;
    }

    pub async fn end(&self) -> Result<(), Error> {
        self.client.post(&format!("{}/end", self.path), &End { name: self.name.clone() }).await.map(|_: Run| ())
    }
}

/// What the functions are made from, but no secret: a preview's come from the tracked branch. A file of credentials
/// stays on this machine too, unless a function asks to ship it.
fn files_to_send(local: &Local) -> Result<HashSet<RepoPath>, Error> {
    let reader = Reader::new(&local.worktree.root, &local.worktree);
    let (mut pending, mut files) = (Vec::from_iter(local.looked_at.iter().cloned()), HashSet::new());
    while let Some(path) = pending.pop() {
        match reader.root.find(&path).filter(|_| !path.is_within(&local.secrets_folder)) {
            Some(Entry::Dir(dir)) => pending.extend(dir.entries().map(|(name, _)| path.child(name))),
            Some(Entry::File { id, .. }) if local.source.keeps_back(&path, id, &reader).unwrap_or(true) => {
                if let Some(refusal) = local.source.problems().into_iter().find(|it| *it.file == *path.as_str()) {
                    return Err(Error::Problems(vec![refusal.clone()]));
                }
            }
            Some(_) => drop(files.insert(path)),
            None => {}
        }
    }
    Ok(files)
}
