//! Registering our webhook with a repository.

use reqwest::Method;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Error, Repo, credentials::webhook_secret, webhook::GITLAB_SIGNING_PREFIX};
use model::platform::ForgeKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Registration {
    Created,
    Updated,
}

#[derive(Clone, Deserialize)]
struct Hook {
    id: u64,
    /// Where it delivers, on GitLab. The other forges have that in `config`.
    url: Option<String>,
    config: Option<Config>,
}

#[derive(Clone, Deserialize)]
struct Config {
    url: Option<String>,
}

impl Hook {
    fn delivers_to(&self, target: &Url) -> bool {
        self.config.as_ref().map_or(&self.url, |config| &config.url).as_deref() == Some(target.as_str())
    }
}

impl Repo {
    /// Leaves the repository with a webhook that delivers to `target`, signed with the forge's current secret.
    pub async fn register_webhook(&self, target: &Url) -> Result<Registration, Error> {
        let secret = webhook_secret(&self.session.config).await?;
        let body = HookBody::new(self.kind(), target, secret.expose_secret());
        let hooks = self.list::<Hook>(self.url(&["hooks"])).await?;
        let Some(hook) = hooks.iter().find(|hook| hook.delivers_to(target)) else {
            self.write(Method::POST, self.url(&["hooks"]), &body).await?;
            return Ok(Registration::Created);
        };
        let existing = self.url(&["hooks", &hook.id.to_string()]);
        if self.kind() == ForgeKind::Gitea {
            // Gitea's edit leaves the secret as it was, so the hook is replaced.
            self.write(Method::POST, self.url(&["hooks"]), &body).await?;
            self.write(Method::DELETE, existing, &EmptyBody {}).await?;
        } else {
            self.update(existing, &body).await?;
        }
        Ok(Registration::Updated)
    }
}

#[derive(Serialize)]
struct EmptyBody {}

/// What is sent to create or edit a webhook.
#[derive(Serialize)]
#[serde(untagged)]
enum HookBody<'a> {
    Gitlab {
        url: &'a Url,
        #[serde(flatten)]
        secret: GitlabSecret<'a>,
        push_events: bool,
        tag_push_events: bool,
        merge_requests_events: bool,
        note_events: bool,
    },
    GithubOrGitea {
        active: bool,
        events: [&'static str; 3],
        config: Delivery<'a>,
        /// The payload's format, which only Gitea asks for.
        #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
        format: Option<&'static str>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum GitlabSecret<'a> {
    /// GitLab sends it with each delivery.
    Token(&'a str),
    /// GitLab signs each delivery with it.
    SigningToken(&'a str),
}

#[derive(Serialize)]
struct Delivery<'a> {
    url: &'a Url,
    content_type: &'static str,
    secret: &'a str,
}

impl<'a> HookBody<'a> {
    fn new(kind: ForgeKind, url: &'a Url, secret: &'a str) -> Self {
        match kind {
            ForgeKind::Gitlab => {
                let secret = if secret.starts_with(GITLAB_SIGNING_PREFIX) {
                    GitlabSecret::SigningToken(secret)
                } else {
                    GitlabSecret::Token(secret)
                };
                Self::Gitlab {
                    url,
                    secret,
                    push_events: true,
                    tag_push_events: true,
                    merge_requests_events: true,
                    note_events: true,
                }
            }
            ForgeKind::Github | ForgeKind::Gitea => Self::GithubOrGitea {
                active: true,
                events: ["push", "pull_request", "issue_comment"],
                config: Delivery { url, content_type: "json", secret },
                format: (kind == ForgeKind::Gitea).then_some("gitea"),
            },
        }
    }
}
