//! Each commit's outcome is stored whole, and once.

use fission_gitops::store::EventFilter;
use planner::{Happening, Verb, Verdict, render::Kind};
use reqwest::Method;
use serde_json::json;

use super::{entries_of_kind, history, ledger, stop};
use crate::{
    client::ADMIN_TOKEN,
    forge::hosted::Hosted,
    ledger::trailers,
    support::{
        block_on, eventually,
        gitea::{Gitea, MAINTAINER},
        http::{Identity, client, send},
        wait_until,
    },
    world::{Server, World},
};

/// Waits for the commit's first verdict, and returns all of them.
fn verdicts(world: &World<'_>, commit: &str) -> Vec<Verdict> {
    let store = world.store();
    let tenant = world.tenant.parse().unwrap();
    let commit = commit.parse().unwrap();
    eventually("the commit has a verdict", || {
        let events = block_on(store.events(&tenant, EventFilter::Commit(&commit), None, 500)).unwrap();
        let verdict = |what| if let Happening::Concluded(verdict) = what { Some(*verdict) } else { None };
        let verdicts: Vec<_> = events.into_iter().filter_map(|stored| verdict(stored.event.what)).collect();
        (!verdicts.is_empty()).then_some(verdicts)
    })
}

fn removals(verdict: &Verdict) -> Vec<&str> {
    verdict.changes.iter().filter(|change| change.verb == Verb::Delete).map(|change| change.function.as_str()).collect()
}

fn commit_page(server: &Server, world: &World<'_>, commit: &str) -> String {
    let url = format!("{}/tenants/{}/commits/{commit}", server.url, world.tenant);
    send(Identity::sign_in(&server.url, ADMIN_TOKEN).request(&client(), Method::GET, &url)).body
}

#[test]
fn a_commit_that_was_pushed_while_the_server_was_down_keeps_its_removals() {
    let world = World::new();
    world.repo.python("kept", "1", "").python("retired", "1", "");
    world.push().exits(0);
    let release = world.routed("retired").unwrap();
    let commit = world.repo.remove("retired").commit("Remove one");

    let server = world.serve_api();
    server.settled(&world.tenant, &commit);
    assert_eq!(removals(&verdicts(&world, &commit)[0]), ["retired"]);
    assert!(commit_page(&server, &world, &commit).contains(&release));
    stop(server);

    let server = world.serve_api();
    server.settled(&world.tenant, &commit);
    verdicts(&world, &world.repo.python("kept", "2", "").commit("Move on"));
    assert_eq!(verdicts(&world, &commit).len(), 1);
    assert!(commit_page(&server, &world, &commit).contains(&release));
}

#[test]
fn a_large_preview_keeps_its_outcome_after_its_pull_request_is_closed() {
    let world = World::new();
    let hosted = Hosted::create(&world, Gitea::shared());
    let platform = std::fs::read_to_string(world.file("platform.yaml")).unwrap();
    world.write_platform(&platform.replace("{default: {", "{default: {cpu: 64, memory: 64Gi, "));
    let server = world.serve_api();
    hosted.register(&server);
    for index in 0..55 {
        world.repo.python(&format!("f{index}"), "1", "");
    }
    let commit = hosted.push("topic");
    let number = hosted.open_pull(MAINTAINER, "topic");
    hosted.turns(&commit, "success");
    verdicts(&world, &commit);

    hosted.close_pull(number);
    hosted.preview_goes(number);
    wait_until("the preview is forgotten", || {
        server.run(&["status", &world.tenant, "-o", "json"]).json()["targets"].as_array().unwrap().len() == 1
    });
    let page = commit_page(&server, &world, &commit);
    assert!(page.contains("succeeded") && !page.contains("No outcome is recorded"), "{page}");
}

#[test]
fn records_that_are_unreadable_or_lost_are_not_recorded_as_removals() {
    let world = World::new();
    let server = world.serve_api();
    // A commit that has succeeded gets no other verdict, so this one has an invalid function.
    let commit = world.repo.python("a", "1", "").python("b", "1", "").python("c", "1", "timeuot: 5s").commit("Start");
    verdicts(&world, &commit);
    let shard = format!("records.{}.main.0", world.tenant);
    world.cluster.patch(Kind::ConfigMap, &world.home, &shard, &json!({ "data": { "fn.a": "{" } }));
    wait_until("it is noticed", || verdicts(&world, &commit).len() == 2);
    let unreadable = verdicts(&world, &commit).remove(0);
    assert!(unreadable.troubles[0].cause.message.contains("cannot be read"), "{unreadable:?}");
    assert_eq!(removals(&unreadable), [""; 0]);

    world.cluster.delete(Kind::ConfigMap, &world.home, &shard);
    let mended = world.repo.remove("c").commit("Mend");
    wait_until("the records are rebuilt", || verdicts(&world, &mended)[0].is_success());
    assert!(entries_of_kind(&server, &world, "removed").is_empty(), "{:?}", history(&server, &world));
    stop(server);
    assert!(!trailers(&ledger(&world), "Change").contains(&"removal".to_owned()));
}
