//! Gives each tenant its keys when it is first seen.

use super::{Engine, Mode, TenantState};
use crate::cluster::{self, Keys};
use model::{
    names::{TargetId, TenantName},
    source::Opener,
};

impl Engine {
    /// New keys would leave every file in git unreadable, so deleted ones are put back for as long as they are known.
    pub(super) async fn keep_keys(&self, tenant: &TenantState) -> Result<(), cluster::Error> {
        let mut stored = self.writer.keys(&tenant.name)?;
        if stored.is_none() && self.mode != Mode::Look {
            let keys = tenant.source_watcher.lock().keys.clone().map_or_else(Keys::generate, |(keys, _)| keys);
            self.writer.store_keys(&tenant.name, &keys).await?;
            stored = self.writer.keys(&tenant.name)?;
        }
        let known = &mut tenant.source_watcher.lock().keys;
        if let Some(keys) = stored.filter(|keys| known.as_ref().is_none_or(|(known, _)| known != keys)) {
            *known = Some((keys.clone(), keys.public()));
        }
        Ok(())
    }

    pub(super) fn opener(&self, tenant: &TenantName, target_id: TargetId) -> Opener {
        self.writer.keys(tenant).ok().flatten().map_or(Opener::NoKeyYet, |keys| Opener::Key(keys.of(target_id).clone()))
    }
}
