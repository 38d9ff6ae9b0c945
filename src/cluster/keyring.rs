//! A tenant's two age keys, in a Secret in our own namespace.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{WriteError, Writer};
use model::{
    names::{TargetId, TenantName},
    sops::{PrivateKey, PublicKey},
};
use planner::{
    Detail,
    render::{DesiredObject, Key, Kind, labels::Owner},
};

const PRODUCTION: &str = "production";
const PREVIEW: &str = "preview";

/// Previews have a key of their own, so a production file that is copied to `secrets/preview/` stays shut.
#[derive(Debug, Clone, PartialEq)]
pub struct Keys {
    production: PrivateKey,
    preview: PrivateKey,
}

/// What to encrypt a tenant's secrets to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PublicKeys {
    /// For `secrets/`.
    pub production: PublicKey,
    /// For `secrets/preview/`.
    pub preview: PublicKey,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyringError {
    #[error("{0} does not hold the age keys `{PRODUCTION}` and `{PREVIEW}`; restore it from a backup")]
    Damaged(Key),
    #[error("cannot keep the tenant's keys in {0}: {1}")]
    Write(Key, WriteError),
}

impl Keys {
    pub fn generate() -> Self {
        Self { production: PrivateKey::generate(), preview: PrivateKey::generate() }
    }

    pub fn of(&self, target_id: TargetId) -> &PrivateKey {
        if target_id == TargetId::PRODUCTION { &self.production } else { &self.preview }
    }

    pub fn public(&self) -> PublicKeys {
        PublicKeys { production: self.production.public(), preview: self.preview.public() }
    }
}

impl Writer {
    fn keyring(&self, tenant: &TenantName) -> Key {
        Key::new(Kind::Secret, &self.cache.installation, &format!("keys.{tenant}"))
    }

    /// From the cache, with no request.
    pub fn keys(&self, tenant: &TenantName) -> Result<Option<Keys>, KeyringError> {
        let name = self.keyring(tenant);
        let Some(live) = self.cache.read().inventory.get(&name).cloned() else { return Ok(None) };
        let read = |entry| {
            let Detail::State(entries) = &live.detail else { return None };
            String::from_utf8(BASE64_STANDARD.decode(entries.get(entry)?.text()).ok()?).ok()?.parse().ok()
        };
        let (production, preview) = read(PRODUCTION).zip(read(PREVIEW)).ok_or(KeyringError::Damaged(name))?;
        Ok(Some(Keys { production, preview }))
    }

    /// Never replaces keys: if another process came first, [`Self::keys`] gives its.
    pub async fn store_keys(&self, tenant: &TenantName, keys: &Keys) -> Result<(), KeyringError> {
        let (name, owner) = (self.keyring(tenant), Owner::state_of(tenant));
        let encode = |key: &PrivateKey| BASE64_STANDARD.encode(key.encode().expose_secret());
        let data = BTreeMap::from([(PRODUCTION, encode(&keys.production)), (PREVIEW, encode(&keys.preview))]);
        let secret = DesiredObject::new(name.clone(), &self.cache.installation, &owner, None, json!({ "data": data }));
        self.create(&name, secret.json().to_owned()).await.map(drop).map_err(|error| KeyringError::Write(name, error))
    }
}
