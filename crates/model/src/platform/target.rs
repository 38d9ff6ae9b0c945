//! Where one branch or pull request of a tenant is deployed.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;
use url::Url;

use super::{Allow, Branch, Domain, Namesake, Plan, Stage, Tenant, Tracked};
use crate::{
    manifest::Strategy,
    names::{Namespace, ObjectName, RepoPath, StageName, TargetId, TenantName},
    release::Triggers,
    values::{Host, RoutePath, Windows},
};

/// The first segment of every preview's routes.
pub const PREVIEW_SEGMENT: &str = "pr";

#[derive(Debug, Clone, PartialEq)]
pub struct TargetSpec {
    pub tenant: TenantName,
    pub id: TargetId,
    /// `None` for a preview.
    pub tracks: Option<Tracked>,
    pub namespace: Namespace,
    /// The admin named the namespace, which is consent to adopt it.
    pub may_adopt: bool,
    pub prefix: Prefix,
    pub domain: Option<Domain>,
    pub allow: Vec<Allow>,
    /// The names of all the tenant's stages. `None` where no platform file says.
    pub stages: Option<Vec<StageName>>,
    /// Its new code must have been live in this stage.
    pub require_stage: Option<StageName>,
    pub windows: Option<Windows>,
    /// For a stage, what production may read.
    pub production_queues: Option<Namesake>,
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
    /// Its functions expire when their time has come.
    pub has_expiry: bool,
    /// It ends as a whole, and removing its functions needs no approval.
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
    /// The host is known to be served over HTTPS.
    #[serde(skip)]
    pub has_tls: bool,
}

impl TargetSpec {
    pub fn branch(&self) -> Option<&Branch> {
        if let Some(Tracked::Branch(branch)) = &self.tracks { Some(branch) } else { None }
    }

    /// What `triggers` are shown to be below. The real address of private ones is a secret.
    pub fn shown_prefix(&self, triggers: &Triggers) -> Prefix {
        if triggers.private { Prefix::at("$PRIVATE_URL".to_owned()) } else { self.prefix.clone() }
    }

    /// How a function that has `asked` for this is rolled out here. A preview always shows its latest commit.
    pub fn strategy(&self, asked: Option<&Strategy>) -> Strategy {
        if self.is_temporary {
            return Strategy::Immediate;
        }
        asked.or(self.plan.rollout.as_ref()).cloned().unwrap_or_default()
    }
}

impl Prefix {
    /// One with no host.
    pub fn at(path: String) -> Self {
        Self { host: None, path, has_tls: false }
    }

    pub fn join(&self, route: &RoutePath) -> String {
        match route.as_str() {
            "/" if !self.path.is_empty() => self.path.clone(),
            route => format!("{}{route}", self.path),
        }
    }

    /// Where `route` answers. Without a `router` or a host, only the path is known.
    pub fn url(&self, route: &RoutePath, router: Option<&Url>) -> String {
        let base = match (&self.host, router) {
            (Some(host), _) => format!("{}://{host}", router.filter(|_| !self.has_tls).map_or("https", Url::scheme)),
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
            tracks: Some(Tracked::Branch(self.branch.clone())),
            namespace: self.namespace.clone(),
            may_adopt: self.may_adopt,
            prefix: self.prefix.clone(),
            domain: self.domain.clone(),
            allow: self.allow.clone(),
            stages: Some(self.stages.keys().copied().collect()),
            require_stage: self.require_stage,
            windows: self.windows.clone().or_else(|| self.plan.windows.clone()),
            production_queues: None,
            plan: self.plan.clone(),
            pull_secret: self.pull_secret.clone(),
            namesakes: self.namesakes.clone(),
            shared_segments: self.shared_segments.clone(),
            secrets_folder: self.path.child("secrets"),
            secrets_dir: format!("/secrets/{}", self.namespace),
            configs_dir: format!("/configs/{}", self.namespace),
            has_admin_secrets: true,
            has_background_triggers: true,
            has_expiry: true,
            is_temporary: false,
            builds_at_once: 2,
            starts_at_once: 4,
        };
        let Some(variant) = id.variant() else { return production };
        let other = TargetSpec {
            require_stage: None,
            windows: None,
            secrets_folder: production.secrets_folder.child(variant),
            has_expiry: false,
            builds_at_once: 1,
            ..production
        };
        if let Some(name) = id.stage() {
            let stage = self.stages.get(&name).cloned().unwrap_or_else(|| Stage::new(self, name));
            return TargetSpec {
                tracks: Some(stage.tracks),
                secrets_dir: format!("/secrets/{}", stage.namespace),
                configs_dir: format!("/configs/{}", stage.namespace),
                namespace: stage.namespace,
                may_adopt: stage.may_adopt,
                prefix: stage.prefix,
                domain: stage.domain,
                allow: stage.allow,
                production_queues: Some(Namesake::of(&self.target(TargetId::PRODUCTION))),
                plan: stage.plan,
                starts_at_once: 2,
                ..other
            };
        }
        let preview = id.preview_id().map(|preview| preview.to_string()).unwrap_or_default();
        TargetSpec {
            tracks: None,
            namespace: self.name.preview_namespace(),
            may_adopt: false,
            prefix: Prefix::at(format!("/{PREVIEW_SEGMENT}/{}/{preview}", self.name)),
            domain: None,
            // Code from a pull request has no business with production's databases.
            allow: Vec::new(),
            secrets_dir: "/preview/secrets".to_owned(),
            configs_dir: "/preview/configs".to_owned(),
            has_admin_secrets: false,
            has_background_triggers: false,
            is_temporary: true,
            starts_at_once: 1,
            ..other
        }
    }
}
