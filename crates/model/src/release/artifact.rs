//! A function's code and how it is built, and the Package that holds it in one target.

use serde::{Deserialize, Serialize};

use super::SharedEnvironment;
use crate::names::{FunctionName, ObjectId, ObjectName, RepoPath};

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
}

/// Which files of the repo are packed. The archive can be packed again from this at any time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// The root tree of a commit.
    pub tree: ObjectId,
    pub dir: RepoPath,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub include: Vec<RepoPath>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
}

impl Recipe {
    /// Where in the repo a packed file came from.
    pub fn origin_of(&self, packed: &str) -> Option<RepoPath> {
        let packed = packed.trim_start_matches("./");
        let (first, rest) = packed.split_once('/').unwrap_or((packed, ""));
        match self.include.iter().find(|included| included.name() == Some(first)) {
            Some(included) => included.join(rest),
            None => self.dir.join(packed),
        }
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
}

#[derive(Serialize, Deserialize)]
struct StoredBuild {
    command: String,
    environment: SharedEnvironment,
}

impl From<StoredPackage> for Package {
    fn from(StoredPackage { name, function, build, recipe, max_bytes }: StoredPackage) -> Self {
        let builder = build.as_ref().map(|build| build.environment.clone());
        let build =
            build.and_then(|it| Some(Build { image: it.environment.spec.builder.clone()?, command: it.command }));
        Self { name, function, artifact: Artifact { recipe, build, max_bytes }, builder }
    }
}

impl From<Package> for StoredPackage {
    fn from(Package { name, function, artifact, builder }: Package) -> Self {
        let Artifact { recipe, build, max_bytes } = artifact;
        let build = build.zip(builder).map(|(build, environment)| StoredBuild { command: build.command, environment });
        Self { name, function, build, recipe, max_bytes }
    }
}
