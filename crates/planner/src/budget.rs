//! A target's share of the workers that Fission has for all tenants: five that build, and ten that start functions.

use std::{collections::HashSet, sync::Arc};

use model::{release::Revision, values::Span};

use crate::{
    Inputs, JobKey, JobState, Observed, Wait,
    intent::{Intent, Intents, Keep, Resolved},
    render::{
        Key,
        labels::{Owner, Part},
    },
    status::Stop,
    steps::Steps,
};

/// By then a Function has started or failed. One that waits for the router, say, no longer keeps the others waiting.
const START_TURN: Span = Span::seconds(300);

/// How many more builds, uploads and starts this target may begin.
pub(crate) struct Budget {
    builds: usize,
    starts: usize,
    uploads: usize,
    /// The Packages that have been given a build in this plan. Functions may share one.
    admitted: HashSet<Key>,
    /// The same for uploads.
    uploading: HashSet<Key>,
    /// Packages that nothing needs, but whose build cannot be stopped yet. They stay, so that they go on counting.
    pub unstoppable: Vec<Arc<Observed>>,
}

fn take(places: &mut usize) -> Result<(), Stop> {
    *places = places.checked_sub(1).ok_or(Stop::Wait(Wait::Turn))?;
    Ok(())
}

fn take_once(places: &mut usize, holders: &mut HashSet<Key>, package: &Key) -> Result<(), Stop> {
    if !holders.contains(package) {
        take(places)?;
        holders.insert(package.clone());
    }
    Ok(())
}

impl Budget {
    /// Work that has begun keeps its place, whatever else arrives. `steps` gets the end of abandoned builds.
    pub fn measure(intents: &Intents, steps: &mut Steps<'_>) -> Self {
        let (inputs, now) = (steps.inputs, steps.now);
        let mut budget = Self {
            builds: usize::MAX,
            starts: usize::MAX,
            uploads: usize::MAX,
            admitted: HashSet::new(),
            uploading: HashSet::new(),
            unstoppable: Vec::new(),
        };
        if !inputs.is_running() {
            return budget;
        }
        let candidates: Vec<_> = intents.functions.values().filter_map(|it| it.active_candidate(now)).collect();
        let packages = candidates.iter().filter_map(|revision| revision.package());
        let making: HashSet<_> = packages
            .flat_map(|package| package.names().filter(|name| inputs.is_building(package, name)))
            .map(|name| name.as_str())
            .collect();
        let uploads = inputs.jobs.iter().filter(|job| matches!(job, (JobKey::Upload(_), JobState::Running)));
        // The server uploads only a few archives at once, so one target must not fill the queue for that.
        budget.uploads = inputs.renderer.target.builds_at_once.saturating_sub(uploads.count());
        let has_started = |revision: &Revision| {
            let canary = inputs.records.functions.get(&revision.function).and_then(|record| record.canary.as_ref());
            canary.is_some_and(|canary| canary.revision.id == revision.id)
        };
        let functions = candidates.iter().filter(|it| !has_started(it)).filter_map(|it| inputs.function_of(it));
        let starting = functions.filter(|function| steps.is_before(START_TURN.after(function.created))).count();

        let target = &inputs.renderer.target;
        budget.starts = target.starts_at_once.saturating_sub(starting);
        budget.builds = target.builds_at_once.saturating_sub(making.len() + builds_of_neighbours(inputs));
        if intents.is_source_known {
            budget.end_abandoned_builds(intents, &making, steps);
        }
        budget
    }

    pub fn take_start(&mut self) -> Result<(), Stop> {
        take(&mut self.starts)
    }

    pub fn take_build(&mut self, package: &Key) -> Result<(), Stop> {
        take_once(&mut self.builds, &mut self.admitted, package)
    }

    pub fn take_upload(&mut self, package: &Key) -> Result<(), Stop> {
        take_once(&mut self.uploads, &mut self.uploading, package)
    }

    /// Deleting a Package does not stop its build. Only deleting the builder does, and that has to wait while the
    /// builder has other work.
    fn end_abandoned_builds(&mut self, intents: &Intents, making: &HashSet<&str>, steps: &mut Steps<'_>) {
        let inputs = steps.inputs;
        let owned = inputs.inventory.owned_by(&inputs.renderer.owner()).filter(|live| live.is_ours);
        let building = owned.filter_map(|live| Some((live, live.pending_builder()?)));
        let is_needed = |package: &Observed| {
            let function = package.function.as_ref().and_then(|name| intents.functions.get(name));
            let served = intents.functions.values().flat_map(|it| &it.record).flat_map(|record| record.history());
            // The records may be lost while the Package of a release that serves is being built again.
            let reference = (package.key.kind, package.key.name.clone());
            let mut owned = inputs.inventory.owned_by(&inputs.renderer.owner());
            making.contains(&*package.key.name)
                || owned.any(|live| live.references().contains(&reference))
                || function.is_some_and(is_left_alone)
                || served
                    .filter_map(|it| it.revision.package())
                    .flat_map(|it| it.names())
                    .any(|name| name.as_str() == &*package.key.name)
        };
        let (needed, abandoned): (Vec<_>, Vec<_>) = building.partition(|(package, _)| is_needed(package));
        for (package, builder) in abandoned {
            let Some(builder) = inputs.inventory.get(&builder).filter(|it| it.is_ours && !it.terminating) else {
                continue;
            };
            if needed.iter().any(|(_, key)| *key == builder.key) {
                self.unstoppable.push(package.clone());
                self.builds = self.builds.saturating_sub(1);
                continue;
            }
            // The builder goes only with the Package. A Package that stayed would get each new builder deleted.
            if matches!(steps.prune(package), Stop::Wait(Wait::Cluster)) {
                steps.prune(builder);
            }
            self.builds = 0;
        }
    }
}

fn is_left_alone(function: &Resolved) -> bool {
    match function.intent {
        Intent::Keep(Keep::Untouched) => true,
        Intent::Keep(_) => function.record.is_none(),
        _ => false,
    }
}

/// How many builds the tenant's other targets in the same namespace have.
fn builds_of_neighbours(inputs: &Inputs<'_>) -> usize {
    let target = &inputs.renderer.target;
    let others = inputs.inventory.targets_of(&target.tenant).filter(|id| *id != target.id);
    let objects = others.flat_map(|id| {
        let owned = inputs.inventory.owned_by(&Owner { tenant: target.tenant.clone(), part: Part::Target(id) });
        // A target's objects share one namespace, so stop at the first one that is in another.
        owned.filter(|live| !live.is_pin()).take_while(|live| live.key.namespace.as_ref() == Some(&target.namespace))
    });
    objects.filter_map(|live| live.pending_builder()).count()
}
