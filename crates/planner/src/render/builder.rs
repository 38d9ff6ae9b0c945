//! The builder of an Environment, and the script that wraps each of its builds.

use k8s_openapi::api::core::v1::{
    Container, DownwardAPIVolumeFile, DownwardAPIVolumeSource, EnvVar, ObjectFieldSelector, PodSpec,
    ResourceRequirements, Volume,
};
use model::{
    digest::Digest,
    manifest::Resources,
    release::Pod,
    values::{Cpu, Memory},
};

use super::{
    labels,
    pod::{by_name, quantities, read_only_mount},
};
use crate::api::EnvironmentPod;

const REQUEST: Resources = Resources { cpu: Some(Cpu(50)), memory: Some(Memory(128 << 20)) };
const LIMIT: Resources = Resources { cpu: Some(Cpu(2000)), memory: Some(Memory(2 << 30)) };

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
pub(super) fn spec(image: &str, pod: &Pod, env: Option<Vec<EnvVar>>) -> EnvironmentPod {
    // Annotations are not compared, so a new script changes the spec through the volume's name.
    let name = format!("build-script-{:.8}", Digest::of(&SCRIPT).to_string());
    let field_path = format!("metadata.annotations['{}']", labels::BUILD_SCRIPT);
    let file = DownwardAPIVolumeFile {
        path: SCRIPT_FILE.to_owned(),
        field_ref: Some(ObjectFieldSelector { field_path, api_version: None }),
        ..DownwardAPIVolumeFile::default()
    };
    let projection = DownwardAPIVolumeSource { items: Some(vec![file]), ..DownwardAPIVolumeSource::default() };
    let resources =
        ResourceRequirements { requests: Some(quantities(REQUEST)), limits: Some(quantities(LIMIT)), claims: None };
    let container = Container {
        name: CONTAINER.to_owned(),
        env,
        resources: Some(resources),
        volume_mounts: Some(vec![read_only_mount(name.clone(), SCRIPT_DIR.to_owned())]),
        ..Container::default()
    };
    let podspec = PodSpec {
        containers: vec![by_name(&container)],
        volumes: Some(vec![Volume { name, downward_api: Some(projection), ..Volume::default() }]),
        runtime_class_name: pod.runtime_class.as_ref().map(ToString::to_string),
        ..PodSpec::default()
    };
    let command = Some("build".to_owned());
    EnvironmentPod { image: image.to_owned(), command, container: Some(container), podspec: Some(podspec) }
}
