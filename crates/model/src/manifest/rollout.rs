//! `rollout` in `function.yaml` and in a plan: how traffic moves to a new release.

use std::{borrow::Cow, sync::Arc};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, Serializer};

use crate::{
    checked::Invalid,
    text::suggest,
    values::{Percent, Span},
    yaml::TextOr,
};

const WORDS: [&str; 3] = ["watched", "immediate", "gradual"];
const MAX_STEPS: usize = 10;
const MAX_HOLD: Span = Span::days(1);

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(try_from = "TextOr<Gradual>")]
pub enum Strategy {
    /// All traffic moves at once, and never goes back by itself.
    Immediate,
    /// All traffic moves at once, and goes back if the release fails its calls.
    #[default]
    Watched,
    Gradual(Arc<Gradual>),
}

/// Moves HTTP traffic in steps. It is stored in records, so every later release must read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Gradual {
    /// The new release's share of the calls at each step. Default: [5%, 25%].
    pub steps: Vec<Percent>,
    /// How long each step lasts. Default: 1m.
    pub hold: Span,
    /// The share of calls that may fail, unless the serving release fails more. Default: 1%.
    pub max_errors: Percent,
}

impl Default for Gradual {
    fn default() -> Self {
        let steps = vec![Percent::whole(5), Percent::whole(25)];
        Self { steps, hold: Span::seconds(60), max_errors: Percent::whole(1) }
    }
}

impl Gradual {
    /// The share that follows `share`, or the first one. After the last step it is 100%.
    pub fn step_after(&self, share: Option<Percent>) -> Percent {
        self.steps.iter().copied().find(|step| Some(*step) > share).unwrap_or(Percent::ALL)
    }

    fn validate(&self) -> Result<(), Invalid> {
        let steps = self.steps.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let refuse = |rule: &str| Err(Invalid::new(&format!("[{steps}]"), "a list of steps", rule.to_owned()));
        if !self.steps.is_sorted_by(|earlier, later| earlier < later) {
            refuse("make each larger than the one before")
        } else if self.steps.iter().any(|step| *step != Percent::whole(step.floor())) {
            refuse("use whole percentages")
        } else if self.steps.len() > MAX_STEPS {
            refuse(&format!("give at most {MAX_STEPS}"))
        } else if self.hold > MAX_HOLD {
            Err(Invalid::new(&self.hold.to_string(), "a time to hold a step", format!("use at most {MAX_HOLD}")))
        } else {
            Ok(())
        }
    }
}

impl TryFrom<TextOr<Gradual>> for Strategy {
    type Error = Invalid;

    fn try_from(written: TextOr<Gradual>) -> Result<Self, Invalid> {
        match written {
            TextOr::Nested(gradual) => gradual.validate().map(|()| Self::Gradual(gradual.into())),
            TextOr::Text(word) => match word.to_lowercase().as_str() {
                "watched" => Ok(Self::Watched),
                "immediate" => Ok(Self::Immediate),
                "gradual" => Ok(Self::Gradual(Arc::default())),
                _ => Err(Invalid::new(&word, "a way to roll out", suggest(&word, WORDS))),
            },
        }
    }
}

impl Serialize for Strategy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Immediate => serializer.serialize_str("immediate"),
            Self::Watched => serializer.serialize_str("watched"),
            Self::Gradual(gradual) => gradual.serialize(serializer),
        }
    }
}

impl JsonSchema for Strategy {
    fn schema_name() -> Cow<'static, str> {
        "Strategy".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "enum": WORDS }, generator.subschema_for::<Gradual>()] })
    }
}
