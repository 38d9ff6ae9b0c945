//! Turns changes in the cluster into reconciles.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::{history::History, latest::Latest, queue::Queue, replicas::Replicas, tenant::Tenants};
use crate::cluster::Touched;
use model::platform::Platform;

pub(super) struct CacheWatcher {
    pub platform: Latest<Platform>,
    pub tenants: Arc<Tenants>,
    pub queue: Arc<Queue>,
    pub history: Arc<History>,
    pub replicas: Replicas,
}

impl CacheWatcher {
    pub async fn run(self, mut changes: mpsc::UnboundedReceiver<Touched>) {
        while let Some(touched) = changes.recv().await {
            match touched {
                Touched::Tenant(name) => {
                    self.history.check_backlog(&name);
                    if let Some(tenant) = self.tenants.get(&name) {
                        self.replicas.check(&tenant);
                        self.queue.add(&name);
                    }
                }
                Touched::Namespace(namespace) => {
                    let platform = self.platform.get();
                    let previews_of = namespace.as_str().strip_prefix("fn-").and_then(|it| it.strip_suffix("-preview"));
                    let mut tenants = platform.tenants.values();
                    let owner = tenants.find(|it| {
                        it.namespace == namespace
                            || it.stages.values().any(|stage| stage.namespace == namespace)
                            || previews_of == Some(it.name.as_str())
                    });
                    if let Some(owner) = owner {
                        self.queue.add(&owner.name);
                    }
                }
            }
        }
    }
}
