//! Reading a folder of functions as the server would read it from git.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Error, Exit, output, setup};
use crate::git::{self, Worktree};
use model::{
    manifest::{self, QueueKind},
    names::{RepoPath, TargetId, TenantName},
    platform::{Branch, Plan, Platform, QueueRule, Tenant},
    source::{Context, Opener, Reader, ScanError, Scanner, SecretSource, Source},
    values::{Cpu, Day, Memory},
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
    /// The tenant's folder in the repo, if a server has said what it is.
    #[arg(skip)]
    path: Option<RepoPath>,
}

/// A folder of functions, as read from disk.
pub struct Local {
    pub tenant: Tenant,
    pub capabilities: Capabilities,
    pub worktree: Worktree,
    pub source: Source,
    /// The folder that stands for the repo's root.
    pub top: PathBuf,
    /// The paths that the functions are made from.
    pub looked_at: BTreeSet<RepoPath>,
    pub secrets_folder: RepoPath,
    /// The branch that the tenant deploys, if a platform file says.
    tracked: Option<Branch>,
}

impl Local {
    /// Every error and warning, including those that are found by reading the functions' code.
    pub fn problems(&self) -> Result<Vec<Diagnostic>, Error> {
        let reader = Reader::new(&self.worktree.root, &self.worktree);
        let warnings = self.source.hard_coded_mounts(&reader, &self.tenant.namespace);
        let warnings = warnings.map_err(|error| Error::new(Exit::Failed, error.to_string()))?;
        let dated = self.source.past_dates(Day::of(jiff::Timestamp::now()));
        Ok(self.source.problems().into_iter().chain(dated).cloned().chain(warnings).collect())
    }

    /// Says what was read, and whether a push of it would be deployed.
    pub fn note_origin(&self) {
        let Some(checkout) = &self.worktree.checkout else {
            return output::note("read the files as they are, since they are in no git repo");
        };
        output::note(format!("read {checkout}"));
        if let Some(tracked) = self.tracked.as_ref().filter(|it| checkout.branch.as_deref() != Some(it.as_str())) {
            output::note(format!("note: {} deploys the branch {tracked}, which is not checked out", self.tenant.name));
        }
    }
}

impl Folder {
    pub fn at(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), config: None, path: None }
    }

    pub fn of_tenant_in(self, path: RepoPath) -> Self {
        Self { path: Some(path), ..self }
    }

    /// With no tenant, no plan is enforced.
    pub fn read(&self, tenant: Option<&TenantName>) -> Result<Local, Error> {
        self.read_for(&setup::platform(self.config.as_ref())?, tenant)
    }

    pub fn read_for(&self, platform: &Platform, tenant: Option<&TenantName>) -> Result<Local, Error> {
        let is_listed = tenant.is_some() && self.config.is_some();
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
        let is_function = manifest::FILE_NAMES.iter().any(|name| dir.join(name).exists());
        // A function takes its name from its folder and may include code from beside it, so the root must lie above it.
        let (root, within) = Worktree::locate(dir, dir.parent().filter(|_| is_function).unwrap_or(dir));
        let capabilities = Capabilities::assumed(platform.fission.namespace.as_ref());
        let has_data = |folder: &RepoPath| {
            ["configs", "secrets"].iter().any(|name| root.join(folder.child(name).as_str()).is_dir())
        };
        let ancestors = std::iter::successors(Some(within.clone()), |it| (!it.is_root()).then(|| it.parent()));
        let mut ancestors = ancestors.skip(is_function.into());
        let context = Context {
            target: tenant.target(TargetId::PRODUCTION),
            runtimes: platform.runtimes.clone(),
            path: (self.path.clone().or(is_listed.then(|| tenant.path.clone())))
                .filter(|path| root.join(path.as_str()).is_dir())
                .or_else(|| ancestors.find(has_data))
                .unwrap_or_default(),
            fission_namespace: capabilities.namespace.clone(),
            opener: Opener::ShapeOnly,
            signing_keys: Vec::new(),
        };
        let within = if within.is_root() { context.path.clone() } else { within };
        let secrets_folder = context.path.child("secrets");
        let mut scanner = Scanner::new(context).within(within.clone());
        let mut wanted = vec![within, secrets_folder.clone()];
        // What a function includes from outside its folder is known only once it has been read.
        let (worktree, source) = loop {
            let worktree = Worktree::read(root, &wanted).map_err(|error| match error {
                git::Error::Damaged(cause) => Error::new(Exit::WrongCall, format!("{}: {cause}", self.dir.display())),
                other => Error::new(Exit::Failed, other.to_string()),
            })?;
            let source = scanner.scan(&worktree.root, &SecretSource::Branch(worktree.root.clone()), &worktree);
            let source = match source {
                // Git has no empty folders.
                Err(ScanError::NoFolder(_)) => Source::default(),
                source => source.map_err(|error| Error::new(Exit::Failed, error.to_string()))?,
            };
            let unread = scanner.looked_at().filter(|path| !wanted.iter().any(|read| path.is_within(read)));
            match unread.cloned().collect::<BTreeSet<_>>() {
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
        let (looked_at, tracked) = (scanner.looked_at().cloned().collect(), is_listed.then(|| tenant.branch.clone()));
        Ok(Local { tenant, capabilities, worktree, source, top: root.to_owned(), looked_at, secrets_folder, tracked })
    }
}

/// Rules that allow every queue.
fn any_queue() -> Vec<QueueRule> {
    QueueKind::ALL.map(|kind| QueueRule { kind, topics: vec!["*".to_owned()], brokers: vec!["*".to_owned()] }).into()
}
