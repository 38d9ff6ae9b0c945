//! Writes whose answers go straight into the cache, so that the next plan need not wait for a watch.

use std::{collections::HashSet, sync::Arc};

use serde_json::{Value, json};

use super::{Api, Cache, Error, cache::Via, collection_path, object_path};
use model::names::Namespace;
use planner::{
    Observed, RejectionKind, pointed_at,
    render::{DesiredObject, Key, Kind, labels, owned_fields},
};

#[derive(Debug, Clone, thiserror::Error)]
pub enum WriteError {
    #[error("someone else made an object of that name")]
    Taken,
    #[error("someone else made an object of that name, with the same data")]
    Twin,
    #[error(transparent)]
    Api(#[from] Error),
}

impl WriteError {
    pub fn kind(&self) -> RejectionKind {
        match self {
            Self::Taken => RejectionKind::Taken,
            Self::Twin => RejectionKind::Twin,
            Self::Api(error) if matches!(error.code(), Some(400 | 403 | 413 | 422)) => RejectionKind::Refused,
            Self::Api(_) => RejectionKind::Passing,
        }
    }
}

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

    /// False if the object turned out to be there already, in which case the cache now has it.
    pub async fn create(&self, key: &Key, body: String) -> Result<bool, WriteError> {
        // Not for a Secret, or a tenant could guess at one that an admin made.
        let config = (key.kind == Kind::ConfigMap).then(|| body.clone());
        match self.api.create(&collection_path(key.kind, key.namespace.as_ref()), body).await {
            Ok(created) => {
                self.cache.observe(Observed { is_as_accepted: true, ..self.parse(key.kind, created) }, Via::Write)
            }
            // To a filtered watch, an object that lost its labels looks deleted.
            Err(error) if error.code() == Some(409) => {
                let existing = self.api.get(&object_path(key)).await?;
                let has_common_name = matches!(key.kind, Kind::Secret | Kind::ConfigMap | Kind::ServiceAccount);
                let is_anothers = existing["metadata"]["labels"][labels::INSTALLATION]
                    .as_str()
                    .is_some_and(|it| it != self.cache.installation.as_str());
                if !key.kind.is_cluster_wide()
                    && (is_anothers || (has_common_name && existing["metadata"]["annotations"][labels::MARK].is_null()))
                {
                    let wanted = config.and_then(|body| serde_json::from_str::<Value>(&body).ok());
                    let is_twin = wanted.is_some_and(|wanted| wanted["data"] == existing["data"]);
                    return Err(if is_twin { WriteError::Twin } else { WriteError::Taken });
                }
                self.observe(key.kind, existing);
                return Ok(false);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    /// False if nothing changed.
    pub async fn update(&self, object: &DesiredObject, live: &Observed) -> Result<bool, WriteError> {
        let mut patch = object.body();
        owned_fields::add_removals(&mut patch, &live.owned_fields());
        patch["metadata"]["uid"] = json!(live.uid);
        if let (Kind::Package, Some(fields)) = (object.key.kind, patch.as_object_mut()) {
            fields.remove("spec");
        }
        let updated = match self.api.merge(&object_path(&object.key), &patch).await {
            Ok(updated) => self.parse(object.key.kind, updated),
            Err(error) => return self.unless_gone(live, error).map(|()| false),
        };
        // Only a patch that changed nothing proves that the difference is the API server's own doing.
        let is_as_accepted = updated.fingerprint == live.fingerprint;
        self.cache.observe(Observed { is_as_accepted, ..updated }, Via::Write);
        Ok(!is_as_accepted)
    }

    /// For an object that no watch shows, since it does not have our labels.
    pub async fn take_over(&self, object: &DesiredObject) -> Result<bool, WriteError> {
        let existing = self.api.get(&object_path(&object.key)).await?;
        self.update(object, &self.parse(object.key.kind, existing)).await
    }

    /// Deletes that very object, and not another that has taken its name.
    pub async fn delete(&self, live: &Observed) -> Result<(), WriteError> {
        self.cache_deletion(live, self.api.delete(&object_path(&live.key), &json!({ "uid": live.uid })).await)
    }

    pub(super) fn cache_deletion(&self, live: &Observed, answer: Result<(), Error>) -> Result<(), WriteError> {
        answer.map(|()| self.cache.mark_terminating(live)).or_else(|error| self.unless_gone(live, error))
    }

    fn unless_gone(&self, live: &Observed, error: Error) -> Result<(), WriteError> {
        if error.code() != Some(404) {
            return Err(error.into());
        }
        self.cache.forget(&live.key, live.revision);
        Ok(())
    }

    /// The Functions that any trigger points at, ours or not, asked of the API server and not of the cache.
    pub async fn functions_in_use(&self, namespace: &Namespace) -> Result<HashSet<String>, Error> {
        let list = async |kind| self.api.list(&collection_path(kind, Some(namespace)), "").await;
        let triggers = futures::future::try_join_all(Kind::TRIGGERS.map(list)).await?;
        Ok(triggers.iter().flatten().flat_map(|trigger| pointed_at(&trigger["spec"])).map(str::to_owned).collect())
    }

    /// Our own namespace, where the records and the Lease live.
    pub async fn ensure_home(&self) -> Result<(), Error> {
        let home = &self.cache.installation;
        if self.cache.read().inventory.get(&Key::new(Kind::Namespace, home, home.as_str())).is_some() {
            return Ok(());
        }
        let created = self
            .api
            .create(&collection_path(Kind::Namespace, None), json!({ "metadata": { "name": home } }).to_string())
            .await;
        created.map(drop).or_else(|error| if error.code() == Some(409) { Ok(()) } else { Err(error) })
    }
}
