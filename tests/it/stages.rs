//! Stages that follow tags, and what holds production back: a required stage, and deploy windows.

use jiff::{Timestamp, ToSpan, tz::TimeZone};
use planner::render::Kind;

use crate::{support::wait_until, world::World};

#[test]
fn a_stage_follows_the_highest_tag_and_production_waits_for_its_code() {
    let world = World::new();
    let (tenant, repo) = (&world.tenant, &world.repo);
    world.configure("", "stages: {beta: {tag: 'v*'}}, requireStage: beta");
    let commit_of = |run: &crate::world::Run| run.json()["tenants"][1]["commit"]["id"].clone();
    let sync = |code| world.run(&["sync", "--config", "platform.yaml", "-o", "json"]).exits(code);
    let first = repo.python("a", "1", "").commit("First");
    sync(1).says("has no tag of a commit that matches `v*`").says("this code has not been live in beta");
    assert_eq!(world.routed("a"), None);

    repo.git(&["tag", "--annotate", "--message", "Release", "v1.10.0"]);
    assert_eq!(commit_of(&sync(0)), *first);
    let tested = world.routed("a").unwrap();

    // Settings are not code.
    repo.python("a", "1", "timeout: 5s").commit("Shorten");
    sync(0);
    let shortened = world.routed("a").filter(|release| *release != tested).unwrap();

    // A function is not removed while the code that replaces it is held.
    repo.python("old", "1", "").commit("Add");
    repo.git(&["tag", "v1.11.0"]);
    let first = commit_of(&sync(0));
    repo.python("a", "2", "timeout: 5s").remove("old").commit("Second");
    repo.git(&["tag", "v1.9.1"]);
    assert_eq!(commit_of(&sync(1).says("has not been live in beta")), first);
    assert_eq!((world.routed("a"), world.routed("old").is_some()), (Some(shortened.clone()), true));

    let server = world.serve_api();
    server.turns(tenant, &repo.git(&["rev-parse", "HEAD"]), "failure");
    let approve = ["approve", tenant, "--hold", &server.hold(tenant), "-r", "urgent"];
    server.run_as(&server.token(tenant).1, &approve).says("only an admin can approve this");
    server.run(&approve).exits(0);
    wait_until("it is deployed", || world.routed("a") != Some(shortened.clone()));
    server.run(&["status", tenant, "--stage", "beta"]).says("key for secrets/beta/").says("/a (beta)");
    server.run(&["status", tenant, "--stage", "bta"]).says("has no stage `bta`");
}

#[test]
fn outside_its_windows_a_commit_waits_but_a_rollback_and_an_approved_fix_do_not() {
    let world = World::new();
    let (tenant, repo) = (&world.tenant, &world.repo);
    let open_from = |hours: i64| {
        let at = |hours: i64| TimeZone::UTC.to_datetime(Timestamp::now() + hours.hours()).strftime("%H:%M").to_string();
        let windows = format!("{{timeZone: UTC, hours: ['Mon-Sun {}-{}']}}", at(hours), at(hours + 2));
        world.configure(&format!("plans: {{default: {{windows: {windows}}}}}"), "stages: {test: {branch: main}}");
    };
    open_from(-1);
    let server = world.serve_api();
    repo.python("b", "1", "");
    let releases = ["1", "2"].map(|answer| {
        server.turns(tenant, &repo.python("a", answer, "").commit("Change"), "success");
        world.routed("a")
    });

    open_from(3);
    drop(server);
    let server = world.serve_api();
    let held = server.turns(tenant, &repo.python("a", "3", "").remove("b").commit("Late"), "failure");
    assert!(held["holds"][0]["cause"]["message"].as_str().unwrap().starts_with("outside the deploy windows"), "{held}");
    assert_eq!((world.routed("a"), world.routed("b").is_some()), (releases[1].clone(), true));
    wait_until("the stage has it", || {
        world.cluster.list(Kind::HTTPTrigger, &format!("{}-test", world.namespace)).len() == 1
    });

    let token = server.token(tenant).1;
    server.run_as(&token, &["rollback", &format!("{tenant}/a"), "-r", "broken"]).exits(0);
    wait_until("it has gone back", || world.routed("a") == releases[0]);

    let fix = repo.python("a", "4", "").commit("Mend");
    server.turns(tenant, &fix, "failure");
    assert_eq!(world.routed("a"), releases[0]);
    server.run_as(&token, &["approve", tenant, "--hold", &server.hold(tenant), "-r", "the fix"]).exits(0);
    server.turns(tenant, &fix, "success");
    assert!(!releases.contains(&world.routed("a")));

    let next = repo.python("a", "5", "").commit("Next");
    server.turns(tenant, &next, "failure");
    open_from(-1);
    server.turns(tenant, &next, "success");
}

#[test]
fn check_reads_every_stage() {
    let world = World::new();
    world.repo.python("a", "1", "configs: [flags]\nstages: {test: {timeout: 2h}}");
    world.repo.write("configs/flags.yaml", "a: b").write("configs/staging/flags.yaml", "a: [b]");
    let checked = world.run(&["check", "repo"]).exits(1).says("in test: a call may take up to 1h");
    checked.says("in staging: ").says("configs/staging/flags.yaml:1").says("2 errors; 0 functions can ship");
}
