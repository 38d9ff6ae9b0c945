//! Decides which files go into a function's archive, and refuses those that cannot.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Blobs, Entry, Reader, Unreadable, extras, reader::Error, unwanted};
use crate::{
    limits,
    manifest::is_manifest,
    names::{ObjectId, RepoPath},
    release::Recipe,
    yaml::Diagnostic,
};

const LFS_SIGNATURE: &[u8] = b"version https://git-lfs";
const LFS_POINTER_BYTES: std::ops::Range<u64> = 100..1024;
const MAX_PROBLEMS: usize = 20;

/// By path in the archive. Its JSON is the digest's input.
pub type Files = BTreeMap<String, File>;

#[derive(Debug, Clone, Serialize)]
pub struct File {
    pub id: ObjectId,
    pub executable: bool,
    #[serde(skip)]
    pub size: u64,
    /// The contents of a file that is not in the repo.
    #[serde(skip)]
    made: Option<Arc<str>>,
}

impl File {
    pub(super) fn made(text: String) -> Self {
        let id = ObjectId::Sha256(Sha256::digest(&text).into());
        Self { id, executable: false, size: text.len() as u64, made: Some(text.into()) }
    }

    pub fn read(&self, blobs: &dyn Blobs) -> Result<Vec<u8>, Unreadable> {
        self.made.as_ref().map_or_else(|| blobs.read(self.id), |text| Ok(text.as_bytes().to_vec()))
    }

    pub(super) fn text(&self, blobs: &dyn Blobs) -> Result<String, Unreadable> {
        Ok(encoding_rs::UTF_8.decode(&self.read(blobs)?).0.into_owned())
    }

    /// Whether it is of a size that people write, and so worth looking into.
    pub(super) fn is_small(&self) -> bool {
        self.size <= limits::MANIFEST_BYTES
    }
}

pub fn exclusions(patterns: &[String]) -> Result<Gitignore, ignore::Error> {
    if patterns.is_empty() {
        return Ok(Gitignore::empty());
    }
    let mut builder = GitignoreBuilder::new(".");
    for pattern in patterns {
        builder.add_line(None, pattern)?;
    }
    builder.build()
}

/// The files of `recipe`. Those that cannot be packed are added to `problems`; past a limit it stops with an error.
pub fn collect(reader: &Reader<'_>, recipe: &Recipe, problems: &mut Vec<Diagnostic>) -> Result<Files, Error> {
    let excluded =
        exclusions(&recipe.exclude).map_err(|error| Diagnostic::error(recipe.dir.as_str(), error.to_string()))?;
    let mut walk = Walk { reader, top: &recipe.dir, excluded, problems, files: Files::new(), entries: 0, bytes: 0 };
    for (path, packed) in recipe.roots() {
        walk.follow(path, &packed)?;
    }
    let mut files = walk.files;
    for extra in &recipe.extras {
        extras::apply(extra, &mut files, recipe, reader.blobs)?;
    }
    Ok(if recipe.only.is_empty() { files } else { only(files, &recipe.only) })
}

/// Those of `files` that are, or are below, one of `paths`.
pub(super) fn only(mut files: Files, paths: &[String]) -> Files {
    files.retain(|file, _| paths.iter().any(|path| Path::new(file).starts_with(path)));
    files
}

/// Every path that `recipe` would pack if nothing were left out, and whether it is a folder. `None` if there are too
/// many to list.
pub(super) fn paths(reader: &Reader<'_>, recipe: &Recipe) -> Option<Vec<(RepoPath, bool)>> {
    let mut pending: Vec<_> = recipe.roots().map(|(path, packed)| (path.clone(), packed)).collect();
    let mut paths = Vec::new();
    while let Some((path, packed)) = pending.pop() {
        let found = match reader.root.find(&path) {
            Some(Entry::Link(_)) | None => reader.resolve(&path).ok().flatten(),
            Some(entry) => Some((path, entry)),
        };
        if let Some((real, Entry::Dir(dir))) = &found {
            pending.extend(dir.entries().map(|(name, _)| (real.child(name), packed.child(name))));
        }
        paths.push((packed, matches!(found, Some((_, Entry::Dir(_) | Entry::Submodule)))));
        reader.walked.update(|walked| walked + 1);
        if paths.len() + pending.len() > limits::SOURCE_FILES || reader.walked.get() > limits::TOTAL_SOURCE_FILES / 2 {
            return None;
        }
    }
    Some(paths)
}

struct Walk<'a> {
    reader: &'a Reader<'a>,
    top: &'a RepoPath,
    excluded: Gitignore,
    problems: &'a mut Vec<Diagnostic>,
    files: Files,
    entries: usize,
    bytes: u64,
}

impl Walk<'_> {
    fn follow(&mut self, path: &RepoPath, packed: &RepoPath) -> Result<(), Error> {
        match self.reader.resolve(path) {
            Ok(Some((real, entry))) => return self.visit(&real, &entry, packed),
            Ok(None) => self.refuse(path, "this symlink leads nowhere", "commit its target, or remove it"),
            Err(Error::Problem(problem)) => self.problems.push(problem),
            Err(unreadable) => return Err(unreadable),
        }
        Ok(())
    }

    fn visit(&mut self, path: &RepoPath, entry: &Entry, packed: &RepoPath) -> Result<(), Error> {
        let is_dir = matches!(entry, Entry::Dir(_) | Entry::Submodule);
        let (name, matched) = (packed.name().unwrap_or_default(), self.excluded.matched(packed.as_str(), is_dir));
        let is_left_out =
            is_manifest(name) || matched.is_ignore() || (matched.is_none() && unwanted::is_leftover(name));
        if (is_left_out && !packed.is_root()) || self.has_enough_errors() {
            return Ok(());
        }
        if matched.is_none() && !packed.is_root() && unwanted::is_virtual_environment(entry) {
            let warning = Diagnostic::error(path.as_str(), "this virtual environment is not shipped").warning();
            let hint = "take it out of git, and list its packages in `requirements.txt`";
            self.problems.extend(self.problems.is_empty().then(|| warning.hint(hint)));
            return Ok(());
        }
        self.count(packed)?;
        match entry {
            Entry::Dir(dir) => {
                return dir
                    .entries()
                    .try_for_each(|(name, child)| self.visit(&path.child(name), child, &packed.child(name)));
            }
            Entry::Link(_) => return self.follow(path, packed),
            &Entry::File { id, executable } => return self.add(path, packed, id, executable),
            Entry::Submodule => self.refuse(path, "a submodule cannot be packed", "copy its files in, or exclude it"),
            Entry::BadName => self.refuse(path, "this name cannot be packed", "rename it, in UTF-8 and with no `\\`"),
        }
        Ok(())
    }

    fn add(&mut self, path: &RepoPath, packed: &RepoPath, id: ObjectId, executable: bool) -> Result<(), Error> {
        let size = self.reader.blobs.size(id)?;
        self.bytes = self.bytes.saturating_add(size);
        if self.bytes > limits::SOURCE_BYTES {
            let (size, limit) = (size.div_ceil(limits::MIB), limits::SOURCE_BYTES / limits::MIB);
            return Err(too_much(
                path,
                format!("this file of {size} MiB takes the function's source past {limit} MiB"),
            ));
        }
        if LFS_POINTER_BYTES.contains(&size) && self.reader.blobs.read(id)?.starts_with(LFS_SIGNATURE) {
            self.refuse(
                path,
                "this is a Git LFS pointer, not the file itself",
                "commit the file without LFS, or exclude it",
            );
        } else if self.files.insert(packed.to_string(), File { id, executable, size, made: None }).is_some() {
            self.refuse(path, &format!("two files would be packed as `{packed}`"), "rename one, or exclude it");
        }
        Ok(())
    }

    fn has_enough_errors(&self) -> bool {
        self.problems.iter().filter(|problem| problem.is_error()).nth(MAX_PROBLEMS - 1).is_some()
    }

    fn count(&mut self, packed: &RepoPath) -> Result<(), Error> {
        self.entries += 1;
        self.reader.walked.update(|walked| walked + 1);
        let excess = if self.entries > limits::SOURCE_FILES {
            format!("the function has more than {} files and folders", limits::SOURCE_FILES)
        } else if self.reader.walked.get() > limits::TOTAL_SOURCE_FILES {
            format!("all functions together have more than {} files and folders", limits::TOTAL_SOURCE_FILES)
        } else if packed.segments().count() > limits::TREE_DEPTH {
            format!("folders nest more than {} deep here, or a symlink leads to its own folder", limits::TREE_DEPTH)
        } else {
            return Ok(());
        };
        Err(too_much(self.top, excess))
    }

    fn refuse(&mut self, path: &RepoPath, message: &str, hint: &str) {
        self.problems.push(Diagnostic::error(&path.to_string(), message).hint(hint));
    }
}

fn too_much(path: &RepoPath, message: String) -> Error {
    Diagnostic::error(&path.to_string(), message).hint("leave out what is not needed with `source.exclude`").into()
}
