//! A tenant's stages, and which of its targets one cluster takes.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Allow, Branch, Domain, Gateway, Ingress, Plan, Platform, Prefix, Tenant};
use crate::{
    names::{ClusterName, Namespace, PlanName, StageName, TargetId, TenantName},
    values::{Host, RoutePath, TagPattern},
    yaml::TextOr,
};

/// A copy of the tenant's functions that follows another branch, or a tag.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct StageSpec {
    /// Default: the stage's name.
    pub branch: Option<Branch>,
    /// In place of `branch`: the highest version among the tags that match.
    pub tag: Option<TagPattern>,
    /// One cluster, or a list. Default: the tenant's.
    #[schemars(with = "Option<TextOr<Vec<ClusterName>>>")]
    pub cluster: Vec<ClusterName>,
    /// Default: the tenant's. The stage has all of it to itself.
    pub plan: Option<PlanName>,
    /// Default: `fn-<tenant>-<stage>`. Naming a namespace that exists is consent to adopt it.
    pub namespace: Option<Namespace>,
    /// Default: `/<tenant>-<stage>`, or none with `host`.
    pub prefix: Option<RoutePath>,
    pub host: Option<Host>,
    pub ingress: Option<Ingress>,
    pub gateway: Option<Gateway>,
    /// Namespaces and addresses that functions may reach. Production's are never among them by default.
    pub allow: Vec<Allow>,
}

/// What production or a stage deploys.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tracked {
    Branch(Branch),
    Tag(TagPattern),
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Stage {
    #[serde(flatten)]
    pub tracks: Tracked,
    #[serde(skip)]
    pub clusters: Vec<ClusterName>,
    #[serde(rename = "limits")]
    pub plan: Arc<Plan>,
    pub namespace: Namespace,
    #[serde(skip)]
    pub may_adopt: bool,
    pub prefix: Prefix,
    pub domain: Option<Domain>,
    pub allow: Vec<Allow>,
}

impl Stage {
    /// With every default.
    pub fn new(tenant: &Tenant, name: StageName) -> Self {
        Self {
            // Git refuses no name that a stage can have.
            tracks: Tracked::Branch(name.as_str().parse().unwrap_or_default()),
            clusters: tenant.clusters.clone(),
            plan: tenant.plan.clone(),
            namespace: tenant.name.stage_namespace(name),
            may_adopt: false,
            prefix: Prefix::at(format!("/{}-{name}", tenant.name)),
            domain: None,
            allow: Vec::new(),
        }
    }
}

impl Tenant {
    /// Production and every stage, wherever they run.
    pub fn all_targets(&self) -> impl Iterator<Item = TargetId> {
        [TargetId::PRODUCTION].into_iter().chain(self.stages.keys().copied().map(TargetId::from))
    }

    /// Production and the stages, as far as this cluster takes them.
    pub fn targets(&self) -> impl Iterator<Item = TargetId> {
        self.all_targets().filter(|id| !self.elsewhere.contains(id))
    }

    /// The target that stands for the tenant here: production, or the first stage if production is on another cluster.
    pub fn main_target(&self) -> TargetId {
        self.targets().next().unwrap_or(TargetId::PRODUCTION)
    }

    /// What production or a stage follows.
    pub fn tracked_by(&self, id: TargetId) -> Tracked {
        let stage = id.stage().and_then(|name| self.stages.get(&name));
        stage.map_or_else(|| Tracked::Branch(self.branch.clone()), |stage| stage.tracks.clone())
    }

    pub(super) fn clusters_of(&self, id: TargetId) -> &[ClusterName] {
        id.stage().and_then(|name| self.stages.get(&name)).map_or(&self.clusters, |stage| &stage.clusters)
    }
}

impl Platform {
    /// Whether `id` is the tenant's [main target](Tenant::main_target).
    pub fn is_main(&self, tenant: &TenantName, id: TargetId) -> bool {
        self.tenants.get(tenant).map_or(TargetId::PRODUCTION, |tenant| tenant.main_target()) == id
    }

    /// The part that an installation takes: the targets that name its `cluster`, or with none those that name none.
    pub fn on_cluster(mut self, cluster: Option<ClusterName>) -> Self {
        let is_taken = |named: &[ClusterName]| cluster.as_ref().map_or(named.is_empty(), |it| named.contains(it));
        self.tenants.retain(|_, tenant| {
            let elsewhere: Vec<_> = tenant.all_targets().filter(|id| !is_taken(tenant.clusters_of(*id))).collect();
            if elsewhere != tenant.elsewhere {
                Arc::make_mut(tenant).elsewhere = elsewhere;
            }
            tenant.targets().next().is_some()
        });
        Self { cluster, ..self }
    }
}
