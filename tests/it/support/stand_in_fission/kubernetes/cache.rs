//! The objects that the controllers act on, kept current by watches.

use std::{collections::BTreeMap, sync::Arc};

use futures::StreamExt;
use kube::{
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{
    super::{json::Json, spawn},
    Api, Kind,
};

const WATCHED: [Kind; 11] = [
    Kind::CONFIG_MAP,
    Kind::DEPLOYMENT,
    Kind::ENVIRONMENT,
    Kind::FUNCTION,
    Kind::HTTP_TRIGGER,
    Kind::NAMESPACE,
    Kind::PACKAGE,
    Kind::POD,
    Kind::QUOTA,
    Kind::SECRET,
    Kind::TIME_TRIGGER,
];

/// Objects by namespace and name.
type Objects = BTreeMap<(String, String), Arc<Value>>;

#[derive(Default)]
pub struct Cache(Mutex<BTreeMap<Kind, Objects>>);

impl Cache {
    /// Every change notifies `wake`.
    pub fn watch(api: &Api, wake: &Arc<Notify>) -> Arc<Self> {
        let cache = Arc::new(Self::default());
        for kind in WATCHED {
            spawn(cache.clone().follow(api.clone(), kind, wake.clone()));
        }
        cache
    }

    async fn follow(self: Arc<Self>, api: Api, kind: Kind, wake: Arc<Notify>) {
        let (group, version) = kind.0.split_once('/').unwrap_or(("", kind.0));
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, ""), kind.1);
        let objects = kube::Api::<DynamicObject>::all_with(api.0, &resource);
        let mut events = watcher(objects, watcher::Config::default()).default_backoff().boxed();
        let entry = |mut object: DynamicObject| {
            object.metadata.managed_fields = None;
            let object = json!(object);
            ((object.namespace().to_owned(), object.name().to_owned()), Arc::new(object))
        };
        let mut listed = Objects::new();
        while let Some(event) = events.next().await {
            let mut kinds = self.0.lock();
            let known = kinds.entry(kind).or_default();
            match event {
                Ok(watcher::Event::Init) => listed.clear(),
                Ok(watcher::Event::InitApply(object)) => listed.extend([entry(object)]),
                Ok(watcher::Event::InitDone) => *known = std::mem::take(&mut listed),
                Ok(watcher::Event::Apply(object)) => known.extend([entry(object)]),
                Ok(watcher::Event::Delete(object)) => drop(known.remove(&entry(object).0)),
                // The watcher starts again by itself.
                Err(_) => continue,
            }
            wake.notify_one();
        }
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Arc<Value>> {
        self.0.lock().get(&kind)?.get(&(namespace.to_owned(), name.to_owned())).cloned()
    }

    /// They are in the order of namespace and name.
    pub fn list(&self, kind: Kind) -> Vec<Arc<Value>> {
        self.0.lock().get(&kind).into_iter().flat_map(Objects::values).cloned().collect()
    }
}
