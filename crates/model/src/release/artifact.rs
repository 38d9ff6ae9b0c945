//! A function's code and how it is built, and the Package that holds it in one target.

use serde::{Deserialize, Serialize};

use super::{DataKind, DataRef, Recipe, SharedEnvironment};
use crate::{
    digest::Digest,
    names::{FunctionName, ObjectName},
};

/// Code, and how it is built. Nothing in it depends on a target.
#[derive(Debug, Clone, PartialEq)]
pub struct Artifact {
    pub recipe: Recipe,
    /// `None` for code that runs as it is.
    pub build: Option<Build>,
    /// The archive of the source is no larger than this.
    pub max_bytes: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Build {
    pub command: String,
    /// The builder's image.
    pub image: String,
}

/// An artifact in one target.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredPackage", into = "StoredPackage")]
pub struct Package {
    /// Ends in a digest of the artifact's files and its build.
    pub name: ObjectName,
    /// The first of the functions that share it.
    pub function: FunctionName,
    pub artifact: Artifact,
    /// Where the artifact is built if the target does not have it yet. This has no effect on the result.
    pub builder: Option<SharedEnvironment>,
    /// Set if the build only installs dependencies. They are then built once, and packed with each version of the code.
    pub dependencies: Option<Dependencies>,
    /// Digest of the files and the build, which leaves out the target and the values of secrets. Only a tenant with
    /// stages has one.
    pub code: Option<Digest>,
}

/// A Package of a function's dependency files alone. Functions with the same files share it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dependencies {
    /// Ends in a digest of the files and the build.
    pub name: ObjectName,
    pub files: Vec<String>,
    pub max_bytes: u64,
}

impl Package {
    /// The Package whose build installs this one's dependencies.
    pub fn of_dependencies(&self) -> Option<Self> {
        let Dependencies { name, files, max_bytes } = self.dependencies.clone()?;
        let mut package = Self { name, dependencies: None, code: None, ..self.clone() };
        package.artifact.recipe.only = files;
        package.artifact.max_bytes = max_bytes;
        Some(package)
    }

    /// `None` for a Package of dependencies, which is no one function's.
    pub fn owner(&self) -> Option<&FunctionName> {
        self.artifact.recipe.only.is_empty().then_some(&self.function)
    }

    pub fn build_secrets(&self) -> impl Iterator<Item = DataRef> {
        let pods = self.builder.iter().map(|builder| &builder.spec.pod);
        pods.flat_map(|pod| pod.secrets_in_variables().map(|name| pod.versions.get(DataKind::Secret, name)))
    }

    /// Whether a stage's build can stand for production's. A script can put the stage's secrets into what it builds,
    /// whereas an install of dependencies only logs in with them.
    pub fn is_promotable(&self) -> bool {
        self.artifact.build.is_some() && (self.dependencies.is_some() || self.build_secrets().next().is_none())
    }

    /// Its own name, and that of its dependencies.
    pub fn names(&self) -> impl Iterator<Item = &ObjectName> {
        std::iter::once(&self.name).chain(self.dependencies.as_ref().map(|it| &it.name))
    }
}

/// A Package as records and events spell it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredPackage {
    name: ObjectName,
    function: FunctionName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    build: Option<StoredBuild>,
    recipe: Recipe,
    max_bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dependencies: Option<Dependencies>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    code: Option<Digest>,
}

#[derive(Serialize, Deserialize)]
struct StoredBuild {
    command: String,
    environment: SharedEnvironment,
}

impl From<StoredPackage> for Package {
    fn from(StoredPackage { name, function, build, recipe, max_bytes, dependencies, code }: StoredPackage) -> Self {
        let builder = build.as_ref().map(|build| build.environment.clone());
        let build =
            build.and_then(|it| Some(Build { image: it.environment.spec.builder.clone()?, command: it.command }));
        Self { name, function, artifact: Artifact { recipe, build, max_bytes }, builder, dependencies, code }
    }
}

impl From<Package> for StoredPackage {
    fn from(Package { name, function, artifact, builder, dependencies, code }: Package) -> Self {
        let Artifact { recipe, build, max_bytes } = artifact;
        let build = build.zip(builder).map(|(build, environment)| StoredBuild { command: build.command, environment });
        Self { name, function, build, recipe, max_bytes, dependencies, code }
    }
}
