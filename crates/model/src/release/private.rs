//! The address of a target's private functions. Knowing it is all that it takes to call them from inside the cluster.

use std::{borrow::Cow, fmt};

use crate::{
    names::{Namespace, TargetId},
    platform::Prefix,
    sops::PrivateKey,
};

/// The first segment of every private route.
pub const PRIVATE_SEGMENT: &str = "_private";

/// It is derived from the tenant's key, and is in no record. Its `Debug` form shows nothing of it.
#[derive(Clone, PartialEq)]
pub struct PrivateAddress(pub Prefix);

impl PrivateAddress {
    /// With no `key`, it is a placeholder that must not be written to a cluster.
    pub fn new(fission: &Namespace, target: TargetId, key: Option<&PrivateKey>) -> Self {
        let secret = key.map(|key| key.derive_bytes(&format!("private address of {target}"))).unwrap_or_default();
        let path = format!("/{PRIVATE_SEGMENT}/{}", hex::encode(&secret[..16]));
        Self(Prefix { host: format!("router.{fission}").parse().ok(), path, has_tls: false })
    }

    /// The value of `PRIVATE_URL`.
    pub fn url(&self) -> String {
        format!("http://{}", self.0)
    }

    /// Takes the secret part of any such address out of `text`, with its slash escaped or not.
    pub fn hide(text: &str) -> Cow<'_, str> {
        regex::regex!(r"(?i)(_private(?:\\*/|%2f))[0-9a-f]{32}").replace_all(text, "${1}<hidden>")
    }
}

impl fmt::Debug for PrivateAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PrivateAddress")
    }
}
