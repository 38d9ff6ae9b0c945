//! An admin's change to the platform file: what `diff` says of it, and that one which would do harm is held.

use planner::render::Kind;
use serde_json::json;

use crate::{
    lab::Lab,
    support::{eventually, wait_until},
    world::World,
};

const DIFF: &[&str] = &["diff", "--config", "platform.yaml"];

#[test]
fn diff_says_what_would_be_rebuilt_restarted_or_revoked_and_fails_only_for_harm() {
    let world = World::new();
    let (queues, allow) = (
        "plans: {default: {queues: [{type: kafka, topics: [orders]}]}}",
        "allow: [{namespace: db, port: 5432}, {cidr: 10.8.0.0/24}]",
    );
    world.configure(queues, allow);
    world.repo.python("plain", "1", "").python("reader", "1", "queues: [{type: kafka, topic: orders}]");
    world.repo.python("built", "1", "").write("built/requirements.txt", "");
    world.push().exits(0);
    let impact = |top: &str, tenant: &str, code| {
        world.configure(top, tenant);
        world.run(&[DIFF, &["-o", "json"]].concat()).exits(code).json()["impact"][&world.tenant].take()
    };

    assert!(impact(queues, allow, 0).is_null());
    let image = impact(&format!("{queues}\nruntimes: {{python: {{image: 'python:2'}}}}"), allow, 0);
    assert_eq!([&image["rebuilt"], &image["restarted"]], [&json!([]), &json!(["built", "plain", "reader"])]);
    let builder = impact(&format!("{queues}\nruntimes: {{python: {{builder: 'builder:2'}}}}"), allow, 0);
    assert_eq!([&builder["rebuilt"], &builder["restarted"]], [&json!(["built"]); 2]);
    assert_eq!(impact("", allow, 1)["revoked"], json!(["the queue `orders`"]));
    assert!(impact(queues, "allow: [{namespace: db}, {cidr: 10.8.0.0/16}]", 0).is_null());
    assert!(impact(queues, "allow: [{namespace: db}, {cidr: 10.8.0.0/25}]", 1).is_object());
    assert!(impact(&format!("{queues}\nnetwork: {{private: [203.0.113.0/24]}}"), allow, 1).is_object());
    let moved = impact(queues, &format!("{allow}, prefix: /{}-moved", world.tenant), 1);
    assert_eq!(moved["revoked"][0], format!("the URL /{}/built", world.tenant));
    impact(queues, "", 1);
    world.run(DIFF).says(&format!("! {} revoked: network access", world.tenant));
}

#[test]
fn a_plan_that_is_cut_below_what_is_used_waits_for_an_admin_and_is_then_shown() {
    let lab = Lab::new();
    lab.repo.python("a", "1", "scale: {min: 2}\nresources: {memory: 400Mi}");
    lab.push().exits(0);
    let quota = || lab.list(Kind::ResourceQuota).remove(0)["spec"]["hard"]["requests.memory"].take();
    let (before, limits) = (quota(), lab.list(Kind::LimitRange));
    lab.configure("plans: {default: {memory: 256Mi}}", "");
    wait_until("diff sees the harm", || lab.run(DIFF).stdout.contains("over quota: the namespace uses"));
    lab.run(DIFF).exits(1).says("of memory, and its quota would be 512Mi");

    let server = lab.serve_api();
    let status = || server.run(&["status", &lab.tenant]);
    let hold =
        eventually("the cut is held", || status().stderr.contains("would be 512Mi").then(|| server.hold(&lab.tenant)));
    assert_eq!((quota(), lab.list(Kind::LimitRange), lab.answer("/a")), (before, limits, "1".to_owned()));
    for answer in ["1", "2"] {
        lab.repo.python("b", answer, "").commit("A held cut stops no deploy");
        server.function(&lab, "b", |it| it["state"] == "live" && lab.answer("/b") == answer);
    }
    server.run(&["rollback", &format!("{}/b", lab.tenant), "--reason", "Nor a rollback"]).exits(0);
    wait_until("the first release answers", || lab.answer("/b") == "1");

    let approve = ["approve", &lab.tenant, "--hold", &hold, "--reason", "They were told"];
    server.run_as(&server.token(&lab.tenant).1, &approve).says("only an admin can approve");
    server.run(&approve).exits(0);
    wait_until("the excess is shown", || status().stderr.contains("and its quota is 512Mi"));
    assert_eq!(quota(), "512Mi");
    lab.configure("", "");
    wait_until("the tenant is well again", || status().code == 0);
}
