//! The document as a tree that remembers where each value was written.

use std::fmt;

use serde::{
    Deserialize,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{Location, Spanned, UserMessageFormatter, budget::BudgetBreach};

use super::{Diagnostic, Position};
use crate::limits;

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub position: Position,
    pub value: Value,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    /// A single value, spelled as it was typed: `1.10` stays `1.10`.
    Scalar(String, ScalarKind),
    List(Vec<Node>),
    /// Keys and values in document order.
    Map(Vec<(Node, Node)>),
}

/// The type that YAML gives a scalar.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScalarKind {
    Text,
    Number,
    Bool,
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(text, _) => Some(text),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.value {
            Value::Map(entries) => entries.iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value),
            Value::List(items) => items.get(key.parse::<usize>().ok()?),
            _ => None,
        }
    }

    /// The node at a dotted path. A step that does not exist is skipped, so the result is as near as the file allows.
    pub(super) fn nearest(&self, path: &str) -> &Node {
        path.split('.').fold(self, |node, key| node.get(key).unwrap_or(node))
    }
}

pub(super) fn parse(file: &str, text: &str, max_nodes: usize) -> Result<Vec<Node>, Diagnostic> {
    // Aliases may repeat a block for every function or tenant, but not multiply a small file into a huge one.
    let events = (50_000 + 8 * text.len()).min(text.len().max(500_000));
    let mut options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: limits::YAML_DEPTH,
            max_documents: 2 * limits::FUNCTIONS,
            max_events: events,
            max_nodes: events.min(max_nodes),
            max_total_scalar_bytes: (1 << 20) + 4 * text.len(),
            enforce_alias_anchor_ratio: false,
        },
    };
    options.alias_limits.max_total_replayed_events = events;
    match serde_saphyr::from_multiple_with_options::<Spanned<Raw>>(text, options) {
        Ok(roots) => Ok(roots.into_iter().map(|root| locate(root, text)).collect()),
        Err(serde_saphyr::Error::Budget { breach: BudgetBreach::Nodes { .. }, .. }) if max_nodes < events => {
            let message = format!("the file has more than {max_nodes} keys and values, or its aliases expand too far");
            Err(Diagnostic::error(file, message).hint("split it, or remove what it repeats"))
        }
        Err(error) => Err(paste_mistake(file, text).unwrap_or_else(|| explain(&error, file, text))),
    }
}

/// Finds what copying YAML from a web page leaves in it. The parser's own message for these is misleading.
fn paste_mistake(file: &str, text: &str) -> Option<Diagnostic> {
    text.lines().zip(1..).find_map(|(content, line)| {
        let (message, hint) = match content {
            _ if content.starts_with("```") => ("this is a Markdown fence, not YAML", "remove the line"),
            _ if content.contains(":\u{a0}") || content.trim_start_matches(' ').starts_with('\u{a0}') => {
                ("this line has a no-break space", "type a plain space in its place")
            }
            _ => return None,
        };
        Some(Diagnostic::error(file, message).hint(hint).at(Position { line, column: 1, length: content.len() }, text))
    })
}

fn explain(error: &serde_saphyr::Error, file: &str, text: &str) -> Diagnostic {
    let rendered = error.render_with_formatter(&UserMessageFormatter);
    let message = rendered.rsplit_once(" at line ").map_or(rendered.as_str(), |(message, _)| message);
    let problem = if matches!(error, serde_saphyr::Error::Budget { .. }) || message.contains("too large or too complex")
    {
        Diagnostic::error(file, "the file nests too deeply, or its aliases expand too far")
            .hint(format!("keep to {} levels, and to aliases that repeat small blocks", limits::YAML_DEPTH))
    } else {
        Diagnostic::error(file, crate::text::one_line(message, 200))
            .hint("indent with spaces, give each key once, and quote values that start with `*`, `@` or `{`")
    };
    match error.location() {
        Some(location) => problem.at(position(location), text),
        None => problem,
    }
}

fn position(location: Location) -> Position {
    let size = |number: u64| usize::try_from(number).unwrap_or(usize::MAX).max(1);
    Position { line: size(location.line()), column: size(location.column()), length: size(location.span().len()) }
}

fn locate(raw: Spanned<Raw>, text: &str) -> Node {
    let as_typed = || {
        let span = raw.defined.span();
        let start = usize::try_from(span.byte_offset()?).ok()?;
        text.get(start..start + usize::try_from(span.byte_len()?).ok()?).map(str::to_owned)
    };
    let value = match raw.value {
        Raw::Null => Value::Null,
        Raw::Text(text) => Value::Scalar(text, ScalarKind::Text),
        Raw::Plain(parsed, kind) => Value::Scalar(as_typed().unwrap_or(parsed), kind),
        Raw::List(items) => Value::List(items.into_iter().map(|item| locate(item, text)).collect()),
        Raw::Map(entries) => {
            Value::Map(entries.into_iter().map(|(key, value)| (locate(key, text), locate(value, text))).collect())
        }
    };
    Node { position: position(raw.referenced), value }
}

/// A value as the parser gives it, before numbers and booleans get their original spelling back.
enum Raw {
    Null,
    Text(String),
    Plain(String, ScalarKind),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<Raw>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! plain {
    ($($method:ident($type:ty) => $kind:ident),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Raw, E> {
            Ok(Raw::Plain(value.to_string(), ScalarKind::$kind))
        }
    )*};
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a list or a map")
    }

    plain!(visit_bool(bool) => Bool, visit_i64(i64) => Number, visit_u64(u64) => Number, visit_f64(f64) => Number);
    plain!(visit_i128(i128) => Number, visit_u128(u128) => Number);

    fn visit_str<E>(self, text: &str) -> Result<Raw, E> {
        Ok(Raw::Text(text.to_owned()))
    }

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_none<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Raw::Map)
    }
}
