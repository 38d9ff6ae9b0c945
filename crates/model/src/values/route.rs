//! The parts of a route. Fission's router is shared, so none may match outside its tenant's prefix.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checked::checked_text;

checked_text!(
    /// `/` and literal segments or `{name}`: no patterns, escapes or dot segments.
    RoutePath,
    "a route",
    is_route,
    "start with `/`, and use only letters, digits, `-._~` or a whole `{name}` between slashes",
    { "type": "string", "pattern": "^/", "examples": ["/orders/{id}"] }
);

checked_text!(
    Host,
    "a host name",
    |text| {
        let (name, port) = text.split_once(':').unwrap_or((text, "80"));
        port.parse::<u16>().is_ok() && name.split('.').all(|label| label.parse::<crate::names::ObjectName>().is_ok())
    },
    "use lower case and no scheme, as in fn.example.com",
    { "type": "string" }
);

fn variable(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

fn is_route(text: &str) -> bool {
    let Some(rest) = text.strip_prefix('/') else { return false };
    let mut variables = Vec::new();
    let mut is_segment = |segment| match variable(segment) {
        Some(name) if variables.contains(&name) => false,
        Some(name) => {
            variables.push(name);
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
        }
        None => {
            segment.bytes().any(|c| c != b'.')
                && segment.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._~".contains(&c))
        }
    };
    text.len() <= 256 && rest.split_terminator('/').all(&mut is_segment)
}

impl RoutePath {
    pub fn has_variables(&self) -> bool {
        self.0.contains('{')
    }

    /// The path without the names of its variables: two paths of one shape match the same requests.
    pub fn shape(&self) -> String {
        Self::shape_of(&self.0)
    }

    /// Like [`Self::shape`], for any path that Fission takes, such as that of a trigger made by hand.
    pub fn shape_of(path: &str) -> String {
        path.split('/')
            .map(|segment| if segment.starts_with('{') { "{}" } else { segment })
            .collect::<Vec<_>>()
            .join("/")
    }

    /// The name and value of each variable, if `path` matches this route exactly.
    pub fn captures<'a>(&'a self, path: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
        let pairs = || self.0.split('/').zip(path.split('/'));
        let fits = |(own, given): (&str, &str)| own == given || (variable(own).is_some() && !given.is_empty());
        let matches = self.0.split('/').count() == path.split('/').count() && pairs().all(fits);
        matches.then(|| pairs().filter_map(|(own, given)| Some((variable(own)?, given))).collect())
    }

    /// A function's default route, `/<name>`.
    pub fn of_function(name: &crate::names::FunctionName) -> Self {
        Self(format!("/{name}").into())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    Get,
    Head,
    Post,
    Put,
    Patch,
    Delete,
    Options,
}

impl std::fmt::Display for Method {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_literal_segments_and_names_pass() {
        for good in ["/", "/a", "/a/", "/a.json", "/orders/{id}/items/{item_id}"] {
            assert!(good.parse::<RoutePath>().is_ok(), "{good}");
        }
        for bad in
            ["", "a", "//", "/a//b", "/../b", "/a/.", "/{x:.*}", "/{x:a)|(?:.*}", "/a{x}", "/%2e%2e", "/*", "/{a}/{a}"]
        {
            assert!(bad.parse::<RoutePath>().is_err(), "{bad}");
        }
    }
}
