//! Gives each tenant its keys when it is first seen.

use super::{Engine, Mode, TenantState};
use crate::{
    cluster::{KeyringError, Keys},
    names::{Slot, TenantName},
    source::Opener,
};

impl Engine {
    /// New keys would leave every file in git unreadable, so deleted ones are put back for as long as they are known.
    pub(super) async fn keep_keys(&self, tenant: &TenantState) -> Result<(), KeyringError> {
        if self.mode != Mode::Look && self.writer.keys(&tenant.name)?.is_none() {
            let keys = tenant.feed.lock().keys.clone().unwrap_or_else(Keys::generate);
            self.writer.store_keys(&tenant.name, &keys).await?;
        }
        if let Some(keys) = self.writer.keys(&tenant.name)? {
            tenant.feed.lock().keys = Some(keys);
        }
        Ok(())
    }

    pub(super) fn opener(&self, tenant: &TenantName, slot: Slot) -> Opener {
        self.writer.keys(tenant).ok().flatten().map_or(Opener::NoKeyYet, |keys| Opener::Key(keys.of(slot).clone()))
    }
}
