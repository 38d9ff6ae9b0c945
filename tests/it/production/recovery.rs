//! A server gets over the loss of each thing that it depends on, with no restart and no help.

use std::{fs, process::Command};

use planner::render::Kind;
use serde_json::json;

use crate::{
    support::{
        block_on,
        cluster::{Cluster, name, path},
        postgres::Postgres,
        process::Daemon,
        proxy::{Fault, Proxy},
        wait_until,
    },
    world::World,
};

/// Returns once etcd has forgotten all but the present.
fn compact(etcd_url: &str) {
    let call = |path: &str, body: serde_json::Value| {
        let request = reqwest::Client::new().post(format!("{etcd_url}/v3/{path}")).json(&body);
        block_on(async { request.send().await?.error_for_status()?.json::<serde_json::Value>().await }).unwrap()
    };
    let revision = call("maintenance/status", json!({}))["header"]["revision"].take();
    call("kv/compaction", json!({ "revision": revision, "physical": true }));
}

#[test]
fn it_recovers_from_a_restart_of_the_api_server_and_a_compacted_watch() {
    let mut cluster = Cluster::start();
    let mut local = cluster.local.take().unwrap();
    let mut world = World::on(&cluster);
    let proxy = Proxy::start(&world.kubeconfig);
    world.kubeconfig = proxy.kubeconfig.clone();
    world.configure("poll: 1h", "");
    let _server = world.serve();
    world.ship("a", "1");
    world.ship("b", "1");

    // The server is kept from hearing of this deletion until no watch can tell of it any more.
    proxy.inject(|request| (!request.is_lease()).then_some(Fault::Drop));
    proxy.cut_watches();
    let trigger = world.of("b", Kind::HTTPTrigger).remove(0);
    cluster.delete(Kind::HTTPTrigger, &world.namespace, name(&trigger));
    compact(&local.etcd_url);
    drop(local.api_server);
    world.repo.python("a", "2", "").commit("Push during the outage");
    local.api_server = Daemon::start(&mut local.command, &local.dir.path().join("api-server.log"));
    let since = trigger["metadata"]["resourceVersion"].as_str().unwrap();
    let resumed = format!(
        "{}?watch=true&timeoutSeconds=1&resourceVersion={since}",
        path(Kind::HTTPTrigger, &world.namespace, "")
    );
    local.api_server.wait_until_up(|| {
        block_on(cluster.api.get::<serde_json::Value>(&resumed)).is_ok_and(|event| event["object"]["code"] == 410)
    });
    proxy.heal();

    wait_until("the push is deployed and the trigger is back", || world.serves("a", "2") && world.serves("b", "1"));
}

#[test]
fn deploys_go_on_while_postgresql_is_away_and_its_history_catches_up() {
    let (mut world, mut postgres) = (World::new(), Postgres::start("127.0.0.1"));
    world.database_url = Some(postgres.new_database());
    let server = world.serve_api();
    world.remembers(&world.ship("a", "1"));

    postgres.crash();
    let commit = world.ship("a", "2");
    wait_until("the database is missed", || server.daemon.log().contains("the history is behind"));
    postgres.resume();
    world.remembers(&commit);
    server.run(&["history", &world.tenant]).exits(0).says(&commit[..7]);
}

#[test]
fn it_recovers_from_a_deleted_state_directory() {
    let world = World::new();
    let server = world.serve_api();
    world.remembers(&world.ship("a", "1"));
    let untouched = world.of("a", Kind::Function);

    fs::rename(world.file("state"), world.file("doomed"))
        .and_then(|()| fs::remove_dir_all(world.file("doomed")))
        .unwrap();
    wait_until("it is noticed", || server.daemon.log().contains("the state directory is gone"));
    let commit = world.ship("b", "1");
    wait_until("the history is served", || server.run(&["history", &world.tenant]).stdout.contains(&commit[..7]));
    world.remembers(&commit);
    assert_eq!(world.of("a", Kind::Function), untouched);
}

/// The state directory is a small tmpfs in a mount namespace of the server's own.
#[test]
fn it_recovers_from_a_full_disk() {
    let world = World::new();
    world.configure("poll: 1s", "");
    fs::create_dir(world.file("state")).unwrap();
    let server = world.serve_with(|server| {
        server.env("FISSION_GITOPS_ADMIN_TOKEN", crate::client::ADMIN_TOKEN);
        let mut unshared = Command::new("unshare");
        unshared.args([
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            r#"mount -t tmpfs -o size=16m none state && exec "$@""#,
            "sh",
        ]);
        *server = super::wrapped(unshared, server);
    });
    world.ship("a", "1");
    world.ship("b", "1");

    let filler = format!("/proc/{}/root{}", server.daemon.child.id(), world.file("state/filler").display());
    assert_eq!(fs::write(&filler, vec![1; 17 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20).collect();
    let commit = world.repo.write("noise", noise).python("a", "2", "").commit("Push on a full disk");
    wait_until("the disk is found full", || server.daemon.log().contains("No space left on device"));
    assert!(world.serves("a", "1") && world.serves("b", "1"));

    fs::remove_file(filler).unwrap();
    wait_until("the push is deployed", || world.serves("a", "2"));
    wait_until("the history has it", || server.run(&["history", &world.tenant]).stdout.contains(&commit[..7]));
}
