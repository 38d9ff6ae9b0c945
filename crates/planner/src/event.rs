//! What happened, for the history. Stored as JSON, so every later release must read it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cause, Manual, Operation, Origin, Purpose, Rule, Step, Verdict};
use crate::render::{
    DesiredObject, Key,
    owned_fields::{self, FieldChange},
};
use model::{
    digest::Digest,
    names::{CommitId, FunctionName, ObjectName, TargetId, TenantName},
    platform::TargetSpec,
    release::Revision,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The same when a pass is repeated after a crash, so that nothing is recorded twice.
    pub id: Digest,
    pub at: Timestamp,
    pub tenant: TenantName,
    #[serde(rename = "slot")]
    pub target_id: TargetId,
    pub function: Option<FunctionName>,
    pub commit: Option<CommitId>,
    pub what: Happening,
    #[serde(default)]
    pub origin: Origin,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Happening {
    Deployed {
        version: Arc<Revision>,
        replaced: Option<ObjectName>,
        /// It was seen to start.
        checked: bool,
        rollback: bool,
        /// The host and path that its routes are below.
        #[serde(default)]
        prefix: String,
    },
    Failed {
        release: ObjectName,
        cause: Cause,
        /// Kept apart from the event, which is read far more often.
        #[serde(skip)]
        log: Arc<str>,
    },
    Removed,
    Expired {
        rule: Option<Rule>,
    },
    Repaired(ObjectChange),
    Guardrails {
        changes: Vec<ObjectChange>,
    },
    /// The tenant is new, or the platform file grants it something else.
    Terms {
        terms: Value,
    },
    /// The tracked branch moved to the event's commit, and `replaced` is no longer on it.
    ForcePushed {
        replaced: CommitId,
    },
    /// Someone took a manual step.
    Steered {
        #[serde(flatten)]
        step: Operation,
        manual: Manual,
    },
    /// The event's commit has settled. It can be told again with another verdict, until one is a success.
    Concluded(Box<Verdict>),
}

/// What a write does to one object.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ObjectChange {
    pub object: Key,
    pub verb: Verb,
    /// Empty unless the verb is `update`.
    pub fields: Vec<FieldChange>,
    /// The field manager that wrote to it last, other than us.
    pub manager: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Create,
    Update,
    Delete,
}

impl Step {
    pub fn change(&self) -> ObjectChange {
        let (object, live) = (self.action.object(), self.action.live());
        let (verb, fields) = match (live, object.map(DesiredObject::owned_fields)) {
            (Some(live), Some(wanted)) => (Verb::Update, owned_fields::changes(&live.owned_fields(), &wanted)),
            (None, _) => (Verb::Create, Vec::new()),
            (_, None::<Value>) => (Verb::Delete, Vec::new()),
        };
        let manager = live.and_then(|live| live.manager.as_deref()).map(str::to_owned);
        ObjectChange { object: self.action.key().clone(), verb, fields, manager }
    }
}

impl Event {
    /// `occasion` is whatever tells this event from an earlier one of its kind.
    pub fn new(
        target: &TargetSpec,
        function: Option<&FunctionName>,
        what: Happening,
        occasion: &impl Serialize,
        at: Timestamp,
    ) -> Self {
        let id = Digest::of(&(&target.tenant, target.id, function, occasion));
        Self {
            id,
            at,
            tenant: target.tenant.clone(),
            target_id: target.id,
            function: function.cloned(),
            commit: None,
            what,
            origin: Origin::default(),
        }
    }

    pub fn steered(
        tenant: &TenantName,
        target_id: TargetId,
        function: Option<FunctionName>,
        step: Operation,
        manual: &Manual,
    ) -> Self {
        let what = Happening::Steered { step, manual: manual.clone() };
        let id = Digest::of(&(tenant, target_id, &function, &what));
        Self {
            id,
            at: manual.at,
            tenant: tenant.clone(),
            target_id,
            function,
            commit: None,
            what,
            origin: Origin::default(),
        }
    }

    /// The events of steps that were carried out. Deploys and prunes are told by the records that they lead to.
    pub fn of_steps(target: &TargetSpec, done: &[Step], at: Timestamp) -> Vec<Self> {
        let of = |purpose| done.iter().filter(move |step| step.purpose == purpose);
        let repairs = of(Purpose::Repair).map(|step| (step.function.as_ref(), Happening::Repaired(step.change())));
        let changes: Vec<_> = of(Purpose::Guardrail).map(Step::change).collect();
        let guardrails = (!changes.is_empty()).then_some((None, Happening::Guardrails { changes }));
        let event = |(function, what): (_, Happening)| {
            let occasion = Digest::of(&(&what, at));
            Self::new(target, function, what, &occasion, at)
        };
        repairs.chain(guardrails).map(event).collect()
    }
}
