//! The folder around a `fission spec` directory, from which its archives are made.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use globset::{Glob, GlobBuilder};
use ignore::WalkBuilder;

use super::{
    code::{Code, CodeError, Collector},
    inventory::Object,
    zip_command::{self, ZipCommand},
};
use crate::git::Worktree;
use model::limits;

/// Folders to take in place of archives, by the name of an archive or of its zip.
pub type Sources = BTreeMap<String, PathBuf>;

pub fn walk(root: &Path) -> WalkBuilder {
    let mut walk = WalkBuilder::new(root);
    walk.standard_filters(false).follow_links(true).sort_by_file_name(Ord::cmp);
    walk
}

pub struct Project {
    /// What patterns are relative to: the spec directory's parent.
    pub base: PathBuf,
    /// No file is read from outside this, since what is imported is about to be pushed.
    boundary: PathBuf,
}

impl Project {
    pub fn around(specs: &Path) -> Self {
        let base = specs.parent().unwrap_or(specs);
        let boundary = Worktree::top(base).unwrap_or(base);
        Self { base: base.into(), boundary: boundary.into() }
    }

    /// All that is in a folder that the user has named.
    pub fn pack_folder(folder: &Path) -> Result<Code, CodeError> {
        let folder = folder.canonicalize().map_err(CodeError::unreadable)?;
        let mut tree = Collector::default();
        Self { base: folder.clone(), boundary: folder.clone() }.collect(&folder, &folder, &mut tree, Some)?;
        Ok(Code::Tree(tree.finish().into()))
    }

    /// Packs as the Fission CLI does: a lone file as it is, otherwise each match under its base name.
    /// The CLI never applies `exclude`, so that is left to be reported. `notes` gets what had to be guessed.
    pub fn pack(&self, spec: &mut Object, notes: &mut Vec<String>) -> Result<Code, CodeError> {
        let base = self.base.join(spec.fields.text("rootdir").unwrap_or_default());
        let patterns = spec.fields.get::<Vec<String>>("include").unwrap_or_default();
        let mut matches = Vec::new();
        for pattern in &patterns {
            let found = expand(&base, pattern)?;
            if found.is_empty() {
                let is_zip = patterns.len() == 1 && pattern.ends_with(".zip");
                let rebuilt = if is_zip { self.rebuild(&base.join(pattern), notes)? } else { None };
                return rebuilt.ok_or_else(|| CodeError::Missing(pattern.clone()));
            }
            matches.extend(found);
        }
        let mut tree = Collector::default();
        for top in &matches {
            // A match such as `.` has no name of its own, so its content lands at the root.
            let is_named = !matches!(top.as_os_str().to_string_lossy().rsplit('/').next(), Some("." | ".."));
            self.collect(top, top.parent().filter(|_| is_named).unwrap_or(top), &mut tree, Some)?;
        }
        let mut files = tree.finish();
        match (&matches[..], files.first_entry()) {
            ([only], Some(entry)) if only.is_file() => {
                let (name, file) = entry.remove_entry();
                Code::unpack(Some(name), file)
            }
            _ => Ok(Code::Tree(files.into())),
        }
    }

    /// What a missing `zip` would hold, if the project shows that.
    fn rebuild(&self, zip: &Path, notes: &mut Vec<String>) -> Result<Option<Code>, CodeError> {
        let name = zip.file_name().unwrap_or_default().to_string_lossy();
        let shown = |path: &Path| path.strip_prefix(&self.boundary).unwrap_or(path).display().to_string();
        for script in self.scripts() {
            let text = String::from_utf8_lossy(&fs::read(&script).map_err(CodeError::unreadable)?).into_owned();
            let folder = script.parent().unwrap_or(&self.base);
            // A script that lies beside the specs may be meant to be run from the folder above.
            let above = self.base.parent().filter(|_| folder == self.base);
            let commands = zip_command::find(&text, &name, script.ends_with("Makefile"));
            for start in [self.base.as_path(), folder].into_iter().chain(above) {
                let is_ours = |it: &&ZipCommand| same_place(&start.join(&it.dir).join(&it.output), zip);
                let mut ours: Vec<_> = commands.iter().filter(is_ours).collect();
                if ours.is_empty() && Some(start) == above && commands.len() == 1 {
                    ours.extend(&commands);
                }
                if let Some((code, lacking)) = self.pack_like(&ours, start)? {
                    notes.push(format!("{name} is not there, so its files are those that {} zips", shown(&script)));
                    notes.extend(lacking.iter().map(|input| format!("that also names `{input}`, which is not there")));
                    return Ok(Some(code));
                }
            }
        }
        let folder = zip.with_extension("");
        if !folder.canonicalize().is_ok_and(|it| it.is_dir() && it.starts_with(&self.boundary)) {
            return Ok(None);
        }
        notes.push(format!("{name} is not there, so its files are those of the folder {}", shown(&folder)));
        Self::pack_folder(&folder).map(Some)
    }

    /// The files that may say how a zip is made: those nearby first, and scripts before prose.
    fn scripts(&self) -> Vec<PathBuf> {
        let above = self.base.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.boundary));
        let places = [(self.base.as_path(), 3)].into_iter().chain(above.map(|folder| (folder, 1)));
        let in_place = |(folder, depth)| {
            let is_script = |path: &PathBuf| {
                regex::regex!(r"(?i)/(Makefile|justfile|[^/]*\.(sh|bash|md)|workflows/[^/]*\.ya?ml)$")
                    .is_match(&path.to_string_lossy())
                    && path.metadata().is_ok_and(|it| it.is_file() && it.len() <= limits::MANIFEST_BYTES)
            };
            let mut walk = walk(folder);
            walk.max_depth(Some(depth)).filter_entry(|it| it.file_name() != ".git" && it.file_name() != "node_modules");
            let mut found: Vec<_> = walk.build().flatten().map(|entry| entry.into_path()).filter(is_script).collect();
            found.sort_by_key(|path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("md")));
            found
        };
        places.flat_map(in_place).collect()
    }

    /// What `commands` would pack if their script ran in `start`, and their inputs that are not there. `None` if most
    /// of those are not.
    fn pack_like(&self, commands: &[&ZipCommand], start: &Path) -> Result<Option<(Code, Vec<String>)>, CodeError> {
        let (mut tree, mut lacking) = (Collector::default(), Vec::new());
        for command in commands {
            lacking.extend(self.add_like(command, &start.join(&command.dir), &mut tree)?);
        }
        let (files, inputs) = (tree.finish(), commands.iter().map(|command| command.inputs.len()).sum());
        Ok((!files.is_empty() && 2 * lacking.len() < inputs).then(|| (Code::Tree(files.into()), lacking)))
    }

    /// Returns the inputs that are not in `dir`.
    fn add_like(&self, command: &ZipCommand, dir: &Path, tree: &mut Collector) -> Result<Vec<String>, CodeError> {
        let matchers = |patterns: &[String]| -> Vec<_> {
            patterns
                .iter()
                .filter_map(|it| Some(Glob::new(it.trim_start_matches("./")).ok()?.compile_matcher()))
                .collect()
        };
        let (excluded, included) = (matchers(&command.excluded), matchers(&command.included));
        let rename = |name: String| {
            let path = name.trim_start_matches("./").trim_start_matches("../");
            let is_packed = !excluded.iter().any(|it| it.is_match(path))
                && (included.is_empty() || included.iter().any(|it| it.is_match(path)));
            is_packed
                .then(|| if command.junks_paths { path.rsplit('/').next().unwrap_or(path) } else { path }.to_owned())
        };
        let mut lacking = Vec::new();
        for input in &command.inputs {
            // A shell's `*` passes over names that start with a dot.
            let is_hidden =
                |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            let starts_with_star = input.rsplit('/').next().is_some_and(|last| last.starts_with('*'));
            let mut found = expand(dir, input)?;
            lacking.extend(found.is_empty().then(|| input.clone()));
            found.retain(|path| !(starts_with_star && is_hidden(path)) && (command.is_recursive || path.is_file()));
            found.iter().try_for_each(|top| self.collect(top, dir, tree, rename))?;
        }
        Ok(lacking)
    }

    /// Adds the files at or below `top`. `rename` gets each one's path from `parent`, and may leave it out.
    fn collect(
        &self,
        top: &Path,
        parent: &Path,
        tree: &mut Collector,
        rename: impl Fn(String) -> Option<String>,
    ) -> Result<(), CodeError> {
        for entry in walk(top).filter_entry(|entry| entry.file_name() != ".git").build() {
            let path = entry.map_err(CodeError::unreadable)?.into_path();
            let name = path.strip_prefix(parent).unwrap_or(&path).to_string_lossy().into_owned();
            let Some(name) = rename(name) else { continue };
            if !path.canonicalize().map_err(CodeError::unreadable)?.starts_with(&self.boundary) {
                return Err(CodeError::Outside(name));
            }
            if path.is_file() {
                let file = fs::File::open(&path).map_err(CodeError::unreadable)?;
                let mode = file.metadata().map_err(CodeError::unreadable)?.mode();
                tree.add(&name, mode & 0o111 != 0, file)?;
            }
        }
        Ok(())
    }
}

/// Whether two files that may not exist would be in one folder.
fn same_place(first: &Path, second: &Path) -> bool {
    let folder = |file: &Path| file.parent()?.canonicalize().ok();
    folder(first).is_some_and(|it| Some(it) == folder(second))
}

/// Matches a pattern one path segment at a time, as Go's `filepath.Glob` does.
fn expand(base: &Path, pattern: &str) -> Result<Vec<PathBuf>, CodeError> {
    let mut paths = vec![base.to_owned()];
    for step in Path::new(pattern).components() {
        let Component::Normal(name) = step else {
            paths.iter_mut().for_each(|path| path.push(step));
            continue;
        };
        if !name.to_string_lossy().contains(['*', '?', '[', '{', '\\']) {
            paths.iter_mut().for_each(|path| path.push(name));
            paths.retain(|path| path.symlink_metadata().is_ok());
            continue;
        }
        let glob = GlobBuilder::new(&name.to_string_lossy()).build().map_err(CodeError::unreadable)?.compile_matcher();
        let mut matches = Vec::new();
        for dir in paths.iter().filter(|path| path.is_dir()) {
            for entry in fs::read_dir(dir).map_err(CodeError::unreadable)? {
                let entry = entry.map_err(CodeError::unreadable)?;
                if glob.is_match(entry.file_name()) {
                    matches.push(entry.path());
                }
            }
        }
        paths = matches;
    }
    paths.sort();
    Ok(paths)
}
