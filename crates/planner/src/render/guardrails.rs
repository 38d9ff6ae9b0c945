//! What a namespace has before its first function does.

use k8s_openapi::{
    ByteString,
    api::{
        core::v1::{self as core, LimitRangeItem, LimitRangeSpec, ResourceQuotaSpec, Secret, ServiceAccount},
        rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject},
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};
use model::{
    manifest::Resources,
    names::{Namespace, TenantName},
    platform::{Plan, TargetSpec},
    values::{Cpu, Memory},
};
use secrecy::ExposeSecret;
use serde::Serialize;

use super::{
    DesiredObject, Key, Kind,
    labels::{self, Owner, Part},
    network,
    pod::{quantities, strings},
};
use crate::{
    api::{FissionTenantSpec, Resource},
    capabilities::{Auth, Capabilities, Tenancy},
};

/// The limit of a container that asks for nothing.
const DEFAULT_LIMIT: (Cpu, Memory) = (Cpu(1000), Memory(512 << 20));
/// The quota is the plan this many times, so that a new release can start beside the one that it replaces.
const OVERLAP: u64 = 2;

#[derive(Debug)]
pub struct Guardrails {
    pub name: Namespace,
    pub namespace: DesiredObject,
    /// What lets our own account read Secrets and logs there. It comes before the contents.
    pub access: Option<DesiredObject>,
    /// Everything else in the namespace.
    pub contents: Vec<DesiredObject>,
    /// In dynamic mode, what asks Fission to serve the namespace.
    pub fission_tenant: Option<DesiredObject>,
    /// The admin lets us add the namespace to Fission.
    pub manages_fission: bool,
    pub may_adopt: bool,
}

impl Guardrails {
    /// For the target's namespace, which previews share.
    pub fn new(
        installation: &Namespace,
        target: &TargetSpec,
        capabilities: &Capabilities,
        manages_fission: bool,
    ) -> Self {
        let (name, plan) = (&target.namespace, &target.plan);
        let owner = Owner { tenant: target.tenant.clone(), part: Part::Guardrails };
        let place = Place { installation, owner, namespace: name };
        let allowed = network::allow(plan, &target.allow, capabilities);
        let mut contents = vec![
            place.object(Kind::ResourceQuota, labels::MANAGER, Resource::new(quota(plan))),
            place.object(Kind::LimitRange, labels::MANAGER, Resource::new(limit_range(plan))),
            place.object(Kind::NetworkPolicy, "fission-gitops-deny", Resource::new(network::deny_all())),
            place.object(Kind::NetworkPolicy, "fission-gitops-allow", Resource::new(allowed)),
        ];

        let fission = capabilities.running.as_deref();
        let tenancy = fission.map_or(Tenancy::Static, |fission| fission.tenancy);
        if target.has_background_triggers && fission.is_some_and(|fission| fission.keda) {
            let connectors = Resource::new(network::connectors(plan));
            contents.push(place.object(Kind::NetworkPolicy, "fission-gitops-connectors", connectors));
        }
        if tenancy == Tenancy::Static {
            for (role, rules) in [("fetcher", fetcher_rules()), ("builder", builder_rules())] {
                let account = format!("fission-{role}");
                contents.push(place.object(Kind::ServiceAccount, &account, ServiceAccount::default()));
                contents.extend(place.grant(&format!("fission-gitops-{role}"), rules, &account, name));
            }
        }
        if let Some(fission) = fission.filter(|_| manages_fission) {
            for grant in fission.grants.iter().filter(|grant| needs_grant(tenancy, &grant.name)) {
                let role = format!("gitops-{}", grant.name);
                contents.extend(place.grant(&role, grant.rules.clone(), &grant.account, &capabilities.namespace));
            }
            // In static mode, pods read the key that they sign their calls with from their own namespace.
            let auth = fission.auth.as_ref().filter(|_| tenancy == Tenancy::Static);
            contents.extend(auth.map(|auth| place.object(Kind::Secret, &auth.name, copy_of(auth))));
        }

        let labels = Some([(labels::POD_SECURITY.to_owned(), "baseline".to_owned())].into());
        let namespace = core::Namespace { metadata: ObjectMeta { labels, ..Default::default() }, ..Default::default() };
        let fission_tenant = Resource::new(FissionTenantSpec { namespace: name.to_string() });
        Self {
            name: name.clone(),
            namespace: place.object(Kind::Namespace, name.as_str(), namespace),
            access: None,
            contents,
            fission_tenant: (manages_fission && tenancy == Tenancy::Dynamic)
                .then(|| place.object(Kind::FissionTenant, name.as_str(), fission_tenant)),
            manages_fission,
            may_adopt: target.may_adopt,
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = &DesiredObject> {
        [&self.namespace].into_iter().chain(&self.access).chain(&self.contents).chain(&self.fission_tenant)
    }
}

/// A copy of the `binding` that our own account has, for a tenant's namespace.
pub fn access(
    installation: &Namespace,
    tenant: &TenantName,
    namespace: &Namespace,
    binding: &RoleBinding,
) -> DesiredObject {
    let place = Place { installation, owner: Owner { tenant: tenant.clone(), part: Part::Guardrails }, namespace };
    place.object(Kind::RoleBinding, labels::MANAGER, RoleBinding { metadata: ObjectMeta::default(), ..binding.clone() })
}

/// Outside static mode Fission grants itself what it needs, but for KEDA and the router's fast path.
fn needs_grant(tenancy: Tenancy, role: &str) -> bool {
    tenancy == Tenancy::Static || role.contains("keda") || role.ends_with("router-dataplane")
}

/// Where guardrails go, and whose they are.
struct Place<'a> {
    installation: &'a Namespace,
    owner: Owner,
    namespace: &'a Namespace,
}

impl Place<'_> {
    fn object(&self, kind: Kind, name: &str, body: impl Serialize) -> DesiredObject {
        DesiredObject::new(Key::new(kind, self.namespace, name), self.installation, &self.owner, None, body)
    }

    /// A Role, and its binding to the `account` in the namespace `home`.
    fn grant(&self, role: &str, rules: Vec<PolicyRule>, account: &str, home: &Namespace) -> [DesiredObject; 2] {
        let role_ref = RoleRef {
            api_group: "rbac.authorization.k8s.io".to_owned(),
            kind: "Role".to_owned(),
            name: role.to_owned(),
        };
        let subject = Subject {
            kind: "ServiceAccount".to_owned(),
            name: account.to_owned(),
            namespace: Some(home.to_string()),
            api_group: None,
        };
        let binding = RoleBinding { role_ref, subjects: Some(vec![subject]), ..RoleBinding::default() };
        [
            self.object(Kind::Role, role, Role { rules: Some(rules), ..Role::default() }),
            self.object(Kind::RoleBinding, role, binding),
        ]
    }
}

fn copy_of(auth: &Auth) -> Secret {
    let keys = [("secret", Some(&auth.secret)), ("oldSecret", auth.old_secret.as_ref())];
    let data =
        keys.into_iter().filter_map(|(name, key)| Some((name.to_owned(), ByteString(key?.expose_secret().into()))));
    Secret { data: Some(data.collect()), ..Secret::default() }
}

fn quota(plan: &Plan) -> ResourceQuotaSpec {
    let memory = Memory(plan.memory.0 * OVERLAP);
    let (_, Memory(smallest_pod)) = Resources::DEFAULT_REQUEST;
    let hard = [
        ("requests.cpu", Cpu(plan.cpu.0 * OVERLAP).to_string()),
        ("requests.memory", memory.to_string()),
        // Without this limit, thousands of tiny pods could take every place on the nodes.
        ("pods", (memory.0 / smallest_pod).clamp(8, 999).to_string()),
        ("services.loadbalancers", "0".to_owned()),
        ("services.nodeports", "0".to_owned()),
        ("persistentvolumeclaims", "0".to_owned()),
    ];
    let hard = hard.map(|(name, amount)| (name.to_owned(), Quantity(amount)));
    ResourceQuotaSpec { hard: Some(hard.into()), ..ResourceQuotaSpec::default() }
}

fn limit_range(plan: &Plan) -> LimitRangeSpec {
    let within_plan = |(cpu, memory): (Cpu, Memory)| {
        Some(quantities(Resources { cpu: Some(cpu.min(plan.cpu)), memory: Some(memory.min(plan.memory)) }))
    };
    let item = LimitRangeItem {
        type_: "Container".to_owned(),
        default_request: within_plan(Resources::DEFAULT_REQUEST),
        default: within_plan(DEFAULT_LIMIT),
        ..LimitRangeItem::default()
    };
    LimitRangeSpec { limits: vec![item] }
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    let api_groups = Some(strings(&[group]));
    PolicyRule { api_groups, resources: Some(strings(resources)), verbs: strings(verbs), ..PolicyRule::default() }
}

fn builder_rules() -> Vec<PolicyRule> {
    vec![rule("fission.io", &["packages"], &["get"])]
}

fn fetcher_rules() -> Vec<PolicyRule> {
    vec![
        rule("fission.io", &["packages"], &["get"]),
        rule("", &["configmaps", "secrets", "serviceaccounts", "pods"], &["get"]),
        rule("", &["events"], &["get", "list", "watch", "create", "update", "patch"]),
    ]
}
