//! What the cluster's Fission can do. Its versions and modes differ only as these values.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use k8s_openapi::api::{networking::v1::NetworkPolicyPort, rbac::v1::PolicyRule};
use secrecy::{ExposeSecret, SecretSlice};

use crate::render::Kind;
use model::{names::Namespace, platform::Cidr};

#[derive(Debug, Clone, PartialEq)]
pub struct Capabilities {
    /// Where Fission is, or is expected to be installed.
    pub namespace: Namespace,
    /// `None` on a cluster with the CRDs but no executor.
    pub running: Option<Arc<Installation>>,
    /// Triggers have `corsConfig`, and report whether the router took them.
    pub modern_triggers: bool,
    /// The cluster has HTTPRoutes.
    pub gateway_api: bool,
    pub network: Network,
}

/// What tenants' NetworkPolicies have to know of the cluster.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Network {
    /// Function pods fetch their Package from here.
    pub api_servers: Vec<SocketAddr>,
    /// Empty if they could not be found.
    pub resolvers: Vec<Resolver>,
    /// Public ranges that are the cluster's own.
    pub private: Vec<Cidr>,
}

/// Where pods send their DNS queries.
#[derive(Debug, Clone, PartialEq)]
pub struct Resolver {
    pub address: IpAddr,
    /// The Service with that address. A policy applies after the Service has picked a pod, so it must name the pods.
    pub service: Option<Backends>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Backends {
    pub namespace: Namespace,
    pub selector: BTreeMap<String, String>,
    pub ports: Vec<NetworkPolicyPort>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Installation {
    pub version: Option<String>,
    pub tenancy: Tenancy,
    /// Fission always watches this one.
    pub default_namespace: Namespace,
    /// In static mode, the namespaces that the components are told to watch.
    pub listed: BTreeSet<Namespace>,
    /// Every component is running with its current settings.
    pub rolled_out: bool,
    /// The chart's Roles for its own components, to be repeated in each tenant's namespace.
    pub grants: Vec<Grant>,
    /// The key that Fission's components sign their calls with.
    pub auth: Option<Auth>,
    pub prunes_archives: bool,
    /// The namespaces whose Packages the pruner reads. We add none, since the storage service would have to restart.
    pub seen_by_pruner: BTreeSet<Namespace>,
    /// The storage service keeps its archives in its pod.
    pub has_volatile_storage: bool,
    pub kafka: bool,
    pub keda: bool,
}

impl Installation {
    /// 27 for Fission 1.27.0.
    pub fn minor(&self) -> Option<u32> {
        self.version.as_ref()?.strip_prefix("1.")?.split('.').next()?.parse().ok()
    }

    /// How it fails to keep tenants apart. An unknown version is taken for an old one.
    pub fn leaks(&self) -> Vec<Leak> {
        let is_before = |fixed| self.minor().is_none_or(|minor| minor < fixed);
        let leaks = [
            (Leak::Unsigned, self.auth.is_none()),
            (Leak::Token, is_before(25)),
            (Leak::MasterKey, self.auth.is_some() && self.tenancy == Tenancy::Static && is_before(26)),
        ];
        leaks.into_iter().filter_map(|(leak, applies)| applies.then_some(leak)).collect()
    }
}

/// A way in which a tenant's code reaches what is not its own, and that no policy of ours can close.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Leak {
    /// Fission's services answer calls that are not signed.
    Unsigned,
    /// A function or its build script is handed a token that reads every Secret in its namespace.
    Token,
    /// A build can read the copy of the key that signs calls for the whole cluster.
    MasterKey,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tenancy {
    /// A list of namespaces that the components read when they start.
    Static,
    /// A FissionTenant for each namespace.
    Dynamic,
    /// Fission makes the FissionTenant itself.
    Cluster,
}

/// How the router chooses among the routes that match a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precedence {
    /// From Fission 1.26, an exact route comes before a prefix.
    ExactFirst,
    Arbitrary,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Grant {
    pub name: String,
    /// A ServiceAccount in Fission's namespace.
    pub account: String,
    pub rules: Vec<PolicyRule>,
}

#[derive(Debug, Clone)]
pub struct Auth {
    /// The name of its Secret.
    pub name: String,
    pub secret: SecretSlice<u8>,
    pub old_secret: Option<SecretSlice<u8>>,
}

impl PartialEq for Auth {
    fn eq(&self, other: &Self) -> bool {
        let keys = [self, other]
            .map(|auth| (auth.secret.expose_secret(), auth.old_secret.as_ref().map(ExposeSecret::expose_secret)));
        self.name == other.name && keys[0] == keys[1]
    }
}

impl Capabilities {
    /// The newest Fission, not running: for rendering with no cluster at hand.
    pub fn assumed(namespace: Option<&Namespace>) -> Self {
        let namespace = namespace.cloned().unwrap_or_else(Namespace::fission);
        Self { namespace, running: None, modern_triggers: true, gateway_api: true, network: Network::default() }
    }

    /// The kinds that are in use here.
    pub fn kinds(&self) -> impl Iterator<Item = Kind> + use<> {
        let (tenants, routes) =
            (self.running.as_ref().is_some_and(|it| it.tenancy != Tenancy::Static), self.gateway_api);
        Kind::ALL.iter().copied().filter(move |kind| match kind {
            Kind::FissionTenant => tenants,
            Kind::HTTPRoute => routes,
            _ => true,
        })
    }

    /// Whether a function or its build can reach secrets that it does not name.
    pub fn exposes_secrets(&self) -> bool {
        self.running.as_ref().is_some_and(|fission| !fission.leaks().is_empty())
    }

    /// An unknown version is taken for an old one.
    pub fn precedence(&self) -> Precedence {
        let is_old = self.running.as_ref().is_some_and(|fission| fission.minor().is_none_or(|minor| minor < 26));
        if is_old { Precedence::Arbitrary } else { Precedence::ExactFirst }
    }

    /// Whether Fission has to restart before it can serve `namespace`.
    pub fn must_restart_for(&self, namespace: &Namespace) -> bool {
        self.running.as_ref().is_some_and(|it| it.tenancy == Tenancy::Static && !it.listed.contains(namespace))
    }

    /// Where the archives of a Package in `namespace` must also be named, to survive the pruner.
    pub fn pin_namespace(&self, namespace: &Namespace) -> Option<&Namespace> {
        let fission = self.running.as_ref()?;
        (fission.prunes_archives && !fission.seen_by_pruner.contains(namespace)).then_some(&fission.default_namespace)
    }
}

#[cfg(test)]
impl Installation {
    /// As the chart's defaults make it, but with no key.
    pub fn plain(tenancy: Tenancy) -> Self {
        Self {
            version: None,
            tenancy,
            default_namespace: "default".parse().unwrap(),
            listed: BTreeSet::new(),
            rolled_out: true,
            grants: Vec::new(),
            auth: None,
            prunes_archives: true,
            seen_by_pruner: BTreeSet::new(),
            has_volatile_storage: false,
            kafka: false,
            keda: false,
        }
    }
}
