//! What calls a release: its routes, schedules, queues and checks.

use serde::{Deserialize, Serialize};

use super::{Check, DataVersions};
use crate::{
    manifest::{Cors, Queue},
    values::{Cron, Method, RoutePath},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Triggers {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
    /// The routes are below the target's private address, and not below its prefix.
    #[serde(skip_serializing_if = "super::is_default")]
    pub private: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub schedules: Vec<Cron>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<Queue>,
    /// Each is called once, before any of the others points at the release.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    /// The exact secrets that the queues log in with.
    #[serde(skip_serializing_if = "DataVersions::is_empty")]
    pub versions: DataVersions,
}

/// An HTTP route. Its path is relative to the target's prefix.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub path: RoutePath,
    pub matching: Matching,
    pub methods: Vec<Method>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cors: Option<Cors>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Matching {
    Exact,
    StripPrefix,
    KeepPrefix,
}

impl Route {
    /// Two routes with one identity match the same paths.
    pub fn identity(&self) -> (String, bool) {
        match self.matching {
            Matching::Exact => (self.path.shape(), false),
            _ => (self.path.as_str().trim_end_matches('/').to_owned(), true),
        }
    }
}
