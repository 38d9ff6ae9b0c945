//! Onboarding many tenants at once.

use crate::{
    floor,
    flux::{Flux, Tuning},
    inputs::{self, Shape},
    ours::Ours,
    rig::Rig,
    samples::{Samples, table},
    setting,
};

pub fn run(rig: &Rig) {
    let (count, shape) = (setting("tenants", 100), Shape::of(10));
    let source = inputs::functions(&rig.repo(&rig.fresh("source")).0, shape);
    let floor = |at_once| {
        let objects: Vec<_> =
            rig.fresh_tenants(count).iter().flat_map(|tenant| inputs::rendered(&source, tenant)).collect();
        floor::create(rig, &objects, at_once)
    };
    let ours = || {
        let tenants = rig.fresh_tenants(count);
        inputs::copy_for(rig, &source, &tenants);
        Ours::start(rig).onboard(&tenants, shape.functions)
    };
    let flux = |tuning| {
        let tenants = rig.fresh_tenants(count);
        tenants.iter().for_each(|tenant| drop(inputs::commit_rendered(rig, &source, tenant)));
        Flux::start(rig, tuning).onboard(&tenants)
    };
    let mut rows: Vec<_> =
        ["fission-gitops", "floor, 16 at once", "floor, 32 at once"].map(|name| (name, Samples::default())).into();
    rows.extend(Tuning::available().into_iter().map(|tuning| (tuning.name(), Samples::default())));
    for repeat in 0..setting("repeats", 3) {
        // The API server slows as it fills, so each contender gets its turn at going first.
        for turn in (0..rows.len()).map(|turn| (turn + repeat) % (3 + Tuning::available().len())) {
            rows[turn].1.0.push(match turn {
                0 => ours(),
                1 | 2 => floor(16 * turn),
                _ => flux(Tuning::available()[turn - 3]),
            });
        }
    }
    table(&format!("Onboard {count} tenants with {} functions each", shape.functions), &rows);
}
