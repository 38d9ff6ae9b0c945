//! What replicas tell each other, which all goes through our own namespace.
//!
//! A standby that takes a webhook touches the ConfigMap `hint.<tenant>`, and the leader fetches. The leader writes
//! records, and the standbys fetch, so that what they show is not a poll behind.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::future::join3;
use jiff::Timestamp;
use serde_json::json;
use tokio::{sync::Notify, time::sleep};

use super::{Engine, Mode, SourceWatcher, TenantState};
use crate::cluster::{self, collection_path, object_path};
use model::names::TenantName;
use planner::render::{Key, Kind, labels::Owner};

/// However many webhooks come, a tenant's hints are this far apart.
const BETWEEN_HINTS: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Hints {
    to_send: Notify,
    /// The newest resourceVersion that has led to a fetch.
    heard: AtomicU64,
}

impl Engine {
    /// Passes on the news that a tenant's repo or pull requests have changed, unless this is the leader.
    pub fn hint_leader(&self, tenant: &TenantName) {
        self.tenant(tenant).iter().filter(|_| !self.leads()).for_each(|state| state.hints.to_send.notify_one());
    }

    /// Keeps the tenant's feed filled, and starts over whenever this replica takes the Lease.
    ///
    /// The last leader may have deployed a newer commit than any read here. Acting on an older one would undo it,
    /// and delete the functions that it added.
    ///
    /// This lasts as long as the tenant, so the loops below it box their work: they are small while they sleep.
    pub(super) async fn follow_in_each_term(self: &Arc<Self>, state: &Arc<TenantState>) {
        let mut terms = self.lease.terms();
        state.hints.heard.store(self.newest_word(&state.name), Ordering::Relaxed);
        loop {
            {
                let mut source_watcher = state.source_watcher.lock();
                *source_watcher = SourceWatcher {
                    term: *terms.borrow_and_update(),
                    keys: source_watcher.keys.take(),
                    ..SourceWatcher::default()
                };
            }
            *state.pulls.open.lock() = None;
            let forge = async {
                if self.mode == Mode::Serve {
                    self.follow_forge(state).await;
                }
            };
            tokio::select! {
                _ = terms.changed() => {}
                _ = join3(self.follow_repo(state), forge, self.send_hints(state)) => {}
            }
        }
    }

    pub(super) fn hear_replicas(&self, tenant: &TenantName) {
        let newest = self.newest_word(tenant);
        if self.tenant(tenant).is_some_and(|state| state.hints.heard.fetch_max(newest, Ordering::Relaxed) < newest) {
            self.refresh(tenant);
            self.refresh_pulls(tenant);
        }
    }

    fn newest_word(&self, tenant: &TenantName) -> u64 {
        let inventory = &self.writer.cache.read().inventory;
        match self.leads() {
            true => inventory.get(&self.hint_key(tenant)).map(|hint| hint.revision),
            false => inventory.owned_by(&Owner::state_of(tenant)).map(|live| live.revision).max(),
        }
        .unwrap_or(0)
    }

    async fn send_hints(&self, state: &TenantState) {
        loop {
            state.hints.to_send.notified().await;
            if let Err(error) = Box::pin(self.send_hint(&state.name)).await {
                tracing::warn!(tenant = %state.name, %error, "cannot pass a webhook on; the leader's next poll stands in");
            }
            sleep(BETWEEN_HINTS).await;
        }
    }

    async fn send_hint(&self, tenant: &TenantName) -> Result<(), cluster::Error> {
        let (api, key, labels) =
            (&self.writer.api, self.hint_key(tenant), Owner::state_of(tenant).labels(self.home(), None));
        let hint = json!({ "metadata": { "name": key.name, "labels": labels }, "data": { "at": Timestamp::now() } });
        match api.merge(&object_path(&key), &hint).await {
            Err(error) if error.code() == Some(404) => {
                api.create(&collection_path(key.kind, Some(self.home())), hint.to_string()).await.map(drop)
            }
            written => written.map(drop),
        }
    }

    fn hint_key(&self, tenant: &TenantName) -> Key {
        Key::new(Kind::ConfigMap, self.home(), &format!("hint.{tenant}"))
    }
}
