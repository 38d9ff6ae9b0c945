//! Where the platform file comes from, and keeping up with its changes.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::{
    notify::PlatformReviewer,
    pacing::jittered,
    problems::{ProblemKind, Problems},
    tenant_manager::TenantManager,
    watch_files::{Changes, FileWatcher},
};
use crate::git::{self, Access, Mirror, Objects, Tip, Token};
use model::{
    limits,
    names::{ClusterName, CommitId, RepoPath},
    platform::{Branch, Platform, RepoUrl, Ssh, Tracked},
    source::{Blobs, Entry},
    text::causes,
    yaml::Diagnostic,
};

/// Editors write a file in several steps, so it is read this long after the first.
const EDIT_DELAY: Duration = Duration::from_millis(50);

pub enum ConfigSource {
    Fixed(Box<Platform>),
    /// The file, and the cluster whose part of it is taken.
    File(PathBuf, Option<ClusterName>),
    Git(Arc<GitConfig>),
}

/// A platform file in a git repo.
pub struct GitConfig {
    pub(crate) repo: RepoUrl,
    pub(crate) branch: Branch,
    pub(crate) path: RepoPath,
    /// Read at each fetch, so that a rotated token is picked up.
    pub(crate) token_file: Option<PathBuf>,
    pub(crate) ssh: Option<Ssh>,
    pub(crate) mirror: Mirror,
    pub(crate) cluster: Option<ClusterName>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConfigError {
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))]
    Invalid(Vec<Diagnostic>),
    #[error("cannot read the platform file")]
    Git(#[from] git::Error),
    #[error("cannot read --config-token-file")]
    Token(#[source] std::io::Error),
}

impl ConfigSource {
    /// This call blocks.
    pub(crate) fn load(&self) -> Result<Platform, ConfigError> {
        match self {
            Self::Fixed(platform) => Ok(Platform::clone(platform)),
            Self::File(file, cluster) => Ok(load_file(file)?.on_cluster(cluster.clone())),
            Self::Git(git) => git.load(),
        }
    }
}

/// The whole file, whichever clusters it names.
pub(crate) fn load_file(file: &Path) -> Result<Platform, ConfigError> {
    let name = file.display().to_string();
    let unreadable = |error: std::io::Error| ConfigError::Invalid(vec![Diagnostic::error(&name, error.to_string())]);
    let folder = std::path::absolute(file).map_err(unreadable)?.parent().map(Path::to_owned).unwrap_or_default();
    Platform::parse(&name, &std::fs::read(file).map_err(unreadable)?, &folder).map_err(ConfigError::Invalid)
}

impl GitConfig {
    fn load(&self) -> Result<Platform, ConfigError> {
        let read = |objects: &Objects<'_>, tip: Tip| self.read(objects, &tip.commit);
        self.mirror
            .with_tip(&self.repo, &Tracked::Branch(self.branch.clone()), &self.access()?, read)?
            .map_err(ConfigError::Invalid)
    }

    /// The file as merging `head`, which is at `reference`, into `tip` would leave it, or what is wrong with that.
    pub(super) fn load_merged(
        &self,
        reference: String,
        head: &CommitId,
        tip: &CommitId,
    ) -> Result<Result<Platform, String>, ConfigError> {
        let (objects, _) = self.mirror.fetch(&self.repo, &[reference], &self.access()?)?;
        let Some(merged) = objects.merge(tip, head)? else { return Ok(Err("it does not merge cleanly".to_owned())) };
        Ok(self.read(&objects, &merged)?.map_err(|problems| ConfigError::Invalid(problems).to_string()))
    }

    fn access(&self) -> Result<Access, ConfigError> {
        let token = self.token_file.as_ref().map(|file| Token::from_file("oauth2", file)).transpose();
        Ok(Access { token: token.map_err(ConfigError::Token)?, ssh: self.ssh.clone() })
    }

    fn read(&self, objects: &Objects<'_>, commit: &CommitId) -> Result<Result<Platform, Vec<Diagnostic>>, git::Error> {
        let file = self.path.as_str();
        let bytes = match objects.root(objects.commit(commit)?.1)?.find(&self.path) {
            Some(Entry::File { id, .. }) if objects.size(id)? <= limits::PLATFORM_BYTES => objects.read(id)?,
            _ => {
                let message = format!("{} has no such file, or it is too large", self.repo);
                return Ok(Err(vec![Diagnostic::error(file, message)]));
            }
        };
        let parsed = Platform::parse(file, &bytes, Path::new("."));
        Ok(parsed
            .map(|platform| Platform { revision: commit.to_string(), ..platform.on_cluster(self.cluster.clone()) }))
    }
}

/// Reloads the platform file. A broken edit leaves the last good one in force.
pub(super) struct ConfigWatcher {
    pub source: Arc<ConfigSource>,
    pub files: Arc<FileWatcher>,
    pub manager: TenantManager,
    pub problems: Arc<Problems>,
    pub reviewer: PlatformReviewer,
}

impl ConfigWatcher {
    pub async fn run(mut self) {
        let mut changes = match &*self.source {
            ConfigSource::File(file, _) => self.files.file(file),
            ConfigSource::Git(git) if let RepoUrl::Local(repo) = &git.repo => self.files.repo(repo),
            _ => Changes::default(),
        };
        loop {
            let problem = self.reload().await.err();
            self.problems.set(ProblemKind::PlatformFile, problem);
            if let ConfigSource::Git(git) = &*self.source {
                self.reviewer.report(git).await;
            }
            tokio::select! {
                () = tokio::time::sleep(jittered(self.manager.platform.get().poll.duration())) => {}
                () = changes.next() => tokio::time::sleep(EDIT_DELAY).await,
            }
        }
    }

    async fn reload(&mut self) -> Result<(), String> {
        let source = self.source.clone();
        let loaded = tokio::task::spawn_blocking(move || source.load()).await.map_err(|error| causes(&error))?;
        if let (ConfigSource::Git(git), Ok(_) | Err(ConfigError::Invalid(_))) = (&*self.source, &loaded) {
            self.reviewer.review_tip(git, loaded.as_ref().map_err(ToString::to_string)).await;
        }
        let platform = loaded.map_err(|error| causes(&error))?;
        if platform.revision != self.manager.platform.get().revision {
            tracing::info!(revision = platform.revision, tenants = platform.tenants.len(), "read the platform file");
            self.manager.apply(platform);
        }
        Ok(())
    }
}
