//! What must be kept out of anything that a starting function prints.

use std::collections::BTreeSet;

use crate::{
    cluster::{Api, Error, object_path},
    names::{Namespace, Slot},
    plan::Live,
    release::Version,
    render::{Key, Kind, marks::Part},
    sops::Redactor,
};

/// Reads the Secrets from the cluster and not from git, so that those an admin made are covered too. If this fails,
/// the function's output must not be read.
pub async fn redactor(api: &Api, namespace: &Namespace, function: &Live, version: &Version) -> Result<Redactor, Error> {
    let slot = if let Some(Part::Slot(slot)) = function.owner.as_ref().map(|it| it.part) { slot } else { Slot::Main };
    let mut redactor = Redactor::default();
    for name in version.secrets().collect::<BTreeSet<_>>() {
        let key = Key::new(Kind::Secret, namespace, name.in_slot(slot).as_str());
        redactor.add_secret(&api.find(&object_path(&key)).await?.unwrap_or_default());
    }
    Ok(redactor)
}
