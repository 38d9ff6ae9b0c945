//! Keeps the warm pools that secrets and configs call for within the plan.
//!
//! A release mounts its secrets and configs through its Environment. Functions that differ only in those therefore
//! need an Environment each, and with it a warm pool that takes quota while nothing runs.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::Declared;
use crate::{
    names::FunctionName,
    platform::{Plan, TargetSpec},
    release::{Environment, Mounts, Named},
    yaml::{Diagnostic, Position},
};

/// Such pools may take the plan's CPU and memory divided by this.
const SHARE_DIVISOR: u64 = 4;

fn pool_of(function: &Declared) -> Option<&Named<Environment>> {
    function.definition.as_ref()?.revision.environment().filter(|environment| environment.spec.pool_size > 0)
}

fn has_volumes(environment: &Named<Environment>) -> bool {
    environment.spec.pod.volumes != Mounts::default()
}

/// Moves the functions whose pools do not fit to Deployments that scale from zero. Earlier names keep their pools.
pub(super) fn fit(functions: &mut BTreeMap<FunctionName, Arc<Declared>>, target: &TargetSpec) {
    if !functions.values().filter_map(|function| pool_of(function)).any(has_volumes) {
        return;
    }
    for name in without_room(functions, &target.plan) {
        let Some(function) = functions.get_mut(&name).map(Arc::make_mut) else { continue };
        let Some(definition) = &mut function.definition else { continue };
        definition.revision = Arc::new(definition.revision.without_pool(target.id));
        let message =
            "the plan has no room for a warm pool with these secrets and configs, so an idle function starts slowly";
        let warning = Diagnostic::error(function.file.as_str(), message).warning().hint(
            "give more functions the same `secrets` and `configs`, set `scale`, or ask an admin for a larger plan",
        );
        let position = Some(Position { line: function.line, column: 1, length: 1 });
        function.problems.push(Diagnostic { position, ..warning });
    }
}

fn without_room(functions: &BTreeMap<FunctionName, Arc<Declared>>, plan: &Plan) -> Vec<FunctionName> {
    let pools = functions.iter().filter_map(|(name, function)| Some((name, pool_of(function)?)));
    let (mounting, plain): (Vec<_>, Vec<_>) = pools.partition(|(_, pool)| has_volumes(pool));
    // The first pool of each kind would be there with no volumes too, so it is always kept.
    let mut kinds = HashSet::new();
    let mut kept = HashSet::new();
    for (_, pool) in plain.iter().chain(&mounting) {
        if !kept.contains(&pool.name) && kinds.insert(pool.spec.without_volumes()) {
            kept.insert(&pool.name);
        }
    }

    let mut cpu = plan.cpu.0 / SHARE_DIVISOR;
    let mut memory = plan.memory.0 / SHARE_DIVISOR;
    let mut left_out = Vec::new();
    for (name, pool) in mounting {
        let (cpu_taken, memory_taken) = pool.spec.resources.reserved_by(pool.spec.pool_size);
        let left = cpu.checked_sub(cpu_taken.0).zip(memory.checked_sub(memory_taken.0));
        match left {
            _ if kept.contains(&pool.name) => {}
            Some(left) if kept.len() < plan.environments.into() => {
                (cpu, memory) = left;
                kept.insert(&pool.name);
            }
            _ => left_out.push(name.clone()),
        }
    }
    left_out
}
