//! Copies the history from the database into the ledger, and the ledger to its remote. No deploy waits for either.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::sync::{Mutex, Notify};

use super::{credentials::git_access, history::History, latest::Latest, leadership::Leadership, pacing::until_ok};
use crate::{
    forge::{self, Forges},
    ledger::{self, Fact, Ledger, Past, Remote},
    store::{self, Store, Stored},
};
use model::{
    digest::Digest,
    names::{TargetId, TenantName},
    platform::Platform,
    text::causes,
};
use planner::{Event, Happening};

const EVENTS_AT_ONCE: u32 = 500;
/// Lets a burst of events be written together, and a webhook name the pusher of a commit that a poll found first.
const GATHER: Duration = Duration::from_secs(1);
/// Events also come from other replicas, and from a database that has been away.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(crate) enum LedgerError {
    #[error(transparent)]
    Ledger(#[from] ledger::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("cannot read the credentials for the ledger")]
    Access(#[from] forge::Error),
    #[error("the work on the ledger broke off")]
    Task(#[from] tokio::task::JoinError),
}

pub(crate) struct LedgerWriter {
    pub(super) path: PathBuf,
    pub(super) store: Store,
    pub(super) history: Arc<History>,
    pub(super) platform: Latest<Platform>,
    pub(super) forges: Arc<Forges>,
    pub(super) leadership: Leadership,
    pub(super) state: State,
}

#[derive(Default)]
pub(super) struct State {
    /// Taken out while it is being moved, so that a write that fails or is cut off leaves none.
    bookmark: Mutex<Option<Bookmark>>,
    /// Held by the thread that writes, which goes on even if the task that waits for it is cancelled.
    write_lock: Arc<Mutex<()>>,
    has_grown: Notify,
    /// A question about the past may walk the whole ledger, so they are answered one at a time.
    read_lock: Arc<Mutex<()>>,
}

/// The events up to `seq` are in the ledger, and so are those in `written`.
struct Bookmark {
    seq: i64,
    /// The event at `seq`. If it is there no longer, the database has been replaced.
    event: Option<Digest>,
    written: HashSet<Digest>,
}

impl LedgerWriter {
    pub(super) async fn run(self: Arc<Self>) {
        let terms = async {
            let mut platforms = self.platform.subscribe();
            loop {
                if self.leadership.leads() && self.tell_terms().await.is_ok() {
                    drop(platforms.changed().await);
                    // The ledger may have been given another remote.
                    self.state.has_grown.notify_one();
                } else {
                    tokio::time::sleep(GATHER).await;
                }
            }
        };
        let write = async {
            loop {
                tokio::time::sleep(GATHER).await;
                let mut events = self.history.subscribe();
                if self.leadership.leads() {
                    until_ok("cannot write the ledger yet", || self.write_ledger()).await;
                    drop(tokio::time::timeout(LOOK_AGAIN, events.recv()).await);
                }
            }
        };
        let push = async {
            loop {
                self.state.has_grown.notified().await;
                // A standby writes its own copy to answer questions from, and keeps it to itself.
                while !self.leadership.leads() {
                    tokio::time::sleep(GATHER).await;
                }
                until_ok("cannot push the ledger yet", || self.push_ledger()).await;
            }
        };
        tokio::join!(terms, write, push);
    }

    /// Writes and pushes whatever is left, for a process that is about to end.
    pub(super) async fn close(&self, patience: Duration) {
        let close = async {
            self.tell_terms().await?;
            self.write_ledger().await?;
            self.push_ledger().await
        };
        let error = match tokio::time::timeout(patience, close).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => causes(&error),
            Err(_) => format!("it took more than {patience:?}"),
        };
        tracing::error!(error, "the ledger is behind, and catches up at the next start");
    }

    /// What served for `tenant` at a moment, by the ledger.
    pub async fn past(&self, tenant: &TenantName, at: Timestamp) -> Result<Option<Past>, LedgerError> {
        self.write_ledger().await?;
        let (tenant, read_lock) = (tenant.clone(), self.state.read_lock.clone().lock_owned().await);
        self.with_ledger(move |ledger| {
            let _read_lock = read_lock;
            ledger.past(&tenant, at)
        })
        .await
    }

    /// Puts in the history the terms of each tenant that is new, or whose terms have changed.
    async fn tell_terms(&self) -> Result<(), store::Error> {
        let (platform, told, now) = (self.platform.get(), self.store.terms().await?, Timestamp::now());
        let (mut events, mut digests) = (Vec::new(), BTreeMap::new());
        for (name, tenant) in &platform.tenants {
            let terms = tenant.terms();
            let digest = Digest::of(&terms);
            if told.get(name) != Some(&digest) {
                let target = tenant.target(TargetId::PRODUCTION);
                events.push(Event::new(&target, None, Happening::Terms { terms }, &(digest, now), now));
                digests.insert(name.clone(), digest);
            }
        }
        self.history.emit(events).await;
        self.store.set_terms(&digests).await
    }

    async fn write_ledger(&self) -> Result<(), LedgerError> {
        let (store, mut kept) = (&self.store, self.state.bookmark.lock().await);
        let mut bookmark = match kept.take() {
            Some(bookmark @ Bookmark { event: None, .. }) => bookmark,
            Some(bookmark @ Bookmark { event: Some(event), seq, .. }) if store.seq_of(event).await? == Some(seq) => {
                bookmark
            }
            _ => self.open_ledger().await?,
        };
        loop {
            let events = store.events_after(bookmark.seq, EVENTS_AT_ONCE).await?;
            let Some((last, event)) = events.last().map(|last| (last.seq, last.event.id)) else { break };
            let mut pushers = store.pushers(bookmark.seq..=last).await?;
            let news = events.into_iter().filter(|stored| !bookmark.written.contains(&stored.event.id));
            let facts: Vec<_> =
                news.map(|Stored { seq, event }| Fact { event, pusher: pushers.remove(&seq) }).collect();
            self.with_write_lock(move |path| Ledger::open(path)?.append(&facts)).await?;
            self.state.has_grown.notify_one();
            (bookmark.seq, bookmark.event) = (last, Some(event));
        }
        *kept = Some(bookmark);
        Ok(())
    }

    /// Finds where the ledger left off.
    async fn open_ledger(&self) -> Result<Bookmark, LedgerError> {
        self.with_write_lock(Ledger::prepare).await?;
        // The remote may hold a history of which the database knows nothing, and that comes first.
        if self.with_ledger(Ledger::is_empty).await?
            && let Some(remote) = self.ledger_remote().await?
        {
            let from = remote.clone();
            if let Some(theirs) = self.with_ledger(move |ledger| ledger.fetch(&from)).await? {
                self.with_write_lock(move |path| Ledger::open(path)?.adopt(&remote, theirs)).await?;
            }
        }
        self.state.has_grown.notify_one();
        if let Some(last) = self.with_ledger(Ledger::last_event).await?
            && let Some(seq) = self.store.seq_of(last).await?
        {
            return Ok(Bookmark { seq, event: Some(last), written: HashSet::new() });
        }
        Ok(Bookmark { seq: 0, event: None, written: self.with_ledger(Ledger::events).await? })
    }

    async fn push_ledger(&self) -> Result<(), LedgerError> {
        // A ledger that has not been opened yet is pushed once it has.
        let Some(remote) = self.ledger_remote().await?.filter(|_| self.path.exists()) else {
            return Ok(());
        };
        let push = async |remote: Remote| self.with_ledger(move |ledger| ledger.push(&remote)).await;
        let Err(refusal) = push(remote.clone()).await else { return Ok(()) };
        let (from, to) = (remote.clone(), remote.clone());
        let theirs = self.with_ledger(move |ledger| ledger.fetch(&from)).await?.ok_or(refusal)?;
        {
            let mut bookmark = self.state.bookmark.lock().await;
            *bookmark = None;
            self.with_write_lock(move |path| Ledger::open(path)?.adopt(&remote, theirs)).await?;
        }
        push(to).await
    }

    async fn ledger_remote(&self) -> Result<Option<Remote>, LedgerError> {
        let platform = self.platform.get();
        let Some(repo) = platform.ledger.as_ref().map(|ledger| ledger.repo.clone()) else { return Ok(None) };
        Ok(Some(Remote { access: git_access(&self.forges, &platform, &repo).await?, repo }))
    }

    /// For work that does not move the branch.
    async fn with_ledger<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger) -> Result<T, ledger::Error> + Send + 'static,
    ) -> Result<T, LedgerError> {
        let path = self.path.clone();
        Ok(tokio::task::spawn_blocking(move || work(&Ledger::open(&path)?)).await??)
    }

    async fn with_write_lock(
        &self,
        work: impl FnOnce(&std::path::Path) -> Result<(), ledger::Error> + Send + 'static,
    ) -> Result<(), LedgerError> {
        let (path, write_lock) = (self.path.clone(), self.state.write_lock.clone().lock_owned().await);
        let written = tokio::task::spawn_blocking(move || {
            let _write_lock = write_lock;
            work(&path)
        });
        Ok(written.await??)
    }
}
