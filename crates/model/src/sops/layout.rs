//! The two shapes of an encrypted file: a flat map of values, or a Kubernetes Secret as Flux's users write it.

use super::{
    METADATA,
    cipher::Ciphertext,
    context,
    decrypt::{ALTERED_HINT, LEAKED_HINT},
    entries, error_at,
};
use crate::{
    manifest::DataKey,
    yaml::{self, Diagnostic, Document, Node, Position, ScalarKind, Value},
};

/// kubectl copies a whole Secret into this annotation, values included.
const COPY_OF_SECRET: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// One value in the file.
#[derive(Debug, Clone, PartialEq)]
pub struct Leaf {
    /// `None` for what only describes a Kubernetes Secret, such as its name.
    pub key: Option<DataKey>,
    /// What it was bound to when it was encrypted.
    pub context: String,
    pub position: Position,
    pub value: Stored,
    pub is_base64: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Stored {
    Encrypted(Ciphertext),
    /// As the MAC spells it.
    Plain(String),
}

/// In document order.
pub fn leaves(document: &Document) -> Result<Vec<Leaf>, Diagnostic> {
    let is_map = |key| matches!(document.root.get(key), Some(Node { value: Value::Map(_), .. }));
    let is_kubernetes = document.root.get("kind").is_some() && (is_map("data") || is_map("stringData"));
    let (Value::Map(sections), true) = (&document.root.value, is_kubernetes) else {
        return secret_values(document, &document.root, "");
    };
    let mut leaves = Vec::new();
    for (name, node) in sections {
        match name.text().unwrap_or_default() {
            METADATA => {}
            "data" | "stringData" if node.value == Value::Null => {}
            section @ ("data" | "stringData") => leaves.extend(secret_values(document, node, &format!("{section}:"))?),
            section => descriptions(document, node, format!("{section}:"), &mut leaves)?,
        }
    }
    Ok(leaves)
}

/// The entries of `map`, which is at `path`. SOPS leaves an empty value as it is, and all others must be encrypted.
fn secret_values(document: &Document, map: &Node, path: &str) -> Result<Vec<Leaf>, Diagnostic> {
    let mut leaves = Vec::new();
    for entry in entries(document, map)? {
        let problem = |message: &str| error_at(document, entry.node, format!("`{}` {message}", entry.key));
        let value = match Ciphertext::parse(entry.text) {
            Some(sealed) => Stored::Encrypted(sealed),
            None if entry.text.is_empty() => Stored::Plain(String::new()),
            None if entry.text.starts_with(Ciphertext::OPENING) => return Err(problem("is damaged").hint(ALTERED_HINT)),
            None => return Err(problem("is not encrypted").hint(LEAKED_HINT)),
        };
        let (context, position) = (format!("{path}{}", context(&entry.key)), entry.node.position);
        leaves.push(Leaf { key: Some(entry.key), context, position, value, is_base64: path == "data:" });
    }
    Ok(leaves)
}

/// Adds the values at or below `node`, which are needed only for the MAC.
fn descriptions(document: &Document, node: &Node, context: String, leaves: &mut Vec<Leaf>) -> Result<(), Diagnostic> {
    match &node.value {
        Value::Null => {}
        Value::List(items) => {
            items.iter().try_for_each(|item| descriptions(document, item, context.clone(), leaves))?
        }
        Value::Map(pairs) => {
            for (name, node) in pairs {
                // Each value below would hold a copy of the name.
                let name = name.text().filter(|name| context.len() + name.len() < 1024);
                let name = name.ok_or_else(|| error_at(document, node, "this key is too long"))?;
                descriptions(document, node, format!("{context}{name}:"), leaves)?;
            }
        }
        Value::Scalar(text, kind) => {
            let value = match (Ciphertext::parse(text), kind) {
                (Some(sealed), _) => Stored::Encrypted(sealed),
                _ if context.contains(COPY_OF_SECRET) => {
                    return Err(error_at(document, node, "this copy of the secret is not encrypted").hint(LEAKED_HINT));
                }
                (None, ScalarKind::Bool) if yaml::boolean(text) == Some(true) => Stored::Plain("True".to_owned()),
                (None, ScalarKind::Bool) => Stored::Plain("False".to_owned()),
                (None, _) => Stored::Plain(text.to_string()),
            };
            leaves.push(Leaf { key: None, context, position: node.position, value, is_base64: false });
        }
    }
    Ok(())
}
