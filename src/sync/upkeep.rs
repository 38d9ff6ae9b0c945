//! Maintains what a server keeps outside the cluster: the state directory and the database.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::sleep;

use super::{leadership::Leadership, pacing::until_ok, state_dir::StateDir, tenant::Tenants};
use crate::store::Store;
use model::text::causes;

const CHECK_EVERY: Duration = Duration::from_secs(2);
const PRUNE_EVERY: Duration = Duration::from_hours(1);

pub(super) struct Upkeep {
    pub state_dir: Arc<StateDir>,
    pub store: Store,
    pub leadership: Leadership,
    pub tenants: Arc<Tenants>,
}

impl Upkeep {
    pub async fn run(self) {
        tokio::join!(self.keep_state_dir(), self.prune_history());
    }

    /// Mirrors come back with the next fetch, but the folder and SQLite's tables have to be made again.
    async fn keep_state_dir(&self) {
        loop {
            sleep(CHECK_EVERY).await;
            if self.state_dir.is_lost() {
                tracing::warn!("the state directory is gone, and is being made again");
                until_ok("cannot make the state directory yet", || std::future::ready(self.state_dir.restore())).await;
                until_ok("cannot open the database yet", || self.store.reconnect()).await;
                self.tenants.fetch_all();
            }
        }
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
