//! Finding Fission and adding namespaces to it. The API server is real; Fission is only its Deployments and Roles,
//! and the test plays the part of their controllers.

use planner::render::Kind;
use serde_json::{Value, json};

use crate::{
    support::{
        block_on,
        chart::OTHER_AUTH_SECRET,
        cluster::{Cluster, name, path},
        eventually, wait_until,
    },
    world::World,
};

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/fission/deployments";

fn install(cluster: &Cluster) {
    cluster.create(&path(Kind::Namespace, "", ""), &json!({ "metadata": { "name": "fission" } }));
    cluster.create(
        &path(Kind::Secret, "fission", ""),
        &json!({ "metadata": { "name": OTHER_AUTH_SECRET }, "stringData": { "secret": "key" } }),
    );
    for name in ["executor", "router", "storagesvc", "kubewatcher"] {
        let env = [
            ("FISSION_RESOURCE_NAMESPACES", "default"),
            ("FETCHER_IMAGE", "fetcher"),
            ("FISSION_INTERNAL_AUTH_SECRET_NAME", OTHER_AUTH_SECRET),
        ]
        .map(|(name, value)| json!({ "name": name, "value": value }));
        let volumes = (name == "storagesvc").then(|| [json!({ "name": "fission-storage", "emptyDir": {} })]);
        let mounts = volumes.as_ref().map(|_| [json!({ "name": "fission-storage", "mountPath": "/fission" })]);
        let labels = json!({ "svc": name, "chart": "fission-all-1.27.0" });
        let pod = json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": name, "image": "bundle", "env": env, "volumeMounts": mounts }], "volumes": volumes } });
        cluster.create(DEPLOYMENTS, &json!({ "metadata": { "name": name, "labels": labels }, "spec": { "selector": { "matchLabels": labels }, "template": pod } }));
    }
    let (metadata, rules) = (
        json!({ "name": "fission-executor" }),
        json!([{ "apiGroups": [""], "resources": ["pods"], "verbs": ["list"] }]),
    );
    cluster.create(&path(Kind::Role, "default", ""), &json!({ "metadata": metadata, "rules": rules }));
    let subjects = json!([{ "kind": "ServiceAccount", "name": "fission-executor", "namespace": "fission" }]);
    cluster.create(&path(Kind::RoleBinding, "default", ""), &json!({ "metadata": metadata, "roleRef": { "kind": "Role", "name": "fission-executor" }, "subjects": subjects }));
    roll_out(cluster);
}

fn deployments(cluster: &Cluster) -> Vec<Value> {
    block_on(cluster.api.list::<Value>(DEPLOYMENTS, "")).unwrap()
}

fn roll_out(cluster: &Cluster) {
    for deployment in deployments(cluster) {
        let status = json!({ "observedGeneration": deployment["metadata"]["generation"], "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1 });
        block_on(
            cluster.api.merge(&format!("{DEPLOYMENTS}/{}/status", name(&deployment)), &json!({ "status": status })),
        )
        .unwrap();
    }
}

fn env(deployment: &Value, name: &str) -> Value {
    let variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"].as_array().unwrap();
    variables.iter().find(|variable| variable["name"] == name).map_or(Value::Null, |variable| variable["value"].clone())
}

#[test]
fn static_mode_gets_roles_first_and_then_one_change_to_its_list() {
    let cluster = Cluster::start();
    install(&cluster);
    let world = World::on(&cluster);
    world.repo.python("a", "1", "").commit("Start");
    let tenants = format!("tenants: {{one: {{repo: {0}}}, two: {{repo: {0}}}}}", world.repo.url());

    world.write_platform(&format!(
        "fission: {{manageNamespaces: false}}\nplans: {{default: {{runtimeClass: gvisor}}}}\n{tenants}"
    ));
    world.sync().exits(1).says("held").says("Fission does not serve the namespace `fn-one`");
    let doctor = world
        .run(&["doctor", "--config", "platform.yaml"])
        .exits(1)
        .says("additionalFissionNamespaces: [fn-one, fn-two]");
    doctor
        .says("Fission 1.27.0 in `fission`")
        .says("`gvisor`, which does not exist")
        .says("persistence.enabled")
        .says("cannot see the pods' resolver")
        .says("this account may do all");
    assert!(deployments(&cluster).iter().all(|it| it["metadata"]["generation"] == 1));

    world.write_platform(&tenants);
    let _server = world.serve();
    let is_listed = |it: &Value| env(it, "FISSION_RESOURCE_NAMESPACES") == "default,fn-one,fn-two";
    let listed = eventually("both are listed", || {
        Some(deployments(&cluster)).filter(|all| is_listed(&all[0]) && is_listed(&all[2]))
    });
    assert_eq!(
        listed.iter().map(|it| &it["metadata"]["generation"]).collect::<Vec<_>>(),
        [2, 1, 2, 1],
        "only the executor and the router need the new namespaces"
    );
    assert_eq!(env(&listed[0], "ADOPT_EXISTING_RESOURCES"), "true");
    assert!(
        listed[2]["spec"]["template"]["spec"]["containers"][0]["lifecycle"]["preStop"].is_object(),
        "or the router drops calls"
    );
    let revision = |object: &Value| object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    for (kind, name) in [
        (Kind::Role, "gitops-fission-executor"),
        (Kind::RoleBinding, "gitops-fission-executor"),
        (Kind::Secret, OTHER_AUTH_SECRET),
    ] {
        assert!(revision(&cluster.get(kind, "fn-two", name).unwrap()) < revision(&listed[0]), "{kind}");
    }
    assert!(cluster.list(Kind::Package, "fn-one").is_empty(), "nothing starts until Fission has restarted");
    roll_out(&cluster);
    wait_until("the Package is made", || !cluster.list(Kind::Package, "fn-one").is_empty());
    assert!(
        cluster.list(Kind::HTTPTrigger, "fn-one").is_empty(),
        "no trigger points at a release that has not started"
    );
}
