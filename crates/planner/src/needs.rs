//! Which objects a function needs. This follows from its record and its candidate alone, so no path through the
//! planner can forget to keep one.

use std::sync::Arc;

use model::{names::FunctionName, release::Revision, values::Span};

use crate::{
    Build, Claim, Inputs, Observed, Record, Served,
    render::{Key, Kind},
    steps::Steps,
};

/// Pushes come in runs, so a builder stays this long after a build has begun.
const BUILDER_LINGERS: Span = Span::seconds(600);
/// The least time between two builds of dependencies that keep failing.
const REBUILD_PAUSE: Span = Span::seconds(60);

pub(crate) struct Needs {
    /// What serves, what drains, and what can be rolled back to.
    pub record: Option<Arc<Record>>,
    /// The revision that is being started.
    pub candidate: Option<Arc<Revision>>,
    /// What git asks for, if that does not serve yet.
    pub awaited: Option<Arc<Revision>>,
    pub spare: Spare,
}

impl Needs {
    /// What serves, and what is being started.
    pub fn running(&self) -> impl Iterator<Item = &Arc<Revision>> {
        let serving = self.record.as_ref().and_then(|record| record.serving()).map(|served| &served.revision);
        serving.into_iter().chain(&self.candidate)
    }
}

/// What else with the function's label is left alone, where its record may be incomplete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spare {
    Nothing,
    /// Nothing is recorded as serving, but the record may have been lost.
    Triggers,
    Everything,
}

/// A set of objects in the cluster. It holds their addresses, which are much cheaper to hash than their keys.
#[derive(Default)]
pub(crate) struct Needed(foldhash::HashSet<*const Observed>);

impl Needed {
    pub fn with_capacity(objects: usize) -> Self {
        Self(foldhash::HashSetExt::with_capacity(objects))
    }

    pub fn contains(&self, live: &Arc<Observed>) -> bool {
        self.0.contains(&Arc::as_ptr(live))
    }

    pub fn insert(&mut self, live: &Arc<Observed>) {
        self.0.insert(Arc::as_ptr(live));
    }

    /// Adds all that a function needs. `steps` gets the placeholders that protect its archives.
    pub fn add(&mut self, name: &FunctionName, needs: &Needs, steps: &mut Steps<'_>) {
        for revision in needs.running() {
            self.add_running(revision, steps);
        }
        if let Some(revision) = &needs.awaited {
            self.add_inherited_routes(name, revision, steps);
        }
        let Some(record) = &needs.record else { return };
        for served in &record.previous {
            self.add_stored(&served.revision, steps);
        }
        // A draining Function keeps its Environment, Package and data by naming them.
        for release in record.draining.keys() {
            self.add_key(&steps.inputs.renderer.key(Kind::Function, release), steps);
        }
    }

    /// A route that moves to another function stays with the old one until `heir` serves it.
    fn add_inherited_routes(&mut self, heir: &FunctionName, revision: &Revision, steps: &Steps<'_>) {
        let Inputs { renderer, inventory, records, .. } = steps.inputs;
        let rendered = renderer.revision(revision);
        for route in rendered.triggers.iter().filter(|trigger| trigger.key.kind == Kind::HTTPTrigger) {
            let claim = Claim::of(&route.spec());
            for live in inventory.claimants(&claim).filter(|live| live.function.as_ref() != Some(heir)) {
                let record = live.function.as_ref().and_then(|name| records.functions.get(name));
                let is_target = |it: &&Served| {
                    live.references().iter().any(|(_, name)| **name == *it.revision.release.name.as_str())
                };
                let earlier = record.into_iter().flat_map(|record| &record.previous).filter(is_target);
                for served in earlier.filter(|served| served.revision.has_runtime_class_of(&renderer.target)) {
                    self.insert(live);
                    for guard in &renderer.revision(&served.revision).guards {
                        self.add_key(&guard.key, steps);
                    }
                }
            }
        }
    }

    /// Adds the running objects of the releases that a rollback or the plan has replaced.
    pub fn add_withdrawn(&mut self, record: &Record, steps: &Steps<'_>) {
        let renderer = steps.inputs.renderer;
        let is_withdrawn = |it: &&Served| {
            record.pin().is_some()
                || record.taken_back().is_some_and(|failed| failed.id == it.revision.id)
                || !it.revision.has_runtime_class_of(&renderer.target)
        };
        for served in record.previous.iter().filter(is_withdrawn) {
            for object in renderer.revision(&served.revision).running_objects() {
                self.add_key(&object.key, steps);
            }
        }
    }

    fn add_key<'a>(&mut self, key: &Key, steps: &Steps<'a>) -> Option<&'a Arc<Observed>> {
        steps.inputs.inventory.get(key).inspect(|live| self.insert(live))
    }

    fn add_running(&mut self, revision: &Revision, steps: &mut Steps<'_>) {
        let rendered = steps.inputs.renderer.revision(revision);
        for object in rendered.running_objects() {
            self.add_key(&object.key, steps);
        }
        let built = self.add_stored(revision, steps);
        if let Some(builder) = &rendered.builder
            && built.is_none_or(|package| steps.is_before(BUILDER_LINGERS.after(package.created)))
        {
            self.add_key(&builder.key, steps);
        }
    }

    /// Adds what a rollback to `revision` would need, and returns the Package that was built for it.
    fn add_stored<'a>(&mut self, revision: &Revision, steps: &mut Steps<'a>) -> Option<&'a Arc<Observed>> {
        let Inputs { renderer, inventory, .. } = steps.inputs;
        for data in revision.data() {
            self.add_key(&renderer.data_key(&data), steps);
        }
        let mut built = None;
        let own = revision.package()?;
        for name in own.names() {
            let Some(package) = inventory.get(&renderer.key(Kind::Package, name)) else { continue };
            // Dependencies that have failed to build must make way for another try, even if what serves needs them.
            let has_failed = *name != own.name && matches!(package.build(), Build::Failed { .. });
            if has_failed && (built.is_some() || !steps.is_before(REBUILD_PAUSE.after(package.created))) {
                continue;
            }
            self.insert(package);
            if let Some(builder) = package.pending_builder() {
                self.add_key(&builder, steps);
            }
            if let Ok(Some(pin)) = steps.pin_archives(package) {
                self.insert(pin);
            }
            built = Some(package);
        }
        built
    }
}
