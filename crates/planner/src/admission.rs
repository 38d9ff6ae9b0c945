//! Checks that need all of a target's functions, or the cluster. What already serves is never the one to give way.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Absent, Cause, CauseKind, Inputs, Intent, Keep, Resolved};
use crate::{
    capabilities::Precedence,
    render::{guardrails::DEFAULT_REQUEST, loader},
};
use model::{
    names::{FunctionName, ObjectName},
    platform::Plan,
    release::Revision,
    text::count,
    values::{Cpu, Memory, Method},
};

type Functions = BTreeMap<FunctionName, Resolved>;

impl Resolved {
    fn serving(&self) -> Option<&Revision> {
        Some(&self.record.as_ref()?.serving.as_ref()?.version)
    }

    /// The version that it is to run, if that is not the one that it runs.
    pub(super) fn candidate(&self) -> Option<&Revision> {
        match &self.intent {
            Intent::Run { version, .. } if self.serving().is_none_or(|serving| serving.id != version.id) => {
                Some(version)
            }
            _ => None,
        }
    }
}

/// Refuses the candidates that the installed Fission cannot run, or that would take the target past its plan.
pub fn admit(functions: &mut Functions, observed: &Inputs<'_>) {
    let (plan, mut used) = (&observed.renderer.target.plan, Usage::default());
    let mut candidates: Vec<_> = functions.iter().filter_map(|(name, it)| Some((name, it, it.candidate()?))).collect();
    if candidates.is_empty() {
        return;
    }
    let staying = functions.values().filter(|it| it.candidate().is_none() && !matches!(it.intent, Intent::Absent(_)));
    staying.filter_map(Resolved::serving).for_each(|version| used.add(version));
    candidates.sort_by_key(|(_, function, _)| function.serving().is_none());
    let mut refused = Vec::new();
    for (name, function, version) in candidates {
        let is_new = function.serving().is_none();
        match unsupported(version, observed).or_else(|| used.excess(version, is_new, plan)) {
            None => used.add(version),
            Some(cause) => {
                function.serving().into_iter().for_each(|serving| used.add(serving));
                refused.push((name.clone(), cause));
            }
        }
    }
    refuse(functions, refused);
}

fn refuse(functions: &mut Functions, refused: Vec<(FunctionName, Cause)>) {
    for (name, cause) in refused {
        if let Some(function) = functions.get_mut(&name) {
            let (file, line) = function.declared.as_ref().map(|it| (it.file.as_str().into(), it.line)).unzip();
            function.intent = Intent::invalid(Cause { file, line, ..cause });
        }
    }
}

/// How much of a plan's limits some functions take up.
#[derive(Debug, Clone, Copy)]
pub struct Share {
    pub functions: usize,
    pub environments: usize,
    pub cpu: Cpu,
    pub memory: Memory,
}

impl Share {
    pub fn of<'a>(versions: impl Iterator<Item = &'a Revision>) -> Self {
        let mut used = Usage::default();
        versions.for_each(|version| used.add(version));
        let Usage { functions, environments, cpu, memory } = used;
        Self { functions, environments: environments.len(), cpu: Cpu(cpu), memory: Memory(memory) }
    }
}

#[derive(Default)]
struct Usage<'a> {
    functions: usize,
    environments: HashSet<&'a ObjectName>,
    /// Of the pods that always run.
    cpu: u64,
    memory: u64,
}

fn reserved(version: &Revision) -> (u64, u64) {
    let settings = &version.release.spec;
    let pods = settings.scale.map_or(0, |scale| u64::from(scale.min));
    let (cpu, memory) = (
        settings.resources.cpu.unwrap_or(DEFAULT_REQUEST.0),
        settings.resources.memory.unwrap_or(DEFAULT_REQUEST.1).max(DEFAULT_REQUEST.1),
    );
    (cpu.0.saturating_mul(pods), memory.0.saturating_mul(pods))
}

impl<'a> Usage<'a> {
    fn add(&mut self, version: &'a Revision) {
        let (cpu, memory) = reserved(version);
        self.functions += 1;
        self.environments.extend(version.environment().map(|environment| &environment.name));
        (self.cpu, self.memory) = (self.cpu.saturating_add(cpu), self.memory.saturating_add(memory));
    }

    fn excess(&self, version: &Revision, is_new: bool, plan: &Plan) -> Option<Cause> {
        let (cpu, memory) = reserved(version);
        let needs_environment = version.environment().is_some_and(|it| !self.environments.contains(&it.name));
        let (limit, way_out) = if is_new && self.functions >= plan.functions.into() {
            (count(plan.functions.into(), "function"), "remove a function")
        } else if needs_environment && self.environments.len() >= plan.environments.into() {
            (
                count(plan.environments.into(), "environment"),
                "give more functions the same runtime, `env` and `resources`",
            )
        } else if cpu > 0 && self.cpu.saturating_add(cpu) > plan.cpu.0 {
            (format!("{} CPU in all", plan.cpu), "lower `scale.min` or `resources`")
        } else if memory > 0 && self.memory.saturating_add(memory) > plan.memory.0 {
            (format!("{} of memory in all", plan.memory), "lower `scale.min` or `resources`")
        } else {
            return None;
        };
        Some(Cause::new(
            CauseKind::Plan,
            format!("the plan allows {limit}"),
            format!("{way_out}, or ask an admin for a larger plan"),
        ))
    }
}

/// What this Fission would accept and then ignore.
fn unsupported(version: &Revision, observed: &Inputs<'_>) -> Option<Cause> {
    let (capabilities, renderer) = (observed.capabilities, observed.renderer);
    let refusal = |message, hint: &str| Some(Cause::new(CauseKind::Unsupported, message, hint));
    if !capabilities.modern_triggers && version.triggers.routes.iter().any(|route| route.cors.is_some()) {
        return refusal(
            "`cors` needs Fission 1.24 or later",
            "set the headers in the function, or ask an admin to upgrade",
        );
    }
    let is_unsafe = |route| loader::is_exposed(version, route) && loader::is_below(&renderer.target.prefix, route);
    if renderer.precedence == Precedence::Arbitrary && version.triggers.routes.iter().any(is_unsafe) {
        return refusal(
            "a POST below this prefix could reach the runtime's loader, and shielding it needs Fission 1.26 or later",
            "use another prefix, or ask an admin to upgrade",
        );
    }
    let fission = capabilities.running.as_ref()?;
    version.triggers.queues.iter().find_map(|queue| match queue.metadata {
        None if !fission.kafka => {
            refusal("Fission's Kafka consumer is not installed", "ask an admin to set `kafka.enabled`")
        }
        Some(_) if !fission.keda => refusal("KEDA is not installed for Fission", "ask an admin to install it"),
        Some(_) if fission.auth.is_some() => refusal(
            "KEDA's connectors cannot sign their calls, which this Fission requires",
            "use Kafka without `metadata`",
        ),
        _ => None,
    })
}

fn claims(version: &Revision) -> impl Iterator<Item = ((String, bool), Method)> {
    version.triggers.routes.iter().flat_map(|route| route.methods.iter().map(|method| (route.identity(), *method)))
}

/// A route stays with a function that is being kept, and a removed function stays until its route's heir is up.
pub fn share_routes(functions: &mut Functions) {
    let is_leaving = |function: &Resolved| !matches!(function.intent, Intent::Run { pinned: false, .. });
    let incumbents =
        functions.iter().filter(|(_, it)| is_leaving(it)).filter_map(|(name, it)| Some((name, it, it.serving()?)));
    let held: HashMap<_, _> =
        incumbents.flat_map(|(name, it, version)| claims(version).map(move |claim| (claim, (name, it)))).collect();
    let (mut refused, mut handing_over) = (Vec::new(), Vec::new());
    for (name, version) in functions.iter().filter_map(|(name, function)| Some((name, function.candidate()?))) {
        for claim in claims(version) {
            match held.get(&claim).filter(|(owner, _)| *owner != name).map(|(owner, it)| (owner, &it.intent)) {
                None | Some((_, Intent::Absent(Absent::Expired))) => {}
                Some((owner, Intent::Absent(Absent::Removed))) => handing_over.push((*owner).clone()),
                Some((owner, _)) => {
                    let message = format!("{} {} is still served by `{owner}`", claim.1, claim.0.0);
                    refused.push((
                        name.clone(),
                        Cause::new(CauseKind::RouteConflict, message, format!("deal with `{owner}` first")),
                    ));
                }
            }
        }
    }
    for name in handing_over {
        functions.entry(name).and_modify(|function| function.intent = Intent::Keep(Keep::HandingOver));
    }
    refuse(functions, refused);
}
