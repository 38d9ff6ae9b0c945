//! The queue of tenants to reconcile.

use std::{
    collections::HashSet,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::OptionFuture};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    ResourceExt,
    core::PartialObjectMeta,
    runtime::{
        controller::{self, Action},
        reflector::{self, ObjectRef},
        watcher,
    },
};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use model::names::TenantName;

/// The applier's timers cannot be arbitrarily long, and an early reconcile does no harm.
const LONGEST_TIMER: Duration = Duration::from_hours(1);

/// The key of kube's applier. It holds only the tenant's name, and is not an object in the cluster.
type TenantKey = PartialObjectMeta<Namespace>;

pub(crate) struct Queue {
    sender: mpsc::UnboundedSender<TenantName>,
    waiting: Mutex<HashSet<TenantName>>,
    reconciles: AtomicU64,
}

/// The receiving end of a [`Queue`].
pub(super) struct Worker {
    queue: Arc<Queue>,
    receiver: mpsc::UnboundedReceiver<TenantName>,
}

impl Queue {
    pub(super) fn new() -> (Arc<Self>, Worker) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let queue = Arc::new(Self { sender, waiting: Mutex::default(), reconciles: AtomicU64::default() });
        (queue.clone(), Worker { queue, receiver })
    }

    /// Asks for a reconcile. Requests that come close together become one.
    pub(super) fn add(&self, tenant: &TenantName) {
        self.waiting.lock().insert(tenant.clone());
        // The receiver is gone only while the program is stopping.
        drop(self.sender.send(tenant.clone()));
    }

    pub(super) fn add_all<'a>(&self, tenants: impl IntoIterator<Item = &'a TenantName>) {
        for tenant in tenants {
            self.add(tenant);
        }
    }

    /// How many tenants wait for their reconcile to begin.
    pub fn depth(&self) -> usize {
        self.waiting.lock().len()
    }

    /// How many reconciles have begun.
    pub fn reconciles(&self) -> u64 {
        self.reconciles.load(Ordering::Relaxed)
    }
}

impl Worker {
    /// Calls `reconcile` for each queued tenant, never twice at once for one, and again at the time that it returns.
    pub async fn run<F>(self, reconcile: impl Fn(TenantName) -> F)
    where
        F: Future<Output = Option<Timestamp>> + Send + Unpin + 'static,
    {
        let Self { queue, mut receiver } = self;
        let (keys, mut writer) = reflector::store::<TenantKey>();
        writer.apply_watcher_event(&watcher::Event::Init);
        writer.apply_watcher_event(&watcher::Event::InitDone);
        let requests = futures::stream::poll_fn(move |context| receiver.poll_recv(context)).map(move |tenant| {
            let mut key = TenantKey::default();
            key.metadata.name = Some(tenant.to_string());
            let reference = ObjectRef::from_obj(&key);
            writer.apply_watcher_event(&watcher::Event::Apply(key));
            Ok::<_, Infallible>(reference)
        });
        let begin = |key: Arc<TenantKey>, queue: Arc<Queue>| {
            let running = key.name_any().parse().ok().map(|tenant| {
                queue.waiting.lock().remove(&tenant);
                queue.reconciles.fetch_add(1, Ordering::Relaxed);
                reconcile(tenant)
            });
            OptionFuture::from(running).map(|due| Ok::<_, Infallible>(requeue(due.flatten())))
        };
        let never_fails = |_, error: &Infallible, _| match *error {};
        controller::applier(begin, never_fails, queue, keys, requests, controller::Config::default())
            .for_each(async |_| {})
            .await;
    }
}

fn requeue(due: Option<Timestamp>) -> Action {
    let Some(due) = due else { return Action::await_change() };
    let delay = Duration::try_from(due.duration_since(Timestamp::now())).unwrap_or_default();
    Action::requeue(delay.min(LONGEST_TIMER))
}
