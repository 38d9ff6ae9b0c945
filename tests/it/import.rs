//! `import` on spec directories, and what the result deploys as.

use std::{fs, io::Write};

use planner::render::Kind;
use serde_json::{Value, json};

use crate::{
    support::{cluster::path, repo::Repo},
    world::{Run, World},
};

/// A project that `fission spec` would deploy, beside the tenant's repo.
struct Project<'a> {
    world: &'a World<'a>,
    files: Repo,
}

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({ "apiVersion": "fission.io/v1", "kind": kind, "metadata": { "name": name }, "spec": spec })
}

pub fn trigger(kind: &str, name: &str, function: &str, mut spec: Value) -> Value {
    spec["functionref"] = json!({ "type": "name", "name": function });
    object(kind, name, spec)
}

/// In the warm pool, with the values that the Fission CLI fills in.
pub fn function(name: &str, namespace: &str, environment: &str, package: &str, entrypoint: &str) -> Value {
    let strategy = json!({ "ExecutorType": "poolmgr", "MinScale": 0, "MaxScale": 0, "SpecializationTimeout": 120 });
    let spec = json!({
        "environment": { "name": environment, "namespace": namespace },
        "package": { "packageref": { "name": package, "namespace": namespace }, "functionName": entrypoint },
        "InvokeStrategy": { "StrategyType": "execution", "ExecutionStrategy": strategy },
        "functionTimeout": 60, "idletimeout": 120, "concurrency": 500, "requestsPerPod": 1,
    });
    object("Function", name, spec)
}

impl<'a> Project<'a> {
    fn new(world: &'a World<'a>) -> Self {
        let project = Self { world, files: Repo::init(world.file("project")) };
        project.environment("py", json!({ "runtime": { "image": "fission/python-env" } }));
        project
    }

    fn add(&self, object: Value) -> &Self {
        let name = object["metadata"]["name"].as_str().or(object["name"].as_str()).unwrap();
        let file = format!("specs/{}-{name}.yaml", object["kind"].as_str().unwrap());
        self.files.write(&file, serde_yaml::to_string(&object).unwrap());
        self
    }

    fn environment(&self, name: &str, spec: Value) -> &Self {
        self.add(object("Environment", name, spec))
    }

    /// `part` is `source` or `deployment`.
    fn package(&self, name: &str, part: &str, include: &[&str]) -> &Self {
        self.add(json!({ "kind": "ArchiveUploadSpec", "name": name, "include": include }));
        self.add(object("Package", name, json!({ part: { "type": "url", "url": format!("archive://{name}") } })))
    }

    /// A function with a Package of the same name.
    fn lone_file(&self, name: &str, environment: &str, file: &str, entrypoint: &str) -> &Self {
        self.files.write(file, format!("{name}: main, hello and export default are all mentioned"));
        self.package(name, "deployment", &[file]).add(function(name, "default", environment, name, entrypoint))
    }

    fn import(&self, more: &[&str]) -> Run {
        self.world.run(&[&["import", "project/specs", "--out", "repo"], more].concat())
    }

    fn imported(&self, file: &str) -> String {
        fs::read_to_string(self.world.repo.path.join(file)).unwrap()
    }
}

/// With a person's own rights: the server's account may not read every kind that `import` reports on.
pub fn import_namespace(world: &World, namespace: &str, more: &[&str]) -> Run {
    Run::of(
        world
            .command(&["import", "--from-namespace", namespace])
            .args(more)
            .env("KUBECONFIG", &world.cluster.kubeconfig),
    )
}

fn only(world: &World, function: &str, kind: Kind) -> Value {
    let mut objects = world.of(function, kind);
    assert_eq!(objects.len(), 1, "{kind} of {function}");
    objects.remove(0)["spec"].take()
}

#[test]
fn files_that_git_would_pass_over_are_named() {
    let world = World::new();
    let project = Project::new(&world);
    world.repo.write(".gitignore", "vendor/\n");
    project.files.write("a/main.py", "main = str").write("a/vendor/lib.py", "");
    project.package("a", "deployment", &["a/*"]).add(function("a", "default", "py", "a", "main.main"));
    project.import(&[]).exits(0).says("git ignores 1 of its files, such as `vendor/lib.py`; use `git add --force a`");
}

#[test]
fn of_two_configs_with_one_name_that_of_the_functions_namespace_is_taken() {
    let world = World::new();
    let (project, mut a) = (Project::new(&world), function("a", "shop", "py", "a", ""));
    (a["metadata"]["namespace"], a["spec"]["configmaps"]) = (json!("shop"), json!([{ "name": "flags" }]));
    for namespace in ["dev", "shop"] {
        let config =
            format!("kind: ConfigMap\nmetadata: {{name: flags, namespace: {namespace}}}\ndata: {{token: {namespace}}}");
        project.files.write(&format!("{namespace}.yaml"), config);
    }
    project.lone_file("a", "py", "a.py", "").add(a).import(&[]).exits(0).says("`token` looks like a credential");
    assert_eq!(project.imported("configs/flags.yaml"), "token: shop\n");
}

#[test]
fn routes_schedules_topics_and_scaling_deploy_as_they_were_specified() {
    let world = World::new();
    let (project, prefix) = (Project::new(&world), format!("/old/{}", world.tenant));
    let cors = json!({ "allowOrigins": ["https://shop.example.com"] });
    let mut orders = function("orders", "default", "py", "orders", "");
    orders["spec"]["InvokeStrategy"]["ExecutionStrategy"] =
        json!({ "ExecutorType": "newdeploy", "MinScale": 2, "MaxScale": 7 });
    orders["spec"]["configmaps"] = json!([{ "name": "flags", "namespace": "default" }]);
    let mut web = function("web", "", "", "", "");
    web["spec"]["InvokeStrategy"]["ExecutionStrategy"] =
        json!({ "ExecutorType": "container", "MinScale": 1, "MaxScale": 3 });
    web["spec"]["podspec"] =
        json!({ "containers": [{ "name": "web", "image": "web:1", "ports": [{ "containerPort": 3000 }] }] });
    project.files.write("flags.yaml", "kind: ConfigMap\nmetadata: {name: flags}\ndata: {level: '1.10', fast: 'no'}\n");
    project
        .lone_file("orders", "py", "orders.py", "")
        .lone_file("quiet", "py", "quiet.py", "")
        .add(orders)
        .add(web)
        .add(trigger("HTTPTrigger", "a", "orders", json!({ "relativeurl": format!("{prefix}/orders/{{id}}"), "method": "GET", "methods": ["POST"] })))
        .add(trigger("HTTPTrigger", "b", "web", json!({ "prefix": format!("{prefix}/web"), "keepPrefix": true, "methods": ["GET"], "corsConfig": cors })))
        .add(trigger("TimeTrigger", "c", "orders", json!({ "cron": "0 30 4 * * 1-5" })))
        .add(trigger("MessageQueueTrigger", "d", "orders", json!({ "mqtkind": "keda", "messageQueueType": "kafka", "topic": "in", "respTopic": "out", "maxRetries": 3, "metadata": { "bootstrapServers": "kafka:9092" } })));
    let report = project.import(&["--prefix", &prefix, "-o", "json"]).exits(0).json();
    assert_eq!(report["notCarriedOver"], json!([]));

    world.configure(
        &format!("plans: {{default: {{queues: {}}}}}", report["askAdmin"]["queues"]),
        &format!("prefix: {prefix}"),
    );
    world.repo.commit("Import");
    let synced = world.sync();
    let route = only(&world, "orders", Kind::HTTPTrigger);
    assert_eq!(
        (&route["relativeurl"], &route["methods"]),
        (&json!(format!("{prefix}/orders/{{id}}")), &json!(["GET", "POST"]))
    );
    assert_eq!(only(&world, "orders", Kind::TimeTrigger)["cron"], "0 30 4 * * 1-5");
    let queue = only(&world, "orders", Kind::MessageQueueTrigger);
    assert_eq!(
        json!([queue["mqtkind"], queue["topic"], queue["respTopic"], queue["maxRetries"]]),
        json!(["keda", "in", "out", 3])
    );
    let scaling = &only(&world, "orders", Kind::Function)["InvokeStrategy"]["ExecutionStrategy"];
    assert_eq!(json!([scaling["ExecutorType"], scaling["MinScale"], scaling["MaxScale"]]), json!(["newdeploy", 2, 7]));
    let flags = world.versions(Kind::ConfigMap, "flags").remove(0);
    assert_eq!(flags["data"], json!({ "level": "1.10", "fast": "no" }));
    assert_eq!((world.of("quiet", Kind::Function).len(), world.routed("quiet")), (1, None));
    // An older Fission has no CORS, and then the function must be refused and not deployed without it.
    if synced.code != 0 {
        synced.says("`cors` needs Fission 1.24");
        return assert_eq!(world.routed("web"), None);
    }
    let route = only(&world, "web", Kind::HTTPTrigger);
    assert_eq!(json!([route["prefix"], route["keepPrefix"]]), json!([format!("{prefix}/web"), true]));
    assert_eq!(route["corsConfig"]["allowOrigins"], cors["allowOrigins"]);
    assert_eq!(only(&world, "web", Kind::Function)["podspec"]["containers"][0]["image"], "web:1");
}

#[test]
fn fifty_functions_over_one_archive_make_one_folder_one_package_and_one_builder() {
    let world = World::new();
    let project = Project::new(&world);
    project.files.write("src/go.mod", "module shop").write("src/handlers.go", "package main");
    project.environment("go", json!({ "runtime": { "image": "fission/go-env" } })).package(
        "shop-pkg",
        "source",
        &["src/*"],
    );
    for number in 0..50 {
        project.add(function(&format!("f{number}"), "default", "go", "shop-pkg", &format!("Handler{number}")));
    }
    project.import(&[]).exits(0);
    assert_eq!(project.imported("shop/function.yaml").split("---\n").count(), 50);
    world.push().exits(0);
    let (functions, packages) = (world.list(Kind::Function), world.list(Kind::Package));
    assert_eq!((functions.len(), packages.len()), (50, 1));
    assert!(functions.iter().all(|it| it["spec"]["package"]["packageref"]["name"] == packages[0]["metadata"]["name"]));
    assert_eq!(world.list(Kind::Environment).iter().filter(|it| it["spec"]["builder"]["image"].is_string()).count(), 1);
}

#[test]
fn a_lone_file_gets_the_entrypoint_that_a_folder_needs() {
    let world = World::new();
    let project = Project::new(&world);
    for runtime in ["node", "php", "binary"] {
        project.environment(
            runtime,
            json!({ "version": 3, "runtime": { "image": format!("ghcr.io/fission/{runtime}-env") } }),
        );
    }
    let cases = [
        ("a", "py", "greet.py", "", "greet.main"),
        ("b", "py", "lib/greet.py", "anything.hello", "greet.hello"),
        ("c", "py", "greet.v2.py", "hello", "main.hello"),
        ("d", "node", "greet.js", "", "greet"),
        ("e", "node", "wave.js", "x.hello", "wave.hello"),
        ("f", "php", "greet.php", "x::hello", "greet.php::hello"),
        ("g", "binary", "greet.sh", "ignored", "greet.sh"),
    ];
    cases
        .iter()
        .for_each(|(name, environment, file, written, _)| _ = project.lone_file(name, environment, file, written));
    project.import(&[]).exits(0);
    for (name, .., derived) in cases {
        let manifest = project.imported(&format!("{name}/function.yaml"));
        assert!(manifest.contains(&format!("entrypoint: {derived}\n")), "{manifest}");
    }
}

#[test]
fn everything_that_is_not_carried_over_is_named() {
    let world = World::new();
    let project = Project::new(&world);
    let pod = json!({ "serviceAccountName": "deleter", "tolerations": [{ "key": "gpu" }] });
    let env = json!([{ "name": "NODE", "valueFrom": { "fieldRef": { "fieldPath": "spec.nodeName" } } }, { "name": "DB_PASSWORD", "value": "hunter2" }]);
    let mut odd = function("odd", "default", "own", "odd", "");
    odd["spec"]["InvokeStrategy"]["ExecutionStrategy"]["hpaMetrics"] = json!([{ "type": "External" }]);
    odd["spec"]["fromTheFuture"] = json!(true);
    fs::write(world.file("private.py"), "not the project's").unwrap();
    project
        .environment("own", json!({ "runtime": { "image": "registry.example.com/shop/python-gpu:2", "podspec": pod, "container": { "env": env } } }))
        .lone_file("odd", "own", "odd.py", "")
        .add(odd)
        .package("zipped", "source", &["app.zip"])
        .add(function("zipped", "default", "py", "zipped", "app.main"))
        .package("nosy", "deployment", &["../private.py"])
        .add(function("nosy", "default", "py", "nosy", ""))
        .add(trigger("HTTPTrigger", "pattern", "odd", json!({ "relativeurl": "/{rest:.*}", "methods": ["GET"] })))
        .add(trigger("KubernetesWatchTrigger", "pods", "odd", json!({ "type": "pod" })));
    let mut run = project.import(&[]).exits(1);
    for line in [
        "Function zipped: its archive includes `app.zip`, which is not there",
        "Function nosy: its archive includes `private.py`, which is outside the project",
        "Environment own: spec.runtime.podspec.serviceAccountName",
        "Environment own: spec.runtime.podspec.tolerations",
        "Environment own: the variable `NODE`",
        "`DB_PASSWORD` looks like a credential",
        "Function odd: spec.InvokeStrategy.ExecutionStrategy.hpaMetrics",
        "Function odd: spec.fromTheFuture",
        "HTTPTrigger pattern: all of it: `/{rest:.*}` is not a route",
        "KubernetesWatchTrigger pods: all of it",
    ] {
        run = run.says(line);
    }
    assert!(!run.stdout.contains("hunter2") && project.imported("odd/function.yaml").contains("http: false"));

    // What it asks of the admin can be pasted as it is.
    let entries = run.stdout.split_once("in your plan):\n").unwrap().1.lines().map(|line| &line[2..]);
    world.configure(&entries.collect::<Vec<_>>().join("\n"), "");
    world.run(&["check", "repo/odd", "--config", "platform.yaml"]).exits(0);
}

#[test]
fn an_import_can_be_repeated_and_replaces_nothing() {
    let world = World::new();
    let project = Project::new(&world);
    project.lone_file("hello", "py", "hello.py", "").package("app", "source", &["app.zip"]);
    project.add(function("app", "default", "py", "app", "app.main")).import(&[]).exits(1);

    let mut zip = zip::ZipWriter::new(fs::File::create(project.files.path.join("app.zip")).unwrap());
    zip.start_file("app.py", zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(b"main = str").unwrap();
    zip.finish().unwrap();
    world.repo.write("hello/hello.py", "edited since");
    project.import(&[]).exits(1).says("nothing was written").says("hello/hello.py");
    assert_eq!(
        (project.imported("hello/hello.py"), world.repo.path.join("app/app.py").exists()),
        ("edited since".into(), false)
    );

    world.repo.remove("hello/hello.py");
    project.import(&[]).exits(0);
    assert_eq!(project.imported("app/app.py"), "main = str");
}

#[test]
fn a_spec_file_that_cannot_be_read_stops_the_import_unless_it_is_ignored() {
    let world = World::new();
    let project = Project::new(&world);
    project.lone_file("hello", "py", "hello.py", "").files.write("specs/route.yaml", "kind: HTTPTrigger\nspec: {a\n");
    project.import(&[]).exits(1).says("specs/route.yaml:");
    assert!(!world.repo.path.join("hello").exists());
    project.files.write("specs/.specignore", "route.yaml\n");
    project.import(&[]).exits(0);
}

#[test]
fn a_namespace_gives_what_was_made_by_hand_and_not_what_came_from_git() {
    let world = World::new();
    world.repo.python("from-git", "1", "");
    world.push().exits(0);
    let (namespace, code) = (&world.namespace, "ZGVmIG1haW4oKTogcmV0dXJuICdoaSc=");
    let package = json!({ "environment": { "name": "py", "namespace": namespace }, "deployment": { "type": "literal", "literal": code } });
    for (kind, object) in [
        (
            Kind::Environment,
            object("Environment", "py", json!({ "version": 3, "runtime": { "image": "fission/python-env" } })),
        ),
        (Kind::Package, object("Package", "hello", package)),
        (Kind::Function, function("hello", namespace, "py", "hello", "")),
    ] {
        world.cluster.create(&path(kind, namespace, ""), &object);
    }
    let report = import_namespace(&world, namespace, &["--out", "out", "-o", "json"]).exits(0).json();
    assert_eq!((&report["imported"], &report["notCarriedOver"]), (&json!({ "hello": "hello" }), &json!([])));
    assert_eq!(fs::read_to_string(world.file("out/hello/main.py")).unwrap(), "def main(): return 'hi'");
    import_namespace(&world, "no-such-namespace", &["--out", "out"]).exits(1).says("no Fission objects");
}

#[test]
fn a_zip_that_a_script_builds_is_found_given_or_left_as_a_gap() {
    let world = World::new();
    let project = Project::new(&world);
    for name in ["scripted", "beside", "given", "lost"] {
        project.package(name, "deployment", &[&format!("{name}.zip")]).add(function(name, "default", "py", name, ""));
    }
    let code = |name: &str| format!("def main(): return '{name}'");
    for (folder, name) in [("src/api", "scripted"), ("beside", "beside"), ("elsewhere", "given")] {
        project.files.write(&format!("{folder}/main.py"), code(name));
    }
    project.files.write("src/api/notes.md", "").write("src/api/.hidden", "").write("late.py", "");
    project.files.write(
        "package.sh",
        "touch RAN\npushd src/api\nzip -r ../../scripted.zip * -x '*.md'\npopd\nzip scripted.zip late.py",
    );
    let route = json!({ "relativeurl": "/orders/{id:[0-9]+}", "methods": ["GET"] });
    project.add(trigger("HTTPTrigger", "orders", "scripted", route));

    project.import(&["--source", "nothing=project/elsewhere"]).exits(1).says("`--source nothing` matches no archive");
    let imported = project.import(&["--source", "given=project/elsewhere"]).exits(1).says("package.sh zips");
    imported.says("Written without its code").says("--source lost=DIR");
    for name in ["scripted", "beside", "given"] {
        assert_eq!(project.imported(&format!("{name}/main.py")), code(name));
    }
    assert_eq!(fs::read_dir(world.repo.path.join("scripted")).unwrap().count(), 3);
    assert!(
        project.imported("lost/function.yaml").starts_with("# The code is missing")
            && !world.file("project/RAN").exists()
    );
    world.repo.write("lost/main.py", code("lost"));
    world.push().exits(0);
    let route = &world.of("scripted", Kind::HTTPTrigger)[0]["spec"]["relativeurl"];
    assert_eq!(*route, format!("/{}/orders/{{id:[0-9]+}}", world.tenant));
}
