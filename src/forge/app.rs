//! Acting as a GitHub App: a signed JWT is exchanged for a token that is valid for one repository and one hour.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder};
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Error, FullName, Repo, credentials::read_secret};
use model::{platform::GithubApp, text};

const RENEW_EARLY: SignedDuration = SignedDuration::from_mins(5);
const JWT_HEADER: &str = r#"{"alg":"RS256","typ":"JWT"}"#;

#[derive(Serialize)]
struct Claims {
    #[serde(rename = "iss")]
    issuer: String,
    #[serde(rename = "iat")]
    issued_at: i64,
    #[serde(rename = "exp")]
    expires_at: i64,
}

#[derive(Serialize)]
struct TokenRequest<'a> {
    repositories: [&'a str; 1],
}

/// An installation token, as GitHub issues it.
#[derive(Clone, Deserialize)]
struct Grant {
    token: String,
    expires_at: Timestamp,
}

#[derive(Default)]
pub(super) struct Tokens(Mutex<HashMap<FullName, Grant>>);

impl Repo {
    pub(super) async fn installation_token(&self, app: &GithubApp) -> Result<SecretString, Error> {
        let tokens = &self.session.installation_tokens.0;
        let held = tokens.lock().get(&self.name).cloned();
        let now = Timestamp::now();
        if let Some(grant) = held.as_ref().filter(|grant| now + RENEW_EARLY < grant.expires_at) {
            return Ok(grant.token.as_str().into());
        }
        let grant = match self.request_grant(app).await {
            Ok(grant) => grant,
            Err(error) => held.filter(|grant| now < grant.expires_at).ok_or(error)?,
        };
        tokens.lock().insert(self.name.clone(), grant.clone());
        Ok(grant.token.into())
    }

    async fn request_grant(&self, app: &GithubApp) -> Result<Grant, Error> {
        #[derive(Deserialize)]
        struct Installation {
            id: u64,
        }

        let lookup = self.request(Method::GET, self.url(&["installation"]));
        let Installation { id } = self.send_as_app(app, lookup).await?;
        let url = self.api_url(&["app", "installations", &id.to_string(), "access_tokens"]);
        // Unless it is narrowed, a token opens every repository of the installation.
        let narrowed = TokenRequest { repositories: [self.name.owner_and_name().1] };
        self.send_as_app(app, self.request(Method::POST, url).json(&narrowed)).await
    }

    /// These calls have their own rate limit, so an installation that has used up its own still gets a token for git.
    async fn send_as_app<T: DeserializeOwned>(&self, app: &GithubApp, request: RequestBuilder) -> Result<T, Error> {
        self.send_as(&jwt(app).await?, &self.session.limits.of(None), request).await?.json()
    }

    /// Drops the cached token, and returns whether there was one.
    pub(super) fn forget_installation_token(&self) -> bool {
        self.session.installation_tokens.0.lock().remove(&self.name).is_some()
    }

    /// The login under which the App writes. An installation token may not ask who it is.
    pub(super) async fn app_login(&self, app: &GithubApp) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct App {
            slug: String,
        }

        let request = self.request(Method::GET, self.api_url(&["app"]));
        let App { slug } = self.send_as_app(app, request).await?;
        Ok(format!("{slug}[bot]"))
    }
}

async fn jwt(app: &GithubApp) -> Result<SecretString, Error> {
    let pem = read_secret(&app.private_key_file).await?;
    let now = Timestamp::now().as_second();
    // GitHub allows ten minutes. Starting a minute in the past allows for clocks that differ.
    let claims = Claims { issuer: app.id.to_string(), issued_at: now - 60, expires_at: now + 9 * 60 };
    let header = BASE64_URL_SAFE_NO_PAD.encode(JWT_HEADER);
    let claims = BASE64_URL_SAFE_NO_PAD.encode(text::json(&claims));
    let message = format!("{header}.{claims}");
    let signature = sign(pem.expose_secret(), &message).ok_or_else(|| Error::InvalidSecret {
        path: app.private_key_file.clone(),
        expected: "an unencrypted RSA private key in PEM form",
    })?;
    Ok(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)).into())
}

fn sign(pem: &str, message: &str) -> Option<Vec<u8>> {
    let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()? {
        PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok()?,
        other => RsaKeyPair::from_pkcs8(other.secret_der()).ok()?,
    };
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), message.as_bytes(), &mut signature).ok()?;
    Some(signature)
}
