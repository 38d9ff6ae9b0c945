//! From releases and plans to Kubernetes objects and archives. Pure.

pub mod archive;
mod builder;
mod fission;
pub mod guardrails;
mod kind;
pub mod labels;
pub mod loader;
mod network;
mod object;
pub mod owned_fields;
mod pod;
mod triggers;

use std::sync::Arc;

use foldhash::HashMap;
pub use kind::Kind;
pub use object::{DesiredObject, Key};
use parking_lot::Mutex;

use self::labels::{Owner, Part};
use crate::capabilities::Precedence;
use model::{
    digest::Digest,
    names::{DataName, FunctionName, Namespace, ObjectId, ObjectName},
    platform::TargetSpec,
    release::{Named, Revision},
    source::{Data, DataKind},
};

/// The objects of one version.
#[derive(Debug)]
pub struct Rendered {
    /// The Environment that builds the Package.
    pub builder: Option<DesiredObject>,
    pub package: Option<DesiredObject>,
    pub environment: Option<DesiredObject>,
    pub function: DesiredObject,
    /// The triggers that shield the runtime's [`loader`]. They come before the others, and go after them.
    pub guards: Vec<DesiredObject>,
    pub triggers: Vec<DesiredObject>,
}

impl Rendered {
    /// In the order in which they can be created.
    pub fn objects(&self) -> impl Iterator<Item = &DesiredObject> {
        self.builder
            .iter()
            .chain(&self.package)
            .chain(&self.environment)
            .chain([&self.function])
            .chain(&self.guards)
            .chain(&self.triggers)
    }
}

/// Renders for one target, and remembers the results, so that a pass over thousands of functions only compares digests.
#[derive(Debug)]
pub struct Renderer {
    /// Our own namespace, which names the installation.
    pub installation: Namespace,
    pub target: TargetSpec,
    pub precedence: Precedence,
    memory: Mutex<Memory>,
}

#[derive(Debug, Default)]
struct Memory {
    versions: HashMap<Digest, Arc<Rendered>>,
    /// Shared by many versions.
    environments: HashMap<ObjectName, DesiredObject>,
    data: HashMap<(DataKind, DataName, ObjectId), DesiredObject>,
}

impl Renderer {
    pub fn new(installation: Namespace, target: TargetSpec, precedence: Precedence) -> Self {
        Self { installation, target, precedence, memory: Mutex::default() }
    }

    pub fn version(&self, version: &Revision) -> Arc<Rendered> {
        let Memory { versions, environments, .. } = &mut *self.memory.lock();
        let mut environment = |named: &Named<_>| {
            environments.entry(named.name.clone()).or_insert_with(|| self.environment(named)).clone()
        };
        let render = || {
            let package = version.package();
            Arc::new(Rendered {
                builder: package
                    .and_then(|package| package.build.as_ref())
                    .map(|build| environment(&build.environment)),
                package: package.map(|package| self.package(package)),
                environment: version.environment().map(&mut environment),
                function: self.function(version),
                guards: self.guards(version),
                triggers: self.triggers(version),
            })
        };
        versions.entry(version.id).or_insert_with(render).clone()
    }

    pub fn data(&self, data: &Data) -> DesiredObject {
        let known = &mut self.memory.lock().data;
        let id = (data.kind, data.name.clone(), data.id);
        if !known.contains_key(&id) {
            known.retain(|(kind, name, _), _| (*kind, name) != (data.kind, &data.name));
        }
        known.entry(id).or_insert_with(|| self.data_object(data)).clone()
    }

    /// Forgets everything once much more is remembered than `functions` need.
    pub fn trim(&self, functions: usize) {
        let mut memory = self.memory.lock();
        if memory.versions.len() > 2 * functions + 8 {
            *memory = Memory::default();
        }
    }

    pub fn owner(&self) -> Owner {
        Owner { tenant: self.target.tenant.clone(), part: Part::Target(self.target.id) }
    }

    pub fn key(&self, kind: Kind, name: &ObjectName) -> Key {
        Key { kind, namespace: Some(self.target.namespace.clone()), name: name.clone().into() }
    }

    fn object(&self, key: Key, function: Option<&FunctionName>, body: serde_json::Value) -> DesiredObject {
        DesiredObject::new(key, &self.installation, &self.owner(), function, body)
    }
}
