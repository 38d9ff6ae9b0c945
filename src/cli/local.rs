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
    names::{RepoPath, StageName, TargetId, TenantName},
    platform::{Plan, Platform, QueueRule, TargetSpec, Tenant},
    source::{Context, Opener, Reader, ScanError, Scanner, SecretSource, Source},
    values::{Cpu, Day, Memory},
    yaml::Diagnostic,
};
use planner::capabilities::Capabilities;

#[derive(clap::Args, Clone)]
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
    /// The stage to read it as, in place of production.
    #[arg(skip)]
    stage: Option<StageName>,
}

/// A folder of functions, as read from disk.
pub struct Local {
    pub target: TargetSpec,
    pub capabilities: Capabilities,
    pub worktree: Worktree,
    pub source: Source,
    /// The folder that stands for the repo's root.
    pub top: PathBuf,
    /// The paths that the functions are made from.
    pub looked_at: BTreeSet<RepoPath>,
    pub secrets_folder: RepoPath,
}

impl Local {
    /// Every error and warning, including those that are found by reading the functions' code.
    pub fn problems(&self) -> Result<Vec<Diagnostic>, Error> {
        let reader = Reader::new(&self.worktree.root, &self.worktree);
        let warnings = self.source.hard_coded_mounts(&reader, &self.target.namespace);
        let warnings = warnings.map_err(|error| Error::new(Exit::Failed, error.to_string()))?;
        let dated = self.source.past_dates(Day::of(jiff::Timestamp::now()));
        Ok(self.source.problems().into_iter().chain(dated).cloned().chain(warnings).collect())
    }

    /// The tenant's stages. With no platform file, those that the repo has overrides, configs or secrets for.
    pub fn stages(&self) -> Vec<StageName> {
        self.target.stages.clone().unwrap_or_else(|| {
            let folders = [self.secrets_folder.clone(), self.secrets_folder.parent().child("configs")];
            let entries =
                folders.iter().flat_map(|it| std::fs::read_dir(self.top.join(it.as_str()))).flatten().flatten();
            let named = entries.filter(|it| it.path().is_dir()).filter_map(|it| it.file_name().to_str()?.parse().ok());
            named.chain(self.source.stages.iter().copied()).collect::<BTreeSet<_>>().into_iter().collect()
        })
    }

    /// Says what was read, and whether a push of it would be deployed.
    pub fn note_origin(&self) {
        let Some(checkout) = &self.worktree.checkout else {
            return output::note("read the files as they are, since they are in no git repo");
        };
        output::note(format!("read {checkout}"));
        if let Some(tracked) = self
            .target
            .branch()
            .filter(|_| self.target.stages.is_some())
            .filter(|it| checkout.branch.as_deref() != Some(it.as_str()))
        {
            output::note(format!(
                "note: {} deploys the branch {tracked}, which is not checked out",
                self.target.tenant
            ));
        }
    }
}

impl Folder {
    pub fn at(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), config: None, path: None, stage: None }
    }

    pub fn of_tenant_in(self, path: RepoPath) -> Self {
        Self { path: Some(path), ..self }
    }

    pub fn in_stage(self, stage: Option<StageName>) -> Self {
        Self { stage, ..self }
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
        let mut target = tenant.target(self.stage.map_or(TargetId::PRODUCTION, TargetId::from));
        if !is_listed {
            (target.stages, target.production_queues) = (None, None);
        } else if let Some(stage) = self.stage.filter(|stage| !tenant.stages.contains_key(stage)) {
            return Err(Error::new(Exit::WrongCall, format!("`{}` has no stage `{stage}`", tenant.name)));
        }
        let context = Context {
            target: target.clone(),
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
        let looked_at = scanner.looked_at().cloned().collect();
        Ok(Local { target, capabilities, worktree, source, top: root.to_owned(), looked_at, secrets_folder })
    }
}

/// Rules that allow every queue.
fn any_queue() -> Vec<QueueRule> {
    QueueKind::ALL.map(|kind| QueueRule { kind, topics: vec!["*".to_owned()], brokers: vec!["*".to_owned()] }).into()
}
