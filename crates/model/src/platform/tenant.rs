//! One tenant, with its defaults filled in.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use super::{
    Allow, Branch, Domain, Gateway, Ingress, Namesake, Plan, Prefix, RepoUrl, SigningKey, Stage, StageSpec, TenantSpec,
    Tracked, overlap, target::PREVIEW_SEGMENT,
};
use crate::{
    names::{ChannelName, ClusterName, Namespace, ObjectName, PlanName, RepoPath, StageName, TargetId, TenantName},
    text::suggest,
    values::{Host, RoutePath, Windows},
    yaml::{Diagnostic, Document},
};

#[derive(Debug, Clone, PartialEq)]
pub struct Tenant {
    pub name: TenantName,
    pub repo: RepoUrl,
    pub branch: Branch,
    pub path: RepoPath,
    pub plan_name: Option<PlanName>,
    pub plan: Arc<Plan>,
    pub namespace: Namespace,
    /// The admin named the namespace, which is consent to adopt it.
    pub may_adopt: bool,
    pub prefix: Prefix,
    pub domain: Option<Domain>,
    pub allow: Vec<Allow>,
    pub pull_secret: Option<ObjectName>,
    pub signing_keys: Vec<SigningKey>,
    pub statuses: bool,
    pub notify: Vec<ChannelName>,
    pub stages: BTreeMap<StageName, Stage>,
    pub require_stage: Option<StageName>,
    /// In place of its plan's.
    pub windows: Option<Windows>,
    /// Where its production runs.
    pub clusters: Vec<ClusterName>,
    /// Its targets that this installation does not take.
    pub elsewhere: Vec<TargetId>,
    /// The tenants and stages whose names start with this tenant's.
    pub namesakes: Arc<[Namesake]>,
    /// See [`TargetSpec::shared_segments`](super::TargetSpec::shared_segments).
    pub shared_segments: Arc<BTreeSet<String>>,
}

impl Tenant {
    /// With every default.
    pub fn new(name: TenantName, repo: RepoUrl) -> Self {
        Self {
            repo,
            branch: Branch::default(),
            path: RepoPath::default(),
            plan_name: None,
            plan: Arc::default(),
            namespace: name.default_namespace(),
            may_adopt: false,
            prefix: Prefix::at(format!("/{name}")),
            domain: None,
            allow: Vec::new(),
            pull_secret: None,
            signing_keys: Vec::new(),
            statuses: true,
            notify: Vec::new(),
            stages: BTreeMap::new(),
            require_stage: None,
            windows: None,
            clusters: Vec::new(),
            elsewhere: Vec::new(),
            namesakes: Arc::default(),
            shared_segments: Arc::default(),
            name,
        }
    }

    /// What the platform file grants it, for the history.
    pub fn terms(&self) -> serde_json::Value {
        let mut terms = serde_json::json!({
            "repo": self.repo,
            "branch": self.branch,
            "path": self.path,
            "namespace": self.namespace,
            "prefix": self.prefix.to_string(),
            "plan": self.plan_name.as_ref().map_or("default", PlanName::as_str),
            "limits": self.plan,
            "allow": self.allow,
            "signers": self.signing_keys.iter().map(SigningKey::signer).collect::<Vec<_>>(),
        });
        let optional = [
            ("domain", serde_json::json!(self.domain)),
            ("stages", serde_json::json!(Some(&self.stages).filter(|stages| !stages.is_empty()))),
            ("requireStage", serde_json::json!(self.require_stage)),
            ("windows", serde_json::json!(self.windows)),
        ];
        optional.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(key, value)| terms[key] = value);
        terms
    }

    /// For commands that are given a tenant and no platform file. Fails if the name is reserved.
    pub fn alone(name: TenantName) -> Result<Self, String> {
        let tenant = Self::new(name.clone(), RepoUrl::Local(".".into()));
        let overlap = overlap::find(&BTreeMap::from([(name, Arc::new(tenant.clone()))])).pop();
        overlap.map_or(Ok(tenant), |overlap| Err(overlap.message))
    }
}

/// Reads the entries of `tenants`. Each `at` is the dotted path of an entry in the file.
pub(super) struct Resolver<'a> {
    pub plans: &'a BTreeMap<String, Arc<Plan>>,
    /// Relative paths count from here.
    pub folder: &'a Path,
    pub document: &'a Document,
    pub problems: &'a mut Vec<Diagnostic>,
}

impl Resolver<'_> {
    pub fn tenant(&mut self, name: TenantName, spec: TenantSpec) -> Tenant {
        let at = format!("tenants.{name}");
        let defaults = Tenant::new(name, spec.repo.relative_to(self.folder));
        let (prefix, domain) =
            self.address(&at, &defaults.prefix, spec.prefix, spec.host, (spec.ingress, spec.gateway));
        let mut tenant = Tenant {
            branch: spec.branch.unwrap_or_default(),
            path: spec.path.unwrap_or_default(),
            plan: self.plan(&at, spec.plan.as_ref().map_or("default", PlanName::as_str)),
            plan_name: spec.plan,
            may_adopt: spec.namespace.is_some(),
            namespace: spec.namespace.unwrap_or_else(|| defaults.namespace.clone()),
            prefix,
            domain,
            allow: spec.allow,
            pull_secret: spec.pull_secret,
            signing_keys: spec.signing_keys,
            statuses: spec.statuses.unwrap_or(defaults.statuses),
            notify: spec.notify,
            require_stage: spec.require_stage,
            windows: spec.windows,
            clusters: spec.cluster,
            ..defaults
        };
        for (name, written) in spec.stages {
            let stage =
                self.stage(&format!("{at}.stages.{name}"), Stage::new(&tenant, name), written.unwrap_or_default());
            tenant.stages.insert(name, stage);
        }
        self.check_required_stage(&format!("{at}.requireStage"), &tenant);
        tenant
    }

    fn stage(&mut self, at: &str, defaults: Stage, spec: StageSpec) -> Stage {
        if spec.branch.is_some() && spec.tag.is_some() {
            self.refuse(&format!("{at}.tag"), "a stage follows a `branch` or a `tag`, not both", "remove one");
        }
        let (prefix, domain) = self.address(at, &defaults.prefix, spec.prefix, spec.host, (spec.ingress, spec.gateway));
        Stage {
            tracks: spec.tag.map(Tracked::Tag).or(spec.branch.map(Tracked::Branch)).unwrap_or(defaults.tracks),
            clusters: if spec.cluster.is_empty() { defaults.clusters } else { spec.cluster },
            plan: spec.plan.map_or(defaults.plan, |name| self.plan(at, name.as_str())),
            may_adopt: spec.namespace.is_some(),
            namespace: spec.namespace.unwrap_or(defaults.namespace),
            prefix,
            domain,
            allow: spec.allow,
        }
    }

    fn plan(&mut self, at: &str, name: &str) -> Arc<Plan> {
        self.plans.get(name).cloned().unwrap_or_else(|| {
            let hint = suggest(name, self.plans.keys().map(String::as_str));
            self.refuse(&format!("{at}.plan"), format!("unknown plan `{name}`"), hint);
            Arc::default()
        })
    }

    fn address(
        &mut self,
        at: &str,
        default: &Prefix,
        prefix: Option<RoutePath>,
        host: Option<Host>,
        (ingress, gateway): (Option<Ingress>, Option<Gateway>),
    ) -> (Prefix, Option<Domain>) {
        let path = match (prefix, &host) {
            (Some(prefix), _) => prefix.as_str().trim_end_matches('/').to_owned(),
            (None, Some(_)) => String::new(),
            (None, None) => default.path.clone(),
        };
        let domain = Domain::of(host.as_ref(), ingress, gateway).unwrap_or_else(|(key, message)| {
            self.problems.push(self.document.error(&format!("{at}.{key}"), message));
            None
        });
        (Prefix { host, path, has_tls: domain.is_some() }, domain)
    }

    /// An installation knows only what has been live in its own cluster.
    fn check_required_stage(&mut self, at: &str, tenant: &Tenant) {
        let Some(name) = tenant.require_stage else { return };
        let Some(stage) = tenant.stages.get(&name) else {
            let hint = suggest(name.as_str(), tenant.stages.keys().map(StageName::as_str));
            return self.refuse(at, format!("the tenant has no stage `{name}`"), hint);
        };
        if stage.clusters.is_empty() != tenant.clusters.is_empty()
            || tenant.clusters.iter().any(|cluster| !stage.clusters.contains(cluster))
        {
            let message = format!("`{name}` must run in every cluster that production runs in");
            self.refuse(at, message, "add those to the stage's `cluster`, or require its status in a branch rule");
        }
    }

    fn refuse(&mut self, at: &str, message: impl Into<String>, hint: impl Into<String>) {
        self.problems.push(self.document.error(at, message).hint(hint));
    }
}

/// Tells each tenant what it has to know of the others.
pub(super) fn with_neighbours(tenants: Vec<Tenant>) -> BTreeMap<TenantName, Arc<Tenant>> {
    let mut namesakes = BTreeMap::new();
    let mut segments = BTreeSet::from([PREVIEW_SEGMENT.to_owned()]);
    for target in tenants.iter().flat_map(|tenant| tenant.all_targets().map(|id| tenant.target(id))) {
        let hostless = Some(&target.prefix).filter(|prefix| prefix.host.is_none());
        segments.extend(hostless.and_then(|prefix| prefix.path.split('/').nth(1)).map(str::to_owned));
        namesakes.insert(target.queue_name(), Namesake::of(&target));
    }
    let segments = Arc::new(segments);
    let complete = |mut tenant: Tenant| {
        let later = namesakes.range(tenant.name.to_string()..).skip(1);
        let longer = later.take_while(|(other, _)| other.starts_with(tenant.name.as_str()));
        tenant.namesakes = longer.map(|(_, namesake)| namesake.clone()).collect();
        // Otherwise each new tenant would change all the others.
        if tenant.prefix.host.is_some() || tenant.stages.values().any(|stage| stage.prefix.host.is_some()) {
            tenant.shared_segments = segments.clone();
        }
        (tenant.name.clone(), Arc::new(tenant))
    };
    tenants.into_iter().map(complete).collect()
}
