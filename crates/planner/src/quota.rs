//! Notices a quota that is below what a namespace uses. No pod can start there, so calls that need one hang.

use std::{cmp::Ordering, collections::BTreeMap};

use k8s_openapi::api::core::v1::ResourceQuotaSpec;
use model::{
    digest::Digest,
    values::{Cpu, Memory, Span},
};

use crate::{
    Cause, CauseKind, Detail, QuotaUse,
    render::Kind,
    status::{Blocked, Stop},
    steps::Steps,
};

/// A change in use alone causes no reconcile, so a hold looks again after this long.
const LOOK_AGAIN: Span = Span::seconds(60);

impl QuotaUse {
    /// Describes the first resource of which more is used than `hard` allows, of those where `hard` against
    /// today's limit `counts`.
    fn excess(&self, hard: &BTreeMap<String, String>, verb: &str, counts: fn(Ordering) -> bool) -> Option<String> {
        type Parse = fn(&str) -> Option<u64>;
        let resources: [(_, _, Parse); 3] = [
            ("requests.memory", "of memory", |text| Some(text.parse::<Memory>().ok()?.0)),
            ("requests.cpu", "CPU", |text| Some(text.parse::<Cpu>().ok()?.0)),
            ("pods", "pods", |text| text.parse().ok()),
        ];
        resources.into_iter().find_map(|(name, noun, parse)| {
            let (used, hard) = (self.used.get(name)?, hard.get(name)?);
            let change = parse(hard)?.cmp(&parse(self.hard.get(name)?)?);
            (parse(used)? > parse(hard)? && counts(change))
                .then(|| format!("the namespace uses {used} {noun}, and its quota {verb} {hard}"))
        })
    }

    pub(crate) fn present_excess(&self) -> Option<String> {
        self.excess(&self.hard, "is", Ordering::is_eq)
    }
}

/// What a namespace's use means for its guardrails.
pub(crate) enum Fit {
    Fits,
    /// The plan has been cut below what is used. The earlier limits stay until an admin approves.
    Held(Box<Blocked>),
    Exceeded(Cause),
}

impl Fit {
    pub fn of(steps: &mut Steps<'_>) -> Self {
        let inputs = steps.inputs;
        let object = inputs.guardrails.contents.iter().find(|object| object.key.kind == Kind::ResourceQuota);
        let live = object.and_then(|object| inputs.inventory.get(&object.key));
        let (Some(object), Some(live)) = (object, live) else { return Self::Fits };
        let Detail::Quota(quota) = &live.detail else { return Self::Fits };
        // If this is what was last written, the plan is unchanged, and any difference is drift to repair.
        if live.applied == Some(object.fingerprint) {
            let hint = "no pod can start; remove functions, lower `resources`, or ask an admin for a larger plan";
            let excess = quota.present_excess().filter(|_| live.matches(object.fingerprint));
            return excess.map_or(Self::Fits, |message| Self::Exceeded(Cause::new(CauseKind::Quota, message, hint)));
        }
        let hard = object.spec::<ResourceQuotaSpec>().hard.unwrap_or_default();
        let wanted = hard.into_iter().map(|(name, amount)| (name, amount.0)).collect();
        // A limit that goes up is never held, even if it is still too low.
        let Some(message) = quota.excess(&wanted, "would be", Ordering::is_lt) else {
            return Self::Fits;
        };
        let hint = "the plan was cut; an admin can raise it again, or `approve` the cut";
        let hold = Digest::of(&("quota", object.fingerprint));
        match steps.require_approval(hold, || Cause::new(CauseKind::Quota, message, hint)) {
            Err(Stop::Block(blocked)) => {
                steps.is_before(LOOK_AGAIN.after(steps.now));
                Self::Held(Box::new(blocked))
            }
            _ => Self::Fits,
        }
    }

    /// Whether a guardrail of this kind is left as it is.
    pub fn holds(&self, kind: Kind) -> bool {
        matches!(self, Self::Held(_)) && matches!(kind, Kind::ResourceQuota | Kind::LimitRange)
    }

    /// What to report, and the hold that an approval would end. It stops no deploy, since one may be the way out.
    pub fn into_report(self) -> Option<(Cause, Option<Digest>)> {
        match self {
            Self::Fits => None,
            Self::Held(blocked) => Some((*blocked.cause, blocked.approval)),
            Self::Exceeded(cause) => Some((cause, None)),
        }
    }
}
