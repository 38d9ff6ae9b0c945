//! The cluster's one node, which runs every pod and reports its status.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use super::{
    super::{images::Images, json::Json},
    Api, Cache, Kind, Pod,
};

pub struct Node {
    api: Api,
    dir: PathBuf,
    images: Images,
    wake: Arc<Notify>,
    created: AtomicU32,
    pods: Mutex<Vec<Entry>>,
}

struct Entry {
    pod: Arc<Pod>,
    /// The status that was last written.
    reported: Value,
    /// A pod that is not in the cache has been deleted only if it once was there.
    was_cached: bool,
}

impl Node {
    pub const NAME: &str = "stand-in";

    pub fn new(api: Api, dir: PathBuf, images: Images, wake: Arc<Notify>) -> Self {
        Self { api, dir, images, wake, created: AtomicU32::new(1), pods: Mutex::default() }
    }

    /// The oldest comes first.
    pub fn pods(&self) -> Vec<Arc<Pod>> {
        self.pods.lock().iter().map(|entry| entry.pod.clone()).collect()
    }

    pub fn find(&self, is_wanted: impl Fn(&Pod) -> bool) -> Option<Arc<Pod>> {
        self.pods().into_iter().find(|pod| is_wanted(pod))
    }

    /// The API server's own admission applies: quota, limit ranges, Pod Security and runtime classes.
    pub async fn create(&self, mut object: Value, function: Option<Arc<Value>>) -> Result<(), String> {
        object["spec"]["nodeName"] = Self::NAME.into();
        let object = self.api.create(Kind::POD, &object).await?;
        let image = self.images.pull(object["spec"]["containers"][0]["image"].text());
        let pod = Pod::new(object, self.created.fetch_add(1, Ordering::Relaxed), &self.dir, image, function);
        self.pods.lock().push(Entry { pod: Arc::new(pod), reported: Value::Null, was_cached: false });
        Ok(())
    }

    pub async fn delete(&self, pod: &Pod) {
        self.pods.lock().retain(|entry| entry.pod.ip != pod.ip);
        self.api.delete(&Kind::POD.path(&pod.object)).await;
    }

    pub async fn reconcile(&self, cache: &Cache) {
        for pod in self.pods() {
            let cached = cache.get(Kind::POD, pod.object.namespace(), pod.object.name());
            pod.sync(cache, &self.wake);
            let status = pod.status();
            let (is_deleted, has_changed) = {
                let mut entries = self.pods.lock();
                let Some(entry) = entries.iter_mut().find(|entry| entry.pod.ip == pod.ip) else { continue };
                entry.was_cached |= cached.is_some();
                let is_deleted = cached.map_or(entry.was_cached, |object| object.is_deleted());
                (is_deleted, std::mem::replace(&mut entry.reported, status.clone()) != status)
            };
            // No container is restarted. A pod that served before its process ended makes way for a new one.
            if is_deleted || (pod.has_exited() && pod.state.lock().is_loaded) {
                self.delete(&pod).await;
            } else if has_changed {
                self.api.patch_status(Kind::POD, &pod.object, &status).await;
            }
        }
    }
}
