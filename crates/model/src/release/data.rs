//! The secrets and configs that a release reads, each at an exact version.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    digest::Digest,
    names::{DataName, ObjectId, ObjectName, TargetId},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum DataKind {
    Secret,
    Config,
}

/// One secret or config, as a release reads it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DataRef {
    pub kind: DataKind,
    pub name: DataName,
    /// The git blob of its file. `None` for an object that is read by its name, such as a Secret that an admin made.
    pub version: Option<ObjectId>,
}

impl DataRef {
    /// The name of its Secret or ConfigMap. Each version has an object of its own, which is never changed.
    pub fn object_name(&self, target: TargetId) -> ObjectName {
        match self.version {
            Some(blob) => {
                ObjectName::digested(self.name.as_str(), Digest::of(&(target, self.kind, &self.name, blob)), 16)
            }
            None => self.name.in_target(target),
        }
    }
}

impl fmt::Display for DataRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            DataKind::Secret => write!(f, "the secret `{}`", self.name),
            DataKind::Config => write!(f, "the config `{}`", self.name),
        }
    }
}

/// Secrets and configs that appear as files.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Mounts {
    pub secrets: Vec<DataName>,
    pub configs: Vec<DataName>,
}

impl Mounts {
    pub fn iter(&self) -> impl Iterator<Item = (DataKind, &DataName)> {
        let secrets = self.secrets.iter().map(|name| (DataKind::Secret, name));
        secrets.chain(self.configs.iter().map(|name| (DataKind::Config, name)))
    }
}

impl<'a> FromIterator<(DataKind, &'a DataName)> for Mounts {
    fn from_iter<I: IntoIterator<Item = (DataKind, &'a DataName)>>(items: I) -> Self {
        let mut mounts = Self::default();
        for (kind, name) in items {
            match kind {
                DataKind::Secret => mounts.secrets.push(name.clone()),
                DataKind::Config => mounts.configs.push(name.clone()),
            }
        }
        mounts.secrets.sort();
        mounts.configs.sort();
        mounts
    }
}

/// The git blob of each secret and config that comes from the repo.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DataVersions {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    secrets: BTreeMap<DataName, ObjectId>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    configs: BTreeMap<DataName, ObjectId>,
}

impl DataVersions {
    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty() && self.configs.is_empty()
    }

    pub fn get(&self, kind: DataKind, name: &DataName) -> DataRef {
        let versions = match kind {
            DataKind::Secret => &self.secrets,
            DataKind::Config => &self.configs,
        };
        DataRef { kind, name: name.clone(), version: versions.get(name).copied() }
    }
}

impl FromIterator<DataRef> for DataVersions {
    fn from_iter<I: IntoIterator<Item = DataRef>>(items: I) -> Self {
        let mut all = Self::default();
        for DataRef { kind, name, version } in items {
            let versions = match kind {
                DataKind::Secret => &mut all.secrets,
                DataKind::Config => &mut all.configs,
            };
            versions.extend(version.map(|version| (name, version)));
        }
        all
    }
}
