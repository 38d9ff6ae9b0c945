//! The same functions as a `fission spec` directory, for the `fission` command on the PATH and for `import`.

use std::{collections::HashMap, path::Path, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use fission_gitops::cluster::object_path;
use planner::render::{Key, Kind};
use serde_json::{Value, json};

use crate::{
    floor,
    inputs::{self, Shape},
    rig::Rig,
    support::{
        block_on,
        cluster::{Cluster, name},
        repo::Repo,
        tools,
    },
};

fn object(kind: &str, name: &str, namespace: &str, spec: &Value) -> Value {
    json!({ "apiVersion": "fission.io/v1", "kind": kind, "metadata": { "name": name, "namespace": namespace }, "spec": spec })
}

fn reference(name: &str, namespace: &str) -> Value {
    json!({ "name": name, "namespace": namespace })
}

/// One function's Package, Function and HTTPTrigger.
fn objects(name: &str, namespace: &str, archive: &Value) -> [Value; 3] {
    let package = json!({ "environment": reference("python", namespace), "deployment": archive });
    let function = json!({
        "environment": reference("python", namespace),
        "package": { "packageref": reference(name, namespace), "functionName": "main.main" },
        "InvokeStrategy": { "StrategyType": "execution", "ExecutionStrategy": { "ExecutorType": "poolmgr", "SpecializationTimeout": 120 } },
        "functionTimeout": 60,
        "idletimeout": 120,
        "concurrency": 500,
        "requestsPerPod": 1,
    });
    let trigger = json!({ "relativeurl": format!("/{namespace}/{name}"), "methods": ["GET"], "functionref": { "type": "name", "name": name } });
    [("Package", package), ("Function", function), ("HTTPTrigger", trigger)]
        .map(|(kind, spec)| object(kind, name, namespace, &spec))
}

/// `specs/` beside one source folder for each function.
pub fn write(path: &Path, shape: Shape, namespace: &str) -> Repo {
    let repo = Repo::init(path);
    let yaml = |documents: &[Value]| {
        documents.iter().map(|it| serde_yaml::to_string(it).unwrap()).collect::<Vec<_>>().join("\n---\n")
    };
    let config =
        json!({ "apiVersion": "fission.io/v1", "kind": "DeploymentConfig", "name": namespace, "uid": namespace });
    let runtime = json!({ "version": 3, "poolsize": 1, "terminationGracePeriod": 30, "runtime": { "image": "ghcr.io/fission/python-env:1.35.0" } });
    repo.write("specs/fission-deployment-config.yaml", yaml(&[config]))
        .write("specs/env.yaml", yaml(&[object("Environment", "python", namespace, &runtime)]));
    for index in 0..shape.functions {
        let name = &inputs::function_name(index);
        let upload = json!({ "kind": "ArchiveUploadSpec", "name": name, "include": [format!("{name}/main.py")] });
        let [package, function, trigger] =
            objects(name, namespace, &json!({ "type": "url", "url": format!("archive://{name}") }));
        repo.write(&format!("specs/{name}.yaml"), yaml(&[upload, package, function, trigger]))
            .write(&format!("{name}/main.py"), inputs::code(index, 0));
    }
    repo
}

/// Gives the first function that [`write`] wrote these `requirements`, and so a build.
pub fn add_build(repo: &Repo, namespace: &str, requirements: &str) {
    let edit = |file: &str, change: &dyn Fn(&mut Value)| {
        let text = std::fs::read_to_string(repo.path.join(file)).unwrap();
        let documents = text.split("\n---\n").map(|document| {
            let mut document = serde_yaml::from_str(document).unwrap();
            change(&mut document);
            serde_yaml::to_string(&document).unwrap()
        });
        repo.write(file, documents.collect::<Vec<_>>().join("\n---\n"));
    };
    edit("specs/env.yaml", &|environment| {
        environment["spec"]["builder"] =
            json!({ "image": "ghcr.io/fission/python-builder:1.35.0", "command": "build" });
    });
    edit("specs/f0.yaml", &|object| match object["kind"].as_str() {
        Some("ArchiveUploadSpec") => object["include"] = json!(["f0/*"]),
        Some("Package") => {
            let source = object["spec"]["deployment"].take();
            object["spec"] = json!({ "environment": reference("python", namespace), "source": source });
        }
        _ => {}
    });
    repo.write("f0/requirements.txt", requirements);
}

/// Creates what the first apply would, which at its five requests a second would take far too long.
pub fn preload(rig: &Rig, shape: Shape, namespace: &str) {
    let owned = |index| {
        let archive = json!({ "type": "literal", "literal": BASE64_STANDARD.encode(inputs::code(index, 0)) });
        objects(&inputs::function_name(index), namespace, &archive).map(|mut object| {
            object["metadata"]["annotations"] = json!({ "fission-name": namespace, "fission-uid": namespace });
            object
        })
    };
    let (packages, mut rest): (Vec<_>, Vec<_>) =
        (0..shape.functions).flat_map(owned).partition(|it| it["kind"] == "Package");
    floor::create(rig, &packages, 16);
    let packages = rig.cluster.list(Kind::Package, namespace);
    // What Fission would do. Until then, the command takes a Package for one to write again.
    let accept = async |package: &Value| {
        let path =
            format!("{}/status", object_path(&Key::new(Kind::Package, &namespace.parse().unwrap(), name(package))));
        rig.cluster.api.merge(&path, &json!({ "status": { "buildstatus": "none" } })).await.unwrap()
    };
    let packages = block_on(futures::future::join_all(packages.iter().map(accept)));
    let revisions: HashMap<_, _> = packages.iter().map(|it| (name(it), &it["metadata"]["resourceVersion"])).collect();
    for function in rest.iter_mut().filter(|it| it["kind"] == "Function") {
        function["spec"]["package"]["packageref"]["resourceversion"] = revisions[name(function)].clone();
    }
    floor::create(rig, &rest, 16);
}

/// `fission spec <verb>`, if `fission` is on the PATH.
pub fn command(cluster: &Cluster, repo: &Repo, verb: &str) -> Option<Command> {
    let mut command = Command::new(tools::on_path("fission")?);
    command.current_dir(&repo.path).env("KUBECONFIG", &cluster.kubeconfig).args(["spec", verb]);
    Some(command)
}

/// Returns what it printed.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    String::from_utf8(output.stdout).unwrap()
}
