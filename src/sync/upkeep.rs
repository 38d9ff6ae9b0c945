//! Maintains what a server keeps outside the cluster: the state directory and the database.

use std::{sync::Arc, time::Duration};

use futures::TryFutureExt;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{
    leadership::Leadership,
    pacing::until_ok,
    problems::{ProblemKind, Problems},
    state_dir::StateDir,
    tenant::Tenants,
};
use crate::store::{self, Store};
use model::text::{causes, count};

const CHECK_EVERY: Duration = Duration::from_secs(2);
const PRUNE_EVERY: Duration = Duration::from_hours(1);
/// Looking for damage reads the whole database, so it is done often only while something fails.
const VERIFY_EVERY: Duration = Duration::from_hours(24);
const VERIFY_WHILE_FAILING_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Upkeep {
    pub state_dir: Arc<StateDir>,
    pub store: Store,
    pub leadership: Leadership,
    pub tenants: Arc<Tenants>,
    pub problems: Arc<Problems>,
}

impl Upkeep {
    pub async fn run(self) {
        tokio::join!(self.keep_usable(), self.prune_history());
    }

    async fn keep_usable(&self) {
        let mut verified_at = None;
        loop {
            if self.state_dir.is_lost() {
                tracing::warn!("the state directory is gone, and is being made again");
                until_ok("cannot make the state directory yet", || std::future::ready(self.state_dir.restore())).await;
                self.store.disconnect();
                self.tenants.fetch_all();
            }
            drop(self.problems.track(ProblemKind::Database, self.check_database(&mut verified_at).await));
            let unreadable = self.store.unreadable_events();
            self.problems.set(ProblemKind::UnreadableEvents, (unreadable > 0).then(|| count(unreadable, "event")));
            sleep(CHECK_EVERY).await;
        }
    }

    /// Opens the database if it is not open, and replaces our own SQLite file if that is damaged.
    async fn check_database(&self, verified_at: &mut Option<Instant>) -> Result<(), store::Error> {
        let mut checked = self.store.ping().await;
        if checked.is_err() {
            checked = self.store.connect().and_then(|()| self.store.ping()).await;
        }
        let is_failing =
            checked.is_err() || self.problems.has(ProblemKind::History) || self.problems.has(ProblemKind::Ledger);
        let period = if is_failing { VERIFY_WHILE_FAILING_EVERY } else { VERIFY_EVERY };
        if verified_at.is_none_or(|at| at.elapsed() >= period) {
            checked = self.store.verify().await.and(checked);
            *verified_at = Some(Instant::now());
        }
        if let Err(store::Error::Damaged(finding)) = &checked
            && self.store.is_in(&self.state_dir.database())
        {
            tracing::error!(finding, "the database is damaged, and is replaced with an empty one");
            self.store.disconnect();
            self.state_dir.set_database_aside().map_err(sqlx::Error::Io)?;
            return self.store.connect().await;
        }
        checked
    }

    async fn prune_history(&self) {
        loop {
            sleep(PRUNE_EVERY).await;
            if self.leadership.leads()
                && let Err(error) = self.store.forget_old(Timestamp::now()).await
            {
                tracing::warn!(error = causes(&error), "cannot delete old history");
            }
        }
    }
}
