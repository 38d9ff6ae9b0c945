//! The names of a tenant's targets.

use std::{borrow::Cow, fmt, ops::RangeInclusive, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::checked::{Invalid, text_form};

/// Which of a tenant's targets: production, a stage, or one preview.
///
/// How targets differ is data in [`TargetSpec`](crate::platform::TargetSpec), so this cannot be matched on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TargetId(Which);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Which {
    Production,
    Stage(StageName),
    Preview(PreviewId),
}

/// The name of a stage, padded with zero bytes so that it can be copied.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StageName([u8; 16]);

/// What a preview shows. It is written as a pull request's number, or as `dev-<number>`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PreviewId {
    PullRequest(u32),
    /// A run of the command `dev`.
    Dev(u32),
}

impl TargetId {
    pub const PRODUCTION: Self = Self(Which::Production);
    /// Every id, in order. Production is the first, and the stages come next.
    pub const ALL: RangeInclusive<Self> = Self::PRODUCTION..=Self(Which::Preview(PreviewId::Dev(u32::MAX)));

    pub const fn preview(pull_request: u32) -> Self {
        Self(Which::Preview(PreviewId::PullRequest(pull_request)))
    }

    pub fn is_production(self) -> bool {
        self == Self::PRODUCTION
    }

    pub fn stage(self) -> Option<StageName> {
        if let Which::Stage(name) = self.0 { Some(name) } else { None }
    }

    pub fn preview_id(self) -> Option<PreviewId> {
        if let Which::Preview(preview) = self.0 { Some(preview) } else { None }
    }

    /// The number of the pull request that it previews.
    pub fn pull_request(self) -> Option<u32> {
        if let Some(PreviewId::PullRequest(number)) = self.preview_id() { Some(number) } else { None }
    }

    pub fn dev_run(self) -> Option<u32> {
        if let Some(PreviewId::Dev(number)) = self.preview_id() { Some(number) } else { None }
    }

    /// As it is named in a sentence.
    pub fn title(self) -> String {
        match self.0 {
            Which::Production => "production".to_owned(),
            Which::Stage(name) => format!("stage {name}"),
            Which::Preview(preview) => preview.title(),
        }
    }

    /// What its overrides go by, in `function.yaml` and as a folder of `configs/` or `secrets/`.
    pub fn variant(&self) -> Option<&str> {
        match &self.0 {
            Which::Production => None,
            Which::Stage(name) => Some(name.as_str()),
            Which::Preview(_) => Some("preview"),
        }
    }
}

impl From<PreviewId> for TargetId {
    fn from(preview: PreviewId) -> Self {
        Self(Which::Preview(preview))
    }
}

impl From<StageName> for TargetId {
    fn from(name: StageName) -> Self {
        Self(Which::Stage(name))
    }
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Which::Production => f.write_str("main"),
            Which::Stage(name) => name.fmt(f),
            Which::Preview(PreviewId::PullRequest(number)) => write!(f, "pr-{number}"),
            Which::Preview(run) => run.fmt(f),
        }
    }
}

impl FromStr for TargetId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let named = || text.parse().map(Which::Stage).or_else(|_| text.parse().map(Which::Preview)).map(Self);
        let id = if text == "main" { Ok(Self::PRODUCTION) } else { named() };
        let refusal = || Invalid::new(text, "a target", "use `main`, a stage's name, `pr-<number>` or `dev-<number>`");
        id.ok().filter(|id| id.to_string() == text).ok_or_else(refusal)
    }
}

text_form!(TargetId, { "type": "string", "pattern": "^[a-z][-a-z0-9]*$" });

impl StageName {
    /// These stand for something else where a stage's name can stand.
    const RESERVED: [&str; 4] = ["main", "production", "preview", "functions"];

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0')
    }
}

impl FromStr for StageName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |rule| Err(Invalid::new(text, "a stage name", rule));
        let mut bytes = [0; _];
        match bytes.get_mut(..text.len()) {
            _ if Self::RESERVED.contains(&text) || text.parse::<PreviewId>().is_ok() => {
                return refuse("that name stands for production or a preview");
            }
            Some(start) if super::is_dns_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase()) => {
                start.copy_from_slice(text.as_bytes());
            }
            _ => return refuse("use up to 16 lower-case letters, digits and inner dashes, and start with a letter"),
        }
        Ok(Self(bytes))
    }
}

impl fmt::Display for StageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for StageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

text_form!(StageName, { "type": "string", "pattern": "^[a-z]([-a-z0-9]*[a-z0-9])?$", "maxLength": 16 });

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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_stage_is_written_like_another_target(text in "(main|preview|pr|dev|-|[0-9]|[a-z]{1,9}){1,4}") {
            if let Ok(name) = text.parse::<StageName>() {
                prop_assert_eq!(text.parse::<TargetId>().map(TargetId::stage), Ok(Some(name)));
                prop_assert!(TargetId::ALL.contains(&name.into()));
            }
        }
    }
}
