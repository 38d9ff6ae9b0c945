//! What a forecast's changes would mean for the functions that serve today.

use std::collections::BTreeSet;

use k8s_openapi::api::networking::v1::{NetworkPolicyEgressRule, NetworkPolicySpec};
use model::{names::FunctionName, platform::TargetSpec, text::one_line};
use serde::{Deserialize, Serialize};

use crate::{
    Action, Claim, Observed, Purpose, Step,
    api::HttpTriggerSpec,
    render::{DesiredObject, Kind},
};

#[derive(Debug, Default, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Impact {
    /// How the namespace would be over its quota.
    pub over_quota: Option<String>,
    /// The queues, URLs and network access that would be taken away.
    pub revoked: BTreeSet<String>,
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

    /// Each kind of effect that there is, with what it concerns.
    pub fn lines(&self) -> impl Iterator<Item = (&'static str, String)> {
        fn listed(items: impl IntoIterator<Item: ToString>) -> String {
            items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
        }
        let lines = [
            ("over quota", listed(&self.over_quota)),
            ("revoked", listed(&self.revoked)),
            ("rebuilt", listed(&self.rebuilt)),
            ("restarted", listed(&self.restarted)),
            ("onboarded", listed(self.restarts_fission.then_some("Fission's components restart"))),
        ];
        lines.into_iter().filter(|(_, what)| !what.is_empty())
    }

    /// Takes in one step. `serving` are the functions that served before the first.
    pub(crate) fn add(&mut self, step: &Step, target: &TargetSpec, serving: &BTreeSet<FunctionName>) {
        let function = step.function.clone().filter(|name| serving.contains(name));
        match &step.action {
            _ if step.purpose == Purpose::Repair => {}
            Action::Pack(object, _) if object.body()["spec"]["buildcmd"].is_string() => self.rebuilt.extend(function),
            Action::Create(object) if object.key.kind == Kind::Function => self.restarted.extend(function),
            Action::Update(object, live) => self.revoked.extend(taken_by_update(object, live)),
            Action::Delete(live) => {
                let forbidden = live.queue().filter(|queue| !target.allows(queue));
                self.revoked.extend(forbidden.map(|queue| format!("the queue `{}`", one_line(&queue.topic, 80))));
            }
            Action::Pack(..) | Action::Create(_) => {}
        }
    }
}

fn taken_by_update(object: &DesiredObject, live: &Observed) -> Option<String> {
    let spec = &live.owned_fields()["spec"];
    match object.key.kind {
        Kind::NetworkPolicy => {
            let before = NetworkPolicySpec::deserialize(spec).ok()?.egress?;
            let after = object.spec::<NetworkPolicySpec>().egress.unwrap_or_default();
            let is_kept = |rule| after.contains(rule) || after.contains(&NetworkPolicyEgressRule::default());
            (!before.iter().all(is_kept)).then(|| "network access".to_owned())
        }
        Kind::HTTPTrigger => {
            let before = HttpTriggerSpec::deserialize(spec).ok()?;
            let has_moved = Claim::of(&before).place != Claim::of(&object.spec()).place;
            let HttpTriggerSpec { host, prefix, relativeurl, .. } = before;
            has_moved.then(|| format!("the URL {}{}", host.unwrap_or_default(), prefix.unwrap_or(relativeurl)))
        }
        _ => None,
    }
}
