//! Where the platform file comes from, and keeping up with its changes.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::{
    pacing::jittered,
    problems::{ProblemKind, Problems},
    tenant_manager::TenantManager,
    watch_files::{Changes, FileWatcher},
};
use crate::git::{self, Access, Mirror, Token};
use model::{
    limits,
    names::RepoPath,
    platform::{Branch, Platform, RepoUrl, Ssh},
    source::{Blobs, Entry},
    text::causes,
    yaml::Diagnostic,
};

/// Editors write a file in several steps, so it is read this long after the first.
const EDIT_DELAY: Duration = Duration::from_millis(50);

pub enum ConfigSource {
    Fixed(Box<Platform>),
    File(PathBuf),
    Git(Box<GitConfig>),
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
            Self::File(file) => load_file(file),
            Self::Git(git) => git.load(),
        }
    }
}

fn load_file(file: &Path) -> Result<Platform, ConfigError> {
    let name = file.display().to_string();
    let unreadable = |error: std::io::Error| ConfigError::Invalid(vec![Diagnostic::error(&name, error.to_string())]);
    let folder = std::path::absolute(file).map_err(unreadable)?.parent().map(Path::to_owned).unwrap_or_default();
    Platform::parse(&name, &std::fs::read(file).map_err(unreadable)?, &folder).map_err(ConfigError::Invalid)
}

impl GitConfig {
    fn load(&self) -> Result<Platform, ConfigError> {
        let Self { repo, branch, path, token_file, ssh, mirror } = self;
        let token = token_file.as_ref().map(|file| Token::from_file("oauth2", file)).transpose();
        let access = Access { token: token.map_err(ConfigError::Token)?, ssh: ssh.clone() };
        let (commit, bytes) = mirror.with_branch(repo, branch, &access, |objects, tip| {
            let Some(Entry::File { id, .. }) = objects.root(objects.commit(tip)?.1)?.find(path) else {
                return Ok((tip.clone(), None));
            };
            let is_small = objects.size(id)? <= limits::PLATFORM_BYTES;
            Ok((tip.clone(), is_small.then(|| objects.read(id)).transpose()?))
        })?;
        let missing = || vec![Diagnostic::error(path.as_str(), format!("{repo} has no such file, or it is too large"))];
        let parsed = bytes.ok_or_else(missing).and_then(|bytes| Platform::parse(path.as_str(), &bytes, Path::new(".")));
        Ok(Platform { revision: commit.to_string(), ..parsed.map_err(ConfigError::Invalid)? })
    }
}

/// Reloads the platform file. A broken edit leaves the last good one in force.
pub(super) struct ConfigWatcher {
    pub source: Arc<ConfigSource>,
    pub files: Arc<FileWatcher>,
    pub manager: TenantManager,
    pub problems: Arc<Problems>,
}

impl ConfigWatcher {
    pub async fn run(self) {
        let mut changes = match &*self.source {
            ConfigSource::File(file) => self.files.file(file),
            ConfigSource::Git(git) if let RepoUrl::Local(repo) = &git.repo => self.files.repo(repo),
            _ => Changes::default(),
        };
        loop {
            self.problems.set(ProblemKind::PlatformFile, self.reload().await.err());
            tokio::select! {
                () = tokio::time::sleep(jittered(self.manager.platform.get().poll.duration())) => {}
                () = changes.next() => tokio::time::sleep(EDIT_DELAY).await,
            }
        }
    }

    async fn reload(&self) -> Result<(), String> {
        let source = self.source.clone();
        let loaded = tokio::task::spawn_blocking(move || source.load()).await.map_err(|error| causes(&error))?;
        let platform = loaded.map_err(|error| causes(&error))?;
        if platform.revision != self.manager.platform.get().revision {
            tracing::info!(revision = platform.revision, tenants = platform.tenants.len(), "read the platform file");
            self.manager.apply(platform);
        }
        Ok(())
    }
}
