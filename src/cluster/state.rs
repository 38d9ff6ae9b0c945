//! The ConfigMaps in our own namespace that hold a tenant's state.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};

use model::names::{Namespace, TenantName};
use planner::render::labels::Owner;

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
