//! Expiry on a real API server, with stand-ins for the routers.

use std::{thread::sleep, time::Duration};

use planner::render::Kind;

use super::{BRISK, delete_database, is_counted, is_expired, is_warned, router::Router};
use crate::{
    client::ADMIN_TOKEN,
    forge::hosted::Hosted,
    support::{
        gitea::{Gitea, MAINTAINER},
        http::{self, Identity},
        wait_until,
    },
    world::{Server, World},
};

fn dashboard(server: &Server, path: &str) -> String {
    let admin = Identity::sign_in(&server.url, ADMIN_TOKEN);
    http::send(admin.request(&http::client(), reqwest::Method::GET, &format!("{}{path}", server.url))).body
}

#[test]
fn one_unreadable_router_stops_the_clock_and_then_only_the_uncalled_function_expires() {
    let world = World::new();
    world.configure(&format!("{BRISK}\n{}\nplans: {{default: {{ttl: 3s}}}}", Router::setting(&world)), "");
    world.repo.python("busy", "1", "").python("idle", "1", "").python("yearly", "1", "schedule: '@yearly'");
    world.push().exits(0);
    let (one, two) = (Router::start(&world, "one"), Router::start(&world, "two"));
    two.process.lock().is_broken = true;
    let server = world.serve_as_pod();
    two.await_reading();
    sleep(Duration::from_secs(5));
    let status = server.run(&["status", &world.tenant]).exits(0).says("the idle clocks are stopped");
    assert!(!status.stdout.contains("expired") && world.routed("idle").is_some(), "{}", status.stdout);

    two.process.lock().is_broken = false;
    let busy = world.routed("busy").unwrap();
    wait_until("the idle function is gone", || {
        one.call(&busy, 200, 1);
        world.of("idle", Kind::Function).is_empty()
    });
    assert!(is_counted(&server.function(&world, "busy", |it| it["state"] == "applied")));
    assert!(server.function(&world, "yearly", |it| it["state"] == "applied")["expiry"].is_null());
}

#[test]
fn a_tombstone_lasts_until_a_revival_or_a_change() {
    let world = World::new();
    let configure = |ttl: &str| {
        world.configure(
            &format!("reaper: {{schedule: '@every 1s', idle: deploy}}\nplans: {{default: {{ttl: {ttl}}}}}"),
            "",
        )
    };
    configure("2s");
    world.repo.python("a", "1", "").python("b", "1", "").python("dated", "1", "expires: 2020-01-01");
    world.repo.python("kept", "1", "ttl: 30d\nenv: {OWN: environment}");
    world.push().exits(0);
    let diff = || world.run(&["diff", "--config", "platform.yaml"]).exits(0);
    diff().says(&format!("! {}/kept expires from 2", world.tenant)).says("after 30d with no change");
    let packages = || world.list(Kind::Package).into_iter().map(|it| it["metadata"]["uid"].clone()).collect::<Vec<_>>();
    let (built, server) = (packages(), world.serve_api());
    wait_until("only one function is left", || world.list(Kind::Environment).len() == 1);
    assert_eq!([Kind::HTTPTrigger, Kind::Function].map(|kind| world.list(kind).len()), [1, 1]);

    drop(server);
    delete_database(&world);
    configure("1h");
    world.repo.write("README.md", "Unrelated.");
    world.push().exits(0).says("expired");
    assert_eq!(world.list(Kind::Function).len(), 1);

    let server = world.serve_api();
    server.function(&world, "a", is_expired);
    assert!(dashboard(&server, &format!("/tenants/{}/functions/a", world.tenant)).contains("/steps/revive"));
    let revive = |name: &str| server.run(&["revive", &format!("{}/{name}", world.tenant), "--reason", "still needed"]);
    revive("kept").exits(1).says("has not expired");
    revive("dated").exits(1).says("`expires`");
    revive("a").exits(0);
    server.function(&world, "a", |it| it["state"] == "applied");
    assert_eq!((packages(), world.routed("b")), (built, None));
    server.settled(&world.tenant, &world.repo.python("b", "2", "").commit("Change"));
    assert!(world.routed("b").is_some());
}

#[test]
fn the_forge_shows_the_warning_and_how_often_a_function_that_would_be_removed_was_called() {
    let world = World::new();
    let hosted = Hosted::create(&world, Gitea::shared());
    let platform = std::fs::read_to_string(world.file("platform.yaml")).unwrap();
    world.write_platform(&format!("scrape: 200ms\n{}\n{platform}", Router::setting(&world)));
    let (router, server) = (Router::start(&world, "one"), world.serve_as_pod());
    hosted.register(&server);
    let soon = (jiff::Timestamp::now() + Duration::from_hours(72)).strftime("%Y-%m-%d").to_string();
    world.repo.python("campaign", "1", &format!("expires: {soon}"));
    let commit = hosted.push("main");
    server.function(&world, "campaign", is_warned);
    let warning = format!("Warning: campaign expires {soon} 03:00 UTC");
    wait_until("the status warns", || hosted.turns(&commit, "success")["description"].to_string().contains(&warning));
    server.run(&["status", &world.tenant]).exits(0).says(&format!("warning: {}/campaign expires {soon}", world.tenant));

    router.call(&world.routed("orders").unwrap(), 200, 1234);
    router.await_reading();
    let page = dashboard(&server, &format!("/tenants/{}", world.tenant));
    assert!(
        page.contains(": 1234 calls, 0 errors (0 5xx)</title>") && page.contains(&format!("expires {soon}")),
        "{page}"
    );
    world.repo.remove("orders");
    hosted.push("topic");
    hosted.comment_says(hosted.open_pull(MAINTAINER, "topic"), "**at least 1200 calls** counted in the last 30 days");
}
