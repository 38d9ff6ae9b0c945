//! From one `function.yaml` to revisions: checks each document, fills in its defaults and names its release.

use std::{collections::BTreeMap, sync::Arc};

use super::{Context, Data, Declared, Definition, Error, Reader, Unreadable, code, data::Library, overrides, triggers};
use crate::{
    digest::Digest,
    limits,
    manifest::{Manifest, Resources, Scale},
    names::{DataName, FunctionName, RepoPath, StageName},
    release::{DataKind, Draft, Environment, Mounts, Pod, Settings, Triggers, Workload},
    text::{self, suggest},
    values::Span,
    yaml::{self, Diagnostic, Document, Node, Value},
};

const MAX_TIMEOUT: Span = Span::seconds(3600);

#[derive(Default)]
pub struct File {
    pub functions: Vec<Arc<Declared>>,
    pub unreadable: Vec<Diagnostic>,
    /// The size of the file itself.
    pub bytes: usize,
    /// It declares a private function, valid or not.
    pub has_private: bool,
    /// The stages that it has overrides for.
    pub stages: Vec<StageName>,
}

impl File {
    pub fn problems(&self) -> usize {
        self.functions.iter().map(|function| function.problems.len()).sum::<usize>() + self.unreadable.len()
    }
}

/// Drops the problems that there is no `room` for, warnings first. One always stays.
fn trim(problems: &mut Vec<Diagnostic>, room: usize) {
    let kept = room.clamp(1, limits::PROBLEMS);
    if problems.len() > kept {
        problems.sort_by_key(|problem| !problem.is_error());
        problems.truncate(kept);
        problems.shrink_to_fit();
    }
}

/// `room` is how many more problems the commit may keep.
pub fn file(
    context: &Context,
    reader: &Reader<'_>,
    library: &Library<'_>,
    path: &RepoPath,
    mut room: usize,
) -> Result<File, Unreadable> {
    let mut file = File::default();
    let documents = reader.small_file(path).and_then(|found| {
        let bytes = found.map(|(_, bytes)| bytes).unwrap_or_default();
        file.bytes = bytes.len();
        // Otherwise a syntax error in this file would take `PRIVATE_URL` from the functions that call it.
        let says_private =
            || regex::regex!(r"(?im)^\W?private *: *(true|yes|on)").is_match(&String::from_utf8_lossy(&bytes));
        let documents = yaml::parse_up_to(path.as_str(), &bytes, limits::MANIFEST_NODES)
            .inspect_err(|_| file.has_private = says_private())?;
        let empty =
            Diagnostic::error(path.as_str(), "the file is empty").hint("the least is one line: `runtime: python`");
        if documents.is_empty() { Err(empty.into()) } else { Ok(documents) }
    });
    let documents = match documents {
        Ok(documents) => documents,
        Err(Error::Problem(problem)) => return Ok(File { unreadable: vec![problem], ..file }),
        Err(Error::Unreadable(error)) => return Err(error),
    };
    let mut packs = code::Packs::default();
    for document in &documents {
        let mut problems = Vec::new();
        let mut manifest: Option<Manifest> = document.read(&mut problems);
        let is_whole = problems.is_empty();
        overrides::check(document, &context.target, &mut problems);
        file.stages.extend(overrides::stages(document));
        file.has_private |= manifest.as_ref().is_some_and(|manifest| manifest.private);
        let merged = overrides::apply(document, &context.target).filter(|_| !problems.iter().any(Diagnostic::is_error));
        let has_triggers = |it: &Manifest| !it.schedule.is_empty() || !it.queues.is_empty();
        let mut is_background = manifest.as_ref().is_some_and(has_triggers);
        if let Some(merged) = &merged {
            manifest = merged.read(&mut problems);
            is_background |= manifest.as_ref().is_some_and(has_triggers);
        }
        let document = merged.as_ref().unwrap_or(document);
        let mut job =
            Job { context, reader, library, file: path, document, problems, is_background, data: BTreeMap::new() };
        let written = manifest.as_ref().and_then(|manifest| manifest.name.clone());
        let name = written.clone().or_else(|| job.folder_name());
        let definition = match (&manifest, &name) {
            (Some(manifest), Some(name)) => job.define(manifest, name, is_whole, &mut packs)?,
            _ => None,
        };
        let Job { mut problems, .. } = job;
        problems.sort_by_key(|problem| (*problem.file != *path.as_str(), problem.position));
        trim(&mut problems, room);
        room = room.saturating_sub(problems.len());
        // With a misspelt `name` key, the folder's name would be taken, and the real function would look removed.
        match name.filter(|_| is_whole || written.is_some()) {
            Some(name) => {
                let definition = definition.filter(|_| !problems.iter().any(Diagnostic::is_error));
                let line = document.root.position.line;
                file.functions.push(Arc::new(Declared { name, file: path.clone(), line, definition, problems }));
            }
            None => file.unreadable.extend(problems),
        }
    }
    trim(&mut file.unreadable, limits::PROBLEMS);
    Ok(file)
}

/// The work on one document.
pub(super) struct Job<'a> {
    pub context: &'a Context,
    pub reader: &'a Reader<'a>,
    pub library: &'a Library<'a>,
    pub file: &'a RepoPath,
    pub document: &'a Document,
    pub problems: Vec<Diagnostic>,
    /// It has a schedule or a queue, here or in production. A stage that turns those off must not make it public.
    pub is_background: bool,
    data: BTreeMap<(DataKind, DataName), Arc<Data>>,
}

impl Job<'_> {
    pub fn refuse(&mut self, key: &str, message: impl Into<String>, hint: impl Into<String>) {
        if self.problems.iter().filter(|problem| problem.is_error()).count() < limits::PROBLEMS {
            self.problems.push(self.document.error(key, message).hint(hint));
        }
    }

    pub fn warn(&mut self, key: &str, message: impl Into<String>, hint: impl Into<String>) {
        self.problems.push(self.document.error(key, message).hint(hint).warning());
    }

    /// A secret or config from the repo that the function has been found to use.
    pub fn opened(&self, kind: DataKind, name: &DataName) -> Option<Arc<Data>> {
        self.data.get(&(kind, name.clone())).cloned()
    }

    /// Keeps a problem and goes on; only a failure of the store stops the work.
    pub fn tolerate<T>(&mut self, result: Result<T, Error>) -> Result<Option<T>, Unreadable> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(Error::Problem(problem)) => self.problems.push(problem),
            Err(Error::Unreadable(error)) => return Err(error),
        }
        Ok(None)
    }

    fn folder_name(&mut self) -> Option<FunctionName> {
        let folder = self.file.parent();
        let name = folder.name().and_then(|folder| FunctionName::from_folder(folder).ok());
        if name.is_none() && self.document.root.get("name").is_none() && self.problems.is_empty() {
            let why = if folder.is_root() { "at the repo's root" } else { "where the folder's name cannot be one" };
            self.refuse(
                "",
                format!("a function needs a `name` {why}"),
                "add `name:`, in lower-case letters and dashes",
            );
        }
        name
    }

    fn define(
        &mut self,
        manifest: &Manifest,
        name: &FunctionName,
        is_whole: bool,
        packs: &mut code::Packs,
    ) -> Result<Option<Definition>, Unreadable> {
        let project = match (&manifest.runtime, &manifest.image) {
            (Some(runtime), None) => code::Project::read(self, manifest, runtime, packs)?,
            _ => None,
        };
        let triggers = triggers::resolve(self, manifest, name, project.as_ref().and_then(code::Project::app_language));
        self.check_limits(manifest);
        let is_container = manifest.image.is_some();
        let scale = manifest.scale.or(is_container.then_some(Scale { min: 1, max: None }));
        let (pod, files) = self.pod(manifest, &triggers)?;
        let (workload, content) = match (&manifest.runtime, &manifest.image) {
            (Some(_), None) => {
                let Some(project) = project else { return Ok(None) };
                let code = project.finish(self, manifest, name, &triggers.routes, packs)?;
                // The Package is named after the file's first function, which is the tenant's doing too.
                let shared_with = code.package.function.clone();
                // A function with its own Deployment needs no warm pods, and carries its own resources.
                let (pool_size, resources) = match scale {
                    None => (self.context.target.plan.pool_size.get(), manifest.resources),
                    Some(_) => (0, Resources::default()),
                };
                let pod =
                    Pod { image: code.base.pod.image.clone(), pull_secret: code.base.pod.pull_secret.clone(), ..pod };
                let environment = Environment { pod, pool_size, resources, ..code.base }.named(self.context.target.id);
                (
                    Workload::Code { environment, package: code.package, entrypoint: code.entrypoint },
                    Some((code.content, shared_with)),
                )
            }
            (None, Some(image)) => {
                let port = self.container_port(manifest);
                let pod = Pod { image: image.to_string(), pull_secret: self.context.target.pull_secret.clone(), ..pod };
                (Workload::Container { pod: Box::new(pod), port }, None)
            }
            (Some(_), Some(_)) => {
                self.refuse("image", "a function has a `runtime` or an `image`, not both", "remove one");
                return Ok(None);
            }
            (None, None) => {
                if is_whole {
                    let known = self.context.runtimes.keys().map(|name| name.as_str());
                    self.refuse("", "`runtime` is missing", suggest("", known));
                }
                return Ok(None);
            }
        };
        let settings = Settings {
            workload,
            scale,
            resources: if scale.is_some() { manifest.resources } else { Resources::default() },
            requests_per_pod: manifest.requests_per_pod.map_or(1, Into::into),
            timeout_seconds: manifest.timeout.map_or(60, |span| span.whole_seconds().try_into().unwrap_or(u32::MAX)),
            mounts: Mounts::default(),
        };
        let written = as_written(&self.document.root);
        let own_files = Digest::of(&(&written, &content, ()));
        let authored = self.data_digest().map_or(own_files, |data| Digest::of(&(&written, &content, data)));
        let target = self.context.target.id;
        let mut draft = Draft { target, authored, function: name.clone(), file: self.file.clone(), settings, triggers };
        if !self.data.is_empty() || files != Mounts::default() {
            draft.bind_data(&files, |kind, name| Some(self.data.get(&(kind, name.clone()))?.id));
        }
        let revision = draft.finish();
        if text::json(&revision).len() > limits::SETTINGS_BYTES {
            let message = format!("the function's settings take more than {} KiB", limits::SETTINGS_BYTES / 1024);
            self.refuse("env", message, "move long values from `env` to a config, or shorten the routes and checks");
        }
        let data = self.data.values().cloned().collect();
        Ok(Some(Definition {
            revision: Arc::new(revision),
            own_files,
            data,
            rollout: self.context.target.strategy(manifest.rollout.as_ref()),
            ttl: manifest.ttl,
            expires: manifest.expires,
            if_past: manifest.expires.map(|day| {
                let warning = self.document.error("expires", format!("{day} has passed, so the function expires"));
                Box::new(warning.hint("give a later day, or remove `expires`").warning())
            }),
        }))
    }

    fn container_port(&mut self, manifest: &Manifest) -> u16 {
        for key in ["entrypoint", "source", "build", "buildEnv", "refresh"]
            .into_iter()
            .filter(|key| self.document.root.get(key).is_some())
        {
            self.refuse(key, format!("`{key}` has no meaning for a container"), "remove it, or use a `runtime`");
        }
        if self.document.root.get("port").is_none() {
            self.refuse("image", "a container needs a `port`", "add the port that the image listens on");
        }
        manifest.port.map_or(0, Into::into)
    }

    fn check_limits(&mut self, manifest: &Manifest) {
        let plan = &self.context.target.plan;
        let ask = "ask for less, or ask an admin for a larger plan";
        if manifest.resources.cpu.is_some_and(|cpu| cpu > plan.cpu) {
            self.refuse("resources.cpu", format!("the plan allows {} CPU in all", plan.cpu), ask);
        }
        if manifest.resources.memory.is_some_and(|memory| memory > plan.memory) {
            self.refuse("resources.memory", format!("the plan allows {} of memory in all", plan.memory), ask);
        }
        if let Some(max) = plan.max_ttl.filter(|max| manifest.ttl > Some(*max)) {
            self.refuse("ttl", format!("the plan allows a `ttl` of up to {max}"), ask);
        }
        if manifest.timeout > Some(MAX_TIMEOUT) {
            self.refuse("timeout", format!("a call may take up to {MAX_TIMEOUT}"), "split the work, or use a queue");
        }
        if manifest.scale.is_some_and(|scale| scale.max() < scale.min.max(1)) {
            self.refuse("scale.max", "`max` must be at least 1, and no less than `min`", "raise `max`");
        }
        if manifest.requests_per_pod.is_some() && (manifest.scale.is_some() || manifest.image.is_some()) {
            let message = "Fission applies `requestsPerPod` only in the warm pool, and not with `scale` or an `image`";
            self.refuse("requestsPerPod", message, "remove it; such a pod takes any number of calls at once");
        }
    }

    /// The pod without its image, and the secrets and configs that are to appear in it as files.
    fn pod(&mut self, manifest: &Manifest, triggers: &Triggers) -> Result<(Pod, Mounts), Unreadable> {
        let (target, env) = (&self.context.target, self.function_variables(manifest)?);
        let secrets = self.mounted(DataKind::Secret, "secrets", &manifest.secrets)?;
        let mounts = Mounts { secrets, configs: self.mounted(DataKind::Config, "configs", &manifest.configs)? };
        let pod = Pod { runtime_class: target.plan.runtime_class.clone(), env, ..Pod::default() };
        for (index, queue) in triggers.queues.iter().enumerate() {
            let (Some(name), key) = (&queue.secret, format!("queues.{index}.secret")) else { continue };
            self.uses(DataKind::Secret, name, &key)?;
            if let Some(secret) = self.opened(DataKind::Secret, name) {
                triggers::check_queue_secret(self, &key, queue, &secret);
            }
        }
        Ok((pod, mounts))
    }

    fn mounted(&mut self, kind: DataKind, key: &str, names: &[DataName]) -> Result<Vec<DataName>, Unreadable> {
        let (mut mounted, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for (index, name) in names.iter().enumerate() {
            if seen.insert(name) && self.uses(kind, name, &format!("{key}.{index}"))? {
                mounted.push(name.clone());
            }
        }
        Ok(mounted)
    }

    /// Opens a secret or config that is named at `key`. False if the function is to run without it.
    pub fn uses(&mut self, kind: DataKind, name: &DataName, key: &str) -> Result<bool, Unreadable> {
        let Context { target, runtimes, .. } = self.context;
        if kind == DataKind::Secret {
            let mut pull_secrets =
                runtimes.values().flat_map(|runtime| &runtime.pull_secret).chain(&target.pull_secret);
            if name.as_str().starts_with("fission-") || pull_secrets.any(|secret| secret.as_str() == name.as_str()) {
                self.refuse(key, format!("the secret `{name}` belongs to the platform"), "use a secret of your own");
                return Ok(false);
            }
            if self.library.withholds_secrets() {
                return Ok(false);
            }
        }
        match self.tolerate(self.library.open(kind, name))? {
            Some(Some(data)) => drop(self.data.insert((kind, name.clone()), data)),
            // In production, a secret that is not in the repo is one that an admin made.
            Some(None) if kind == DataKind::Config || !target.has_admin_secrets => {
                let path = self.context.folder(kind).child(&format!("{name}.yaml"));
                let hint = if kind == DataKind::Config { "commit it" } else { "commit it to the tracked branch" };
                self.refuse(key, format!("there is no {path}"), hint);
            }
            Some(None) if self.library.has_production_secret(name) => {
                let path = self.context.folder(kind).child(&format!("{name}.yaml"));
                self.refuse(
                    key,
                    format!("there is no {path}"),
                    "encrypt one to the stage's key; production's is never used",
                );
            }
            Some(None) => {
                if let Some(file) = self.library.file_named_like(name) {
                    let message = format!("`{name}` is taken for a Secret that an admin made, and not for {file}");
                    self.warn(key, message, format!("to use that file, name it {name}.yaml"));
                }
            }
            None => {}
        }
        Ok(true)
    }

    fn data_digest(&self) -> Option<Digest> {
        let ids: Vec<_> = self.data.values().map(|data| data.id).collect();
        (!ids.is_empty()).then(|| Digest::of(&ids))
    }
}

/// The document without its comments, layout and order of keys.
fn as_written(node: &Node) -> serde_json::Value {
    match &node.value {
        Value::Null => serde_json::Value::Null,
        Value::Scalar(text, _) => text.as_str().into(),
        Value::List(items) => items.iter().map(as_written).collect(),
        Value::Map(entries) => {
            let sorted: BTreeMap<_, _> =
                entries.iter().map(|(key, value)| (key.text().unwrap_or_default(), value)).collect();
            sorted.into_iter().map(|(key, value)| (key, as_written(value))).collect()
        }
    }
}
