//! Triggers: the pointers that are moved from one release to the next.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Kind, Object, Renderer};
use crate::{
    digest::Digest,
    manifest::Queue,
    names::ObjectName,
    release::{Matching, Route, Version},
};

impl Renderer {
    pub(super) fn triggers(&self, version: &Version) -> Vec<Object> {
        let triggers = &version.triggers;
        let routes =
            triggers.routes.iter().map(|route| (Kind::HTTPTrigger, Digest::of(&route.identity()), self.route(route)));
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

    /// The same for every release, and unique in the cluster: the router keeps all Ingresses in one namespace.
    fn trigger_name(&self, version: &Version, identity: &impl Serialize) -> ObjectName {
        let digest = Digest::of(&(&self.target.namespace, self.target.slot, &version.function, identity));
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
