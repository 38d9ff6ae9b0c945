//! Tokens, and the commands that read from a server.

use crate::{
    client::ADMIN_TOKEN,
    support::wait_until,
    world::{Run, World},
};

#[test]
fn status_and_history_say_what_runs_and_what_went_wrong() {
    let world = World::new();
    let (tenant, server) = (&*world.tenant, world.serve_api());
    server.settled(tenant, &world.repo.python("hello", "1", "").python("other", "1", "").commit("Add two"));
    server.run(&["status"]).exits(0).says("healthy");
    server.run(&["status", tenant]).exits(0).says(&format!("/{tenant}/hello"));

    server.settled(tenant, &world.repo.python("hello", "2", "timeot: 5s").commit("Break one"));
    server.run(&["status"]).exits(1).says("failing");
    server.run(&["status", &format!("{tenant}/hello")]).exits(1).says("did you mean `timeout`?");
    server.run(&["status", &format!("{tenant}/other")]).exits(0);
    server.run(&["status", &format!("{tenant}/helo")]).exits(2).says("did you mean `hello`?");

    let history = || server.run(&["history", tenant, "-o", "json"]).exits(0).json();
    wait_until("the outcome is in the history", || history()[0]["kind"] == "commit-failed");
    assert_eq!(history()[0]["cause"]["file"], "hello/function.yaml");
    let of_hello = server.run(&["history", &format!("{tenant}/hello"), "-o", "json"]).exits(0).json();
    assert_eq!((of_hello.as_array().unwrap().len(), &of_hello[0]["kind"]), (1, &"deployed".into()));
    server.run(&["history", &format!("{tenant}/helo")]).exits(2).says("did you mean `hello`?");
}

#[test]
fn a_token_is_shown_once_stored_hashed_and_can_be_revoked() {
    let world = World::new();
    let server = world.serve_api();
    server.settled(&world.tenant, &world.repo.python("hello", "1", "").commit("Add hello"));
    let (id, secret) = server.token(&world.tenant);
    server.run_as(&secret, &["status"]).exits(0).says(&world.tenant);
    server.run_as(&secret, &["token", "create", "--admin"]).exits(2).says("needs an admin's token");

    assert!(!server.run(&["token", "list", "-o", "json"]).exits(0).says(&id).stdout.contains(&secret));
    let files = std::fs::read_dir(world.file("state")).unwrap().filter_map(|it| std::fs::read(it.unwrap().path()).ok());
    let stored = String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into_owned() + &server.daemon.log();
    assert!(stored.contains(&id) && !stored.contains(&secret) && !stored.contains(ADMIN_TOKEN));

    server.run(&["token", "revoke", &id]).exits(0);
    server.run_as(&secret, &["status"]).exits(2).says("missing, wrong or revoked");
    server.run(&["token", "list"]).exits(0).says("revoked");
}

#[test]
fn with_no_token_configured_the_api_is_closed() {
    let world = World::new();
    let mut weak = world.command(&["serve", "--config", "platform.yaml", "--listen", "127.0.0.1:0"]);
    Run::of(weak.env("FISSION_GITOPS_ADMIN_TOKEN", "admin")).exits(2).says("at least 16");

    let server = world.serve_with(|command| _ = command.env("FISSION_GITOPS_ADMIN_TOKEN", ""));
    server.run(&["status"]).exits(2).says("missing, wrong or revoked");
    let empty = reqwest::Client::new().get(format!("{}/api/v1/tenants", server.url)).bearer_auth("");
    assert_eq!(crate::support::block_on(async { empty.send().await }).unwrap().status(), 401);
}

#[test]
fn the_openapi_description_is_not_stale() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/schema/openapi.json");
    crate::offline::assert_generated(path, &fission_gitops::server::api::description());
}
