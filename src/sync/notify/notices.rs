//! Queueing notices, and the names and links that statuses and comments share.

use url::Url;

use crate::{
    forge::{self, State, Status},
    store::{self, Notice, Store},
    sync::tenant::TenantState,
};
use model::{
    names::{CommitId, TargetId, TenantName},
    platform::{Forge, Platform},
};

pub(super) async fn enqueue(
    store: &Store,
    tenant: &TenantState,
    target_id: TargetId,
    notice: &Notice,
) -> Result<(), store::Error> {
    store.queue_notice(&tenant.name, target_id, notice).await?;
    tenant.requests.deliver_notices.notify_one();
    Ok(())
}

/// Replaces each open notice with the final one that `close` returns for it, if any.
pub(super) async fn close_notices(
    store: &Store,
    tenant: &TenantState,
    close: impl Fn(TargetId, Notice) -> Option<Notice>,
) -> Result<(), store::Error> {
    for (target_id, notice) in store.open_notices(&tenant.name).await? {
        if let Some(closed) = close(target_id, notice) {
            enqueue(store, tenant, target_id, &closed).await?;
        }
    }
    Ok(())
}

pub(super) fn cancelled(status: Status, description: String) -> Notice {
    Notice::Status(Status { state: State::Cancelled, description, ..status })
}

/// The dashboard's page for a commit.
pub(super) fn link(platform: &Platform, tenant: &TenantName, commit: &CommitId) -> Option<Url> {
    Some(forge::join(platform.public_url.clone()?, &["tenants", tenant.as_str(), "commits", commit.as_str()]))
}

/// The name of our statuses and comments. It has no number in it, so that a branch rule can require it.
pub(super) fn context(platform: &Platform, forge: &Forge, tenant: &TenantName, target_id: TargetId) -> String {
    let variant = target_id.variant().map(|variant| format!("/{variant}")).unwrap_or_default();
    format!("{}/{tenant}{variant}", platform_context(platform, forge))
}

/// The name of our statuses and comments in the admins' repo. Each cluster has its own.
pub(super) fn platform_context(platform: &Platform, forge: &Forge) -> String {
    let name = forge.status_name.as_ref().map_or(env!("CARGO_PKG_NAME"), |name| name.as_str());
    platform.cluster.as_ref().map_or_else(|| name.to_owned(), |cluster| format!("{name}/{cluster}"))
}
