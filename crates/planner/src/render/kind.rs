//! Every kind of object that is written, watched and pruned.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! kinds {
    ($($kind:ident $api_version:literal $plural:literal,)*) => {
        /// In the order in which they are created.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum Kind { $($kind),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn api_version(self) -> &'static str {
                match self { $(Self::$kind => $api_version),* }
            }

            pub fn plural(self) -> &'static str {
                match self { $(Self::$kind => $plural),* }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => stringify!($kind)),* }
            }
        }
    };
}

kinds! {
    Namespace "v1" "namespaces",
    ResourceQuota "v1" "resourcequotas",
    LimitRange "v1" "limitranges",
    NetworkPolicy "networking.k8s.io/v1" "networkpolicies",
    ServiceAccount "v1" "serviceaccounts",
    Role "rbac.authorization.k8s.io/v1" "roles",
    RoleBinding "rbac.authorization.k8s.io/v1" "rolebindings",
    FissionTenant "fission.io/v1" "fissiontenants",
    Secret "v1" "secrets",
    ConfigMap "v1" "configmaps",
    Environment "fission.io/v1" "environments",
    Package "fission.io/v1" "packages",
    Function "fission.io/v1" "functions",
    HTTPTrigger "fission.io/v1" "httptriggers",
    TimeTrigger "fission.io/v1" "timetriggers",
    MessageQueueTrigger "fission.io/v1" "messagequeuetriggers",
    Ingress "networking.k8s.io/v1" "ingresses",
    HTTPRoute "gateway.networking.k8s.io/v1" "httproutes",
}

impl Kind {
    pub const TRIGGERS: [Self; 3] = [Self::HTTPTrigger, Self::TimeTrigger, Self::MessageQueueTrigger];

    pub fn is_trigger(self) -> bool {
        Self::TRIGGERS.contains(&self)
    }

    pub fn is_fission(self) -> bool {
        self.api_version() == "fission.io/v1"
    }

    pub fn is_domain(self) -> bool {
        matches!(self, Self::Ingress | Self::HTTPRoute)
    }

    /// Whether a cluster that runs Fission may lack it.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::FissionTenant | Self::HTTPRoute)
    }

    pub fn is_cluster_wide(self) -> bool {
        matches!(self, Self::Namespace | Self::FissionTenant)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
