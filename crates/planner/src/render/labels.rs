//! The labels and annotations that say whose an object is.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::Key;
use model::{
    digest::Digest,
    names::{FunctionName, Namespace, PreviewId, StageName, TargetId, TenantName},
};

pub const MANAGER: &str = "fission-gitops";

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";
pub const INSTALLATION: &str = "fission-gitops.io/installation";
pub const TENANT: &str = "fission-gitops.io/tenant";
pub const FUNCTION: &str = "fission-gitops.io/function";
pub const PREVIEW: &str = "fission-gitops.io/preview";
pub const STAGE: &str = "fission-gitops.io/stage";
pub const PART: &str = "fission-gitops.io/part";
/// The [`PART`] of a pod of Fission's router that is being retired.
pub const OLD_ROUTER: &str = "old-router";

/// A digest of the object's owner and its own name. A copy of our labels and annotations on another object therefore
/// does not make that one ours.
pub const MARK: &str = "fission-gitops.io/mark";
/// The fingerprint that was last written, which tells drift from a change that was asked for.
pub const APPLIED: &str = "fission-gitops.io/applied";
/// On a trigger: the commit that last changed it.
pub const COMMIT: &str = "fission-gitops.io/commit";
/// On a Package: the SHA-256 of the archive that was packed.
pub const ARCHIVE: &str = "fission-gitops.io/archive";
/// On an Environment that builds, and so on its pods: the script that wraps each build.
pub const BUILD_SCRIPT: &str = "fission-gitops.io/build-script";
/// The names of the annotations that the platform file has given an object, with commas between them.
pub const GIVEN_ANNOTATIONS: &str = "fission-gitops.io/given-annotations";
/// On a Namespace that we made, as opposed to one that we adopted.
pub const CREATED: &str = "fission-gitops.io/created";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub tenant: TenantName,
    pub part: Part,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    /// The guardrails of all of the tenant's namespaces.
    Guardrails,
    Target(TargetId),
    /// What we keep about the tenant in our own namespace.
    State,
}

impl Owner {
    pub fn state_of(tenant: &TenantName) -> Self {
        Self { tenant: tenant.clone(), part: Part::State }
    }

    pub fn labels(&self, installation: &Namespace, function: Option<&FunctionName>) -> Map<String, Value> {
        let part = match self.part {
            Part::Guardrails => Some((PART, "guardrails".to_owned())),
            Part::State => Some((PART, "state".to_owned())),
            Part::Target(id) if let Some(stage) = id.stage() => Some((STAGE, stage.to_string())),
            Part::Target(id) => id.preview_id().map(|preview| (PREVIEW, preview.to_string())),
        };
        let always = [
            (MANAGED_BY, MANAGER.to_owned()),
            (INSTALLATION, installation.to_string()),
            (TENANT, self.tenant.to_string()),
        ];
        let labels = always.into_iter().chain(part).chain(function.map(|name| (FUNCTION, name.to_string())));
        labels.map(|(key, value)| (key.to_owned(), value.into())).collect()
    }

    pub fn from_labels(labels: &BTreeMap<&str, &str>, installation: &Namespace) -> Option<Self> {
        let label = |key| labels.get(key).copied();
        if label(INSTALLATION)? != installation.as_str() {
            return None;
        }
        let part = match (label(PART), label(PREVIEW)) {
            (Some("guardrails"), _) => Part::Guardrails,
            (Some("state"), _) => Part::State,
            (_, Some(preview)) => Part::Target(preview.parse::<PreviewId>().ok()?.into()),
            (_, None) if let Some(stage) = label(STAGE) => Part::Target(stage.parse::<StageName>().ok()?.into()),
            (_, None) => Part::Target(TargetId::PRODUCTION),
        };
        Some(Self { tenant: label(TENANT)?.parse().ok()?, part })
    }

    pub fn mark(&self, installation: &Namespace, key: &Key) -> Digest {
        let target_id = if let Part::Target(target_id) = self.part { Some(target_id) } else { None };
        Digest::of(&(installation, &self.tenant, target_id, key.kind, &key.namespace, &key.name))
    }
}

/// Whether a label is one that we set. Others are left to whoever added them.
pub fn is_our_label(key: &str) -> bool {
    key == MANAGED_BY || key == POD_SECURITY || key.starts_with("fission-gitops.io/")
}
