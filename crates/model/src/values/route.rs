//! The parts of a route. Fission's router is shared, so none may match outside its tenant's prefix.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checked::checked_text;

checked_text!(
    /// `/` and literal segments, `{name}`, or `{name:pattern}` with a pattern that cannot leave its segment.
    RoutePath,
    "a route",
    is_route,
    "start with `/`, and use only letters, digits, `-._~`, or a whole `{name}` or `{name:[0-9]+}` between slashes",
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

/// The name of the variable that `segment` is, and its pattern if it has one.
fn variable(segment: &str) -> Option<(&str, Option<&str>)> {
    let inner = segment.strip_prefix('{')?.strip_suffix('}')?;
    Some(inner.split_once(':').map_or((inner, None), |(name, pattern)| (name, Some(pattern))))
}

/// Fission splices a pattern into the whole route's expression as it is. So only characters, classes that list no `/`,
/// counts and alternatives are allowed: no group, no `.` and no negation.
fn is_pattern(pattern: &str) -> bool {
    let allowed = regex::regex!(
        r"(?x-u)^(?:
            (?: [\w~-] | \\[dw.-] | \[ -? (?: (?:[a-z]-[a-z] | [A-Z]-[A-Z] | [0-9]-[0-9]) -? | [\w.] | \\[dw.-] )+ ~? -? \] )
            (?: [+*?] | \{ [0-9]{1,2} (?: , [0-9]{0,2} )? \} )?
        )+$"
    );
    pattern.split('|').all(|choice| allowed.is_match(choice)) && whole_match(pattern).is_some()
}

/// `None` for a pattern that is not valid, as with `[z-a]`. Its classes are ASCII's, as they are in the router.
fn whole_match(pattern: &str) -> Option<regex::Regex> {
    regex::Regex::new(&format!("^(?-u:{pattern})$")).ok()
}

fn is_route(text: &str) -> bool {
    let Some(rest) = text.strip_prefix('/') else { return false };
    let mut variables = Vec::new();
    let mut is_segment = |segment| match variable(segment) {
        Some((name, pattern)) if variables.contains(&name) || !pattern.is_none_or(is_pattern) => false,
        Some((name, _)) => {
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
        let fits = |(own, given): (&str, &str)| match variable(own) {
            None => own == given,
            Some((_, None)) => !given.is_empty(),
            Some((_, Some(pattern))) => whole_match(pattern).is_some_and(|it| it.is_match(given)),
        };
        let matches = self.0.split('/').count() == path.split('/').count() && pairs().all(fits);
        matches.then(|| pairs().filter_map(|(own, given)| Some((variable(own)?.0, given))).collect())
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

impl Method {
    pub const ALL: [Self; 7] = [Self::Get, Self::Head, Self::Post, Self::Put, Self::Patch, Self::Delete, Self::Options];
}

impl std::fmt::Display for Method {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_literal_segments_and_names_pass() {
        for good in ["/", "/a", "/a/", "/a.json", "/orders/{id}/items/{item_id}", r"/{id:[0-9a-f]{8}-\d+}/{v:v1|v2}"] {
            assert!(good.parse::<RoutePath>().is_ok(), "{good}");
        }
        for bad in
            ["", "a", "//", "/a//b", "/../b", "/a/.", "/{x:.*}", "/{x:a)|(?:.*}", "/a{x}", "/%2e%2e", "/*", "/{a}/{a}"]
        {
            assert!(bad.parse::<RoutePath>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_accepted_pattern_matches_a_slash(
            pattern in r"(\[|\]|\^|\.|-|0|9|a|~|\\d|\\D|\\W|\\x2f|\+|\*|\||\{2\}|\[\.-0\]|\[--9\]|\[0-9\.-\]){1,4}",
        ) {
            if is_pattern(&pattern) {
                let anywhere = regex::Regex::new(&pattern).unwrap();
                prop_assert!(anywhere.find_iter("/a//0/./").all(|found| !found.as_str().contains('/')));
            }
        }
    }
}
