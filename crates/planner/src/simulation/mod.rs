//! Seeded histories of pushes, platform changes, operations, faults and crashes, played against the real planner and a
//! model of the cluster.
//!
//! `HISTORIES=10000` plays more of them, and `FIRST_SEED=n HISTORIES=1` plays one again.

mod cluster;
mod controller;
mod history;
mod invariants;
mod ledger;
mod operator;
mod platform;
mod repo;
mod stage;
mod storm;
mod watch;

use std::{sync::LazyLock, thread};

use self::{
    history::History,
    invariants::{Invariant, Violation},
    stage::Stage,
};

/// Enough to tell what is wrong.
const MAX_VIOLATIONS: usize = 20;

/// A seed, what its history broke, and its story.
type Finding = (u64, Violation, Vec<String>);

static FINDINGS: LazyLock<Vec<Finding>> = LazyLock::new(|| {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (first, histories) = (setting("FIRST_SEED", 0), setting("HISTORIES", 150));
    let threads = thread::available_parallelism().unwrap().get();
    thread::scope(|scope| {
        let seeds = |share| (first..first + histories).skip(share).step_by(threads);
        let players: Vec<_> = (0..threads).map(seeds).map(|seeds| scope.spawn(|| play(seeds))).collect();
        players.into_iter().flat_map(|player| player.join().unwrap()).collect()
    })
});

fn play(seeds: impl Iterator<Item = u64>) -> Vec<Finding> {
    let mut stages = [false, true].map(Stage::new);
    let played = seeds.filter_map(|seed| {
        let mut history = History::new(&mut stages[usize::from(seed % 2 == 1)], seed);
        history.play().err().map(|violation| (seed, violation, history.story))
    });
    let findings = played.take(MAX_VIOLATIONS).collect();
    println!("{:?}", stages.map(|stage| stage.tally));
    findings
}

fn holds(invariant: Invariant) {
    let broken: Vec<_> = FINDINGS.iter().filter(|(_, violation, _)| violation.invariant == invariant).collect();
    if let Some((seed, _, story)) = broken.iter().min_by_key(|(.., story)| story.len()) {
        let all: Vec<_> = broken.iter().map(|(seed, violation, _)| format!("seed {seed}: {}", violation.how)).collect();
        panic!("{}\n\nthe story of seed {seed}:\n{}", all.join("\n"), story.join("\n"));
    }
}

#[test]
fn a_failed_or_partial_read_never_causes_a_deletion() {
    holds(Invariant::UnknownIsNotEmpty);
}

#[test]
fn a_second_sync_or_operation_changes_nothing() {
    holds(Invariant::Idempotent);
}

#[test]
fn after_any_crash_it_converges_and_leaves_nothing_behind() {
    holds(Invariant::Converges);
}

#[test]
fn no_trigger_points_at_a_missing_or_failed_release() {
    holds(Invariant::TriggersAreSound);
}

#[test]
fn every_commit_reaches_a_final_status() {
    holds(Invariant::Settles);
}

#[test]
fn a_tenant_cannot_write_to_route_over_read_from_or_starve_another() {
    holds(Invariant::Isolated);
}

#[test]
fn nothing_that_a_serving_release_needs_is_deleted_or_changed() {
    holds(Invariant::ReleasesAreWhole);
}

#[test]
fn a_manifest_in_error_never_causes_a_removal() {
    holds(Invariant::ErrorsRemoveNothing);
}

#[test]
fn what_serves_obeys_the_plan() {
    holds(Invariant::ObeysThePlan);
}

#[test]
fn the_ledgers_present_equals_the_clusters() {
    holds(Invariant::LedgerIsTrue);
}
