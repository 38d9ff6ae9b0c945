//! The Secrets and ConfigMaps that releases read. Each version has an immutable object of its own.

use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use model::{
    release::{DataKind, DataRef},
    sops::Values,
    source::Data,
};
use secrecy::ExposeSecret;

use super::{DesiredObject, Key, Kind, Renderer};

impl Renderer {
    pub fn data_key(&self, data: &DataRef) -> Key {
        let kind = match data.kind {
            DataKind::Secret => Kind::Secret,
            DataKind::Config => Kind::ConfigMap,
        };
        self.key(kind, &data.object_name(self.target.id))
    }

    /// The object of a version whose values are not at hand, with none in it. It is only for a forecast.
    pub(crate) fn data_stand_in(&self, data: DataRef) -> Option<DesiredObject> {
        Some(self.data_object(&Data { kind: data.kind, name: data.name, id: data.version?, values: Values::new() }))
    }

    pub(super) fn data_object(&self, data: &Data) -> DesiredObject {
        let key = self.data_key(&data.reference());
        let values = data.values.iter().map(|(key, value)| (key.to_string(), value.expose_secret().to_owned()));
        // The API server drops an empty map, which would then look like drift.
        let values = (!data.values.is_empty()).then_some(values);
        let immutable = Some(true);
        match data.kind {
            DataKind::Secret => {
                let data = values.map(|values| values.map(|(key, value)| (key, ByteString(value.into()))).collect());
                self.object(key, None, Secret { data, immutable, ..Secret::default() })
            }
            DataKind::Config => self.object(
                key,
                None,
                ConfigMap { data: values.map(Iterator::collect), immutable, ..ConfigMap::default() },
            ),
        }
    }
}
