//! Gives a revision and its parts their names, each of which ends in a digest of what it names.

use serde::Serialize;

use super::{
    DataKind, DataRef, Environment, Mounts, Named, Pod, Revision, Settings, SharedEnvironment, Triggers, Workload,
};
use crate::{
    digest::Digest,
    names::{DataName, FunctionName, ObjectId, ObjectName, RepoPath, TargetId},
};

/// Changing this renames, and so redeploys, every function.
const FORMAT: u8 = 1;

/// The target is part of the digest, since previews share a namespace and may have the same code.
pub(crate) fn object_name(target: TargetId, stem: &str, inputs: &impl Serialize) -> ObjectName {
    ObjectName::digested(stem, Digest::of(&(FORMAT, target, stem, inputs)), 8)
}

impl Environment {
    pub(crate) fn named(self, target: TargetId) -> SharedEnvironment {
        let stem = if self.builder.is_some() { format!("build-{}", self.runtime) } else { self.runtime.to_string() };
        Named { name: object_name(target, &stem, &self), spec: self }.into()
    }
}

impl Revision {
    pub(super) fn id_of(release: &ObjectName, triggers: &Triggers) -> Digest {
        Digest::of(&(release, triggers))
    }
}

/// A revision that can still be edited, since it has no name yet.
#[derive(Debug, Clone)]
pub(crate) struct Draft {
    pub(crate) target: TargetId,
    pub(crate) authored: Digest,
    pub(crate) function: FunctionName,
    pub(crate) file: RepoPath,
    pub(crate) settings: Settings,
    pub(crate) triggers: Triggers,
}

impl Draft {
    pub(super) fn of(revision: &Revision, target: TargetId) -> Self {
        let Revision { authored, function, file, release, triggers, .. } = revision.clone();
        Self { target, authored, function, file, settings: release.spec, triggers }
    }

    pub(super) fn edit_pod(&mut self, edit: impl FnOnce(&mut Pod)) {
        match &mut self.settings.workload {
            Workload::Container { pod, .. } => edit(pod),
            Workload::Code { environment, .. } => {
                let mut spec = environment.spec.clone();
                edit(&mut spec.pod);
                *environment = spec.named(self.target);
            }
        }
    }

    /// Mounts `files`, and ties them and the secrets of variables and queues to the versions that `version_of` gives.
    pub(crate) fn bind_data(&mut self, files: &Mounts, version_of: impl Fn(DataKind, &DataName) -> Option<ObjectId>) {
        let exact = |kind, name: &DataName| DataRef { kind, name: name.clone(), version: version_of(kind, name) };
        let is_container = matches!(self.settings.workload, Workload::Container { .. });
        let needs_volume = |&(kind, name): &(DataKind, &DataName)| is_container || version_of(kind, name).is_some();
        self.settings.mounts = files.iter().filter(|file| !needs_volume(file)).collect();
        self.edit_pod(|pod| {
            pod.volumes = files.iter().filter(needs_volume).collect();
            let in_variables = pod.secrets_in_variables().map(|name| (DataKind::Secret, name));
            pod.versions = files.iter().chain(in_variables).map(|(kind, name)| exact(kind, name)).collect();
        });
        let in_queues = self.triggers.queues.iter().filter_map(|queue| queue.secret.as_ref());
        self.triggers.versions = in_queues.map(|name| exact(DataKind::Secret, name)).collect();
    }

    pub(crate) fn finish(self) -> Revision {
        let Self { target, authored, function, file, settings, triggers } = self;
        let name = object_name(target, function.as_str(), &release_inputs(&settings));
        let id = Revision::id_of(&name, &triggers);
        Revision { id, authored, function, file, release: Named { name, spec: settings }, triggers }
    }
}

/// The settings, with the Environment and Package reduced to their names, which are digests themselves.
fn release_inputs(settings: &Settings) -> impl Serialize {
    let Settings { workload, scale, resources, requests_per_pod, timeout_seconds, mounts } = settings;
    let workload = match workload {
        Workload::Code { environment, package, entrypoint } => {
            Digest::of(&(&environment.name, &package.name, entrypoint))
        }
        Workload::Container { pod, port } => Digest::of(&(pod, port)),
    };
    let scale = scale.map(|scale| (scale.min, scale.max()));
    // The last element is always null, and is part of every name of this format.
    (workload, scale, resources, requests_per_pod, timeout_seconds, mounts, ())
}
