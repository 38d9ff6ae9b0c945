//! A large installation: its memory, its restart, and what it does when nothing happens.

use std::time::Duration;

use crate::{
    floor,
    flux::{Flux, Tuning},
    inputs::{self, Shape},
    ours::Ours,
    rig::Rig,
    samples::{Samples, cpu_time, peak_mib, table, time},
    setting,
    support::{proxy::Proxy, within},
};

/// Onboards `count` tenants with each contender, and prints the most memory that each took.
fn memory(rig: &Rig, count: usize, shape: Shape) -> (Ours<'_>, Vec<String>) {
    let (source, tenants) = (inputs::functions(&rig.repo(&rig.fresh("source")).0, shape), rig.fresh_tenants(count));
    inputs::copy_for(rig, &source, &tenants);
    let ours = Ours::start(rig);
    let took = ours.onboard(&tenants, shape.functions);
    println!(
        "\nPeak memory, {count} tenants of {} functions with {} KiB more in each",
        shape.functions,
        shape.ballast / 1024
    );
    println!("{:44} {:6.0} MiB, onboarded in {took:.1?}", "fission-gitops", peak_mib(ours.pid()).unwrap());
    (ours, tenants)
}

fn flux_memory(rig: &Rig, count: usize, shape: Shape) {
    let Some(&tuning) = Tuning::available().first() else { return };
    let (source, tenants) = (inputs::functions(&rig.repo(&rig.fresh("source")).0, shape), rig.fresh_tenants(count));
    tenants.iter().for_each(|tenant| drop(inputs::commit_rendered(rig, &source, tenant)));
    let flux = Flux::start(rig, tuning);
    let took = flux.onboard(&tenants);
    println!(
        "{:44} {:6.0} MiB, onboarded in {took:.1?}",
        format!("{}, both controllers", tuning.name()),
        flux.peak_mib()
    );
}

fn until_settled(ours: &Ours<'_>, tenants: &[String]) {
    tenants.iter().for_each(|tenant| {
        within(Duration::from_secs(600), "it has settled", || ours.is_settled(tenant).then_some(()))
    });
}

pub fn run(rig: &Rig) {
    let (count, shape) = (setting("scale", 1000), Shape::of(10));
    let (mut ours, tenants) = memory(rig, count, shape);

    let [mut lists, mut ready, mut settled] = <[Samples; 3]>::default();
    for _ in 0..setting("repeats", 3) {
        lists.0.push(floor::list(rig, &ours.home));
        settled.0.push(time(|| {
            ready.0.push(ours.restart(&rig.cluster.kubeconfig));
            until_settled(&ours, &tenants);
        }));
    }
    table(
        &format!("Restart with {count} tenants"),
        &[("listing the objects", lists), ("ready", ready), ("every repo read again", settled)],
    );
    println!("peak memory after a restart: {:.0} MiB", peak_mib(ours.pid()).unwrap());

    let proxy = Proxy::start(&rig.cluster.kubeconfig);
    let count_where = |is_it: fn(&crate::support::proxy::Request) -> bool| {
        proxy
            .take_counts()
            .into_iter()
            .filter(|(request, _)| !request.is_lease() && is_it(request))
            .map(|(_, times)| times)
            .sum::<usize>()
    };
    ours.restart(&proxy.kubeconfig);
    until_settled(&ours, &tenants);
    println!("writes during a restart, but for the Lease: {}", count_where(|request| request.is_write()));
    let (idle, before) = (Duration::from_secs(setting("idle", 300) as u64), cpu_time(ours.pid()));
    std::thread::sleep(idle);
    let share = 100.0 * (cpu_time(ours.pid()) - before).as_secs_f64() / idle.as_secs_f64();
    let requests = count_where(|request| request.verb != "watch");
    println!(
        "\nIdle for {idle:?} with {count} tenants: {share:.2}% of a core, {requests} requests but for the Lease and the watches"
    );
    drop(ours);
    flux_memory(rig, count, shape);
}

pub fn heavy(rig: &Rig) {
    let (count, shape) = (setting("heavy", 100), Shape { functions: 10, ballast: 200 * 1024 });
    let (mut ours, tenants) = memory(rig, count, shape);
    ours.restart(&rig.cluster.kubeconfig);
    until_settled(&ours, &tenants);
    println!("{:44} {:6.0} MiB", "fission-gitops, restarted", peak_mib(ours.pid()).unwrap());
    drop(ours);
    flux_memory(rig, count, shape);
}
