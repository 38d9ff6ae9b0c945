//! Triggers: the pointers that are moved from one release to the next.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::{DesiredObject, Kind, Renderer, labels, loader};
use crate::capabilities::Precedence;
use model::{
    digest::Digest,
    manifest::Queue,
    names::ObjectName,
    release::{Matching, Revision, Route},
    values::Method,
};

impl Renderer {
    pub(super) fn triggers(&self, version: &Revision) -> Vec<DesiredObject> {
        let triggers = &version.triggers;
        let routes = triggers.routes.iter().flat_map(|route| {
            let identity = Digest::of(&route.identity());
            self.safe_parts(version, route)
                .into_iter()
                .map(move |part| (Kind::HTTPTrigger, identity, self.route(&part)))
        });
        let schedules = triggers.schedules.iter().map(|cron| {
            (Kind::TimeTrigger, Digest::of(&()), json!({ "cron": cron, "method": "POST", "subpath": "/" }))
        });
        let queues =
            triggers.queues.iter().map(|it| (Kind::MessageQueueTrigger, Digest::of(&(it.kind, &it.topic)), queue(it)));
        let mut seen = HashMap::new();
        let trigger = |(kind, identity, mut spec): (Kind, Digest, Value)| {
            let ordinal: &mut u32 = seen.entry((kind, identity)).or_default();
            *ordinal += 1;
            spec["functionref"] = json!({ "type": "name", "name": version.release.name });
            let name = self.trigger_name(version, &(kind, identity, *ordinal));
            self.object(self.key(kind, &name), Some(&version.function), json!({ "spec": spec }))
        };
        routes.chain(schedules).chain(queues).map(trigger).collect()
    }

    /// For each route that exposes the [`loader`], an exact route that takes the loader's paths from it.
    pub(super) fn guards(&self, version: &Revision) -> Vec<DesiredObject> {
        let is_guarded =
            |route: &&Route| self.precedence == Precedence::ExactFirst && loader::is_exposed(version, route);
        let guard = |route: &Route| {
            let below = self.target.prefix.join(&route.path);
            let spec = json!({
                "host": self.target.prefix.host,
                "relativeurl": format!("{}/{}", below.trim_end_matches('/'), loader::pattern()),
                "methods": [Method::Post],
                "functionref": { "type": "name", "name": version.release.name },
            });
            let name = self.trigger_name(version, &(loader::GUARD, route.identity()));
            let body = json!({ "metadata": { "labels": { labels::PART: loader::GUARD } }, "spec": spec });
            self.object(self.key(Kind::HTTPTrigger, &name), Some(&version.function), body)
        };
        version.triggers.routes.iter().filter(is_guarded).map(guard).collect()
    }

    /// Where a guard cannot be relied on, POST becomes a route of its own that keeps the prefix.
    fn safe_parts(&self, version: &Revision, route: &Route) -> Vec<Route> {
        if self.precedence == Precedence::ExactFirst || !loader::is_exposed(version, route) {
            return vec![route.clone()];
        }
        let mut others = route.clone();
        others.methods.retain(|method| *method != Method::Post);
        let post = Route { matching: Matching::KeepPrefix, methods: vec![Method::Post], ..route.clone() };
        let post = Some(post).filter(|_| !loader::is_below(&self.target.prefix, route));
        Some(others).filter(|others| !others.methods.is_empty()).into_iter().chain(post).collect()
    }

    /// The same for every release, and unique in the cluster: the router keeps all Ingresses in one namespace.
    fn trigger_name(&self, version: &Revision, identity: &impl Serialize) -> ObjectName {
        let digest = Digest::of(&(&self.target.namespace, self.target.id, &version.function, identity));
        ObjectName::digested(version.function.as_str(), digest, 16)
    }

    fn route(&self, route: &Route) -> Value {
        let path = self.target.prefix.join(&route.path);
        let (exact, prefix) = match route.matching {
            Matching::Exact => (path, None),
            // Older routers match a prefix by characters, so a bare `/acme` would take `/acme-corp` as well.
            _ if path == self.target.prefix.path => (String::new(), Some(path + "/")),
            _ => (String::new(), Some(path)),
        };
        let cors = route.cors.as_ref().map(|cors| {
            json!({
                "allowOrigins": cors.origins,
                "allowMethods": route.methods,
                "allowHeaders": cors.headers,
                "allowCredentials": cors.credentials,
            })
        });
        json!({
            "host": self.target.prefix.host,
            "relativeurl": exact,
            "prefix": prefix,
            "keepPrefix": route.matching == Matching::KeepPrefix,
            "methods": route.methods,
            "corsConfig": cors,
        })
    }
}

fn queue(queue: &Queue) -> Value {
    json!({
        "mqtkind": if queue.metadata.is_some() { "keda" } else { "fission" },
        "messageQueueType": queue.kind,
        "topic": queue.topic,
        "respTopic": queue.response_topic,
        "errorTopic": queue.error_topic,
        "maxRetries": queue.retries,
        "secret": queue.secret,
        "metadata": queue.metadata,
        "contentType": "application/json",
        // Fission 1.22 crashes on an update that lacks any of these four.
        "pollingInterval": 30,
        "cooldownPeriod": 300,
        "minReplicaCount": 0,
        "maxReplicaCount": 10,
    })
}
