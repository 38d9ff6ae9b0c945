//! How replicas tell each other that a repo has changed, through our own namespace.
//!
//! A standby that receives a webhook updates the ConfigMap `hint.<tenant>`, and the leader fetches. When the leader
//! writes records, the standbys fetch, so that what they show is not a poll behind.

use std::{sync::atomic::Ordering, time::Duration};

use jiff::Timestamp;
use tokio::time::sleep;

use super::{leadership::Leadership, tenant::TenantState};
use crate::cluster::{self, Writer, collection_path, object_path, state_config_map};
use model::names::TenantName;
use planner::render::{Key, Kind, labels::Owner};

/// However many webhooks come, a tenant's hints are at least this far apart.
const BETWEEN_HINTS: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Replicas {
    pub writer: Writer,
    pub leadership: Leadership,
}

impl Replicas {
    /// Forwards the tenant's webhooks to the leader.
    pub async fn run(&self, tenant: &TenantState) {
        loop {
            tenant.requests.forward_webhook.notified().await;
            if let Err(error) = Box::pin(self.write_hint(&tenant.name)).await {
                tracing::warn!(tenant = %tenant.name, %error, "cannot forward a webhook; the leader will poll");
            }
            sleep(BETWEEN_HINTS).await;
        }
    }

    pub fn ignore_earlier_writes(&self, tenant: &TenantState) {
        tenant.seen_revision.store(self.newest_revision(&tenant.name), Ordering::Relaxed);
    }

    /// Fetches the tenant's repo if another replica has written something new about it.
    pub fn check(&self, tenant: &TenantState) {
        let newest = self.newest_revision(&tenant.name);
        if tenant.seen_revision.fetch_max(newest, Ordering::Relaxed) < newest {
            tenant.fetch();
            tenant.list_pulls();
            tenant.read_dev_runs();
        }
    }

    /// The leader listens to the hint alone, and a standby to all of the tenant's state.
    fn newest_revision(&self, tenant: &TenantName) -> u64 {
        let inventory = &self.writer.cache.read().inventory;
        let newest = if self.leadership.leads() {
            inventory.get(&self.hint_key(tenant)).map(|hint| hint.revision)
        } else {
            inventory.owned_by(&Owner::state_of(tenant)).map(|object| object.revision).max()
        };
        newest.unwrap_or(0)
    }

    async fn write_hint(&self, tenant: &TenantName) -> Result<(), cluster::Error> {
        let Writer { api, cache } = &self.writer;
        let key = self.hint_key(tenant);
        let data = [("at".to_owned(), Timestamp::now().to_string())].into();
        let hint = state_config_map(&cache.installation, tenant, &key.name, data);
        match api.merge(&object_path(&key), &hint).await {
            Err(error) if error.code() == Some(404) => {
                api.post(&collection_path(key.kind, Some(&cache.installation)), &hint).await.map(drop)
            }
            written => written.map(drop),
        }
    }

    fn hint_key(&self, tenant: &TenantName) -> Key {
        Key::new(Kind::ConfigMap, &self.writer.cache.installation, &format!("hint.{tenant}"))
    }
}
