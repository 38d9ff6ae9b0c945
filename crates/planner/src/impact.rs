//! What a forecast's changes would mean for the functions that serve today.

use std::collections::BTreeSet;

use ipnet::IpNet;
use k8s_openapi::api::networking::v1::{IPBlock, NetworkPolicyEgressRule, NetworkPolicyPeer, NetworkPolicySpec};
use model::{names::FunctionName, platform::TargetSpec, release::PrivateAddress, text::one_line};
use serde::{Deserialize, Serialize};

use crate::{
    Action, Claim, Observed, Purpose, Step,
    api::HttpTriggerSpec,
    capabilities::Network,
    render::{DesiredObject, Kind},
};

#[derive(Debug, Default, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Impact {
    /// How the namespace would be over its quota.
    pub over_quota: Option<String>,
    /// The queues, URLs and network access that would be taken away.
    pub revoked: BTreeSet<String>,
    /// The functions that would go on serving, but could not be deployed as they are.
    pub invalid: BTreeSet<FunctionName>,
    pub rebuilt: BTreeSet<FunctionName>,
    /// The functions that would get a new release.
    pub restarted: BTreeSet<FunctionName>,
    /// Adding the namespace to Fission would restart its components.
    pub restarts_fission: bool,
}

impl Impact {
    /// Whether something that works today would stop working.
    pub fn is_harmful(&self) -> bool {
        self.over_quota.is_some() || !self.revoked.is_empty()
    }

    /// Adds the impact on another of the tenant's targets.
    pub fn merge(&mut self, other: Self) {
        self.over_quota = self.over_quota.take().or(other.over_quota);
        self.revoked.extend(other.revoked);
        self.invalid.extend(other.invalid);
        self.rebuilt.extend(other.rebuilt);
        self.restarted.extend(other.restarted);
        self.restarts_fission |= other.restarts_fission;
    }

    /// Each kind of effect that there is, with what it concerns.
    pub fn lines(&self) -> impl Iterator<Item = (&'static str, String)> {
        fn listed(items: impl IntoIterator<Item: ToString>) -> String {
            items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
        }
        let lines = [
            ("over quota", listed(&self.over_quota)),
            ("revoked", listed(&self.revoked)),
            ("invalid", listed(&self.invalid)),
            ("rebuilt", listed(&self.rebuilt)),
            ("restarted", listed(&self.restarted)),
            ("onboarded", listed(self.restarts_fission.then_some("Fission's components restart"))),
        ];
        lines.into_iter().filter(|(_, what)| !what.is_empty())
    }

    /// Takes in one step. `serving` are the functions that served before the first.
    pub(crate) fn add(
        &mut self,
        step: &Step,
        target: &TargetSpec,
        network: &Network,
        serving: &BTreeSet<FunctionName>,
    ) {
        let function = step.function.clone().filter(|name| serving.contains(name));
        match &step.action {
            _ if step.purpose == Purpose::Repair => {}
            Action::Pack(object, _) if object.body()["spec"]["buildcmd"].is_string() => self.rebuilt.extend(function),
            Action::Create(object) if object.key.kind == Kind::Function => self.restarted.extend(function),
            Action::Update(object, live) => self.revoked.extend(taken_by_update(object, live, network)),
            Action::Delete(live) => {
                let forbidden = live.queue().filter(|queue| !target.allows(queue));
                self.revoked.extend(forbidden.map(|queue| format!("the queue `{}`", one_line(&queue.topic, 80))));
            }
            Action::Pack(..) | Action::Create(_) => {}
        }
    }
}

fn taken_by_update(object: &DesiredObject, live: &Observed, network: &Network) -> Option<String> {
    let spec = &live.owned_fields()["spec"];
    match object.key.kind {
        Kind::NetworkPolicy => {
            let before = NetworkPolicySpec::deserialize(spec).ok()?.egress?;
            let after = object.spec::<NetworkPolicySpec>().egress.unwrap_or_default();
            // Whoever cannot see the resolver cannot tell what would become of its rules, the only ones with UDP.
            let is_unknown = |rule: &NetworkPolicyEgressRule| {
                network.resolvers.is_empty()
                    && rule.ports.iter().flatten().any(|it| it.protocol.as_deref() == Some("UDP"))
            };
            let is_kept = |rule| is_unknown(rule) || after.iter().any(|wider| covers(wider, rule));
            (!before.iter().all(is_kept)).then(|| "network access".to_owned())
        }
        Kind::HTTPTrigger => {
            let before = HttpTriggerSpec::deserialize(spec).ok()?;
            let has_moved = Claim::of(&before).place != Claim::of(&object.spec()).place;
            let HttpTriggerSpec { host, prefix, relativeurl, .. } = before;
            let path = prefix.unwrap_or(relativeurl);
            has_moved.then(|| format!("the URL {}{}", host.unwrap_or_default(), PrivateAddress::hide(&path)))
        }
        _ => None,
    }
}

/// Whether `wider` allows all that `rule` does.
fn covers(wider: &NetworkPolicyEgressRule, rule: &NetworkPolicyEgressRule) -> bool {
    /// A list that is left out allows everything.
    fn includes<T>(wider: Option<&[T]>, own: Option<&[T]>, covers: fn(&T, &T) -> bool) -> bool {
        wider.is_none_or(|wider| own.is_some_and(|own| own.iter().all(|it| wider.iter().any(|wide| covers(wide, it)))))
    }
    let covers_peer = |wider: &NetworkPolicyPeer, peer: &NetworkPolicyPeer| {
        wider == peer || wider.ip_block.as_ref().zip(peer.ip_block.as_ref()).is_some_and(covers_block)
    };
    includes(wider.ports.as_deref(), rule.ports.as_deref(), PartialEq::eq)
        && includes(wider.to.as_deref(), rule.to.as_deref(), covers_peer)
}

fn covers_block((wider, block): (&IPBlock, &IPBlock)) -> bool {
    let contains = |outer: &str, inner: &str| {
        outer.parse::<IpNet>().is_ok_and(|outer| inner.parse::<IpNet>().is_ok_and(|inner| outer.contains(&inner)))
    };
    let takes_nothing = |gap: &String| {
        let overlaps = contains(gap, &block.cidr) || contains(&block.cidr, gap);
        !overlaps || block.except.iter().flatten().any(|own| contains(own, gap))
    };
    contains(&wider.cidr, &block.cidr) && wider.except.iter().flatten().all(takes_nothing)
}
