//! Commit statuses and webhooks, on a real Gitea and a real API server.

use std::{fs, time::Duration};

use fission_gitops::forge::webhook::MAX_BODY_BYTES;
use futures::StreamExt;
use planner::render::Kind;
use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::hosted::{Hosted, SECRET};
use crate::{
    support::{
        block_on,
        cluster::name,
        eventually,
        gitea::{Gitea, MAINTAINER},
        stand_in_forge::{APP_ID, StandIn, commit, sign},
        wait_until,
    },
    world::World,
};

#[test]
fn through_the_webhook_a_push_turns_green_a_broken_one_red_and_its_fix_green() {
    let world = World::new();
    let hosted = Hosted::create(&world, Gitea::shared());
    let server = hosted.serve_with_webhook();
    hosted.turns(&world.repo.git(&["rev-parse", "HEAD"]), "success");
    fs::write(world.file("hook"), "a-rotated-secret").unwrap();
    hosted.register(&server).says("updated the webhook");
    assert_eq!(hosted.gitea.get(&hosted.path("hooks")).as_array().unwrap().len(), 1);

    world.repo.python("billing", "1", "");
    let status = hosted.turns(&hosted.push("main"), "success");
    assert_eq!(status["description"], "2 applied; no Fission is running to start them");
    assert_eq!(status["context"], format!("fission-gitops/{}", world.tenant));
    assert!(status["target_url"].as_str().unwrap().starts_with("https://gitops.example.com/"));
    assert!(world.routed("billing").is_some());

    world.repo.python("orders", "2", "timeuot: 5s");
    let broken = hosted.push("main");
    let description = hosted.turns(&broken, "failure")["description"].to_string();
    assert!(description.contains("orders/function.yaml:2") && description.contains("timeuot"), "{description}");

    world.repo.python("orders", "2", "timeout: 5s");
    hosted.turns(&hosted.push("main"), "success");
    assert!(hosted.statuses(&broken).iter().all(|status| status["status"] != "success"));
}

/// Git is Gitea's, and the API is the stand-in's.
#[test]
fn with_a_github_app_errors_appear_on_their_lines() {
    let (world, gitea, github) = (World::new(), Gitea::shared(), block_on(StandIn::github_app()));
    gitea.post(MAINTAINER, "orgs", json!({"username": "acme"}));
    gitea.post(MAINTAINER, "orgs/acme/repos", json!({"name": "functions"}));
    world.repo.python("orders", "1", "timeuot: 5s").python("billing", "1", "\n\nscale: many");
    let commit = Hosted { world: &world, gitea }.push_as(MAINTAINER, "acme/functions", "refs/heads/main");
    let app = json!({"id": APP_ID, "privateKeyFile": github.config.app.as_ref().unwrap().private_key_file});
    let api = format!("{}api/v3", github.config.url);
    let forge = json!({"kind": "github", "url": gitea.url, "apiUrl": api, "app": app, "statusName": "staging"});
    let tenant = json!({"repo": format!("{}/acme/functions.git", gitea.url)});
    world.write_platform(&json!({"forges": {"main": forge}, "tenants": {&world.tenant: tenant}}).to_string());
    let _server = world.serve();

    let run = eventually("there is a check run", || github.world().check_runs.first().cloned());
    let annotations = run["output"]["annotations"].as_array().unwrap().iter();
    let places: Vec<_> = annotations.map(|it| json!([it["path"], it["start_line"]])).collect();
    assert_eq!(places, [json!(["billing/function.yaml", 4]), json!(["orders/function.yaml", 2])]);
    assert_eq!(run["head_sha"], commit);
    assert_eq!(github.world().statuses.last().unwrap()["context"], format!("staging/{}", world.tenant));
}

#[test]
fn doctor_tries_the_token_and_a_tenant_can_do_without_statuses() {
    let world = World::new();
    let hosted = Hosted::create(&world, Gitea::shared());
    world.write_platform(&hosted.platform("1h", "{}", "statuses: false"));
    let _server = hosted.serve_with_webhook();
    let (head, number) = (hosted.push("topic"), hosted.open_pull(MAINTAINER, "topic"));
    hosted.comment_says(number, "1 applied");
    assert!(hosted.statuses(&head).is_empty() && hosted.statuses("main").is_empty());

    world.run(&["doctor", "--config", "platform.yaml"]).says("`main` lists the pull requests");
    fs::write(world.file("token"), "revoked").unwrap();
    world.run(&["doctor", "--config", "platform.yaml"]).exits(1).says("401 Unauthorized");
}

#[test]
fn polling_alone_turns_a_push_green_and_sends_only_changes() {
    let world = World::new();
    let hosted = Hosted::create(&world, Gitea::shared());
    hosted.configure("1s", "{}");
    let server = world.serve();
    world.repo.python("orders", "2", "");
    let commit = hosted.push("main");
    hosted.turns(&commit, "success");
    let sent = hosted.statuses(&commit);
    // A kill between sending a status and noting that would rightly send it again.
    let store = world.store();
    wait_until("the queue is empty", || block_on(store.next_notice(&world.tenant.parse().unwrap())).unwrap().is_none());

    drop(server);
    let _server = world.serve();
    let trigger = world.of("orders", Kind::HTTPTrigger).remove(0);
    world.cluster.delete(Kind::HTTPTrigger, &world.namespace, name(&trigger));
    wait_until("the drift is repaired", || world.routed("orders").is_some());
    hosted.turns(&hosted.push("main"), "success");
    assert_eq!(hosted.statuses(&commit), sent, "neither a restart nor a repair says anything new");
}

#[test]
fn an_outage_and_a_kill_remove_no_preview_and_lose_no_status() {
    let (world, mut gitea) = (World::new(), Gitea::start());
    let hosted = Hosted::create(&world, &gitea);
    hosted.configure("1s", "{}");
    hosted.push("topic");
    let number = hosted.open_pull(MAINTAINER, "topic");
    let server = world.serve();
    hosted.comment_says(number, "1 applied");
    let preview = hosted.in_preview(number, Kind::HTTPTrigger);

    // Only the API fails at first, so that commits are deployed whose statuses cannot be sent.
    gitea.call(MAINTAINER, Method::PATCH, &format!("repos/{}", hosted.name()), json!({"private": false}));
    fs::write(world.file("token"), "revoked").unwrap();
    let commits = [("good", ""), ("mixed", "timeuot: 5s")].map(|(name, settings)| {
        world.repo.python(name, "1", "").python("orders", "1", settings);
        let commit = hosted.push("main");
        wait_until("the push is deployed", || world.routed(name).is_some());
        commit
    });
    wait_until("a status has failed", || server.daemon.log().contains("a status or comment is delayed"));
    assert!(commits.iter().all(|commit| hosted.statuses(commit).is_empty()));

    gitea.stop();
    fs::write(world.file("token"), &gitea.token).unwrap();
    drop(server);
    fs::remove_file(world.file("serve.log")).unwrap();
    let server = world.serve();
    let has_tried = |log: String| log.contains("leading") && log.contains("cannot list the pull requests");
    wait_until("the new server has found the forge down", || has_tried(server.daemon.log()));
    std::thread::sleep(Duration::from_secs(2));
    gitea.resume();

    let hosted = Hosted { world: &world, gitea: &gitea };
    hosted.turns(&commits[0], "success");
    hosted.turns(&commits[1], "failure");
    hosted.comment_says(number, "Stops at");
    assert_eq!(hosted.in_preview(number, Kind::HTTPTrigger), preview, "the very same objects, never recreated");
}

#[test]
fn a_commit_that_is_overtaken_has_its_status_closed_even_across_a_kill() {
    let world = World::new();
    let hosted = Hosted::create(&world, Gitea::shared());
    hosted.configure("1s", "{}");
    world.sync().exits(0);
    // A route that is stuck in its deletion keeps every later commit waiting.
    let trigger = world.of("orders", Kind::HTTPTrigger).remove(0);
    let finalizer = json!({"metadata": {"finalizers": ["example.com/stuck"]}});
    world.cluster.patch(Kind::HTTPTrigger, &world.namespace, name(&trigger), &finalizer);
    world.cluster.delete(Kind::HTTPTrigger, &world.namespace, name(&trigger));
    world.repo.python("orders", "2", "");
    let (stuck, server) = (hosted.push("main"), world.serve());
    hosted.turns(&stuck, "pending");

    drop(server);
    let (next, _server) = (hosted.push("main"), world.serve());
    assert_eq!(hosted.turns(&stuck, "error")["description"], format!("Superseded by {}", &next[..7]));
}

#[test]
fn bad_deliveries_are_refused_and_a_burst_causes_a_handful_of_fetches() {
    let world = World::new();
    let hosted = Hosted::create(&world, Gitea::shared());
    let server = world.serve();
    hosted.turns(&world.repo.git(&["rev-parse", "HEAD"]), "success");
    let fetches = || hosted.gitea.log().matches(&format!("/{}.git/info/refs 200", hosted.name())).count();
    let client = block_on(async { reqwest::Client::new() });
    let deliver = async |forge: &str, secret: &str, number: u32| {
        let push =
            json!({"ref": "refs/heads/main", "after": commit(number), "repository": {"full_name": hosted.name()}});
        let request = client.post(format!("{}/hooks/{forge}", server.url)).header("x-gitea-event", "push");
        let signed = request.header("x-gitea-signature", sign(secret, push.to_string().as_bytes()));
        signed.body(push.to_string()).send().await.unwrap().status().as_u16()
    };

    let before = fetches();
    assert_eq!(block_on(deliver("main", "wrong", 1)), 401);
    assert_eq!(block_on(deliver("other", SECRET, 1)), 404);
    let too_long = MAX_BODY_BYTES + 1;
    let declared = format!("content-length: {too_long}\r\n\r\n");
    let chunked = format!("transfer-encoding: chunked\r\n\r\n{too_long:x}\r\n{}", " ".repeat(too_long));
    for rest in [declared, chunked] {
        assert_eq!(block_on(post_raw(&server.url, &rest)), "HTTP/1.1 413");
    }
    assert_eq!(fetches(), before);

    world.repo.python("orders", "2", "");
    let (pushed, before, started) = (hosted.push("main"), fetches(), std::time::Instant::now());
    let burst = futures::stream::iter(1..=1000).map(|number| deliver("main", SECRET, number)).buffer_unordered(32);
    assert_eq!(block_on(burst.collect::<Vec<_>>()), [202; 1000]);
    let took = started.elapsed();
    hosted.turns(&pushed, "success");
    // The last delivery's fetch comes at most as long after the burst as the burst took.
    std::thread::sleep(took + Duration::from_millis(500));
    let caused = fetches() - before;
    eprintln!("1000 deliveries in {took:?} caused {caused} fetches");
    // The count grows with the logarithm of the burst's length, which a busy machine stretches.
    assert!((1..=16).contains(&caused), "{caused} fetches");
}

/// The start of the answer to a request that is never finished.
async fn post_raw(url: &str, rest: &str) -> String {
    let mut stream = tokio::net::TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
    stream.write_all(format!("POST /hooks/main HTTP/1.1\r\nhost: test\r\n{rest}").as_bytes()).await.unwrap();
    let mut start = [0; 12];
    stream.read_exact(&mut start).await.unwrap();
    String::from_utf8_lossy(&start).into_owned()
}
