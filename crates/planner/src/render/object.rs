//! One object as it should be.

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Kind,
    labels::{self, Owner},
    owned_fields,
};
use crate::api::Resource;
use model::{
    digest::Digest,
    names::{FunctionName, Namespace},
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Key {
    pub kind: Kind,
    pub namespace: Option<Namespace>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(kind: Kind, namespace: &Namespace, name: &str) -> Self {
        Self { kind, namespace: (!kind.is_cluster_wide()).then(|| namespace.clone()), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

#[derive(Clone)]
pub struct DesiredObject {
    pub key: Key,
    /// Digest of its [`owned_fields`].
    pub fingerprint: Digest,
    /// The body as text, which takes a tenth of the memory of a tree.
    json: Arc<str>,
}

impl DesiredObject {
    /// Adds the type, the name, and our labels and annotations to `body`.
    pub fn new(
        key: Key,
        installation: &Namespace,
        owner: &Owner,
        function: Option<&FunctionName>,
        body: impl Serialize,
    ) -> Self {
        // The fields that every kind has are set on the JSON form, so that this serves all kinds.
        let mut body = json!(body);
        body["apiVersion"] = key.kind.api_version().into();
        body["kind"] = key.kind.name().into();
        let metadata = &mut body["metadata"];
        metadata["name"] = json!(key.name);
        if let Some(namespace) = &key.namespace {
            metadata["namespace"] = json!(namespace);
        }
        for (label, value) in owner.labels(installation, function) {
            metadata["labels"][label] = value;
        }
        owned_fields::drop_nulls(&mut body);
        let fingerprint = Digest::of(&owned_fields::of(key.kind, body.clone()));
        let annotations = &mut body["metadata"]["annotations"];
        annotations[labels::MARK] = json!(owner.mark(installation, &key));
        annotations[labels::APPLIED] = json!(fingerprint);
        Self { key, fingerprint, json: body.to_string().into() }
    }

    /// With one more annotation, which is written but never compared.
    pub fn annotated(&self, name: &str, value: &str) -> Self {
        let mut body = self.body();
        body["metadata"]["annotations"][name] = value.into();
        Self { json: body.to_string().into(), ..self.clone() }
    }

    pub fn json(&self) -> &str {
        &self.json
    }

    pub fn body(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    /// Its `spec`, or the default for a kind whose spec is not an `S`.
    pub fn spec<S: DeserializeOwned + Default>(&self) -> S {
        serde_json::from_str::<Resource<S>>(&self.json).unwrap_or_default().spec
    }

    /// What is compared, which is also safe to show.
    pub fn owned_fields(&self) -> Value {
        owned_fields::of(self.key.kind, self.body())
    }
}

/// Leaves out the body, which may be a Secret's.
impl fmt::Debug for DesiredObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.key, f)
    }
}
