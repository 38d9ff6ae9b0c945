//! Turns one commit's files into the functions that it declares. Pure: files come through [`Blobs`].

mod build;
mod code;
mod compile;
mod data;
mod entrypoint;
mod extras;
pub mod files;
mod mount_paths;
mod overrides;
mod package_json;
mod pools;
mod reader;
mod recipe;
mod requirements;
mod runtime_rules;
mod sealed;
mod tree;
mod triggers;
mod unread;
mod unwanted;
mod variables;

#[cfg(any(test, feature = "testing"))]
pub mod fixture;
#[cfg(test)]
mod project_tests;
#[cfg(test)]
mod stage_tests;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

pub use data::{Data, SecretSource};
use foldhash::{HashMap, HashMapExt};
pub use reader::{Error, Reader};
pub use sealed::Opener;
pub use tree::{Blobs, Dir, Entry, Unreadable};

use crate::{
    digest::Digest,
    limits,
    manifest::Strategy,
    names::{FunctionName, Namespace, ObjectId, RepoPath, StageName},
    platform::{Catalogue, SigningKey, TargetSpec},
    release::Revision,
    values::{Day, Span},
    yaml::Diagnostic,
};

/// Everything besides the repo that a function's release depends on.
#[derive(Debug, Clone, PartialEq)]
pub struct Context {
    pub target: TargetSpec,
    pub runtimes: Arc<Catalogue>,
    /// The tenant's folder in the repo.
    pub path: RepoPath,
    pub fission_namespace: Namespace,
    pub opener: Opener,
    pub signing_keys: Vec<SigningKey>,
}

/// What one commit declares.
#[derive(Debug, Default)]
pub struct Source {
    pub functions: BTreeMap<FunctionName, Arc<Declared>>,
    /// Files with a function whose name is not known for sure. While there is one, nothing counts as removed.
    pub unreadable: BTreeMap<RepoPath, Vec<Diagnostic>>,
    /// Files under `secrets/` that are not encrypted. They fail the commit, and stop only the functions that use them.
    pub exposed: Vec<Diagnostic>,
    /// Warnings for the secrets and configs that nothing reads.
    unread: Vec<Diagnostic>,
    /// The stages that some `function.yaml` has overrides for.
    pub stages: BTreeSet<StageName>,
    root: Option<Arc<Dir>>,
}

#[derive(Debug, Clone)]
pub struct Declared {
    pub name: FunctionName,
    pub file: RepoPath,
    /// Where in the file it starts.
    pub line: usize,
    /// `None` if one of the problems is an error.
    pub definition: Option<Definition>,
    pub problems: Vec<Diagnostic>,
}

#[derive(Debug, Clone)]
pub struct Definition {
    pub revision: Arc<Revision>,
    /// Digest of the function's own files, which leaves out the secrets and configs that it shares with others.
    pub own_files: Digest,
    /// The secrets and configs that it uses from the repo.
    pub data: Vec<Arc<Data>>,
    pub rollout: Strategy,
    pub ttl: Option<Span>,
    pub expires: Option<Day>,
    /// The warning to give once `expires` has passed.
    if_past: Option<Box<Diagnostic>>,
}

impl Source {
    /// Why the place of `file` cannot be looked into, if that is so.
    pub fn hides(&self, file: &RepoPath) -> Option<Diagnostic> {
        let mut folders =
            std::iter::successors(Some(file.parent()), |it| Some(it.parent())).take_while(|it| !it.is_root());
        folders.find_map(|folder| {
            let what = match self.root.as_ref()?.find(&folder)? {
                Entry::Submodule => "a submodule",
                Entry::Link(_) => "a symlink",
                _ => return None,
            };
            let message = format!("this is now {what}, and functions are not looked for in one");
            Some(
                Diagnostic::error(folder.as_str(), message)
                    .hint("commit the folder itself, or delete it to remove the function"),
            )
        })
    }

    /// The warnings that depend on the date.
    pub fn past_dates(&self, today: Day) -> impl Iterator<Item = &Diagnostic> {
        let definitions = self.functions.values().flat_map(|function| &function.definition);
        definitions.filter(move |it| it.expires <= Some(today)).filter_map(|it| it.if_past.as_deref())
    }

    /// Every error and warning once, in the order of the files.
    pub fn problems(&self) -> Vec<&Diagnostic> {
        let declared = self.functions.values().flat_map(|function| &function.problems);
        let of_files = self.unreadable.values().flatten().chain(&self.exposed).chain(&self.unread);
        let mut problems: Vec<_> = declared.chain(of_files).collect();
        problems.sort_by_key(|problem| (&problem.file, problem.position, &problem.message));
        problems.dedup();
        problems
    }
}

fn json_error(file: &str, error: &serde_json::Error) -> Diagnostic {
    let position = Some(crate::yaml::Position { line: error.line(), column: error.column().max(1), length: 1 });
    let message = format!("this cannot be read: {}", crate::text::one_line(&error.to_string(), 200));
    Diagnostic { position, ..Diagnostic::error(file, message).hint("correct the file") }
}

/// Why a commit says nothing about which functions there are.
#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error("the repo has no folder `{0}`")]
    NoFolder(RepoPath),
    #[error("the repo declares more than {} functions", limits::FUNCTIONS)]
    TooManyFunctions,
    #[error("the repo's `function.yaml` files take more than {} MiB", limits::TOTAL_MANIFEST_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

/// Reads commits for one target, and does again only the files that a commit changed.
pub struct Scanner {
    context: Context,
    /// The folder to look for functions in.
    within: RepoPath,
    compiled: HashMap<RepoPath, Compiled>,
    /// The last scan ran into a limit on all functions together, so a file's errors may be another file's doing.
    was_over_limit: bool,
    /// What was found in the `secrets/` folder with this id.
    exposed: (Option<ObjectId>, Vec<Diagnostic>),
}

struct Compiled {
    trail: reader::Trail,
    secrets_trail: reader::Trail,
    file: compile::File,
}

impl Scanner {
    pub fn new(context: Context) -> Self {
        Self {
            within: context.path.clone(),
            context,
            compiled: HashMap::new(),
            was_over_limit: false,
            exposed: Default::default(),
        }
    }

    /// For checking one folder of a repo.
    pub fn within(self, within: RepoPath) -> Self {
        Self { within, ..self }
    }

    /// The paths that the last scan depended on.
    pub fn looked_at(&self) -> impl Iterator<Item = &RepoPath> {
        self.compiled.values().flat_map(|compiled| compiled.trail.paths().chain(compiled.secrets_trail.paths()))
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn scan(&mut self, root: &Arc<Dir>, secrets: &SecretSource, blobs: &dyn Blobs) -> Result<Source, ScanError> {
        let Some(Entry::Dir(folder)) = root.find(&self.within) else {
            return Err(ScanError::NoFolder(self.within.clone()));
        };
        let mut paths = Vec::new();
        folder.manifests(&self.within, &mut paths);

        let secrets_root = secrets.root().unwrap_or(root);
        let (reader, secrets_reader) = (Reader::new(root, blobs), Reader::new(secrets_root, blobs));
        let library = data::Library::new(&self.context, &reader, &secrets_reader, secrets);
        let mut earlier = std::mem::replace(&mut self.compiled, HashMap::with_capacity(paths.len()));
        if self.was_over_limit {
            earlier.clear();
        }
        let mut source = Source { root: Some(root.clone()), ..Source::default() };
        let (mut declared, mut bytes, mut room) = (Vec::new(), 0, limits::TOTAL_PROBLEMS);
        for path in paths {
            let unchanged = |it: &Compiled| it.trail.holds_in(root) && it.secrets_trail.holds_in(secrets_root);
            let compiled = match earlier.remove(&path).filter(unchanged) {
                Some(compiled) => compiled,
                None => {
                    let file = compile::file(&self.context, &reader, &library, &path, room)?;
                    Compiled { trail: reader.take_trail(), secrets_trail: secrets_reader.take_trail(), file }
                }
            };
            source.stages.extend(&compiled.file.stages);
            declared.extend(compiled.file.functions.iter().cloned());
            if !compiled.file.unreadable.is_empty() {
                source.unreadable.insert(path.clone(), compiled.file.unreadable.clone());
            }
            if declared.len() + source.unreadable.len() > limits::FUNCTIONS {
                return Err(ScanError::TooManyFunctions);
            }
            (bytes, room) = (bytes + compiled.file.bytes, room.saturating_sub(compiled.file.problems()));
            if bytes > limits::TOTAL_MANIFEST_BYTES {
                return Err(ScanError::TooLarge);
            }
            self.compiled.insert(path, compiled);
        }
        self.was_over_limit = library.is_over_limit() || reader.walked.get() > limits::TOTAL_SOURCE_FILES;
        // One scan's limit does not see what earlier ones have opened.
        let held = declared.iter().flat_map(|it| &it.definition).flat_map(|it| &it.data);
        let held: HashMap<_, _> = held.map(|data| (Arc::as_ptr(data), data)).collect();
        if held.values().map(|data| data::cost_of_values(&data.values)).sum::<usize>() > 2 * limits::DATA_BYTES {
            self.compiled.clear();
            return self.scan(root, secrets, blobs);
        }
        source.functions = without_clashes(declared);
        pools::fit(&mut source.functions, &self.context.target);
        if self.compiled.values().any(|compiled| compiled.file.has_private) {
            give_private_url(&mut source.functions, &self.context.target);
        }
        source.exposed = self.exposed(root, blobs)?;
        source.unread = unread::find(root, &self.context, &source);
        Ok(source)
    }

    fn exposed(&mut self, root: &Arc<Dir>, blobs: &dyn Blobs) -> Result<Vec<Diagnostic>, Unreadable> {
        let folder = self.context.path.child("secrets");
        let id = root.find(&folder).and_then(|entry| entry.identity().0);
        if id != self.exposed.0 {
            self.exposed = (id, sealed::refuse_plain_text(root, blobs, &folder, &self.context)?);
        }
        Ok(self.exposed.1.clone())
    }
}

/// Only a target with a private function has the variable, so that no other target's releases depend on it.
fn give_private_url(functions: &mut BTreeMap<FunctionName, Arc<Declared>>, target: &TargetSpec) {
    for definition in functions.values_mut().filter_map(|function| Arc::make_mut(function).definition.as_mut()) {
        if !definition.revision.pod().env.keys().any(|name| name.as_str() == "PRIVATE_URL") {
            definition.revision = Arc::new(definition.revision.with_private_url(target.id));
        }
    }
}

/// Two functions with one name or one route are both invalid, since nothing says which is meant.
fn without_clashes(declared: Vec<Arc<Declared>>) -> BTreeMap<FunctionName, Arc<Declared>> {
    let mut functions = BTreeMap::new();
    let mut clashes = HashMap::<FunctionName, Vec<Diagnostic>>::new();
    let mut room = limits::TOTAL_PROBLEMS;
    let mut clash = |first: &Declared, second: &Declared, what: fmt::Arguments<'_>, hint: &str| {
        for (this, other) in [(first, second), (second, first)] {
            let problems = clashes.entry(this.name.clone()).or_default();
            if problems.is_empty() || room > 0 {
                let message = format!("{what} is also used in {}:{}", other.file, other.line);
                let position = Some(crate::yaml::Position { line: this.line, column: 1, length: 1 });
                problems.push(Diagnostic { position, ..Diagnostic::error(this.file.as_str(), message).hint(hint) });
                room = room.saturating_sub(1);
            }
        }
    };
    let mut routes = HashMap::with_capacity(declared.len());
    for function in &declared {
        let first = functions.entry(function.name.clone()).or_insert_with(|| function.clone());
        if !Arc::ptr_eq(first, function) {
            clash(first, function, format_args!("the name `{}`", function.name), "give one of them another `name`");
            continue;
        }
        for route in function.definition.iter().flat_map(|definition| &definition.revision.triggers.routes) {
            for method in &route.methods {
                if let Some(first) = routes.insert((route.identity(), *method), function) {
                    let what = format_args!("the route {method} {}", route.path);
                    clash(first, function, what, "change the path or the methods of one");
                }
            }
        }
    }
    for (name, problems) in clashes {
        let Some(invalid) = functions.get_mut(&name).map(Arc::make_mut) else { continue };
        invalid.problems.extend(problems);
        invalid.definition = None;
    }
    functions
}
