//! What must hold of each write.

use std::sync::Arc;

use model::values::Span;
use serde_json::Value;

use super::{Checked, Invariant};
use crate::{
    Inventory, Observed, Purpose, Step, Traffic,
    api::TriggerSpec,
    json::string,
    render::{DesiredObject, Key, Kind},
    simulation::{
        cluster::{Cluster, Facts, flaw, named, needs_of},
        controller::Controller,
    },
};

/// The default `timeout`, which every simulated function has.
const LONGEST_CALL: Span = Span::seconds(60);

/// How things stand just before a write.
pub struct Scene<'a> {
    pub controller: &'a Controller,
    pub cluster: &'a Cluster,
    /// What the watch has shown so far.
    pub view: &'a Inventory,
    pub facts: &'a Facts,
}

impl Scene<'_> {
    pub fn allows(&self, step: &Step) -> Checked {
        let (key, target) = (step.action.key(), self.controller.target());
        let place = key.namespace.as_ref().map_or(&*key.name, |namespace| namespace.as_str());
        let is_anothers = |live: &Arc<Observed>| live.owner.as_ref().is_none_or(|owner| owner.tenant != target.tenant);
        if place != target.namespace.as_str() || step.action.live().is_some_and(is_anothers) {
            return Invariant::Isolated.broken(format!("{} writes {key}", self.controller.name()));
        }
        match (step.action.object(), step.action.live()) {
            (Some(object), live) if step.purpose != Purpose::Guardrail => {
                let is_edit = live.is_some_and(|live| live.has_other_contents_than(object));
                if is_edit && !key.kind.is_trigger() && self.is_needed_to_serve(key) {
                    return Invariant::ReleasesAreWhole.broken(format!("{key} is changed under a release that serves"));
                }
                self.may_write(object)
            }
            (None, Some(live)) => self.may_delete(live),
            _ => Ok(()),
        }
    }

    /// Whether it is a part or a trigger of a revision that is recorded as serving.
    fn is_needed_to_serve(&self, key: &Key) -> bool {
        let renderer = &self.controller.setup.renderer;
        self.controller.records.functions.values().filter_map(|record| record.serving()).any(|served| {
            let rendered = renderer.revision(&served.revision);
            rendered.package.iter().chain(rendered.running_objects()).any(|object| object.key == *key)
                || served.revision.data().any(|data| renderer.data_key(&data) == *key)
        })
    }

    /// Whether it runs a release that a rollback or the plan has replaced. The records alone say that it is to go.
    fn is_withdrawn(&self, key: &Key) -> bool {
        let renderer = &self.controller.setup.renderer;
        self.controller.records.functions.values().any(|record| {
            record.previous.iter().any(|served| {
                let is_outside = served.revision.pod().runtime_class != renderer.target.plan.runtime_class;
                (record.pin().is_some() || is_outside || record.taken_back().is_some())
                    && renderer.revision(&served.revision).running_objects().any(|object| object.key == *key)
            })
        })
    }

    fn may_write(&self, object: &DesiredObject) -> Checked {
        let (key, target, body) = (&object.key, self.controller.target(), object.body());
        if names_another_namespace(&body, target.namespace.as_str()) {
            return Invariant::Isolated.broken(format!("{key} reads from another namespace"));
        }
        let spec = &body["spec"];
        let path = [string(&spec["relativeurl"]), string(&spec["prefix"])].concat();
        let is_outside = !path.starts_with(&format!("{}/", target.prefix.path)) || path.contains("..");
        if key.kind == Kind::HTTPTrigger && is_outside {
            return Invariant::Isolated.broken(format!("{} routes {path}", self.controller.name()));
        }
        if self.controller.setup.terms.forbids(key.kind, || body.clone()) {
            return Invariant::ObeysThePlan.broken(format!("{key} is written, though the plan forbids its queue"));
        }
        for name in object.spec::<TriggerSpec>().functionref.functions() {
            // No planner can know that someone has deleted an object until the watch shows it.
            let function = self.view.get(&Key { kind: Kind::Function, name: name.into(), ..key.clone() });
            let function = function.filter(|it| !it.terminating);
            if let Some(flaw) =
                function.map_or(Some("is missing".into()), |it| Some(flaw(self.view, it, self.facts)?.message))
            {
                return Invariant::TriggersAreSound.broken(format!("{key} is pointed at {name}, which {flaw}"));
            }
        }
        Ok(())
    }

    fn may_delete(&self, doomed: &Observed) -> Checked {
        let (key, controller) = (&doomed.key, self.controller);
        // A queue that the plan forbids goes, whatever else is so.
        if controller.setup.terms.forbids(key.kind, || doomed.owned_fields()) {
            return Ok(());
        }
        if self.is_needed_to_serve(key) {
            return Invariant::ReleasesAreWhole.broken(format!("{key} is deleted from under a release that serves"));
        }
        if controller.last_called.get(key).is_some_and(|at| self.cluster.now < LONGEST_CALL.after(*at)) {
            return Invariant::ReleasesAreWhole.broken(format!("{key} is deleted while it may have calls in flight"));
        }
        // A trigger that is left over goes in any case, if it calls a release outside the plan's RuntimeClass.
        let is_left_over =
            key.kind.is_trigger() && doomed.function.as_ref().is_some_and(|it| controller.serving(it).is_some());
        let function = is_left_over.then(|| {
            self.view.get(&Key { kind: Kind::Function, name: named(doomed, Kind::Function).clone(), ..key.clone() })
        });
        if function.flatten().is_some_and(|it| self.facts.runtime_class(it) != controller.setup.terms.runtime_class) {
            return Ok(());
        }
        if controller.git_is_down && !self.is_withdrawn(key) {
            return Invariant::UnknownIsNotEmpty.broken(format!("{key} is deleted while git cannot be read"));
        }
        let triggers = self.cluster.objects(|live| live.key.kind.is_trigger() && live.key.namespace == key.namespace);
        let needs_it = |trigger: &&Arc<Observed>| needs_of(&self.cluster.model.inventory, trigger).contains(key);
        if let Some(trigger) = triggers.iter().find(needs_it) {
            return Invariant::TriggersAreSound.broken(format!("{key} is deleted from under {trigger:?}"));
        }
        let Some(name) = doomed.function.as_ref().filter(|_| key.kind.is_trigger()) else { return Ok(()) };
        // An expiry was judged when it was recorded.
        let traffic = controller.records.functions.get(name).map(|record| &record.traffic);
        let has_ended = matches!(traffic, Some(Traffic::Expired(_)));
        let has_another = self.view.all().any(|it| {
            it.key.kind.is_trigger() && it.key != *key && it.owner == doomed.owner && it.function == doomed.function
        });
        if has_ended || has_another {
            Ok(())
        } else if controller.has_error_for(name) {
            Invariant::ErrorsRemoveNothing.broken(format!("{key} is the last trigger of a function that is in error"))
        } else if controller.folders_of(name).next().is_some() {
            Invariant::UnknownIsNotEmpty.broken(format!("{key} is the last trigger of a function that is in git"))
        } else {
            Ok(())
        }
    }
}

fn names_another_namespace(value: &Value, own: &str) -> bool {
    let mut fields = value.as_object().into_iter().flatten();
    fields.any(|(key, field)| (key == "namespace" && field != own) || names_another_namespace(field, own))
        || crate::json::items(value).any(|item| names_another_namespace(item, own))
}
