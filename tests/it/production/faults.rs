//! The invariants of `planner::simulation`, for the real binary and API server, under `kill -9` and a faulty network.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::mpsc,
    time::Duration,
};

use fastrand::Rng;
use planner::{json::string, render::Kind};

use super::setting;
use crate::{
    support::{
        cluster::name,
        proxy::{Fault, Proxy, Request},
        repo::Repo,
        wait_until,
    },
    world::World,
};

const FUNCTIONS: [&str; 4] = ["a", "b", "c", "d"];
const KILLS_BETWEEN_AUDITS: u64 = 5;

fn any_fault(rng: &mut Rng) -> Fault {
    match rng.usize(..7) {
        0 => Fault::Drop,
        1 => Fault::LoseAnswer,
        2 => Fault::Delay(Duration::from_millis(rng.u64(..300))),
        status => Fault::Status([409, 410, 429, 500][status - 3]),
    }
}

fn behind_proxy() -> (World<'static>, Proxy) {
    let mut world = World::new();
    let proxy = Proxy::start(&world.kubeconfig);
    world.kubeconfig = proxy.kubeconfig.clone();
    (world, proxy)
}

fn writes(proxy: &Proxy) -> Vec<Request> {
    proxy
        .take_counts()
        .into_keys()
        .filter(|request| request.is_write() && !request.is_lease() && !request.is_event())
        .collect()
}

/// Changes, adds or removes some functions. The first one always stays, so that no push is held.
fn push_something(world: &World<'_>, in_git: &mut BTreeMap<&str, String>, rng: &mut Rng) {
    for function in FUNCTIONS {
        match rng.u8(..4) {
            0 if function != FUNCTIONS[0] && in_git.remove(function).is_some() => drop(world.repo.remove(function)),
            1 if function != FUNCTIONS[0] => {}
            _ => {
                let answer = rng.u32(..).to_string();
                world.repo.python(function, &answer, ["", "env: {A: b}"][rng.usize(..2)]);
                in_git.insert(function, answer);
            }
        }
    }
    world.repo.commit("Change");
}

fn routed(world: &World<'_>) -> BTreeSet<&'static str> {
    FUNCTIONS.into_iter().filter(|function| world.routed(function).is_some()).collect()
}

fn assert_triggers_are_sound(world: &World<'_>) {
    // Read in this order, so that a write that was still in flight cannot make it look otherwise.
    let triggers = world.list(Kind::HTTPTrigger);
    let functions = world.cluster.names(Kind::Function, &world.namespace);
    for trigger in triggers {
        let release = string(&trigger["spec"]["functionref"]["name"]).to_owned();
        let is_unchanged =
            || world.cluster.get(Kind::HTTPTrigger, &world.namespace, name(&trigger)) == Some(trigger.clone());
        assert!(functions.contains(&release) || !is_unchanged(), "{} points at the missing {release}", name(&trigger));
    }
}

/// One more run must end with exactly what git has, and the run after it must write nothing.
fn audit(world: &World<'_>, proxy: &Proxy, in_git: &BTreeMap<&str, String>) {
    world.sync().exits(0);
    for function in FUNCTIONS {
        let counts = [Kind::HTTPTrigger, Kind::Function, Kind::Package].map(|kind| world.of(function, kind).len());
        match in_git.get(function) {
            Some(answer) => {
                assert!(world.serves(function, answer) && matches!(counts, [1, 1, 1..=3]), "{function}: {counts:?}")
            }
            None => assert_eq!(counts, [0; 3], "{function} is left behind"),
        }
    }
    let functions = world.list(Kind::Function);
    let used: BTreeSet<_> = functions.iter().map(|it| string(&it["spec"]["environment"]["name"])).collect();
    assert_eq!(world.cluster.names(Kind::Environment, &world.namespace), Vec::from_iter(used));

    let is_own =
        |request: &Request| [&world.namespace, &world.home].iter().any(|it| request.path.contains(&format!("/{it}/")));
    assert_eq!(writes(proxy).iter().find(|request| !is_own(request)), None);
    world.sync().exits(0);
    assert_eq!(writes(proxy), []);
}

/// `KILLS=100` goes on for longer, and `SEED` picks other pushes and faults.
#[test]
fn the_invariants_hold_when_it_is_killed_during_pushes() {
    let ((world, proxy), mut rng) = (behind_proxy(), Rng::with_seed(setting("SEED", 1)));
    let neighbour = Repo::init(world.file("neighbour"));
    neighbour.python("a", "theirs", "").commit("Start");
    world.write_platform(&format!("tenants: {{{0}: {{repo: repo}}, {0}-b: {{repo: neighbour}}}}", world.tenant));
    let mut in_git = BTreeMap::new();
    push_something(&world, &mut in_git, &mut rng);
    world.sync().exits(0);
    proxy.take_counts();

    for kill in 1..=setting("KILLS", KILLS_BETWEEN_AUDITS) {
        let mut must_stay = &routed(&world) & &in_git.keys().copied().collect();
        let server = world.serve();
        let ((reached, is_reached), mut luck, mut writes_left) = (mpsc::channel(), rng.fork(), rng.i32(1..12));
        proxy.inject(move |request| {
            if request.is_write() && !request.is_lease() {
                writes_left -= 1;
                if writes_left == 0 {
                    // The write races the kill.
                    return reached.send(()).ok().and(luck.bool().then_some(Fault::Delay(Duration::from_millis(5))));
                }
            }
            (luck.u8(..8) == 0).then(|| any_fault(&mut luck))
        });
        if rng.bool() {
            proxy.cut_watches();
        }
        for pushes in 0.. {
            assert!(pushes < 60, "the server has stopped writing");
            push_something(&world, &mut in_git, &mut rng);
            must_stay.retain(|function| in_git.contains_key(function));
            if is_reached.recv_timeout(Duration::from_secs(1)).is_ok() {
                break;
            }
        }
        drop(server);
        proxy.heal();

        assert_triggers_are_sound(&world);
        assert!(routed(&world).is_superset(&must_stay), "one of {must_stay:?} has lost its route");
        if kill % KILLS_BETWEEN_AUDITS == 0 {
            audit(&world, &proxy, &in_git);
        }
    }
}

#[test]
fn reads_that_fail_or_break_off_delete_nothing() {
    let (world, proxy) = behind_proxy();
    world.configure("poll: 1s", "");
    world.repo.python("a", "1", "").python("b", "1", "");
    world.push().exits(0);
    let (before, server) = (world.revisions(), world.serve());
    proxy.take_counts();

    let (lists, listed) = mpsc::channel();
    let mut faults = [Fault::LoseAnswer, Fault::Status(500), Fault::Drop, Fault::Status(429)].into_iter().cycle();
    proxy.inject(move |request| match request.verb {
        "watch" => Some(Fault::Status(410)),
        _ if request.is_lease() => None,
        _ => lists.send(request.path.clone()).ok().and(faults.next()),
    });
    proxy.cut_watches();
    let mut relisted = BTreeSet::new();
    wait_until("the lists have failed", || {
        relisted.extend(listed.try_iter().filter_map(|path| Some(path.rsplit('/').next()?.to_owned())));
        ["functions", "packages", "httptriggers", "configmaps"].iter().all(|it| relisted.contains(*it))
    });
    std::fs::rename(&world.repo.path, world.file("away")).unwrap();
    wait_until("git has failed", || server.daemon.log().contains("cannot read the repo"));
    assert_eq!((writes(&proxy), world.revisions()), (vec![], before));

    proxy.heal();
    std::fs::rename(world.file("away"), &world.repo.path).unwrap();
    world.ship("a", "2");
    assert!(world.serves("b", "1"));
}
