//! Looks after what a server keeps outside the cluster.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::sleep;

use super::Engine;
use model::text::causes;

const LOOK_EVERY: Duration = Duration::from_secs(2);
const FORGET_EVERY: Duration = Duration::from_hours(1);

impl Engine {
    /// Mirrors come back with the next fetch; the folder and SQLite's tables have to be made again.
    pub(super) async fn restore_state_dir(self: Arc<Self>) {
        loop {
            sleep(LOOK_EVERY).await;
            if !self.state_dir.is_lost() {
                continue;
            }
            tracing::warn!("the state directory is gone, and is being made again");
            while let Err(error) = self.start_afresh().await {
                tracing::warn!(error, "cannot make the state directory yet");
                sleep(LOOK_EVERY).await;
            }
            self.platform().tenants.keys().for_each(|tenant| self.refresh(tenant));
        }
    }

    async fn start_afresh(&self) -> Result<(), String> {
        self.state_dir.restore().map_err(|error| causes(&error))?;
        self.history.store.reconnect().await.map_err(|error| causes(&error))
    }

    pub(super) async fn forget_old_history(self: Arc<Self>) {
        loop {
            sleep(FORGET_EVERY).await;
            if self.leads()
                && let Err(error) = self.history.store.forget_old(Timestamp::now()).await
            {
                tracing::warn!(error = causes(&error), "cannot delete old history");
            }
        }
    }
}
