//! The part of a function that is source code: its runtime, files, build and entrypoint.

use std::{rc::Rc, sync::Arc};

use super::{
    Entry, Unreadable,
    compile::Job,
    files::{self, Files},
};
use crate::{
    digest::Digest,
    manifest::{Manifest, Resources},
    names::{FunctionName, RepoPath, RuntimeName},
    platform::{Conventions, Entrypoint, Runtime},
    release::{Artifact, Build, Environment, Package, Pod, Recipe, object_name},
    text::{one_line, suggest},
    yaml::{Diagnostic, Switch},
};

/// What Fission's builder images put on the PATH.
const DEFAULT_BUILD: &str = "build";

pub struct Code {
    /// The runtime's Environment, with nothing of this function in it.
    pub base: Environment,
    pub package: Arc<Package>,
    pub entrypoint: String,
    /// Digest of the packed files.
    pub content: Digest,
}

/// What earlier documents of the file have packed, so that a shared folder is walked and built once.
#[derive(Default)]
pub struct Packs {
    walked: Vec<Rc<Walked>>,
    packages: Vec<(Digest, Arc<Package>)>,
}

struct Walked {
    recipe: Recipe,
    files: Files,
    content: Digest,
    problems: Vec<Diagnostic>,
}

pub fn resolve(
    job: &mut Job<'_>,
    manifest: &Manifest,
    runtime: &str,
    function: &FunctionName,
    packs: &mut Packs,
) -> Result<Option<Code>, Unreadable> {
    if manifest.port.is_some() {
        job.refuse("port", "`port` is for containers", "remove it, or use `image` in place of `runtime`");
    }
    let runtimes = &job.context.runtimes;
    let found = runtime.to_lowercase().parse().ok().and_then(|name: RuntimeName| runtimes.get_key_value(&name));
    if found.is_none() {
        let hint = suggest(runtime, runtimes.keys().map(RuntimeName::as_str));
        job.refuse("runtime", format!("unknown runtime `{}`", one_line(runtime, 40)), hint);
    }
    let (Some(walked), Some((name, runtime))) = (walk(job, manifest, packs)?, found) else { return Ok(None) };
    let base = Environment {
        runtime: name.clone(),
        pod: Pod {
            image: runtime.image.clone(),
            pull_secret: runtime.pull_secret.clone(),
            runtime_class: job.context.target.plan.runtime_class.clone(),
            ..Pod::default()
        },
        pool_size: 0,
        resources: Resources::default(),
        keep_archive: runtime.conventions.keep_archive,
        builder: None,
    };
    let target = job.context.target.id;
    let build = build_command(job, manifest, runtime, &walked.files).zip(runtime.builder.clone());
    let inputs = Digest::of(&(walked.content, &build));
    let build = build.map(|(command, image)| Build { command, image });
    let package = packs.packages.iter().find(|(other, _)| *other == inputs).map(|(_, package)| package.clone());
    let package = package.unwrap_or_else(|| {
        // Deflate can grow a file slightly, and each entry has two headers that repeat its name.
        let entry_bytes =
            |(path, file): (&String, &files::File)| file.size + file.size / 1000 + 2 * path.len() as u64 + 160;
        let max_bytes = walked.files.iter().map(entry_bytes).sum::<u64>() + 160;
        let builder = build
            .as_ref()
            .map(|build| Environment { builder: Some(build.image.clone()), ..base.clone() }.named(target));
        let package = Arc::new(Package {
            name: object_name(target, function.as_str(), &inputs),
            function: function.clone(),
            artifact: Artifact { recipe: walked.recipe.clone(), build, max_bytes },
            builder,
        });
        packs.packages.push((inputs, package.clone()));
        package
    });
    let entrypoint = manifest.entrypoint.clone().unwrap_or_else(|| entrypoint(job, runtime.conventions, &walked.files));
    let code = Code { base, package, entrypoint, content: walked.content };
    if runtime.conventions.loads_late {
        inspect_unloaded(job, manifest, runtime.conventions, &code, &walked.files);
    }
    Ok(Some(code))
}

/// Does what can be done without a call for code that its runtime does not load at the start.
fn inspect_unloaded(job: &mut Job<'_>, manifest: &Manifest, conventions: Conventions, code: &Code, files: &Files) {
    let (file, _) = code.entrypoint.split_once("::").unwrap_or((&code.entrypoint, ""));
    // A build may make the file.
    let is_in_source =
        matches!(conventions.entrypoint, Entrypoint::File { .. }) && code.package.artifact.build.is_none();
    if is_in_source && manifest.entrypoint.is_some() && !files.contains_key(file.trim_start_matches("./")) {
        let hint = suggest(file, top_level(files).take(20));
        job.refuse("entrypoint", format!("the function has no file `{}`", one_line(file, 80)), hint);
    }
    if manifest.checks.is_empty() {
        let untested = job.document.error("runtime", "this runtime loads no code until it is called");
        job.problems
            .push(untested.hint("add `checks: [{status: 200}]`, so that broken code gets no traffic").warning());
    }
}

fn walk(job: &mut Job<'_>, manifest: &Manifest, packs: &mut Packs) -> Result<Option<Rc<Walked>>, Unreadable> {
    let Some(recipe) = recipe(job, manifest)? else { return Ok(None) };
    let walked = match packs.walked.iter().find(|walked| walked.recipe == recipe) {
        Some(walked) => walked.clone(),
        None => {
            let mut problems = Vec::new();
            let files = match files::collect(job.reader, &recipe, &mut problems) {
                Ok(files) => files,
                Err(super::Error::Unreadable(error)) => return Err(error),
                Err(super::Error::Problem(problem)) => {
                    problems.push(problem);
                    Files::new()
                }
            };
            if files.is_empty() && problems.is_empty() {
                let empty = job.document.error("source", "the function has no source files");
                problems.push(empty.hint(format!("commit its code in `{}`", recipe.dir)));
            }
            let walked = Rc::new(Walked { recipe, content: Digest::of(&files), files, problems });
            packs.walked.push(walked.clone());
            walked
        }
    };
    job.problems.extend(walked.problems.iter().cloned());
    Ok(walked.problems.is_empty().then_some(walked))
}

fn recipe(job: &mut Job<'_>, manifest: &Manifest) -> Result<Option<Recipe>, Unreadable> {
    let source = &manifest.source;
    let dir = locate(job, "source.dir", source.dir.as_deref().unwrap_or("."))?;
    if let Some((path, Entry::File { .. })) = &dir {
        job.refuse("source.dir", format!("`{path}` is a file"), "name its folder");
        return Ok(None);
    }
    let mut include = Vec::new();
    for (index, written) in source.include.iter().enumerate() {
        include.push(locate(job, &format!("source.include.{index}"), written)?.map(|(path, _)| path));
    }
    let mut exclude = source.exclude.clone();
    if let Err(error) = files::exclusions(&exclude) {
        job.refuse("source.exclude", one_line(&error.to_string(), 200), "write patterns as in .gitignore");
        return Ok(None);
    }
    let (Some((dir, _)), Some(include)) = (dir, include.into_iter().collect()) else { return Ok(None) };
    if dir == job.context.path {
        exclude.insert(0, "/secrets/".to_owned());
    }
    Ok(Some(Recipe { tree: job.reader.root.id, dir, include, exclude }))
}

fn locate(job: &mut Job<'_>, key: &str, written: &str) -> Result<Option<(RepoPath, Entry)>, Unreadable> {
    let shown = one_line(written, 80);
    let Some(path) = job.file.parent().join(&written.replace('\\', "/")) else {
        job.refuse(key, format!("`{shown}` leads out of the repo"), "use a path relative to this file");
        return Ok(None);
    };
    let found = job.tolerate(job.reader.resolve(&path))?;
    if matches!(found, Some(None)) {
        job.refuse(key, format!("there is no `{shown}`"), format!("this means `{path}`; is it committed?"));
    }
    Ok(found.flatten().map(|(_, entry)| (path, entry)))
}

fn top_level(files: &Files) -> impl Iterator<Item = &str> {
    files.keys().map(String::as_str).filter(|path| !path.contains('/'))
}

fn build_command(job: &mut Job<'_>, manifest: &Manifest, runtime: &Runtime, files: &Files) -> Option<String> {
    let command = match &manifest.build {
        Some(Switch::Off) => return None,
        Some(Switch::Set(command)) => command.split_whitespace().collect::<Vec<_>>().join(" "),
        Some(Switch::On) => DEFAULT_BUILD.to_owned(),
        None => files.keys().any(|path| runtime.conventions.is_marker(path)).then(|| DEFAULT_BUILD.to_owned())?,
    };
    let script = command.split(' ').next().and_then(|program| program.strip_prefix("./"));
    if runtime.builder.is_none() {
        job.refuse("build", "this runtime has no builder", "set `build: false`, or ask an admin to add one");
    } else if command.is_empty() || !command.chars().all(|c| c.is_ascii_alphanumeric() || " -_./=:,+@".contains(c)) {
        job.refuse(
            "build",
            "the build command is run with no shell",
            "put it in a script, and use `build: ./build.sh`",
        );
    } else if let Some(script) = script {
        match files.get(script) {
            None => job.refuse("build", format!("the function has no file `{script}`"), "commit it beside the code"),
            Some(file) if !file.executable => {
                let hint = format!("run `chmod +x {script}`, or on Windows `git update-index --chmod=+x {script}`");
                job.refuse("build", format!("`{script}` is not executable"), hint);
            }
            Some(_) => {}
        }
    }
    Some(command)
}

fn entrypoint(job: &mut Job<'_>, conventions: Conventions, files: &Files) -> String {
    let fill = |pattern: &str, file: &str| {
        pattern.replace("{file}", file).replace("{stem}", file.rsplit_once('.').map_or(file, |(stem, _)| stem))
    };
    let (problem, example) = match conventions.entrypoint {
        Entrypoint::Fixed(entrypoint) => return entrypoint.to_owned(),
        Entrypoint::Required(example) => ("this runtime needs an `entrypoint`", example.to_owned()),
        Entrypoint::File { usual, pattern } => {
            let is_source = |file: &&str| {
                !file.starts_with(['.', '_']) && conventions.extensions.iter().any(|end| file.ends_with(end))
            };
            let sources: Vec<_> = top_level(files).filter(is_source).collect();
            match (usual.iter().find(|file| files.contains_key(**file)), &sources[..]) {
                (Some(file), _) | (None, [file]) => return fill(pattern, file),
                (None, []) => ("there is no source file for this runtime to start from", fill(pattern, usual[0])),
                (None, [first, ..]) => {
                    ("there are several source files, and nothing says which to start from", fill(pattern, first))
                }
            }
        }
    };
    job.refuse("runtime", problem, format!("name it, as in `entrypoint: {example}`"));
    String::new()
}
