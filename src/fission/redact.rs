//! What must be kept out of anything that a starting function prints.

use std::collections::BTreeSet;

use crate::cluster::{Api, Error, object_path};
use model::{
    names::{Namespace, TargetId},
    release::{DataKind, Revision},
    sops::Redactor,
};
use planner::{
    Observed,
    render::{Key, Kind, labels::Part},
};

/// Reads the Secrets from the cluster and not from git, so that those an admin made are covered too. If this fails,
/// the function's output must not be read.
pub async fn redactor(
    api: &Api,
    namespace: &Namespace,
    function: &Observed,
    revision: &Revision,
) -> Result<Redactor, Error> {
    let target_id = if let Some(Part::Target(target_id)) = function.owner.as_ref().map(|it| it.part) {
        target_id
    } else {
        TargetId::PRODUCTION
    };
    let mut redactor = Redactor::default();
    for secret in revision.data().filter(|data| data.kind == DataKind::Secret).collect::<BTreeSet<_>>() {
        let key = Key::new(Kind::Secret, namespace, secret.object_name(target_id).as_str());
        redactor.add_secret(&api.find::<serde_json::Value>(&object_path(&key)).await?.unwrap_or_default());
    }
    Ok(redactor)
}
