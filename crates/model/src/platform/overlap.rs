//! Keeps tenants' namespaces and routes apart from each other's and from Fission's.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use super::{TargetSpec, Tenant, target::PREVIEW_SEGMENT};
use crate::{names::TenantName, release::PRIVATE_SEGMENT};

pub(super) const RESERVED_SEGMENTS: [&str; 7] =
    [PREVIEW_SEGMENT, PRIVATE_SEGMENT, "auth", "readyz", "router-healthz", "_version", "fission-function"];

type Tenants = BTreeMap<TenantName, Arc<Tenant>>;

pub struct Overlap {
    /// The dotted path of the key to point at.
    pub at: String,
    pub message: String,
    pub hint: &'static str,
}

impl Overlap {
    fn new(target: &TargetSpec, key: &str, message: String, hint: &'static str) -> Self {
        let stage = target.id.stage().map(|name| format!(".stages.{name}")).unwrap_or_default();
        Self { at: format!("tenants.{}{stage}.{key}", target.tenant), message, hint }
    }
}

fn targets(tenants: &Tenants) -> impl Iterator<Item = TargetSpec> {
    tenants.values().flat_map(|tenant| tenant.all_targets().map(|id| tenant.target(id)))
}

/// The targets whose own host is the `shared` one.
pub fn on_shared_host(tenants: &Tenants, shared: Option<&str>) -> Vec<Overlap> {
    let has_it =
        |it: &TargetSpec| it.prefix.host.as_ref().is_some_and(|host| host.as_str().split(':').next() == shared);
    let (message, hint) =
        ("this is the host that all tenants share", "remove `host`, or give the tenant one of its own");
    targets(tenants).filter(has_it).map(|target| Overlap::new(&target, "host", message.to_owned(), hint)).collect()
}

pub fn find(tenants: &Tenants) -> Vec<Overlap> {
    let mut found = Vec::new();
    let mut namespaces = HashMap::new();
    let mut prefixes = HashMap::new();
    let mut names = HashSet::new();
    let mut by_prefix_length: Vec<_> = targets(tenants).collect();
    by_prefix_length.sort_by_key(|target| target.prefix.path.len());
    for target in &by_prefix_length {
        let (name, namespace, path) = (target.queue_name(), target.namespace.as_str(), target.prefix.path.as_str());
        let mut refuse = |key, message, hint| found.push(Overlap::new(target, key, message, hint));
        // The two would share their topics, whatever else they are given.
        if !names.insert(name.clone()) {
            refuse("", format!("`{name}` stands for two tenants or stages"), "rename one of them");
            continue;
        }

        let rename = "rename the tenant, or give it another `namespace`";
        if namespace.starts_with("kube-")
            || namespace.ends_with("-preview")
            || matches!(namespace, "fission" | "fission-gitops")
        {
            refuse("namespace", format!("the namespace `{namespace}` is reserved"), rename);
        } else if let Some(other) = namespaces.insert(namespace, name.clone()) {
            refuse("namespace", format!("`{name}` and `{other}` would share the namespace `{namespace}`"), rename);
        }

        let host = target.prefix.host.as_ref();
        let mut ancestors = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]);
        let reprefix = "give it a `prefix` or `host` of its own";
        if path.contains('{') || (path.is_empty() && host.is_none()) {
            refuse("prefix", format!("the prefix of `{name}` would match other tenants' routes"), reprefix);
        } else if path.split('/').nth(1).is_some_and(|first| RESERVED_SEGMENTS.contains(&first)) {
            refuse("prefix", format!("the prefix `{path}` is reserved"), reprefix);
        } else if let Some(other) = ancestors.find_map(|ancestor| prefixes.get(&(host, ancestor))) {
            refuse("prefix", format!("the routes of `{name}` would lie inside those of `{other}`"), reprefix);
        } else {
            prefixes.insert((host, path), name);
        }
    }
    found
}
