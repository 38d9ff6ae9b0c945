//! Verifies a webhook delivery's signature, and then reads which repository changed.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderMap;
use jiff::Timestamp;
use ring::hmac;
use secrecy::ExposeSecret;
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::{Error, FullName, approval::approved_commit, credentials::webhook_secret};
use model::{
    names::CommitId,
    platform::{self, ForgeKind},
};

/// GitHub and GitLab send nothing larger.
pub const MAX_BODY_BYTES: usize = 25 << 20;
/// Marks a secret as a GitLab signing token, which signs deliveries instead of travelling with them.
pub(super) const GITLAB_SIGNING_PREFIX: &str = "whsec_";
const MAX_SIGNATURE_AGE_SECONDS: u64 = 300;

/// A reason to fetch a repository now. What is deployed comes from that fetch, never from the delivery.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hint {
    pub repo: FullName,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Push {
        branch: String,
        commit: CommitId,
        /// The account that pushed. Unlike a commit's author, it is not the pusher's to choose.
        pusher: Option<String>,
    },
    /// A tag was pushed or deleted.
    Tag,
    /// A pull request changed, or its preview was approved.
    PullRequest,
}

/// Why a delivery was not accepted. The server answers each with its own HTTP status.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("this forge's webhook secret is not available")]
    NoSecret(#[source] Error),
    #[error("the signature is missing or wrong")]
    Signature,
    #[error("the body is not the JSON of this event; set the webhook's content type to application/json")]
    Body(#[from] serde_json::Error),
}

/// Checks a delivery's raw bytes and only then parses them. `None` is an event that does not concern us.
///
/// The kind of forge comes from the configuration, never from the headers: Gitea sends GitHub's as well.
pub async fn receive(forge: &platform::Forge, headers: &HeaderMap, body: &[u8]) -> Result<Option<Hint>, Rejection> {
    let secret = webhook_secret(forge).await.map_err(Rejection::NoSecret)?;
    verify(forge.kind, secret.expose_secret(), headers, body, Timestamp::now()).ok_or(Rejection::Signature)?;
    Ok(hint(forge.kind, headers, body)?)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Returns `Some` if the delivery is authentic. Every comparison takes constant time.
fn verify(kind: ForgeKind, secret: &str, headers: &HeaderMap, body: &[u8], now: Timestamp) -> Option<()> {
    let digest = match kind {
        ForgeKind::Github => header(headers, "x-hub-signature-256")?.strip_prefix("sha256=")?,
        ForgeKind::Gitea => header(headers, "x-gitea-signature").or(header(headers, "x-forgejo-signature"))?,
        ForgeKind::Gitlab => {
            return match secret.strip_prefix(GITLAB_SIGNING_PREFIX) {
                Some(key) => verify_gitlab_signature(key, headers, body, now),
                None => bool::from(headers.get("x-gitlab-token")?.as_bytes().ct_eq(secret.as_bytes())).then_some(()),
            };
        }
    };
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body, &hex::decode(digest).ok()?).ok()
}

fn verify_gitlab_signature(key: &str, headers: &HeaderMap, body: &[u8], now: Timestamp) -> Option<()> {
    let key = BASE64_STANDARD.decode(key).ok().filter(|key| !key.is_empty())?;
    let id = header(headers, "webhook-id")?;
    let sent = header(headers, "webhook-timestamp")?;
    let recent = now.as_second().abs_diff(sent.parse().ok()?) <= MAX_SIGNATURE_AGE_SECONDS;

    let mut mac = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &key));
    mac.update(format!("{id}.{sent}.").as_bytes());
    mac.update(body);
    let expected = format!("v1,{}", BASE64_STANDARD.encode(mac.sign()));
    let mut offered = header(headers, "webhook-signature")?.split(' ');
    (recent && offered.any(|signature| signature.as_bytes().ct_eq(expected.as_bytes()).into())).then_some(())
}

/// The fields that we read, from all three forges' payloads.
#[derive(Deserialize)]
struct Payload {
    repository: Option<Repository>,
    project: Option<Repository>,
    #[serde(rename = "ref")]
    reference: Option<String>,
    after: Option<String>,
    sender: Option<Sender>,
    user_username: Option<String>,
    #[serde(alias = "object_attributes")]
    comment: Option<Comment>,
}

#[derive(Deserialize)]
struct Repository {
    #[serde(alias = "path_with_namespace")]
    full_name: Option<String>,
}

#[derive(Deserialize)]
struct Sender {
    login: String,
}

#[derive(Deserialize)]
struct Comment {
    #[serde(alias = "note")]
    body: Option<String>,
}

fn hint(kind: ForgeKind, headers: &HeaderMap, body: &[u8]) -> Result<Option<Hint>, serde_json::Error> {
    let event = match kind {
        ForgeKind::Github => header(headers, "x-github-event"),
        ForgeKind::Gitlab => header(headers, "x-gitlab-event"),
        ForgeKind::Gitea => header(headers, "x-gitea-event").or(header(headers, "x-forgejo-event")),
    };
    let read_change: fn(&Payload) -> Option<Change> = match event {
        Some("push" | "Push Hook" | "Tag Push Hook") => Payload::push,
        Some("pull_request" | "Merge Request Hook") => |_| Some(Change::PullRequest),
        Some("issue_comment" | "Note Hook") => Payload::approval,
        _ => return Ok(None),
    };
    let payload: Payload = serde_json::from_slice(body)?;
    let change = read_change(&payload);
    let repo = payload.project.or(payload.repository).and_then(|repo| repo.full_name);
    Ok(repo.zip(change).map(|(repo, change)| Hint { repo: FullName::new(&repo), change }))
}

impl Payload {
    fn push(&self) -> Option<Change> {
        if self.reference.as_ref()?.starts_with("refs/tags/") {
            return Some(Change::Tag);
        }
        Some(Change::Push {
            branch: self.reference.as_ref()?.strip_prefix("refs/heads/")?.to_owned(),
            commit: self.after.as_ref()?.parse().ok()?,
            pusher: self.sender.as_ref().map(|sender| &sender.login).or(self.user_username.as_ref()).cloned(),
        })
    }

    fn approval(&self) -> Option<Change> {
        approved_commit(self.comment.as_ref()?.body.as_ref()?).map(|_| Change::PullRequest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn accepts(kind: ForgeKind, secret: &str, headers: &[(&str, &str)], body: &str) -> bool {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        verify(kind, secret, &headers, body.as_bytes(), NOW).is_some()
    }

    #[test]
    fn a_digest_must_match_the_body_and_come_in_the_configured_forges_header() {
        // The example in GitHub's documentation.
        let (secret, body) = ("It's a Secret to Everybody", "Hello, World!");
        let digest = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        let github = [("x-hub-signature-256", &*format!("sha256={digest}"))];

        assert!(accepts(ForgeKind::Github, secret, &github, body));
        assert!(accepts(ForgeKind::Gitea, secret, &[("x-gitea-signature", digest)], body));
        assert!(accepts(ForgeKind::Gitea, secret, &[("x-forgejo-signature", digest)], body));

        assert!(!accepts(ForgeKind::Github, secret, &github, "Hello, World?"));
        assert!(!accepts(ForgeKind::Github, "another", &github, body));
        assert!(!accepts(ForgeKind::Github, secret, &[("x-gitlab-token", secret)], body));
        assert!(!accepts(ForgeKind::Gitea, secret, &[("x-gitea-signature", "")], body));
        assert!(!accepts(ForgeKind::Gitea, secret, &[("x-gitea-signature", &digest[..32])], body));
    }

    #[test]
    fn a_gitlab_token_must_be_the_whole_secret() {
        assert!(accepts(ForgeKind::Gitlab, "secret", &[("x-gitlab-token", "secret")], ""));
        assert!(!accepts(ForgeKind::Gitlab, "secret", &[("x-gitlab-token", "secre")], ""));
        assert!(!accepts(ForgeKind::Gitlab, "secret", &[], ""));
    }

    #[test]
    fn a_gitlab_signing_token_demands_a_recent_signature() {
        let secret = format!("whsec_{}", BASE64_STANDARD.encode("key"));
        let delivered = |age: i64, body: &str| {
            let sent = (NOW.as_second() - age).to_string();
            let mac = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"key"), format!("7.{sent}.{{}}").as_bytes());
            let signatures = format!("v1,b2xk v1,{}", BASE64_STANDARD.encode(mac));
            let headers = [("webhook-id", "7"), ("webhook-timestamp", &sent), ("webhook-signature", &signatures)];
            accepts(ForgeKind::Gitlab, &secret, &headers, body)
        };
        assert!(delivered(10, "{}"));
        assert!(!delivered(10, "[]"));
        assert!(!delivered(301, "{}"));
        assert!(!accepts(ForgeKind::Gitlab, &secret, &[("x-gitlab-token", &secret)], "{}"));
    }
}
