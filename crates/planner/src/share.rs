//! How much of a plan's limits some functions take up.

use std::collections::HashSet;

use model::{
    names::ObjectName,
    platform::Plan,
    release::{Environment, Mounts, Named, Revision},
    text::count,
    values::{Cpu, Memory},
};

use crate::{Cause, CauseKind};

#[derive(Debug, Clone, Copy)]
pub struct Share {
    pub functions: usize,
    pub environments: usize,
    /// The CPU of the pods that always run.
    pub cpu: Cpu,
    pub memory: Memory,
}

impl Share {
    pub fn of<'a>(revisions: impl Iterator<Item = &'a Revision>) -> Self {
        let mut tally = Tally::default();
        revisions.for_each(|revision| tally.add(revision));
        let Tally { functions, environments, cpu, memory, .. } = tally;
        Self { functions, environments: environments.len(), cpu: Cpu(cpu), memory: Memory(memory) }
    }
}

/// A share that is still being added up.
#[derive(Default)]
pub(crate) struct Tally<'a> {
    functions: usize,
    /// Environments that differ only in their volumes count as one, so that secrets and configs cost none.
    environments: HashSet<Environment>,
    /// The Environments that have been counted, by name, which is much cheaper to look up.
    counted: HashSet<&'a ObjectName>,
    cpu: u64,
    memory: u64,
}

fn reserved(revision: &Revision) -> (Cpu, Memory) {
    let settings = &revision.release.spec;
    settings.resources.reserved_by(settings.scale.map_or(0, |scale| scale.min))
}

/// One that mounts secrets or configs and has no warm pool is free: its function may have had to give its pool up.
fn counted_environment(revision: &Revision) -> Option<&Named<Environment>> {
    revision.environment().filter(|it| it.spec.pool_size > 0 || it.spec.pod.volumes == Mounts::default())
}

impl<'a> Tally<'a> {
    pub fn add(&mut self, revision: &'a Revision) {
        let (Cpu(cpu), Memory(memory)) = reserved(revision);
        self.functions += 1;
        self.cpu = self.cpu.saturating_add(cpu);
        self.memory = self.memory.saturating_add(memory);
        if let Some(environment) = counted_environment(revision)
            && self.counted.insert(&environment.name)
        {
            self.environments.insert(environment.spec.without_volumes());
        }
    }

    /// The limit that adding `revision` would break. A function that serves already has its place.
    pub fn excess(&self, revision: &Revision, is_new: bool, plan: &Plan) -> Option<Cause> {
        let (Cpu(cpu), Memory(memory)) = reserved(revision);
        let needs_environment = || {
            let uncounted =
                counted_environment(revision).filter(|environment| !self.counted.contains(&environment.name));
            uncounted.is_some_and(|it| !self.environments.contains(&it.spec.without_volumes()))
        };
        let (limit, way_out) = if is_new && self.functions >= plan.functions.into() {
            (count(plan.functions.into(), "function"), "remove a function")
        } else if self.environments.len() >= plan.environments.into() && needs_environment() {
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
        let hint = format!("{way_out}, or ask an admin for a larger plan");
        Some(Cause::new(CauseKind::Plan, format!("the plan allows {limit}"), hint))
    }
}
