//! The HTTP client of the commands that talk to a running server.

use std::{str::FromStr, time::Duration};

use reqwest::{Method, RequestBuilder, StatusCode, header::HeaderValue, redirect::Policy};
use serde::{Serialize, de::DeserializeOwned};
use url::Url;

use super::{Error, Exit};
use crate::server::{
    Refusal,
    api::{self, Page, Paging},
};
use model::{
    checked::Invalid,
    names::{FunctionName, TenantName},
    text::{causes, printable},
};

const TOKEN: &str = "FISSION_GITOPS_TOKEN";
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone, clap::Args)]
pub struct Remote {
    /// The server's address. The token comes from FISSION_GITOPS_TOKEN
    #[arg(long, env = "FISSION_GITOPS_SERVER", value_name = "URL", value_parser = server_url)]
    server: Url,
}

/// What a command acts on, written as `TENANT` or `TENANT/FUNCTION`.
#[derive(Clone)]
pub struct Subject {
    pub tenant: TenantName,
    pub function: Option<FunctionName>,
}

pub struct Client {
    http: reqwest::Client,
    server: Url,
}

fn server_url(text: &str) -> Result<Url, &'static str> {
    let url = text.parse::<Url>().ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("write it in full, as in https://gitops.example.com")
}

impl FromStr for Subject {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (tenant, function) = text.split_once('/').map_or((text, None), |(tenant, rest)| (tenant, Some(rest)));
        Ok(Self { tenant: tenant.parse()?, function: function.map(str::parse).transpose()? })
    }
}

impl Subject {
    /// The tenant's path in the API, followed by `rest`.
    pub fn path(&self, rest: &str) -> String {
        format!("/tenants/{}{rest}", self.tenant)
    }
}

impl Remote {
    pub fn connect(self) -> Result<Client, Error> {
        let token = std::env::var(TOKEN).unwrap_or_default();
        let header = HeaderValue::try_from(format!("Bearer {}", token.trim())).ok();
        let mut header = header.filter(|_| !token.trim().is_empty()).ok_or_else(|| {
            Error::new(Exit::WrongCall, format!("{TOKEN} does not hold a token"))
                .hint("an admin can make one with `fission-gitops token create`")
        })?;
        header.set_sensitive(true);
        let headers = [(reqwest::header::AUTHORIZATION, header)].into_iter().collect();
        let http = reqwest::Client::builder().default_headers(headers).redirect(Policy::none()).timeout(DEADLINE);
        let http = http.tls_certs_merge(crate::tls::displaced_roots());
        Ok(Client { http: http.build().map_err(unreachable)?, server: self.server })
    }
}

fn unreachable(error: reqwest::Error) -> Error {
    Error::new(Exit::Unreachable, format!("cannot reach the server: {}", causes(&error.without_url())))
        .hint("its address comes from --server or FISSION_GITOPS_SERVER")
}

impl Client {
    /// `path` is below `/api/v1`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{}{path}", self.server.as_str().trim_end_matches('/'), api::ROOT))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T, Error> {
        answer(self.request(Method::GET, path).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        answer(self.request(Method::POST, path).json(body)).await
    }

    /// Up to `limit` items of a list, however many pages that takes.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
        limit: usize,
    ) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        let mut after = None;
        while items.len() < limit {
            let paging = Paging { after, limit: Some((limit - items.len()).min(api::MAX_PAGE as usize) as u32) };
            let page: Page<T> = answer(self.request(Method::GET, path).query(query).query(&paging)).await?;
            items.extend(page.items);
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        Ok(items)
    }
}

/// Sends `request`, and decodes the answer or turns the server's refusal into an error.
pub async fn answer<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Error> {
    let response = request.send().await.map_err(unreachable)?;
    let status = response.status();
    let body = response.bytes().await.map_err(unreachable)?;
    let foreign = |_| {
        Error::new(Exit::Unreachable, format!("the answer ({status}) is not one of this API's"))
            .hint("check --server, and that the server runs the same release")
    };
    if status.is_success() {
        return serde_json::from_slice(&body).map_err(foreign);
    }
    let Refusal { error, hint, .. } = serde_json::from_slice(&body).map_err(foreign)?;
    let exit = match status {
        StatusCode::CONFLICT => Exit::Failed,
        StatusCode::TOO_MANY_REQUESTS => Exit::Unreachable,
        _ if status.is_client_error() => Exit::WrongCall,
        _ => Exit::Unreachable,
    };
    Err(Error::Message { exit, message: error, hint: hint.as_deref().map(printable) })
}
