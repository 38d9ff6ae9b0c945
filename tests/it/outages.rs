//! Ordinary changes that must not take a function down, or leave one open. Each is checked by calling the function.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use planner::render::Kind;
use serde_json::{Value, json};

use crate::{
    lab::{Lab, get, under_load},
    support::{
        http::{client, send},
        wait_until,
    },
};

/// The cluster must have this RuntimeClass.
const SANDBOXED: &str = "plans: {default: {runtimeClass: sandbox}}";
const NO_REQUIREMENTS: &str = "# Nothing, so that no index is needed.\n";

fn uids(lab: &Lab, kind: Kind) -> Vec<Value> {
    lab.list(kind).into_iter().map(|mut object| object["metadata"]["uid"].take()).collect()
}

#[test]
fn a_new_image_pull_secret_or_runtime_class_fails_no_call_of_a_built_function() {
    let lab = Lab::new();
    lab.repo.python("a", "built", "").write("a/requirements.txt", NO_REQUIREMENTS);
    lab.push().exits(0);
    assert_eq!(lab.answer("/a"), "built");
    let (packages, server) = (uids(&lab, Kind::Package), lab.serve_api());

    let image = "image: 'ghcr.io/fission/python-env:1.35.1'";
    let changes = [
        format!("runtimes: {{python: {{{image}}}}}"),
        format!("runtimes: {{python: {{{image}, pullSecret: registry}}}}"),
        format!("runtimes: {{python: {{{image}, pullSecret: registry}}}}\n{SANDBOXED}"),
    ];
    let answers = under_load(&lab.url("/a"), || {
        for change in changes {
            let before = lab.routed("a").unwrap();
            lab.configure(&change, "");
            server.function(&lab, "a", |it| it["state"] == "live" && it["release"] != before.as_str());
            assert_eq!(uids(&lab, Kind::Package), packages, "the archive is neither deleted nor built again");
        }
    });
    assert!(!answers.is_empty() && answers.iter().all(|(status, _)| *status == 200), "{answers:?}");
    assert!(!server.daemon.log().contains("repaired"), "{}", server.daemon.log());
}

#[test]
fn a_function_is_not_removed_by_a_commit_that_gives_it_a_name_in_use() {
    let lab = Lab::new();
    lab.repo.python("hello", "hello", "").python("added", "added", "");
    lab.push().exits(0);
    let good = lab.repo.git(&["rev-parse", "HEAD"]);
    let renamed = || _ = lab.repo.python("hello", "hello", "name: added");
    let moved = || _ = lab.repo.remove("hello").python("v2/added", "hello", "");
    for clash in [&renamed as &dyn Fn(), &moved] {
        lab.repo.git(&["reset", "--hard", &good]);
        clash();
        lab.push().exits(1).says("the name `added` is also used in");
        assert!(lab.routed("hello").is_some(), "`hello` has lost its route");
        assert_eq!([lab.answer("/hello"), lab.answer("/added")], ["hello", "added"]);
    }
}

#[test]
fn functions_are_built_and_run_under_the_plans_runtime_class() {
    let lab = Lab::new();
    lab.configure(SANDBOXED, "");
    lab.repo.python("pooled", "pooled", "").write("pooled/requirements.txt", NO_REQUIREMENTS);
    lab.repo.python("scaled", "scaled", "scale: {min: 1}");
    lab.push().exits(0);
    assert_eq!([lab.answer("/pooled"), lab.answer("/scaled")], ["pooled", "scaled"]);
    let pods = format!("/api/v1/namespaces/{}/pods", lab.namespace);
    let pods = crate::support::block_on(lab.cluster.api.list::<Value>(&pods, "")).unwrap();
    assert!(pods.len() >= 3 && pods.iter().all(|pod| pod["spec"]["runtimeClassName"] == "sandbox"), "{pods:?}");
}

#[test]
fn no_call_below_a_prefix_reaches_the_runtimes_loader() {
    let lab = Lab::new();
    let code = "def main():\n    return 'main'\n\ndef other():\n    return 'other'\n";
    lab.repo.python("files", "", "http: [{prefix: /files, methods: [GET, POST]}]").write("files/main.py", code);
    lab.push().exits(0);
    assert_eq!(lab.answer("/files/a"), "main");
    let load = json!({ "filepath": "/userfunc/deployarchive", "functionName": "main.other" });
    for path in ["v2/specialize", "/v2/specialize", "v2%2Fspecialize", "v2/%73pecialize", "specialize", "a/b"] {
        let answer = send(client().post(lab.url(&format!("/files/{path}"))).json(&load));
        assert_eq!((answer.status, answer.body.as_str()), (200, "main"), "POST {path}");
    }
    assert_eq!(get(&lab.url("/files/a")), (200, "main".to_owned()));
}

/// A Node function that depends on `tool`, a package with a command, as `semver` and `uuid` are.
fn depend_on_a_command(lab: &Lab, more: &Value) {
    let tool = lab.file("package");
    fs::create_dir_all(&tool).unwrap();
    fs::write(tool.join("package.json"), r#"{"name": "tool", "version": "1.0.0", "bin": {"tool": "cli.js"}}"#).unwrap();
    fs::write(tool.join("index.js"), "module.exports = 'tool';\n").unwrap();
    fs::write(
        tool.join("cli.js"),
        "#!/usr/bin/env node\nrequire('fs').writeFileSync('made.js', 'module.exports = \"made\"');\n",
    )
    .unwrap();
    let mut manifest = json!({ "dependencies": { "tool": "file:tool.tgz" }, "scripts": { "postinstall": "tool" } });
    more.as_object().unwrap().iter().for_each(|(key, value)| manifest[key] = value.clone());
    lab.repo.write("a/function.yaml", "runtime: nodejs").write("a/package.json", manifest.to_string());
    lab.repo.write("a/.npmrc", "offline=true\naudit=false\nupdate-notifier=false\n");
    let mut tar = Command::new("tar");
    assert!(tar.current_dir(&lab.dir).args(["-czf", "repo/a/tool.tgz", "package"]).status().unwrap().success());
}

#[test]
fn a_build_that_leaves_symlinks_starts_and_its_scripts_have_their_commands() {
    let lab = Lab::new();
    depend_on_a_command(&lab, &json!({ "workspaces": ["shared"] }));
    lab.repo.write("a/shared/package.json", r#"{"name": "shared", "version": "1.0.0"}"#);
    lab.repo.write("a/shared/index.js", "module.exports = 'shared';\n");
    let words = "[require('tool'), require('./made.js'), require('shared')].join(' ')";
    lab.repo.write("a/index.js", format!("module.exports = async () => ({{ status: 200, body: {words} }});\n"));

    let script = "#!/bin/sh\ncp -r \"$SRC_PKG\" \"$DEPLOY_PKG\"\ncd \"$DEPLOY_PKG\"\nln -s main.py alias.py\nln -s gone dangling\n";
    lab.repo.python("b", "linked", "build: ./build.sh\nentrypoint: alias.main").write("b/build.sh", script);
    fs::set_permissions(lab.repo.path.join("b/build.sh"), PermissionsExt::from_mode(0o755)).unwrap();
    lab.push().exits(0);
    wait_until("both answer", || [lab.answer("/a"), lab.answer("/b")] == ["tool made shared", "linked"]);
}
