//! Keeps track of which Fission runs in the cluster, and what it can do.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use futures::StreamExt;

use super::{latest::Latest, queue::Queue, tenant::Tenants};
use crate::{cluster::Writer, fission, supervisor::Supervisor};
use model::{platform::Platform, text::causes};
use planner::capabilities::Capabilities;

const RETRIES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_secs(2)).without_max_times();

pub(super) struct FissionWatcher {
    pub supervisor: Supervisor,
    pub writer: Writer,
    pub platform: Latest<Platform>,
    pub capabilities: Latest<Capabilities>,
    pub tenants: Arc<Tenants>,
    pub queue: Arc<Queue>,
}

impl FissionWatcher {
    pub async fn run(self) {
        let mut changes = fission::changes(&self.writer.api).boxed().ready_chunks(256);
        let mut platforms = self.platform.subscribe();
        let mut watched: BTreeSet<_> = self.capabilities.get().kinds().collect();
        loop {
            tokio::select! {
                _ = changes.next() => {}
                _ = platforms.changed() => {}
            }
            let warn = |error: &fission::Error, _| tracing::warn!(error = causes(error), "cannot inspect Fission");
            let discover = || async { fission::discover(&self.writer.api.express(), &self.platform.get()).await };
            let Ok(found) = discover.retry(RETRIES).notify(warn).await else { continue };
            for kind in found.kinds().filter(|kind| watched.insert(*kind)).collect::<Vec<_>>() {
                let watch = || async { Ok(self.writer.cache.watch(&self.writer.api, kind, &self.supervisor).await?) };
                drop(watch.retry(RETRIES).notify(warn).await);
            }
            self.publish(found);
        }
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
