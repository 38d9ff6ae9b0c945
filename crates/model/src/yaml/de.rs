//! A serde deserializer over a tree of YAML nodes. Unknown keys are errors, and one value may stand for a list of one.
//!
//! Serde stops at the first error. To find them all, the caller reads again with each failed node left out.

use std::{collections::HashSet, fmt};

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use super::{Node, Position, Value};
use crate::text::{one_line, suggest};

/// A node's identity within one tree.
pub(super) type NodeId = *const Node;

#[derive(Debug, Default, thiserror::Error)]
#[error("{message}")]
pub(super) struct Error {
    pub message: String,
    pub hint: Option<String>,
    pub position: Option<Position>,
    /// The value to leave out of the next attempt. `None` for the root.
    pub node: Option<NodeId>,
    /// A key is missing only because its value was left out, which has been reported.
    pub follows_from_earlier: bool,
    missing_key: Option<&'static str>,
}

impl Error {
    fn hinted(message: String, hint: String) -> Self {
        Self { message, hint: Some(hint), ..Self::default() }
    }

    /// Attributes the error to `node`, unless a value inside it has already been named.
    fn locate(self, node: &Node, position: Position) -> Self {
        Self { node: self.node.or(Some(node)), position: self.position.or(Some(position)), ..self }
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        // An `Invalid` reads "`x` is not a y: rule", and the rule makes the hint.
        let message = message.to_string();
        let rule = message.rfind("` is not ").and_then(|start| Some(start + message[start..].find(": ")?));
        match rule {
            Some(end) => Self::hinted(message[..end].to_owned(), message[end + 2..].to_owned()),
            None => Self { message, ..Self::default() },
        }
    }

    fn missing_field(key: &'static str) -> Self {
        Self { missing_key: Some(key), ..Self::hinted(format!("`{key}` is missing"), format!("add `{key}:` here")) }
    }
}

pub(super) fn read<T: DeserializeOwned>(node: &Node, left_out: &HashSet<NodeId>) -> Result<T, Error> {
    T::deserialize(Reader { node, left_out })
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a Node,
    left_out: &'a HashSet<NodeId>,
}

impl<'a> Reader<'a> {
    fn expected(self, wanted: &str) -> Error {
        let found = match &self.node.value {
            Value::Null => "nothing",
            Value::Scalar(..) => "a single value",
            Value::List(_) => "a list",
            Value::Map(_) => "keys and values",
        };
        de::Error::custom(format!("expected {wanted}, found {found}"))
    }

    fn text(self) -> Result<&'a str, Error> {
        self.node.text().ok_or_else(|| self.expected("a single value"))
    }

    fn keeps(self, node: &Node) -> bool {
        !self.left_out.contains(&std::ptr::from_ref(node))
    }

    fn entries(self) -> Result<&'a [(Node, Node)], Error> {
        match &self.node.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            _ => Err(self.expected("keys and values, as in `key: value`")),
        }
    }

    fn inner<'de, S: DeserializeSeed<'de>>(self, seed: S, node: &'a Node) -> Result<S::Value, Error> {
        seed.deserialize(Reader { node, ..self }).map_err(|error| error.locate(node, node.position))
    }
}

macro_rules! whole_numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let text = self.text()?;
            let message = || format!("`{}` is not a whole number", one_line(text, 40));
            visitor.visit_i64(text.parse().map_err(|_| Error::hinted(message(), "use digits only".to_owned()))?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Reader<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.value {
            Value::Null => visitor.visit_unit(),
            Value::Scalar(text, _) => visitor.visit_str(text),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.text()?;
        let message = || format!("`{}` is not a yes or no", one_line(text, 40));
        visitor.visit_bool(boolean(text).ok_or_else(|| Error::hinted(message(), "use true or false".to_owned()))?)
    }

    whole_numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_i32 deserialize_i64);

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text()?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.node.value == Value::Null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    /// Gives [`super::TextOr`] a scalar as text, and anything else as a nested value.
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Error> {
        match (name, self.node.text()) {
            (super::switch::SCALAR_OR_NESTED, Some(text)) => visitor.visit_str(text),
            (super::switch::SCALAR_OR_NESTED, None) if self.node.value == Value::Null => {
                Err(Error::hinted("this key has no value".to_owned(), "write \"\" for an empty one".to_owned()))
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match &self.node.value {
            Value::List(items) => items.as_slice(),
            Value::Null => &[],
            _ => std::slice::from_ref(self.node),
        };
        visitor.visit_seq(Items { reader: self, rest: items.iter() })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Entries { reader: self, rest: self.entries()?.iter(), value: None, allowed: None })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let entries = self.entries()?;
        let read = visitor.visit_map(Entries { reader: self, rest: entries.iter(), value: None, allowed: Some(keys) });
        read.map_err(|mut error| {
            if error.missing_key.take().is_some() {
                error.follows_from_earlier = entries.iter().any(|(_, value)| !self.keeps(value));
            }
            error
        })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let text = self.text()?;
        let unknown =
            || Error::hinted(format!("unknown value `{}`", one_line(text, 40)), suggest(text, words.iter().copied()));
        let word = words.iter().find(|word| word.eq_ignore_ascii_case(text)).ok_or_else(unknown)?;
        visitor.visit_enum(word.into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        i8 i16 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

/// Reads `true`, `yes` and `on`, or their opposites, in any letter case.
pub fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

struct Items<'a> {
    reader: Reader<'a>,
    rest: std::slice::Iter<'a, Node>,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.rest.find(|item| self.reader.keeps(item)).map(|item| self.reader.inner(seed, item)).transpose()
    }
}

struct Entries<'a> {
    reader: Reader<'a>,
    rest: std::slice::Iter<'a, (Node, Node)>,
    value: Option<&'a Node>,
    allowed: Option<&'static [&'static str]>,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        for (key, value) in self.rest.by_ref().filter(|(_, value)| self.reader.keeps(value)) {
            let locate = |error: Error| error.locate(value, key.position);
            if let Some(allowed) = self.allowed {
                let name = key.text().unwrap_or_default();
                if !allowed.contains(&name) {
                    let message = format!("unknown key `{}`", one_line(name, 40));
                    return Err(locate(Error::hinted(message, suggest(name, allowed.iter().copied()))));
                }
                if value.value == Value::Null {
                    continue;
                }
            }
            self.value = Some(value);
            return seed.deserialize(Reader { node: key, ..self.reader }).map(Some).map_err(locate);
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let value = self.value.take().ok_or_else(|| <Error as de::Error>::custom("a value has no key"))?;
        self.reader.inner(seed, value)
    }
}
