//! The cluster, with a Fission that builds, starts and routes in its own time.

use std::{collections::HashMap, sync::Arc};

use fastrand::Rng;
use jiff::Timestamp;

use super::{platform::BROKEN, repo::Code};
use crate::{
    Action, Build, Cause, CauseKind, Condition, Detail, Inventory, Job, JobState, Observed,
    api::EnvironmentSpec,
    forecast::{Model, body_of},
    render::{Key, Kind},
};
use model::{digest::Digest, names::Namespace, release::DataRef, source::Data};

/// What is the same in every history, and slow to work out.
#[derive(Default)]
pub struct Facts {
    parsed: HashMap<(Key, Digest), Observed>,
    /// By the name of the Package.
    pub code: HashMap<Arc<str>, Code>,
    /// Every version of a secret or config that git has had.
    pub data: HashMap<DataRef, Arc<Data>>,
    /// By the name of the Environment.
    pods: HashMap<Arc<str>, Pod>,
}

impl Facts {
    pub fn runtime_class(&self, function: &Observed) -> Option<&str> {
        self.pods[named(function, Kind::Environment)].runtime_class.as_deref()
    }
}

/// What an Environment's pods run with.
struct Pod {
    image: String,
    runtime_class: Option<String>,
}

#[derive(Clone, Default)]
pub struct Cluster {
    pub model: Model,
    pub now: Timestamp,
    pub router_is_down: bool,
    uids: u64,
}

/// The object of this kind that `live` names.
pub fn named(live: &Observed, kind: Kind) -> &Arc<str> {
    &live.references().iter().find(|(other, _)| *other == kind).unwrap().1
}

/// The same object in `inventory`, unless it is missing or on its way out.
pub fn part_of<'a>(inventory: &'a Inventory, live: &Observed, kind: Kind) -> Option<&'a Arc<Observed>> {
    inventory.get(&Key { kind, name: named(live, kind).clone(), ..live.key.clone() }).filter(|it| !it.terminating)
}

/// All that `live` names, directly or through other objects that are there.
pub fn needs_of(inventory: &Inventory, live: &Observed) -> Vec<Key> {
    let mut needs = Vec::new();
    for (kind, name) in live.references() {
        let key = Key { kind: *kind, name: name.clone(), ..live.key.clone() };
        needs.extend(
            inventory.get(&key).filter(|it| !it.terminating).into_iter().flat_map(|it| needs_of(inventory, it)),
        );
        needs.push(key);
    }
    needs
}

/// Why the Function could not answer a call.
pub fn flaw(inventory: &Inventory, function: &Observed, facts: &Facts) -> Option<Cause> {
    let pod = &facts.pods[named(function, Kind::Environment)];
    if let Some(missing) = needs_of(inventory, function).iter().find(|key| inventory.get(key).is_none()) {
        Some(Cause::infrastructure(format!("lacks {missing}")))
    } else if part_of(inventory, function, Kind::Package).is_none_or(|package| *package.build() != Build::Ready) {
        Some(Cause::infrastructure("has no built Package"))
    } else if pod.image.ends_with(BROKEN) || pod.runtime_class.as_deref() == Some(BROKEN) {
        Some(Cause::new(CauseKind::Image, "gets no pod", ""))
    } else {
        let fails = facts.code[named(function, Kind::Package)] == Code::FailsToStart;
        fails.then(|| Cause::new(CauseKind::Code, "does not start", ""))
    }
}

impl Cluster {
    /// Whether the API server would refuse `action`, because the object is not as the planner saw it.
    pub fn conflicts_with(&self, action: &Action) -> bool {
        match (self.model.inventory.get(action.key()), action.live()) {
            (Some(actual), Some(seen)) => actual.uid != seen.uid,
            (Some(_), None) => true,
            (None, _) => matches!(action, Action::Update(..)),
        }
    }

    pub fn apply(&mut self, action: &Action, home: &Namespace, facts: &mut Facts) {
        let Some(object) = action.object() else { return self.delete(action.key()) };
        if object.key.kind == Kind::Environment {
            facts.pods.entry(object.key.name.clone()).or_insert_with(|| {
                let pod = object.spec::<EnvironmentSpec>().runtime;
                Pod { image: pod.image, runtime_class: pod.podspec.and_then(|spec| spec.runtime_class_name) }
            });
        }
        let parse = || Observed::parse(object.key.kind, home, body_of(object));
        let mut live = facts.parsed.entry((object.key.clone(), object.fingerprint)).or_insert_with(parse).clone();
        self.uids += 1;
        (live.uid, live.created) = match action.live() {
            Some(earlier) => (earlier.uid.clone(), earlier.created),
            None => (format!("{:08}", self.uids).into(), self.now),
        };
        self.model.inventory.insert(Arc::new(live));
    }

    /// Fission keeps a finalizer on Functions.
    pub fn delete(&mut self, key: &Key) {
        if let Some(live) = self.model.inventory.remove(key).filter(|_| key.kind == Kind::Function) {
            self.model.inventory.insert(Arc::new(Observed { terminating: true, ..Observed::clone(&live) }));
        }
    }

    /// In the order of creation, so that a seed always tells the same story.
    pub fn objects(&self, keep: impl Fn(&Observed) -> bool) -> Vec<Arc<Observed>> {
        let mut objects: Vec<_> = self.model.inventory.all().filter(|live| keep(live)).cloned().collect();
        objects.sort_by(|a, b| a.uid.cmp(&b.uid));
        objects
    }

    /// Does each piece of Fission's work for which `is_due` says so. False if there was none.
    pub fn tick(&mut self, facts: &Facts, mut is_due: impl FnMut() -> bool) -> bool {
        let mut has_changed = false;
        for live in self.objects(|live| {
            matches!(live.key.kind, Kind::Package | Kind::HTTPTrigger | Kind::MessageQueueTrigger) || live.terminating
        }) {
            let detail = self.reconciled(&live, facts);
            if (live.terminating || detail != live.detail) && is_due() {
                has_changed = true;
                match live.terminating {
                    true => self.model.inventory.remove(&live.key),
                    false => self.model.inventory.insert(Arc::new(Observed { detail, ..Observed::clone(&live) })),
                };
            }
        }
        has_changed
    }

    fn reconciled(&self, live: &Observed, facts: &Facts) -> Detail {
        let mut detail = live.detail.clone();
        match &mut detail {
            Detail::Package { build, urls, has_output, builder, .. } => {
                if builder.is_some() && live.function.is_none() {
                    (*urls, *has_output) = ([format!("http://storage/{}", live.key.name)].into(), true);
                }
                *build = match facts.code[&live.key.name] {
                    Code::BuildsForEver => Build::Pending,
                    Code::FailsToBuild => Build::Failed { log: "ERROR: no such package".into() },
                    Code::Good(_) | Code::FailsToStart | Code::Throws => Build::Ready,
                }
            }
            Detail::Trigger { admitted, .. } if live.key.kind == Kind::MessageQueueTrigger => {
                *admitted = Condition::True
            }
            Detail::Trigger { claim: Some(claim), admitted, .. } if !self.router_is_down => {
                let refused = |reason: &str| Condition::False { reason: reason.into(), message: reason.into() };
                *admitted = if live.callees().any(|key| self.model.inventory.get(&key).is_none_or(|it| it.terminating))
                {
                    refused("FunctionNotFound")
                } else if self.model.inventory.claimants(claim).any(|rival| rival.uid < live.uid) {
                    refused("RouteConflict")
                } else {
                    Condition::True
                };
            }
            _ => {}
        }
        detail
    }

    /// With `luck`, a job may fail for no fault of its own.
    pub fn finish(&self, job: &Job, facts: &Facts, luck: Option<&mut Rng>) -> JobState {
        let throws = |function, kind| {
            (facts.code[named(function, Kind::Package)] == Code::Throws).then(|| Cause::new(kind, "throws", ""))
        };
        let flaw = match job {
            Job::Start(function, _) => flaw(&self.model.inventory, function, facts),
            Job::Check(function, _) => throws(function, CauseKind::Check),
            // A trial has no fault but the release's own, since unreadable counters are not a failure.
            Job::Trial(function, _) => {
                return throws(function, CauseKind::Calls).map_or(JobState::Done, |it| JobState::Failed(it.into()));
            }
            _ => None,
        };
        match flaw {
            _ if luck.is_some_and(|rng| rng.u8(..8) == 0) => {
                JobState::Failed(Cause::infrastructure("no answer").into())
            }
            Some(flaw) => JobState::Failed(flaw.into()),
            None => JobState::Done,
        }
    }
}
