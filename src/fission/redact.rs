//! What must be kept out of anything that a starting function prints.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    cluster::{Api, Error, object_path},
    json::string,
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
        let secret = api.find(&object_path(&key)).await?.unwrap_or_default();
        for value in secret["data"].as_object().into_iter().flat_map(|data| data.values()) {
            redactor.add(&BASE64_STANDARD.decode(string(value)).unwrap_or_default());
        }
    }
    Ok(redactor)
}
