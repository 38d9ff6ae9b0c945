//! The one place that sends requests: addresses, deadlines, size limits, paging and ETags.
//!
//! Every address is built from the forge's configured root. None is taken from an answer and no redirect is
//! followed, so a token cannot travel anywhere else.

use std::{any::Any, collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::{
    Method, RequestBuilder, StatusCode,
    header::{ACCEPT, ETAG, HeaderMap, HeaderValue, IF_NONE_MATCH, LINK},
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use url::Url;

use super::{Error, Repo, quote, rate_limit::Limit};
use model::platform::{self, ForgeKind};

const DEADLINE: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: usize = 16 << 20;
const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 50;
const MAX_CACHED_PAGES: usize = 8192;

pub fn client() -> Result<reqwest::Client, Error> {
    let agent = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
    let builder =
        reqwest::Client::builder().user_agent(agent).timeout(DEADLINE).tls_certs_merge(crate::tls::displaced_roots());
    Ok(builder.redirect(reqwest::redirect::Policy::none()).build()?)
}

fn api_root(forge: &platform::Forge) -> Url {
    if let Some(url) = &forge.api_url {
        return url.clone();
    }
    let host = forge.url.host_str().unwrap_or_default();
    match forge.kind {
        ForgeKind::Github if host == "github.com" || host.ends_with(".ghe.com") => {
            let mut url = forge.url.clone();
            // A valid host stays valid with one more label in front.
            let _ = url.set_host(Some(&format!("api.{host}")));
            url.set_path("");
            url
        }
        ForgeKind::Github => join(forge.url.clone(), &["api", "v3"]),
        ForgeKind::Gitlab => join(forge.url.clone(), &["api", "v4"]),
        ForgeKind::Gitea => join(forge.url.clone(), &["api", "v1"]),
    }
}

/// Appends `segments`, escaping any slash within one.
pub fn join(mut url: Url, segments: &[&str]) -> Url {
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

pub(super) struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Answer {
    async fn read(mut response: reqwest::Response) -> Result<Self, Error> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err(Error::TooLarge { limit: MAX_ANSWER_BYTES, unit: "bytes" });
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Self { status: response.status(), headers: std::mem::take(response.headers_mut()), body })
    }

    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        Ok(serde_json::from_slice(&self.body)?)
    }

    fn has_next_page(&self) -> bool {
        let mut links = self.headers.get_all(LINK).iter().filter_map(|link| link.to_str().ok());
        links.any(|link| link.contains(r#"rel="next""#))
            || self.headers.get("x-next-page").is_some_and(|page| !page.is_empty())
    }
}

#[derive(Clone)]
struct Page<T> {
    items: Vec<T>,
    has_next: bool,
}

/// Pages as they were last parsed, with their ETags. GitHub does not count a 304 against the rate limit.
#[derive(Default)]
pub(super) struct PageCache(Mutex<HashMap<Url, (HeaderValue, AnyPage)>>);

type AnyPage = Arc<dyn Any + Send + Sync>;

impl PageCache {
    fn get<T: Clone + 'static>(&self, url: &Url) -> Option<(HeaderValue, Page<T>)> {
        let (etag, page) = self.0.lock().get(url)?.clone();
        Some((etag, page.downcast_ref::<Page<T>>()?.clone()))
    }

    fn put<T: Send + Sync + 'static>(&self, url: Url, etag: HeaderValue, page: Page<T>) {
        let mut pages = self.0.lock();
        if pages.len() >= MAX_CACHED_PAGES {
            pages.clear();
        }
        pages.insert(url, (etag, Arc::new(page)));
    }
}

impl Repo {
    /// A URL under the API's root.
    pub(super) fn api_url(&self, segments: &[&str]) -> Url {
        join(api_root(&self.session.config), segments)
    }

    /// A URL under this repository in the API.
    pub(super) fn url(&self, segments: &[&str]) -> Url {
        let (owner, name) = self.name.owner_and_name();
        let repo = match self.kind() {
            ForgeKind::Gitlab => self.api_url(&["projects", &self.name.0]),
            ForgeKind::Github | ForgeKind::Gitea => self.api_url(&["repos", owner, name]),
        };
        join(repo, segments)
    }

    pub(super) fn request(&self, method: Method, url: Url) -> RequestBuilder {
        let request = self.session.client.request(method, url);
        match self.kind() {
            ForgeKind::Github => {
                request.header(ACCEPT, "application/vnd.github+json").header("x-github-api-version", "2022-11-28")
            }
            ForgeKind::Gitlab | ForgeKind::Gitea => request.header(ACCEPT, "application/json"),
        }
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, url: Url) -> Result<T, Error> {
        self.send(|| self.request(Method::GET, url.clone())).await?.json()
    }

    pub(super) async fn write(&self, method: Method, url: Url, body: &impl Serialize) -> Result<Answer, Error> {
        let _turn = match self.kind() {
            ForgeKind::Github => Some(self.limit().turn_to_write().await?),
            ForgeKind::Gitlab | ForgeKind::Gitea => None,
        };
        self.send(|| self.request(method.clone(), url.clone()).json(body)).await
    }

    /// Edits an existing resource, with the method that this forge uses for that.
    pub(super) async fn update(&self, url: Url, body: &impl Serialize) -> Result<Answer, Error> {
        let method = if self.kind() == ForgeKind::Gitlab { Method::PUT } else { Method::PATCH };
        self.write(method, url, body).await
    }

    /// Reads every page of a listing. If any page fails, the whole call fails.
    pub(super) async fn list<T>(&self, url: Url) -> Result<Vec<T>, Error>
    where
        T: DeserializeOwned + Clone + Send + Sync + 'static,
    {
        let size_key = if self.kind() == ForgeKind::Gitea { "limit" } else { "per_page" };
        let mut items = Vec::new();
        for number in 1..=MAX_PAGES {
            let mut url = url.clone();
            url.query_pairs_mut().extend_pairs([(size_key, PAGE_SIZE.to_string()), ("page", number.to_string())]);
            let page = self.page(url).await?;
            items.extend(page.items);
            if !page.has_next {
                return Ok(items);
            }
        }
        Err(Error::TooLarge { limit: MAX_PAGES, unit: "pages" })
    }

    async fn page<T>(&self, url: Url) -> Result<Page<T>, Error>
    where
        T: DeserializeOwned + Clone + Send + Sync + 'static,
    {
        let cached = self.session.pages.get::<T>(&url);
        let condition: HeaderMap = cached.iter().map(|(etag, _)| (IF_NONE_MATCH, etag.clone())).collect();
        let answer = self.send(|| self.request(Method::GET, url.clone()).headers(condition.clone())).await?;
        if let (StatusCode::NOT_MODIFIED, Some((_, page))) = (answer.status, cached) {
            // An ETag covers the body alone, so a full page may have gained a successor without changing.
            return Ok(Page { has_next: page.has_next || page.items.len() == PAGE_SIZE, ..page });
        }
        // Forgejo leaves a null where it cannot load an item.
        let items = answer.json::<Vec<Option<T>>>()?.into_iter().flatten().collect();
        let page = Page { items, has_next: answer.has_next_page() };
        if let (ForgeKind::Github, Some(etag)) = (self.kind(), answer.headers.get(ETAG)) {
            self.session.pages.put(url, etag.clone(), page.clone());
        }
        Ok(page)
    }

    /// Sends a request with this repository's token. An installation token that is turned down is renewed once.
    async fn send(&self, request: impl Fn() -> RequestBuilder) -> Result<Answer, Error> {
        let attempt = async || self.send_as(&self.token().await?, &self.limit(), request()).await;
        match attempt().await {
            Err(error) if error.status() == Some(StatusCode::UNAUTHORIZED) && self.forget_installation_token() => {
                attempt().await
            }
            result => result,
        }
    }

    pub(super) async fn send_as(
        &self,
        token: &SecretString,
        limit: &Limit,
        request: RequestBuilder,
    ) -> Result<Answer, Error> {
        limit.check(Timestamp::now())?;
        let request = request.bearer_auth(token.expose_secret()).build()?;
        let call = format!("{} {}", request.method(), request.url().path());
        let answer = Answer::read(self.session.client.execute(request).await?).await?;

        let status = answer.status;
        let accepted = status.is_success() || status == StatusCode::NOT_MODIFIED;
        let message = if accepted { String::new() } else { quote::line(&String::from_utf8_lossy(&answer.body), 300) };
        limit.observe(status, &answer.headers, &message, Timestamp::now())?;
        match status {
            _ if accepted => Ok(answer),
            _ if status.is_redirection() => Err(Error::Moved { call }),
            _ => Err(Error::Refused { call, status, message }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::forge::tests::forge;

    #[test]
    fn each_kind_of_host_has_its_own_api_root() {
        for (kind, url, root) in [
            (ForgeKind::Github, "https://github.com", "https://api.github.com/"),
            (ForgeKind::Github, "https://acme.ghe.com", "https://api.acme.ghe.com/"),
            (ForgeKind::Github, "https://git.example.com", "https://git.example.com/api/v3"),
            (ForgeKind::Gitlab, "https://example.com/gitlab/", "https://example.com/gitlab/api/v4"),
            (ForgeKind::Gitea, "http://example.com:3000", "http://example.com:3000/api/v1"),
        ] {
            assert_eq!(api_root(&forge(kind, url)).as_str(), root);
        }
    }
}
