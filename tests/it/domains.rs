//! A tenant's Ingress or HTTPRoute, as the API server takes it. No controller acts on either here.

use planner::render::Kind;
use serde_json::{Value, json};

use crate::{
    support::cluster::{Cluster, name, path},
    world::World,
};

#[test]
fn a_domain_exposes_the_tenants_public_routes_and_nothing_else() {
    let cluster = Cluster::start();
    cluster.create(&path(Kind::Namespace, "", ""), &json!({ "metadata": { "name": "fission" } }));
    let world = World::on(&cluster);
    let configure = |domain: &str| {
        world.configure("routerUrl: http://fn.example.com", &format!("host: shop.example.com, {domain}"))
    };
    let only = |kind| Some(cluster.list(kind, "fission")).filter(|all| all.len() == 1).unwrap().remove(0);
    configure(
        "ingress: {tlsSecret: shop.example.com-tls, annotations: {cert-manager.io/cluster-issuer: public, old: kept}}",
    );
    world.repo.python("a", "1", "http: [{path: /a}, {path: '/orders/{id}'}, {prefix: /docs}]");
    world.repo.python("inner", "1", "private: true");
    world.push().exits(0).says("https://shop.example.com/a");
    let ingress = only(Kind::Ingress);
    world.run(&["render", "repo", "--config", "platform.yaml", "--tenant", &world.tenant]).says(name(&ingress));
    assert_eq!(
        ingress["spec"]["tls"],
        json!([{ "hosts": ["shop.example.com"], "secretName": "shop.example.com-tls" }])
    );
    assert_eq!(ingress["metadata"]["annotations"]["cert-manager.io/cluster-issuer"], "public");
    let paths = ingress["spec"]["rules"][0]["http"]["paths"].as_array().unwrap();
    let paths: Vec<Value> = paths.iter().map(|it| json!([it["pathType"], it["path"]])).collect();
    assert_eq!(json!(paths), json!([["Exact", "/a"], ["Prefix", "/docs"], ["Prefix", "/orders"]]));

    cluster.patch(
        Kind::Ingress,
        "fission",
        name(&ingress),
        &json!({ "metadata": { "annotations": { "theirs": "x" } } }),
    );
    configure("ingress: {tlsSecret: shop.example.com-tls, annotations: {cert-manager.io/cluster-issuer: private}}");
    world.repo.python("short", "1", "http: [{path: '/{code}'}]");
    world.push().exits(1).says("would expose paths of the router's own");
    let annotations = only(Kind::Ingress)["metadata"]["annotations"].take();
    let now = ["cert-manager.io/cluster-issuer", "old", "theirs"].map(|name| annotations[name].as_str());
    assert_eq!(now, [Some("private"), None, Some("x")]);

    world.repo.remove("short");
    configure("gateway: {name: edge, namespace: gateways}");
    world.push().exits(1).says("the cluster has no Gateway API");
    only(Kind::Ingress);
    cluster.install_crd(Kind::HTTPRoute);
    world.sync().exits(0);
    let route = only(Kind::HTTPRoute)["spec"].take();
    assert_eq!((&route["hostnames"], &route["parentRefs"][0]["name"]), (&json!(["shop.example.com"]), &json!("edge")));
    assert_eq!(route["rules"][0]["matches"][2]["path"], json!({ "type": "PathPrefix", "value": "/orders" }));
    assert!(cluster.list(Kind::Ingress, "fission").is_empty());

    let refusal = json!({ "type": "Accepted", "status": "False", "message": "no listener takes that namespace" });
    let status = json!({ "status": { "parents": [{ "conditions": [refusal] }] } });
    cluster.patch(Kind::HTTPRoute, "fission", &format!("{}/status", name(&only(Kind::HTTPRoute))), &status);
    world.sync().exits(1).says("the Gateway refused the tenant's routes: no listener takes that namespace");
}
