//! The keys of `function.yaml` and of the platform file that no other test shows to work on Fission.

use std::{fs, os::unix::fs::PermissionsExt};

use planner::render::Kind;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    lab::{Lab, get},
    signatures::{commit_as, new_key},
    support::{
        block_on,
        cluster::path,
        eventually,
        http::{client, send},
    },
};

const MANIFEST: &str = "
name: orders
runtime: python
entrypoint: app.handle
source: {dir: src, include: [../lib], exclude: [notes.txt]}
build: ./build.sh
http:
  - path: /orders/{id}
    methods: [GET, PUT]
    cors: {origins: ['https://shop.example.com'], headers: [X-Trace], credentials: true}
  - {prefix: /files, keepPrefix: true}
scale: {min: 1, max: 2}
resources: {cpu: 200m, memory: 200Mi}
timeout: 8s
env: {GREETING: hello}
ttl: 30d
expires: 2999-01-01
";

const APP: &str = "import os, time
from flask import request
from lib.shared import WORD
def handle():
    id = request.headers.get('X-Fission-Params-Id')
    if id == 'slow':
        time.sleep(12)
    files = sorted(name for name in os.listdir(os.path.dirname(__file__)) if name.endswith('.txt'))
    return ' '.join([os.environ['GREETING'], WORD, *files, request.method, id or request.path])
";

fn pods(lab: &Lab, selector: &str) -> Vec<Value> {
    block_on(lab.cluster.api.list(&format!("/api/v1/namespaces/{}/pods", lab.namespace), selector)).unwrap()
}

#[test]
fn a_function_answers_as_each_key_of_its_manifest_says() {
    let lab = Lab::new();
    let build = "#!/bin/sh\ncp -r \"$SRC_PKG\" \"$DEPLOY_PKG\" && touch \"$DEPLOY_PKG/built.txt\"\n";
    lab.repo.write("shop/function.yaml", MANIFEST).write("shop/src/app.py", APP).write("shop/src/build.sh", build);
    lab.repo.write("shop/src/notes.txt", "").write("lib/shared.py", "WORD = 'shared'");
    fs::set_permissions(lab.repo.path.join("shop/src/build.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    lab.repo
        .python("unbuilt", "unbuilt", "build: false\nrequestsPerPod: 2")
        .write("unbuilt/requirements.txt", "no-such-package");
    lab.repo.python("quiet", "quiet", "http: false");
    lab.push().exits(0);

    assert_eq!(lab.answer("/orders/7"), "hello shared built.txt GET 7");
    assert_eq!(lab.answer("/files/a"), format!("hello shared built.txt GET /{}/files/a", lab.tenant));
    let call = |method| client().request(method, lab.url("/orders/7")).header("origin", "https://shop.example.com");
    let put = send(call(Method::PUT));
    assert_eq!(put.body, "hello shared built.txt PUT 7");
    assert_eq!(put.headers["access-control-allow-origin"], "https://shop.example.com");
    assert_eq!(put.headers["access-control-allow-credentials"], "true");
    let preflight = call(Method::OPTIONS).header("access-control-request-method", "PUT");
    let preflight = send(preflight.header("access-control-request-headers", "x-trace"));
    assert!(preflight.headers["access-control-allow-headers"].to_str().unwrap().eq_ignore_ascii_case("x-trace"));
    assert_eq!(send(call(Method::DELETE)).status, 405);
    assert_eq!((lab.answer("/unbuilt"), get(&lab.url("/quiet")).0), ("unbuilt".to_owned(), 404));
    let resources = &pods(&lab, "executorType=newdeploy")[0]["spec"]["containers"][0]["resources"];
    assert_eq!(resources["limits"], json!({ "cpu": "200m", "memory": "200Mi" }));
    let (status, body) = get(&lab.url("/orders/slow"));
    assert!(status >= 500 && body.contains("\"reason\""), "the router did not cut the call off: {status} {body}");
}

#[test]
fn a_function_answers_with_each_key_of_its_tenant_plan_and_runtime_set() {
    let lab = Lab::new();
    let host = format!("{}.example.com", lab.tenant);
    let runtimes = "runtimes:
  science:
    like: python
    image: ghcr.io/fission/python-env:1.35.1
    builder: ghcr.io/fission/python-builder:1.35.0
    pullSecret: registry";
    let plans = "plans:
  small: {cpu: 2, memory: 2Gi, functions: 1, environments: 2, poolSize: 2, egress: none, runtimeClass: sandbox,
    ttl: 30d, maxTtl: 90d, previews: {max: 1, ttl: 1d}}";
    let tenant = format!(
        "branch: release, path: functions, plan: small, host: {host}, prefix: /v1, pullSecret: registry, \
         allow: [{{namespace: default, port: 9092}}], statuses: false, signingKeys: ['{}']",
        new_key(&lab, "tenant-dev", "ed25519")
    );
    lab.configure(&format!("{runtimes}\n{plans}"), &tenant);
    lab.repo.git(&["checkout", "--quiet", "-b", "release"]);
    lab.repo.write("functions/README.md", "The functions go here.");
    commit_as(&lab, "tenant-dev");
    lab.sync().exits(0);
    let secret = json!({
        "metadata": { "name": "registry" },
        "type": "kubernetes.io/dockerconfigjson",
        "stringData": { ".dockerconfigjson": "{}" },
    });
    lab.cluster.create(&path(Kind::Secret, &lab.namespace, ""), &secret);

    lab.repo.python("functions/hello", "hello", "").write("functions/hello/function.yaml", "runtime: science");
    lab.repo.write("functions/hello/requirements.txt", "# Nothing.\n").python("outside", "outside", "");
    lab.repo.python("functions/surplus", "surplus", "");
    commit_as(&lab, "tenant-dev");
    lab.sync().exits(1).says("surplus").says("1 function");

    let call = |host: &str| send(client().get(format!("{}/v1/hello", lab.router)).header("host", host));
    let answer = eventually("the router knows the route", || Some(call(&host)).filter(|it| it.status != 404));
    assert_eq!((answer.body.as_str(), call("other.example.com").status), ("hello", 404));
    assert_eq!(["hello", "surplus", "outside"].map(|name| lab.of(name, Kind::Function).len()), [1, 0, 0]);
    eventually("the pool is full again", || (pods(&lab, "managed=true").len() == 2).then_some(()));
    let pod = &pods(&lab, "executorType=poolmgr")[0]["spec"];
    assert_eq!(
        json!([pod["containers"][0]["image"], pod["imagePullSecrets"][0]["name"], pod["runtimeClassName"]]),
        json!(["ghcr.io/fission/python-env:1.35.1", "registry", "sandbox"])
    );
}
