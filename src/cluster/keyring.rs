//! A tenant's two age keys, in a Secret in our own namespace.

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cache, Error, Writer};
use model::{
    names::{Namespace, TargetId, TenantName},
    release::PrivateAddress,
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

/// What to encrypt the secrets of production or of a stage to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PublicKeys {
    /// For `secrets/`. Given with production.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub production: Option<PublicKey>,
    /// For `secrets/<stage>/`. Given with that stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<PublicKey>,
    /// For `secrets/preview/`.
    pub preview: PublicKey,
}

impl PublicKeys {
    /// Each folder of the repo that the target `id` has a key for, and that key.
    pub fn by_folder(&self, id: &TargetId) -> impl Iterator<Item = (String, &PublicKey)> {
        let own = id.variant().map_or("secrets/".to_owned(), |stage| format!("secrets/{stage}/"));
        let own = self.production.as_ref().or(self.stage.as_ref()).map(|key| (own, key));
        own.into_iter().chain([("secrets/preview/".to_owned(), &self.preview)])
    }
}

impl Keys {
    pub fn generate() -> Self {
        Self { production: PrivateKey::generate(), preview: PrivateKey::generate() }
    }

    /// A stage's key is derived from production's, so a new stage changes nothing that is stored or backed up.
    pub fn of(&self, target_id: TargetId) -> Option<PrivateKey> {
        match target_id.stage() {
            Some(stage) => self.production.derive(&format!("key of the stage {stage}")).ok(),
            None => Some(if target_id.is_production() { &self.production } else { &self.preview }.clone()),
        }
    }

    pub fn public(&self, target_id: TargetId) -> PublicKeys {
        let own = self.of(target_id).map(|key| key.public());
        let (production, stage) = if target_id.is_production() { (own, None) } else { (None, own) };
        PublicKeys { production, stage, preview: self.preview.public() }
    }

    pub fn private_address(&self, fission: &Namespace, target_id: TargetId) -> PrivateAddress {
        PrivateAddress::new(fission, target_id, Some(&self.production))
    }
}

impl Cache {
    fn keyring(&self, tenant: &TenantName) -> Key {
        Key::new(Kind::Secret, &self.installation, &format!("keys.{tenant}"))
    }

    /// Reads a tenant's keys from the cache, with no request.
    pub fn keys(&self, tenant: &TenantName) -> Result<Option<Keys>, Error> {
        let name = self.keyring(tenant);
        let Some(observed) = self.read().inventory.get(&name).cloned() else { return Ok(None) };
        let read = |entry| {
            let Detail::State(entries) = &observed.detail else { return None };
            String::from_utf8(BASE64_STANDARD.decode(entries.get(entry)?.text()).ok()?).ok()?.parse().ok()
        };
        let (production, preview) = read(PRODUCTION).zip(read(PREVIEW)).ok_or(Error::DamagedKeys(name))?;
        Ok(Some(Keys { production, preview }))
    }
}

impl Writer {
    /// Never replaces stored keys. If another process stored some first, [`Cache::keys`] returns those.
    pub async fn store_keys(&self, tenant: &TenantName, keys: &Keys) -> Result<(), Error> {
        let name = self.cache.keyring(tenant);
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
