//! A namespace that was run by hand moves in, and keeps its URLs.

use base64::{Engine, prelude::BASE64_STANDARD};
use fission_gitops::fission::{Enroller, withdraw};
use model::platform::Tenant;
use planner::{
    capabilities::Tenancy,
    render::{Kind, guardrails::Guardrails},
};
use serde_json::{Value, json};

use crate::{
    import::{function, import_namespace, object, trigger},
    lab::{Lab, assert_all_answered, capabilities, get, under_load},
    support::{block_on, cluster::path, eventually, wait_until},
    world::{Server, World},
};

/// Makes the function `hello`, with a config, and returns the prefix of its route.
fn deploy_by_hand(world: &World) -> String {
    let (namespace, prefix) = (&world.namespace, format!("/old/{}", world.tenant));
    let code = format!("def main():\n    return open('/configs/{namespace}/words/greeting').read()\n");
    let archive = json!({ "type": "literal", "literal": BASE64_STANDARD.encode(code) });
    let runtime = json!({ "image": "ghcr.io/fission/python-env:1.35.0" });
    let mut hello = function("hello", namespace, "py", "hello", "");
    hello["spec"]["configmaps"] = json!([{ "name": "words", "namespace": namespace }]);
    let route = json!({ "relativeurl": format!("{prefix}/hello"), "methods": ["GET"] });
    for (kind, object) in [
        (Kind::ConfigMap, json!({ "metadata": { "name": "words" }, "data": { "greeting": "hello by hand" } })),
        (Kind::Environment, object("Environment", "py", json!({ "version": 3, "poolsize": 2, "runtime": runtime }))),
        (
            Kind::Package,
            object(
                "Package",
                "hello",
                json!({ "environment": { "name": "py", "namespace": namespace }, "deployment": archive }),
            ),
        ),
        (Kind::Function, hello),
        (Kind::HTTPTrigger, trigger("HTTPTrigger", "by-hand", "hello", route)),
    ] {
        world.cluster.create(&path(kind, namespace, ""), &object);
    }
    prefix
}

fn make_namespace(world: &World) {
    world.cluster.create(&path(Kind::Namespace, "", ""), &json!({ "metadata": { "name": world.namespace } }));
}

/// Imports the namespace into the repo, names it in the platform file, and commits.
fn move_in(world: &World, prefix: &str) {
    import_namespace(world, &world.namespace, &["--prefix", prefix, "--out", "repo"]).exits(0);
    world.configure("", &format!("namespace: {}, prefix: {prefix}", world.namespace));
    world.repo.commit("Move in");
}

fn hello(world: &World, server: &Server) -> Value {
    let status = server.run(&["status", &world.tenant, "-o", "json"]).stdout;
    serde_json::from_str::<Value>(&status).unwrap_or_default()["targets"][0]["functions"][0].clone()
}

/// Approves the two holds of a move.
fn approve_each(world: &World, server: &Server) {
    for cause in ["guardrails would land on", "belongs to the trigger `by-hand`"] {
        // A hold is not listed while Fission restarts for a new tenant, so one try may miss it.
        wait_until(cause, || {
            assert_eq!(world.cluster.names(Kind::HTTPTrigger, &world.namespace), ["by-hand"]);
            let status = server.run(&["status", &world.tenant, "-o", "json"]).stdout;
            let hold = serde_json::from_str::<Value>(&status).unwrap_or_default()["targets"][0]["holds"][0].clone();
            let id = hold["id"].as_str().filter(|_| hold.to_string().contains(cause));
            id.is_some_and(|id| server.run(&["approve", &world.tenant, "--hold", id, "-r", "moving in"]).code == 0)
        });
    }
    wait_until("the release serves", || hello(world, server)["release"].is_string());
    let routes = world.list(Kind::HTTPTrigger);
    assert_eq!((routes.len(), &routes[0]["spec"]["functionref"]["name"]), (1, &hello(world, server)["release"]));
}

#[test]
fn each_takeover_waits_for_approval_and_what_is_not_ours_is_never_pruned() {
    let world = World::new();
    make_namespace(&world);
    let prefix = deploy_by_hand(&world);
    let pod = json!({ "metadata": { "name": "old" }, "spec": { "containers": [{ "name": "old", "image": "old" }] } });
    world.cluster.create(&format!("/api/v1/namespaces/{}/pods", world.namespace), &pod);
    move_in(&world, &prefix);

    let diff =
        world.run(&["diff", "--config", "platform.yaml"]).exits(1).says("guardrails would land on 1 running pod");
    diff.says("+ NetworkPolicy").says("+ ResourceQuota").says("pod-security.kubernetes.io/enforce");
    world.sync().exits(1).says("held");
    assert!(world.list(Kind::NetworkPolicy).is_empty() && world.list(Kind::ResourceQuota).is_empty());

    let server = world.serve_api();
    approve_each(&world, &server);
    assert_eq!(world.list(Kind::HTTPTrigger)[0]["spec"]["relativeurl"], format!("{prefix}/hello"));
    let greeting = |config: Option<Value>| config.unwrap_or_default()["data"]["greeting"].take();
    world.repo.write("configs/words.yaml", "greeting: hello from git").commit("Change the greeting");
    wait_until("the config follows git", || {
        greeting(world.version_read_by("hello", Kind::ConfigMap, "words")) == "hello from git"
    });
    assert_eq!(greeting(world.cluster.get(Kind::ConfigMap, &world.namespace, "words")), "hello by hand");

    world.repo.remove("hello").commit("Remove it\n\nConfirm-Delete: yes");
    wait_until("our objects are pruned", || world.of("hello", Kind::Package).is_empty());
    let left = [Kind::Function, Kind::Package].map(|kind| world.cluster.names(kind, &world.namespace));
    assert_eq!(left, [["hello"], ["hello"]]);
    assert!(world.cluster.get(Kind::Environment, &world.namespace, "py").is_some());
}

/// A namespace that an admin added to Fission, with no mark of ours on anything in it.
struct ServedByHand(Option<Lab>);

impl ServedByHand {
    fn new() -> Self {
        let (lab, capabilities) = (Lab::new(), capabilities());
        let (tenant, home) = (Tenant::alone(lab.tenant.parse().unwrap()).unwrap(), lab.home.parse().unwrap());
        make_namespace(&lab);
        let needed = Guardrails::new(&home, &tenant.target(model::names::TargetId::PRODUCTION), &capabilities, true);
        let is_for_fission =
            |kind| matches!(kind, Kind::ServiceAccount | Kind::Role | Kind::RoleBinding | Kind::Secret);
        for object in needed.contents.iter().filter(|object| is_for_fission(object.key.kind)) {
            let mut body = object.body();
            body["metadata"] = json!({ "name": object.key.name });
            if matches!(object.key.kind, Kind::Role | Kind::RoleBinding) {
                body["metadata"]["name"] = json!(format!("admins-{}", object.key.name));
            }
            if let Some(Value::String(role)) = body.pointer_mut("/roleRef/name") {
                role.insert_str(0, "admins-");
            }
            lab.cluster.create(&path(object.key.kind, &lab.namespace, ""), &body);
        }
        let served = Self(Some(lab));
        let Some(lab) = &served.0 else { unreachable!() };
        if capabilities.running.unwrap().tenancy == Tenancy::Static {
            let (enroller, task) = Enroller::new(lab.cluster.api.clone());
            block_on(async {
                let _task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(task));
                enroller.enroll(capabilities.namespace, tenant.namespace).await.unwrap();
            });
            wait_until("Fission has restarted", || crate::lab::capabilities().running.unwrap().rolled_out);
        } else {
            let enabled = json!({ "metadata": { "labels": { "fission.io/enabled": "true" } } });
            lab.cluster.patch(Kind::Namespace, "", &lab.namespace, &enabled);
        }
        served
    }
}

impl Drop for ServedByHand {
    /// Only a Fission that serves the namespace lets go of its Functions, and one that serves a missing namespace crashes.
    fn drop(&mut self) {
        let Some(lab) = self.0.take() else { return };
        let (cluster, namespace) = (lab.cluster, lab.namespace.clone());
        cluster
            .names(Kind::Function, &namespace)
            .iter()
            .for_each(|name| cluster.delete(Kind::Function, &namespace, name));
        wait_until("the Functions are gone", || lab.list(Kind::Function).is_empty());
        drop(lab);
        block_on(withdraw(&cluster.api, &capabilities().namespace, &[namespace.parse().unwrap()])).unwrap();
        cluster.delete(Kind::Namespace, "", &namespace);
    }
}

#[test]
fn a_function_made_by_hand_moves_in_under_load_and_its_url_never_fails() {
    let served = ServedByHand::new();
    let lab = served.0.as_ref().unwrap();
    let prefix = deploy_by_hand(lab);
    let url = format!("{}{prefix}/hello", lab.router);
    eventually("the old function answers", || (get(&url).0 == 200).then_some(()));
    let answers = under_load(&url, || {
        move_in(lab, &prefix);
        let server = lab.serve_api();
        approve_each(lab, &server);
        lab.repo.write("hello/main.py", "def main():\n    return 'hello from git'\n").commit("Change it");
        wait_until("the push answers", || get(&url).1 == "hello from git");
    });
    assert_all_answered(&answers);
    assert!(lab.cluster.get(Kind::Function, &lab.namespace, "hello").is_some());
}

#[test]
fn fifty_functions_build_once_and_their_stored_archive_can_be_imported() {
    let lab = Lab::new();
    // Too large for a literal, and hard to compress.
    let ballast: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(400_000).collect();
    let documents = (0..50).map(|n| format!("name: f{n}\nruntime: python\nentrypoint: main.f{n}\n"));
    let code = (0..50).map(|n| format!("def f{n}():\n    return '{n}'\n")).collect::<String>();
    lab.configure("plans: {default: {cpu: 32, memory: 64Gi, poolSize: 4}}", "");
    lab.repo.write("shop/function.yaml", documents.collect::<Vec<_>>().join("---\n")).write("shop/main.py", &code);
    lab.repo.write("shop/requirements.txt", "# Nothing, so that no index is needed.\n").write("shop/ballast", &ballast);
    lab.push().exits(0);
    let packages = lab.list(Kind::Package);
    assert_eq!((lab.list(Kind::Function).len(), packages.len()), (50, 2));
    assert_eq!(packages[0]["status"]["buildstatus"], "succeeded");
    assert_eq!([lab.answer("/f0"), lab.answer("/f49")], ["0", "49"]);

    // The same archive, under objects that are not ours.
    let mut package = object("Package", "theirs", json!({ "deployment": packages[1]["spec"]["deployment"] }));
    package["spec"]["environment"] = json!({ "name": "python", "namespace": lab.namespace });
    lab.cluster.create(&path(Kind::Package, &lab.namespace, ""), &package);
    let theirs = function("theirs", &lab.namespace, "python", "theirs", "main.f0");
    lab.cluster.create(&path(Kind::Function, &lab.namespace, ""), &theirs);
    let imported = import_namespace(&lab, &lab.namespace, &["--out", "out"]);
    lab.cluster.delete(Kind::Function, &lab.namespace, "theirs");
    wait_until("it is gone", || lab.cluster.get(Kind::Function, &lab.namespace, "theirs").is_none());
    imported.exits(0);
    assert_eq!(std::fs::read(lab.file("out/theirs/ballast")).unwrap(), ballast);
}

#[test]
fn an_old_schedule_is_replaced_and_does_not_fire_beside_ours() {
    let world = World::new();
    make_namespace(&world);
    deploy_by_hand(&world);
    world.cluster.delete(Kind::HTTPTrigger, &world.namespace, "by-hand");
    let schedule = |name, function| {
        let schedule = trigger("TimeTrigger", name, function, json!({ "cron": "@hourly" }));
        world.cluster.create(&path(Kind::TimeTrigger, &world.namespace, ""), &schedule);
    };
    schedule("old", "hello");
    move_in(&world, "/old");
    schedule("unrelated", "other");
    world.sync().exits(1).says("a schedule of `hello` belongs to the trigger `old`");
    assert_eq!(world.cluster.names(Kind::TimeTrigger, &world.namespace), ["old", "unrelated"]);

    let server = world.serve_api();
    server.settled(&world.tenant, &world.repo.git(&["rev-parse", "HEAD"]));
    server.run(&["approve", &world.tenant, "--hold", &server.hold(&world.tenant), "-r", "moving in"]).exits(0);
    wait_until("the release serves", || hello(&world, &server)["release"].is_string());
    let called = world.list(Kind::TimeTrigger).into_iter().map(|mut it| it["spec"]["functionref"]["name"].take());
    assert_eq!(called.collect::<Vec<_>>(), [hello(&world, &server)["release"].take(), "other".into()]);
}
