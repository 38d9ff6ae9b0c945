//! Support for types that are parsed from text: their common error, and macros for serde and JSON Schema.

use std::borrow::Cow;

/// Gives a type with `FromStr` and `Display` its serde and schema forms: a plain string.
#[macro_export]
macro_rules! text_form {
    ($type:ident, $schema:tt) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub use text_form;

/// Says that a piece of text is not a valid value of some type, and gives the rule that it breaks.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not {what}: {rule}")]
pub struct Invalid {
    text: String,
    what: &'static str,
    rule: Cow<'static, str>,
}

impl Invalid {
    pub fn new(text: &str, what: &'static str, rule: impl Into<Cow<'static, str>>) -> Self {
        Self { text: crate::text::one_line(text, 80), what, rule: rule.into() }
    }
}

/// Declares a string type whose values have passed `$check`. They are interned, so equal values share memory.
macro_rules! checked_text {
    ($(#[$doc:meta])* $type:ident, $what:literal, $check:expr, $rule:expr, $schema:tt) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(internment::ArcIntern<String>);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::checked::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let check: fn(&str) -> bool = $check;
                if check(text) { Ok(Self(internment::ArcIntern::from_ref(text))) } else { Err($crate::checked::Invalid::new(text, $what, $rule)) }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.as_str().fmt(f)
            }
        }

        $crate::checked::text_form!($type, $schema);
    };
}
pub(crate) use checked_text;
