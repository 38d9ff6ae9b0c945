//! Logs, retries and rollbacks, with real builds and real pods.

use std::{fs, os::unix::fs::PermissionsExt};

use planner::render::Kind;
use serde_json::json;

use crate::{
    client::ADMIN_TOKEN,
    lab::Lab,
    support::{browser::Browser, process::Daemon, wait_until},
    world::binary,
};

const PASSWORD: &str = "correct-horse-battery";

#[test]
fn logs_retry_and_rollback_work_with_real_builds() {
    let lab = Lab::new();
    let (tenant, function, server) = (&*lab.tenant, format!("{}/made", lab.tenant), lab.serve_api());
    let push = |answer: &str, build: &str| {
        lab.repo.python("made", "", "build: ./build.sh");
        lab.repo.write(
            "made/main.py",
            format!("def main():\n    print('call {answer} {PASSWORD}')\n    return '{answer}'\n"),
        );
        lab.repo.write("made/build.sh", format!("#!/bin/sh\ncp -r \"$SRC_PKG\" \"$DEPLOY_PKG\"\n{build}\n"));
        fs::set_permissions(lab.repo.path.join("made/build.sh"), PermissionsExt::from_mode(0o755)).unwrap();
        let commit = lab.repo.commit("Change");
        server.settled(tenant, &commit);
        commit
    };
    push("one", "echo all is well");
    let secret = json!({ "metadata": { "name": "db" }, "stringData": { "password": PASSWORD } });
    lab.cluster.create(&format!("/api/v1/namespaces/{}/secrets", lab.namespace), &secret);
    assert_eq!(lab.answer("/made"), "one");
    server.run(&["logs", &function, "--build"]).exits(0).says("all is well");
    wait_until("the call is in the log", || server.run(&["logs", &function]).stdout.contains("call one <hidden>"));

    let mut follow = binary();
    follow.args(["logs", tenant, "--follow", "--server", &server.url]).env("FISSION_GITOPS_TOKEN", ADMIN_TOKEN);
    let follow = Daemon::start(&mut follow, &lab.file("follow.log"));
    wait_until("it has caught up", || follow.log().contains("call one"));
    push("two", "");
    wait_until("the new release answers", || lab.answer("/made") == "two");
    wait_until("the log follows to the new release", || follow.log().contains("made call two <hidden>"));
    assert_eq!(follow.log().matches("call two").count(), 1);

    let broken = push("three", "echo '<img src=log> went wrong'; exit 1");
    server.run(&["logs", &function]).exits(0).says("<img src=log> went wrong");
    let browser = Browser::start();
    browser.open(&format!("{}/tenants/{tenant}/commits/{broken}", server.url));
    browser.submit("[name=token]", ADMIN_TOKEN);
    browser.shows(".log", "<img src=log> went wrong");
    assert_eq!(browser.script("return document.querySelector('main img')"), json!(null));

    let failures = || server.run(&["history", &function]).stdout.matches("failed: ").count();
    assert_eq!(failures(), 1);
    server.run(&["retry", &function, "--reason", "it may have been a hiccup"]).exits(0);
    wait_until("it has been built again", || failures() == 2);

    let packages = || lab.list(Kind::Package).iter().map(|it| it["metadata"]["uid"].to_string()).collect::<Vec<_>>();
    let before = packages();
    fs::rename(&lab.repo.path, lab.file("away")).unwrap();
    let started = std::time::Instant::now();
    server.run(&["rollback", &function, "--reason", "two is wrong too"]).exits(0);
    wait_until("the first release answers again", || lab.answer("/made") == "one");
    eprintln!("rolled back in {:.1?}", started.elapsed());
    assert!(packages().iter().all(|uid| before.contains(uid)), "nothing was built");
}
