//! The audit trail stays true through repeats, outages, lost answers, damage and restores.

mod damage;
mod outages;
mod outcomes;

use jiff::Timestamp;
use planner::render::Kind;
use serde_json::Value;

use crate::{
    ledger::{assert_sound, trailers},
    support::{
        block_on,
        cluster::{name, path},
        eventually,
        http::{client, send},
        repo::Repo,
        wait_until,
    },
    world::{Server, World},
};

pub fn ledger(world: &World<'_>) -> Repo {
    Repo { path: world.file("state/ledger") }
}

fn stop(mut server: Server) {
    server.daemon.signal("TERM");
    assert!(server.daemon.child.wait().unwrap().success());
}

/// The tenant's history, oldest first. It is empty while the database is away.
fn history(server: &Server, world: &World<'_>) -> Vec<Value> {
    let listed = server.run(&["history", &world.tenant, "-n", "500", "-o", "json"]).stdout;
    serde_json::from_str::<Vec<Value>>(&listed).unwrap_or_default().into_iter().rev().collect()
}

fn entries_of_kind(server: &Server, world: &World<'_>, kind: &str) -> Vec<Value> {
    history(server, world).into_iter().filter(|entry| entry["kind"] == kind).collect()
}

/// The releases that served at a moment, by the ledger.
fn served_at(server: &Server, world: &World<'_>, at: Timestamp) -> Option<Vec<String>> {
    let past = server.run(&["history", &world.tenant, "--at", &at.to_string(), "-o", "json"]).stdout;
    let past: Value = serde_json::from_str(&past).ok()?;
    Some(past["functions"].as_array()?.iter().map(|it| it["release"].as_str().unwrap().to_owned()).collect())
}

#[track_caller]
fn wait_until_the_ledger_serves(server: &Server, world: &World<'_>, functions: &[&str]) {
    wait_until("the ledger's present is the cluster's", || {
        let routed: Option<Vec<_>> = functions.iter().map(|function| world.routed(function)).collect();
        routed.is_some() && served_at(server, world, Timestamp::now()) == routed
    });
}

fn metrics(server: &Server) -> String {
    send(client().get(format!("{}/metrics", server.url))).body
}

#[test]
fn a_branch_that_moves_back_and_forth_has_every_move_recorded() {
    let world = World::new();
    let a = world.repo.python("base", "1", "").commit("A");
    let server = world.serve_api();
    server.settled(&world.tenant, &a);
    let b = world.repo.python("extra", "1", "").commit("B");
    for _ in 0..3 {
        world.repo.git(&["reset", "--quiet", "--hard", &b]);
        server.settled(&world.tenant, &b);
        wait_until_the_ledger_serves(&server, &world, &["base", "extra"]);
        world.repo.git(&["reset", "--quiet", "--hard", &a]);
        server.settled(&world.tenant, &a);
        wait_until_the_ledger_serves(&server, &world, &["base"]);
    }
    let changes = trailers(&ledger(&world), "Change");
    let times = |change| changes.iter().filter(|it| *it == change).count();
    assert_eq!(["deploy", "force-push", "removal"].map(times), [4, 3, 3], "{changes:?}");
    assert_eq!(trailers(&ledger(&world), "Found-Late"), [""; 0]);
    assert_sound(&ledger(&world));
}

#[test]
fn at_a_start_what_the_ledger_lacks_is_written_and_marked_as_found_late() {
    let world = World::new();
    world.repo.python("changed", "1", "").python("gone", "1", "").python("same", "1", "");
    world.push().exits(0);
    // This run's events go to another database, as if it had been killed before it could store them.
    world.repo.python("changed", "2", "").remove("gone").python("new", "1", "").commit("Unrecorded");
    let mut elsewhere = world.command(&["sync", "--config", "platform.yaml", "--state-dir", "elsewhere"]);
    crate::world::Run::of(elsewhere.env_remove("FISSION_GITOPS_DATABASE_URL")).exits(0);
    let before_the_start = Timestamp::now();

    let server = world.serve_api();
    wait_until_the_ledger_serves(&server, &world, &["changed", "new", "same"]);
    let late = history(&server, &world).into_iter().filter(|entry| entry["late"] == true);
    let late: Vec<_> = late.map(|entry| format!("{} {}", entry["kind"], entry["function"]).replace('"', "")).collect();
    assert_eq!(late, ["deployed changed", "removed gone", "deployed new"]);
    assert!(served_at(&server, &world, before_the_start).unwrap().contains(&world.routed("changed").unwrap()));
    assert!(metrics(&server).contains("fission_gitops_events_found_late_total 3\n"));
    stop(server);

    let found = trailers(&ledger(&world), "Found-Late").len();
    assert_eq!(found, 3);
    world.sync().exits(0);
    assert_eq!(trailers(&ledger(&world), "Found-Late").len(), found);
}

#[test]
fn a_restore_from_a_backup_is_recorded_as_one_and_later_drift_as_drift() {
    let world = World::new();
    let commit = world.repo.python("a", "1", "").python("b", "1", "").commit("Start");
    world.sync().exits(0);
    let backup = world.cluster.list(Kind::ConfigMap, &world.home);
    let delete_all = |kind, namespace: &str| {
        for name in world.cluster.names(kind, namespace) {
            world.cluster.delete(kind, namespace, &name);
        }
    };
    for kind in [Kind::HTTPTrigger, Kind::Function, Kind::Package, Kind::Environment] {
        delete_all(kind, &world.namespace);
    }
    delete_all(Kind::ConfigMap, &world.home);
    // Creation times have whole seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    for saved in &backup {
        let metadata = serde_json::json!({ "name": name(saved), "labels": saved["metadata"]["labels"] });
        let copy = serde_json::json!({ "metadata": metadata, "data": saved["data"] });
        let path = format!("{}?fieldManager=kubectl-create", path(Kind::ConfigMap, &world.home, ""));
        block_on(world.cluster.api.text(http::Method::POST, &path, "application/json", copy.to_string())).unwrap();
    }

    world.sync().exits(0);
    assert!(world.routed("a").is_some() && world.routed("b").is_some());
    delete_all(Kind::HTTPTrigger, &world.namespace);
    let server = world.serve_api();
    server.settled(&world.tenant, &commit);
    let repairs = eventually("the triggers are repaired", || {
        Some(entries_of_kind(&server, &world, "repaired")).filter(|repairs| repairs.len() >= 2)
    });
    assert!(
        repairs.len() == 2 && repairs.iter().all(|it| it["message"].to_string().contains("HTTPTrigger")),
        "{repairs:?}"
    );
    assert_eq!(entries_of_kind(&server, &world, "restored").len(), 1);
    assert!(trailers(&ledger(&world), "Change").contains(&"restore".to_owned()));
}
