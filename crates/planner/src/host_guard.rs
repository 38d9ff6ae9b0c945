//! Keeps other tenants' routes from answering on a target's own host.
//!
//! Fission matches a route with no host on every host, but tries those with one first. So the host gets triggers of its
//! own for the paths of the others. They point at a Function that has no Environment, and so costs no pod.

use std::collections::{BTreeMap, BTreeSet};

use model::{
    platform::Prefix,
    release::{Matching, Route},
    values::{Method, RoutePath},
};

use crate::{
    capabilities::Precedence,
    render::{DesiredObject, Renderer},
};

/// Requests to a host that must reach no function.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub(crate) struct Refusal {
    /// The paths below the first segment, and not that segment alone.
    pub is_below: bool,
    /// The target has routes of its own below this segment. They are longer than it, and so are tried first.
    pub around: Option<String>,
    pub methods: Vec<Method>,
}

/// The guard's objects, around the target's own `routes`.
pub(crate) fn host_guard(routes: &[&Route], renderer: &Renderer) -> Vec<DesiredObject> {
    let target = &renderer.target;
    if target.shared_segments.is_empty() || renderer.precedence != Precedence::ExactFirst {
        return Vec::new();
    }
    renderer.host_guard(&refusals(&target.shared_segments, &target.prefix, routes))
}

/// Groups the `shared` segments by what is refused for them, which is whatever the target's own `routes` leave.
fn refusals<'a>(shared: &'a BTreeSet<String>, prefix: &Prefix, routes: &[&Route]) -> BTreeMap<Refusal, Vec<&'a str>> {
    let mut by_segment = BTreeMap::<_, Vec<_>>::new();
    for route in routes {
        let Ok(path) = prefix.join(&route.path).parse::<RoutePath>() else { continue };
        let first = path.as_str().split('/').nth(1).filter(|first| !first.starts_with('{')).map(str::to_owned);
        by_segment.entry(first).or_default().push((path, *route));
    }
    let mut refusals = BTreeMap::<_, Vec<_>>::new();
    for segment in shared {
        let own = || [None, Some(segment.clone())].into_iter().filter_map(|it| by_segment.get(&it)).flatten();
        let prefixes = || own().filter(|(_, route)| route.matching != Matching::Exact);
        let alone = format!("/{segment}");
        let answering = own().filter(|(path, _)| path.captures(&alone).is_some());
        let covering = prefixes().filter(|(path, _)| path.as_str().trim_end_matches('/') == alone);
        let around = prefixes().next().map(|_| segment.clone());
        let both = [
            Refusal { is_below: false, around: None, methods: unused_methods(answering) },
            Refusal { is_below: true, around, methods: unused_methods(covering) },
        ];
        for refusal in both.into_iter().filter(|refusal| !refusal.methods.is_empty()) {
            refusals.entry(refusal).or_default().push(segment.as_str());
        }
    }
    refusals
}

fn unused_methods<'a>(routes: impl Iterator<Item = &'a (RoutePath, &'a Route)>) -> Vec<Method> {
    let mut unused = Method::ALL.to_vec();
    for (_, route) in routes {
        // The router answers a preflight request itself.
        unused.retain(|it| !route.methods.contains(it) && (*it != Method::Options || route.cors.is_none()));
    }
    unused
}
