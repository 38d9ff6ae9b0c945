//! The router's one table of routes for all namespaces, and each HTTPTrigger's condition.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use http::StatusCode;
use parking_lot::Mutex;
use regex::Regex;
use serde_json::Value;

use super::{Fission, install::served, json::Json, kubernetes::Kind};

#[derive(Default)]
pub struct Routes {
    /// They are in the order of precedence.
    table: Mutex<Vec<Route>>,
    /// Compiling is too slow to repeat in every pass. An invalid template is `None`.
    compiled: Mutex<HashMap<String, Option<Arc<Regex>>>>,
}

#[derive(Clone)]
pub struct Route {
    pub trigger: Arc<Value>,
    /// Each Function with its weight.
    functions: Vec<(Arc<Value>, u64)>,
    path: String,
    is_prefix: bool,
    pattern: Arc<Regex>,
    methods: Vec<String>,
}

impl Route {
    fn host(&self) -> &str {
        self.trigger["spec"]["host"].text()
    }

    fn shadows(&self, other: &Self) -> bool {
        (self.host(), &self.path, self.is_prefix) == (other.host(), &other.path, other.is_prefix)
            && self.methods.iter().any(|method| other.methods.contains(method))
    }

    /// Fission draws from one number too many, and the last Function gets that one whatever its weight.
    pub fn draw(&self) -> &Arc<Value> {
        let drawn = fastrand::u64(0..=self.functions.iter().map(|(_, weight)| weight).sum());
        let mut below = 0;
        let chosen = self.functions.iter().find(|(_, weight)| {
            below += weight;
            drawn < below
        });
        &chosen.or(self.functions.last()).unwrap().0
    }

    /// The value of each `{variable}` in `path`.
    pub fn variables<'a>(&'a self, path: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let found = self.pattern.captures(path).unwrap();
        self.pattern.capture_names().flatten().map(move |name| (name, found.name(name).map_or("", |it| it.as_str())))
    }
}

impl Routes {
    /// `path` is decoded, and is not cleaned of dots or doubled slashes.
    pub fn find(&self, method: &str, host: &str, path: &str) -> Result<Route, StatusCode> {
        let table = self.table.lock();
        let mut matching =
            table.iter().filter(|it| ["", host].contains(&it.host()) && it.pattern.is_match(path)).peekable();
        matching.peek().ok_or(StatusCode::NOT_FOUND)?;
        matching
            .find(|route| route.methods.iter().any(|it| it == method))
            .cloned()
            .ok_or(StatusCode::METHOD_NOT_ALLOWED)
    }

    fn compile(&self, template: &str, is_prefix: bool) -> Option<Arc<Regex>> {
        let expression = format!("^{}{}", expression(template)?, if is_prefix { "" } else { "$" });
        self.compiled.lock().entry(expression).or_insert_with_key(|it| Regex::new(it).ok().map(Arc::new)).clone()
    }
}

/// A variable's own expression is spliced in as it is, and may have braces of its own.
fn expression(template: &str) -> Option<String> {
    let Some((literal, rest)) = template.split_once('{') else { return Some(regex::escape(template)) };
    let mut depth = 1;
    let (variable, rest) = rest.split_once(|character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        depth == 0
    })?;
    let (name, inner) = variable.split_once(':').unwrap_or((variable, "[^/]+"));
    Some(format!("{}(?P<{name}>{inner}){}", regex::escape(literal), expression(rest)?))
}

/// The error is the reason in the trigger's condition.
fn routes_of(fission: &Fission, trigger: &Arc<Value>) -> Result<Vec<Route>, &'static str> {
    let (spec, reference) = (&trigger["spec"], &trigger["spec"]["functionref"]);
    let mut weights: Vec<_> = match reference["type"].text() {
        "function-weights" => {
            reference["functionweights"].fields().map(|(name, it)| (&**name, it.number_or(0))).collect()
        }
        _ => vec![(reference["name"].text(), 1)],
    };
    weights.sort_unstable();
    let find = |(name, weight)| Some((fission.cache.get(Kind::FUNCTION, trigger.namespace(), name)?, weight));
    let functions: Option<Vec<_>> = weights.into_iter().map(find).collect();
    let functions = functions.filter(|all| !all.is_empty()).ok_or("FunctionNotFound")?;

    let mut methods: Vec<_> = spec["methods"].items().iter().map(|it| it.text().to_owned()).collect();
    methods.extend(spec["method"].as_str().filter(|it| !it.is_empty()).map(str::to_owned));
    methods.extend(spec.get("corsConfig").map(|_| "OPTIONS".to_owned()));
    let shapes = match spec["prefix"].text() {
        "" => vec![(spec["relativeurl"].text().to_owned(), false)],
        prefix if prefix.ends_with('/') => vec![(prefix.to_owned(), true)],
        prefix => vec![(prefix.to_owned(), false), (format!("{prefix}/"), true)],
    };
    let route = |(path, is_prefix): (String, bool)| {
        let pattern = fission.routes.compile(&path, is_prefix).ok_or("InvalidRouteTemplate")?;
        let (trigger, functions, methods) = (trigger.clone(), functions.clone(), methods.clone());
        Ok(Route { trigger, functions, path, is_prefix, pattern, methods })
    };
    shapes.into_iter().map(route).collect()
}

pub async fn reconcile(fission: &Fission) {
    let triggers = served(fission, "router", Kind::HTTP_TRIGGER);
    let routes: Vec<_> = triggers.iter().map(|trigger| routes_of(fission, trigger)).collect();
    let mut table: Vec<_> = routes.iter().flatten().flatten().cloned().collect();
    // The sort is stable, so namespace and name decide between routes of the same second.
    table.sort_by_cached_key(|route| {
        let created = route.trigger["metadata"]["creationTimestamp"].text().to_owned();
        (route.host().is_empty(), route.is_prefix.then_some(Reverse(route.path.len())), created)
    });
    fission.routes.table.lock().clone_from(&table);

    for (trigger, routes) in triggers.iter().zip(routes) {
        let is_shadowed = |route: &Route| {
            table.iter().find(|it| it.shadows(route)).is_some_and(|winner| winner.trigger.uid() != trigger.uid())
        };
        let verdict =
            routes.and_then(|it| if it.iter().any(is_shadowed) { Err("RouteConflict") } else { Ok("RouteAdmitted") });
        fission.api.set_condition(Kind::HTTP_TRIGGER, trigger, "RouteAdmitted", verdict).await;
    }
}
