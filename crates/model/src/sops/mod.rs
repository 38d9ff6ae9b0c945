//! Secrets in git: YAML or JSON files in the format of SOPS, encrypted with age.
//!
//! No diagnostic from here quotes the file, since the line at fault may be a password in plain text.

mod cipher;
mod decrypt;
mod encrypt;
mod key;
mod layout;
mod redact;

use std::collections::BTreeMap;

pub use decrypt::Sealed;
pub use encrypt::{EncryptError, encrypt, read_plain};
pub use key::{KeyError, PrivateKey, PublicKey};
pub use redact::Redactor;
use secrecy::SecretString;
use sha2::{Digest, Sha512};

use crate::{
    manifest::DataKey,
    yaml::{self, Diagnostic, Document, Node, Value},
};

/// A secret's values, which print as `[REDACTED]`.
pub type Values = BTreeMap<DataKey, SecretString>;

/// The top-level key under which SOPS keeps its own data.
const METADATA: &str = "sops";

/// What a value is bound to when it is encrypted: its path in the document.
fn context(key: &DataKey) -> String {
    format!("{key}:")
}

/// The digest of every plain value in document order, as SOPS spells it.
fn mac(digest: Sha512) -> String {
    hex::encode_upper(digest.finalize())
}

fn parse(file: &str, bytes: &[u8]) -> Result<Document, Diagnostic> {
    yaml::parse_one(file, bytes).map_err(|problem| Diagnostic {
        // The parser's own message may quote the text, so it is replaced.
        message: "this is not a single, valid YAML document".into(),
        ..problem.unquoted()
    })
}

fn error_at(document: &Document, node: &Node, message: impl Into<String>) -> Diagnostic {
    document.error_at(node.position, message).unquoted()
}

/// One `key: value` line of a secret.
struct Entry<'a> {
    key: DataKey,
    text: &'a str,
    node: &'a Node,
}

/// The entries of `map`, apart from SOPS's own.
fn entries<'a>(document: &Document, map: &'a Node) -> Result<Vec<Entry<'a>>, Diagnostic> {
    const SHAPE: &str = "a secret is a flat map with one `key: value` for each file or variable";
    let Value::Map(pairs) = &map.value else {
        return Err(error_at(document, map, "expected keys and values").hint(SHAPE));
    };
    let mut entries = Vec::new();
    let is_top = std::ptr::eq(map, &document.root);
    for (name, node) in pairs.iter().filter(|(name, _)| !is_top || name.text() != Some(METADATA)) {
        let key = name.text().and_then(|name| name.parse().ok()).ok_or_else(|| {
            error_at(document, name, "this key cannot name a file").hint("use letters, digits and `-._`")
        })?;
        let text = match &node.value {
            Value::Scalar(text, _) => text,
            Value::Null => return Err(error_at(document, name, "this key has no value").hint("write \"\" for none")),
            Value::List(_) | Value::Map(_) => return Err(error_at(document, name, "this value is nested").hint(SHAPE)),
        };
        entries.push(Entry { key, text, node });
    }
    Ok(entries)
}

#[cfg(test)]
mod tests;
