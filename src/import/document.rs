//! A `function.yaml` document as `import` writes it: only what differs from the defaults.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_yaml::Value;

use model::{
    manifest::{Cors, Image, Queue, Resources, Scale, Variable},
    names::{DataName, FunctionName, RuntimeName},
    release::EnvValue,
    values::{Cron, Method, RoutePath},
};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Document {
    pub name: Option<FunctionName>,
    pub runtime: Option<RuntimeName>,
    pub image: Option<Image>,
    pub port: Option<u16>,
    pub entrypoint: Option<String>,
    pub build: Option<Build>,
    #[serde(serialize_with = "routes_or_false")]
    pub http: Vec<Route>,
    pub schedule: Vec<Cron>,
    pub queues: Vec<Queue>,
    pub scale: Option<Scale>,
    #[serde(skip_serializing_if = "model::release::is_default")]
    pub resources: Resources,
    pub requests_per_pod: Option<u16>,
    pub timeout: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<Variable, EnvValue>,
    pub secrets: Vec<DataName>,
    pub configs: Vec<DataName>,
}

/// Writes `false` for no routes, since a function without `http` would get a public route by default.
fn routes_or_false<S: serde::Serializer>(routes: &[Route], serializer: S) -> Result<S::Ok, S::Error> {
    if routes.is_empty() { serializer.serialize_bool(false) } else { routes.serialize(serializer) }
}

#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum Build {
    Enabled(bool),
    Command(String),
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    pub path: Option<RoutePath>,
    pub prefix: Option<RoutePath>,
    pub keep_prefix: Option<bool>,
    pub methods: Vec<Method>,
    pub cors: Option<Cors>,
}

/// YAML without the keys that hold nothing.
pub fn to_yaml(value: &impl Serialize) -> Result<String, serde_yaml::Error> {
    let mut value = serde_yaml::to_value(value)?;
    prune(&mut value);
    serde_yaml::to_string(&value)
}

fn prune(value: &mut Value) {
    match value {
        Value::Mapping(map) => {
            map.retain(|_, child| !child.is_null() && !child.as_sequence().is_some_and(Vec::is_empty));
            map.values_mut().for_each(prune);
        }
        Value::Sequence(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}
