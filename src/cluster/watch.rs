//! The watches that keep the cache up to date.

use std::{borrow::Cow, collections::HashMap, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream::BoxStream};
use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
    core::{DynamicObject, DynamicResourceScope},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Api, Cache, Error, api::page_size, cache::Via};
use crate::supervisor::Supervisor;
use model::names::Namespace;
use planner::{
    Observed,
    render::{Key, Kind, labels},
};

/// An API server that has just started, or first serves a CRD, refuses lists for a while.
const FIRST_LIST_DEADLINE: Duration = Duration::from_secs(60);

/// Any object, as plain JSON, so that none can fail to decode.
#[derive(Debug, Clone)]
pub struct RawObject {
    /// Only the resourceVersion, which is all that a watcher needs.
    meta: ObjectMeta,
    pub json: Value,
}

impl<'de> serde::Deserialize<'de> for RawObject {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(deserializer)?;
        let resource_version = json["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        Ok(Self { meta: ObjectMeta { resource_version, ..ObjectMeta::default() }, json })
    }
}

macro_rules! as_dynamic_object {
    ($($method:ident)*) => {$(
        fn $method(resource: &ApiResource) -> Cow<'_, str> {
            DynamicObject::$method(resource)
        }
    )*};
}

impl Resource for RawObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    as_dynamic_object!(kind group version api_version plural);

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

/// Lists and then watches a kind in every namespace, starting over whenever it must.
pub fn changes(
    api: &Api,
    api_version: &str,
    plural: &str,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<watcher::Event<RawObject>>> + use<> {
    watcher(kube::Api::all_with(api.client.clone(), &resource(api_version, plural)), config).default_backoff()
}

fn resource(api_version: &str, plural: &str) -> ApiResource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let [group, version, api_version, kind, plural] = [group, version, api_version, "", plural].map(str::to_owned);
    ApiResource { group, version, api_version, kind, plural }
}

impl Cache {
    /// Returns once everything of `kind` is in the cache. The watch then goes on under `supervisor`.
    ///
    /// Of Secrets, it takes only those in our own namespace. [`SecretWatches`](super::SecretWatches) has the others.
    pub(crate) async fn watch(self: &Arc<Self>, api: &Api, kind: Kind, supervisor: &Supervisor) -> Result<(), Error> {
        let namespace = (kind == Kind::Secret).then(|| self.installation.clone());
        // Each kind is listed in its own task, so that parsing uses every core.
        let listed = AbortOnDropHandle::new(tokio::spawn(Watch::new(self, api, kind, namespace).list())).await;
        let mut watch = listed.map_err(|error| Error::Unreachable(error.to_string()))??;
        let follow = async move {
            while let Some(event) = watch.events.next().await {
                watch.apply(event);
            }
        };
        supervisor.essential(format!("watch on {}", kind.plural()), follow);
        Ok(())
    }
}

pub(super) struct Watch {
    cache: Arc<Cache>,
    kind: Kind,
    /// `None` for all of them.
    namespace: Option<Namespace>,
    events: BoxStream<'static, watcher::Result<watcher::Event<RawObject>>>,
    /// What was known before a list began, and has not turned up in it. Only a complete list removes these.
    unseen: HashMap<Key, u64>,
    has_listed: bool,
    pub has_found_any: bool,
}

impl Watch {
    pub fn new(cache: &Arc<Cache>, api: &Api, kind: Kind, namespace: Option<Namespace>) -> Self {
        let mut config = watcher::Config::default().page_size(page_size(kind.plural()));
        // Other people's namespaces and triggers can conflict with a tenant's, so those kinds are watched unfiltered.
        if !kind.is_cluster_wide() && !kind.is_trigger() {
            config = config.labels(&format!("{}={}", labels::INSTALLATION, cache.installation));
        }
        let (client, resource) = (api.client.clone(), resource(kind.api_version(), kind.plural()));
        let collection = match &namespace {
            Some(namespace) => kube::Api::namespaced_with(client, namespace.as_str(), &resource),
            None => kube::Api::all_with(client, &resource),
        };
        let events = watcher(collection, config).default_backoff().boxed();
        let (cache, unseen) = (cache.clone(), HashMap::new());
        Self { cache, kind, namespace, events, unseen, has_listed: false, has_found_any: false }
    }

    pub async fn list(mut self) -> Result<Self, Error> {
        let began = Instant::now();
        while let Some(event) = self.events.next().await {
            if let Err(watcher::Error::InitialListFailed(error)) = event {
                let error = Error::from(error);
                if matches!(error.code(), Some(401 | 403 | 404)) || began.elapsed() > FIRST_LIST_DEADLINE {
                    return Err(explain(self.kind, error));
                }
                tracing::warn!(kind = %self.kind, %error, "cannot list yet");
                continue;
            }
            self.apply(event);
            if self.has_listed {
                return Ok(self);
            }
        }
        Err(Error::Unreachable(format!("the watch on {} ended", self.kind.plural())))
    }

    /// Returns once the account may no longer watch, with what the cache then has and can no longer keep up to date.
    pub async fn follow_while_allowed(mut self) -> HashMap<Key, u64> {
        while let Some(event) = self.events.next().await {
            match &event {
                Err(
                    watcher::Error::InitialListFailed(kube::Error::Api(status))
                    | watcher::Error::WatchStartFailed(kube::Error::Api(status))
                    | watcher::Error::WatchFailed(kube::Error::Api(status))
                    | watcher::Error::WatchError(status),
                ) if status.code == 403 => break,
                _ => self.apply(event),
            }
        }
        self.known()
    }

    fn known(&self) -> HashMap<Key, u64> {
        let inventory = self.cache.inventory();
        let known = inventory.all().filter(|it| it.key.kind == self.kind);
        let known = known.filter(|it| self.namespace.is_none() || it.key.namespace == self.namespace);
        known.map(|it| (it.key.clone(), it.revision)).collect()
    }

    fn apply(&mut self, event: watcher::Result<watcher::Event<RawObject>>) {
        let (cache, kind) = (&self.cache, self.kind);
        let parse = |object: RawObject| Observed::parse(kind, &cache.installation, object.json);
        match event {
            Ok(watcher::Event::Apply(object)) => cache.observe(parse(object), Via::Watch),
            Ok(watcher::Event::Delete(object)) => {
                let gone = parse(object);
                cache.forget(&gone.key, gone.revision);
            }
            Ok(watcher::Event::Init) if self.has_listed => self.unseen = self.known(),
            Ok(watcher::Event::Init) => {}
            Ok(watcher::Event::InitApply(object)) => {
                let listed = parse(object);
                self.unseen.remove(&listed.key);
                self.has_found_any = true;
                cache.observe(listed, Via::List);
            }
            Ok(watcher::Event::InitDone) => {
                self.has_listed = true;
                for (key, revision) in std::mem::take(&mut self.unseen) {
                    cache.forget(&key, revision);
                }
            }
            Err(error) => tracing::warn!(%kind, %error, "the watch broke, and will start again"),
        }
    }
}

fn explain(kind: Kind, error: Error) -> Error {
    match error.code() {
        Some(404) => Error::Answered {
            code: 404,
            message: format!("the cluster has no {kind} resource; install Fission's CRDs"),
        },
        _ => error,
    }
}
