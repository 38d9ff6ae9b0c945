//! What there is to import, whether it came from files or from a cluster.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::{
    code::{Code, CodeError},
    fields::Fields,
};

#[derive(Debug, Default)]
pub struct Inventory {
    pub objects: Vec<Object>,
    /// Archives by the URL that a Package names them with.
    pub archives: BTreeMap<String, Result<Code, CodeError>>,
    /// ConfigMaps from the same namespace or project folder. Only those that a function names are imported.
    pub configs: Vec<Object>,
    /// What had to be guessed, each with the title of its object.
    pub notes: Vec<(String, String)>,
}

/// Metadata that the API server, kubectl or the Fission CLI wrote, and that means nothing elsewhere.
const BOOKKEEPING: [&str; 3] = ["fission-name", "fission-uid", "kubectl.kubernetes.io/last-applied-configuration"];

#[derive(Clone, Debug)]
pub struct Object {
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    pub fields: Fields,
}

impl Object {
    pub fn new(mut value: Value) -> Self {
        if let Some(annotations) = value.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
            annotations.retain(|key, _| !BOOKKEEPING.contains(&key.as_str()));
        }
        let mut fields = Fields::new(value);
        let kind = fields.text("kind").unwrap_or_else(|| "document".into());
        let name = fields.text("metadata.name").or_else(|| fields.text("name")).unwrap_or_default();
        let namespace = fields.text("metadata.namespace");
        fields.take("apiVersion");
        for key in
            ["creationTimestamp", "finalizers", "generation", "managedFields", "resourceVersion", "selfLink", "uid"]
        {
            fields.take(&format!("metadata.{key}"));
        }
        Self { kind, name, namespace, fields }
    }

    /// The object's name in the report.
    pub fn title(&self) -> String {
        format!("{} {}", self.kind, self.name)
    }

    /// Takes the `{name, namespace}` reference at `path`.
    pub fn take_reference(&mut self, path: &str) -> Option<Reference> {
        let namespace = self.fields.text(&format!("{path}.namespace")).or_else(|| self.namespace.clone());
        Some(Reference { name: self.fields.text(&format!("{path}.name"))?, namespace })
    }

    /// The fields that nothing carried over. A status only describes the old objects.
    pub fn remaining(mut self) -> Vec<String> {
        self.fields.take("status");
        self.fields.remaining()
    }
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub name: String,
    pub namespace: Option<String>,
}

/// Where in a list of objects each kind and name is.
pub struct Index(HashMap<(String, String), Vec<Place>>);

/// An index into the list, and that object's namespace.
type Place = (usize, Option<String>);

impl Index {
    pub fn of(objects: &[Object]) -> Self {
        let mut places = HashMap::<_, Vec<_>>::new();
        for (place, Object { kind, name, namespace, .. }) in objects.iter().enumerate() {
            places.entry((kind.clone(), name.clone())).or_default().push((place, namespace.clone()));
        }
        Self(places)
    }

    /// Spec files often leave a namespace out, or disagree on it, so a name that only one object has is enough.
    pub fn find(&self, kind: &str, wanted: &Reference) -> Option<usize> {
        match &self.0.get(&(kind.to_owned(), wanted.name.clone()))?[..] {
            [(only, _)] => Some(*only),
            named => named.iter().find(|(_, namespace)| *namespace == wanted.namespace).map(|(place, _)| *place),
        }
    }
}
