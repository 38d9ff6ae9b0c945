//! The ConfigMaps in our own namespace that hold a tenant's state.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    api::core::v1::ConfigMap,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Preconditions},
};

use super::{Error, Writer, collection_path, object_path};
use model::{
    names::{Namespace, TenantName},
    text,
};
use planner::{
    Compact, Detail, Inventory, Observed,
    render::{Key, Kind, labels::Owner},
};

const FORMAT_ENTRY: &str = "format";
const FORMAT: &str = "1";
/// Holds the ConfigMap's own UID once its restore from a backup has been dealt with.
pub(super) const RESTORED_ENTRY: &str = "restored";

pub(super) type Entries = BTreeMap<String, Compact>;

pub(super) fn entries(config_map: &Observed) -> &Entries {
    static NONE: Entries = Entries::new();
    if let Detail::State(entries) = &config_map.detail { entries } else { &NONE }
}

pub(super) fn is_from_newer_release(config_map: &Observed) -> bool {
    entries(config_map).get(FORMAT_ENTRY).is_some_and(|format| format.text() != FORMAT)
}

/// The tenant's state ConfigMaps, in no order. Anyone can copy our labels, so only our own namespace counts.
pub(super) fn config_maps<'a>(
    inventory: &'a Inventory,
    home: &'a Namespace,
    tenant: &TenantName,
) -> impl Iterator<Item = &'a Arc<Observed>> + use<'a> {
    inventory.owned_by(&Owner::state_of(tenant)).filter(move |object| {
        object.key.kind == Kind::ConfigMap && !object.terminating && object.key.namespace.as_ref() == Some(home)
    })
}

/// A ConfigMap with the labels by which the cache knows it as `tenant`'s state.
pub(crate) fn state_config_map(
    home: &Namespace,
    tenant: &TenantName,
    name: &str,
    data: BTreeMap<String, String>,
) -> ConfigMap {
    let labels = Owner::state_of(tenant).labels(home, None);
    let labels = labels.into_iter().filter_map(|(key, value)| Some((key, value.as_str()?.to_owned()))).collect();
    let metadata = ObjectMeta { name: Some(name.to_owned()), labels: Some(labels), ..ObjectMeta::default() };
    ConfigMap { metadata, data: Some(data), ..ConfigMap::default() }
}

/// Gives the ConfigMap `name` these entries, or deletes it if none is left that matters.
///
/// Fails with a conflict unless it is still as `existing` shows it.
pub(super) async fn write(
    writer: &Writer,
    tenant: &TenantName,
    name: &str,
    existing: Option<&Observed>,
    entries: Entries,
) -> Result<(), Error> {
    let home = &writer.cache.installation;
    let path = object_path(&Key::new(Kind::ConfigMap, home, name));
    let is_empty = entries.keys().all(|entry| [FORMAT_ENTRY, RESTORED_ENTRY].contains(&entry.as_str()));
    let mut data: BTreeMap<_, _> = entries.into_iter().map(|(entry, value)| (entry, value.text())).collect();
    data.insert(FORMAT_ENTRY.to_owned(), FORMAT.to_owned());
    let mut config_map = state_config_map(home, tenant, name, data);
    config_map.metadata.resource_version = existing.map(|existing| existing.revision.to_string());
    let answer = match existing {
        None if is_empty => return Ok(()),
        None => match writer.api.create(&collection_path(Kind::ConfigMap, Some(home)), text::json(&config_map)).await {
            // It exists, and may have lost the labels that the watch knows it by.
            Err(conflict) if conflict.code() == Some(409) => {
                let labelled = writer.api.merge(&path, &ConfigMap { data: None, ..config_map }).await?;
                writer.observe(Kind::ConfigMap, labelled);
                return Err(conflict);
            }
            created => created?,
        },
        Some(existing) if is_empty => {
            let unchanged = Preconditions { resource_version: config_map.metadata.resource_version, uid: None };
            return writer.cache_deletion(existing, writer.api.delete(&path, Some(unchanged)).await);
        }
        Some(_) => writer.api.replace(&path, &config_map).await?,
    };
    writer.observe(Kind::ConfigMap, answer);
    Ok(())
}
