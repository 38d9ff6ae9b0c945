//! A tenant's two age keys, in a Secret in our own namespace.

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Error, Writer};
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

/// Previews have a key of their own, so a preview cannot decrypt a copy of a production secret.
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

    /// Reads a tenant's keys from the cache, with no request.
    pub fn keys(&self, tenant: &TenantName) -> Result<Option<Keys>, Error> {
        let name = self.keyring(tenant);
        let Some(observed) = self.cache.read().inventory.get(&name).cloned() else { return Ok(None) };
        let read = |entry| {
            let Detail::State(entries) = &observed.detail else { return None };
            String::from_utf8(BASE64_STANDARD.decode(entries.get(entry)?.text()).ok()?).ok()?.parse().ok()
        };
        let (production, preview) = read(PRODUCTION).zip(read(PREVIEW)).ok_or(Error::DamagedKeys(name))?;
        Ok(Some(Keys { production, preview }))
    }

    /// Never replaces stored keys. If another process stored some first, [`Self::keys`] returns those.
    pub async fn store_keys(&self, tenant: &TenantName, keys: &Keys) -> Result<(), Error> {
        let name = self.keyring(tenant);
        let owner = Owner::state_of(tenant);
        let encode = |key: &PrivateKey| BASE64_STANDARD.encode(key.encode().expose_secret());
        let data = Value::from_iter([(PRODUCTION, encode(&keys.production)), (PREVIEW, encode(&keys.preview))]);
        let secret = DesiredObject::new(
            name.clone(),
            &self.cache.installation,
            &owner,
            None,
            Value::from_iter([("data", data)]),
        );
        let created = self.create(&name, secret.json().to_owned()).await;
        created.map(drop).map_err(|error| Error::KeysNotStored { secret: name, source: error.into() })
    }
}
