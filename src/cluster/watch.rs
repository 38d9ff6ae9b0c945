//! The watches that keep the cache true.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use futures::{Stream, StreamExt};
use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
    core::{DynamicObject, DynamicResourceScope},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::{Api, Cache, Error, cache::Via};
use planner::{
    Observed,
    render::{Kind, labels},
};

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
    /// Returns once everything of `kind` is in the cache. The watch lasts as long as the handle.
    pub async fn watch(self: &Arc<Self>, api: &Api, kind: Kind) -> Result<AbortOnDropHandle<()>, Error> {
        let mut config = watcher::Config::default();
        // What others made of these kinds can stand in a tenant's way.
        if !kind.is_cluster_wide() && kind != Kind::HTTPTrigger {
            config = config.labels(&format!("{}={}", labels::INSTALLATION, self.installation));
        }
        if kind == Kind::Package {
            // Each may hold a 256 KiB archive.
            config = config.page_size(40);
        }
        let (listed, is_listed) = oneshot::channel();
        let events = changes(api, kind.api_version(), kind.plural(), config);
        let handle = AbortOnDropHandle::new(tokio::spawn(self.clone().follow(kind, events, listed)));
        is_listed.await.map_err(|_| Error::Unreachable(format!("the watch on {} ended", kind.plural())))??;
        Ok(handle)
    }

    async fn follow(
        self: Arc<Self>,
        kind: Kind,
        events: impl Stream<Item = watcher::Result<watcher::Event<RawObject>>>,
        listed: oneshot::Sender<Result<(), Error>>,
    ) {
        let (mut events, mut listed) = (std::pin::pin!(events), Some(listed));
        let parse = |object: RawObject| Observed::parse(kind, &self.installation, object.json);
        // What was known before a list began, and has not turned up in it. Only a whole list removes these.
        let mut unseen = HashMap::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Apply(object)) => self.observe(parse(object), Via::Watch),
                Ok(watcher::Event::Delete(object)) => {
                    let gone = parse(object);
                    self.forget(&gone.key, gone.revision);
                }
                Ok(watcher::Event::Init) => {
                    let contents = self.read();
                    unseen = contents
                        .inventory
                        .all()
                        .filter(|it| it.key.kind == kind)
                        .map(|it| (it.key.clone(), it.revision))
                        .collect();
                }
                Ok(watcher::Event::InitApply(object)) => {
                    let live = parse(object);
                    unseen.remove(&live.key);
                    self.observe(live, Via::List);
                }
                Ok(watcher::Event::InitDone) => {
                    std::mem::take(&mut unseen).iter().for_each(|(key, revision)| self.forget(key, *revision));
                    drop(listed.take().map(|listed| listed.send(Ok(()))));
                }
                Err(error) => match (listed.take(), error) {
                    (Some(listed), watcher::Error::InitialListFailed(error)) => {
                        return drop(listed.send(Err(explain(kind, error.into()))));
                    }
                    (waiting, error) => {
                        listed = waiting;
                        tracing::warn!(%kind, %error, "the watch broke, and will start again");
                    }
                },
            }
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
