//! Onboarding many tenants at once.

use std::time::Duration;

use crate::{
    floor,
    flux::{Flux, Tuning},
    inputs::{self, Shape},
    ours::Ours,
    rig::Rig,
    samples::{Samples, cpu_time, cpu_times, table},
    setting,
};

/// How long `work` says it took, and the CPU that went to Kubernetes and to the git server meanwhile.
fn with_servers(rig: &Rig, work: impl FnOnce() -> Duration) -> [Duration; 3] {
    let local = rig.cluster.local.as_ref().unwrap();
    let kubernetes = || cpu_time(local.api_server.child.id()) + cpu_time(local.etcd.child.id());
    let git = || cpu_times(std::process::id())[1];
    let before = (kubernetes(), git());
    [work(), kubernetes() - before.0, git() - before.1]
}

pub fn run(rig: &Rig) {
    let (count, shape) = (setting("tenants", 100), Shape::of(10));
    let source = inputs::functions(&rig.repo(&rig.fresh("source")).0, shape);
    let floor = |at_once| {
        let objects: Vec<_> =
            rig.fresh_tenants(count).iter().flat_map(|tenant| inputs::rendered(&source, tenant)).collect();
        with_servers(rig, || floor::create(rig, &objects, at_once))
    };
    let mut our_cpu = Samples::default();
    let mut ours = || {
        let tenants = rig.fresh_tenants(count);
        inputs::copy_for(rig, &source, &tenants);
        let ours = Ours::start(rig);
        let before = cpu_time(ours.pid());
        let measured = with_servers(rig, || ours.onboard(&tenants, shape.functions));
        our_cpu.0.push(cpu_time(ours.pid()) - before);
        measured
    };
    let flux = |tuning| {
        let tenants = rig.fresh_tenants(count);
        tenants.iter().for_each(|tenant| drop(inputs::commit_rendered(rig, &source, tenant)));
        let flux = Flux::start(rig, tuning);
        with_servers(rig, || flux.onboard(&tenants))
    };
    let mut rows: Vec<_> = ["fission-gitops", "floor, 16 at once", "floor, 32 at once"]
        .map(|name| (name, <[Samples; 3]>::default()))
        .into();
    rows.extend(Tuning::available().into_iter().map(|tuning| (tuning.name(), Default::default())));
    for repeat in 0..setting("repeats", 3) {
        // The API server slows as it fills, so each contender gets its turn at going first.
        for turn in (0..rows.len()).map(|turn| (turn + repeat) % (3 + Tuning::available().len())) {
            let measured = match turn {
                0 => ours(),
                1 | 2 => floor(16 * turn),
                _ => flux(Tuning::available()[turn - 3]),
            };
            rows[turn].1.iter_mut().zip(measured).for_each(|(samples, time)| samples.0.push(time));
        }
    }
    let title = format!("Onboard {count} tenants with {} functions each", shape.functions);
    for (column, title) in [&title, "CPU of the API server and etcd", "CPU of the git server"].into_iter().enumerate() {
        table(title, &Vec::from_iter(rows.iter().map(|(name, samples)| (name, samples[column].clone()))));
    }
    table("CPU of our own", &[("fission-gitops", our_cpu)]);
}
