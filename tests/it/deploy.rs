//! A commit becomes objects, and only what it changed is touched.

use planner::render::Kind;
use serde_json::json;

use crate::{
    support::cluster::{name, path},
    world::World,
};

#[test]
fn the_examples_deploy_inside_guardrails_that_came_first() {
    let world = World::new();
    world.repo.copy_in(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tenant").as_ref());
    let commit = world.repo.commit("Start");
    let synced = world.run(&["sync", world.repo.url(), "--tenant", &world.tenant, "-o", "json"]).exits(0).json();
    let functions = synced["tenants"][0]["functions"].as_array().unwrap();
    let states: Vec<_> =
        functions.iter().map(|it| format!("{} {}", it["name"], it["state"]).replace('"', "")).collect();
    assert_eq!(states, ["greet applied", "hello applied", "orders applied", "report applied", "shorten applied"]);

    let revision =
        |object: &serde_json::Value| object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    let first_function = world.list(Kind::Function).iter().map(revision).min().unwrap();
    for (kind, number) in [
        (Kind::ResourceQuota, 1),
        (Kind::LimitRange, 1),
        (Kind::NetworkPolicy, 2),
        (Kind::ServiceAccount, 2),
        (Kind::RoleBinding, 3),
    ] {
        assert_eq!(world.list(kind).iter().filter(|it| revision(it) < first_function).count(), number, "{kind}");
    }
    let namespace = world.cluster.get(Kind::Namespace, "", &world.namespace).unwrap();
    assert_eq!(namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], "baseline");
    let hello = &world.of("hello", Kind::HTTPTrigger)[0];
    assert_eq!(hello["spec"]["relativeurl"], format!("/{}/hello", world.tenant));
    assert_eq!(hello["metadata"]["annotations"]["fission-gitops.io/commit"], commit);
    assert_eq!(world.of("report", Kind::TimeTrigger)[0]["spec"]["cron"], "0 6 * * 1-5");
    assert_eq!(
        world.of("orders", Kind::Function)[0]["spec"]["InvokeStrategy"]["ExecutionStrategy"]["ExecutorType"],
        "newdeploy"
    );
    assert_eq!(world.of("shorten", Kind::Package)[0]["spec"]["buildcmd"], "/bin/sh /fission-gitops/build.sh build");

    let before = world.revisions();
    world.sync().exits(0);
    assert_eq!(world.revisions(), before, "a second sync writes nothing");
}

#[test]
fn a_change_touches_one_function_and_a_revert_reuses_its_package() {
    let world = World::new();
    world.repo.python("a", "1", "").python("b", "1", "");
    world.push().exits(0);
    let (before, first, package) = (world.revisions(), world.routed("a"), world.of("a", Kind::Package).remove(0));

    world.repo.python("a", "2", "").commit("Change a");
    let diff = world.run(&["diff", "--config", "platform.yaml"]).exits(0).says("2 to create, 1 to change, 1 to delete");
    diff.says(&format!("spec.functionref.name: {:?} -> \"a-", first.as_ref().unwrap()));
    assert_eq!(world.revisions(), before, "diff writes nothing");
    world.sync().exits(0);
    let after = world.revisions();
    let touched: Vec<_> =
        before.iter().filter(|(key, revision)| after.get(*key) != Some(revision)).map(|(key, _)| key).collect();
    assert!(touched.iter().all(|key| key.contains("/a-") || key.starts_with("ConfigMap/records.")), "{touched:?}");
    assert_ne!(world.routed("a"), first);

    world.repo.python("a", "1", "");
    world.push().exits(0);
    assert_eq!(world.routed("a"), first);
    assert!(world.of("a", Kind::Package).contains(&package));
}

#[test]
fn the_last_three_packages_stay_and_an_environment_goes_with_its_last_function() {
    let world = World::new();
    world.repo.python("b", "1", "");
    for round in 0..5 {
        world.repo.python("a", &round.to_string(), &format!("env: {{ROUND: {round}}}"));
        world.push().exits(0);
    }
    assert_eq!([Kind::Package, Kind::Function].map(|kind| world.of("a", kind).len()), [3, 1]);
    assert_eq!(world.list(Kind::Environment).len(), 2);
    world.repo.remove("a");
    world.push().exits(0);
    assert_eq!(
        [Kind::Environment, Kind::Package, Kind::Function, Kind::HTTPTrigger].map(|kind| world.list(kind).len()),
        [1; 4]
    );
}

#[test]
fn a_broken_function_keeps_its_release_and_the_others_ship() {
    let world = World::new();
    world.repo.python("a", "1", "").python("b", "1", "").python("c", "1", "");
    world.push().exits(0);
    let before = ["a", "b"].map(|function| world.routed(function));
    world.repo.write("a/function.yaml", "runtime: [python\n").python("b", "2", "").remove("c");
    world.push().exits(1).says("a/function.yaml:").says("invalid");
    assert_eq!(world.routed("a"), before[0]);
    assert_ne!(world.routed("b"), before[1]);
    assert!(world.routed("c").is_some(), "nothing is removed while a file is unreadable");
    world.repo.python("a", "1", "");
    world.push().exits(0);
    assert_eq!(world.routed("c"), None);
}

#[test]
fn removing_everything_is_held_until_it_is_confirmed() {
    let world = World::new();
    world.repo.python("a", "1", "").python("b", "1", "");
    world.push().exits(0);
    world.repo.remove("a").remove("b");
    world.push().exits(1).says("held").says("this would remove 2 of 2 functions").says("Confirm-Delete: yes");
    assert_eq!(world.list(Kind::HTTPTrigger).len(), 2);
    world.repo.commit("Really\n\nConfirm-Delete: yes");
    world.sync().exits(0);
    assert!(
        [Kind::Environment, Kind::Package, Kind::Function, Kind::HTTPTrigger]
            .iter()
            .all(|kind| world.list(*kind).is_empty())
    );
}

#[test]
fn lost_records_are_rebuilt_and_nothing_is_rewritten_or_pruned() {
    let world = World::new();
    world.repo.python("a", "1", "").python("b", "1", "");
    world.push().exits(0);
    let objects = || world.revisions().into_iter().filter(|(key, _)| !key.contains("/records.")).collect::<Vec<_>>();
    let before = objects();
    world.cluster.delete(Kind::ConfigMap, &world.home, &format!("records.{}.main.0", world.tenant));
    std::fs::remove_dir_all(world.file("state")).unwrap();
    world.repo.write("b/function.yaml", "runtime: pyton");
    world.push().exits(1).says("did you mean `python`?");
    assert_eq!(objects(), before);
}

#[test]
fn the_plan_limits_what_is_applied_and_sets_the_runtime_class() {
    let world = World::new();
    world.configure("plans: {small: {functions: 2, runtimeClass: gvisor, poolSize: 2}}", "plan: small");
    world.repo.python("b", "1", "").python("c", "1", "");
    world.push().exits(0);
    world.repo.python("a", "1", "");
    world.push().exits(1).says("a/function.yaml:1 the plan allows 2 functions");
    assert!(world.of("a", Kind::Package).is_empty());
    let environment = &world.list(Kind::Environment)[0]["spec"];
    assert_eq!(
        (&environment["runtime"]["podspec"]["runtimeClassName"], &environment["poolsize"]),
        (&json!("gvisor"), &json!(2))
    );
}

#[test]
fn a_namespace_that_someone_else_made_is_adopted_only_by_name() {
    let world = World::new();
    world.cluster.create(&path(Kind::Namespace, "", ""), &json!({ "metadata": { "name": world.namespace } }));
    world.repo.python("a", "1", "");
    world.push().exits(1).says("exists, and someone else made it");
    assert!(world.list(Kind::ResourceQuota).is_empty() && world.list(Kind::Package).is_empty());
    world.configure("", &format!("namespace: {}", world.namespace));
    world.sync().exits(0);
    assert!(world.routed("a").is_some());
}

#[test]
fn only_what_has_our_mark_is_pruned_and_not_while_any_trigger_needs_it() {
    let world = World::new();
    world.repo.python("a", "1", "");
    world.push().exits(0);
    let (function, trigger) = (world.list(Kind::Function).remove(0), world.list(Kind::HTTPTrigger).remove(0));
    let copy = |kind, original: &serde_json::Value, metadata| {
        let object = json!({ "apiVersion": "fission.io/v1", "kind": original["kind"], "metadata": metadata, "spec": original["spec"] });
        world.cluster.create(&path(kind, &world.namespace, ""), &object);
    };
    let labels = &function["metadata"];
    copy(
        Kind::Function,
        &function,
        json!({ "name": "copy", "labels": labels["labels"], "annotations": labels["annotations"] }),
    );
    let by_hand =
        json!({ "kind": "TimeTrigger", "spec": { "cron": "@daily", "functionref": trigger["spec"]["functionref"] } });
    copy(Kind::TimeTrigger, &by_hand, json!({ "name": "by-hand" }));

    world.repo.python("a", "2", "");
    world.push().exits(0);
    let mut expected = vec![name(&function).to_owned(), world.routed("a").unwrap(), "copy".to_owned()];
    expected.sort();
    assert_eq!(world.cluster.names(Kind::Function, &world.namespace), expected);
}
