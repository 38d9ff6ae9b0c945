//! Keeps track of which Fission runs in the cluster, and what it can do.

use std::{sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use futures::StreamExt;
use tokio::sync::OnceCell;

use super::{latest::Latest, queue::Queue, tenant::Tenants};
use crate::{cluster::Writer, fission, supervisor::Supervisor};
use model::{platform::Platform, text::causes};
use planner::{
    capabilities::{Capabilities, Tenancy},
    render::Kind,
};

const RETRIES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_secs(2)).without_max_times();

pub(super) struct FissionWatcher {
    pub supervisor: Supervisor,
    pub writer: Writer,
    pub platform: Latest<Platform>,
    pub capabilities: Latest<Capabilities>,
    pub tenants: Arc<Tenants>,
    pub queue: Arc<Queue>,
}

/// Whether this Fission learns of its namespaces from FissionTenant objects.
pub(super) fn uses_fission_tenants(capabilities: &Capabilities) -> bool {
    capabilities.running.as_ref().is_some_and(|fission| fission.tenancy != Tenancy::Static)
}

impl FissionWatcher {
    pub async fn run(self) {
        let mut changes = fission::changes(&self.writer.api).boxed().ready_chunks(256);
        let mut platforms = self.platform.subscribe();
        let tenants_watch = OnceCell::new_with(uses_fission_tenants(&self.capabilities.get()).then_some(()));
        loop {
            tokio::select! {
                _ = changes.next() => {}
                _ = platforms.changed() => {}
            }
            let warn = |error: &fission::Error, _| tracing::warn!(error = causes(error), "cannot inspect Fission");
            if let Ok(found) = (|| self.discover(&tenants_watch)).retry(RETRIES).notify(warn).await {
                self.publish(found);
            }
        }
    }

    /// Also starts the watch on FissionTenants, once a Fission that uses them appears.
    async fn discover(&self, tenants_watch: &OnceCell<()>) -> Result<Capabilities, fission::Error> {
        let api = self.writer.api.express();
        let found = fission::discover(&api, &self.platform.get()).await?;
        if uses_fission_tenants(&found) {
            let start = || self.writer.cache.watch(&api, Kind::FissionTenant, &self.supervisor);
            tenants_watch.get_or_try_init(start).await?;
        }
        Ok(found)
    }

    fn publish(&self, found: Capabilities) {
        let before = self.capabilities.get();
        if *before == found {
            return;
        }
        let has_moved = before.namespace != found.namespace;
        self.capabilities.replace(found);
        // Releases name Fission's namespace, so the commits have to be read again.
        if has_moved {
            self.tenants.fetch_all();
        }
        self.queue.add_all(self.platform.get().tenants.keys());
    }
}
