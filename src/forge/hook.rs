//! Registering our webhook with a repository.

use reqwest::Method;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{Error, Repo, credentials::webhook_secret, webhook::GITLAB_SIGNING_PREFIX};
use model::platform::ForgeKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Registration {
    Created,
    Updated,
}

#[derive(Clone, Deserialize)]
struct Hook {
    id: u64,
    /// On GitLab, where it delivers.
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
        let body = hook_body(self.kind(), target, secret.expose_secret());
        let hooks = self.list::<Hook>(self.url(&["hooks"])).await?;
        let Some(hook) = hooks.iter().find(|hook| hook.delivers_to(target)) else {
            self.write(Method::POST, self.url(&["hooks"]), &body).await?;
            return Ok(Registration::Created);
        };
        let existing = self.url(&["hooks", &hook.id.to_string()]);
        if self.kind() == ForgeKind::Gitea {
            // Gitea's edit leaves the secret as it was, so the hook is replaced.
            self.write(Method::POST, self.url(&["hooks"]), &body).await?;
            self.write(Method::DELETE, existing, &json!({})).await?;
        } else {
            self.update(existing, &body).await?;
        }
        Ok(Registration::Updated)
    }
}

fn hook_body(kind: ForgeKind, target: &Url, secret: &str) -> Value {
    if kind == ForgeKind::Gitlab {
        let proof = if secret.starts_with(GITLAB_SIGNING_PREFIX) { "signing_token" } else { "token" };
        return json!({
            "url": target,
            proof: secret,
            "push_events": true,
            "merge_requests_events": true,
            "note_events": true,
        });
    }
    let mut body = json!({
        "active": true,
        "events": ["push", "pull_request", "issue_comment"],
        "config": {"url": target, "content_type": "json", "secret": secret},
    });
    if kind == ForgeKind::Gitea {
        body["type"] = "gitea".into();
    }
    body
}
