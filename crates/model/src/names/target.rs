//! The names of a tenant's targets.

use std::{borrow::Cow, fmt, ops::RangeInclusive, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::checked::{Invalid, text_form};

/// Which of a tenant's targets: production, or one preview.
///
/// How targets differ is data in [`TargetSpec`](crate::platform::TargetSpec), so this cannot be matched on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TargetId(Option<PreviewId>);

/// What a preview shows. It is written as a pull request's number, or as `dev-<number>`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PreviewId {
    PullRequest(u32),
    /// A run of the command `dev`.
    Dev(u32),
}

impl TargetId {
    pub const PRODUCTION: Self = Self(None);
    /// Every id, in order. Production is the first.
    pub const ALL: RangeInclusive<Self> = Self::PRODUCTION..=Self(Some(PreviewId::Dev(u32::MAX)));

    pub const fn preview(pull_request: u32) -> Self {
        Self(Some(PreviewId::PullRequest(pull_request)))
    }

    pub fn is_production(self) -> bool {
        self == Self::PRODUCTION
    }

    pub fn preview_id(self) -> Option<PreviewId> {
        self.0
    }

    /// The number of the pull request that it previews.
    pub fn pull_request(self) -> Option<u32> {
        if let Some(PreviewId::PullRequest(number)) = self.0 { Some(number) } else { None }
    }

    pub fn dev_run(self) -> Option<u32> {
        if let Some(PreviewId::Dev(number)) = self.0 { Some(number) } else { None }
    }
}

impl From<PreviewId> for TargetId {
    fn from(preview: PreviewId) -> Self {
        Self(Some(preview))
    }
}

/// No preview means production.
impl From<Option<PreviewId>> for TargetId {
    fn from(preview: Option<PreviewId>) -> Self {
        Self(preview)
    }
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            None => f.write_str("main"),
            Some(PreviewId::PullRequest(number)) => write!(f, "pr-{number}"),
            Some(run) => run.fmt(f),
        }
    }
}

impl FromStr for TargetId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let id = if text == "main" { Ok(Self::PRODUCTION) } else { text.parse().map(|it| Self(Some(it))) };
        let refusal = || Invalid::new(text, "a target", "use `main`, `pr-<number>` or `dev-<number>`");
        id.ok().filter(|id| id.to_string() == text).ok_or_else(refusal)
    }
}

text_form!(TargetId, { "type": "string", "pattern": "^(main|(pr|dev)-[0-9]+)$" });

impl PreviewId {
    /// As it is named in a sentence.
    pub fn title(self) -> String {
        match self {
            Self::PullRequest(number) => format!("pull request {number}"),
            Self::Dev(_) => format!("working tree {self}"),
        }
    }
}

impl fmt::Display for PreviewId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PullRequest(number) => number.fmt(f),
            Self::Dev(number) => write!(f, "dev-{number}"),
        }
    }
}

impl FromStr for PreviewId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parsed = match text.strip_prefix("dev-") {
            Some(number) => number.parse().map(Self::Dev),
            None => text.strip_prefix("pr-").unwrap_or(text).parse().map(Self::PullRequest),
        };
        parsed.map_err(|_| Invalid::new(text, "a preview", "use a pull request's number, or `dev-<number>`"))
    }
}

impl Serialize for PreviewId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::PullRequest(number) => serializer.serialize_u32(*number),
            Self::Dev(_) => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for PreviewId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse().map_err(Error::custom),
            number => number.to_string().parse().map_err(Error::custom),
        }
    }
}

impl JsonSchema for PreviewId {
    fn schema_name() -> Cow<'static, str> {
        "PreviewId".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "integer", "minimum": 0 }, { "type": "string", "pattern": "^dev-[0-9]+$" }] })
    }
}
