//! Requests to the API server, as JSON, each with a deadline and none retried here.

use std::{sync::Arc, time::Duration};

use http::{Method, Request, header::CONTENT_TYPE};
use serde_json::Value;
use tokio::sync::Semaphore;

use model::{names::Namespace, text::causes};
use planner::render::{Key, Kind, labels};

const DEADLINE: Duration = Duration::from_secs(30);
/// More gains nothing, and each request in flight holds a connection.
const IN_FLIGHT: usize = 32;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("cannot reach Kubernetes: {0}")]
    Unreachable(String),
    #[error("{message}")]
    Answered { code: u16, message: String },
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Answered { code, .. } => Some(*code),
            Self::Unreachable(_) => None,
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Answered { code: status.code, message: status.message },
            other => Self::Unreachable(causes(&other)),
        }
    }
}

#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
    in_flight: Arc<Semaphore>,
}

pub fn collection_path(kind: Kind, namespace: Option<&Namespace>) -> String {
    let root = if kind.api_version() == "v1" { "api" } else { "apis" };
    let namespace = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
    format!("/{root}/{}/{namespace}{}", kind.api_version(), kind.plural())
}

pub fn object_path(key: &Key) -> String {
    format!("{}/{}", collection_path(key.kind, key.namespace.as_ref()), key.name)
}

impl Api {
    /// From `KUBECONFIG`, or the pod's service account.
    pub async fn connect() -> Result<Self, Error> {
        Self::new(kube::Config::infer().await.map_err(|error| Error::Unreachable(causes(&error)))?)
    }

    pub fn new(mut config: kube::Config) -> Result<Self, Error> {
        crate::tls::install();
        // A retry inside the client would hold up a pass for minutes; the planner schedules its own.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        Ok(Self { client: config.try_into()?, in_flight: Arc::new(Semaphore::new(IN_FLIGHT)) })
    }

    /// The same connections, but never waiting behind this one's requests.
    pub fn express(&self) -> Self {
        Self { client: self.client.clone(), in_flight: Arc::new(Semaphore::new(IN_FLIGHT)) }
    }

    pub async fn text(&self, method: Method, path: &str, content_type: &str, body: String) -> Result<String, Error> {
        let request =
            Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type).body(body.into_bytes());
        let request = request.map_err(|error| Error::Unreachable(error.to_string()))?;
        let _permit = self.in_flight.acquire().await;
        let answer = tokio::time::timeout(DEADLINE, self.client.request_text(request)).await;
        Ok(answer.map_err(|_| Error::Unreachable(format!("no answer in {DEADLINE:?}")))??)
    }

    async fn json(&self, method: Method, path: &str, content_type: &str, body: String) -> Result<Value, Error> {
        let text = self.text(method, path, content_type, body).await?;
        serde_json::from_str(&text).map_err(|error| Error::Unreachable(format!("its answer is not JSON: {error}")))
    }

    async fn write(&self, method: Method, path: &str, content_type: &str, body: String) -> Result<Value, Error> {
        self.json(method, &format!("{path}?fieldManager={}", labels::MANAGER), content_type, body).await
    }

    pub async fn get(&self, path: &str) -> Result<Value, Error> {
        self.json(Method::GET, path, "application/json", String::new()).await
    }

    /// `None` if there is no such object.
    pub async fn find(&self, path: &str) -> Result<Option<Value>, Error> {
        self.get(path).await.map(Some).or_else(|error| if error.code() == Some(404) { Ok(None) } else { Err(error) })
    }

    /// The items of a collection. `selector` is a label selector, and may be empty.
    pub async fn list(&self, path: &str, selector: &str) -> Result<Vec<Value>, Error> {
        let query =
            url::form_urlencoded::Serializer::new(String::new()).append_pair("labelSelector", selector).finish();
        match self.get(&format!("{path}?{query}")).await?.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => Ok(items),
            Some(Value::Null) => Ok(Vec::new()),
            _ => Err(Error::Unreachable(format!("its answer for {path} is not a list"))),
        }
    }

    pub async fn create(&self, path: &str, object: String) -> Result<Value, Error> {
        self.write(Method::POST, path, "application/json", object).await
    }

    pub async fn replace(&self, path: &str, object: &Value) -> Result<Value, Error> {
        self.write(Method::PUT, path, "application/json", object.to_string()).await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Value, Error> {
        self.write(Method::PATCH, path, "application/merge-patch+json", patch.to_string()).await
    }

    /// For built-in kinds, whose lists are merged by name.
    pub async fn merge_by_name(&self, path: &str, patch: &Value) -> Result<Value, Error> {
        self.write(Method::PATCH, path, "application/strategic-merge-patch+json", patch.to_string()).await
    }

    pub async fn delete(&self, path: &str, preconditions: &Value) -> Result<(), Error> {
        let options = serde_json::json!({ "preconditions": preconditions, "propagationPolicy": "Background" });
        self.text(Method::DELETE, path, "application/json", options.to_string()).await.map(drop)
    }
}
