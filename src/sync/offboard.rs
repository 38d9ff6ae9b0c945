//! Deletes everything of a tenant that has left the platform file, in an order that cannot hang.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Engine;
use crate::{
    cluster::{self, collection_path, object_path},
    fission,
    git::Mirror,
};
use model::names::{Namespace, TenantName};
use planner::{
    Detail, Observed,
    capabilities::Tenancy,
    json::items,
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

impl Engine {
    /// What [`Self::offboard`] would delete, in order. A namespace that was adopted is not among it.
    pub fn belongings(&self, tenant: &TenantName) -> Result<Vec<Arc<Observed>>, OffboardError> {
        if self.platform().tenants.contains_key(tenant) {
            return Err(OffboardError::StillListed(tenant.clone()));
        }
        let is_doomed = |live: &&Arc<Observed>| {
            let is_marked =
                |part| live.is_ours || (part == Part::State && live.key.namespace.as_ref() == Some(self.home()));
            live.owner.as_ref().is_some_and(|owner| owner.tenant == *tenant && is_marked(owner.part))
                && live.detail != Detail::Namespace { created_by_us: false }
        };
        let mut objects: Vec<_> = self.writer.cache.read().inventory.all().filter(is_doomed).cloned().collect();
        objects.sort_by(|a, b| (Stage::of(a), &b.key).cmp(&(Stage::of(b), &a.key)));
        let capabilities = self.capabilities();
        let is_served = |name: &Namespace| {
            capabilities.running.as_ref().is_some_and(|it| it.tenancy == Tenancy::Static && it.listed.contains(name))
        };
        let served = namespaces(&objects).find(is_served).filter(|_| !self.platform().fission.manage_namespaces);
        served.map_or(Ok(objects), |name| Err(OffboardError::StillServed(name)))
    }

    /// Can be run again after it was cut off.
    pub async fn offboard(&self, tenant: &TenantName) -> Result<(), OffboardError> {
        let objects = self.belongings(tenant)?;
        for stage in
            [Stage::Triggers, Stage::Functions, Stage::Parts, Stage::Tenancy, Stage::Guardrails, Stage::Records]
        {
            let objects_now: Vec<_> = objects.iter().filter(|live| Stage::of(live) == stage).cloned().collect();
            if stage == Stage::Tenancy && self.platform().fission.manage_namespaces {
                self.withdraw(&objects).await?;
            }
            let delete =
                async |live: Arc<Observed>| self.writer.delete(&live).await.map(|()| self.discard_archives(&live));
            futures::stream::iter(objects_now.clone())
                .map(delete)
                .buffer_unordered(16)
                .boxed()
                .try_collect::<()>()
                .await?;
            if matches!(stage, Stage::Functions | Stage::Tenancy) {
                self.outwait_finalizers(&objects_now).await?;
            }
        }
        Mirror::new(self.state_dir.mirror(tenant.as_str())).discard();
        Ok(())
    }

    /// A component that is told to watch a namespace in which it has no roles crashes.
    async fn withdraw(&self, objects: &[Arc<Observed>]) -> Result<(), fission::Error> {
        let capabilities = self.capabilities();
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

    /// If so, Fission served the namespace before we adopted it, and goes on serving what is left there.
    async fn has_fissions_own_roles(&self, namespace: &Namespace, fission: &Namespace) -> Result<bool, cluster::Error> {
        let not_ours = format!("{}!={}", labels::MANAGED_BY, labels::MANAGER);
        let bindings = self
            .writer
            .api
            .list::<serde_json::Value>(&collection_path(Kind::RoleBinding, Some(namespace)), &not_ours)
            .await?;
        let mut subjects = bindings.iter().flat_map(|binding| items(&binding["subjects"]));
        Ok(subjects.any(|subject| subject["name"] == "fission-executor" && subject["namespace"] == fission.as_str()))
    }

    /// Only a Fission that still serves the namespace releases its finalizers. If it does not, we do.
    async fn outwait_finalizers(&self, deleted: &[Arc<Observed>]) -> Result<(), cluster::Error> {
        let is_left = |live: &&Arc<Observed>| {
            self.writer.cache.read().inventory.get(&live.key).is_some_and(|now| now.uid == live.uid)
        };
        let started = Instant::now();
        while deleted.iter().any(|live| is_left(&live))
            && self.capabilities().running.is_some()
            && started.elapsed() < FINALIZER_DEADLINE
        {
            sleep(Duration::from_millis(100)).await;
        }
        for live in deleted.iter().filter(is_left).collect::<Vec<_>>() {
            let patch = json!({ "metadata": { "uid": live.uid, "finalizers": null } });
            match self.writer.api.merge(&object_path(&live.key), &patch).await {
                Err(error) if error.code() != Some(404) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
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
            (Some(Part::Guardrails), _) => Self::Guardrails,
            (_, Kind::Function) => Self::Functions,
            (_, kind) if kind.is_trigger() => Self::Triggers,
            _ => Self::Parts,
        }
    }
}
