//! The operations, through the commands.

use std::fs;

use planner::render::Kind;

use crate::{
    support::{eventually, wait_until},
    world::{Run, Server, World, binary},
};

/// Commits a new version of `hello`, and returns the release that its route points at once that has settled.
pub fn push(world: &World<'_>, server: &Server, answer: &str) -> String {
    server.settled(&world.tenant, &world.repo.python("hello", answer, "").commit("Change hello"));
    world.routed("hello").unwrap()
}

#[test]
fn a_rollback_needs_no_git_survives_losing_all_state_and_ends_with_the_next_commit_to_the_function() {
    let world = World::new();
    let (tenant, hello, server) = (&*world.tenant, format!("{}/hello", world.tenant), world.serve_api());
    let (first, second) = (push(&world, &server, "1"), push(&world, &server, "2"));
    let packages =
        || world.revisions().into_iter().filter(|(name, _)| name.starts_with("Package/")).collect::<Vec<_>>();
    let before = packages();

    fs::rename(&world.repo.path, world.file("away")).unwrap();
    drop(server);
    let server = world.serve_api();
    wait_until("the repo is missed", || server.run(&["status"]).stdout.contains("unreachable"));
    server.run(&["rollback", &hello, "--reason", "it answers wrongly"]).exits(0).says(&first);
    assert_eq!((world.routed("hello"), packages()), (Some(first.clone()), before));
    server.run(&["history", &hello]).says(&format!("rolled back to {first} by admin: it answers wrongly"));
    server.run(&["rollback", &hello, "--reason", "twice"]).exits(1).says("rolled back already").says(&second);

    drop(server);
    fs::remove_dir_all(world.file("state")).unwrap();
    fs::rename(world.file("away"), &world.repo.path).unwrap();
    let server = world.serve_api();
    let target = server.settled(tenant, &world.repo.python("other", "1", "").commit("Add another"));
    assert_eq!(target["functions"][0]["rollback"]["reason"], "it answers wrongly");
    wait_until("the other function is deployed", || world.routed("other").is_some());
    assert_eq!(world.routed("hello"), Some(first.clone()));

    let third = push(&world, &server, "3");
    assert!(third != first && third != second);
    assert!(server.run(&["status", &hello, "-o", "json"]).json()["targets"][0]["functions"][0]["rollback"].is_null());
}

#[test]
fn rolling_back_a_tenant_undoes_its_last_deploy_and_going_forward_ends_that() {
    let world = World::new();
    let (tenant, hello, server) = (&*world.tenant, format!("{}/hello", world.tenant), world.serve_api());
    world.repo.python("other", "1", "");
    let first = push(&world, &server, "1");
    server.run(&["rollback", tenant, "-r", "too soon"]).exits(1).says("no earlier release");
    server.settled(tenant, &world.repo.python("other", "2", "").commit("Change the other"));
    let (other, second) = (world.routed("other"), push(&world, &server, "2"));

    server.run(&["rollback", tenant, "-r", "a bad push"]).exits(0);
    assert_eq!((world.routed("hello"), world.routed("other")), (Some(first), other));
    server.run(&["rollback", &hello, "--to", "nonesuch", "-r", "a typo"]).exits(1).says(&second);
    server.run(&["rollback", &hello, "--to", &second, "-r", "it was fine"]).exits(0);
    assert_eq!(world.routed("hello"), Some(second));
    assert!(!server.run(&["status", &hello]).exits(0).stderr.contains("rolled back"));
}

#[test]
fn a_suspension_holds_commits_until_it_ends_and_a_tenant_cannot_end_an_admins() {
    let world = World::new();
    let (tenant, hello, server) = (&*world.tenant, format!("{}/hello", world.tenant), world.serve_api());
    let (first, (_, token)) = (push(&world, &server, "1"), server.token(tenant));
    server.run(&["suspend", tenant, "-r", " "]).exits(2).says("give a reason");
    server.run(&["suspend", tenant, "-r", "freeze", "--until", "2001-01-01T00:00Z"]).exits(2).says("in the past");
    server.run(&["suspend", tenant, "-r", "an incident"]).exits(0);
    assert_eq!(push(&world, &server, "2"), first);
    server.run_as(&token, &["status", tenant]).exits(1).says("suspended by admin: an incident");
    for control in ["resume", "suspend", "rollback"] {
        server.run_as(&token, &[control, tenant, "-r", "impatient"]).exits(2).says("an admin has suspended it");
    }
    server.run(&["resume", &hello, "-r", "wrong level"]).exits(1).says("the whole tenant is");
    server.run(&["resume", tenant, "-r", "it is over"]).exits(0);
    wait_until("the held commit is deployed", || world.routed("hello") != Some(first.clone()));

    let second = push(&world, &server, "2");
    server.run_as(&token, &["suspend", &hello, "-r", "a demo", "--until", "3s"]).exits(0).says("tenant-dev (token");
    world.repo.python("hello", "3", "").commit("Change hello");
    wait_until("the suspension ends by itself", || world.routed("hello") != Some(second.clone()));
}

#[test]
fn an_approval_lets_through_only_the_hold_that_it_names() {
    let world = World::new();
    let (tenant, server) = (&*world.tenant, world.serve_api());
    let names: Vec<_> = (0..10).map(|number| format!("f{number}")).collect();
    names.iter().for_each(|name| _ = world.repo.python(name, "1", ""));
    server.settled(tenant, &world.repo.commit("Add ten"));
    let (_, token) = server.token(tenant);
    let approve = |hold: &str| server.run_as(&token, &["approve", tenant, "-r", "we are moving", "--hold", hold]);
    approve("0123456789ab").exits(1).says("nothing waits");
    let remove = |names: &[String]| {
        names.iter().for_each(|name| _ = world.repo.remove(name));
        server.settled(tenant, &world.repo.commit("Remove some"));
        server.hold(tenant)
    };
    let six = remove(&names[..6]);
    server.run(&["status", tenant]).exits(1).says(&format!("hold {six}")).says("removes f0, f1, f2, f3, f4, f5\n");
    let ten = remove(&names[6..]);
    approve(&six).exits(1).says("a commit has changed it").says(&ten);
    server.run_as(&token, &["approve", tenant, "-r", "blindly"]).exits(1).says("must name its hold");
    assert_eq!(world.list(Kind::HTTPTrigger).len(), 10);

    approve(&ten).exits(0).says("remove 10 of 10 functions");
    wait_until("the functions are gone", || world.list(Kind::Function).is_empty());
}

#[test]
fn a_suspension_leaves_a_green_commit_green_and_is_recorded_once() {
    let world = World::new();
    let (tenant, server) = (&*world.tenant, world.serve_api());
    let commit = world.repo.python("hello", "1", "").commit("Add hello");
    server.settled(tenant, &commit);
    let suspend = || server.run(&["suspend", tenant, "-r", "a freeze", "--until", "2h"]).exits(0);
    suspend().says("suspended until");
    suspend().says("already so");
    wait_until("the suspension shows", || server.run(&["status"]).stdout.contains("suspended"));
    assert_eq!(server.settled(tenant, &commit)["outcome"], "success");
    assert_eq!(server.run(&["history", tenant]).stdout.matches("a freeze").count(), 1);

    let held = world.repo.python("hello", "2", "").commit("Change hello");
    assert_eq!(server.settled(tenant, &held)["outcome"], "failure");
    server.run(&["resume", tenant, "-r", "a thaw"]).exits(0);
    server.run(&["resume", tenant, "-r", "a thaw"]).exits(0).says("already so");
    wait_until("the held commit is green", || server.settled(tenant, &held)["outcome"] == "success");
}

#[test]
fn offboard_shows_what_it_would_delete_and_asks() {
    let world = World::new();
    let (tenant, server) = (&*world.tenant, world.serve_api());
    let (release, (_, token)) = (push(&world, &server, "1"), server.token(tenant));
    let offboard = ["offboard", tenant, "--reason", "they left"];
    server.run(&offboard).exits(1).says("still in the platform file");
    world.write_platform("tenants: {}\n");
    wait_until("the tenant has left", || !server.run(&["status"]).stdout.contains(tenant));

    server.run_as(&token, &offboard).exits(2).says("needs an admin's token");
    server.run(&offboard).exits(1).says(&release).says("nothing was deleted");
    assert_eq!(world.routed("hello"), Some(release));
    server.run(&[&offboard[..], &["--yes"]].concat()).exits(0);
    assert!(world.list(Kind::Function).is_empty() && world.cluster.list(Kind::ConfigMap, &world.home).is_empty());
    server.run(&["history", tenant]).exits(0).says("offboarded by admin: they left");
    server.run_as(&token, &["history", tenant]).exits(2).says("revoked");

    world.configure("", "");
    let (_, heir) = eventually("the name is taken again", || {
        server
            .run(&["history", tenant])
            .stdout
            .lines()
            .take(3)
            .any(|it| it.contains("plan applied"))
            .then(|| server.token(tenant))
    });
    let seen = server.run_as(&heir, &["history", tenant]).exits(0).says("plan applied").stdout;
    assert!(!seen.contains("they left"), "{seen}");
}

#[test]
fn it_answers_fissions_plugin_handshake_and_prints_completions() {
    let plugin = Run::of(binary().arg("--plugin")).exits(0).json();
    assert_eq!((&plugin["name"], &plugin["version"]), (&"gitops".into(), &env!("CARGO_PKG_VERSION").into()));
    for shell in ["bash", "zsh", "fish"] {
        Run::of(binary().args(["completions", shell])).exits(0).says("rollback");
    }
}
