//! A function's routes, schedules and queues, with their defaults and within its plan.

use std::collections::{BTreeSet, HashSet};

use super::compile::Job;
use crate::{
    manifest::{Manifest, Queue, QueueKind, RouteSpec},
    names::{FunctionName, Slot},
    release::{Matching, Route, Triggers},
    text::one_line,
    values::{Method, RoutePath, Switch},
};

/// The keys under which KEDA's scalers take the address of a broker.
const BROKER_KEYS: [&str; 10] = [
    "bootstrapServers",
    "host",
    "hosts",
    "address",
    "addresses",
    "queueURL",
    "awsEndpoint",
    "natsServer",
    "natsServerMonitoringEndpoint",
    "monitoringEndpoint",
];

pub fn resolve(job: &mut Job<'_>, manifest: &Manifest, name: &FunctionName) -> Triggers {
    let usual = || {
        vec![Route {
            path: RoutePath::of_function(name),
            matching: Matching::Exact,
            methods: vec![Method::Get],
            cors: None,
        }]
    };
    let routes = match &manifest.http {
        Some(Switch::Off) => Vec::new(),
        None if !manifest.schedule.is_empty() || !manifest.queues.is_empty() => Vec::new(),
        None | Some(Switch::On) => usual(),
        Some(Switch::Set(specs)) => {
            let mut taken = HashSet::new();
            let mut routes = Vec::new();
            for (index, spec) in specs.iter().enumerate() {
                let key = format!("http.{index}");
                let route = route(job, &key, spec, name);
                if let Some(method) = route.methods.iter().find(|method| !taken.insert((route.identity(), **method))) {
                    job.refuse(&key, format!("{method} {} is listed twice", route.path), "remove one");
                }
                routes.push(route);
            }
            routes
        }
    };
    for (index, queue) in manifest.queues.iter().enumerate() {
        check_queue(job, &format!("queues.{index}"), queue);
    }
    match job.context.target.slot {
        Slot::Main => Triggers { routes, schedules: manifest.schedule.clone(), queues: manifest.queues.clone() },
        Slot::Preview(_) => Triggers { routes, ..Triggers::default() },
    }
}

fn route(job: &mut Job<'_>, key: &str, spec: &RouteSpec, name: &FunctionName) -> Route {
    let matching = match (&spec.prefix, spec.keep_prefix) {
        (Some(_), true) => Matching::KeepPrefix,
        (Some(_), false) => Matching::StripPrefix,
        (None, _) => Matching::Exact,
    };
    let path = spec.prefix.clone().or_else(|| spec.path.clone()).unwrap_or_else(|| RoutePath::of_function(name));
    let methods: BTreeSet<_> = spec.methods.clone().unwrap_or_else(|| vec![Method::Get]).into_iter().collect();
    let allows_anyone =
        |cors: &crate::manifest::Cors| cors.credentials && cors.origins.iter().any(|it| it.as_str() == "*");
    let is_written_empty = |key: &str| job.document.is_empty_list(key);
    let problem = if spec.prefix.is_some() && spec.path.is_some() {
        Some(("prefix", "a route has a `path` or a `prefix`, not both", "remove one, or make two routes"))
    } else if spec.prefix.is_some() && path.has_variables() {
        Some(("prefix", "a prefix cannot hold a `{name}`", "end the prefix before it"))
    } else if spec.keep_prefix && spec.prefix.is_none() {
        Some(("keepPrefix", "`keepPrefix` needs a `prefix`", "write `prefix:` in place of `path:`"))
    } else if is_written_empty(&format!("{key}.methods")) {
        Some(("methods", "a route with no methods matches nothing", "list some, as in [GET, POST]"))
    } else if spec.cors.as_ref().is_some_and(allows_anyone) {
        Some(("cors", "browsers refuse credentials from the origin `*`", "list the origins"))
    } else if job.context.target.prefix.join(&path) == "/" {
        Some(("path", "Fission cannot route `/` alone", "use a longer path"))
    } else {
        None
    };
    if let Some((at, message, hint)) = problem {
        job.refuse(&format!("{key}.{at}"), message, hint);
    }
    Route { path, matching, methods: methods.into_iter().collect(), cors: spec.cors.clone() }
}

fn check_queue(job: &mut Job<'_>, key: &str, queue: &Queue) {
    let target = &job.context.target;
    let ask = "ask an admin to add it to the plan's `queues`";
    if queue.metadata.is_none() && queue.kind != QueueKind::Kafka {
        job.refuse(key, "only Kafka can be read without KEDA", "add the scaler's `metadata`");
    }
    let rules: Vec<_> = target.plan.queues.iter().filter(|rule| rule.kind == queue.kind).collect();
    if rules.is_empty() {
        return job.refuse(&format!("{key}.type"), "the plan does not allow this kind of queue", ask);
    }
    let matches = |pattern: &String, text: &str| {
        let pattern = pattern.replace("{tenant}", target.tenant.as_str());
        pattern.strip_suffix('*').map_or(pattern == text, |start| text.starts_with(start))
    };
    let metadata = || queue.metadata.iter().flatten();
    let named = [
        ("topic", Some(&queue.topic)),
        ("responseTopic", queue.response_topic.as_ref()),
        ("errorTopic", queue.error_topic.as_ref()),
    ];
    let in_metadata =
        metadata().filter(|(name, _)| matches!(name.as_str(), "topic" | "queueName" | "listName" | "subject"));
    let topics = named
        .into_iter()
        .filter_map(|(at, topic)| Some((at, topic?)))
        .chain(in_metadata.map(|(_, topic)| ("metadata", topic)));
    for (at, topic) in topics {
        if !topic.split(',').all(|one| rules.iter().flat_map(|rule| &rule.topics).any(|pattern| matches(pattern, one)))
        {
            job.refuse(
                &format!("{key}.{at}"),
                format!("the plan does not allow the topic `{}`", one_line(topic, 80)),
                ask,
            );
        }
    }
    for (name, addresses) in metadata().filter(|(name, _)| BROKER_KEYS.iter().any(|key| key.eq_ignore_ascii_case(name)))
    {
        if !addresses
            .split(',')
            .all(|one| rules.iter().flat_map(|rule| &rule.brokers).any(|pattern| matches(pattern, one.trim())))
        {
            job.refuse(&format!("{key}.metadata.{name}"), "the plan does not allow this broker", ask);
        }
    }
}
