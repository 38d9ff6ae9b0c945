//! Watches tenants' Secrets one namespace at a time, since the account may not read them across the cluster.
//!
//! Each watch holds a connection, so a namespace is watched only once it has a Secret of ours or is about to get one.

use std::{collections::HashSet, sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::rbac::v1::RoleBinding;
use parking_lot::Mutex;

use super::{Api, Error, Writer, collection_path, watch::Watch};
use crate::supervisor::Supervisor;
use model::names::Namespace;
use planner::render::{Kind, labels};

const LISTS_AT_ONCE: usize = 16;
/// The API server takes a moment to act on a new RoleBinding.
const UNTIL_BOUND: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(25)).with_max_times(80);

#[derive(Clone)]
pub(crate) struct SecretWatches {
    writer: Writer,
    supervisor: Supervisor,
    watched: Arc<Mutex<HashSet<Namespace>>>,
}

/// The chart's RoleBinding that lets the account read Secrets and logs in our own namespace. Each tenant's namespace
/// gets a copy. There is none where the chart is not installed, as when an admin runs `sync`.
pub(crate) async fn tenant_access(api: &Api, home: &Namespace) -> Result<Option<RoleBinding>, Error> {
    let selector = format!("{}=tenant-access", labels::PART);
    Ok(api.list(&collection_path(Kind::RoleBinding, Some(home)), &selector).await?.pop())
}

impl SecretWatches {
    pub fn new(writer: Writer, supervisor: Supervisor) -> Self {
        Self { writer, supervisor, watched: Arc::default() }
    }

    /// Fills the cache with the Secrets of the tenants' namespaces that it has.
    pub async fn start(&self) -> Result<(), Error> {
        let inventory = self.writer.cache.inventory();
        let ours = inventory.all().filter(|it| it.key.kind == Kind::Namespace && it.owner.is_some());
        let names: Vec<Namespace> = ours.filter_map(|it| it.key.name.parse().ok()).collect();
        let start = async |namespace: Namespace| {
            match self.list(&namespace).await {
                Ok(watch) if watch.has_found_any => self.keep(namespace, watch),
                // The planner gives a namespace its RoleBinding before it looks at any Secret there.
                Err(error) if error.code() != Some(403) => return Err(error),
                _ => {}
            }
            Ok(())
        };
        futures::stream::iter(names).map(start).buffer_unordered(LISTS_AT_ONCE).boxed().try_collect().await
    }

    pub fn has(&self, namespace: &Namespace) -> bool {
        self.watched.lock().contains(namespace)
    }

    /// Returns once the namespace's Secrets are in the cache.
    pub async fn add(&self, namespace: &Namespace) -> Result<(), Error> {
        let watch = (|| self.list(namespace)).retry(UNTIL_BOUND).when(|error| error.code() == Some(403)).await?;
        self.keep(namespace.clone(), watch);
        Ok(())
    }

    async fn list(&self, namespace: &Namespace) -> Result<Watch, Error> {
        Watch::new(&self.writer.cache, &self.writer.api, Kind::Secret, Some(namespace.clone())).list().await
    }

    fn keep(&self, namespace: Namespace, watch: Watch) {
        if !self.watched.lock().insert(namespace.clone()) {
            return;
        }
        let (watched, cache) = (self.watched.clone(), self.writer.cache.clone());
        self.supervisor.finite(format!("watch on the secrets of {namespace}"), async move {
            let stale = watch.follow_while_allowed().await;
            // A plan that needs one of them will find it missing, and have the namespace watched again.
            watched.lock().remove(&namespace);
            stale.iter().for_each(|(key, revision)| cache.forget(key, *revision));
        });
    }
}
