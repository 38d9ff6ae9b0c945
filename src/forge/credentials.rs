//! Tokens and secrets. Their files are read at each use, so replacing one needs no restart.

use std::path::Path;

use secrecy::SecretString;

use super::{Error, Forges, Repo};
use crate::git::Token;
use model::platform::{self, RepoUrl};

impl Forges {
    /// The token that git logs in with at `url`, which must lie under `forge`. Only a GitHub App's takes a request.
    pub async fn git_token(&self, forge: &platform::Forge, url: &RepoUrl) -> Result<Option<Token>, Error> {
        Ok(match (&forge.app, &forge.token_file) {
            (Some(_), _) => Some(Token { user: "x-access-token", secret: self.repo(forge, url)?.token().await? }),
            // GitLab requires this user name with a token. The other forges accept any.
            (None, Some(file)) => Some(Token { user: "oauth2", secret: read_secret(file).await? }),
            (None, None) => None,
        })
    }
}

impl Repo {
    pub(super) async fn token(&self) -> Result<SecretString, Error> {
        match (&self.session.config.app, &self.session.config.token_file) {
            (Some(app), _) => self.installation_token(app).await,
            (None, Some(path)) => read_secret(path).await,
            (None, None) => Err(Error::NotConfigured { key: "tokenFile" }),
        }
    }
}

pub(super) async fn webhook_secret(forge: &platform::Forge) -> Result<SecretString, Error> {
    read_secret(forge.webhook_secret_file.as_deref().ok_or(Error::NotConfigured { key: "webhookSecretFile" })?).await
}

/// The file's text, trimmed and without a byte order mark. An empty secret is an error: anyone could sign with it.
pub async fn read_secret(path: &Path) -> Result<SecretString, Error> {
    let unreadable = |source| Error::UnreadableSecret { path: path.to_owned(), source };
    let text = tokio::fs::read_to_string(path).await.map_err(unreadable)?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(Error::InvalidSecret { path: path.to_owned(), expected: "a secret: it is empty" }),
        secret => Ok(secret.into()),
    }
}
