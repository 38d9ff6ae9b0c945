//! Where the platform file comes from, and keeping up with its changes.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::{Engine, source_watcher::jittered, watch_files::Changes};
use crate::git::{self, Access, Mirror};
use model::{
    limits,
    names::RepoPath,
    platform::{Branch, Platform, RepoUrl},
    source::{Blobs, Entry},
    yaml::Diagnostic,
};

/// Editors write a file in several steps.
const SETTLE: Duration = Duration::from_millis(50);

pub enum ConfigSource {
    Fixed(Box<Platform>),
    File(PathBuf),
    Git { repo: RepoUrl, branch: Branch, path: RepoPath, access: Access, mirror: Box<Mirror> },
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))]
    Invalid(Vec<Diagnostic>),
    #[error("cannot read the platform file")]
    Git(#[from] git::Error),
}

impl ConfigSource {
    /// Blocks.
    pub fn load(&self) -> Result<Platform, ConfigError> {
        match self {
            Self::Fixed(platform) => Ok(Platform::clone(platform)),
            Self::File(file) => {
                let name = file.display().to_string();
                let unreadable =
                    |error: std::io::Error| ConfigError::Invalid(vec![Diagnostic::error(&name, error.to_string())]);
                let folder =
                    std::path::absolute(file).map_err(unreadable)?.parent().map(Path::to_owned).unwrap_or_default();
                Platform::parse(&name, &std::fs::read(file).map_err(unreadable)?, &folder).map_err(ConfigError::Invalid)
            }
            Self::Git { repo, branch, path, access, mirror } => {
                let (commit, bytes) = mirror.with_branch(repo, branch, access, |objects, tip| {
                    let Some(Entry::File { id, .. }) = objects.root(objects.commit(tip)?.1)?.find(path) else {
                        return Ok((tip.clone(), None));
                    };
                    let is_small = objects.size(id)? <= limits::PLATFORM_BYTES;
                    Ok((tip.clone(), is_small.then(|| objects.read(id)).transpose()?))
                })?;
                let missing =
                    || vec![Diagnostic::error(path.as_str(), format!("{repo} has no such file, or it is too large"))];
                let parsed =
                    bytes.ok_or_else(missing).and_then(|bytes| Platform::parse(path.as_str(), &bytes, Path::new(".")));
                Ok(Platform { revision: commit.to_string(), ..parsed.map_err(ConfigError::Invalid)? })
            }
        }
    }
}

impl Engine {
    /// A broken edit leaves the last good file in force.
    pub(super) async fn follow_config(self: Arc<Self>, source: Arc<ConfigSource>) {
        let mut changes = match &*source {
            ConfigSource::Fixed(_) => return,
            ConfigSource::File(file) => self.files.file(file),
            ConfigSource::Git { repo: RepoUrl::Local(repo), .. } => self.files.repo(repo),
            ConfigSource::Git { .. } => Changes::default(),
        };
        loop {
            let loading = source.clone();
            let Ok(loaded) = tokio::task::spawn_blocking(move || loading.load()).await else { return };
            let error = loaded.as_ref().err().map(|error| model::text::causes(error));
            if let Some(error) = error.as_ref().filter(|_| error != *self.config_error.lock()) {
                tracing::error!(error, "the platform file cannot be used; the last good one stays in force");
            }
            *self.config_error.lock() = error;
            if let Some(platform) = loaded.ok().filter(|platform| platform.revision != self.platform().revision) {
                tracing::info!(
                    revision = platform.revision,
                    tenants = platform.tenants.len(),
                    "read the platform file"
                );
                self.adopt_platform(Arc::new(platform));
            }
            tokio::select! {
                () = tokio::time::sleep(jittered(self.platform().poll.duration())) => {}
                () = changes.next() => tokio::time::sleep(SETTLE).await,
            }
        }
    }
}
