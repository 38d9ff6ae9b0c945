//! The age keys that protect each file's own key.
//!
//! They are X25519 keys. A post-quantum public key has about 2,000 characters, too many for an error or a commit
//! status, and only the newest releases of SOPS take one.
#![expect(deprecated, reason = "X25519 is the kind of age key that every release of SOPS reads")]

use std::{fmt, str::FromStr};

use age::x25519;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

/// Neither message repeats the text, which may be a private key pasted in the wrong place.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("not an age private key, which starts with `AGE-SECRET-KEY-1`")]
    Private,
    #[error("not an age public key, which starts with `age1` and has 62 characters")]
    Public,
}

/// A key that decrypts secrets. Its `Debug` form shows only the public half.
#[derive(Clone)]
pub struct PrivateKey(pub(super) x25519::Identity);

impl PrivateKey {
    pub fn generate() -> Self {
        Self(x25519::Identity::generate())
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.to_public())
    }

    /// Secret bytes for one `purpose`, from which nothing can be learnt of this key.
    pub fn derive_bytes(&self, purpose: &str) -> [u8; 32] {
        let salt = Some(purpose.as_bytes());
        hkdf::Hkdf::<sha2::Sha256>::extract(salt, self.encode().expose_secret().as_bytes()).0.into()
    }

    /// The same as a key, so that it needs no storage and no backup of its own.
    pub fn derive(&self, purpose: &str) -> Result<Self, KeyError> {
        let label = bech32::Hrp::parse_unchecked("AGE-SECRET-KEY-");
        bech32::encode_upper::<bech32::Bech32>(label, &self.derive_bytes(purpose))
            .map_err(|_| KeyError::Private)?
            .parse()
    }

    /// The key as `age-keygen` writes it, and as `SOPS_AGE_KEY` takes it.
    pub fn encode(&self) -> SecretString {
        self.0.to_string()
    }
}

impl FromStr for PrivateKey {
    type Err = KeyError;

    /// Reads a bare key, or a file from `age-keygen` with its comment lines.
    fn from_str(text: &str) -> Result<Self, KeyError> {
        let line = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
        line.and_then(|line| line.parse().ok()).map(Self).ok_or(KeyError::Private)
    }
}

impl PartialEq for PrivateKey {
    fn eq(&self, other: &Self) -> bool {
        self.encode().expose_secret().as_bytes().ct_eq(other.encode().expose_secret().as_bytes()).into()
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PrivateKey(for {})", self.public())
    }
}

/// A key that secrets are encrypted to. It is safe to show to anyone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(pub(super) x25519::Recipient);

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        text.trim().parse().map(Self).map_err(|_| KeyError::Public)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

crate::checked::text_form!(PublicKey, { "type": "string", "pattern": "^age1" });

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn a_key_file_with_comments_gives_the_same_key() {
        let key = PrivateKey::generate();
        let file = format!("# public key: {}\r\n{}\r\n", key.public(), key.encode().expose_secret());
        assert_eq!(file.parse::<PrivateKey>().unwrap().public(), key.public());
    }

    #[test]
    fn the_halves_are_not_mistaken_for_each_other() {
        let key = PrivateKey::generate();
        assert_eq!(key.encode().expose_secret().parse::<PublicKey>(), Err(KeyError::Public));
        assert_eq!(key.public().to_string().parse::<PrivateKey>().unwrap_err(), KeyError::Private);
    }

    #[test]
    fn a_derived_key_depends_on_the_key_and_the_purpose_alone() {
        let [key, other] = [(); 2].map(|()| PrivateKey::generate());
        let derived = key.derive("a").unwrap();
        assert_eq!(derived, key.derive("a").unwrap());
        assert!(![key.clone(), key.derive("b").unwrap(), other.derive("a").unwrap()].contains(&derived));
    }

    #[test]
    fn debug_output_has_no_private_half() {
        assert!(!format!("{:?}", PrivateKey::generate()).contains("AGE-SECRET"));
    }
}
