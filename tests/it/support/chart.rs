//! The Helm chart, and accounts that have its role and are under its admission policy.

use std::{
    path::Path,
    process::{Command, Output},
    sync::LazyLock,
};

use http::Method;
use kube::config::Kubeconfig;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    block_on,
    cluster::{Cluster, connect, name, write_kubeconfig},
    tools, wait_until,
};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
const RELEASE: &str = "gitops";
/// Stands for each account's own namespace.
const ANY_HOME: &str = "test-accounts";

/// A second name for Fission's key that the accounts may read, as with the value `fission.authSecret`.
pub const OTHER_AUTH_SECRET: &str = "hmac";

/// `helm template`, with a `--set` for each of `settings`.
pub fn template(namespace: &str, settings: &[&str]) -> Output {
    let mut helm = Command::new(tools::program("helm"));
    helm.args(["template", RELEASE, CHART, "--kube-version", "1.34.0", "--namespace", namespace]);
    helm.args(settings.iter().flat_map(|setting| ["--set", setting])).output().unwrap()
}

#[track_caller]
pub fn render(namespace: &str, settings: &[&str]) -> Vec<Value> {
    let output = template(namespace, settings);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let documents = serde_yaml::Deserializer::from_slice(&output.stdout);
    documents.map(|document| Value::deserialize(document).unwrap()).filter(Value::is_object).collect()
}

impl Cluster {
    /// Server-side apply. `query` is added to the request's, as in `&dryRun=All`.
    #[track_caller]
    pub fn apply(&self, object: &Value, query: &str) -> Value {
        let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
        let root = if version == "v1" { "api" } else { "apis" };
        let place = object["metadata"]["namespace"].as_str().map(|it| format!("namespaces/{it}/")).unwrap_or_default();
        let plural = kube::api::ApiResource::from_gvk(&kube::api::GroupVersionKind::gvk("", "", kind)).plural;
        let path = format!("/{root}/{version}/{place}{plural}/{}?fieldManager=helm&force=true{query}", name(object));
        let applied = self.api.text(Method::PATCH, &path, "application/apply-patch+yaml", object.to_string());
        serde_json::from_str(&block_on(applied).unwrap()).unwrap()
    }

    /// Makes the namespace `home`, whose name starts with `fission-gitops-`, and the chart's account in it, and
    /// writes that account's `kubeconfig`. Tenants' namespaces may start with `fn-` or `user-`.
    pub fn make_account(&self, home: &str, kubeconfig: &Path) {
        static RENDERED: LazyLock<Vec<Value>> = LazyLock::new(|| {
            render(ANY_HOME, &["rbac.portForward=true", "admissionPolicy.namespacePrefixes={fn-,user-}"])
        });
        let of_kind = |kind: &str| RENDERED.iter().find(|object| object["kind"] == kind).unwrap().clone();
        self.has_policy.call_once(|| {
            // A policy for each test would slow every write, so one is pointed at all the tests' accounts.
            let mut policy = of_kind("ValidatingAdmissionPolicy");
            policy["spec"]["matchConditions"][0]["expression"] =
                format!("request.userInfo.username.matches('^system:serviceaccount:fission-gitops-.+:{RELEASE}$')")
                    .into();
            let mut role = of_kind("ClusterRole");
            let mut rules = role["rules"].as_array_mut().unwrap().iter_mut();
            let auth = rules.find(|rule| rule["resources"] == json!(["secrets"])).unwrap();
            auth["resourceNames"].as_array_mut().unwrap().push(OTHER_AUTH_SECRET.into());
            if self.local.is_none() {
                // A server in the cluster has the pods' resolver in its own `resolv.conf`. Outside, it asks a kubelet.
                let rule =
                    json!({ "apiGroups": [""], "resources": ["nodes", "nodes/proxy"], "verbs": ["get", "list"] });
                role["rules"].as_array_mut().unwrap().push(rule);
                let exception = json!({ "name": "not-nodes", "expression": "request.resource.resource != 'nodes'" });
                policy["spec"]["matchConditions"].as_array_mut().unwrap().push(exception);
            }
            let for_tenants = RENDERED.iter().rfind(|object| object["kind"] == "ClusterRole").unwrap().clone();
            for object in [role, for_tenants, policy, of_kind("ValidatingAdmissionPolicyBinding")] {
                self.apply(&object, "");
            }
        });

        let namespace =
            self.apply(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": home } }), "");
        let kinds = ["ServiceAccount", "Role", "RoleBinding", "ClusterRoleBinding"];
        for rendered in RENDERED.iter().filter(|object| kinds.iter().any(|kind| object["kind"] == *kind)) {
            let mut object: Value = serde_json::from_str(&rendered.to_string().replace(ANY_HOME, home)).unwrap();
            if let Some(role) = object.get_mut("roleRef") {
                role.clone_from(&rendered["roleRef"]);
            }
            if object["kind"] == "ClusterRoleBinding" {
                object["metadata"]["name"] = format!("{RELEASE}.{home}").into();
                object["metadata"]["ownerReferences"] = json!([{ "apiVersion": "v1", "kind": "Namespace", "name": home, "uid": namespace["metadata"]["uid"] }]);
            }
            self.apply(&object, "");
        }
        let tokens = format!("/api/v1/namespaces/{home}/serviceaccounts/{RELEASE}/token");
        let token = self.create(&tokens, &json!({ "spec": { "expirationSeconds": 86_400 } }))["status"]["token"].take();
        let server = json!(Kubeconfig::read_from(&self.kubeconfig).unwrap().clusters[0].cluster);
        write_kubeconfig(kubeconfig, &server, &json!({ "token": token }));

        let (api, stray) = (connect(kubeconfig), json!({ "metadata": { "name": "stray" } }));
        wait_until("the role and the admission policy are in force", || {
            let tried = api.text(Method::POST, "/api/v1/namespaces?dryRun=All", "application/json", stray.to_string());
            block_on(tried).is_err_and(|error| error.to_string().contains("may not write namespaces in `stray`"))
        });
    }
}
