//! Requests that go to one release and not through its triggers: checks, and `invoke`.

use std::{collections::BTreeMap, fmt};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::{Matching, Route};
use crate::{
    platform::Prefix,
    values::{HeaderName, HeaderValue, Method, RequestPath, Span},
};

/// A request as a caller would send it, without the tenant's prefix.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub method: Method,
    pub path: RequestPath,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<HeaderName, HeaderValue>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub body: String,
}

/// A request, and the answer that a new release must give to it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub request: Request,
    /// `None` accepts any below 400.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contains: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<Span>,
}

/// What the router would pass on to the function for a request.
#[derive(Debug, PartialEq)]
pub struct Delivery {
    /// With the query.
    pub path: String,
    /// The name and value of each `{variable}` in the route.
    pub variables: Vec<(String, String)>,
    /// What a caller would have asked the router for, with the query. `None` if there is no route.
    pub original: Option<String>,
}

/// Why a request would not reach a function.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unroutable {
    #[error("the route {0} has a variable, so a path must be given")]
    NeedsPath(String),
    #[error("no route of the function matches {0}")]
    NoRoute(String),
    #[error("this path could reach the runtime's loader")]
    Loader,
}

impl Request {
    /// What a schedule sends.
    pub fn scheduled() -> Self {
        Self { method: Method::Post, path: RequestPath::root(), headers: BTreeMap::new(), body: String::new() }
    }

    /// A request for a function with these `routes`. What is not given is taken from the first route that fits.
    pub fn to(routes: &[Route], method: Option<Method>, path: Option<RequestPath>) -> Result<Self, Unroutable> {
        let fits = |route: &&Route| {
            method.is_none_or(|method| route.methods.contains(&method))
                && path.as_ref().is_none_or(|path| route.rest_of(path.split().0).is_some())
        };
        // If none fits, the first still fills the gaps, so that the error names a request that the user recognises.
        let route = routes.iter().find(fits).or(routes.first());
        let method = method.or_else(|| route?.methods.first().copied()).unwrap_or(Method::Post);
        let path = match (path, route) {
            (Some(path), _) => path,
            (None, Some(it)) => RequestPath::of(&it.path).ok_or_else(|| Unroutable::NeedsPath(it.path.to_string()))?,
            (None, None) => RequestPath::root(),
        };
        Ok(Self { method, path, ..Self::scheduled() })
    }

    /// With no `routes`, the function is called as a schedule or a queue calls it.
    pub fn deliver(&self, routes: &[Route], prefix: &Prefix) -> Result<Delivery, Unroutable> {
        let (path, query) = self.path.split();
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let allowed = routes.iter().filter(|route| route.methods.contains(&self.method));
        // The router prefers an exact route to a prefix, and a longer prefix to a shorter one.
        let matching = allowed.filter_map(|route| Some((route, route.rest_of(path)?)));
        let (passed, variables) =
            match matching.min_by_key(|(route, rest)| (route.matching != Matching::Exact, rest.len())) {
                None if routes.is_empty() && path == "/" => (String::new(), Vec::new()),
                None => return Err(Unroutable::NoRoute(self.to_string())),
                Some((route, rest)) => match route.matching {
                    Matching::Exact => (String::new(), route.path.captures(path).unwrap_or_default()),
                    Matching::StripPrefix => (rest.to_owned(), Vec::new()),
                    Matching::KeepPrefix => (format!("{}{path}", prefix.path), Vec::new()),
                },
            };
        if self.method == Method::Post && decoded(&passed).to_lowercase().contains("specialize") {
            return Err(Unroutable::Loader);
        }
        Ok(Delivery {
            path: format!("/{}{query}", passed.trim_start_matches('/')),
            variables: variables.into_iter().map(|(name, value)| (name.to_owned(), decoded(value))).collect(),
            original: (!routes.is_empty()).then(|| format!("{}{path}{query}", prefix.path)),
        })
    }
}

impl Route {
    /// Says what a function with these `routes` can be called at.
    pub fn hint(routes: &[Self]) -> String {
        let each =
            routes.iter().flat_map(|route| route.methods.iter().map(|method| format!("{method} {}", route.path)));
        match each.take(10).collect::<Vec<_>>() {
            choices if choices.is_empty() => "it has no route, so leave out the path".to_owned(),
            choices => format!("give a path, without the tenant's prefix, for one of: {}", choices.join(", ")),
        }
    }

    /// What is left of `path` after this route, if the route matches it.
    fn rest_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        match self.matching {
            Matching::Exact => self.path.captures(path).map(|_| ""),
            Matching::StripPrefix | Matching::KeepPrefix => {
                let rest = path.strip_prefix(self.path.as_str().trim_end_matches('/'))?;
                (rest.is_empty() || rest.starts_with('/')).then_some(rest)
            }
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}

impl Check {
    /// What is wrong with an answer, if anything is.
    pub fn objection(&self, status: u16, body: &str) -> Option<String> {
        match (self.status, &self.contains) {
            (Some(wanted), _) if status != wanted => Some(format!("answered {status}, not {wanted}")),
            (None, _) if status >= 400 => Some(format!("answered {status}")),
            (_, Some(text)) if !body.contains(text) => Some(format!("answered {status} without `{text}`")),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delivered(method: Option<Method>, path: Option<&str>) -> String {
        let route = |path: &str, matching, methods: &[Method]| Route {
            path: path.parse().unwrap(),
            matching,
            methods: methods.to_vec(),
            cors: None,
        };
        let routes = [
            route("/files", Matching::StripPrefix, &[Method::Get, Method::Post]),
            route("/files/{id}/meta", Matching::Exact, &[Method::Get]),
            route("/orders/{id}", Matching::Exact, &[Method::Delete]),
            route("/app", Matching::KeepPrefix, &[Method::Get]),
        ];
        let prefix = Prefix::at("/acme".to_owned());
        let request = Request::to(&routes, method, path.map(|path| path.parse().unwrap()));
        match request.and_then(|request| Ok((request.method, request.deliver(&routes, &prefix)?))) {
            Ok((method, Delivery { path, variables, .. })) => format!("{method} {path} {variables:?}"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_function_gets_what_the_router_would_give_it() {
        assert_eq!(delivered(None, None), "GET / []");
        assert_eq!(delivered(None, Some("/files/a/b?c=d")), "GET /a/b?c=d []");
        assert_eq!(delivered(None, Some("/files/a%20b/meta")), r#"GET / [("id", "a b")]"#);
        assert_eq!(delivered(None, Some("/orders/1")), r#"DELETE / [("id", "1")]"#);
        assert_eq!(delivered(None, Some("/app/x")), "GET /acme/app/x []");
    }

    #[test]
    fn a_request_that_no_caller_could_make_is_refused() {
        assert_eq!(delivered(Some(Method::Get), Some("/orders/1")), "no route of the function matches GET /orders/1");
        assert_eq!(delivered(Some(Method::Get), Some("/filesx")), "no route of the function matches GET /filesx");
        assert!(delivered(Some(Method::Delete), None).ends_with("a path must be given"));
        assert!(delivered(Some(Method::Post), Some("/files/v2/%53pecialize")).ends_with("loader"));
    }
}
