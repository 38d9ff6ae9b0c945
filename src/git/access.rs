//! Credentials and host keys for one remote.

use git2::{CertificateCheckStatus, Cred, CredentialType, RemoteCallbacks};
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};
use ssh_key::known_hosts::{Entry, HostPatterns, KnownHosts};

use model::platform::{RepoUrl, Ssh};

pub(super) const REFUSED: &str = "the server refused our credentials";

#[derive(Debug, Clone, Default)]
pub struct Access {
    pub token: Option<Token>,
    /// The SSH key and known hosts. Without them, SSH uses the agent and `~/.ssh/known_hosts`.
    pub ssh: Option<Ssh>,
}

#[derive(Debug, Clone)]
pub struct Token {
    pub user: &'static str,
    pub secret: SecretString,
}

impl Token {
    pub fn from_file(user: &'static str, file: &std::path::Path) -> std::io::Result<Self> {
        Ok(Self { user, secret: std::fs::read_to_string(file)?.trim().into() })
    }
}

impl Access {
    /// The callbacks that log in to `repo` and check its host key, for a fetch or a push.
    pub fn callbacks<'a>(&'a self, repo: &'a RepoUrl) -> RemoteCallbacks<'a> {
        let mut callbacks = RemoteCallbacks::new();
        let mut has_answered = false;
        callbacks.credentials(move |_, user, wanted| {
            let user = user.unwrap_or("git");
            if wanted.contains(CredentialType::USERNAME) {
                return Cred::username(user);
            }
            // libgit2 asks again after a refusal, and forges ban addresses that keep failing.
            if std::mem::replace(&mut has_answered, true) {
                return Err(git2::Error::from_str(REFUSED));
            }
            match (repo, &self.token, &self.ssh) {
                (RepoUrl::Http(_), Some(token), _) => {
                    Cred::userpass_plaintext(token.user, token.secret.expose_secret())
                }
                (RepoUrl::Ssh { .. }, _, Some(ssh)) => Cred::ssh_key(user, None, &ssh.key_file, None),
                (RepoUrl::Ssh { .. }, _, None) => Cred::ssh_key_from_agent(user),
                _ => Err(git2::Error::from_str("the server wants a token; add its forge, with a `tokenFile`")),
            }
        });
        callbacks.certificate_check(move |certificate, _| {
            let (RepoUrl::Ssh { host, port, .. }, Some(ssh)) = (repo, &self.ssh) else {
                return Ok(CertificateCheckStatus::CertificatePassthrough);
            };
            let file = ssh.known_hosts_file.display();
            let known = KnownHosts::read_file(&ssh.known_hosts_file)
                .map_err(|error| git2::Error::from_str(&format!("{file}: {error}")))?;
            let offered = certificate.as_hostkey().and_then(|key| key.hostkey()).unwrap_or_default();
            let name = if *port == 22 { host.clone() } else { format!("[{host}]:{port}") };
            let with_key: Vec<_> =
                known.iter().filter(|entry| entry.public_key().to_bytes().is_ok_and(|key| key == offered)).collect();
            let is_revoked = with_key.iter().any(|entry| entry.marker().is_some());
            if !is_revoked && with_key.iter().any(|entry| is_for_host(entry, &name)) {
                return Ok(CertificateCheckStatus::CertificateOk);
            }
            Err(git2::Error::from_str(&format!("the host key of {name} is not in {file}")))
        });
        callbacks
    }
}

fn is_for_host(entry: &Entry, host: &str) -> bool {
    match entry.host_patterns() {
        HostPatterns::Patterns(patterns) => patterns.iter().any(|pattern| pattern.eq_ignore_ascii_case(host)),
        HostPatterns::HashedName { salt, hash } => {
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt), host.as_bytes(), hash).is_ok()
        }
    }
}
