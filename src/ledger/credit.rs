//! Who the ledger names for a change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Who brought a change about. With nothing in it, the platform did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Credit {
    /// As the source commit claims it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    /// As the forge reported it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pusher: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signer: Option<String>,
    /// Who took the manual step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Credit {
    /// The name that there is most reason to believe.
    pub fn who(&self) -> Option<&str> {
        [&self.actor, &self.pusher, &self.signer, &self.author].into_iter().find_map(Option::as_deref)
    }
}
