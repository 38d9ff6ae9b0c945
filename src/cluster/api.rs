//! Requests to the Kubernetes API server. Each has a deadline, and is repeated only if the server asks for that.

use std::{sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use http::{Method, Request, header::CONTENT_TYPE};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, ListMeta, Preconditions};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::Error;
use model::{
    names::Namespace,
    text::{self, causes},
};
use planner::render::{Key, Kind, labels};

const DEADLINE: Duration = Duration::from_secs(30);
/// How many requests may be in flight. Each holds a connection, and more would be no faster.
const IN_FLIGHT: usize = 32;
/// How often a request is sent again because the API server has asked for that.
const REPEATS: usize = 5;

#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
    in_flight: Arc<Semaphore>,
    may_write: Arc<dyn Fn() -> bool + Send + Sync>,
}

pub fn collection_path(kind: Kind, namespace: Option<&Namespace>) -> String {
    let root = if kind.api_version() == "v1" { "api" } else { "apis" };
    let namespace = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
    format!("/{root}/{}/{namespace}{}", kind.api_version(), kind.plural())
}

/// How many objects one page of a list has. A Package may hold a 256 KiB archive.
pub(super) fn page_size(plural: &str) -> u32 {
    if plural == Kind::Package.plural() { 40 } else { 500 }
}

pub fn object_path(key: &Key) -> String {
    format!("{}/{}", collection_path(key.kind, key.namespace.as_ref()), key.name)
}

impl Api {
    /// Connects with `KUBECONFIG`, or else with the pod's service account.
    pub async fn connect() -> Result<Self, Error> {
        Self::new(kube::Config::infer().await.map_err(|error| Error::Unreachable(causes(&error)))?)
    }

    pub fn new(mut config: kube::Config) -> Result<Self, Error> {
        crate::tls::install();
        // A retry inside the client would hold up a reconcile for minutes. The planner schedules its own retries.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        Ok(Self {
            client: config.try_into()?,
            in_flight: Arc::new(Semaphore::new(IN_FLIGHT)),
            may_write: Arc::new(|| true),
        })
    }

    /// A client that shares the connections but has its own request limit, so it never queues behind bulk writes.
    pub(crate) fn express(&self) -> Self {
        Self { in_flight: Arc::new(Semaphore::new(IN_FLIGHT)), ..self.clone() }
    }

    /// A client that asks `may_write` at the moment of sending each write, however long that has queued.
    pub(crate) fn fenced(&self, may_write: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { may_write: Arc::new(may_write), ..self.clone() }
    }

    pub async fn text(&self, method: Method, path: &str, content_type: &str, body: String) -> Result<String, Error> {
        let send = || async {
            if method != Method::GET && !(self.may_write)() {
                return Err(Error::NotLeading);
            }
            let request = Request::builder().method(&method).uri(path).header(CONTENT_TYPE, content_type);
            let request =
                request.body(body.clone().into_bytes()).map_err(|error| Error::Unreachable(error.to_string()))?;
            Ok(self.client.request_text(request).await?)
        };
        let repeats = ConstantBuilder::new().with_max_times(REPEATS);
        let exchange = send.retry(repeats).adjust(|error, due| due.and(error.retry_after()));
        let _permit = self.in_flight.acquire().await;
        tokio::time::timeout(DEADLINE, exchange)
            .await
            .map_err(|_| Error::Unreachable(format!("no answer in {DEADLINE:?}")))?
    }

    async fn json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: String,
    ) -> Result<T, Error> {
        let text = self.text(method, path, content_type, body).await?;
        serde_json::from_str(&text)
            .map_err(|error| Error::Unreachable(format!("its answer cannot be decoded: {error}")))
    }

    async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: String,
    ) -> Result<T, Error> {
        self.json(method, &format!("{path}?fieldManager={}", labels::MANAGER), content_type, body).await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.json(Method::GET, path, "application/json", String::new()).await
    }

    /// Like [`Self::get`], but returns `None` if there is no such object.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        match self.get(path).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            found => found.map(Some),
        }
    }

    /// The items of a collection. `selector` is a label selector, and may be empty.
    pub async fn list<T: DeserializeOwned>(&self, path: &str, selector: &str) -> Result<Vec<T>, Error> {
        #[derive(Deserialize)]
        #[serde(bound = "T: DeserializeOwned")]
        struct List<T> {
            /// It may be null but not missing, so that an answer which is not a list never reads as an empty one.
            #[serde(deserialize_with = "Option::deserialize")]
            items: Option<Vec<T>>,
            #[serde(default)]
            metadata: ListMeta,
        }

        let limit = page_size(path.rsplit('/').next().unwrap_or_default()).to_string();
        let (mut all, mut next) = (Vec::new(), String::new());
        loop {
            let pairs = [("labelSelector", selector), ("limit", &limit), ("continue", &next)];
            let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let List { items, metadata } = self.get(&format!("{path}?{query}")).await?;
            all.extend(items.unwrap_or_default());
            next = metadata.continue_.unwrap_or_default();
            if next.is_empty() {
                return Ok(all);
            }
        }
    }

    /// Creates an object that is already rendered as JSON. The answer stays JSON, as the cache takes any kind.
    pub async fn create(&self, path: &str, object: String) -> Result<Value, Error> {
        self.write(Method::POST, path, "application/json", object).await
    }

    /// Creates a typed object, and returns it as the API server completed it.
    pub(crate) async fn post<T: Serialize + DeserializeOwned>(&self, path: &str, object: &T) -> Result<T, Error> {
        self.write(Method::POST, path, "application/json", text::json(object)).await
    }

    pub async fn replace(&self, path: &str, object: &impl Serialize) -> Result<Value, Error> {
        self.write(Method::PUT, path, "application/json", text::json(object)).await
    }

    /// Applies a JSON merge patch, which replaces each list that it names.
    pub async fn merge(&self, path: &str, patch: &impl Serialize) -> Result<Value, Error> {
        self.write(Method::PATCH, path, "application/merge-patch+json", text::json(patch)).await
    }

    /// Applies a strategic merge patch, which merges lists by their items' names. Only built-in kinds accept one.
    pub async fn merge_by_name(&self, path: &str, patch: &impl Serialize) -> Result<Value, Error> {
        self.write(Method::PATCH, path, "application/strategic-merge-patch+json", text::json(patch)).await
    }

    pub async fn delete(&self, path: &str, preconditions: Option<Preconditions>) -> Result<(), Error> {
        self.delete_with(path, "Background", preconditions).await
    }

    /// Deletes an object, and leaves those that it owns.
    pub(crate) async fn orphan(&self, path: &str) -> Result<(), Error> {
        self.delete_with(path, "Orphan", None).await
    }

    async fn delete_with(&self, path: &str, policy: &str, preconditions: Option<Preconditions>) -> Result<(), Error> {
        let options =
            DeleteOptions { preconditions, propagation_policy: Some(policy.to_owned()), ..Default::default() };
        self.text(Method::DELETE, path, "application/json", text::json(&options)).await.map(drop)
    }
}
