//! What happened, for the history. Stored as JSON, so every later release must read it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cause, Manual, Operation, Purpose, Repair, Rule, Step, Verb, Verdict};
use crate::render::{
    DesiredObject, Key,
    owned_fields::{self, FieldChange},
};
use model::{
    digest::Digest,
    names::{CommitId, FunctionName, ObjectName, TargetId, TenantName},
    platform::TargetSpec,
    release::{Revision, is_default},
    values::Percent,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Tells it from every other event, so that delivering it again stores nothing twice.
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

/// Who and what caused an event.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Origin {
    /// The revision of the platform file that was in force.
    #[serde(skip_serializing_if = "is_default")]
    pub platform: Option<String>,
    /// The author of the event's commit, if that commit is what caused it.
    #[serde(skip_serializing_if = "is_default")]
    pub author: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub signer: Option<String>,
    /// The rollback or revival that a deploy carried out.
    #[serde(skip_serializing_if = "is_default")]
    pub manual: Option<Manual>,
    /// Set if the event was missed, and found later by comparing the ledger with the records.
    #[serde(skip_serializing_if = "is_default")]
    pub late: Option<Late>,
}

/// The event's own time is when it was found.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Late {
    /// When it happened, if the records say.
    pub happened_at: Option<Timestamp>,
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
        /// Set if the rollback was automatic: how the release that it replaced had failed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        because: Option<Box<Cause>>,
        /// The host and path that its routes are below.
        #[serde(default)]
        prefix: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        archive: Option<crate::Provenance>,
    },
    Failed {
        release: ObjectName,
        cause: Cause,
        /// Kept apart from the event, which is read far more often.
        #[serde(skip)]
        log: Arc<str>,
    },
    /// A gradual rollout has given a release this share of the HTTP calls.
    Shifted {
        release: ObjectName,
        share: Percent,
    },
    /// The release that serves has begun to fail its calls.
    Degraded {
        release: ObjectName,
        failures: u64,
        calls: u64,
    },
    Recovered {
        release: ObjectName,
    },
    /// Someone called the function with `invoke`.
    Invoked {
        by: String,
        request: String,
    },
    /// Someone began a run of `dev`.
    DevBegan {
        by: String,
    },
    DevEnded {
        /// `None` if it was idle for too long, or the plan no longer allows it.
        by: Option<String>,
    },
    Removed {
        /// The release that served until then. Older events lack it.
        #[serde(default)]
        release: Option<ObjectName>,
    },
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
    /// The target's records were restored from a backup. The objects that this creates again are not drift.
    Restored,
    /// Someone took a manual step.
    Steered {
        #[serde(flatten)]
        step: Operation,
        manual: Manual,
    },
    /// The event's commit has settled. It can get another verdict, but after a success only if a release is taken back.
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
    /// How many earlier repairs of the object this one also stands for.
    #[serde(default, skip_serializing_if = "model::release::is_default")]
    pub repeats: u32,
}

impl ObjectChange {
    /// One line about it as a repair.
    pub fn as_repair(&self) -> String {
        let times = if self.repeats == 0 { String::new() } else { format!(" {} times", self.repeats + 1) };
        let by = self.manager.as_ref().map(|manager| format!(", changed by {manager}")).unwrap_or_default();
        format!("drift repaired{times}: {}{by}", self.object)
    }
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
        ObjectChange { object: self.action.key().clone(), verb, fields, manager, repeats: 0 }
    }
}

impl Event {
    /// `occasion` is whatever tells this event from the others of the same function and time.
    pub fn new(
        target: &TargetSpec,
        function: Option<&FunctionName>,
        what: Happening,
        occasion: &impl Serialize,
        at: Timestamp,
    ) -> Self {
        let id = Digest::of(&(&target.tenant, target.id, function, occasion, at));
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

    /// The same as `at`, unless the event was found late and its true time is known.
    pub fn happened_at(&self) -> Timestamp {
        self.origin.late.and_then(|late| late.happened_at).unwrap_or(self.at)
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

    /// The events of `repairs`, and of the guardrails among the steps that were `done`. Deploys and prunes have theirs
    /// when the records change.
    pub fn of_steps(target: &TargetSpec, done: &[Step], repairs: Vec<Repair>, at: Timestamp) -> Vec<Self> {
        let repairs = repairs.into_iter().map(|(function, change)| (function, Happening::Repaired(change)));
        let changes: Vec<_> = done.iter().filter(|step| step.purpose == Purpose::Guardrail).map(Step::change).collect();
        let guardrails = (!changes.is_empty()).then_some((None, Happening::Guardrails { changes }));
        let event = |(function, what): (Option<FunctionName>, Happening)| {
            let occasion = Digest::of(&(&what, at));
            Self::new(target, function.as_ref(), what, &occasion, at)
        };
        repairs.chain(guardrails).map(event).collect()
    }
}
