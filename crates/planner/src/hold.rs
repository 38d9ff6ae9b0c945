//! What waits for an approval.

use std::collections::BTreeMap;

use model::{digest::Digest, names::FunctionName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cause, CauseKind, Status};

const ID_DIGITS: usize = 12;

/// Something that goes ahead only once it is approved.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    /// What an approval names. It changes whenever the hold would do something else.
    pub id: String,
    pub cause: Cause,
    /// The functions that it would remove.
    pub removes: Vec<FunctionName>,
    /// The functions that it would deploy.
    pub deploys: Vec<FunctionName>,
}

impl Hold {
    /// Every hold in a target's `states` and in what has `blocked` it as a whole, by its full digest.
    pub fn all(states: &[(FunctionName, Status)], blocked: Option<&(Cause, Option<Digest>)>) -> BTreeMap<Digest, Self> {
        let mut holds = BTreeMap::new();
        if let Some((cause, Some(digest))) = blocked {
            holds.insert(*digest, Self::new(*digest, cause));
        }
        for (name, status) in states {
            let Some((digest, cause)) = status.approval.zip(status.cause.as_deref()) else { continue };
            let hold = holds.entry(digest).or_insert_with(|| Self::new(digest, cause));
            if status.is_leaving { &mut hold.removes } else { &mut hold.deploys }.push(name.clone());
        }
        holds
    }

    fn new(digest: Digest, cause: &Cause) -> Self {
        Self { id: Self::id_of(digest), cause: cause.clone(), removes: Vec::new(), deploys: Vec::new() }
    }

    pub(crate) fn id_of(digest: Digest) -> String {
        format!("{:.ID_DIGITS$}", digest.to_string())
    }

    /// Removing its own functions, or mending one at night, is a tenant's business. Adopting a namespace, resuming a
    /// rollout and skipping a stage are not.
    pub fn is_for_admins(&self) -> bool {
        !matches!(self.cause.kind, CauseKind::Deletion | CauseKind::Window)
    }

    /// Its cause, and what approving it would do.
    pub fn summary(&self) -> String {
        let effects =
            [("removes", &self.removes), ("deploys", &self.deploys)].into_iter().filter(|(_, it)| !it.is_empty());
        let effects = effects.map(|(verb, names)| {
            format!("; {verb} {}", names.iter().map(FunctionName::as_str).collect::<Vec<_>>().join(", "))
        });
        self.cause.message.clone() + &effects.collect::<String>()
    }
}
