//! The ledger, read with nothing but `git`.

use std::{collections::BTreeSet, fs, process::Command, time::Duration};

use jiff::Timestamp;
use planner::render::Kind;
use serde_json::{Value, json};

use crate::{
    forge::hosted::Hosted,
    support::{
        cluster::name,
        gitea::{BOT, Gitea, MAINTAINER},
        repo::Repo,
        wait_until,
    },
    usage::is_expired,
    world::{Run, World},
};

/// The commands of `docs/audit.md`.
fn questions() -> Vec<&'static str> {
    include_str!("../../docs/audit.md").split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

fn ask(ledger: &Repo, world: &World<'_>, question: &str, at: Timestamp, commit: &str) -> Run {
    let mut shell = Command::new("sh");
    shell.current_dir(&ledger.path).arg("-c").arg(question.replace("acme", &world.tenant));
    Run::of(shell.env("AT", at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()).env("COMMIT", commit))
}

/// A time after all that has happened, and in an earlier second than all that will.
fn moment() -> Timestamp {
    let now = Timestamp::now();
    std::thread::sleep(Duration::from_millis(1001 - now.subsec_millisecond() as u64));
    now
}

pub fn trailers(ledger: &Repo, key: &str) -> Vec<String> {
    let values = ledger.git(&["log", "--all", "--reverse", &format!("--format=%(trailers:key={key},valueonly)")]);
    values.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

#[track_caller]
pub fn assert_sound(ledger: &Repo) {
    ledger.git(&["fsck", "--strict"]);
    let events = trailers(ledger, "Event");
    assert_eq!(events.iter().collect::<BTreeSet<_>>().len(), events.len(), "an event was written twice");
}

fn bare(world: &World<'_>, folder: &str) -> Repo {
    world.repo.git(&["init", "--quiet", "--bare", "--initial-branch=main", world.file(folder).to_str().unwrap()]);
    Repo { path: world.file(folder) }
}

#[test]
fn a_day_can_be_told_from_git_alone() {
    let world = World::new();
    let (remote, local, tenant) = (bare(&world, "remote"), Repo { path: world.file("state/ledger") }, &world.tenant);
    let settings = "poll: 1h\nledger: {repo: remote}\nreaper: {schedule: '@every 1s', idle: deploy}";
    world.configure(settings, "");
    let commit_as = |author: &str| {
        world.repo.git(&["add", "--all"]);
        world.repo.git(&[
            "commit",
            "--quiet",
            "--message=Change",
            &format!("--author={author} <{author}@example.com>"),
        ]);
        world.repo.git(&["rev-parse", "HEAD"])
    };
    let is_told = |change: &str, times| trailers(&remote, "Change").iter().filter(|it| *it == change).count() >= times;
    let orders = format!("{tenant}/orders");

    world.repo.python("orders", "1", "env: {PASSWORD: hunter2}").python("other", "1", "");
    let (first, server) = (commit_as("first-dev"), world.serve_api());
    server.settled(tenant, &first);
    let (morning, first_release) = (moment(), world.routed("orders").unwrap());

    world.repo.python("orders", "2", "");
    let second = commit_as("second-dev");
    server.settled(tenant, &second);
    let (noon, second_release) = (moment(), world.routed("orders").unwrap());

    // The name of the next release is taken, so that it fails.
    let rendered = |kind: &str| {
        let objects = world.run(&["render", "repo", "--tenant", tenant, "-o", "json"]).exits(0).json();
        let mut objects = objects["items"].as_array().unwrap().iter();
        objects.find(|it| it["kind"] == kind && name(it).starts_with("orders-")).unwrap().clone()
    };
    world.repo.python("orders", "3", "");
    let mut squatter = rendered("Function");
    squatter["metadata"] =
        json!({ "name": name(&squatter), "labels": { "fission-gitops.io/installation": "another" } });
    world.cluster.create(&crate::support::cluster::path(Kind::Function, &world.namespace, ""), &squatter);
    let failed = commit_as("third-dev");
    wait_until("the failure is told", || is_told("failure", 1));

    world.cluster.patch(Kind::Function, &world.namespace, &second_release, &json!({ "spec": { "retainPods": 7 } }));
    wait_until("the drift is told", || is_told("drift", 1));
    let afternoon = moment();
    server.run(&["rollback", &orders, "--reason", "orders are wrong"]).exits(0);
    wait_until("the rollback is told", || is_told("rollback", 1));
    let evening = moment();

    // The server dies with a commit's objects written and the branch locked, but not yet moved.
    world.repo.git(&["reset", "--quiet", "--hard", &first]);
    world.repo.python("orders", "4", "ttl: 3s");
    let (objects, tip) = (|| local.git(&["count-objects"]), local.git(&["rev-parse", "main"]));
    let before = objects();
    // The server clears a lock file when it retries, but not a folder, so the kill cannot come too late.
    let lock = local.path.join("refs/heads/main.lock");
    fs::create_dir(&lock).unwrap();
    let rewritten = commit_as("fourth-dev");
    server.settled(tenant, &rewritten);
    wait_until("the write has begun", || objects() != before);
    drop(server);
    assert_eq!(local.git(&["rev-parse", "main"]), tip, "the branch has moved");
    fs::remove_dir(&lock).and_then(|()| fs::write(&lock, "")).unwrap();
    let (night, last_release) = (moment(), world.routed("orders").unwrap());

    world.configure(&format!("{settings}\nplans: {{small: {{cpu: 1}}}}"), "plan: small");
    let server = world.serve_api();
    server.function(&world, "orders", is_expired);
    wait_until("the expiry is told", || is_told("expiry", 1));
    let midnight = moment();

    let served = |at| ask(&remote, &world, questions()[0], at, "");
    for (at, release, commit, by) in [
        (morning, &first_release, &first, "first-dev"),
        (noon, &second_release, &second, "second-dev"),
        (afternoon, &second_release, &second, "second-dev"),
        (evening, &first_release, &first, "admin"),
        (night, &last_release, &rewritten, "fourth-dev"),
    ] {
        let file: Value = serde_yaml::from_str(&served(at).exits(0).stdout).unwrap();
        let serving = &file["serving"];
        assert_eq!([&serving["release"], &serving["commit"]], [release.as_str(), commit.as_str()], "{file}");
        assert!(serving["actor"].as_str().or(serving["author"].as_str()).unwrap().starts_with(by), "{file}");
        server.run(&["history", &orders, "--at", &at.to_string()]).exits(0).says(release).says(&commit[..7]).says(by);
    }
    assert_eq!(served(midnight).stdout, "");
    server.run(&["history", tenant, "--at", "2020-01-01 12:00"]).exits(2).says("as early as 2020-01-01T12:00:00Z");

    let answers = [
        "release:",
        "expiry",
        "first-dev",
        "failure",
        "orders are wrong",
        "spec.retainPods",
        &failed,
        "plan: default",
        "deploy",
    ];
    assert_eq!(questions().len(), answers.len());
    for (question, answer) in questions().into_iter().zip(answers) {
        let question = question.replace("functions/orders", "functions/other");
        ask(&remote, &world, &question, noon, &failed).exits(0).says(answer);
    }
    let mut changes = trailers(&remote, "Change");
    changes.retain(|change| !["guardrails", "plan", "failure"].contains(&change.as_str()));
    assert_eq!(changes, ["deploy", "deploy", "drift", "pin", "rollback", "force-push", "deploy", "expiry"]);
    assert_eq!(trailers(&remote, "Field-Manager"), ["an-admin"]);
    assert_eq!(trailers(&remote, "Platform-Revision").len(), trailers(&remote, "Change").len());
    assert!(remote.git(&["show", &format!("main:{tenant}/guardrails.yaml")]).contains("plan: small"));
    assert!(!remote.git(&["log", "-p"]).contains("hunter2"));
    assert_sound(&remote);
}

#[test]
fn it_catches_up_after_an_outage_and_continues_from_the_remote_when_all_else_is_lost() {
    let world = World::new();
    let remote = bare(&world, "remote");
    world.configure("ledger: {repo: remote}", "");
    let deploy = |answer: &str| (world.repo.python("a", answer, "").commit("Change"), world.sync().exits(0));
    let mut commits = vec![deploy("1").0];

    fs::rename(&remote.path, world.file("away")).unwrap();
    let (commit, run) = deploy("2");
    run.says("the ledger is behind");
    fs::remove_dir_all(world.file("state/ledger")).unwrap();
    commits.extend([commit, deploy("3").0]);
    fs::rename(world.file("away"), &remote.path).unwrap();
    world.sync().exits(0);
    assert_eq!(trailers(&remote, "Source-Commit"), commits);

    fs::remove_dir_all(world.file("state")).unwrap();
    commits.push(deploy("4").0);
    assert_eq!(trailers(&remote, "Source-Commit"), commits);
    assert_eq!(trailers(&remote, "Change").iter().filter(|change| *change == "plan").count(), 1);
    assert_sound(&remote);
}

#[test]
fn on_a_forge_it_is_pushed_with_the_token_and_names_the_pusher_and_previews() {
    let (world, gitea) = (World::new(), Gitea::shared());
    let (hosted, name) = (Hosted::create(&world, gitea), format!("{}-ledger", world.tenant));
    gitea.post(
        MAINTAINER,
        "user/repos",
        json!({ "name": name, "private": true, "auto_init": true, "readme": "Default", "default_branch": "main" }),
    );
    let grant = format!("repos/{MAINTAINER}/{name}/collaborators/{BOT}");
    gitea.call(MAINTAINER, reqwest::Method::PUT, &grant, json!({ "permission": "write" }));
    let platform = fs::read_to_string(world.file("platform.yaml")).unwrap();
    world.write_platform(&format!("ledger: {{repo: '{}/{MAINTAINER}/{name}.git'}}\n{platform}", gitea.url));
    let _server = hosted.serve_with_webhook();
    world.repo.python("orders", "2", "");
    let commit = hosted.push("main");
    hosted.turns(&commit, "success");
    hosted.push("topic");
    let number = hosted.open_pull(MAINTAINER, "topic");

    let (clone, url) = (bare(&world, "clone"), gitea.remote(MAINTAINER, &format!("{MAINTAINER}/{name}")));
    wait_until("the preview is told", || {
        clone.git(&["fetch", "--quiet", &url, "main:main"]);
        clone.git(&["ls-tree", "-r", "--name-only", "main"]).contains(&format!("/pr-{number}/orders.yaml"))
    });
    let told = clone.git(&[
        "log",
        "--grep",
        &format!("^Source-Commit: {commit}"),
        "--format=%an%n%(trailers:key=Pusher,key=Source-Author)",
    ]);
    assert_eq!(told, format!("{MAINTAINER}\nSource-Author: tenant-dev <dev@example.com>\nPusher: {MAINTAINER}"));
}
