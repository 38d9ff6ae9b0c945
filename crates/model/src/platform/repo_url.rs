//! Where a repo is.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use url::Url;

use crate::checked::{Invalid, text_form};

/// Holds no password, so it is safe to print.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum RepoUrl {
    Local(PathBuf),
    Http(Url),
    /// `ssh://git@host/path` or `git@host:path`, kept as written since the two mean different paths.
    Ssh {
        written: String,
        host: String,
        port: u16,
    },
}

impl RepoUrl {
    /// Whether this is an HTTP URL on the same origin as `base`, below its path.
    pub fn is_under(&self, base: &Url) -> bool {
        let Self::Http(url) = self else { return false };
        let below = url.path().strip_prefix(base.path().trim_end_matches('/'));
        url.origin() == base.origin() && below.is_some_and(|rest| rest.starts_with('/'))
    }

    /// A relative local path counts from `folder`.
    pub fn relative_to(self, folder: &Path) -> Self {
        match self {
            Self::Local(path) => Self::Local(folder.join(path)),
            remote => remote,
        }
    }
}

impl FromStr for RepoUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The text is left out of errors, since it may hold a token.
        let invalid = |rule| Invalid::new("repo", "a usable address", rule);
        let ssh = |host: &str, port| Self::Ssh { written: text.to_owned(), host: host.to_owned(), port };
        if !text.contains("://") {
            return match text.split_once(':').filter(|(login, _)| !login.contains('/')) {
                Some((login, _)) => Ok(ssh(login.rsplit('@').next().unwrap_or(login), 22)),
                None if text.is_empty() => Err(invalid("it is empty")),
                None => Ok(Self::Local(text.into())),
            };
        }
        let url = Url::parse(text).map_err(|_| invalid("it is not a URL"))?;
        match url.scheme() {
            "ssh" if url.password().is_none() => Ok(ssh(url.host_str().unwrap_or_default(), url.port().unwrap_or(22))),
            _ if url.password().is_some() || !url.username().is_empty() => {
                Err(invalid("keep credentials out of the URL, and give the forge a `tokenFile`"))
            }
            "http" | "https" => Ok(Self::Http(url)),
            "file" => url.to_file_path().map(Self::Local).map_err(|()| invalid("a file URL takes no host")),
            _ => Err(invalid("use https, ssh or a local path")),
        }
    }
}

impl fmt::Display for RepoUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Http(url) => url.fmt(f),
            Self::Ssh { written, .. } => written.fmt(f),
        }
    }
}

text_form!(RepoUrl, { "type": "string" });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repo_is_under_its_own_forge_only() {
        let forge = Url::parse("https://git.example.com/gitea").unwrap();
        let under = |text: &str| text.parse::<RepoUrl>().unwrap().is_under(&forge);
        assert!(under("https://git.example.com/gitea/acme/functions.git"));
        assert!(!under("https://git.example.com/gitea2/acme/functions.git"));
        assert!(!under("https://git.example.com.example.org/gitea/acme/functions.git"));
        assert!(!under("http://git.example.com/gitea/acme/functions.git"));
    }

    #[test]
    fn a_token_in_the_url_is_refused_and_not_repeated() {
        let error = "https://bot:hunter2@git.example.com/a.git".parse::<RepoUrl>().unwrap_err();
        assert!(!error.to_string().contains("hunter2"));
    }
}
