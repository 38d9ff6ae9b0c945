//! `/metrics` and Kubernetes Events.

use std::{fs, process::Command};

use planner::render::Kind;

use crate::{
    support::{
        block_on,
        cluster::name,
        eventually,
        http::{client, send},
        tools, wait_until,
    },
    world::{Run, World},
};

#[test]
fn metrics_pass_promtool_and_events_tell_of_deploys_failures_and_drift() {
    let world = World::new();
    let (tenant, server) = (&*world.tenant, world.serve_api());
    server.settled(tenant, &world.repo.python("hello", "1", "").commit("Add hello"));
    server.settled(tenant, &world.repo.python("hello", "1", "timeot: 5s").commit("Break it"));
    world.cluster.delete(Kind::HTTPTrigger, &world.namespace, name(&world.of("hello", Kind::HTTPTrigger)[0]));

    let expected = [
        "push_to_live_seconds_count 1",
        r#"failures_total{of="commit",cause="manifest"} 1"#,
        "drift_repairs_total 1",
        "queue_depth 0",
        r#"tenants{health="failing"} 1"#,
        "leader 1",
    ];
    let metrics = eventually("the metrics have it all", || {
        let text = send(client().get(format!("{}/metrics", server.url))).body;
        expected.iter().all(|line| text.contains(&format!("fission_gitops_{line}\n"))).then_some(text)
    });
    assert!(metrics.contains("\nfission_gitops_reconciles_total ") && !metrics.contains("reconciles_total 0"));
    fs::write(world.file("metrics"), metrics).unwrap();
    let input = fs::File::open(world.file("metrics")).unwrap();
    Run::of(Command::new(tools::program("promtool")).args(["check", "metrics"]).stdin(input)).exits(0);

    let told = [
        ("Normal", "Deployed", "hello: deployed"),
        ("Warning", "CommitFailed", "timeot"),
        ("Warning", "Repaired", "HTTPTrigger"),
    ];
    wait_until("the Events are in the tenant's namespace", || {
        let events = block_on(
            world.cluster.api.list::<serde_json::Value>(&format!("/api/v1/namespaces/{}/events", world.namespace), ""),
        )
        .unwrap();
        told.iter().all(|(kind, reason, text)| {
            events
                .iter()
                .any(|it| it["type"] == *kind && it["reason"] == *reason && it["message"].to_string().contains(text))
        })
    });
}
