//! A function's routes, schedules, queues and checks, with their defaults and within its plan.

use std::collections::{BTreeSet, HashSet};

use secrecy::ExposeSecret;

use super::{Data, compile::Job};
use crate::{
    limits,
    manifest::{CheckSpec, Manifest, Queue, QueueKind, Reach, RouteSpec},
    names::FunctionName,
    platform::{Domain, Language},
    release::{Check, Matching, Request, Route, Triggers},
    text::one_line,
    values::{Method, RoutePath},
    yaml::Switch,
};

const ASK: &str = "ask an admin to add it to the plan's `queues`";

/// `app` is the language of a function that is a web framework's app.
pub fn resolve(job: &mut Job<'_>, manifest: &Manifest, name: &FunctionName, app: Option<Language>) -> Triggers {
    let usual = || {
        let (matching, methods) = match app {
            // An app has routes of its own, so it is given every path below its name.
            Some(app) => (Matching::StripPrefix, Method::ALL.into_iter().filter(|it| app.answers(*it)).collect()),
            None if manifest.private => (Matching::Exact, vec![Method::Get, Method::Post, Method::Put, Method::Delete]),
            None => (Matching::Exact, vec![Method::Get]),
        };
        vec![Route { path: RoutePath::of_function(name), matching, methods, cors: None }]
    };
    let routes = match &manifest.http {
        Some(Switch::Off) if manifest.private => {
            job.refuse(
                "http",
                "with `http: false` nothing could call this private function",
                "remove it; the function has no public route",
            );
            Vec::new()
        }
        Some(Switch::Off) => Vec::new(),
        None if !manifest.private && job.is_background => Vec::new(),
        None | Some(Switch::On) => usual(),
        Some(Switch::Set(specs)) if specs.len() > limits::ROUTES => {
            job.refuse("http", format!("a function may have {} routes", limits::ROUTES), "use a `prefix`");
            Vec::new()
        }
        Some(Switch::Set(specs)) => {
            let mut taken = HashSet::new();
            let mut routes = Vec::new();
            for (index, spec) in specs.iter().enumerate() {
                let key = format!("http.{index}");
                let route = route(job, &key, spec, name, manifest.private);
                if let Some(method) = route.methods.iter().find(|method| !taken.insert((route.identity(), **method))) {
                    job.refuse(&key, format!("{method} {} is listed twice", route.path), "remove one");
                }
                routes.push(route);
            }
            routes
        }
    };
    for (index, cron) in manifest.schedule.iter().enumerate() {
        if let Some((message, hint)) = cron.objection() {
            job.refuse(&format!("schedule.{index}"), message, hint);
        }
    }
    for (index, queue) in manifest.queues.iter().enumerate() {
        check_queue(job, &format!("queues.{index}"), queue);
    }
    if manifest.checks.len() > limits::CHECKS {
        job.refuse("checks", format!("a function may have {} checks", limits::CHECKS), "keep those that say most");
    }
    let checks = manifest.checks.iter().take(limits::CHECKS).enumerate();
    let checks = checks.filter_map(|(index, spec)| check(job, &format!("checks.{index}"), spec, &routes)).collect();
    let triggers = Triggers { routes, checks, private: manifest.private, ..Triggers::default() };
    if !job.context.target.has_background_triggers {
        return triggers;
    }
    Triggers { schedules: manifest.schedule.clone(), queues: manifest.queues.clone(), ..triggers }
}

fn check(job: &mut Job<'_>, key: &str, spec: &CheckSpec, routes: &[Route]) -> Option<Check> {
    if spec.status.is_some_and(|status| !(200..600).contains(&status)) {
        job.refuse(&format!("{key}.status"), "this is not the status of an HTTP answer", "use 200 to 599");
    }
    let request = Request::to(routes, spec.method, spec.path.clone());
    match request.and_then(|request| request.deliver(routes, &job.context.target.prefix).map(|_| request)) {
        Ok(request) => Some(Check {
            request: Request { headers: spec.headers.clone(), body: spec.body.clone().unwrap_or_default(), ..request },
            status: spec.status,
            contains: spec.contains.clone(),
            within: spec.within,
        }),
        Err(error) => {
            job.refuse(&format!("{key}.path"), error.to_string(), Route::hint(routes));
            None
        }
    }
}

fn route(job: &mut Job<'_>, key: &str, spec: &RouteSpec, name: &FunctionName, is_private: bool) -> Route {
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
    } else if is_private {
        spec.keep_prefix.then_some(("keepPrefix", "a private function's prefix is a secret", "remove `keepPrefix`"))
    } else if job.context.target.domain.is_some() && !Domain::can_expose(&job.context.target.prefix.join(&path)) {
        Some((
            "path",
            "on a domain, this would expose paths of the router's own",
            "start with a fixed segment that the platform does not reserve, such as /api",
        ))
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
    if queue.metadata.is_none() && queue.kind != QueueKind::Kafka {
        job.refuse(key, "only Kafka can be read without KEDA", "add the scaler's `metadata`");
    }
    if queue.metadata.is_none() && queue.secret.is_some() {
        let message = "Fission's own Kafka consumer takes no secret";
        job.refuse(&format!("{key}.secret"), message, "remove it, or add `metadata` to use KEDA");
    }
    let target = &job.context.target;
    if !target.plan.queues.iter().any(|rule| rule.kind == queue.kind) {
        return job.refuse(&format!("{key}.type"), "the plan does not allow this kind of queue", ASK);
    }
    for (at, reach) in queue.reaches().into_iter().filter(|(_, reach)| !target.may_reach(queue.kind, reach)) {
        let (message, hint): (_, String) = match reach {
            Reach::Topic(ref name) | Reach::Group(ref name) if target.is_productions(queue.kind, &reach) => (
                format!("`{}` is production's, so {} may not use it", one_line(name, 80), target.id.title()),
                format!("set `queues` under `stages.{}`, to topics of its own or to []", target.id),
            ),
            Reach::Topic(topic) => {
                (format!("the plan does not allow the topic `{}`", one_line(&topic, 80)), ASK.into())
            }
            Reach::Broker(_) => ("the plan does not allow this broker".into(), ASK.into()),
            Reach::Group(group) => (
                format!("the plan does not allow the consumer group `{}`", one_line(&group, 80)),
                format!("start its name with `{}-`", target.queue_name()),
            ),
            Reach::Indirect => {
                ("a topic or broker cannot come from a variable".into(), "write it in `metadata`".into())
            }
            Reach::Unknown => ("this is not a setting that a queue may have".into(), "correct or remove it".into()),
        };
        job.refuse(&format!("{key}.{at}"), message, hint);
    }
}

/// A scaler reads its secret as it does its `metadata`, so the plan holds there too. Offline, the values are empty.
pub fn check_queue_secret(job: &mut Job<'_>, key: &str, queue: &Queue, secret: &Data) {
    for (name, value) in secret.values.iter().filter(|(_, value)| !value.expose_secret().is_empty()) {
        let reaches = Reach::of(name.as_str(), value.expose_secret());
        if !reaches.iter().all(|reach| job.context.target.may_reach(queue.kind, reach)) {
            job.refuse(key, format!("the plan does not allow the `{name}` in the secret `{}`", secret.name), ASK);
        }
    }
}
