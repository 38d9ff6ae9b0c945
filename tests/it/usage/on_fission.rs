//! Counting and expiry on a running Fission.

use std::{thread::sleep, time::Duration};

use planner::render::Kind;
use serde_json::{Value, json};

use super::{BRISK, delete_database, is_counted, is_expired, is_warned};
use crate::{
    lab::{self, Lab},
    support::{block_on, cluster::name, wait_until},
};

#[test]
fn of_two_functions_the_called_one_stays_and_the_other_expires_until_it_is_revived() {
    let lab = Lab::new();
    lab.configure(BRISK, "");
    lab.repo.python("busy", "busy", "ttl: 20s").python("idle", "idle", "ttl: 20s\ntimeout: 5s\nbuild: ./build.sh");
    lab.repo.write("idle/build.sh", "#!/bin/sh\ncp -r \"$SRC_PKG\" \"$DEPLOY_PKG\"\n");
    std::fs::set_permissions(lab.repo.path.join("idle/build.sh"), std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    lab.push().exits(0);
    assert_eq!([lab.answer("/busy"), lab.answer("/idle")], ["busy", "idle"]);
    let package = || lab.of("idle", Kind::Package).remove(0)["metadata"]["resourceVersion"].take();
    let built = package();

    let answers = lab::under_load(&lab.url("/busy"), || {
        let server = lab.serve_api();
        assert_eq!(server.function(&lab, "idle", is_warned)["state"], "live");
        server.function(&lab, "idle", is_expired);
        wait_until("its Function is gone", || lab.of("idle", Kind::Function).is_empty());
        assert!(!is_warned(&server.function(&lab, "busy", is_counted)));
        server.settled(&lab.tenant, &lab.repo.write("README.md", "Unrelated.").commit("Document"));

        drop(server);
        lab.sync().exits(0).says("expired");
        delete_database(&lab);
        let server = lab.serve_api();
        server.function(&lab, "busy", is_counted);
        server.function(&lab, "idle", is_expired);
        assert_eq!(lab::get(&lab.url("/idle")).0, 404);

        server.run(&["revive", &format!("{}/idle", lab.tenant), "--reason", "still needed"]).exits(0);
        assert_eq!((lab.answer("/idle"), package()), ("idle".to_owned(), built));
    });
    lab::assert_all_answered(&answers);
}

#[test]
fn nothing_expires_while_the_counters_are_out_of_reach() {
    let lab = Lab::new();
    lab.configure(BRISK, "");
    lab.repo.python("idle", "idle", "ttl: 5s");
    lab.push().exits(0);

    // The account gets a copy of its role that cannot reach into pods.
    let (api, rbac) = (&lab.cluster.api, "/apis/rbac.authorization.k8s.io/v1");
    let bindings = block_on(api.list::<Value>(&format!("{rbac}/clusterrolebindings"), "")).unwrap();
    let mut binding = bindings.into_iter().find(|it| it["subjects"][0]["namespace"] == lab.home.as_str()).unwrap();
    let role =
        block_on(api.get::<Value>(&format!("{rbac}/clusterroles/{}", binding["roleRef"]["name"].as_str().unwrap())))
            .unwrap();
    let rules = role["rules"].as_array().unwrap();
    let fewer: Vec<_> = rules.iter().filter(|rule| rule["resources"] != json!(["pods/portforward"])).collect();
    let metadata = json!({ "name": lab.home, "ownerReferences": binding["metadata"]["ownerReferences"] });
    lab.cluster.create(&format!("{rbac}/clusterroles"), &json!({ "metadata": metadata, "rules": fewer }));
    block_on(api.delete(&format!("{rbac}/clusterrolebindings/{}", name(&binding)), None)).unwrap();
    (binding["metadata"], binding["roleRef"]["name"]) = (metadata, json!(lab.home));
    lab.cluster.create(&format!("{rbac}/clusterrolebindings"), &binding);

    let doctor = || lab.run(&["doctor", "--config", "platform.yaml"]).stdout;
    wait_until("doctor sees it", || doctor().contains("the idle clocks are stopped"));
    let server = lab.serve_api();
    sleep(Duration::from_secs(20));
    server.run(&["status", &lab.tenant]).exits(0).says("live").says("the idle clocks are stopped");
    assert_eq!(lab.answer("/idle"), "idle");

    block_on(api.merge(&format!("{rbac}/clusterroles/{}", lab.home), &json!({ "rules": rules }))).unwrap();
    server.function(&lab, "idle", is_expired);
    // Another test may be replacing the router.
    wait_until("doctor sees that too", || doctor().contains("every router's call counters can be read"));
}

#[test]
fn calls_are_counted_exactly_over_a_redeploy_and_a_restart_of_the_router() {
    let lab = Lab::new();
    lab.configure("poll: 1h\nscrape: 1s", "");
    lab.repo
        .python("a", "1", "ttl: 1d")
        .python("broken", "", "")
        .write("broken/main.py", "def main():\n    return 'no', 500\n");
    lab.push().exits(0);
    let server = lab.serve_api();
    server.function(&lab, "a", is_counted);
    let call = |route: &str, status, times| (0..times).for_each(|_| assert_eq!(lab::get(&lab.url(route)).0, status));
    let is_counted_as = |expected| wait_until("the calls are counted", || server.count(&lab, "a") == [expected, 0]);

    lab.answer("/a");
    call("/a", 200, 39);
    call("/broken", 500, 5);
    server.settled(&lab.tenant, &lab.repo.python("a", "2", "ttl: 1d").commit("Change"));
    call("/a", 200, 29);
    assert_eq!(lab.answer("/a"), "2");
    // Calls in the last interval before a router stops may be lost, so there are none.
    is_counted_as(70);

    let (api, pods) = (&lab.cluster.api, format!("/api/v1/namespaces/{}/pods", lab::capabilities().namespace));
    let routers = || block_on(api.list::<Value>(&pods, "svc=router")).unwrap();
    let old = routers();
    old.iter().for_each(|pod| block_on(api.delete(&format!("{pods}/{}", name(pod)), None)).unwrap());
    wait_until("the old routers are gone", || routers().iter().all(|pod| old.iter().all(|it| name(it) != name(pod))));
    wait_until("a new router answers", || lab::get(&format!("{}/router-healthz", lab.router)).0 == 200);
    lab.answer("/a");
    call("/a", 200, 52);
    is_counted_as(123);
    sleep(Duration::from_secs(3));
    assert_eq!([server.count(&lab, "a"), server.count(&lab, "broken")], [[123, 0], [5, 5]]);
}
