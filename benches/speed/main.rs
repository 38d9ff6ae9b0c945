//! Measures fission-gitops beside its peers and the API server's own floor. `docs/performance.md` has the method.
//!
//! `cargo bench --bench speed -- [CASE]... [SETTING=NUMBER]...`
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a benchmark that cannot go on should stop")]

#[allow(dead_code, reason = "the benchmark needs only some of it")]
#[path = "../../tests/it/support/mod.rs"]
mod support;

mod at_scale;
mod bad_releases;
mod commands;
mod floor;
mod flux;
mod inputs;
mod on_fission;
mod onboard;
mod ours;
mod pulls;
mod push;
mod rig;
mod samples;
mod spec_apply;

use std::sync::LazyLock;

use rig::Rig;

/// The number given as `name=...` on the command line, or else `usual`.
fn setting(name: &str, usual: usize) -> usize {
    let given =
        std::env::args().find_map(|argument| Some(argument.strip_prefix(name)?.strip_prefix('=')?.parse().unwrap()));
    given.unwrap_or(usual)
}

fn main() {
    type Case = (&'static str, fn(&Rig));
    let cases: [Case; _] = [
        ("push", push::to_trigger),
        ("drift", push::drift),
        ("onboard", onboard::run),
        ("commands", commands::run),
        ("isolation", push::isolation),
        ("hung", push::hung),
        ("pulls", pulls::run),
        ("scale", at_scale::run),
        ("heavy", at_scale::heavy),
    ];
    let asked: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-') && !it.contains('=')).collect();
    let rig = LazyLock::new(Rig::start);
    let on_fission: [(_, fn()); 2] = [("fission", on_fission::run), ("bad-releases", bad_releases::run)];
    let known = cases.iter().map(|(name, _)| name).chain(on_fission.iter().map(|(name, _)| name));
    for name in &asked {
        assert!(known.clone().any(|known| known == name), "there is no case `{name}`");
    }
    let is_asked = |name: &str| asked.iter().any(|it| it == name);
    for (_, case) in cases.iter().filter(|(name, _)| asked.is_empty() || is_asked(name)) {
        case(&rig);
    }
    on_fission.iter().filter(|(name, _)| is_asked(name)).for_each(|(_, case)| case());
}
