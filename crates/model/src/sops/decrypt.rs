//! Reads an encrypted file: first its shape, which needs no key, and then its values.

use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use super::{
    METADATA, PrivateKey, Values,
    cipher::{Ciphertext, FileKey},
    error_at,
    layout::{self, Leaf, Stored},
    mac, parse,
};
use crate::{
    manifest::DataKey,
    yaml::{self, Diagnostic, Node, Value},
};

pub(super) const LEAKED_HINT: &str = "treat the value as leaked if it was pushed, and encrypt a new one with `sops` or \
                      `fission-gitops encrypt`";
const PLAIN_COMMENT_HINT: &str = "delete it, and treat what it held as leaked if it was pushed; `sops edit` encrypts the \
    comments of a file that has no `encrypted_regex`";
pub(super) const ALTERED_HINT: &str = "restore the file from git, or encrypt it again; edit it only through `sops`";

/// A well-formed file in which every value is encrypted.
#[derive(Debug, Clone, PartialEq)]
pub struct Sealed {
    file: Box<str>,
    /// Every value in document order, which the MAC depends on.
    leaves: Vec<Leaf>,
    /// The file's key, encrypted to each recipient.
    envelopes: Vec<Envelope>,
    mac: Ciphertext,
    last_modified: String,
    mac_only_encrypted: bool,
}

#[derive(Debug, Clone, PartialEq)]
struct Envelope {
    recipient: String,
    armored: String,
}

impl Sealed {
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        let document = parse(file, bytes)?;
        let Some(metadata) = document.root.get(METADATA) else {
            return Err(error_at(&document, &document.root, "this secret is not encrypted").hint(LEAKED_HINT));
        };
        let leaves = layout::leaves(&document)?;
        // A line that was commented out may be an old password.
        let is_plain = |comment: &str| !comment.is_empty() && Ciphertext::parse(comment).is_none();
        if let Some((position, _)) = document.comments().find(|(_, comment)| is_plain(comment.trim())) {
            return Err(document
                .error_at(position, "this comment is not encrypted")
                .unquoted()
                .hint(PLAIN_COMMENT_HINT));
        }

        let envelopes = envelopes(metadata);
        if envelopes.is_empty() {
            let problem = error_at(&document, metadata, "this secret is not encrypted to an age key");
            return Err(problem.hint("use `sops encrypt --age <public key>`, with one key group"));
        }
        let text = |key| metadata.get(key).and_then(Node::text);
        let (Some(mac), Some(last_modified)) = (text("mac").and_then(Ciphertext::parse), text("lastmodified")) else {
            return Err(
                error_at(&document, metadata, "`mac` or `lastmodified` is missing or damaged").hint(ALTERED_HINT)
            );
        };
        let mac_only_encrypted = text("mac_only_encrypted").and_then(yaml::boolean).unwrap_or(false);
        Ok(Self { file: file.into(), leaves, envelopes, mac, last_modified: last_modified.into(), mac_only_encrypted })
    }

    pub fn keys(&self) -> impl Iterator<Item = &DataKey> {
        self.leaves.iter().filter_map(|leaf| leaf.key.as_ref())
    }

    /// Decrypts every value. Fails if any was changed, added, removed or moved since the file was encrypted.
    pub fn open(&self, identity: &PrivateKey) -> Result<Values, Diagnostic> {
        let file_key = self.file_key(identity)?;
        let mut digest = Sha512::new();
        if self.mac_only_encrypted {
            digest.update(Sha256::digest(b"sops"));
        }
        let mut values = Values::new();
        for Leaf { key, context, position, value, is_base64 } in &self.leaves {
            let name = key.as_ref().map_or("a value".to_owned(), |key| format!("`{key}`"));
            let altered = || Diagnostic { position: Some(*position), ..self.altered(&name) };
            let mut plain = match value {
                Stored::Encrypted(sealed) => file_key.open(sealed, context).ok_or_else(altered)?,
                Stored::Plain(_) if self.mac_only_encrypted => Vec::new(),
                Stored::Plain(text) => text.clone().into_bytes(),
            };
            digest.update(&plain);
            let Some(key) = key else { continue };
            // SOPS stores `True`, and gives back `true`.
            if matches!(value, Stored::Encrypted(it) if it.is_boolean()) && matches!(&plain[..], b"True" | b"False") {
                plain.make_ascii_lowercase();
            }
            let refuse = |what: &str, hint: &str| Diagnostic::error(&self.file, format!("{name} {what}")).hint(hint);
            if *is_base64 {
                plain.retain(|byte| !byte.is_ascii_whitespace());
                plain =
                    BASE64_STANDARD.decode(plain).map_err(|_| refuse("is not base64", "move it to `stringData`"))?;
            }
            let text = String::from_utf8(plain).map_err(|_| refuse("is not text", "encode it, as with `base64`"))?;
            values.insert(key.clone(), text.into());
        }
        match file_key.open(&self.mac, &self.last_modified) {
            Some(expected) if expected.ct_eq(mac(digest).as_bytes()).into() => Ok(values),
            _ => Err(self.altered("the file")),
        }
    }

    fn file_key(&self, identity: &PrivateKey) -> Result<FileKey, Diagnostic> {
        let public = identity.public().to_string();
        let Some(envelope) = self.envelopes.iter().find(|envelope| envelope.recipient == public) else {
            let problem = Diagnostic::error(&self.file, format!("this secret is not encrypted to the key {public}"));
            return Err(problem.hint("add that key with `sops updatekeys`, or encrypt the values to it again"));
        };
        let bytes = age::decrypt(&identity.0, envelope.armored.as_bytes()).ok().and_then(|key| key.try_into().ok());
        bytes.map(|bytes| FileKey::new(&bytes)).ok_or_else(|| self.altered("the file's key"))
    }

    fn altered(&self, what: &str) -> Diagnostic {
        Diagnostic::error(&self.file, format!("{what} was changed after it was encrypted")).hint(ALTERED_HINT)
    }
}

fn envelopes(metadata: &Node) -> Vec<Envelope> {
    let Some(Value::List(items)) = metadata.get("age").map(|age| &age.value) else { return Vec::new() };
    let envelope = |item: &Node| {
        let text = |key| item.get(key)?.text().map(str::to_owned);
        Some(Envelope { recipient: text("recipient")?, armored: text("enc")? })
    };
    items.iter().filter_map(envelope).collect()
}
