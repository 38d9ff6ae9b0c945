//! A rollback together with later commits, suspensions, holds and plans.

use planner::render::Kind;

use crate::{
    operations::push,
    support::wait_until,
    world::{Server, World},
};

/// Deploys two releases of `hello`, which reads a shared config, and rolls back. Returns the first release.
fn rolled_back(world: &World<'_>, server: &Server) -> Option<String> {
    world.repo.write("configs/flags.yaml", "mode: slow");
    let [first, _] = ["good", "broken"].map(|answer| {
        server.settled(&world.tenant, &world.repo.python("hello", answer, "configs: [flags]").commit("Change hello"));
        world.routed("hello")
    });
    server.run(&["rollback", &format!("{}/hello", world.tenant), "-r", "it is broken"]).exits(0);
    first
}

#[test]
fn a_rollback_outlasts_a_change_to_a_shared_config_and_the_status_says_that_git_differs() {
    let world = World::new();
    let (tenant, server) = (&*world.tenant, world.serve_api());
    let first = rolled_back(&world, &server);
    server.run(&["rollback", &format!("{tenant}/hello"), "-r", "it is broken"]).exits(0).says("already so");
    server.settled(tenant, &world.repo.write("configs/flags.yaml", "mode: fast").commit("Change the flags"));
    assert_eq!(world.routed("hello"), first);
    server.run(&["status", tenant]).exits(0).says("hello differs from git");

    server.run(&["rollback", tenant, "--to", "git", "-r", "it was the flags"]).exits(0).says("rollback ended");
    wait_until("the new config serves", || {
        world.version_read_by("hello", Kind::ConfigMap, "flags").is_some_and(|it| it["data"]["mode"] == "fast")
    });
}

#[test]
fn an_invalid_manifest_fails_its_commit_under_a_rollback() {
    let world = World::new();
    let (tenant, server) = (&*world.tenant, world.serve_api());
    let first = rolled_back(&world, &server);
    let commit = world.repo.write("hello/function.yaml", "runtime: cobol").commit("Break the manifest");
    assert_eq!(server.settled(tenant, &commit)["outcome"], "failure");
    server.run(&["status"]).exits(1).says("failing");
    assert_eq!(world.routed("hello"), first);
}

#[test]
fn nothing_is_written_for_a_function_that_is_rolled_back_and_suspended() {
    let world = World::new();
    let (tenant, server) = (&*world.tenant, world.serve_api());
    let first = rolled_back(&world, &server);
    server.run(&["suspend", &format!("{tenant}/hello"), "-r", "hands off"]).exits(0);
    let before = world.list(Kind::ConfigMap);
    let commit = world.repo.write("configs/flags.yaml", "mode: fast").commit("Change the flags");
    assert_eq!(server.settled(tenant, &commit)["outcome"], "failure");
    server.run(&["status", tenant]).exits(1).says("hands off");
    assert_eq!((world.routed("hello"), world.list(Kind::ConfigMap)), (first, before));
}

#[test]
fn a_rollback_to_a_route_that_another_function_has_taken_is_refused() {
    let world = World::new();
    let (tenant, server) = (&*world.tenant, world.serve_api());
    server.settled(tenant, &world.repo.python("hello", "1", "http: {path: /shop}").commit("Add hello"));
    server.settled(tenant, &world.repo.python("hello", "2", "").commit("Give up the route"));
    server.settled(tenant, &world.repo.python("heir", "1", "http: {path: /shop}").commit("Take the route"));
    let before = world.list(Kind::HTTPTrigger);
    server.run(&["rollback", &format!("{tenant}/hello"), "-r", "nostalgia"]).exits(1).says("heir").says("/shop");
    assert_eq!(world.list(Kind::HTTPTrigger), before);
}

#[test]
fn a_rollback_of_a_held_function_happens_or_is_refused() {
    let world = World::new();
    let (tenant, hello, server) = (&*world.tenant, format!("{}/hello", world.tenant), world.serve_api());
    let (first, second) = (push(&world, &server, "1"), push(&world, &server, "2"));
    server.run(&["suspend", tenant, "-r", "an incident"]).exits(0);
    server.run(&["rollback", &hello, "-r", "it is the cause"]).exits(0);
    assert_eq!(world.routed("hello"), Some(first.clone()));

    server.run(&["resume", tenant, "-r", "it is over"]).exits(0);
    server.settled(tenant, &world.repo.python("other", "1", "").commit("Add another"));
    server.settled(tenant, &world.repo.remove("hello").remove("other").commit("Remove all"));
    server.run(&["rollback", &hello, "--to", &second, "-r", "why not"]).exits(1).says("git no longer has `hello`");
    assert_eq!(world.routed("hello"), Some(first));
}

#[test]
fn what_serves_and_what_is_rolled_back_to_obey_a_plan_that_has_changed() {
    let world = World::new();
    world.configure("plans: {default: {queues: [{type: kafka, topics: ['shop-*']}]}}", "");
    let (tenant, server) = (&*world.tenant, world.serve_api());
    world.repo.python("listener", "1", "http: {path: /listener}\nqueues: [{type: kafka, topic: shop-in}]");
    let (first, _) = (push(&world, &server, "1"), push(&world, &server, "2"));
    assert_eq!(world.list(Kind::MessageQueueTrigger).len(), 1);
    let runtime_class = |function| {
        let release = world.cluster.get(Kind::Function, &world.namespace, &world.routed(function)?)?;
        let name = release["spec"]["environment"]["name"].as_str()?;
        let environment = world.cluster.get(Kind::Environment, &world.namespace, name)?;
        environment["spec"]["runtime"]["podspec"]["runtimeClassName"].as_str().map(str::to_owned)
    };

    world.configure("plans: {default: {runtimeClass: sandbox}}", "");
    wait_until("the queue trigger is gone", || world.list(Kind::MessageQueueTrigger).is_empty());
    // The listener's manifest is now in error, so nothing in git could move it.
    wait_until("both run in the sandbox", || ["hello", "listener"].map(runtime_class).iter().all(Option::is_some));
    server.run(&["rollback", &format!("{tenant}/hello"), "--to", &first, "-r", "an escape"]).exits(0);
    assert_eq!(runtime_class("hello").as_deref(), Some("sandbox"));
    assert!(world.list(Kind::MessageQueueTrigger).is_empty());
}
