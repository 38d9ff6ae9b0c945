//! Requests to the API server, as an admin.

use std::path::Path;

use http::{Method, Request, header::CONTENT_TYPE};
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use super::super::{complain, json::Json};

/// An API version and a plural.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind(pub &'static str, pub &'static str);

impl Kind {
    pub const CONFIG_MAP: Self = Self("v1", "configmaps");
    pub const DEPLOYMENT: Self = Self("apps/v1", "deployments");
    pub const ENVIRONMENT: Self = Self("fission.io/v1", "environments");
    pub const FUNCTION: Self = Self("fission.io/v1", "functions");
    pub const HTTP_TRIGGER: Self = Self("fission.io/v1", "httptriggers");
    pub const NAMESPACE: Self = Self("v1", "namespaces");
    pub const NODE: Self = Self("v1", "nodes");
    pub const PACKAGE: Self = Self("fission.io/v1", "packages");
    pub const POD: Self = Self("v1", "pods");
    pub const QUOTA: Self = Self("v1", "resourcequotas");
    pub const REPLICA_SET: Self = Self("apps/v1", "replicasets");
    pub const ROLE: Self = Self("rbac.authorization.k8s.io/v1", "roles");
    pub const ROLE_BINDING: Self = Self("rbac.authorization.k8s.io/v1", "rolebindings");
    pub const SECRET: Self = Self("v1", "secrets");
    pub const TIME_TRIGGER: Self = Self("fission.io/v1", "timetriggers");

    /// The collection in `namespace`, or in the whole cluster if that is empty.
    pub fn collection(self, namespace: &str) -> String {
        let Self(version, plural) = self;
        let root = if version == "v1" { "api" } else { "apis" };
        match namespace {
            "" => format!("/{root}/{version}/{plural}"),
            _ => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
        }
    }

    pub fn path(self, object: &Value) -> String {
        format!("{}/{}", self.collection(object.namespace()), object.name())
    }
}

#[derive(Clone)]
pub struct Api(pub kube::Client);

impl Api {
    pub async fn connect(kubeconfig: &Path) -> Self {
        let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        Self(config.try_into().unwrap())
    }

    pub async fn send(&self, method: Method, path: &str, body: &Value) -> kube::Result<Value> {
        let form = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        self.0.request(Request::builder().method(method).uri(path).header(CONTENT_TYPE, form).body(body).unwrap()).await
    }

    /// The error is the API server's own message.
    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value, String> {
        self.send(Method::GET, &format!("{}/{name}", kind.collection(namespace)), &Value::Null).await.map_err(message)
    }

    /// The error is the API server's own message.
    pub async fn create(&self, kind: Kind, object: &Value) -> Result<Value, String> {
        self.send(Method::POST, &kind.collection(object.namespace()), object).await.map_err(message)
    }

    /// Gives `None` if the object has gone or changed, which the next pass will see.
    pub async fn write(&self, method: Method, path: &str, body: &Value) -> Option<Value> {
        match self.send(method, path, body).await {
            Ok(object) => Some(object),
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => None,
            Err(error) => {
                complain(&format_args!("{path}: {}", message(error)));
                None
            }
        }
    }

    pub async fn patch(&self, kind: Kind, object: &Value, patch: &Value) -> Option<Value> {
        self.write(Method::PATCH, &kind.path(object), patch).await
    }

    pub async fn patch_status(&self, kind: Kind, object: &Value, status: &Value) -> Option<Value> {
        self.write(Method::PATCH, &format!("{}/status", kind.path(object)), &json!({ "status": status })).await
    }

    /// Writes nothing if `object` is out of date.
    pub async fn update_status(&self, kind: Kind, object: &Value, status: &Value) -> Option<Value> {
        let patch = json!({ "metadata": { "resourceVersion": object.version() }, "status": status });
        self.write(Method::PATCH, &format!("{}/status", kind.path(object)), &patch).await
    }

    /// Sets the conditions `name` and `Ready`, unless they already say so.
    pub async fn set_condition(&self, kind: Kind, object: &Value, name: &str, verdict: Result<&str, &str>) {
        let (Ok(reason) | Err(reason)) = verdict;
        let generation = &object["metadata"]["generation"];
        let is_current = |it: &Value| it["reason"] == reason && it["observedGeneration"] == *generation;
        if object["status"]["conditions"].items().iter().any(is_current) {
            return;
        }
        let conditions = [name, "Ready"].map(|name| {
            json!({
                "type": name,
                "status": if verdict.is_ok() { "True" } else { "False" },
                "reason": reason,
                "message": reason,
                "observedGeneration": generation,
                "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
            })
        });
        self.update_status(kind, object, &json!({ "conditions": conditions })).await;
    }

    /// Deletes an object or a collection, with no grace period.
    pub async fn delete(&self, path: &str) {
        self.write(Method::DELETE, path, &json!({ "gracePeriodSeconds": 0 })).await;
    }
}

fn message(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
