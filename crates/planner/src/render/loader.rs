//! Keeps callers away from a runtime's loader.
//!
//! Every runtime loads its function when it gets a POST to `/specialize` or `/v2/specialize`, on the port that also
//! takes calls, and most will load a second time. A prefix route passes the rest of its path on, so a caller could
//! choose what the pod runs.

use model::{
    platform::Prefix,
    release::{Matching, Revision, Route},
    values::Method,
};

const PATHS: [&str; 2] = ["/specialize", "/v2/specialize"];

/// The `part` label of a trigger that guards a prefix route.
pub const GUARD: &str = "loader-guard";

/// Whether a caller of `route` could reach the loader if nothing were done. A container has no loader.
pub fn is_exposed(revision: &Revision, route: &Route) -> bool {
    revision.package().is_some() && route.matching != Matching::Exact && route.methods.contains(&Method::Post)
}

/// Whether the loader's own path is below the route, so that keeping the prefix does not help.
pub fn is_below(prefix: &Prefix, route: &Route) -> bool {
    let start = prefix.join(&route.path);
    PATHS.iter().any(|path| path.starts_with(start.trim_end_matches('/')))
}

/// A route pattern for whatever a web framework might take for one of the loader's paths, after the prefix.
///
/// Frameworks differ in what they forgive: letter case, extra slashes, dot segments and `;` parameters. The router
/// may also be set to match a path before its escapes are decoded.
pub(super) fn pattern() -> String {
    let spelled = |word: &str| -> String {
        word.chars().map(|c| format!("(?:{c}|%{:x}|%{:x})", c as u8, c.to_ascii_uppercase() as u8)).collect()
    };
    let (dot, revision, loader) = ("(?:[.]|%2e)", spelled("v2"), spelled("specialize"));
    let filler = "(?:[^a-z0-9]|%[0-9a-f][0-9a-f]|;[^/]*)";
    format!("{{path:(?is:(?:.*{dot}{dot}.*|{filler}*(?:{revision}{filler}+)?){loader}(?:[^a-z0-9_-].*)?)}}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pattern_takes_every_spelling_of_the_loaders_paths_and_leaves_the_rest() {
        let pattern = pattern();
        let expression = pattern.strip_prefix("{path:").unwrap().strip_suffix('}').unwrap();
        let expression = regex::Regex::new(&format!("^{expression}$")).unwrap();
        for path in [
            "specialize",
            "v2/specialize",
            "//v2//specialize/",
            "V2/Specialize",
            "v2%2F%73pecializ%45",
            "./v2;a=b/specialize;c",
            "a/b/../../specialize",
            "a/%2e%2e/v2/specialize",
            "specialize\n",
        ] {
            assert!(expression.is_match(path), "{path}");
        }
        for path in ["", "a/b", "v2/orders", "specialized", "specialize-tools", "docs/specialize", "v3/specialize"] {
            assert!(!expression.is_match(path), "{path}");
        }
    }
}
