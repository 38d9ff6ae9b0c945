//! A key that may sign a tenant's commits.

use std::{fmt, str::FromStr};

use ssh_key::{HashAlg, PublicKey};

use crate::checked::{Invalid, text_form};

/// A line of an SSH `.pub` file. Its comment names the signer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SigningKey(PublicKey);

impl SigningKey {
    pub fn public(&self) -> &PublicKey {
        &self.0
    }

    /// The name that the admin gave the key, which a commit's author cannot choose, and its fingerprint.
    pub fn signer(&self) -> String {
        crate::text::one_line(&format!("{} {}", self.0.comment(), self.0.fingerprint(HashAlg::Sha256)), 200)
    }
}

impl FromStr for SigningKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // Only the start is repeated, in case the private key was pasted.
        let refuse = |_| {
            let start = text.split_whitespace().next().unwrap_or_default();
            Invalid::new(start, "an SSH public key", "paste the line of a .pub file, as in `ssh-ed25519 AAAA… name`")
        };
        PublicKey::from_openssh(text.trim()).map(Self).map_err(refuse)
    }
}

impl fmt::Display for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_openssh().map_err(|_| fmt::Error)?)
    }
}

text_form!(SigningKey, { "type": "string", "examples": ["ssh-ed25519 AAAA… tenant-dev"] });
