//! Carries git's smart protocol over HTTP, in place of libgit2's own client.
//!
//! libgit2's client leaves Nagle's algorithm on, which stalls every POST for 40 ms, and reconnects for each fetch.

use std::{
    io::{self, Read},
    sync::{Arc, LazyLock, OnceLock},
    time::{Duration, Instant},
};

use bytes::Bytes;
use git2::{
    Cred, CredentialType, ErrorClass, ErrorCode, Remote,
    transport::{Service, SmartSubtransport, SmartSubtransportStreamWithContext, Transport, TransportContext},
};
use reqwest::{
    StatusCode,
    blocking::{Client, RequestBuilder, Response},
    header::{ACCEPT, CONTENT_TYPE},
    redirect::Policy,
};
use secrecy::{ExposeSecret, SecretString};

use super::{FETCH_DEADLINE, IDLE_TIMEOUT, access::REFUSED};
use crate::tls;
use model::{limits, text::causes};

const PUSH_DEADLINE: Duration = Duration::from_secs(600);

/// Follows no redirect, so that a token stays with its forge. The timeout applies to each read, not to a request.
static CLIENT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
    // Some forges speak the smart protocol only to an agent that starts with `git/`.
    let builder = Client::builder().user_agent(concat!("git/2.0 (fission-gitops ", env!("CARGO_PKG_VERSION"), ")"));
    builder.redirect(Policy::none()).timeout(IDLE_TIMEOUT).tls_certs_merge(tls::displaced_roots()).build()
});

pub(super) fn transport<'r>(remote: &'r Remote<'_>) -> Result<Transport<'r>, git2::Error> {
    Transport::smart_rpc_with_context(remote, Session::default())
}

/// One fetch or push.
#[derive(Clone, Default)]
struct Session {
    /// The user and token, which are set once the server has asked for them.
    login: Arc<OnceLock<(String, SecretString)>>,
}

impl SmartSubtransport<Exchange> for Session {
    fn action(&self, repo: &str, service: Service) -> Result<Exchange, git2::Error> {
        let session = self.clone();
        let repo = repo.trim_end_matches('/').to_owned();
        Ok(Exchange { session, repo, service, body: Vec::new(), started: Instant::now(), answer: None })
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}

/// One request, which is sent when its answer is first read.
struct Exchange {
    session: Session,
    repo: String,
    service: Service,
    body: Vec<u8>,
    started: Instant,
    answer: Option<io::Take<Response>>,
}

impl Exchange {
    fn is_listing(&self) -> bool {
        matches!(self.service, Service::UploadPackLs | Service::ReceivePackLs)
    }

    fn program(&self) -> &'static str {
        match self.service {
            Service::UploadPackLs | Service::UploadPack => "git-upload-pack",
            Service::ReceivePackLs | Service::ReceivePack => "git-receive-pack",
        }
    }

    fn answer_type(&self) -> String {
        format!("application/x-{}-{}", self.program(), if self.is_listing() { "advertisement" } else { "result" })
    }

    fn request(&self, client: &Client, body: &Bytes) -> RequestBuilder {
        let repo = &self.repo;
        let program = self.program();
        let post = || {
            let request = client.post(format!("{repo}/{program}")).header(ACCEPT, self.answer_type());
            request.header(CONTENT_TYPE, format!("application/x-{program}-request")).body(body.clone())
        };
        let request = match self.service {
            Service::UploadPackLs | Service::ReceivePackLs => client.get(format!("{repo}/info/refs?service={program}")),
            Service::UploadPack => post(),
            Service::ReceivePack => post().timeout(PUSH_DEADLINE),
        };
        match self.session.login.get() {
            Some((user, token)) => request.basic_auth(user, Some(token.expose_secret())),
            None => request,
        }
    }

    fn send(&mut self, context: &mut TransportContext<'_>) -> Result<io::Take<Response>, git2::Error> {
        let client = CLIENT.as_ref().map_err(|error| failure(causes(error)))?;
        let body = Bytes::from(std::mem::take(&mut self.body));
        let attempt = || self.request(client, &body).send().map_err(|error| failure(causes(&error.without_url())));
        let mut answer = attempt()?;
        if answer.status() == StatusCode::UNAUTHORIZED && self.session.login.get().is_none() {
            let given = context.credentials(&self.repo, None, CredentialType::USER_PASS_PLAINTEXT)?;
            let (user, token) = given.as_ref().and_then(Cred::userpass).ok_or_else(|| failure(REFUSED))?;
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            self.session.login.get_or_init(|| (text(user), text(token).into()));
            // Only an answer that has been read to its end leaves the connection for the next request.
            drop(io::copy(&mut answer.take(4 * limits::KIB), &mut io::sink()));
            answer = attempt()?;
        }
        let is_git = answer.headers().get(CONTENT_TYPE).is_some_and(|it| *it == self.answer_type());
        match answer.status() {
            // A pack's size is limited by the fetch's progress callback, so only the list of refs is capped here.
            StatusCode::OK if is_git => Ok(answer.take(if self.is_listing() { limits::REFS_BYTES } else { u64::MAX })),
            StatusCode::OK => Err(failure("the answer is not a git server's; is this the address to clone?")),
            StatusCode::UNAUTHORIZED => Err(failure(REFUSED)),
            status if status.is_redirection() => {
                Err(failure(format!("the server answered {status}, and redirects are not followed; has it moved?")))
            }
            status => Err(failure(format!("the server answered {status}"))),
        }
    }
}

impl SmartSubtransportStreamWithContext for Exchange {
    fn read_with_context(&mut self, buffer: &mut [u8], context: &mut TransportContext<'_>) -> io::Result<usize> {
        let answer = match self.answer.take() {
            Some(answer) => answer,
            None => self.send(context).map_err(io::Error::other)?,
        };
        let answer = self.answer.insert(answer);
        if answer.limit() == 0 {
            return Err(io::Error::other(format!("its list of refs is over {} MiB", limits::REFS_BYTES / limits::MIB)));
        }
        if self.service != Service::ReceivePack && self.started.elapsed() > FETCH_DEADLINE {
            return Err(io::Error::other("it took too long"));
        }
        answer.read(buffer).map_err(|error| io::Error::other(causes(&error)))
    }

    fn write_all_with_context(&mut self, bytes: &[u8], _: &mut TransportContext<'_>) -> io::Result<()> {
        self.body.extend_from_slice(bytes);
        Ok(())
    }
}

fn failure(cause: impl AsRef<str>) -> git2::Error {
    git2::Error::new(ErrorCode::GenericError, ErrorClass::Http, cause)
}
