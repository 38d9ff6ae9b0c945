//! The part of a function that is source code: its runtime, files, build and entrypoint, and the Package of those.

use std::{rc::Rc, sync::Arc};

use super::{
    Blobs, Unreadable,
    build::{self, Build},
    compile::Job,
    entrypoint::{self, Made, Shape, Sources, Start},
    extras,
    files::{self, File, Files},
    recipe::{self, Walked},
    runtime_rules,
};
use crate::{
    digest::Digest,
    manifest::{Manifest, Resources},
    names::{FunctionName, RuntimeName},
    platform::{Language, Runtime},
    release::{
        self, AdapterKind, Artifact, Dependencies, Environment, Extra, Matching, Package, Pod, Recipe, Route,
        object_name,
    },
    text::{one_line, suggest},
};

/// What earlier documents of the file have packed, so that a shared folder is walked and built once.
#[derive(Default)]
pub struct Packs {
    walked: Vec<Rc<Walked>>,
    packages: Vec<(Digest, Arc<Package>)>,
}

/// The files of an archive, and the recipe that gives the same files again.
pub struct Packing {
    pub files: Files,
    pub recipe: Recipe,
    /// What comes from the repo.
    pub walked: Rc<Walked>,
}

impl Packing {
    /// Adds the `files` that `extra` makes, if there are any.
    pub fn add(&mut self, extra: Extra, files: Vec<(String, File)>) {
        if !files.is_empty() {
            self.recipe.extras.push(extra);
            self.files.extend(files);
        }
    }

    /// Returns whether there is such a file.
    pub fn make_runnable(&mut self, path: &str, blobs: &dyn Blobs) -> Result<bool, Unreadable> {
        let Some(file) = self.files.get(path) else { return Ok(false) };
        let runnable = extras::runnable(file, blobs)?;
        if (runnable.id, runnable.executable) != (file.id, file.executable) {
            self.add(Extra::Script(path.to_owned()), vec![(path.to_owned(), runnable)]);
        }
        Ok(true)
    }
}

/// A function's code, once it has been read. Its Package may still depend on its routes.
pub struct Project<'a> {
    name: &'a RuntimeName,
    runtime: &'a Runtime,
    packing: Packing,
    build: Option<Build>,
    start: Start,
}

pub struct Code {
    /// The runtime's Environment, with nothing of this function in it.
    pub base: Environment,
    pub package: Arc<Package>,
    pub entrypoint: String,
    /// Digest of the files that the tenant wrote. A new version of an adapter is no edit of theirs.
    pub content: Digest,
}

impl<'a> Project<'a> {
    pub fn read(
        job: &mut Job<'a>,
        manifest: &Manifest,
        runtime: &str,
        packs: &mut Packs,
    ) -> Result<Option<Self>, Unreadable> {
        if manifest.port.is_some() {
            job.refuse("port", "`port` is for containers", "remove it, or use `image` in place of `runtime`");
        }
        let runtimes = &job.context.runtimes;
        let found = runtime.to_lowercase().parse().ok().and_then(|name: RuntimeName| runtimes.get_key_value(&name));
        if found.is_none() {
            let hint = suggest(runtime, runtimes.keys().map(RuntimeName::as_str));
            job.refuse("runtime", format!("unknown runtime `{}`", one_line(runtime, 40)), hint);
        }
        let (Some(mut packing), Some((name, runtime))) = (walk(job, manifest, packs)?, found) else { return Ok(None) };
        let build = build::resolve(job, manifest, runtime, &mut packing)?;
        let made_by_build = build.as_ref().map_or(Made::Nothing, |build| build.makes);
        let sources = Sources { files: &packing.files, blobs: job.reader.blobs, made_by_build };
        let start = match entrypoint::resolve(manifest.entrypoint.as_deref(), runtime.conventions, &sources) {
            Ok(start) => start,
            Err(entrypoint::Error::Unreadable(error)) => return Err(error),
            Err(entrypoint::Error::Refused { message, hint }) => {
                job.refuse(if manifest.entrypoint.is_some() { "entrypoint" } else { "runtime" }, message, hint);
                Start::Direct(String::new())
            }
        };
        Ok(Some(Self { name, runtime, packing, build, start }))
    }

    /// The language of a function that is a web framework's app.
    pub fn app_language(&self) -> Option<Language> {
        matches!(self.start, Start::Adapted(_, Shape::App)).then_some(self.runtime.conventions.language)
    }

    pub fn finish(
        mut self,
        job: &mut Job<'_>,
        manifest: &Manifest,
        function: &FunctionName,
        routes: &[Route],
        packs: &mut Packs,
    ) -> Result<Code, Unreadable> {
        runtime_rules::check(job, manifest, self.runtime.conventions, &self.packing, routes);
        let entrypoint = self.add_adapter(routes, job.reader.blobs)?;
        let Self { name, runtime, packing: Packing { files, recipe, walked }, build, .. } = self;
        let own = walked.content;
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
        let builder_pod = job.builder_pod(manifest, build.is_some(), &base.pod)?;
        let build = build.zip(runtime.builder.clone());
        let settings = (&builder_pod.env, &builder_pod.versions, &manifest.refresh);
        let has_settings = !builder_pod.env.is_empty() || manifest.refresh.is_some();
        let inputs_of = |content: Digest| {
            let inputs = Digest::of(&(content, build.as_ref().map(|(build, image)| (&build.command, image))));
            if has_settings { Digest::of(&(inputs, settings)) } else { inputs }
        };
        let (content, target) =
            (if recipe.extras.is_empty() { own } else { Digest::of(&files) }, job.context.target.id);
        let inputs = inputs_of(content);
        if let Some((_, package)) = packs.packages.iter().find(|(other, _)| *other == inputs) {
            return Ok(Code { base, package: package.clone(), entrypoint, content: own });
        }
        let dependencies = build.as_ref().and_then(|(build, _)| build.dependency_files.clone()).map(|listed| {
            let subset = files::only(files.clone(), &listed);
            let name = object_name(target, &format!("dependencies-{name}"), &inputs_of(Digest::of(&subset)));
            Dependencies { name, files: listed, max_bytes: max_bytes(&subset) }
        });
        let how = (build.as_ref().map(|(build, image)| (&build.command, image)), &builder_pod.env, &manifest.refresh);
        let has_stages = job.context.target.stages.as_ref().is_some_and(|stages| !stages.is_empty());
        let code = has_stages.then(|| Digest::of(&(content, how)));
        let build = build.map(|(build, image)| release::Build { command: build.command, image });
        let builder = build.as_ref().map(|build| {
            Environment { builder: Some(build.image.clone()), pod: builder_pod, ..base.clone() }.named(target)
        });
        let package = Arc::new(Package {
            name: object_name(target, function.as_str(), &inputs),
            function: function.clone(),
            artifact: Artifact { recipe, build, max_bytes: max_bytes(&files) },
            builder,
            dependencies,
            code,
        });
        packs.packages.push((inputs, package.clone()));
        Ok(Code { base, package, entrypoint, content: own })
    }

    /// Returns the entrypoint that the runtime is given.
    fn add_adapter(&mut self, routes: &[Route], blobs: &dyn Blobs) -> Result<String, Unreadable> {
        let (mut adapter, shape) = match &self.start {
            Start::Direct(entrypoint) => return Ok(entrypoint.clone()),
            Start::Adapted(adapter, shape) => (adapter.clone(), *shape),
        };
        if shape != Shape::Handler {
            let stripped = routes.iter().filter(|route| route.matching == Matching::StripPrefix);
            adapter.mounts = stripped.map(|route| route.identity().0).collect();
            adapter.mounts.sort_by(|a, b| b.cmp(a));
            adapter.mounts.dedup();
        }
        if adapter.kind == AdapterKind::Shell {
            self.packing.make_runnable(&adapter.module, blobs)?;
        }
        let (entrypoint, files) = (adapter.kind.entrypoint(), extras::adapter_files(&adapter));
        self.packing.add(Extra::Adapter(adapter), files);
        Ok(entrypoint.to_owned())
    }
}

/// Deflate can grow a file slightly, and each entry has two headers that repeat its name.
fn max_bytes(files: &Files) -> u64 {
    files.iter().map(|(path, file)| file.size + file.size / 1000 + 2 * path.len() as u64 + 160).sum::<u64>() + 160
}

fn walk(job: &mut Job<'_>, manifest: &Manifest, packs: &mut Packs) -> Result<Option<Packing>, Unreadable> {
    let Some(recipe) = recipe::resolve(job, &manifest.source)? else { return Ok(None) };
    let walked = match packs.walked.iter().find(|walked| walked.recipe == recipe) {
        Some(walked) => walked.clone(),
        None => packs.walked.push_mut(Rc::new(Walked::new(job, &manifest.source, recipe)?)).clone(),
    };
    let is_packable = walked.report(job, &manifest.source);
    Ok(is_packable.then(|| Packing { files: walked.files.clone(), recipe: walked.recipe.clone(), walked }))
}
