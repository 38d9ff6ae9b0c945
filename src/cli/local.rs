//! Reading a folder of functions as the server would read it from git.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Error, Exit, setup};
use crate::git::Worktree;
use model::{
    manifest::{self, QueueKind},
    names::{RepoPath, TargetId, TenantName},
    platform::{Plan, Platform, QueueRule, Tenant},
    source::{Context, Opener, Reader, Scanner, SecretSource, Source},
    values::{Cpu, Memory},
    yaml::Diagnostic,
};
use planner::capabilities::Capabilities;

#[derive(clap::Args)]
pub struct Folder {
    /// The repo, or one function's folder in it
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The platform file, for its runtimes and the tenant's plan
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// A folder of functions, as read from disk.
pub struct Local {
    pub tenant: Tenant,
    pub capabilities: Capabilities,
    pub worktree: Worktree,
    pub source: Source,
}

impl Local {
    /// Every error and warning, including those that are found by reading the functions' code.
    pub fn problems(&self) -> Result<Vec<Diagnostic>, Error> {
        let reader = Reader::new(&self.worktree.root, &self.worktree);
        let warnings = self.source.hard_coded_mounts(&reader, &self.tenant.namespace);
        let warnings = warnings.map_err(|error| Error::new(Exit::Failed, error.to_string()))?;
        Ok(self.source.problems().into_iter().cloned().chain(warnings).collect())
    }
}

impl Folder {
    pub fn at(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), config: None }
    }

    /// With no tenant, no plan is enforced.
    pub fn read(&self, tenant: Option<&TenantName>) -> Result<Local, Error> {
        self.read_for(&setup::platform(self.config.as_ref())?, tenant)
    }

    pub fn read_for(&self, platform: &Platform, tenant: Option<&TenantName>) -> Result<Local, Error> {
        let tenant = match tenant {
            Some(name) if self.config.is_some() => setup::tenant(platform, name, true)?,
            Some(name) => setup::tenant(&Platform::default(), name, false)?,
            None => {
                let name =
                    "tenant".parse::<TenantName>().map_err(|error| Error::new(Exit::WrongCall, error.to_string()))?;
                let tenant = setup::tenant(&Platform::default(), &name, false)?;
                Tenant {
                    plan: Arc::new(Plan {
                        cpu: Cpu(u64::MAX),
                        memory: Memory(u64::MAX),
                        queues: any_queue(),
                        ..Plan::default()
                    }),
                    ..tenant
                }
            }
        };
        let unreadable =
            |error: std::io::Error| Error::new(Exit::WrongCall, format!("{}: {error}", self.dir.display()));
        let dir = self.dir.canonicalize().map_err(unreadable)?;
        let dir = if dir.is_file() { dir.parent().unwrap_or(&dir) } else { &dir };
        let (root, within) = find_root(dir);
        let capabilities = Capabilities::assumed(platform.fission.namespace.as_ref());
        let has_data = |folder: &RepoPath| {
            ["configs", "secrets"].iter().any(|name| root.join(folder.child(name).as_str()).is_dir())
        };
        let mut ancestors =
            std::iter::successors(Some(within.clone()), |it| (!it.is_root()).then(|| it.parent())).skip(1);
        let context = Context {
            target: tenant.target(TargetId::PRODUCTION),
            runtimes: platform.runtimes.clone(),
            path: if root.join(tenant.path.as_str()).is_dir() && !tenant.path.is_root() {
                tenant.path.clone()
            } else {
                ancestors.find(has_data).unwrap_or_default()
            },
            fission_namespace: capabilities.namespace.clone(),
            opener: Opener::ShapeOnly,
            signing_keys: Vec::new(),
        };
        let within = if within.is_root() { context.path.clone() } else { within };
        let mut scanner = Scanner::new(context).within(within.clone());
        let mut wanted = vec![within];
        // What a function includes from outside its folder is known only once it has been read.
        let (worktree, source) = loop {
            let worktree = Worktree::read(root, &wanted).map_err(unreadable)?;
            let source = scanner.scan(&worktree.root, &SecretSource::Branch(worktree.root.clone()), &worktree);
            let source = source.map_err(|error| Error::new(Exit::Failed, error.to_string()))?;
            let unread = scanner.looked_at().filter(|path| !wanted.iter().any(|read| path.is_within(read)));
            match unread.cloned().collect::<std::collections::BTreeSet<_>>() {
                more if more.is_empty() => break (worktree, source),
                more => wanted.extend(more),
            }
        };
        if source.functions.is_empty() && source.unreadable.is_empty() {
            let message = format!("there is no function.yaml in {}", self.dir.display());
            return Err(
                Error::new(Exit::Failed, message).hint("`fission-gitops init hello --runtime python` writes one")
            );
        }
        Ok(Local { tenant, capabilities, worktree, source })
    }
}

/// The folder to treat as the repo's root, and the path from there to `dir`.
fn find_root(dir: &Path) -> (&Path, RepoPath) {
    let is_function = manifest::FILE_NAMES.iter().any(|name| dir.join(name).exists());
    // A function takes its name from its folder and may include code from beside it, so the root must lie above it.
    let root = if is_function { Worktree::top(dir).or(dir.parent()).unwrap_or(dir) } else { dir };
    let within = dir.strip_prefix(root).ok().and_then(|within| within.to_str()?.parse().ok());
    within.map_or((dir, RepoPath::default()), |within| (root, within))
}

/// Rules that allow every queue.
fn any_queue() -> Vec<QueueRule> {
    QueueKind::ALL.map(|kind| QueueRule { kind, topics: vec!["*".to_owned()], brokers: vec!["*".to_owned()] }).into()
}
