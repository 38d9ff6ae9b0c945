//! Opens a tenant's encrypted secrets, and refuses whatever else is under `secrets/`.

use std::sync::Arc;

use super::{Blobs, Context, Dir, Entry, Error, Reader, Unreadable};
use crate::{
    limits,
    names::RepoPath,
    release::DataKind,
    sops::{PrivateKey, Sealed, Values},
    yaml::Diagnostic,
};

/// What people keep beside their secrets.
const HARMLESS: [&str; 5] = [".sops.yaml", ".gitattributes", ".gitignore", ".gitkeep", "README.md"];

/// How a target's secrets are opened.
#[derive(Debug, Clone, PartialEq)]
pub enum Opener {
    Key(PrivateKey),
    /// The tenant has not been onboarded.
    NoKeyYet,
    /// For commands that work offline and deploy nothing: each secret has its keys, with empty values.
    ShapeOnly,
}

impl Opener {
    pub(super) fn open(&self, path: &RepoPath, bytes: &[u8]) -> Result<Values, Diagnostic> {
        let sealed = self.parse(path, bytes)?;
        match self {
            Self::Key(key) => sealed.open(key),
            Self::ShapeOnly => Ok(sealed.keys().map(|key| (key.clone(), "".into())).collect()),
            Self::NoKeyYet => Err(Diagnostic::error(path.as_str(), "the tenant has no key to decrypt with yet")
                .hint("its first sync makes one, and shows the public half")),
        }
    }

    fn parse(&self, path: &RepoPath, bytes: &[u8]) -> Result<Sealed, Diagnostic> {
        Sealed::parse(path.as_str(), bytes).map_err(|problem| match self {
            Self::Key(key) => {
                let hint = problem.hint.as_ref().map(|hint| format!("{hint}; ")).unwrap_or_default();
                problem.hint(format!("{hint}the key is {}", key.public()))
            }
            Self::NoKeyYet | Self::ShapeOnly => problem,
        })
    }
}

/// Looks at every file in `folder`, used or not: a password is no safer in git for being unused.
pub(super) fn refuse_plain_text(
    root: &Arc<Dir>,
    blobs: &dyn Blobs,
    folder: &RepoPath,
    context: &Context,
) -> Result<Vec<Diagnostic>, Unreadable> {
    let mut paths = Vec::new();
    root.find(folder).iter().for_each(|entry| list(entry, folder, &mut paths));
    if paths.len() > limits::SECRETS {
        let problem = Diagnostic::error(folder.as_str(), format!("there are more than {} files here", limits::SECRETS));
        return Ok(vec![problem.hint("keep only secrets in this folder")]);
    }
    let (reader, mut problems) = (Reader::new(root, blobs), Vec::new());
    for path in paths {
        // The hint must not offer one target's key for the other's file.
        let opener =
            if path.parent() == context.folder(DataKind::Secret) { &context.opener } else { &Opener::ShapeOnly };
        match reader.small_file(&path) {
            Ok(file) => problems.extend(file.and_then(|(_, bytes)| opener.parse(&path, &bytes).err())),
            Err(Error::Problem(problem)) => problems.push(problem),
            Err(Error::Unreadable(error)) => return Err(error),
        }
    }
    Ok(problems)
}

fn list(entry: &Entry, path: &RepoPath, found: &mut Vec<RepoPath>) {
    let Entry::Dir(dir) = entry else { return };
    for (name, entry) in dir.entries().filter(|(name, _)| !HARMLESS.iter().any(|it| it.eq_ignore_ascii_case(name))) {
        match entry {
            Entry::File { .. } => found.push(path.child(name)),
            _ => list(entry, &path.child(name), found),
        }
    }
}
