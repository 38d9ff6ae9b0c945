//! The builder of an Environment, and the script that wraps each of its builds.

use serde_json::{Value, json};

use super::labels;
use model::{digest::Digest, release::Pod};

/// Fission runs a build command with no shell, so this reaches the builder as a file. The file is projected from an
/// annotation of the Environment, which Fission copies to the builder's pod.
pub(super) const SCRIPT: &str = include_str!("build.sh");
const SCRIPT_DIR: &str = "/fission-gitops";
const SCRIPT_FILE: &str = "build.sh";
/// Fission's name for the container that builds.
const CONTAINER: &str = "builder";

/// The `buildcmd` that runs a function's own build `command`.
pub(super) fn command(command: &str) -> String {
    format!("/bin/sh {SCRIPT_DIR}/{SCRIPT_FILE} {command}")
}

/// The `builder` field of an Environment.
pub(super) fn spec(image: &str, pod: &Pod) -> Value {
    // Annotations are not compared, so a new script changes the spec through the volume's name.
    let volume = format!("build-script-{:.8}", Digest::of(&SCRIPT).to_string());
    let field = json!({ "fieldPath": format!("metadata.annotations['{}']", labels::BUILD_SCRIPT) });
    json!({
        "image": image,
        "command": "build",
        "container": {
            "name": CONTAINER,
            "resources": { "requests": { "cpu": "50m", "memory": "128Mi" }, "limits": { "cpu": "2", "memory": "2Gi" } },
            "volumeMounts": [{ "name": volume, "mountPath": SCRIPT_DIR, "readOnly": true }],
        },
        "podspec": {
            "containers": [{ "name": CONTAINER }],
            "volumes": [{ "name": volume, "downwardAPI": { "items": [{ "path": SCRIPT_FILE, "fieldRef": field }] } }],
            "runtimeClassName": pod.runtime_class,
        },
    })
}
