//! Copies the history from the database into the ledger, and the ledger to its remote. No deploy waits for either.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use backon::Retryable;
use futures::FutureExt;
use jiff::Timestamp;
use tokio::{
    sync::{Mutex, Notify},
    time::sleep,
};

use super::{
    audit_queue::AuditQueue,
    credentials::git_access,
    history::History,
    latest::Latest,
    leadership::Leadership,
    pacing::FOREVER,
    problems::{ProblemKind, Problems},
};
use crate::{
    forge::{self, Forges},
    ledger::{self, Depth, Fact, Ledger, Past, Remote},
    store::{self, Store},
};
use model::{
    digest::Digest,
    names::{TargetId, TenantName},
    platform::Platform,
};
use planner::{Event, Happening, audit::Present};

const EVENTS_AT_ONCE: u32 = 500;
/// Lets a burst of events be written together, and a webhook name the pusher of a commit that a poll found first.
const GATHER: Duration = Duration::from_secs(1);
/// Other replicas store events too, without notifying this one.
const POLL: Duration = Duration::from_secs(10);
const VERIFY_EVERY: Duration = Duration::from_hours(24);
const TERMS_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(crate) enum LedgerError {
    #[error(transparent)]
    Ledger(#[from] ledger::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("cannot read the credentials for the ledger")]
    Access(#[from] forge::Error),
    #[error("the work on the ledger was interrupted")]
    Task(#[from] tokio::task::JoinError),
}

pub(crate) struct LedgerWriter {
    pub(super) path: PathBuf,
    pub(super) store: Store,
    pub(super) history: Arc<History>,
    pub(super) platform: Latest<Platform>,
    pub(super) forges: Arc<Forges>,
    pub(super) leadership: Leadership,
    pub(super) problems: Arc<Problems>,
    pub(super) audits: Arc<AuditQueue>,
    pub(super) state: State,
}

#[derive(Default)]
pub(super) struct State {
    /// It is taken out during a write, so that one which fails or is cancelled leads to opening the ledger again.
    cursor: Mutex<Option<Cursor>>,
    /// Some use of the ledger failed in a way that suggests damage, so all of it is checked before the next write.
    is_suspect: AtomicBool,
    /// Held by the thread that writes, which goes on even if the task that waits for it is cancelled.
    write_lock: Arc<Mutex<()>>,
    /// A question about the past may walk the whole ledger, so they are answered one at a time.
    read_lock: Arc<Mutex<()>>,
    needs_push: Notify,
    was_opened: Notify,
}

/// How far the ledger is. The events up to `seq` are in it, and so are those in `written`.
struct Cursor {
    seq: i64,
    /// The event at `seq`. If it is there no longer, the database has been replaced.
    event: Option<Digest>,
    written: HashSet<Digest>,
    /// The last event in the ledger. If it is another now, the ledger has been replaced.
    tip: Option<Digest>,
}

impl LedgerWriter {
    pub(super) async fn run(self: Arc<Self>) {
        tokio::join!(self.keep_terms_recorded(), self.keep_writing(), self.keep_pushing());
    }

    /// Reads the whole ledger now and then, as damage to old commits would otherwise show only when they are needed.
    pub(super) async fn keep_verifying(self: Arc<Self>) {
        loop {
            if self.path.exists() {
                drop(self.read(|ledger| ledger.verify(Depth::WholeHistory)).await);
            }
            sleep(VERIFY_EVERY).await;
        }
    }

    /// Writes and pushes whatever is left, for a process that is about to end.
    pub(super) async fn close(&self) -> Result<(), LedgerError> {
        self.record_terms().await?;
        self.catch_up().await?;
        self.push().await
    }

    /// What served for `tenant` at a moment, by the ledger.
    pub async fn past(&self, tenant: &TenantName, at: Timestamp) -> Result<Option<Past>, LedgerError> {
        self.catch_up().await?;
        let tenant = tenant.clone();
        let lock = self.state.read_lock.clone().lock_owned().await;
        self.read(move |ledger| {
            let _lock = lock;
            ledger.past(&tenant, at)
        })
        .await
    }

    /// What serves in each of the tenant's targets, as far as the ledger has caught up.
    pub(super) async fn present(&self, tenant: &TenantName) -> Result<BTreeMap<TargetId, Present>, LedgerError> {
        let tenant = tenant.clone();
        self.read(move |ledger| ledger.present(&tenant)).await
    }

    /// Writes the events that the database has and the ledger lacks.
    pub(super) async fn catch_up(&self) -> Result<(), LedgerError> {
        self.problems.track(ProblemKind::Ledger, self.copy_events().await)
    }

    async fn keep_terms_recorded(&self) {
        let mut platforms = self.platform.subscribe();
        loop {
            if !self.leadership.leads() || self.record_terms().await.is_err() {
                sleep(GATHER).await;
                continue;
            }
            tokio::select! {
                // The ledger may have been given another remote.
                _ = platforms.changed() => self.state.needs_push.notify_one(),
                // The database may have been replaced.
                () = self.state.was_opened.notified() => {}
            }
        }
    }

    async fn keep_writing(&self) {
        loop {
            sleep(GATHER).await;
            let mut events = self.history.subscribe();
            if self.leadership.leads() {
                drop((|| self.catch_up()).retry(FOREVER.with_max_delay(POLL)).await);
                drop(tokio::time::timeout(POLL, events.recv()).await);
            }
        }
    }

    async fn keep_pushing(&self) {
        loop {
            self.state.needs_push.notified().await;
            // A standby writes its own copy to answer questions from, and does not push it.
            while !self.leadership.leads() {
                sleep(GATHER).await;
            }
            let push = || self.push().map(|pushed| self.problems.track(ProblemKind::LedgerRemote, pushed));
            drop(push.retry(FOREVER).await);
        }
    }

    /// Records what the platform file grants each tenant that is new, or whose grant has changed.
    async fn record_terms(&self) -> Result<(), store::Error> {
        let recorded = self.store.terms().await?;
        let now = Timestamp::now();
        let mut events = Vec::new();
        let mut digests = BTreeMap::new();
        for (name, tenant) in &self.platform.get().tenants {
            let terms = tenant.terms();
            let digest = Digest::of(&terms);
            if recorded.get(name) != Some(&digest) {
                let target = tenant.target(TargetId::PRODUCTION);
                events.push(Event::new(&target, None, Happening::Terms { terms }, &digest, now));
                digests.insert(name.clone(), digest);
            }
        }
        if events.is_empty() {
            return Ok(());
        }
        self.history.stamp(&mut events);
        self.history.write(&events, TERMS_DEADLINE).await?;
        self.store.set_terms(&digests).await
    }

    async fn copy_events(&self) -> Result<(), LedgerError> {
        let mut kept = self.state.cursor.lock().await;
        let is_current = match &*kept {
            Some(cursor) => self.is_current(cursor).await?,
            None => false,
        };
        let mut cursor = match kept.take() {
            Some(cursor) if is_current => cursor,
            _ => self.open().await?,
        };
        loop {
            let rows = self.store.events_after(cursor.seq, EVENTS_AT_ONCE).await?;
            let Some((last_seq, last_id)) = rows.last().map(|last| (last.seq, last.id)) else { break };
            let mut pushers = self.store.pushers(cursor.seq..=last_seq).await?;
            let mut facts = Vec::new();
            for row in rows.into_iter().filter(|row| !cursor.written.contains(&row.id)) {
                match row.event {
                    Some(event) => facts.push(Fact { event, pusher: pushers.remove(&row.seq) }),
                    None => self.audit_all(),
                }
            }
            let append = move |ledger: &Ledger| {
                ledger.append(&facts)?;
                ledger.last_event()
            };
            cursor = Cursor { seq: last_seq, event: Some(last_id), tip: self.write(append).await?, ..cursor };
            self.state.needs_push.notify_one();
        }
        *kept = Some(cursor);
        Ok(())
    }

    /// Whether the database and the ledger are still those that `cursor` was made for.
    async fn is_current(&self, cursor: &Cursor) -> Result<bool, LedgerError> {
        if let Some(event) = cursor.event
            && self.store.seq_of(event).await? != Some(cursor.seq)
        {
            return Ok(false);
        }
        let has_same_tip = self.read(Ledger::last_event).await.is_ok_and(|tip| tip == cursor.tip);
        Ok(has_same_tip && !self.state.is_suspect.load(Ordering::Relaxed))
    }

    /// Makes the ledger if it is missing or damaged, and finds where it left off.
    async fn open(&self) -> Result<Cursor, LedgerError> {
        let is_suspect = self.state.is_suspect.load(Ordering::Relaxed);
        let depth = if is_suspect { Depth::WholeHistory } else { Depth::LatestCommit };
        self.exclusively(move |path| Ledger::prepare(path, depth)).await?;
        self.state.is_suspect.fetch_and(!is_suspect, Ordering::Relaxed);
        // The remote may hold a history of which the database knows nothing, and that comes first.
        if self.read(Ledger::is_empty).await?
            && let Some(remote) = self.remote().await?
        {
            let from = remote.clone();
            if let Some(theirs) = self.read(move |ledger| ledger.fetch(&from)).await? {
                self.write(move |ledger| ledger.adopt(&remote, theirs)).await?;
            }
        }
        let tip = self.read(Ledger::last_event).await?;
        let seq = match tip {
            Some(tip) => self.store.seq_of(tip).await?,
            None => None,
        };
        let cursor = match seq {
            Some(seq) => Cursor { seq, event: tip, written: HashSet::new(), tip },
            None => Cursor { seq: 0, event: None, written: self.read(Ledger::events).await?, tip },
        };
        self.state.needs_push.notify_one();
        self.state.was_opened.notify_one();
        self.audit_all();
        Ok(cursor)
    }

    fn audit_all(&self) {
        self.audits.add(self.platform.get().tenants.keys());
    }

    async fn push(&self) -> Result<(), LedgerError> {
        // A ledger that has not been opened yet is pushed once it has.
        let Some(remote) = self.remote().await?.filter(|_| self.path.exists()) else { return Ok(()) };
        let push = async |remote: Remote| self.read(move |ledger| ledger.push(&remote)).await;
        let Err(refusal) = push(remote.clone()).await else { return Ok(()) };
        let from = remote.clone();
        let theirs = self.read(move |ledger| ledger.fetch(&from)).await?.ok_or(refusal)?;
        {
            let mut cursor = self.state.cursor.lock().await;
            *cursor = None;
            let from = remote.clone();
            self.write(move |ledger| ledger.adopt(&from, theirs)).await?;
        }
        push(remote).await
    }

    async fn remote(&self) -> Result<Option<Remote>, LedgerError> {
        let platform = self.platform.get();
        let Some(repo) = platform.ledger.as_ref().map(|ledger| ledger.repo.clone()) else { return Ok(None) };
        Ok(Some(Remote { access: git_access(&self.forges, &platform, &repo).await?, repo }))
    }

    /// Runs work that does not move the branch.
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger) -> Result<T, ledger::Error> + Send + 'static,
    ) -> Result<T, LedgerError> {
        let cluster = self.platform.get().cluster.clone();
        self.on_blocking_thread(move |path| work(&Ledger::open(path)?.on_cluster(cluster))).await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger) -> Result<T, ledger::Error> + Send + 'static,
    ) -> Result<T, LedgerError> {
        let cluster = self.platform.get().cluster.clone();
        self.exclusively(move |path| work(&Ledger::open(path)?.on_cluster(cluster))).await
    }

    async fn exclusively<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> Result<T, ledger::Error> + Send + 'static,
    ) -> Result<T, LedgerError> {
        let lock = self.state.write_lock.clone().lock_owned().await;
        self.on_blocking_thread(move |path| {
            let _lock = lock;
            work(path)
        })
        .await
    }

    async fn on_blocking_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> Result<T, ledger::Error> + Send + 'static,
    ) -> Result<T, LedgerError> {
        let path = self.path.clone();
        let done = tokio::task::spawn_blocking(move || work(&path)).await?;
        self.state.is_suspect.fetch_or(done.as_ref().is_err_and(ledger::Error::suggests_damage), Ordering::Relaxed);
        Ok(done?)
    }
}
