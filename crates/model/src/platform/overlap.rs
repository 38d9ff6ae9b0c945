//! Keeps tenants' namespaces and routes apart from each other's and from Fission's.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{Tenant, target::PREVIEW_SEGMENT};
use crate::names::TenantName;

const RESERVED_SEGMENTS: [&str; 6] =
    [PREVIEW_SEGMENT, "auth", "readyz", "router-healthz", "_version", "fission-function"];

pub struct Overlap {
    pub tenant: TenantName,
    /// The tenant's key to point at.
    pub key: &'static str,
    pub message: String,
    pub hint: &'static str,
}

pub fn find(tenants: &BTreeMap<TenantName, Arc<Tenant>>) -> Vec<Overlap> {
    let mut found = Vec::new();
    let mut namespaces = HashMap::new();
    let mut prefixes = HashMap::new();
    let mut by_prefix_length: Vec<_> = tenants.values().collect();
    by_prefix_length.sort_by_key(|tenant| tenant.prefix.path.len());
    for tenant in by_prefix_length {
        let (name, namespace, path) = (&tenant.name, tenant.namespace.as_str(), tenant.prefix.path.as_str());
        let mut refuse = |key, message, hint| found.push(Overlap { tenant: name.clone(), key, message, hint });

        let rename = "rename the tenant, or give it another `namespace`";
        if namespace.starts_with("kube-")
            || namespace.ends_with("-preview")
            || matches!(namespace, "fission" | "fission-gitops")
        {
            refuse("namespace", format!("the namespace `{namespace}` is reserved"), rename);
        } else if let Some(other) = namespaces.insert(namespace, name) {
            refuse("namespace", format!("`{name}` and `{other}` would share the namespace `{namespace}`"), rename);
        }

        let host = tenant.prefix.host.as_ref();
        let mut ancestors = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]);
        let reprefix = "give the tenant a `prefix` or `host` of its own";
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
