//! Keys that take more than one shape. Unlike `#[serde(untagged)]`, these keep the inner error and its place.

use std::{borrow::Cow, fmt, marker::PhantomData};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{Error, Visitor},
};

/// Asks the YAML reader for the text of a scalar, or else for the nested value.
pub(super) const SCALAR_OR_NESTED: &str = "ScalarOrNested";

/// A single value, or a nested `T`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TextOr<T> {
    Text(String),
    Nested(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = TextOr<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a value")
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOr::Text(text.to_owned()))
            }

            fn visit_newtype_struct<D: Deserializer<'de>>(self, nested: D) -> Result<Self::Value, D::Error> {
                T::deserialize(nested).map(TextOr::Nested)
            }
        }

        deserializer.deserialize_newtype_struct(SCALAR_OR_NESTED, Either(PhantomData))
    }
}

impl<T: JsonSchema> JsonSchema for TextOr<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("TextOr{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": ["string", "number", "boolean"] }, generator.subschema_for::<T>()] })
    }
}

/// `false`, `true` for the default, or a `T`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Switch<T> {
    Off,
    On,
    Set(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Switch<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match TextOr::<T>::deserialize(deserializer)? {
            TextOr::Nested(value) => Ok(Self::Set(value)),
            TextOr::Text(text) => match super::boolean(&text) {
                Some(true) => Ok(Self::On),
                Some(false) => Ok(Self::Off),
                None => T::deserialize(serde::de::value::StrDeserializer::<D::Error>::new(&text))
                    .map(Self::Set)
                    .map_err(|_| Error::custom("expected `false` or a list such as `[{path: /orders}]`")),
            },
        }
    }
}

impl<T: JsonSchema> JsonSchema for Switch<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("BooleanOr{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "boolean" }, generator.subschema_for::<T>()] })
    }
}
