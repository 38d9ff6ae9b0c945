//! The Helm chart, as a real API server takes it.

use std::process::Command;

use fission_gitops::cluster::Error;
use http::Method;
use planner::{
    json::{items, string},
    render::Kind,
};
use serde_json::{Value, json};

use crate::{
    secrets::{encrypt, onboard},
    support::{
        block_on,
        chart::{render, template},
        cluster::{connect, name, path},
        tools, wait_until,
    },
    world::{Run, World},
};

const WITHOUT_CRDS: [&str; 2] = ["monitoring.coreos.com/v1", "cilium.io/v2"];
const EVERYTHING: &[&str] = &[
    "replicas=2",
    "database.secret=db",
    "adminToken.secret=admin",
    "secretMounts={forge}",
    "image.pullSecrets={registry}",
    "platformRepo.url=https://git.example.com/platform.git",
    "ingress.enabled=true,ingress.host=gitops.example.com,ingress.tlsSecret=tls",
    "networkPolicy.cilium=true",
    "networkPolicy.fission=true,fission.namespace=default",
    "serviceMonitor.enabled=true,alerts.enabled=true",
];

#[test]
fn it_renders_the_same_twice_with_no_secret_or_wildcard_and_its_pod_is_restricted() {
    let world = World::new();
    let restricted = json!({ "metadata": { "labels": { "pod-security.kubernetes.io/enforce": "restricted" } } });
    world.cluster.patch(Kind::Namespace, "", &world.home, &restricted);
    // The tests' accounts share one ClusterRole, and a binding cannot be pointed at another.
    world.cluster.delete(Kind::RoleBinding, &world.home, "gitops-tenant-access");
    for settings in [&[], EVERYTHING] {
        let objects = render(&world.home, settings);
        assert_eq!(objects, render(&world.home, settings));
        for object in objects.iter().filter(|it| !WITHOUT_CRDS.contains(&string(&it["apiVersion"]))) {
            assert_ne!(object["kind"], "Secret");
            assert!(items(&object["rules"]).all(|rule| !rule.to_string().contains('*')), "{object}");
            world.cluster.apply(object, "&dryRun=All&fieldValidation=Strict");
        }
        let template = &objects.iter().find(|it| it["kind"] == "Deployment").unwrap()["spec"]["template"];
        let metadata = json!({ "name": "pod", "namespace": world.home });
        let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"] });
        world.cluster.apply(&pod, "&dryRun=All");
    }
}

#[test]
fn wrong_values_are_refused() {
    for (setting, cause) in [("replicas=2", "cannot share SQLite"), ("replica=2", "'replica' not allowed")] {
        let refusal = String::from_utf8(template("fission-gitops", &[setting]).stderr).unwrap();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn the_alerts_are_valid_and_use_metrics_that_the_server_has() {
    let world = World::new();
    let rules = render(&world.home, EVERYTHING).into_iter().find(|it| it["kind"] == "PrometheusRule").unwrap();
    std::fs::write(world.file("rules.json"), rules["spec"].to_string()).unwrap();
    Run::of(Command::new(tools::program("promtool")).args(["check", "rules"]).arg(world.file("rules.json"))).exits(0);

    let server = world.serve();
    let metrics = block_on(async { reqwest::get(format!("{}/metrics", server.url)).await?.text().await }).unwrap();
    for rule in items(&rules["spec"]["groups"][0]["rules"]) {
        let metric = string(&rule["expr"]).split(['(', '{']).find(|it| it.starts_with("fission_gitops_")).unwrap();
        let is_sample = |line: &str| line.split([' ', '{']).next() == Some(metric);
        assert!(metrics.lines().any(is_sample), "no {metric} in:\n{metrics}");
    }
}

#[test]
fn the_account_writes_only_in_its_own_namespace_and_tenants() {
    let world = World::new();
    world.repo.python("a", "1", "");
    world.push().exits(0);
    let api = connect(&world.kubeconfig);
    let attempt = |method: Method, path: String, body: Value| {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        block_on(api.text(method, &format!("{path}?dryRun=All"), content_type, body.to_string())).map(drop)
    };
    let create = |kind, namespace: &str, mut body: Value| {
        body["metadata"]["name"] = "probe".into();
        attempt(Method::POST, path(kind, namespace, ""), body)
    };
    #[track_caller]
    fn is_refused(outcome: Result<(), Error>, cause: &str) {
        assert!(
            outcome.as_ref().is_err_and(|it| it.code() == Some(403) && it.to_string().contains(cause)),
            "{outcome:?}"
        );
    }

    create(Kind::Secret, &world.namespace, json!({})).unwrap();
    create(Kind::ConfigMap, &world.home, json!({})).unwrap();
    is_refused(create(Kind::Secret, "kube-system", json!({})), "cannot create");
    is_refused(create(Kind::ConfigMap, "kube-system", json!({})), "may not write configmaps in `kube-system`");
    is_refused(create(Kind::Role, &world.home, json!({})), "may not write roles");
    let label = json!({ "metadata": { "labels": { "fission-gitops.io/installation": world.home } } });
    is_refused(attempt(Method::PATCH, path(Kind::Namespace, "", "kube-system"), label), "may not write namespaces");
    is_refused(
        attempt(Method::DELETE, path(Kind::Namespace, "", &world.home), json!({ "dryRun": ["All"] })),
        "may not write namespaces",
    );
    for (name, installation, is_ours) in [(&*world.tenant, &*world.home, true), (&*world.home, "another", false)] {
        let metadata = json!({ "name": name, "labels": { "fission-gitops.io/installation": installation } });
        world.cluster.create(&path(Kind::ConfigMap, "default", ""), &json!({ "metadata": metadata }));
        let deleted = attempt(Method::DELETE, path(Kind::ConfigMap, "default", name), json!({ "dryRun": ["All"] }));
        assert_eq!(deleted.is_ok(), is_ours, "{deleted:?}");
    }
    let tenancy = |namespace: &str| json!({ "apiVersion": "fission.io/v1", "kind": "FissionTenant", "spec": { "namespace": namespace } });
    create(Kind::FissionTenant, "", tenancy(&world.namespace)).unwrap();
    is_refused(create(Kind::FissionTenant, "", tenancy("kube-system")), "may not write fissiontenants");
    let binding = json!({ "roleRef": { "kind": "ClusterRole", "name": "cluster-admin" } });
    is_refused(create(Kind::RoleBinding, &world.namespace, binding), "forbidden");
    is_refused(
        attempt(Method::POST, format!("/api/v1/namespaces/{}/pods", world.namespace), json!({})),
        "cannot create",
    );
    world.run(&["doctor"]).says("this account may do all that is needed");
}

#[test]
fn the_account_reads_secrets_and_logs_only_in_its_own_namespace_and_tenants() {
    let (world, other) = (World::new(), World::new());
    for world in [&world, &other] {
        world.repo.python("a", "1", "");
        world.push().exits(0);
    }
    let api = connect(&world.kubeconfig);
    let is_allowed = |path: &str| !block_on(api.get::<Value>(path)).is_err_and(|error| error.code() == Some(403));
    let may_read = |namespace: &str| {
        ["secrets", "secrets/any", "pods/any/log"].map(|it| is_allowed(&format!("/api/v1/namespaces/{namespace}/{it}")))
    };
    for namespace in [&world.home, &world.namespace] {
        assert_eq!(may_read(namespace), [true; 3], "{namespace}");
    }
    for namespace in ["kube-system", "fission", &other.home, &other.namespace] {
        assert_eq!(may_read(namespace), [false; 3], "{namespace}");
    }
    assert!(!is_allowed("/api/v1/secrets"));
    assert!(is_allowed("/api/v1/namespaces/fission/secrets/fission-internal-auth"));

    // It cannot give itself those rights elsewhere.
    let mut binding = world.cluster.get(Kind::RoleBinding, &world.namespace, "fission-gitops").unwrap();
    binding["metadata"] = json!({ "name": "stray" });
    let refusal = block_on(api.create(&path(Kind::RoleBinding, "kube-system", ""), binding.to_string())).unwrap_err();
    assert!(refusal.to_string().contains("may not write rolebindings in `kube-system`"), "{refusal}");
}

#[test]
fn a_namespace_that_lost_the_accounts_binding_gets_it_back_and_keeps_its_secrets() {
    let world = World::new();
    let [key, _] = onboard(&world);
    world.repo.write("secrets/db.yaml", encrypt(&key, "password: one")).python("a", "1", "secrets: [db]");
    world.push().exits(0);
    let others = || world.revisions().into_iter().filter(|(name, _)| name != "RoleBinding/fission-gitops").collect();
    let before: Vec<_> = others();
    world.cluster.delete(Kind::RoleBinding, &world.namespace, "fission-gitops");
    let _server = world.serve();
    wait_until("it is back", || world.cluster.get(Kind::RoleBinding, &world.namespace, "fission-gitops").is_some());
    assert_eq!(others(), before);

    let secret = world.versions(Kind::Secret, "db").remove(0);
    world.cluster.delete(Kind::Secret, &world.namespace, name(&secret));
    wait_until("the secret is repaired", || world.versions(Kind::Secret, "db").len() == 1);
}
