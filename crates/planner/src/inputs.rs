//! All that a plan is made from, besides the repo and the time.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use model::{
    names::ObjectName,
    platform::Reaper,
    release::{Package, Revision},
};
use serde_json::Value;

use crate::{
    Activity, Inventory, JobKey, JobState, Observed, Records, Rejection, StageRecords,
    capabilities::Capabilities,
    render::{DesiredObject, Key, Kind, Renderer, guardrails::Guardrails},
};

/// What is known about one target.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub renderer: &'a Renderer,
    pub guardrails: &'a Guardrails,
    pub capabilities: &'a Capabilities,
    pub inventory: &'a Inventory,
    pub records: &'a Records,
    /// The records of the tenant's production, or of the stage that stands for it here, for any other target.
    /// An admin's suspension there covers this one too.
    pub production: Option<&'a Records>,
    /// For production, the tenant's stages in this cluster.
    pub stages: &'a [StageRecords],
    pub jobs: &'a HashMap<JobKey, JobState>,
    pub rejections: &'a HashMap<Key, Rejection>,
    /// Objects that someone else was seen to delete.
    pub vanished: &'a HashSet<Key>,
    pub rollout: Rollout,
    pub reaper: &'a Reaper,
    pub activity: &'a Activity,
    /// Since when some function has been waiting.
    pub unsettled_since: Option<Timestamp>,
}

/// Whether this target may take up a change that the platform caused, such as a new runtime image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rollout {
    Go,
    Wait,
    /// It has failed in too many functions.
    Stopped,
}

impl<'a> Inputs<'a> {
    /// Whether a Fission is there to build and start what is applied.
    pub(crate) fn is_running(&self) -> bool {
        self.capabilities.running.is_some()
    }

    /// Whether the cluster has `object` as it is desired.
    pub(crate) fn has(&self, object: &DesiredObject) -> bool {
        self.inventory.get(&object.key).is_some_and(|live| live.matches(object.fingerprint))
    }

    pub(crate) fn function_of(&self, revision: &Revision) -> Option<&'a Arc<Observed>> {
        self.inventory.get(&self.renderer.key(Kind::Function, &revision.release.name))
    }

    /// Whether `trigger` calls a Function that is seen to run outside the plan's RuntimeClass.
    pub(crate) fn calls_outside_runtime_class(&self, trigger: &Observed) -> bool {
        let part = |live: &Observed, kind| {
            let (_, name) = live.references().iter().find(|(other, _)| *other == kind)?;
            self.inventory.get(&Key { kind, namespace: live.key.namespace.clone(), name: name.clone() })
        };
        let Some(function) = part(trigger, Kind::Function) else { return false };
        let class = self.renderer.target.plan.runtime_class.as_ref().map(ObjectName::as_str);
        let is_outside = |pod: &Value| pod["runtimeClassName"].as_str() != class;
        match part(function, Kind::Environment) {
            Some(environment) => is_outside(&environment.owned_fields()["spec"]["runtime"]["podspec"]),
            // A container has no Environment.
            None => function.owned_fields()["spec"].get("podspec").is_some_and(is_outside),
        }
    }

    pub(crate) fn is_uploading(&self, package: &Key) -> bool {
        self.jobs.contains_key(&JobKey::Upload(package.clone()))
    }

    /// Whether the Package with this name is being built, or is being uploaded for that.
    pub(crate) fn is_building(&self, package: &Package, name: &ObjectName) -> bool {
        let key = self.renderer.key(Kind::Package, name);
        let is_built_alone = package.dependencies.as_ref().is_none_or(|it| it.name == *name);
        match self.inventory.get(&key) {
            Some(live) => live.pending_builder().is_some(),
            None => package.artifact.build.is_some() && is_built_alone && self.is_uploading(&key),
        }
    }

    /// Whether work on `revision` is under way.
    pub(crate) fn has_begun(&self, revision: &Revision) -> bool {
        let is_making = |package: &Arc<Package>| {
            let key = self.renderer.key(Kind::Package, &package.name);
            package.names().any(|name| self.is_building(package, name)) || self.is_uploading(&key)
        };
        self.function_of(revision).is_some() || revision.package().is_some_and(is_making)
    }
}

/// How far a target is with changes that the platform caused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RolloutProgress {
    pub pending: usize,
    pub failed: usize,
}
