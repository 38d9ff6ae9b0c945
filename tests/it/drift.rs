//! `serve` follows pushes and the platform file, and puts back what others change.

use fission_gitops::store::EventFilter;
use planner::{Happening, render::Kind};
use serde_json::json;

use crate::{
    support::{block_on, cluster::name, eventually, wait_until},
    world::World,
};

fn deployed() -> World<'static> {
    let world = World::new();
    // Far longer than any test waits, so whatever happens was woken by an event.
    world.configure("poll: 1h", "");
    world.repo.python("a", "1", "");
    world.push().exits(0);
    world
}

#[test]
fn drift_is_put_back_and_recorded() {
    let world = deployed();
    let _server = world.serve();
    let (cluster, namespace) = (world.cluster, &world.namespace);
    let one = |kind| world.list(kind).into_iter().next();
    for (kind, patch) in [
        (Kind::ResourceQuota, json!({ "spec": { "hard": { "requests.cpu": "999", "pods": "1" } } })),
        (Kind::Function, json!({ "spec": { "retainPods": 7 } })),
        (Kind::HTTPTrigger, json!({ "spec": { "methods": null } })),
        (Kind::NetworkPolicy, json!({ "spec": { "egress": [{}] } })),
        (Kind::Environment, json!({ "metadata": { "labels": null } })),
        (Kind::Package, json!({ "spec": { "deployment": { "literal": "ZXZpbA==" } } })),
    ] {
        let before = one(kind).unwrap();
        cluster.patch(kind, namespace, name(&before), &patch);
        let is_back = |now: serde_json::Value| {
            now["spec"] == before["spec"] && now["metadata"]["labels"] == before["metadata"]["labels"]
        };
        wait_until(&format!("the {kind} is put back"), || one(kind).is_some_and(is_back));
    }
    for kind in [Kind::HTTPTrigger, Kind::Function, Kind::Package, Kind::LimitRange] {
        let before = one(kind).unwrap();
        cluster.delete(kind, namespace, name(&before));
        assert_eq!(eventually(&format!("the {kind} is back"), || one(kind))["spec"], before["spec"]);
    }

    let store = world.store();
    let events = block_on(store.events(&world.tenant.parse().unwrap(), EventFilter::All, None, 100)).unwrap();
    let mut repairs = events
        .iter()
        .filter_map(|it| if let Happening::Repaired(change) = &it.event.what { Some(change) } else { None });
    let repair = repairs.rfind(|change| change.object.kind == Kind::Function).unwrap();
    assert_eq!((repair.fields[0].path.as_str(), repair.manager.as_deref()), ("spec.retainPods", Some("an-admin")));
}

#[test]
fn what_fission_writes_is_not_drift() {
    let world = deployed();
    let release = world.routed("a").unwrap();
    let written = json!({ "spec": { "package": { "packageref": { "resourceversion": "12" } }, "resources": {}, "onceOnly": false } });
    world.cluster.patch(Kind::Function, &world.namespace, &release, &written);
    let before = world.revisions();
    world.sync().exits(0);
    assert_eq!(world.revisions(), before);
}

#[test]
fn pushes_and_platform_edits_arrive_and_a_broken_edit_changes_nothing() {
    let world = deployed();
    let server = world.serve();
    let quota = || world.list(Kind::ResourceQuota)[0]["spec"]["hard"]["requests.cpu"].clone();
    world.configure("poll: 1h\nplans: {default: {cpu: 1}}", "");
    wait_until("the quota follows the plan", || quota() == "2");

    world.write_platform("tenants: [");
    wait_until("the broken file is noticed", || server.daemon.log().contains("the last good one is in force"));
    let before = world.routed("a");
    world.repo.python("a", "2", "").commit("Change");
    wait_until("the push is deployed", || world.routed("a") != before);

    world.write_platform("tenants: {}");
    wait_until("the tenant has left", || server.daemon.log().contains("left the platform file"));
    assert!(world.routed("a").is_some());
    assert_eq!(quota(), "2");
}

#[test]
fn the_lease_keeps_a_sync_from_writing_beside_a_server_and_is_released_on_exit() {
    let world = deployed();
    let mut server = world.serve();
    assert!(block_on(async { reqwest::get(format!("{}/healthz", server.url)).await }).unwrap().status().is_success());
    wait_until("the server leads", || server.daemon.log().contains("leading"));
    let sync = || world.run(&["sync", "--config", "platform.yaml", "--state-dir", "other"]);
    sync().exits(1).says("is already writing to this cluster");
    server.daemon.signal("TERM");
    assert!(server.daemon.child.wait().unwrap().success());
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/fission-gitops", world.home);
    assert!(block_on(world.cluster.api.get::<serde_json::Value>(&lease)).unwrap()["spec"]["holderIdentity"].is_null());
    sync().exits(0);
}
