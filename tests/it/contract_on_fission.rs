//! Fission's own behaviour, with objects that are made by hand. Run on real Fission, these keep the stand-in true.

use std::{
    collections::BTreeSet,
    io::{Cursor, Write},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use planner::render::Kind;
use serde_json::{Value, json};
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::{
    import::{function, object, trigger},
    lab::{Lab, capabilities},
    support::{
        block_on,
        cluster::{name, path},
        eventually,
        http::{Answer, client, send},
        wait_until, within,
    },
};

const PYTHON: &str = "ghcr.io/fission/python-env:1.35.0";
const HANDLERS: &str = "from flask import request
def one():
    return 'one ' + request.path + request.headers.get('X-Fission-Params-Rest', '')
def two():
    return 'two'
";

/// A namespace that Fission serves, with no function of the product's in it.
struct ByHand(Lab);

impl ByHand {
    fn new() -> Self {
        let lab = Lab::new();
        lab.push().exits(0);
        let namespace = lab.namespace.parse().unwrap();
        wait_until("Fission serves the namespace", || {
            let fission = capabilities().running.unwrap();
            let is_tenant = || lab.cluster.get(Kind::FissionTenant, "", &lab.namespace).is_some();
            fission.rolled_out && (fission.listed.contains(&namespace) || is_tenant())
        });
        Self(lab)
    }

    fn create(&self, kind: Kind, object: &Value) {
        self.0.cluster.create(&path(kind, &self.0.namespace, ""), object);
    }

    fn environment(&self, name: &str, runtime: Value) {
        let spec = json!({ "version": 3, "poolsize": 1, "runtime": runtime });
        self.create(Kind::Environment, &object("Environment", name, spec));
    }

    /// Waits until the build manager is done with the Package, and returns its status.
    fn package(&self, name: &str, environment: &str, mut spec: Value) -> Value {
        spec["environment"] = json!({ "name": environment, "namespace": self.0.namespace });
        self.create(Kind::Package, &object("Package", name, spec));
        eventually("the Package has settled", || {
            let status = self.0.cluster.get(Kind::Package, &self.0.namespace, name)?["status"].take();
            matches!(status["buildstatus"].as_str()?, "none" | "succeeded" | "failed").then_some(status)
        })
    }

    fn function(&self, name: &str, environment: &str, package: &str, entrypoint: &str) {
        self.create(Kind::Function, &function(name, &self.0.namespace, environment, package, entrypoint));
    }

    /// `spec` has paths below the tenant's own. It waits until the router gives `reason`.
    fn route(&self, name: &str, function: &str, mut spec: Value, reason: &str) {
        for key in ["relativeurl", "prefix"] {
            spec[key] = json!(spec[key].as_str().map(|path| format!("/{}{path}", self.0.tenant)).unwrap_or_default());
        }
        spec["methods"] = json!(["GET", "POST"]);
        let reference = spec.get("functionref").cloned();
        let mut trigger = trigger("HTTPTrigger", name, function, spec);
        if let Some(reference) = reference {
            trigger["spec"]["functionref"] = reference;
        }
        self.create(Kind::HTTPTrigger, &trigger);
        wait_until(&format!("`{name}` has the reason {reason}"), || {
            let trigger = self.0.cluster.get(Kind::HTTPTrigger, &self.0.namespace, name).unwrap();
            trigger["status"]["conditions"].as_array().is_some_and(|all| all.iter().any(|it| it["reason"] == reason))
        });
    }

    fn call(&self, method: Method, route: &str, headers: &[(&str, &str)]) -> Answer {
        let request = client().request(method, self.0.url(route));
        send(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)))
    }

    fn load(&self, route: &str, entrypoint: &str) -> u16 {
        let order = json!({ "filepath": "/userfunc/deployarchive", "functionName": entrypoint });
        send(client().post(self.0.url(route)).json(&order)).status
    }

    fn pods(&self, selector: &str) -> Vec<Value> {
        block_on(self.0.cluster.api.list::<Value>(&format!("/api/v1/namespaces/{}/pods", self.0.namespace), selector))
            .unwrap()
    }

    /// Starts a Function in a Deployment, whose pod stays when it fails, and waits for `error` in its fetcher's log.
    fn fails_to_start(&self, package: &str, error: &str) {
        let mut function = function(package, &self.0.namespace, "py", package, "main.one");
        function["spec"]["InvokeStrategy"]["ExecutionStrategy"] =
            json!({ "ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 1, "SpecializationTimeout": 120 });
        self.create(Kind::Function, &function);
        wait_until(error, || {
            self.pods(&format!("functionName={package}")).iter().any(|pod| {
                let path = format!("/api/v1/namespaces/{}/pods/{}/log?container=fetcher", self.0.namespace, name(pod));
                let log = block_on(self.0.cluster.api.text(Method::GET, &path, "text/plain", String::new()));
                log.is_ok_and(|log| log.lines().any(|it| it.contains("error specializing") && it.contains(error)))
            })
        });
    }
}

/// Fission lets go of a Function only while it serves the namespace.
impl Drop for ByHand {
    fn drop(&mut self) {
        for function in self.0.list(Kind::Function) {
            self.0.cluster.delete(Kind::Function, &self.0.namespace, name(&function));
        }
        // Real Fission first waits two minutes for a Deployment that cannot start.
        let is_gone = || self.0.list(Kind::Function).is_empty().then_some(());
        within(Duration::from_secs(300), "the Functions are gone", is_gone);
    }
}

fn zipped(file: &str, text: &str) -> Value {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file(file, SimpleFileOptions::default().unix_permissions(0o644)).unwrap();
    zip.write_all(text.as_bytes()).unwrap();
    json!({ "type": "literal", "literal": BASE64_STANDARD.encode(zip.finish().unwrap().into_inner()) })
}

#[test]
fn the_router_follows_precedence_weights_and_cors() {
    let fission = ByHand::new();
    fission.environment("py", json!({ "image": PYTHON }));
    fission.package("code", "py", json!({ "deployment": zipped("main.py", HANDLERS) }));
    for name in ["one", "two"] {
        fission.function(name, "py", "code", &format!("main.{name}"));
    }
    let weights = json!({ "type": "function-weights", "name": "", "functionweights": { "one": 50, "two": 50 } });
    let cors = json!({ "allowOrigins": ["https://a.example"] });
    for (name, function, spec, reason) in [
        ("prefix", "one", json!({ "prefix": "/a" }), "RouteAdmitted"),
        ("longer", "one", json!({ "prefix": "/a/kept", "keepPrefix": true }), "RouteAdmitted"),
        ("pattern", "one", json!({ "relativeurl": "/a/{rest:(?is)x/.*}" }), "RouteAdmitted"),
        ("hosted", "two", json!({ "prefix": "/a", "host": "b.example" }), "RouteAdmitted"),
        ("weighted", "", json!({ "relativeurl": "/both", "functionref": weights }), "RouteAdmitted"),
        ("shared", "two", json!({ "relativeurl": "/cors", "corsConfig": cors }), "RouteAdmitted"),
        ("second", "two", json!({ "prefix": "/a" }), "RouteConflict"),
        ("dangling", "absent", json!({ "relativeurl": "/absent" }), "FunctionNotFound"),
    ] {
        fission.route(name, function, spec, reason);
    }

    let kept = format!("one /{}/a/kept/b", fission.0.tenant);
    let answers = ["/a", "/a/b", "/a/kept/b", "/a/X/y"].map(|route| fission.0.answer(route));
    assert_eq!(answers, ["one /", "one /b", &kept, "one /X/y"]);
    assert_eq!(fission.0.answer("/a/x%2Fy"), "one /x/y", "the path is decoded before it is matched");
    assert_eq!(fission.call(Method::GET, "/a/x/y", &[("host", "b.example")]).body, "two");
    let refused = [(Method::GET, "/ab"), (Method::GET, "/absent"), (Method::PUT, "/a")];
    assert_eq!(refused.map(|(method, route)| fission.call(method, route, &[]).status), [404, 404, 405]);
    let drawn: BTreeSet<_> = (0..40).map(|_| fission.0.answer("/both")).collect();
    assert_eq!(Vec::from_iter(drawn), ["one /", "two"]);

    let preflight = |origin| {
        fission.call(Method::OPTIONS, "/cors", &[("origin", origin), ("access-control-request-method", "POST")])
    };
    assert_eq!([preflight("https://a.example").status, preflight("https://b.example").status], [204, 403]);
    let shared = fission.call(Method::GET, "/cors", &[("origin", "https://a.example")]);
    assert_eq!(shared.headers["access-control-allow-origin"], "https://a.example");
}

#[test]
fn python_takes_a_second_load_and_node_refuses_it() {
    let fission = ByHand::new();
    let script = "module.exports = async () => ({ status: 200, body: 'node' });";
    for (name, image, archive, entrypoint) in [
        ("py", PYTHON, zipped("main.py", HANDLERS), "main.one"),
        ("js", "ghcr.io/fission/node-env:1.35", zipped("index.js", script), "index"),
    ] {
        fission.environment(name, json!({ "image": image }));
        fission.package(name, name, json!({ "deployment": archive }));
        let mut function = function(name, &fission.0.namespace, name, name, entrypoint);
        // Every call then goes to one pod.
        function["spec"]["requestsPerPod"] = json!(10);
        fission.create(Kind::Function, &function);
        fission.route(name, name, json!({ "prefix": format!("/{name}") }), "RouteAdmitted");
    }
    assert_eq!([fission.0.answer("/py"), fission.0.answer("/js")], ["one /", "node"]);
    assert_eq!(
        [fission.load("/py//v2/specialize", "main.two"), fission.load("/js/v2/specialize", "index")],
        [200, 400]
    );
    assert_eq!([fission.0.answer("/py"), fission.0.answer("/js")], ["two", "node"]);
}

#[test]
fn what_fission_cannot_take_is_refused_or_never_starts() {
    let fission = ByHand::new();
    let namespace = &fission.0.namespace;
    let literal = |bytes| {
        let archive = json!({ "type": "literal", "literal": BASE64_STANDARD.encode(vec![0; bytes]) });
        object(
            "Package",
            "a",
            json!({ "environment": { "name": "py", "namespace": namespace }, "deployment": archive }),
        )
    };
    let on_host = json!({ "image": PYTHON, "podspec": { "containers": [], "hostNetwork": true } });
    let route = |spec| trigger("HTTPTrigger", "a", "a", spec);
    for (kind, object, is_admitted) in [
        (Kind::Package, literal(262_144), true),
        (Kind::Package, literal(262_145), false),
        (Kind::Function, function("a", namespace, "py", "a", ""), true),
        (Kind::Function, function("a", "default", "py", "a", ""), false),
        (Kind::Environment, object("Environment", "a", json!({ "version": 3, "runtime": on_host })), false),
        (Kind::HTTPTrigger, route(json!({ "relativeurl": "", "prefix": "/a" })), true),
        (Kind::HTTPTrigger, route(json!({ "prefix": "/a" })), false),
        (Kind::HTTPTrigger, route(json!({ "relativeurl": "/fission-function/a" })), false),
    ] {
        let path = format!("{}?dryRun=All", path(kind, namespace, ""));
        let tried = block_on(fission.0.cluster.api.text(Method::POST, &path, "application/json", object.to_string()));
        assert_eq!(tried.is_ok(), is_admitted, "{kind} {:.200}: {:?}", object.to_string(), tried.err());
    }

    let unlisted = json!({ "image": PYTHON, "container": { "name": "unlisted" }, "podspec": { "containers": [] } });
    fission.environment("unlisted", unlisted);
    fission.environment("py", json!({ "image": PYTHON }));

    // The script is in an annotation, which the builder's pod gets too.
    let file = json!({ "path": "build.sh", "fieldRef": { "fieldPath": "metadata.annotations['example.com/build']" } });
    let builder = json!({
        "image": "ghcr.io/fission/python-builder:1.35.0",
        "container": { "name": "builder", "volumeMounts": [{ "name": "script", "mountPath": "/script" }] },
        "podspec": { "containers": [], "volumes": [{ "name": "script", "downwardAPI": { "items": [file] } }] },
    });
    let spec = json!({ "version": 3, "poolsize": 0, "runtime": { "image": PYTHON }, "builder": builder });
    let mut building = object("Environment", "building", spec);
    let script = r#"echo "in $SRC_PKG"; build; ln -s main.py "$DEPLOY_PKG/link""#;
    building["metadata"]["annotations"] = json!({ "example.com/build": script });
    fission.create(Kind::Environment, &building);
    let source = json!({ "source": zipped("main.py", HANDLERS), "buildcmd": "/bin/sh /script/build.sh" });
    let linked = fission.package("linked", "building", source.clone());
    assert!(linked["buildstatus"] == "succeeded", "{linked}");
    assert!(linked["buildlog"].as_str().unwrap().starts_with("in /packages/linked-"), "{linked}");
    assert_eq!(fission.package("unbuilt", "absent", source)["buildstatus"], "failed");

    fission.fails_to_start("linked", "is a symlink");
    fission.fails_to_start("unbuilt", "has a status of failed");
    fission.fails_to_start("deleted", "error getting package information");
    assert_eq!(fission.pods("environmentName=unlisted"), Vec::<Value>::new());
}

/// The status of an unsigned call to one of Fission's services, if it can be reached.
async fn call_unsigned(pods: &kube::Api<Pod>, service: &str, port: u16, path: &str) -> Option<StatusCode> {
    let pod = pods.list(&ListParams::default().labels(&format!("svc={service}"))).await.ok()?.items.pop()?;
    let stream = pods.portforward(&pod.metadata.name?, &[port]).await.ok()?.take_stream(port)?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.ok()?;
    tokio::spawn(connection);
    let request = Request::post(path).header("host", service).body(String::new()).unwrap();
    Some(sender.send_request(request).await.ok()?.status())
}

#[test]
fn the_executor_and_the_storage_service_refuse_an_unsigned_call() {
    let lab = Lab::new();
    let pods = kube::Api::namespaced(lab.cluster.api.client.clone(), capabilities().namespace.as_str());
    for (service, port, path) in [("executor", 8888, "/v2/getServiceForFunction"), ("storagesvc", 8000, "/v1/archive")]
    {
        let status = eventually("the service answers", || block_on(call_unsigned(&pods, service, port, path)));
        assert_eq!(status, 401, "{service}");
    }
}
