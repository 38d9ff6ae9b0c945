//! What an earlier release stored opens whole. `tests/fixtures/0.1.0` says what that is.

use std::{collections::BTreeMap, fs, path::PathBuf};

use planner::render::Kind;
use serde_json::Value;

use crate::{
    lab::Lab,
    support::{cluster::path, repo::Repo, wait_until},
};

const TENANT: &str = "upgraded";

fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures/0.1.0", name].iter().collect()
}

/// Puts the repo, the state directory and the cluster's objects in place.
fn restore(lab: &Lab) {
    let bundle = |name: &str| fixture(name).to_str().unwrap().to_owned();
    lab.repo.git(&["pull", "--quiet", &bundle("tenant.bundle"), "main"]);
    lab.repo.git(&["clone", "--quiet", "--bare", "--branch=main", &bundle("ledger.bundle"), "../state/ledger"]);
    fs::copy(fixture("fission-gitops.db"), lab.file("state/fission-gitops.db")).unwrap();
    for line in fs::read_to_string(fixture("objects.jsonl")).unwrap().lines() {
        let object: Value = serde_json::from_str(line).unwrap();
        let kind = serde_json::from_value(object["kind"].clone()).unwrap();
        lab.cluster.create(&path(kind, object["metadata"]["namespace"].as_str().unwrap_or_default(), ""), &object);
    }
}

/// By name.
fn uids(lab: &Lab, kind: Kind) -> BTreeMap<String, Value> {
    let objects = lab.list(kind).into_iter();
    objects.map(|it| (it["metadata"]["name"].as_str().unwrap().to_owned(), it["metadata"]["uid"].clone())).collect()
}

#[test]
fn the_records_database_and_ledger_of_the_first_release_open_and_nothing_is_built_again() {
    let lab = Lab::named(TENANT, "fission-gitops-upgrade");
    restore(&lab);
    let ledger = Repo { path: lab.file("state/ledger") };
    let (old_ledger, packages) = (ledger.git(&["rev-parse", "main"]), uids(&lab, Kind::Package));
    let unchanged = ["plain", "built", "pinned", "paused", "broken"];
    let (routes, functions) = (unchanged.map(|name| lab.routed(name)), uids(&lab, Kind::Function));

    let server = lab.serve_api();
    let status = server.settled(TENANT, &lab.repo.git(&["rev-parse", "HEAD"]));
    let states = status["functions"].as_array().unwrap().iter().map(|it| format!("{} {}", it["name"], it["state"]));
    assert_eq!(
        states.collect::<Vec<_>>().join(", ").replace('"', ""),
        "broken failed, built live, paused held, pinned live, plain live, reader live"
    );
    assert_eq!(
        unchanged.map(|name| lab.answer(&format!("/{name}"))),
        ["plain 2", "built 2", "pinned 1", "paused 1", "broken 1"]
    );
    assert_eq!(lab.answer("/reader"), "first-word slow");
    assert_eq!((unchanged.map(|name| lab.routed(name)), uids(&lab, Kind::Package)), (routes.clone(), packages.clone()));
    let now = uids(&lab, Kind::Function);
    assert!(routes.iter().flatten().all(|release| now[release] == functions[release]));

    let token = fs::read_to_string(fixture("token.txt")).unwrap();
    let history = server.run_as(token.trim(), &["history", TENANT, "-n", "200", "-o", "json"]).exits(0).json();
    let then: Vec<Value> = serde_json::from_slice(&fs::read(fixture("history.json")).unwrap()).unwrap();
    let gist = |entry: &Value| {
        ["seq", "at", "kind", "function", "commit", "release", "cause", "by"].map(|key| entry[key].clone())
    };
    let (since, before) = history.as_array().unwrap().split_at(history.as_array().unwrap().len() - then.len());
    assert_eq!(before.iter().map(gist).collect::<Vec<_>>(), then.iter().map(gist).collect::<Vec<_>>());
    let touched: Vec<_> =
        since.iter().filter(|entry| entry["function"].is_string() && entry["function"] != "reader").collect();
    assert!(touched.is_empty(), "{touched:?}");
    let at = then.iter().find(|entry| entry["kind"] == "manual").unwrap()["at"].as_str().unwrap();
    server.run(&["history", TENANT, "--at", at]).exits(0).says(routes[0].as_ref().unwrap());

    for name in ["plain", "built"] {
        server.run(&["rollback", &format!("{TENANT}/{name}"), "--reason", "2 is wrong"]).exits(0);
        assert_eq!(lab.answer(&format!("/{name}")), format!("{name} 1"));
    }
    assert_eq!(uids(&lab, Kind::Package), packages);
    wait_until("the ledger has the rollbacks", || {
        ledger.git(&["log", "--format=%B", &format!("{old_ledger}..main")]).contains(&lab.routed("built").unwrap())
    });
    ledger.git(&["merge-base", "--is-ancestor", &old_ledger, "main"]);
}
