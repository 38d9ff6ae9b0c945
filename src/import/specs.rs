//! Reads a `fission spec` directory, and the files that its archives include.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use globset::GlobBuilder;
use ignore::WalkBuilder;
use serde_json::Value as Json;

use super::{
    code::{Code, CodeError, Collector},
    inventory::{Inventory, Object},
};
use crate::git::Worktree;
use model::{
    text::causes,
    yaml::{self, Diagnostic, Node, ScalarKind, Value},
};

/// Fails if any file cannot be read, since a trigger in it would otherwise be lost unnoticed.
pub fn read(specs: &Path) -> Result<Inventory, Vec<Diagnostic>> {
    let project = Project::around(&specs.canonicalize().map_err(|error| vec![unreadable(specs, &error)])?);
    let mut inventory = Inventory::default();
    let mut problems = Vec::new();
    for entry in walk(specs).add_custom_ignore_filename(".specignore").build() {
        match entry.map_err(|error| unreadable(specs, &error)).and_then(|entry| objects_in(entry.path())) {
            Ok(objects) => inventory.objects.extend(objects),
            Err(problem) => problems.push(problem),
        }
    }
    if problems.is_empty() && inventory.objects.is_empty() {
        let empty = Diagnostic::error(&specs.to_string_lossy(), "there are no spec files here");
        problems.push(empty.hint("name the directory that `fission spec init` made"));
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    inventory.objects.retain(|object| object.kind != "DeploymentConfig");
    for spec in inventory.objects.iter_mut().filter(|object| object.kind == "ArchiveUploadSpec") {
        inventory.archives.insert(format!("archive://{}", spec.name), project.pack(spec));
    }
    inventory.configs = project.config_maps();
    Ok(inventory)
}

fn unreadable(path: &Path, error: &dyn std::error::Error) -> Diagnostic {
    Diagnostic::error(&path.to_string_lossy(), format!("cannot be read: {}", causes(error)))
}

fn objects_in(path: &Path) -> Result<Vec<Object>, Diagnostic> {
    let is_yaml =
        path.extension().is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"));
    if !is_yaml || !path.is_file() {
        return Ok(Vec::new());
    }
    let bytes = fs::read(path).map_err(|error| unreadable(path, &error))?;
    let documents = yaml::parse(&path.to_string_lossy(), &bytes)?;
    Ok(documents.iter().map(|document| Object::new(json(&document.root))).collect())
}

/// A number stays text unless JSON spells it the same way, so that `1.10` does not become `1.1`.
fn json(node: &Node) -> Json {
    match &node.value {
        Value::Null => Json::Null,
        Value::Scalar(text, ScalarKind::Text) => text.as_str().into(),
        Value::Scalar(text, ScalarKind::Bool) => yaml::boolean(text).into(),
        Value::Scalar(text, ScalarKind::Number) => {
            text.parse::<i64>().map_or_else(|_| text.as_str().into(), Json::from)
        }
        Value::List(items) => items.iter().map(json).collect(),
        Value::Map(entries) => {
            entries.iter().map(|(key, value)| (key.text().unwrap_or_default(), json(value))).collect()
        }
    }
}

fn walk(root: &Path) -> WalkBuilder {
    let mut walk = WalkBuilder::new(root);
    walk.standard_filters(false).follow_links(true).sort_by_file_name(Ord::cmp);
    walk
}

struct Project {
    /// What patterns are relative to: the spec directory's parent.
    base: PathBuf,
    /// No file is read from outside this, since what is imported is about to be pushed.
    boundary: PathBuf,
}

impl Project {
    fn around(specs: &Path) -> Self {
        let base = specs.parent().unwrap_or(specs);
        let boundary = Worktree::top(base).unwrap_or(base);
        Self { base: base.into(), boundary: boundary.into() }
    }

    /// `fission spec` applies no ConfigMaps, so projects keep them beside the specs, for kubectl. Other
    /// files there may hold anything, so those that do not parse are skipped.
    fn config_maps(&self) -> Vec<Object> {
        let files = walk(&self.base).max_depth(Some(1)).build().flatten();
        let objects = files.flat_map(|file| objects_in(file.path()).unwrap_or_default());
        objects.filter(|object| object.kind == "ConfigMap").collect()
    }

    /// Packs as the Fission CLI does: a lone file as it is, otherwise each match under its base name.
    /// The CLI never applies `exclude`, so that is left to be reported.
    fn pack(&self, spec: &mut Object) -> Result<Code, CodeError> {
        let base = self.base.join(spec.fields.text("rootdir").unwrap_or_default());
        let mut matches = Vec::new();
        for pattern in spec.fields.get::<Vec<String>>("include").unwrap_or_default() {
            let found = expand(&base, &pattern)?;
            if found.is_empty() {
                return Err(CodeError::Missing(pattern));
            }
            matches.extend(found);
        }
        let mut tree = Collector::default();
        for top in &matches {
            self.collect(top, &mut tree)?;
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

    fn collect(&self, top: &Path, tree: &mut Collector) -> Result<(), CodeError> {
        // A match such as `.` has no name of its own, so its content lands at the root.
        let named =
            top.as_os_str().to_string_lossy().rsplit('/').next().is_some_and(|name| !matches!(name, "." | ".."));
        let parent = top.parent().filter(|_| named).unwrap_or(top);
        for entry in walk(top).filter_entry(|entry| entry.file_name() != ".git").build() {
            let path = entry.map_err(CodeError::unreadable)?.into_path();
            let name = path.strip_prefix(parent).unwrap_or(&path).to_string_lossy();
            if !path.canonicalize().map_err(CodeError::unreadable)?.starts_with(&self.boundary) {
                return Err(CodeError::Outside(name.into()));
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
