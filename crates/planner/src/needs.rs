//! Which objects a function needs. This follows from its record and its candidate alone, so no path through the
//! planner can forget to keep one.

use std::sync::Arc;

use model::{release::Revision, values::Span};

use crate::{
    Observed, Record,
    render::{Key, Kind},
    steps::Steps,
};

/// Pushes come in runs, so a builder stays this long after a build has begun.
const BUILDER_LINGERS: Span = Span::seconds(600);

pub(crate) struct Needs {
    /// What serves, what drains, and what can be rolled back to.
    pub record: Option<Arc<Record>>,
    /// The revision that is being started.
    pub candidate: Option<Arc<Revision>>,
    pub spare: Spare,
}

/// What else with the function's label is left alone, where its record may not tell the whole truth.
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
    pub fn add(&mut self, needs: &Needs, steps: &mut Steps<'_>) {
        let serving = needs.record.as_ref().and_then(|record| record.serving()).map(|served| &served.revision);
        for revision in serving.into_iter().chain(&needs.candidate) {
            self.add_running(revision, steps);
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

    fn add_key<'a>(&mut self, key: &Key, steps: &Steps<'a>) -> Option<&'a Arc<Observed>> {
        steps.inputs.inventory.get(key).inspect(|live| self.insert(live))
    }

    fn add_running(&mut self, revision: &Revision, steps: &mut Steps<'_>) {
        let rendered = steps.inputs.renderer.revision(revision);
        for object in rendered.running_objects() {
            self.add_key(&object.key, steps);
        }
        let package = self.add_stored(revision, steps);
        if let Some(builder) = &rendered.builder
            && package.is_none_or(|package| steps.is_before(BUILDER_LINGERS.after(package.created)))
        {
            self.add_key(&builder.key, steps);
        }
    }

    /// Adds what a rollback to `revision` would need, and returns its Package.
    fn add_stored<'a>(&mut self, revision: &Revision, steps: &mut Steps<'a>) -> Option<&'a Arc<Observed>> {
        let renderer = steps.inputs.renderer;
        for data in revision.data() {
            self.add_key(&renderer.data_key(&data), steps);
        }
        let package = self.add_key(&renderer.key(Kind::Package, &revision.package()?.name), steps)?;
        if let Some(builder) = package.pending_builder() {
            self.add_key(&builder, steps);
        }
        if let Ok(Some(pin)) = steps.pin_archives(package) {
            self.insert(pin);
        }
        Some(package)
    }
}
