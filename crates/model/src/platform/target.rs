//! Where one branch or pull request of a tenant is deployed.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;
use url::Url;

use super::{Branch, Namesake, Plan, Tenant};
use crate::{
    manifest::Strategy,
    names::{Namespace, ObjectName, RepoPath, TargetId, TenantName},
    values::{Host, RoutePath},
};

/// The first segment of every preview's routes.
pub const PREVIEW_SEGMENT: &str = "pr";

#[derive(Debug, Clone, PartialEq)]
pub struct TargetSpec {
    pub tenant: TenantName,
    pub id: TargetId,
    /// `None` for a preview.
    pub branch: Option<Branch>,
    pub namespace: Namespace,
    pub prefix: Prefix,
    pub plan: Arc<Plan>,
    pub pull_secret: Option<ObjectName>,
    pub namesakes: Arc<[Namesake]>,
    /// For a target with a host, the first segment of each prefix that has none, and so would answer on that host too.
    pub shared_segments: Arc<BTreeSet<String>>,
    /// The folder of the repo that has its encrypted secrets.
    pub secrets_folder: RepoPath,
    /// Where its functions find their secrets.
    pub secrets_dir: String,
    /// Where its functions find their configs.
    pub configs_dir: String,
    /// A secret that has no file in the repo is one that an admin made in the namespace.
    pub has_admin_secrets: bool,
    /// Its schedules and queues run.
    pub has_background_triggers: bool,
    /// It ends as a whole. Its functions do not expire, and removing them needs no approval.
    pub is_temporary: bool,
    /// Its share of Fission's five build workers. Targets in one namespace have one share between them.
    pub builds_at_once: usize,
    /// Its share of the ten workers with which Fission starts functions.
    pub starts_at_once: usize,
}

/// The part of the shared router that is a target's own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Prefix {
    pub host: Option<Host>,
    /// With no final slash; empty only beside a host.
    pub path: String,
}

impl TargetSpec {
    /// How a function that has `asked` for this is rolled out here. A preview always shows its latest commit.
    pub fn strategy(&self, asked: Option<&Strategy>) -> Strategy {
        if self.is_temporary {
            return Strategy::Immediate;
        }
        asked.or(self.plan.rollout.as_ref()).cloned().unwrap_or_default()
    }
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
    /// This is the one place that knows how one kind of target differs from another.
    pub fn target(&self, id: TargetId) -> TargetSpec {
        let production = TargetSpec {
            tenant: self.name.clone(),
            id,
            branch: Some(self.branch.clone()),
            namespace: self.namespace.clone(),
            prefix: self.prefix.clone(),
            plan: self.plan.clone(),
            pull_secret: self.pull_secret.clone(),
            namesakes: self.namesakes.clone(),
            shared_segments: self.shared_segments.clone(),
            secrets_folder: self.path.child("secrets"),
            secrets_dir: format!("/secrets/{}", self.namespace),
            configs_dir: format!("/configs/{}", self.namespace),
            has_admin_secrets: true,
            has_background_triggers: true,
            is_temporary: false,
            builds_at_once: 2,
            starts_at_once: 4,
        };
        let Some(preview) = id.preview_id() else { return production };
        TargetSpec {
            branch: None,
            namespace: self.name.preview_namespace(),
            prefix: Prefix { host: None, path: format!("/{PREVIEW_SEGMENT}/{}/{preview}", self.name) },
            shared_segments: Arc::default(),
            secrets_folder: production.secrets_folder.child("preview"),
            secrets_dir: "/preview/secrets".to_owned(),
            configs_dir: "/preview/configs".to_owned(),
            has_admin_secrets: false,
            has_background_triggers: false,
            is_temporary: true,
            builds_at_once: 1,
            starts_at_once: 1,
            ..production
        }
    }
}
