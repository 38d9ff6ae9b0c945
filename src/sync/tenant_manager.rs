//! Puts a platform file in force: starts the background loops of new tenants, and stops those of tenants that left.

use std::sync::Arc;

use super::{
    dev_watcher::DevWatcher,
    latest::Latest,
    leadership::Leadership,
    mode::Mode,
    notify::{CommentWriter, Deliverer},
    pull_watcher::PullWatcher,
    queue::Queue,
    replicas::Replicas,
    source_watcher::SourceWatcher,
    state_dir::StateDir,
    tenant::{TenantState, Tenants},
};
use crate::{git::Mirror, supervisor::Supervisor};
use model::{names::TenantName, platform::Platform};

pub(super) struct TenantManager {
    pub supervisor: Supervisor,
    pub state_dir: Arc<StateDir>,
    pub platform: Latest<Platform>,
    pub tenants: Arc<Tenants>,
    pub queue: Arc<Queue>,
    pub loops: Arc<TenantLoops>,
}

/// The services that run a loop for each tenant.
pub(super) struct TenantLoops {
    pub mode: Mode,
    pub leadership: Leadership,
    pub source_watcher: SourceWatcher,
    pub pull_watcher: PullWatcher,
    pub dev_watcher: DevWatcher,
    pub comments: CommentWriter,
    pub deliverer: Deliverer,
    pub replicas: Replicas,
}

impl TenantManager {
    /// Starts the tenants of the platform file that is in force.
    pub fn start(&self) {
        for name in self.platform.get().tenants.keys() {
            self.add(name);
        }
    }

    pub fn apply(&self, platform: Platform) {
        let old = self.platform.replace(platform);
        let new = self.platform.get();
        for tenant in self.tenants.remove(|name| !new.tenants.contains_key(name)) {
            tenant.left.cancel();
            // The reconciler drops its jobs and reports when it finds the tenant gone.
            self.queue.add(&tenant.name);
            tracing::info!(tenant = %tenant.name, "left the platform file; its objects stay until `offboard`");
        }
        if (&old.reaper, &old.public_url, &old.router_url) != (&new.reaper, &new.public_url, &new.router_url) {
            self.queue.add_all(new.tenants.keys());
        }
        let concerns_all = (&old.runtimes, &old.forges, &old.ssh, old.poll, &old.fission)
            != (&new.runtimes, &new.forges, &new.ssh, new.poll, &new.fission);
        for (name, spec) in &new.tenants {
            match self.tenants.get(name) {
                None => self.add(name),
                Some(tenant) if concerns_all || old.tenants.get(name) != Some(spec) => {
                    tenant.fetch();
                    tenant.list_pulls();
                    tenant.requests.deliver_notices.notify_one();
                }
                Some(_) => {}
            }
        }
    }

    fn add(&self, name: &TenantName) {
        let mirror = Mirror::new(self.state_dir.mirror(name.as_str()));
        let left = self.loops.leadership.stopping.child_token();
        let tenant = Arc::new(TenantState::new(name.clone(), mirror, left.clone()));
        self.tenants.insert(tenant.clone());
        let loops = self.loops.clone();
        self.supervisor.restarting(format!("tenant {name}"), left, move || Box::pin(loops.clone().run(tenant.clone())));
    }
}

impl TenantLoops {
    /// Runs the tenant's loops, and starts them over whenever this replica takes the Lease.
    ///
    /// The last leader may have deployed a newer commit than any that was read here. Acting on an older one would
    /// undo that deploy, and delete the functions that it added.
    ///
    /// This future lives as long as the tenant, so each loop boxes its work to stay small while it sleeps.
    async fn run(self: Arc<Self>, tenant: Arc<TenantState>) {
        let mut terms = self.leadership.terms();
        self.replicas.ignore_earlier_writes(&tenant);
        loop {
            tenant.sources.lock().reset(*terms.borrow_and_update());
            *tenant.pulls.lock() = None;
            let forge = async {
                if self.mode == Mode::Serve {
                    tokio::join!(
                        self.pull_watcher.run(&tenant),
                        self.dev_watcher.run(&tenant),
                        self.comments.run(&tenant),
                        self.deliverer.run(&tenant)
                    );
                }
            };
            let all = futures::future::join3(self.source_watcher.run(&tenant), forge, self.replicas.run(&tenant));
            tokio::select! {
                _ = terms.changed() => {}
                _ = all => return,
            }
        }
    }
}
