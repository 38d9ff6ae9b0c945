//! What a namespace has before its first function does.

use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::{ExposeSecret, SecretSlice};
use serde_json::{Value, json};

use super::{
    DesiredObject, Key, Kind,
    labels::{self, Owner, Part},
    network,
};
use crate::capabilities::{Auth, Capabilities, Installation, Tenancy};
use model::{
    names::Namespace,
    platform::{Plan, Tenant},
    values::{Cpu, Memory},
};

/// What a container that asks for nothing is counted as.
pub const DEFAULT_REQUEST: (Cpu, Memory) = (Cpu(10), Memory(64 << 20));
const DEFAULT_LIMIT: (Cpu, Memory) = (Cpu(1000), Memory(512 << 20));

/// The quota is the plan this many times, so that a new release can start beside the one that it replaces.
const OVERLAP: u64 = 2;

#[derive(Debug)]
pub struct Guardrails {
    pub name: Namespace,
    pub namespace: DesiredObject,
    /// Everything in the namespace.
    pub contents: Vec<DesiredObject>,
    /// In dynamic mode, what asks Fission to serve the namespace.
    pub fission_tenant: Option<DesiredObject>,
    /// The admin lets us add the namespace to Fission.
    pub manages_fission: bool,
    pub may_adopt: bool,
}

impl Guardrails {
    /// For `name`, which is the tenant's own namespace or that of its previews.
    pub fn new(
        installation: &Namespace,
        tenant: &Tenant,
        name: &Namespace,
        capabilities: &Capabilities,
        manages_fission: bool,
    ) -> Self {
        let owner = Owner { tenant: tenant.name.clone(), part: Part::Guardrails };
        let object = |kind, object: &str, body| {
            DesiredObject::new(Key::new(kind, name, object), installation, &owner, None, body)
        };
        let is_production = *name == tenant.namespace;
        // Code from a pull request has no business with production's databases.
        let services = if is_production { &tenant.allow[..] } else { &[] };
        let mut contents = vec![
            object(Kind::ResourceQuota, labels::MANAGER, quota(&tenant.plan)),
            object(Kind::LimitRange, labels::MANAGER, limit_range(&tenant.plan)),
            object(Kind::NetworkPolicy, "fission-gitops-deny", network::deny_all()),
            object(Kind::NetworkPolicy, "fission-gitops-allow", network::allow(&tenant.plan, services, capabilities)),
        ];
        let grant = |role: &str, rules: Value, account: &str, home: &Namespace| {
            let reference = json!({ "apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role });
            let subject = json!({ "kind": "ServiceAccount", "name": account, "namespace": home });
            let binding = json!({ "roleRef": reference, "subjects": [subject] });
            [object(Kind::Role, role, json!({ "rules": rules })), object(Kind::RoleBinding, role, binding)]
        };
        let fission = capabilities.running.as_deref();
        let tenancy = fission.map_or(Tenancy::Static, |fission| fission.tenancy);
        if tenancy == Tenancy::Static {
            for (role, rules) in [("fetcher", fetcher_rules()), ("builder", builder_rules())] {
                let account = format!("fission-{role}");
                contents.push(object(Kind::ServiceAccount, &account, json!({})));
                contents.extend(grant(&format!("fission-gitops-{role}"), rules, &account, name));
            }
        }
        if let Some(fission) = fission.filter(|_| manages_fission) {
            for it in fission.grants.iter().filter(|it| needs_grant(tenancy, &it.name)) {
                contents.extend(grant(
                    &format!("gitops-{}", it.name),
                    it.rules.clone(),
                    &it.account,
                    &capabilities.namespace,
                ));
            }
            contents.extend(auth_copy(fission).map(|body| object(Kind::Secret, Auth::SECRET_NAME, body)));
        }
        let labels = json!({ "metadata": { "labels": { "pod-security.kubernetes.io/enforce": "baseline" } } });
        Self {
            name: name.clone(),
            namespace: object(Kind::Namespace, name.as_str(), labels),
            contents,
            fission_tenant: (manages_fission && tenancy == Tenancy::Dynamic)
                .then(|| object(Kind::FissionTenant, name.as_str(), json!({ "spec": { "namespace": name } }))),
            manages_fission,
            may_adopt: is_production && tenant.may_adopt,
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = &DesiredObject> {
        [&self.namespace].into_iter().chain(&self.contents).chain(&self.fission_tenant)
    }
}

/// Outside static mode Fission grants itself what it needs, but for KEDA and the router's fast path.
fn needs_grant(tenancy: Tenancy, role: &str) -> bool {
    tenancy == Tenancy::Static || role.contains("keda") || role.ends_with("router-dataplane")
}

fn auth_copy(fission: &Installation) -> Option<Value> {
    let auth = fission.auth.as_ref().filter(|_| fission.tenancy == Tenancy::Static)?;
    let encode = |key: &SecretSlice<u8>| BASE64_STANDARD.encode(key.expose_secret());
    Some(json!({ "data": { "secret": encode(&auth.secret), "oldSecret": auth.old_secret.as_ref().map(encode) } }))
}

fn quota(plan: &Plan) -> Value {
    json!({ "spec": { "hard": {
        "requests.cpu": Cpu(plan.cpu.0 * OVERLAP),
        "requests.memory": Memory(plan.memory.0 * OVERLAP),
        // Or thousands of tiny pods could take every place on the nodes.
        "pods": (plan.memory.0 * OVERLAP / DEFAULT_REQUEST.1.0).clamp(8, 999).to_string(),
        "services.loadbalancers": "0",
        "services.nodeports": "0",
        "persistentvolumeclaims": "0",
    }}})
}

fn limit_range(plan: &Plan) -> Value {
    let amounts = |(cpu, memory): (Cpu, Memory)| json!({ "cpu": cpu.min(plan.cpu), "memory": memory.min(plan.memory) });
    let limits =
        json!({ "type": "Container", "defaultRequest": amounts(DEFAULT_REQUEST), "default": amounts(DEFAULT_LIMIT) });
    json!({ "spec": { "limits": [limits] } })
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({ "apiGroups": [group], "resources": resources, "verbs": verbs })
}

fn builder_rules() -> Value {
    json!([rule("fission.io", &["packages"], &["get"])])
}

fn fetcher_rules() -> Value {
    json!([
        rule("fission.io", &["packages"], &["get"]),
        rule("", &["configmaps", "secrets", "serviceaccounts", "pods"], &["get"]),
        rule("", &["events"], &["get", "list", "watch", "create", "update", "patch"]),
    ])
}
