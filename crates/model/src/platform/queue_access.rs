//! The topics and brokers that a tenant's queues may name.

use super::{QueueRule, TargetSpec};
use crate::manifest::{Queue, QueueKind, Reach};

const PLACEHOLDER: &str = "{tenant}";
const OWN_GROUPS: &str = "{tenant}-*";

/// The queue rules of a target whose name starts with another's, or the other way round, as with `acme-corp` and `acme`.
#[derive(Debug, Clone, PartialEq)]
pub struct Namesake {
    name: String,
    rules: Vec<QueueRule>,
}

impl Namesake {
    pub(super) fn of(target: &TargetSpec) -> Self {
        Self { name: target.queue_name(), rules: target.plan.queues.clone() }
    }
}

impl TargetSpec {
    /// What `{tenant}` stands for in its plan's queue rules: `acme`, or `acme-staging` in that stage.
    pub fn queue_name(&self) -> String {
        self.id.stage().map_or_else(|| self.tenant.to_string(), |stage| format!("{}-{stage}", self.tenant))
    }

    /// Whether the plan allows everything that `queue` names.
    pub fn allows(&self, queue: &Queue) -> bool {
        queue.reaches().iter().all(|(_, reach)| self.may_reach(queue.kind, reach))
    }

    pub fn may_reach(&self, kind: QueueKind, reach: &Reach) -> bool {
        self.is_granted(&self.queue_name(), &self.plan.queues, kind, reach) && !self.is_productions(kind, reach)
    }

    /// Whether this is a stage, and would take messages that are meant for production.
    pub fn is_productions(&self, kind: QueueKind, reach: &Reach) -> bool {
        let is_granted = |it: &Namesake| self.is_granted(&it.name, &it.rules, kind, reach);
        !matches!(reach, Reach::Broker(_)) && self.production_queues.as_ref().is_some_and(is_granted)
    }

    /// A name that fits the `{tenant}` patterns of two targets belongs to the one with the longer name.
    fn is_granted(&self, owner: &str, rules: &[QueueRule], kind: QueueKind, reach: &Reach) -> bool {
        let (Reach::Topic(name) | Reach::Broker(name) | Reach::Group(name)) = reach else { return false };
        let is_claimed_by = |other: &Namesake| {
            let both = patterns(rules, kind, reach).chain(patterns(&other.rules, kind, reach));
            let mut personal = both.filter(|pattern| pattern.contains(PLACEHOLDER));
            other.name.len() > owner.len() && personal.any(|pattern| matches(pattern, &other.name, name))
        };
        let mut matching = patterns(rules, kind, reach).filter(|pattern| matches(pattern, owner, name));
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

fn matches(pattern: &str, owner: &str, name: &str) -> bool {
    let pattern = pattern.replace(PLACEHOLDER, owner);
    // Some connectors resolve a name as a URL, where `..` would lead out of the pattern.
    let stays_inside = |rest: &str| !rest.contains("..") && !rest.contains('%');
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.strip_prefix(start).is_some_and(stays_inside))
}
