//! Deletes a tenant or a stage that the platform file no longer gives this cluster, in an order that cannot hang.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::{api::rbac::v1::RoleBinding, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use tokio::time::{Instant, sleep};

use super::{execute::ArchiveCleaner, latest::Latest, state_dir::StateDir};
use crate::{
    cluster::{self, Outbox, RecordStore, Writer, collection_path, object_path},
    fission,
    git::Mirror,
};
use model::{
    names::{FunctionName, Namespace, TargetId, TenantName},
    platform::{Platform, Tenant},
};
use planner::{
    Detail, Observed,
    capabilities::{Capabilities, Tenancy},
    render::{
        Kind,
        labels::{self, Part},
    },
};

/// How long Fission gets to release its finalizers.
const FINALIZER_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum OffboardError {
    #[error("`{0}` is still in the platform file, and would be set up again; remove it there first")]
    StillListed(TenantName),
    #[error(
        "Fission still serves `{0}`, and would crash without it; `manageNamespaces` is off, so remove it there first"
    )]
    StillServed(Namespace),
    #[error(transparent)]
    Write(#[from] cluster::Error),
    #[error(transparent)]
    Fission(#[from] fission::Error),
}

pub struct Offboarder {
    pub(super) writer: Writer,
    pub(super) platform: Latest<Platform>,
    pub(super) capabilities: Latest<Capabilities>,
    pub(super) archives: ArchiveCleaner,
    pub(super) state_dir: Arc<StateDir>,
}

impl Offboarder {
    /// What [`Self::offboard`] would delete, in order. A namespace that was adopted is not among it.
    pub fn belongings(&self, tenant: &TenantName) -> Result<Vec<Arc<Observed>>, OffboardError> {
        let listed = self.platform.get().tenants.get(tenant).cloned();
        let is_doomed = |live: &&Arc<Observed>| {
            let is_marked = |part| {
                live.is_ours
                    || (part == Part::State && live.key.namespace.as_ref() == Some(&self.writer.cache.installation))
            };
            live.owner.as_ref().is_some_and(|owner| owner.tenant == *tenant && is_marked(owner.part))
                // Waiting events stay until the database has them.
                && !(live.key.namespace.as_ref() == Some(&self.writer.cache.installation) && Outbox::is_batch(live))
                && live.detail != Detail::Namespace { created_by_us: false }
        };
        let mut objects: Vec<_> = self.writer.cache.read().inventory.all().filter(is_doomed).cloned().collect();
        if let Some(listed) = listed {
            keep_left_behind(&mut objects, &listed);
            if objects.is_empty() {
                return Err(OffboardError::StillListed(tenant.clone()));
            }
        }
        objects.sort_by(|a, b| (Stage::of(a), &b.key).cmp(&(Stage::of(b), &a.key)));
        let capabilities = self.capabilities.get();
        let is_served = |name: &Namespace| {
            capabilities.running.as_ref().is_some_and(|it| it.tenancy == Tenancy::Static && it.listed.contains(name))
        };
        let served = namespaces(&objects).find(is_served).filter(|_| !self.platform.get().fission.manage_namespaces);
        served.map_or(Ok(objects), |name| Err(OffboardError::StillServed(name)))
    }

    /// For a tenant that stays, the functions that [`Self::offboard`] would remove.
    pub fn departing(&self, tenant: &TenantName) -> Result<BTreeSet<(TargetId, FunctionName)>, OffboardError> {
        Ok(self.belongings(tenant)?.iter().filter_map(|live| target_of(live).zip(live.function.clone())).collect())
    }

    /// Deletes the tenant's objects. If it is interrupted, running it again carries on.
    pub async fn offboard(&self, tenant: &TenantName) -> Result<(), OffboardError> {
        let objects = self.belongings(tenant)?;
        for stage in
            [Stage::Triggers, Stage::Functions, Stage::Parts, Stage::Tenancy, Stage::Guardrails, Stage::Records]
        {
            let objects_now: Vec<_> = objects.iter().filter(|live| Stage::of(live) == stage).cloned().collect();
            if stage == Stage::Tenancy && self.platform.get().fission.manage_namespaces {
                self.withdraw(&objects).await?;
            }
            let delete =
                async |live: Arc<Observed>| self.writer.delete(&live).await.map(|()| self.archives.discard(&live));
            futures::stream::iter(objects_now.clone())
                .map(delete)
                .buffer_unordered(16)
                .boxed()
                .try_collect::<()>()
                .await?;
            if matches!(stage, Stage::Functions | Stage::Tenancy) {
                self.await_finalizers(&objects_now).await?;
            }
        }
        if !self.platform.get().tenants.contains_key(tenant) {
            self.state_dir.dependencies().discard(tenant);
            Mirror::new(self.state_dir.mirror(tenant.as_str())).discard();
        }
        Ok(())
    }

    /// Takes the tenant off Fission's static list first, as a component crashes on a namespace where it has no roles.
    async fn withdraw(&self, objects: &[Arc<Observed>]) -> Result<(), fission::Error> {
        let capabilities = self.capabilities.get();
        let Some(fission) = capabilities.running.as_ref().filter(|fission| fission.tenancy == Tenancy::Static) else {
            return Ok(());
        };
        // Whether or not it counts as listed: a change that was cut off leaves it on some components' lists only.
        let mut listed: Vec<_> = namespaces(objects).collect();
        let granted = objects.iter().filter(|live| live.key.kind == Kind::Role && live.key.name.starts_with("gitops-"));
        for name in granted.filter_map(|live| live.key.namespace.as_ref()).collect::<BTreeSet<_>>() {
            if !listed.contains(name) && !self.has_fissions_own_roles(name, &capabilities.namespace).await? {
                listed.push(name.clone());
            }
        }
        listed.retain(|name| *name != fission.default_namespace);
        if !listed.is_empty() {
            fission::withdraw(&self.writer.api, &capabilities.namespace, &listed).await?;
        }
        Ok(())
    }

    /// Whether Fission served the namespace before we adopted it. It then goes on serving what is left there.
    async fn has_fissions_own_roles(&self, namespace: &Namespace, fission: &Namespace) -> Result<bool, cluster::Error> {
        let not_ours = format!("{}!={}", labels::MANAGED_BY, labels::MANAGER);
        let bindings = self
            .writer
            .api
            .list::<RoleBinding>(&collection_path(Kind::RoleBinding, Some(namespace)), &not_ours)
            .await?;
        let mut subjects = bindings.iter().flat_map(|binding| binding.subjects.iter().flatten());
        Ok(subjects.any(|subject| {
            subject.name == "fission-executor" && subject.namespace.as_deref() == Some(fission.as_str())
        }))
    }

    /// Waits for Fission to release its finalizers, and removes those that it leaves.
    async fn await_finalizers(&self, deleted: &[Arc<Observed>]) -> Result<(), cluster::Error> {
        let is_left = |live: &&Arc<Observed>| {
            self.writer.cache.read().inventory.get(&live.key).is_some_and(|now| now.uid == live.uid)
        };
        let started = Instant::now();
        while deleted.iter().any(|live| is_left(&live))
            && self.capabilities.get().running.is_some()
            && started.elapsed() < FINALIZER_DEADLINE
        {
            sleep(Duration::from_millis(100)).await;
        }
        for live in deleted.iter().filter(is_left).collect::<Vec<_>>() {
            let metadata =
                ObjectMeta { uid: Some(live.uid.to_string()), finalizers: Some(Vec::new()), ..Default::default() };
            let patch = BTreeMap::from([("metadata", metadata)]);
            match self.writer.api.merge(&object_path(&live.key), &patch).await {
                Err(error) if error.code() != Some(404) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

/// The target that an object, or a ConfigMap of records, belongs to.
fn target_of(live: &Observed) -> Option<TargetId> {
    match live.owner.as_ref()?.part {
        Part::Target(id) => Some(id),
        Part::State => RecordStore::target_of(live),
        Part::Guardrails => None,
    }
}

/// Of a `tenant` that stays, keeps the objects of the targets that have left, and the guardrails that only they used.
fn keep_left_behind(objects: &mut Vec<Arc<Observed>>, tenant: &Tenant) {
    let stays = |id: TargetId| id.preview_id().is_some() || tenant.targets().any(|it| it == id);
    let mut in_use: BTreeSet<_> = tenant.targets().map(|id| tenant.target(id).namespace).collect();
    in_use.insert(tenant.name.preview_namespace());
    // A target that has been given another namespace goes on serving from the old one until it has moved.
    let staying = objects.iter().filter(|live| target_of(live).is_some_and(stays));
    in_use.extend(staying.filter_map(|live| live.key.namespace.clone()));
    objects.retain(|live| match live.owner.as_ref().map(|owner| owner.part) {
        Some(Part::Guardrails) => {
            live.key.namespace.clone().or_else(|| live.key.name.parse().ok()).is_some_and(|it| !in_use.contains(&it))
        }
        _ => target_of(live).is_some_and(|id| !stays(id)),
    });
}

fn namespaces(objects: &[Arc<Observed>]) -> impl Iterator<Item = Namespace> {
    objects.iter().filter(|live| live.key.kind == Kind::Namespace).filter_map(|live| live.key.name.parse().ok())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Triggers,
    Functions,
    Parts,
    Tenancy,
    Guardrails,
    Records,
}

impl Stage {
    fn of(live: &Observed) -> Self {
        match (live.owner.as_ref().map(|owner| owner.part), live.key.kind) {
            (Some(Part::State), _) => Self::Records,
            (_, Kind::FissionTenant) => Self::Tenancy,
            // The right to delete a Secret goes with the other guardrails.
            (_, Kind::Secret) => Self::Parts,
            (Some(Part::Guardrails), _) => Self::Guardrails,
            (_, Kind::Function) => Self::Functions,
            (_, kind) if kind.is_trigger() => Self::Triggers,
            _ => Self::Parts,
        }
    }
}
