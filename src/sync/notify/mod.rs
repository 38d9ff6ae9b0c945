//! Telling a tenant, on its forge, how its commits and pull requests are doing.
//!
//! Statuses and comments are derived from reports and put in a queue in the database. A task of each tenant's own
//! empties it, so no deploy waits for a forge, and no tenant for another.

mod comment;
mod deliver;
mod markdown;
mod merging;
mod status;

use std::sync::Arc;

use tokio::sync::Notify;
use url::Url;

use super::{Engine, TenantState};
use crate::{
    forge::{self, State, Status},
    store::{self, Notice},
};
use model::{
    names::{CommitId, TargetId, TenantName},
    platform::{Forge, Platform},
};

#[derive(Default)]
pub(super) struct Notifier {
    /// Something that the comments tell of may have changed.
    pub comments: Notify,
    /// There may be something to deliver.
    pub queued: Notify,
}

impl Engine {
    /// Everything that is done for a tenant on its forge.
    pub(super) async fn follow_forge(self: &Arc<Self>, state: &Arc<TenantState>) {
        tokio::join!(self.follow_pulls(state), self.keep_comments(state), self.deliver_notices(state));
    }

    async fn queue(&self, state: &TenantState, target_id: TargetId, notice: &Notice) -> Result<(), store::Error> {
        self.history.store.queue_notice(&state.name, target_id, notice).await?;
        state.notifier.queued.notify_one();
        Ok(())
    }

    /// Gives each open notice the last word that `close` has for it, if any.
    async fn close_notices(
        &self,
        state: &TenantState,
        close: impl Fn(TargetId, Notice) -> Option<Notice>,
    ) -> Result<(), store::Error> {
        for (target_id, notice) in self.history.store.open_notices(&state.name).await? {
            if let Some(closed) = close(target_id, notice) {
                self.queue(state, target_id, &closed).await?;
            }
        }
        Ok(())
    }
}

fn cancelled(status: Status, description: String) -> Notice {
    Notice::Status(Status { state: State::Cancelled, description, ..status })
}

/// The dashboard's page for a commit.
fn link(platform: &Platform, tenant: &TenantName, commit: &CommitId) -> Option<Url> {
    Some(forge::join(platform.public_url.clone()?, &["tenants", tenant.as_str(), "commits", commit.as_str()]))
}

/// What our statuses and comments are known by. It has no number in it, so that a branch rule can require it.
fn context(forge: &Forge, tenant: &TenantName, target_id: TargetId) -> String {
    let name = forge.status_name.as_ref().map_or(env!("CARGO_PKG_NAME"), |name| name.as_str());
    match target_id.pull_request() {
        None => format!("{name}/{tenant}"),
        Some(_) => format!("{name}/{tenant}/preview"),
    }
}
