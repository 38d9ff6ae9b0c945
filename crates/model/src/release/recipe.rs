//! Which files go into an archive.

use serde::{Deserialize, Serialize};

use crate::names::{ObjectId, RepoPath};

/// The file in which an adapter finds its [`Adapter`].
pub const ADAPTER_SETTINGS: &str = "fission-gitops-adapter.json";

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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extras: Vec<Extra>,
    /// If this lists any files and folders of the archive, the rest is left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<String>,
}

/// Something that is packed although the repo does not have it in this form.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Extra {
    /// A `requirements.txt`, made from Python's other dependency files.
    Requirements,
    /// This file with its run bit, and with Unix line ends.
    Script(String),
    Adapter(Adapter),
}

/// A small program of ours, which the runtime loads in place of code that it could not load or call itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Adapter {
    pub kind: AdapterKind,
    /// A Python module, or else a file.
    pub module: String,
    /// `None` is a Node module's default export.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// The prefixes that are taken off a path before an app sees it. Each comes before any that it starts with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AdapterKind {
    Python,
    Node,
    Shell,
}

impl Adapter {
    pub fn new(kind: AdapterKind, module: String, member: Option<String>) -> Self {
        Self { kind, module, member, mounts: Vec::new() }
    }
}

impl AdapterKind {
    pub const ALL: [Self; 3] = [Self::Python, Self::Node, Self::Shell];

    pub fn file(self) -> &'static str {
        match self {
            Self::Python => "fission_gitops_adapter.py",
            Self::Node => "fission-gitops-adapter.mjs",
            Self::Shell => "fission-gitops-adapter.sh",
        }
    }

    pub fn entrypoint(self) -> &'static str {
        match self {
            Self::Python => "fission_gitops_adapter.handle",
            Self::Node => "fission-gitops-adapter",
            Self::Shell => self.file(),
        }
    }
}

impl Recipe {
    /// All that is in `dir`.
    pub fn of(tree: ObjectId, dir: RepoPath) -> Self {
        Self { tree, dir, include: Vec::new(), exclude: Vec::new(), extras: Vec::new(), only: Vec::new() }
    }

    /// Each file or folder of the repo that is packed, and its path in the archive.
    pub fn roots(&self) -> impl DoubleEndedIterator<Item = (&RepoPath, RepoPath)> {
        let included =
            self.include.iter().map(|path| (path, RepoPath::default().child(path.name().unwrap_or_default())));
        std::iter::once((&self.dir, RepoPath::default())).chain(included)
    }

    /// Where in the repo a packed file came from.
    pub fn origin_of(&self, packed: &str) -> Option<RepoPath> {
        let packed = packed.trim_start_matches("./");
        let (first, rest) = packed.split_once('/').unwrap_or((packed, ""));
        match self.include.iter().find(|included| included.name() == Some(first)) {
            Some(included) => included.join(rest),
            None => self.dir.join(packed),
        }
    }

    /// The reverse of [`Self::origin_of`].
    pub fn packed_as(&self, path: &RepoPath) -> Option<RepoPath> {
        let (root, packed) = self.roots().rfind(|(root, _)| path.is_within(root))?;
        Some(path.segments().skip(root.segments().count()).fold(packed, |packed, name| packed.child(name)))
    }
}
