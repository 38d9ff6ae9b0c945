//! Seeded histories of pushes, faults and crashes, played against the real planner and a model of the cluster.
//!
//! `HISTORIES=10000` plays more of them, and `FIRST_SEED=n HISTORIES=1` plays one again.

mod cluster;
mod controller;
mod history;
mod invariants;
mod repo;

use std::sync::LazyLock;

use self::invariants::{Invariant, Violation};

/// Enough to tell what is wrong.
const MAX_VIOLATIONS: usize = 20;

static VIOLATIONS: LazyLock<Vec<(u64, Violation, Vec<String>)>> = LazyLock::new(|| {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (first, histories) = (setting("FIRST_SEED", 0), setting("HISTORIES", 150));
    let mut stage = history::Stage::new();
    let played = (first..first + histories).filter_map(|seed| {
        let mut history = history::History::new(&mut stage, seed);
        history.play().err().map(|violation| (seed, violation, history.story))
    });
    let violations = played.take(MAX_VIOLATIONS).collect();
    println!("{:?}", stage.tally);
    violations
});

fn holds(invariant: Invariant) {
    let broken: Vec<_> = VIOLATIONS.iter().filter(|(_, violation, _)| violation.invariant == invariant).collect();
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
fn a_second_sync_writes_nothing_and_builds_nothing() {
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
