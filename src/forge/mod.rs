//! GitHub, GitLab and Gitea (or Forgejo) behind one type: [`Repo`].
//!
//! Each file covers one topic for all three, so their differences stand side by side and nothing outside this
//! module needs to know which one it is talking to.

mod app;
mod approval;
mod comment;
mod credentials;
pub(crate) mod doctor;
mod error;
mod hook;
mod http;
mod pulls;
pub mod quote;
mod rate_limit;
mod status;
pub mod webhook;

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use url::Url;

pub use self::{
    approval::approval_command,
    comment::CommentId,
    error::Error,
    hook::Registration,
    pulls::{Origin, PullRequest},
    status::{Annotation, State, Status},
};
pub(crate) use self::{
    comment::MAX_COMMENT_BYTES,
    credentials::read_secret,
    http::{client as http_client, join},
};
use model::platform::{self, ForgeKind, RepoUrl};

/// The connections, tokens and rate limits of every forge, which outlive a reload of the platform file.
#[derive(Default)]
pub struct Forges {
    sessions: Mutex<HashMap<Url, Arc<Session>>>,
}

impl Forges {
    /// The repository at `url`, which must lie under `forge`'s own URL. Makes no request.
    pub fn repo(&self, forge: &platform::Forge, url: &RepoUrl) -> Result<Repo, Error> {
        let name = FullName::under(forge, url).ok_or_else(|| Error::NotARepository { url: url.to_string() })?;
        let mut sessions = self.sessions.lock();
        let session = match sessions.get(&forge.url) {
            Some(session) if session.config == *forge => Arc::clone(session),
            _ => Arc::new(Session::new(forge.clone())?),
        };
        sessions.insert(forge.url.clone(), Arc::clone(&session));
        Ok(Repo { session, name })
    }
}

/// What is remembered about one forge between calls.
struct Session {
    config: platform::Forge,
    client: reqwest::Client,
    pages: http::PageCache,
    limits: rate_limit::Limits,
    installation_tokens: app::Tokens,
}

impl Session {
    fn new(config: platform::Forge) -> Result<Self, Error> {
        Ok(Self {
            config,
            client: http::client()?,
            pages: http::PageCache::default(),
            limits: rate_limit::Limits::default(),
            installation_tokens: app::Tokens::default(),
        })
    }
}

/// One repository on one forge. Every call has a deadline, and fails at once while a rate limit is in force.
#[derive(Clone)]
pub struct Repo {
    session: Arc<Session>,
    name: FullName,
}

impl Repo {
    fn kind(&self) -> ForgeKind {
        self.session.config.kind
    }
}

/// `owner/name`, or on GitLab `group/subgroup/name`. Kept in lower case, since every forge ignores case here.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FullName(String);

impl FullName {
    fn new(path: &str) -> Self {
        Self(path.to_lowercase())
    }

    /// The name of the repository at `url`, if that is a repository on `forge`.
    pub fn under(forge: &platform::Forge, url: &RepoUrl) -> Option<Self> {
        let RepoUrl::Http(address) = url else { return None };
        let path = address.path().strip_prefix(forge.url.path().trim_end_matches('/'))?.trim_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        let depth = path.split('/').count();
        let well_formed = url.is_under(&forge.url) && !path.split('/').any(str::is_empty);
        (well_formed && (depth == 2 || depth > 2 && forge.kind == ForgeKind::Gitlab)).then(|| Self::new(path))
    }

    fn owner_and_name(&self) -> (&str, &str) {
        self.0.rsplit_once('/').unwrap_or(("", &self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn forge(kind: ForgeKind, url: &str) -> platform::Forge {
        let url = url.parse().unwrap();
        platform::Forge {
            kind,
            url,
            api_url: None,
            token_file: None,
            webhook_secret_file: None,
            app: None,
            status_name: None,
        }
    }

    #[test]
    fn a_repo_is_named_by_its_path_below_the_forge() {
        use ForgeKind::{Gitea, Gitlab};
        for (kind, url, expected) in [
            (Gitea, "https://example.com/git/Acme/fn.git", Some("acme/fn")),
            (Gitea, "https://EXAMPLE.com:443/git/acme/fn/", Some("acme/fn")),
            (Gitlab, "https://example.com/git/acme/team/fn.git", Some("acme/team/fn")),
            (Gitea, "https://example.com/git/acme/team/fn.git", None),
            (Gitea, "https://example.com/git/acme", None),
            (Gitea, "https://example.com:8443/git/acme/fn", None),
            (Gitea, "/git/acme/fn", None),
        ] {
            let name = FullName::under(&forge(kind, "https://example.com/git"), &url.parse().unwrap());
            assert_eq!(name, expected.map(FullName::new), "{url}");
        }
    }
}
