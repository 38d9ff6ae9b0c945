//! The topics and brokers that a tenant's queues may name.

use super::{QueueRule, Tenant};
use crate::{
    manifest::{Queue, QueueKind, Reach},
    names::TenantName,
};

const PLACEHOLDER: &str = "{tenant}";
const OWN_GROUPS: &str = "{tenant}-*";

/// The queue rules of a tenant whose name starts with another tenant's, as `acme-corp` does with `acme`.
#[derive(Debug, Clone, PartialEq)]
pub struct Namesake {
    name: TenantName,
    rules: Vec<QueueRule>,
}

impl Namesake {
    pub(super) fn of(tenant: &Tenant) -> Self {
        Self { name: tenant.name.clone(), rules: tenant.plan.queues.clone() }
    }
}

impl super::TargetSpec {
    /// Whether the plan allows everything that `queue` names.
    pub fn allows(&self, queue: &Queue) -> bool {
        queue.reaches().iter().all(|(_, reach)| self.may_reach(queue.kind, reach))
    }

    /// A name that fits the `{tenant}` patterns of two tenants belongs to the one with the longer name.
    pub fn may_reach(&self, kind: QueueKind, reach: &Reach) -> bool {
        let (Reach::Topic(name) | Reach::Broker(name) | Reach::Group(name)) = reach else { return false };
        let is_claimed_by = |other: &Namesake| {
            let both = patterns(&self.plan.queues, kind, reach).chain(patterns(&other.rules, kind, reach));
            let mut personal = both.filter(|pattern| pattern.contains(PLACEHOLDER));
            personal.any(|pattern| matches(pattern, &other.name, name))
        };
        let mut matching =
            patterns(&self.plan.queues, kind, reach).filter(|pattern| matches(pattern, &self.tenant, name));
        matching.any(|pattern| !pattern.contains(PLACEHOLDER) || !self.namesakes.iter().any(is_claimed_by))
    }
}

/// A consumer group is named like a topic, or after its tenant.
fn patterns<'a>(rules: &'a [QueueRule], kind: QueueKind, reach: &Reach) -> impl Iterator<Item = &'a str> + use<'a> {
    let is_broker = matches!(reach, Reach::Broker(_));
    let own = matches!(reach, Reach::Group(_)).then_some(OWN_GROUPS);
    let rules = rules.iter().filter(move |rule| rule.kind == kind);
    rules.flat_map(move |rule| if is_broker { &rule.brokers } else { &rule.topics }).map(String::as_str).chain(own)
}

fn matches(pattern: &str, tenant: &TenantName, name: &str) -> bool {
    let pattern = pattern.replace(PLACEHOLDER, tenant.as_str());
    // Some connectors resolve a name as a URL, where `..` would lead out of the pattern.
    let stays_inside = |rest: &str| !rest.contains("..") && !rest.contains('%');
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.strip_prefix(start).is_some_and(stays_inside))
}
