//! Triggers: the pointers that are moved from one release to the next.

use std::collections::HashMap;

use model::{
    digest::Digest,
    manifest::Queue,
    names::ObjectName,
    platform::Prefix,
    release::{DataKind, Matching, Revision, Route},
    text,
    values::{Method, Percent},
};
use serde::Serialize;

use super::{DesiredObject, Kind, Renderer, labels, loader};
use crate::{
    api::{CorsConfig, FunctionReference, HttpTriggerSpec, MessageQueueTriggerSpec, Resource, TimeTriggerSpec},
    capabilities::Precedence,
};

fn reference(revision: &Revision) -> FunctionReference {
    FunctionReference::named(revision.release.name.as_str())
}

/// Whether one trigger can serve `route`, which `serving` has, for both revisions.
pub(crate) fn can_share(serving: &Revision, canary: &Revision, route: &Route) -> bool {
    canary.triggers.routes.contains(route)
        && canary.triggers.private == serving.triggers.private
        && loader::is_exposed(serving, route) == loader::is_exposed(canary, route)
}

impl Renderer {
    /// The triggers of `revision`. A `canary` gets its share of the routes that the two have in common.
    pub(crate) fn triggers(&self, revision: &Revision, canary: Option<(&Revision, Percent)>) -> Vec<DesiredObject> {
        // Triggers of one kind and identity are numbered, so that each has a name of its own.
        let mut seen = HashMap::new();
        let mut key = |kind: Kind, identity: Digest| {
            let ordinal: &mut u32 = seen.entry((kind, identity)).or_default();
            *ordinal += 1;
            self.key(kind, &self.trigger_name(revision, &(kind, identity, *ordinal)))
        };
        let function = Some(&revision.function);
        let mut triggers = Vec::new();
        for route in &revision.triggers.routes {
            let functionref = match canary.filter(|(canary, _)| can_share(revision, canary, route)) {
                Some((canary, share)) => FunctionReference::weighted([
                    (revision.release.name.as_str(), 100 - share.floor()),
                    (canary.release.name.as_str(), share.floor()),
                ]),
                None => reference(revision),
            };
            for part in self.safe_parts(revision, route) {
                let key = key(Kind::HTTPTrigger, Digest::of(&part.identity()));
                triggers.push(self.object(
                    key,
                    function,
                    Resource::new(http_trigger(self.prefix(revision), functionref.clone(), &part)),
                ));
            }
        }
        for cron in &revision.triggers.schedules {
            let spec = TimeTriggerSpec {
                functionref: reference(revision),
                cron: cron.to_string(),
                method: Method::Post.to_string(),
                subpath: "/".to_owned(),
            };
            triggers.push(self.object(key(Kind::TimeTrigger, Digest::of(&())), function, Resource::new(spec)));
        }
        for queue in &revision.triggers.queues {
            let spec = self.queue(revision, queue);
            // Fission loses many edits of a KEDA trigger, so each change makes a new one. Its own Kafka consumer is the
            // other way round: a new trigger is a new consumer group, which skips the backlog.
            let identity =
                if queue.metadata.is_some() { Digest::of(&spec) } else { Digest::of(&(queue.kind, &queue.topic)) };
            let key = key(Kind::MessageQueueTrigger, identity);
            // The revision may be older than the plan. With no object, a revoked queue is neither repaired nor kept.
            if self.target.allows(queue) {
                triggers.push(self.object(key, function, Resource::new(spec)));
            }
        }
        triggers
    }

    /// For each route that exposes the [`loader`], an exact route that takes the loader's paths from it.
    pub(super) fn guards(&self, revision: &Revision) -> Vec<DesiredObject> {
        let is_guarded =
            |route: &&Route| self.precedence == Precedence::ExactFirst && loader::is_exposed(revision, route);
        let guard = |route: &Route| {
            let below = self.prefix(revision).join(&route.path);
            let spec = HttpTriggerSpec {
                functionref: reference(revision),
                host: self.prefix(revision).host.as_ref().map(ToString::to_string),
                relativeurl: format!("{}/{}", below.trim_end_matches('/'), loader::pattern()),
                methods: Some(vec![Method::Post.to_string()]),
                ..HttpTriggerSpec::default()
            };
            let name = self.trigger_name(revision, &(loader::GUARD, route.identity()));
            let body = Resource::new(spec).with_label(labels::PART, loader::GUARD);
            self.object(self.key(Kind::HTTPTrigger, &name), Some(&revision.function), body)
        };
        revision.triggers.routes.iter().filter(is_guarded).map(guard).collect()
    }

    /// Where a guard cannot be relied on, POST becomes a route of its own that keeps the prefix.
    fn safe_parts(&self, revision: &Revision, route: &Route) -> Vec<Route> {
        if self.precedence == Precedence::ExactFirst || !loader::is_exposed(revision, route) {
            return vec![route.clone()];
        }
        let mut others = route.clone();
        others.methods.retain(|method| *method != Method::Post);
        let post = Route { matching: Matching::KeepPrefix, methods: vec![Method::Post], ..route.clone() };
        let post = (!loader::is_below(self.prefix(revision), route)).then_some(post);
        (!others.methods.is_empty()).then_some(others).into_iter().chain(post).collect()
    }

    /// The same for every release with this `identity`, and unique in the cluster: the router keeps all Ingresses in one namespace.
    fn trigger_name(&self, revision: &Revision, identity: &impl Serialize) -> ObjectName {
        let digest = Digest::of(&(&self.target.namespace, self.target.id, &revision.function, identity));
        ObjectName::digested(revision.function.as_str(), digest, 16)
    }

    fn queue(&self, revision: &Revision, queue: &Queue) -> MessageQueueTriggerSpec {
        let secret = queue.secret.as_ref().map(|name| revision.triggers.versions.get(DataKind::Secret, name));
        MessageQueueTriggerSpec {
            functionref: reference(revision),
            mqtkind: if queue.metadata.is_some() { "keda" } else { "fission" }.to_owned(),
            message_queue_type: text::word(&queue.kind),
            topic: queue.topic.clone(),
            resp_topic: queue.response_topic.clone(),
            error_topic: queue.error_topic.clone(),
            max_retries: queue.retries,
            secret: secret.map(|secret| secret.object_name(self.target.id).to_string()),
            metadata: queue.metadata.clone(),
            content_type: "application/json".to_owned(),
            // Fission 1.22 crashes on an update that lacks any of these four.
            polling_interval: 30,
            cooldown_period: 300,
            min_replica_count: 0,
            max_replica_count: 10,
        }
    }
}

fn http_trigger(below: &Prefix, functionref: FunctionReference, route: &Route) -> HttpTriggerSpec {
    let path = below.join(&route.path);
    let (relativeurl, prefix) = match route.matching {
        Matching::Exact => (path, None),
        // Older routers match a prefix by characters, so a bare `/acme` would take `/acme-corp` as well.
        _ if path == below.path => (String::new(), Some(path + "/")),
        _ => (String::new(), Some(path)),
    };
    let methods: Vec<_> = route.methods.iter().map(ToString::to_string).collect();
    let cors_config = route.cors.as_ref().map(|cors| CorsConfig {
        allow_origins: cors.origins.iter().map(ToString::to_string).collect(),
        allow_methods: methods.clone(),
        allow_headers: cors.headers.clone(),
        allow_credentials: cors.credentials,
    });
    HttpTriggerSpec {
        functionref,
        host: below.host.as_ref().map(ToString::to_string),
        relativeurl,
        prefix,
        keep_prefix: route.matching == Matching::KeepPrefix,
        methods: Some(methods),
        method: None,
        cors_config,
    }
}
