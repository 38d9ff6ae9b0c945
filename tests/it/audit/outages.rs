//! No event is lost while the database or the API server fails.

use planner::render::Kind;

use super::{entries_of_kind, history, ledger, metrics, stop, wait_until_the_ledger_serves};
use crate::{
    ledger::{assert_sound, trailers},
    support::{
        postgres::Postgres,
        proxy::{Fault, Proxy, Request},
        wait_until,
    },
    world::World,
};

fn is_records_write(request: &Request) -> bool {
    request.verb == "update" && request.path.contains("/configmaps/records.")
}

#[test]
fn what_happens_while_the_database_is_away_outlives_the_process() {
    let mut postgres = Postgres::start("127.0.0.1");
    let mut world = World::new();
    world.database_url = Some(postgres.new_database());
    let tenant = &world.tenant;
    let server = world.serve_api();
    server.settled(tenant, &world.repo.python("a", "1", "").python("b", "1", "").python("c", "1", "").commit("Start"));
    wait_until_the_ledger_serves(&server, &world, &["a", "b", "c"]);
    let first = world.routed("a");

    postgres.crash();
    server.settled(tenant, &world.repo.python("a", "2", "").python("b", "2", "").remove("c").commit("Change"));
    server.run(&["rollback", &format!("{tenant}/a"), "--reason", "a is wrong"]).exits(0);
    wait_until("the rollback serves", || world.routed("a") == first);
    server.run(&["suspend", &format!("{tenant}/b"), "--reason", "b is odd"]).exits(0);
    stop(server);
    postgres.resume();

    let server = world.serve_api();
    wait_until_the_ledger_serves(&server, &world, &["a", "b"]);
    wait_until("the suspension is in the ledger", || trailers(&ledger(&world), "Reason").contains(&"b is odd".into()));
    let mut changes = trailers(&ledger(&world), "Change");
    let position = |change| changes.iter().position(|it| it == change).unwrap();
    assert!(position("removal") < position("pin") && position("pin") < position("rollback"), "{changes:?}");
    changes.retain(|change| ["pin", "rollback", "suspend", "removal"].contains(&change.as_str()));
    assert_eq!(changes.len(), 4, "{changes:?}");
    assert_eq!(trailers(&ledger(&world), "Found-Late"), [""; 0]);
    assert_sound(&ledger(&world));
    wait_until("no event waits in the cluster", || {
        !world.cluster.list(Kind::ConfigMap, &world.home).iter().any(|it| it["data"].to_string().contains("\"event."))
    });
}

#[test]
fn the_server_starts_and_deploys_while_the_database_is_away() {
    let mut postgres = Postgres::start("127.0.0.1");
    let mut world = World::new();
    world.database_url = Some(postgres.new_database());
    postgres.crash();
    let commit = world.repo.python("a", "1", "").commit("Start");
    let server = world.serve_api();
    assert_eq!(server.settled(&world.tenant, &commit)["outcome"], "success");
    server.run(&["status"]).says("warning: the database cannot be used");
    let during = metrics(&server);
    assert!(during.contains("problems{kind=\"database\"} 1\n") && !during.contains("events_waiting 0\n"), "{during}");
    drop(server);

    let server = world.serve_api();
    postgres.resume();
    wait_until_the_ledger_serves(&server, &world, &["a"]);
    assert_eq!(entries_of_kind(&server, &world, "deployed")[0]["late"], false);
    wait_until("the warnings end", || !server.run(&["status"]).stderr.contains("warning"));
}

#[test]
fn an_operation_that_fails_has_no_effect_or_an_effect_with_its_entry() {
    let mut world = World::new();
    let proxy = Proxy::start(&world.kubeconfig);
    world.kubeconfig = proxy.kubeconfig.clone();
    let server = world.serve_api();
    server.settled(&world.tenant, &world.repo.python("a", "1", "").commit("Start"));
    let is_suspended = || server.run(&["status", &world.tenant, "-o", "json"]).json()["health"] == "suspended";

    proxy.inject(|request| is_records_write(request).then_some(Fault::Status(503)));
    server.run(&["suspend", &world.tenant, "--reason", "refused"]).exits(3);
    assert!(!is_suspended());

    let mut fault = Some(Fault::LoseAnswer);
    proxy.inject(move |request| fault.take_if(|_| is_records_write(request)));
    server.run(&["suspend", &world.tenant, "--reason", "unanswered"]).exits(3);
    wait_until("it has taken effect", is_suspended);
    wait_until("it has its entry", || !entries_of_kind(&server, &world, "manual").is_empty());
    let entries = entries_of_kind(&server, &world, "manual");
    assert_eq!(Vec::from_iter(entries.iter().map(|entry| &entry["reason"])), ["unanswered"]);
}

#[test]
fn a_deploy_is_recorded_once_and_only_when_its_record_is_stored() {
    let mut world = World::new();
    let proxy = Proxy::start(&world.kubeconfig);
    world.kubeconfig = proxy.kubeconfig.clone();
    let server = world.serve_api();
    server.settled(&world.tenant, &world.repo.python("a", "1", "").commit("Start"));

    proxy.inject(|request| is_records_write(request).then_some(Fault::Status(500)));
    let commit = world.repo.python("a", "2", "").commit("Change");
    wait_until("the write has failed twice", || server.daemon.log().matches("will be retried").count() >= 2);
    assert!(history(&server, &world).iter().all(|entry| entry["commit"] != commit));

    proxy.inject(|request| is_records_write(request).then_some(Fault::LoseAnswer));
    server.settled(&world.tenant, &commit);
    wait_until_the_ledger_serves(&server, &world, &["a"]);
    let deploys = entries_of_kind(&server, &world, "deployed");
    assert_eq!(Vec::from_iter(deploys.iter().map(|entry| &entry["late"])), [false, true]);
}
