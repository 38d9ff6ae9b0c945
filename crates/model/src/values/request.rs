//! The parts of a request that we send to a function for a tenant. It is signed with Fission's own key, so none of
//! them may steer it to another function.

use percent_encoding::percent_decode_str;

use super::RoutePath;
use crate::checked::checked_text;

checked_text!(
    /// A path below the tenant's prefix, with any query.
    RequestPath,
    "a path to call",
    is_request_path,
    "start with `/`, leave out `.`, `..` and `#`, and write a space as %20",
    { "type": "string", "pattern": "^/", "examples": ["/orders/1?full=yes"] }
);

checked_text!(
    HeaderName,
    "a header that can be set",
    |text| {
        let name = text.to_ascii_lowercase();
        (1..=100).contains(&name.len())
            && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
            && !name.replace('_', "-").starts_with("x-fission-")
            && !["host", "connection", "content-length", "expect", "transfer-encoding", "upgrade"].contains(&&*name)
    },
    "use letters, digits and `-`, and none of Fission's own headers or those of the connection",
    { "type": "string", "pattern": "^[-_A-Za-z0-9]+$" }
);

checked_text!(
    HeaderValue,
    "a header's value",
    |text| !text.contains(char::is_control),
    "keep it on one line",
    { "type": ["string", "number", "boolean"] }
);

fn is_request_path(text: &str) -> bool {
    let path = text.split('?').next().unwrap_or_default();
    let Ok(decoded) = percent_decode_str(path).decode_utf8() else { return false };
    text.len() <= 2048
        && text.starts_with('/')
        && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._~%!$&'()*+,;=:@/?".contains(&c))
        && !decoded.contains(char::is_control)
        && !decoded.contains("//")
        && decoded.split(['/', '\\']).all(|segment| !matches!(segment, "." | ".."))
}

impl RequestPath {
    pub fn root() -> Self {
        Self("/".to_owned().into())
    }

    /// `None` for a route with variables, which stands for many paths.
    pub fn of(route: &RoutePath) -> Option<Self> {
        route.as_str().parse().ok()
    }

    /// The path, and the query with its `?`.
    pub fn split(&self) -> (&str, &str) {
        self.0.split_at(self.0.find('?').unwrap_or(self.0.len()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn fissions_own_headers_cannot_be_set() {
        assert!("Content-Type".parse::<HeaderName>().is_ok());
        for name in ["X-Fission-Auth-Namespace", "x_fission_params_id", "Host", "a b", "a:b", ""] {
            assert!(name.parse::<HeaderName>().is_err(), "{name}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_accepted_path_stays_below_its_function(text in r"/(a|/|\.|%2e|%2E|%2f|%5c|\?|#){0,8}") {
            if let Ok(path) = text.parse::<RequestPath>() {
                let decoded = percent_decode_str(path.split().0).decode_utf8().unwrap().replace('?', "_");
                let resolved = url::Url::parse(&format!("http://router/own{decoded}")).unwrap();
                prop_assert!(resolved.path().starts_with("/own/"), "{resolved}");
            }
        }
    }
}
