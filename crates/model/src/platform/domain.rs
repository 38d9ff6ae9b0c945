//! How a target's `host` is reached from outside the cluster.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::overlap::RESERVED_SEGMENTS;
use crate::{
    names::{AnnotationKey, ForeignName, Namespace},
    values::Host,
};

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Domain {
    Ingress(Ingress),
    Gateway(Gateway),
}

/// An Ingress for the `host`, in Fission's namespace.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Ingress {
    /// The Secret with the certificate. It must be in Fission's namespace, where cert-manager would make it.
    pub tls_secret: ForeignName,
    /// Default: the cluster's default IngressClass.
    pub class_name: Option<String>,
    #[serde(default)]
    pub annotations: BTreeMap<AnnotationKey, String>,
}

/// An HTTPRoute for the `host`, in Fission's namespace. The certificate belongs to the Gateway's listener.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Gateway {
    pub name: ForeignName,
    /// Default: Fission's.
    pub namespace: Option<Namespace>,
    /// The listener. Default: every one that takes the host.
    pub section_name: Option<String>,
    #[serde(default)]
    pub annotations: BTreeMap<AnnotationKey, String>,
}

impl Domain {
    /// Whether a route at `path`, on a host with no prefix, can be exposed without any path of the router's own.
    pub fn can_expose(path: &str) -> bool {
        path.split('/').nth(1).is_some_and(|first| !first.starts_with('{') && !RESERVED_SEGMENTS.contains(&first))
    }

    /// The error is the key to point at, and what is wrong with it.
    pub(super) fn of(
        host: Option<&Host>,
        ingress: Option<Ingress>,
        gateway: Option<Gateway>,
    ) -> Result<Option<Self>, (&'static str, &'static str)> {
        let (key, domain) = match (ingress, gateway) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => return Err(("gateway", "give an `ingress` or a `gateway`, not both")),
            (Some(ingress), None) => ("ingress", Self::Ingress(ingress)),
            (None, Some(gateway)) => ("gateway", Self::Gateway(gateway)),
        };
        match host {
            Some(host) if !host.as_str().contains(':') => Ok(Some(domain)),
            _ => Err((key, "this needs a `host`, with no port")),
        }
    }
}
