//! Writes whose answers go straight into the cache, so that the next plan need not wait for a watch.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Preconditions},
};
use kube::{ResourceExt, core::DynamicObject};
use serde::Deserialize;
use serde_json::Value;

use super::{Api, Cache, Error, cache::Via, collection_path, object_path};
use model::names::Namespace;
use planner::{
    Observed,
    api::{Resource, TriggerSpec},
    render::{DesiredObject, Key, Kind, labels, owned_fields},
};

#[derive(Clone)]
pub struct Writer {
    pub api: Api,
    pub cache: Arc<Cache>,
}

impl Writer {
    /// Puts what the API server answered into the cache.
    pub fn observe(&self, kind: Kind, answer: Value) {
        self.cache.observe(self.parse(kind, answer), Via::Write);
    }

    fn parse(&self, kind: Kind, answer: Value) -> Observed {
        Observed::parse(kind, &self.cache.installation, answer)
    }

    /// Returns false if the object already exists, in which case the cache now has it.
    pub async fn create(&self, key: &Key, body: String) -> Result<bool, Error> {
        match self.api.create(&collection_path(key.kind, key.namespace.as_ref()), body).await {
            Ok(created) => {
                self.cache.observe(Observed { is_as_accepted: true, ..self.parse(key.kind, created) }, Via::Write)
            }
            // The watch filters by label, so an object that lost its labels is missing from the cache but exists.
            Err(error) if error.code() == Some(409) => {
                let existing: Value = self.api.get(&object_path(key)).await?;
                if self.belongs_to_another(key.kind, &existing) {
                    return Err(Error::Taken);
                }
                self.observe(key.kind, existing);
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Whether an object with a name that we want was made by another installation, or by hand.
    fn belongs_to_another(&self, kind: Kind, object: &Value) -> bool {
        if kind.is_cluster_wide() {
            return false;
        }
        let Ok(object) = DynamicObject::deserialize(object) else { return true };
        let installation = object.labels().get(labels::INSTALLATION);
        // The names of other kinds are ours by construction, but these could be anyone's.
        let has_common_name = matches!(kind, Kind::Secret | Kind::ConfigMap | Kind::ServiceAccount);
        installation.is_some_and(|name| name != self.cache.installation.as_str())
            || (has_common_name && !object.annotations().contains_key(labels::MARK))
    }

    /// Patches the fields that we own. Returns false if that changed nothing.
    pub async fn update(&self, object: &DesiredObject, observed: &Observed) -> Result<bool, Error> {
        let mut patch = object.body();
        owned_fields::add_removals(&mut patch, &observed.owned_fields());
        // The patch fails if the object has changed since it was planned, however late it arrives.
        patch["metadata"]["resourceVersion"] = observed.revision.to_string().into();
        if let (Kind::Package, Some(fields)) = (object.key.kind, patch.as_object_mut()) {
            fields.remove("spec");
        }
        let updated = match self.api.merge(&object_path(&object.key), &patch).await {
            Ok(updated) => self.parse(object.key.kind, updated),
            Err(error) if error.code() == Some(409) => return self.refresh(observed).await.map(|()| false),
            Err(error) => return self.forget_if_gone(observed, error).map(|()| false),
        };
        // Only a patch that changed nothing proves that the difference is the API server's own doing.
        let is_as_accepted = updated.fingerprint == observed.fingerprint;
        self.cache.observe(Observed { is_as_accepted, ..updated }, Via::Write);
        Ok(!is_as_accepted)
    }

    /// Reads an object that the cache is behind on, so that the next plan need not wait for the watch.
    async fn refresh(&self, observed: &Observed) -> Result<(), Error> {
        let answer = self.api.get(&object_path(&observed.key)).await;
        answer.map(|now| self.observe(observed.key.kind, now)).or_else(|error| self.forget_if_gone(observed, error))
    }

    /// Deletes the object by its UID, so that another that has taken its name is left alone.
    pub async fn delete(&self, observed: &Observed) -> Result<(), Error> {
        let same_object = Preconditions { uid: Some(observed.uid.to_string()), resource_version: None };
        self.cache_deletion(observed, self.api.delete(&object_path(&observed.key), Some(same_object)).await)
    }

    pub(super) fn cache_deletion(&self, observed: &Observed, answer: Result<(), Error>) -> Result<(), Error> {
        answer.map(|()| self.cache.mark_terminating(observed)).or_else(|error| self.forget_if_gone(observed, error))
    }

    /// Treats a 404 as success, and drops the object from the cache.
    fn forget_if_gone(&self, observed: &Observed, error: Error) -> Result<(), Error> {
        if error.code() != Some(404) {
            return Err(error);
        }
        self.cache.forget(&observed.key, observed.revision);
        Ok(())
    }

    /// The Functions that any trigger points at. This asks the API server, since the cache lacks others' triggers.
    pub async fn functions_in_use(&self, namespace: &Namespace) -> Result<HashSet<String>, Error> {
        let list =
            async |kind| self.api.list::<Resource<TriggerSpec>>(&collection_path(kind, Some(namespace)), "").await;
        let triggers = futures::future::try_join_all(Kind::TRIGGERS.map(list)).await?;
        Ok(triggers
            .iter()
            .flatten()
            .flat_map(|trigger| trigger.spec.functionref.functions())
            .map(str::to_owned)
            .collect())
    }

    /// Creates our own namespace, which holds the records and the Lease, unless it exists.
    pub async fn ensure_home(&self) -> Result<(), Error> {
        let home = &self.cache.installation;
        if self.cache.read().inventory.get(&Key::new(Kind::Namespace, home, home.as_str())).is_some() {
            return Ok(());
        }
        let metadata = ObjectMeta { name: Some(home.to_string()), ..Default::default() };
        let namespace = core::Namespace { metadata, ..Default::default() };
        match self.api.post(&collection_path(Kind::Namespace, None), &namespace).await {
            Err(error) if error.code() != Some(409) => Err(error),
            _ => Ok(()),
        }
    }
}
