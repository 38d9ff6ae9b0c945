//! Reads a `fission spec` directory, and the files that its archives include.

use std::{fs, path::Path};

use serde_json::Value as Json;

use super::{
    inventory::{Inventory, Object},
    project::{Project, Sources, walk},
};
use model::{
    text::causes,
    yaml::{self, Diagnostic, Node, ScalarKind, Value},
};

/// Fails if any file cannot be read, since a trigger in it would otherwise be lost unnoticed.
pub fn read(specs: &Path, sources: &Sources) -> Result<Inventory, Vec<Diagnostic>> {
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
    pack_archives(&mut inventory, &project, sources)?;
    inventory.configs = config_maps(&project);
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

/// `fission spec` applies no ConfigMaps, so projects keep them beside the specs, for kubectl. Other
/// files there may hold anything, so those that do not parse are skipped.
fn config_maps(project: &Project) -> Vec<Object> {
    let files = walk(&project.base).max_depth(Some(1)).build().flatten();
    let objects = files.flat_map(|file| objects_in(file.path()).unwrap_or_default());
    objects.filter(|object| object.kind == "ConfigMap").collect()
}

/// The names by which `--source` may mean the archive `spec`: its own, its zip's, and those of whatever uses it.
fn names_of(spec: &Object, objects: &[Object]) -> Vec<String> {
    let url = Some(format!("archive://{}", spec.name));
    let packages = objects
        .iter()
        .filter(|it| ["spec.source.url", "spec.deployment.url"].iter().any(|key| it.fields.peek(key) == url));
    let packages: Vec<_> = packages.map(|package| package.name.clone()).collect();
    let uses_one =
        |it: &&Object| it.fields.peek("spec.package.packageref.name").is_some_and(|it| packages.contains(&it));
    let functions: Vec<_> = objects.iter().filter(uses_one).map(|function| function.name.clone()).collect();
    let zip = spec.fields.peek("include.0").unwrap_or_default();
    let zips = [zip.clone(), zip.rsplit('/').next().unwrap_or_default().trim_end_matches(".zip").to_owned()];
    [spec.name.clone()].into_iter().chain(zips).chain(packages).chain(functions).collect()
}

fn pack_archives(inventory: &mut Inventory, project: &Project, sources: &Sources) -> Result<(), Vec<Diagnostic>> {
    let mut unused = sources.clone();
    for index in 0..inventory.objects.len() {
        let spec = &inventory.objects[index];
        if spec.kind != "ArchiveUploadSpec" {
            continue;
        }
        let names = if sources.is_empty() { Vec::new() } else { names_of(spec, &inventory.objects) };
        unused.retain(|name, _| !names.contains(name));
        let (spec, mut notes) = (&mut inventory.objects[index], Vec::new());
        let code = match names.iter().find_map(|name| sources.get(name)) {
            Some(folder) => {
                spec.fields.take("include");
                Project::pack_folder(folder)
            }
            None => project.pack(spec, &mut notes),
        };
        inventory.notes.extend(notes.into_iter().map(|note| (spec.title(), note)));
        inventory.archives.insert(format!("archive://{}", spec.name), code);
    }
    let unknown = |(name, folder): (String, std::path::PathBuf)| {
        let problem = Diagnostic::error(&folder.to_string_lossy(), format!("`--source {name}` matches no archive"));
        problem.hint("give the name of a function, a Package, an archive or its zip")
    };
    if unused.is_empty() { Ok(()) } else { Err(unused.into_iter().map(unknown).collect()) }
}
