//! Digests of inputs, which name releases, and of objects, which reveal drift.

use std::{fmt, str::FromStr};

use serde::Serialize;
use sha2::{Digest as _, Sha256};

use crate::checked::{Invalid, text_form};

/// The first 128 bits of a SHA-256.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 16]);

impl Digest {
    /// The digest of the value's JSON form. Renaming or reordering a field therefore changes every stored digest.
    pub fn of(value: &impl Serialize) -> Self {
        Self::of_bytes(crate::text::json(value).as_bytes())
    }

    /// Its first 32 bits.
    pub fn number(self) -> u32 {
        u32::from_be_bytes(std::array::from_fn(|index| self.0[index]))
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        let full = Sha256::digest(bytes);
        Self(std::array::from_fn(|index| full[index]))
    }
}

/// The whole SHA-256 in hexadecimal, as Fission writes checksums.
pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut bytes = [0; 16];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| Invalid::new(text, "a digest", "use 32 hexadecimal digits"))?;
        Ok(Self(bytes))
    }
}

text_form!(Digest, { "type": "string" });
