//! Writes a file that the real `sops` can read and edit.

use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::Serialize;
use serde_yaml::Mapping;
use sha2::{Digest, Sha512};

use super::{METADATA, PublicKey, Values, cipher::FileKey, context, entries, error_at, mac, parse};
use crate::yaml::Diagnostic;

/// The oldest release of SOPS that knows age.
const FORMAT_VERSION: &str = "3.7.0";

#[derive(Debug, thiserror::Error)]
pub enum EncryptError {
    #[error("`{METADATA}` cannot be a key, because SOPS keeps its own data there")]
    ReservedKey,
    #[error("a value is too large to encrypt")]
    TooLarge,
    #[error("the system gave no random numbers: {0}")]
    Random(getrandom::Error),
    #[error("cannot encrypt to the key")]
    Age(#[from] age::EncryptError),
    #[error("cannot write YAML")]
    Yaml(#[from] serde_yaml::Error),
}

/// What SOPS keeps under its own key in a file.
#[derive(Serialize)]
struct Metadata<'a> {
    age: Vec<Envelope>,
    lastmodified: &'a str,
    mac: String,
    unencrypted_regex: &'static str,
    version: &'static str,
}

/// The file's key, encrypted to one recipient.
#[derive(Serialize)]
struct Envelope {
    recipient: String,
    enc: String,
}

/// Reads the `key: value` lines that are to be encrypted. Values keep their spelling: `0123` stays `0123`.
pub fn read_plain(file: &str, bytes: &[u8]) -> Result<Values, Diagnostic> {
    let document = parse(file, bytes)?;
    if let Some(metadata) = document.root.get(METADATA) {
        return Err(error_at(&document, metadata, "this is already encrypted"));
    }
    Ok(entries(&document, &document.root)?.into_iter().map(|entry| (entry.key, entry.text.into())).collect())
}

/// The text of a file that each of `recipients` can decrypt.
pub fn encrypt(values: &Values, recipients: &[PublicKey], now: Timestamp) -> Result<String, EncryptError> {
    let key_bytes = random()?;
    let file_key = FileKey::new(&key_bytes);
    let seal = |plain: &[u8], context: &str| {
        file_key.seal(plain, context, random()?).map(|sealed| sealed.to_string()).ok_or(EncryptError::TooLarge)
    };
    let mut document = Mapping::new();
    let mut digest = Sha512::new();
    for (key, value) in values {
        let plain = value.expose_secret();
        if key.as_str() == METADATA {
            return Err(EncryptError::ReservedKey);
        }
        digest.update(plain);
        let sealed = if plain.is_empty() { String::new() } else { seal(plain.as_bytes(), &context(key))? };
        document.insert(key.as_str().into(), sealed.into());
    }
    let envelope = |recipient: &PublicKey| {
        let armored = age::encrypt_and_armor(&recipient.0, &key_bytes)?;
        Ok(Envelope { recipient: recipient.to_string(), enc: armored })
    };
    let last_modified = format!("{now:.0}");
    let metadata = Metadata {
        age: recipients.iter().map(envelope).collect::<Result<Vec<_>, EncryptError>>()?,
        lastmodified: &last_modified,
        mac: seal(mac(digest).as_bytes(), &last_modified)?,
        // With no rule, SOPS leaves keys that end in `_unencrypted` plain. With an `encrypted_regex`, it leaves
        // comments plain. This rule exempts nothing.
        unencrypted_regex: "^$",
        version: FORMAT_VERSION,
    };
    document.insert(METADATA.into(), serde_yaml::to_value(metadata)?);
    // Unquoted, SOPS would read a date where it needs text.
    Ok(serde_yaml::to_string(&document)?.replace(&last_modified, &format!("\"{last_modified}\"")))
}

fn random<const N: usize>() -> Result<[u8; N], EncryptError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(EncryptError::Random)?;
    Ok(bytes)
}
