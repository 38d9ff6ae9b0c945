//! From releases and plans to Kubernetes objects and archives. Pure.

pub mod archive;
mod builder;
mod data;
mod domain;
mod fission;
pub mod guardrails;
mod host_guard;
mod kind;
pub mod labels;
pub mod loader;
pub mod network;
mod object;
pub mod owned_fields;
mod pod;
mod triggers;

use std::sync::Arc;

use foldhash::HashMap;
pub(crate) use host_guard::is_host_guard;
pub use kind::Kind;
pub use object::{DesiredObject, Key};
use parking_lot::Mutex;
pub(crate) use triggers::can_share;

use self::labels::{Owner, Part};
use crate::capabilities::Precedence;
use model::{
    digest::Digest,
    names::{FunctionName, Namespace, ObjectName},
    platform::{Prefix, TargetSpec},
    release::{DataRef, Environment, Named, PrivateAddress, Revision},
    source::Data,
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
    /// The Function and what it runs on, without the Package.
    pub fn running_objects(&self) -> impl Iterator<Item = &DesiredObject> {
        self.environment.iter().chain([&self.function]).chain(&self.guards).chain(&self.triggers)
    }

    /// In the order in which they can be created.
    pub fn objects(&self) -> impl Iterator<Item = &DesiredObject> {
        self.builder.iter().chain(&self.package).chain(self.running_objects())
    }
}

/// Renders for one target, and remembers the results, so that a plan for thousands of functions only compares digests.
#[derive(Debug)]
pub struct Renderer {
    /// Our own namespace, which names the installation.
    pub installation: Namespace,
    pub target: TargetSpec,
    pub precedence: Precedence,
    pub private: PrivateAddress,
    memory: Mutex<Memory>,
}

#[derive(Debug, Default)]
struct Memory {
    revisions: HashMap<Digest, Arc<Rendered>>,
    /// Shared by many revisions.
    environments: HashMap<ObjectName, DesiredObject>,
    data: HashMap<DataRef, DesiredObject>,
}

impl Renderer {
    pub fn new(installation: Namespace, target: TargetSpec, precedence: Precedence) -> Self {
        let private = PrivateAddress::new(&Namespace::fission(), target.id, None);
        Self { installation, target, precedence, private, memory: Mutex::default() }
    }

    /// With the real address of its private functions, in place of a placeholder.
    pub fn with_private(self, private: PrivateAddress) -> Self {
        Self { private, ..self }
    }

    /// What the routes of `revision` are below.
    pub(crate) fn prefix(&self, revision: &Revision) -> &Prefix {
        if revision.triggers.private { &self.private.0 } else { &self.target.prefix }
    }

    pub fn revision(&self, revision: &Revision) -> Arc<Rendered> {
        let Memory { revisions, environments, .. } = &mut *self.memory.lock();
        let mut environment = |named: &Named<Environment>| {
            environments.entry(named.name.clone()).or_insert_with(|| self.environment(named)).clone()
        };
        let render = || {
            let package = revision.package();
            Arc::new(Rendered {
                builder: package.and_then(|package| package.builder.as_deref()).map(&mut environment),
                package: package.map(|package| self.package(package)),
                environment: revision.environment().map(&mut environment),
                function: self.function(revision),
                guards: self.guards(revision),
                triggers: self.triggers(revision, None),
            })
        };
        revisions.entry(revision.id).or_insert_with(render).clone()
    }

    pub fn data(&self, data: &Data) -> DesiredObject {
        let known = &mut self.memory.lock().data;
        let reference = data.reference();
        if !known.contains_key(&reference) {
            // Only the newest version's values are kept in memory.
            known.retain(|other, _| (other.kind, &other.name) != (data.kind, &data.name));
        }
        known.entry(reference).or_insert_with(|| self.data_object(data)).clone()
    }

    /// Forgets everything once much more is remembered than `functions` need.
    pub fn trim(&self, functions: usize) {
        let mut memory = self.memory.lock();
        if memory.revisions.len() > 2 * functions + 8 {
            *memory = Memory::default();
        }
    }

    pub fn owner(&self) -> Owner {
        Owner { tenant: self.target.tenant.clone(), part: Part::Target(self.target.id) }
    }

    pub fn key(&self, kind: Kind, name: &ObjectName) -> Key {
        Key { kind, namespace: Some(self.target.namespace.clone()), name: name.clone().into() }
    }

    fn object(&self, key: Key, function: Option<&FunctionName>, body: impl serde::Serialize) -> DesiredObject {
        DesiredObject::new(key, &self.installation, &self.owner(), function, body)
    }
}
