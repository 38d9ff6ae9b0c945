//! Requests to a server, as a script or a signed-in browser makes them.

use reqwest::{Client, Method, RequestBuilder, header, redirect::Policy};

use super::block_on;

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub status: u16,
    pub headers: header::HeaderMap,
    pub body: String,
}

/// It follows no redirect, and says that its forms are the server's own.
pub fn client() -> Client {
    fission_gitops::tls::install();
    let headers = [("sec-fetch-site".parse().unwrap(), "same-origin".parse().unwrap())].into_iter().collect();
    Client::builder().no_proxy().redirect(Policy::none()).default_headers(headers).build().unwrap()
}

/// The body of an event stream is not waited for.
pub fn send(request: RequestBuilder) -> Answer {
    block_on(async {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let is_stream = headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream");
        Answer { status, headers, body: if is_stream { String::new() } else { response.text().await.unwrap() } }
    })
}

/// A token, and the cookie of a sign-in with it.
#[derive(Default)]
pub struct Identity {
    pub token: String,
    pub cookie: String,
}

impl Identity {
    pub fn sign_in(server: &str, token: &str) -> Self {
        let answer = send(client().post(format!("{server}/sign-in")).form(&[("token", token)]));
        let cookie = answer.headers[header::SET_COOKIE].to_str().unwrap().split(';').next().unwrap();
        Self { token: token.to_owned(), cookie: cookie.to_owned() }
    }

    pub fn request(&self, client: &Client, method: Method, url: &str) -> RequestBuilder {
        let request = client.request(method, url);
        if self.token.is_empty() {
            request
        } else {
            request.bearer_auth(&self.token).header(header::COOKIE, &self.cookie)
        }
    }
}
