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
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let [group, version, api_version, kind, plural] = [group, version, api_version, "", plural].map(str::to_owned);
    watcher(kube::Api::all_with(api.client.clone(), &ApiResource { group, version, api_version, kind, plural }), config)
        .default_backoff()
}

impl Cache {
    /// Returns once everything of `kind` is in the cache. The watch then goes on under `supervisor`.
    pub(crate) async fn watch(self: &Arc<Self>, api: &Api, kind: Kind, supervisor: &Supervisor) -> Result<(), Error> {
        let mut config = watcher::Config::default().page_size(page_size(kind.plural()));
        // Other people's namespaces and triggers can conflict with a tenant's, so those kinds are watched unfiltered.
        if !kind.is_cluster_wide() && !kind.is_trigger() {
            config = config.labels(&format!("{}={}", labels::INSTALLATION, self.installation));
        }
        let events = changes(api, kind.api_version(), kind.plural(), config).boxed();
        let watch = Watch { cache: self.clone(), kind, events, unseen: HashMap::new() };
        // Each kind is listed in its own task, so that parsing uses every core.
        let listed = AbortOnDropHandle::new(tokio::spawn(watch.list())).await;
        let watch = listed.map_err(|error| Error::Unreachable(error.to_string()))??;
        supervisor.essential(format!("watch on {}", kind.plural()), watch.follow());
        Ok(())
    }
}

struct Watch {
    cache: Arc<Cache>,
    kind: Kind,
    events: BoxStream<'static, watcher::Result<watcher::Event<RawObject>>>,
    /// What was known before a list began, and has not turned up in it. Only a complete list removes these.
    unseen: HashMap<Key, u64>,
}

impl Watch {
    async fn list(mut self) -> Result<Self, Error> {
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
            let is_complete = matches!(event, Ok(watcher::Event::InitDone));
            self.apply(event);
            if is_complete {
                return Ok(self);
            }
        }
        Err(Error::Unreachable(format!("the watch on {} ended", self.kind.plural())))
    }

    async fn follow(mut self) {
        while let Some(event) = self.events.next().await {
            self.apply(event);
        }
    }

    fn apply(&mut self, event: watcher::Result<watcher::Event<RawObject>>) {
        let Self { cache, kind, unseen, .. } = self;
        let parse = |object: RawObject| Observed::parse(*kind, &cache.installation, object.json);
        match event {
            Ok(watcher::Event::Apply(object)) => cache.observe(parse(object), Via::Watch),
            Ok(watcher::Event::Delete(object)) => {
                let gone = parse(object);
                cache.forget(&gone.key, gone.revision);
            }
            Ok(watcher::Event::Init) => {
                let inventory = cache.inventory();
                let known = inventory.all().filter(|it| it.key.kind == *kind);
                *unseen = known.map(|it| (it.key.clone(), it.revision)).collect();
            }
            Ok(watcher::Event::InitApply(object)) => {
                let listed = parse(object);
                unseen.remove(&listed.key);
                cache.observe(listed, Via::List);
            }
            Ok(watcher::Event::InitDone) => {
                for (key, revision) in std::mem::take(unseen) {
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
