//! The layout that every page shares, and the error and sign-in pages.

use askama::Template;
use axum::{
    extract::rejection::{FormRejection, PathRejection},
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};

use crate::{
    server::{
        Refusal,
        auth::{Access, Caller},
    },
    store,
};

pub type Page = Result<Html<String>, Failure>;

#[derive(Template, Default)]
#[template(path = "shell.html")]
struct Shell<'a> {
    title: &'a str,
    /// The pages above this one, as text and path.
    trail: Vec<(&'a str, String)>,
    signed_in_as: Option<&'a str>,
    /// The stream that says when this page has changed.
    live: Option<String>,
    /// Rendered by a template, and so escaped already.
    content: String,
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct Refused<'a> {
    refusal: &'a Refusal,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    next: &'a str,
    was_wrong: bool,
}

pub enum Failure {
    Refused(Refusal),
    /// The form is shown in place of the page, and leads back to `next`.
    SignedOut {
        next: String,
        was_wrong: bool,
    },
}

impl Caller {
    pub(super) fn page(&self, title: &str, content: &impl Template) -> Page {
        let signed_in_as = Some(&*self.principal.name);
        let live = Some("/live".to_owned());
        Ok(Html(Shell { title, signed_in_as, live, content: content.render()?, ..Shell::default() }.render()?))
    }
}

impl Access {
    pub(super) fn home(&self) -> String {
        format!("/tenants/{}", self.tenant)
    }

    /// The tenant's own page has no `title`.
    pub(super) fn page(&self, title: Option<&str>, content: &impl Template) -> Page {
        let all = self.caller.is_admin().then(|| ("Tenants", "/".to_owned()));
        let trail = all.into_iter().chain(title.map(|_| (self.tenant.as_str(), self.home()))).collect();
        let signed_in_as = Some(&*self.caller.principal.name);
        let live = Some(format!("{}/live", self.home()));
        let title = title.unwrap_or(self.tenant.as_str());
        Ok(Html(Shell { title, trail, signed_in_as, live, content: content.render()? }.render()?))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, title, content) = match &self {
            Self::Refused(refusal) => {
                (refusal.status, refusal.status.canonical_reason().unwrap_or_default(), Refused { refusal }.render())
            }
            Self::SignedOut { next, was_wrong } => {
                (StatusCode::UNAUTHORIZED, "Sign in", SignIn { next, was_wrong: *was_wrong }.render())
            }
        };
        let page = content.and_then(|content| Shell { title, content, ..Shell::default() }.render());
        (status, Html(page.unwrap_or_else(|_| title.to_owned()))).into_response()
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<store::Error> for Failure {
    fn from(error: store::Error) -> Self {
        Self::Refused(error.into())
    }
}

impl From<askama::Error> for Failure {
    fn from(error: askama::Error) -> Self {
        Self::Refused(Refusal::unavailable("the page's template", &error))
    }
}

impl From<PathRejection> for Failure {
    fn from(_: PathRejection) -> Self {
        Self::Refused(Refusal::not_found("there is no such page"))
    }
}

impl From<FormRejection> for Failure {
    fn from(error: FormRejection) -> Self {
        Self::Refused(Refusal::new(error.status(), error.body_text()))
    }
}
