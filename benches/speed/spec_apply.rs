//! The same functions as a `fission spec` directory, for the `fission` command on the PATH and for `import`.

use std::{path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    inputs::{self, Shape},
    support::{cluster::Cluster, repo::Repo, tools},
};

fn object(kind: &str, name: &str, namespace: &str, spec: &Value) -> Value {
    json!({ "apiVersion": "fission.io/v1", "kind": kind, "metadata": { "name": name, "namespace": namespace }, "spec": spec })
}

fn trigger(name: &str, namespace: &str) -> Value {
    let spec = json!({ "relativeurl": format!("/{namespace}/{name}"), "methods": ["GET"], "functionref": { "type": "name", "name": name } });
    object("HTTPTrigger", name, namespace, &spec)
}

/// `specs/` beside one source folder for each function.
pub fn write(path: &Path, shape: Shape, namespace: &str) -> Repo {
    let repo = Repo::init(path);
    let yaml = |documents: &[Value]| {
        documents.iter().map(|it| serde_yaml::to_string(it).unwrap()).collect::<Vec<_>>().join("\n---\n")
    };
    let reference = |name: &str| json!({ "name": name, "namespace": namespace });
    let config =
        json!({ "apiVersion": "fission.io/v1", "kind": "DeploymentConfig", "name": namespace, "uid": namespace });
    let runtime = json!({ "version": 3, "poolsize": 1, "terminationGracePeriod": 30, "runtime": { "image": "ghcr.io/fission/python-env:1.35.0" } });
    repo.write("specs/fission-deployment-config.yaml", yaml(&[config]))
        .write("specs/env.yaml", yaml(&[object("Environment", "python", namespace, &runtime)]));
    for index in 0..shape.functions {
        let name = &inputs::function_name(index);
        let package = json!({ "environment": reference("python"), "deployment": { "type": "url", "url": format!("archive://{name}") } });
        let function = json!({
            "environment": reference("python"),
            "package": { "packageref": reference(name), "functionName": "main.main" },
            "InvokeStrategy": { "StrategyType": "execution", "ExecutionStrategy": { "ExecutorType": "poolmgr", "SpecializationTimeout": 120 } },
            "functionTimeout": 60,
            "idletimeout": 120,
            "concurrency": 500,
            "requestsPerPod": 1,
        });
        let archive = json!({ "kind": "ArchiveUploadSpec", "name": name, "include": [format!("{name}/main.py")] });
        let documents = [
            archive,
            object("Package", name, namespace, &package),
            object("Function", name, namespace, &function),
            trigger(name, namespace),
        ];
        repo.write(&format!("specs/{name}.yaml"), yaml(&documents))
            .write(&format!("{name}/main.py"), inputs::code(index, 0));
    }
    repo
}

/// Creates the routes ahead of the first apply, which would list all of them once for each.
pub fn triggers(shape: Shape, namespace: &str) -> Vec<Value> {
    let owned = |index| {
        let mut trigger = trigger(&inputs::function_name(index), namespace);
        trigger["metadata"]["annotations"] = json!({ "fission-name": namespace, "fission-uid": namespace });
        trigger
    };
    (0..shape.functions).map(owned).collect()
}

/// `fission spec <verb>`, if `fission` is on the PATH.
pub fn command(cluster: &Cluster, repo: &Repo, verb: &str) -> Option<Command> {
    let mut command = Command::new(tools::on_path("fission")?);
    command.current_dir(&repo.path).env("KUBECONFIG", &cluster.kubeconfig).args(["spec", verb]);
    Some(command)
}

pub fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}
