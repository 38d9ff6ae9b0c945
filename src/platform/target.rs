//! Where one branch or pull request of a tenant is deployed.

use std::sync::Arc;

use serde::Serialize;
use url::Url;

use super::{Namesake, Plan, Tenant};
use crate::{
    names::{Namespace, ObjectName, Slot, TenantName},
    values::{Host, RoutePath},
};

/// The first segment of every preview's routes.
pub const PREVIEW_SEGMENT: &str = "pr";

#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub tenant: TenantName,
    pub slot: Slot,
    pub namespace: Namespace,
    pub prefix: Prefix,
    pub plan: Arc<Plan>,
    pub pull_secret: Option<ObjectName>,
    pub namesakes: Arc<[Namesake]>,
}

/// The part of the shared router that is a target's own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Prefix {
    pub host: Option<Host>,
    /// With no final slash; empty only beside a host.
    pub path: String,
}

impl Prefix {
    pub fn join(&self, route: &RoutePath) -> String {
        match route.as_str() {
            "/" if !self.path.is_empty() => self.path.clone(),
            route => format!("{}{route}", self.path),
        }
    }

    /// Where `route` answers. Without a `router` or a host, only the path is known.
    pub fn url(&self, route: &RoutePath, router: Option<&Url>) -> String {
        let base = match (&self.host, router) {
            (Some(host), _) => format!("{}://{host}", router.map_or("https", Url::scheme)),
            (None, Some(router)) => router.as_str().trim_end_matches('/').to_owned(),
            (None, None) => String::new(),
        };
        base + &self.join(route)
    }
}

impl std::fmt::Display for Prefix {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.host.as_ref().map_or("", Host::as_str), self.path)
    }
}

impl Tenant {
    pub fn target(&self, slot: Slot) -> Target {
        let (namespace, prefix) = match slot {
            Slot::Main => (self.namespace.clone(), self.prefix.clone()),
            Slot::Preview(number) => {
                let path = format!("/{PREVIEW_SEGMENT}/{}/{number}", self.name);
                (self.name.preview_namespace(), Prefix { host: None, path })
            }
        };
        let (tenant, plan, pull_secret) = (self.name.clone(), self.plan.clone(), self.pull_secret.clone());
        Target { tenant, slot, namespace, prefix, plan, pull_secret, namesakes: self.namesakes.clone() }
    }
}
