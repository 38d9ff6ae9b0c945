//! Reads Fission's version, mode and settings from its own workloads and CRDs.

use std::sync::Arc;

use futures::{Stream, StreamExt};
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::Secret,
        rbac::v1::{Role, RoleBinding, Subject},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSONSchemaProps},
    apimachinery::pkg::apis::meta::v1::APIResourceList,
};
use kube::{ResourceExt, runtime::watcher};

use super::{
    Error, Pods,
    component::{self, Component},
    network, old_router,
};
use crate::cluster::{self, Api, collection_path, object_path};
use model::{names::Namespace, platform::Platform};
use planner::{
    capabilities::{Auth, Capabilities, Grant, Installation, Network, Tenancy},
    render::{Key, Kind},
};

const HTTP_TRIGGER_CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/httptriggers.fission.io";
const DEFAULT_AUTH_SECRET: &str = "fission-internal-auth";

/// A release cannot be built, started or reached while one of these components is restarting.
const ESSENTIAL: [&str; 4] = ["executor", "router", "buildermgr", "storagesvc"];

/// Yields whenever [`discover`] might give another answer.
pub fn changes(api: &Api) -> impl Stream<Item = ()> + use<> {
    let components = || watcher::Config::default().labels(&format!("svc in ({})", ESSENTIAL.join(",")));
    let api_servers = watcher::Config::default().fields("metadata.namespace=default,metadata.name=kubernetes");
    let watches = [
        ("apps/v1", "deployments", components()),
        ("apps/v1", "daemonsets", components()),
        ("v1", "pods", watcher::Config::default().labels(old_router::SELECTOR)),
        ("discovery.k8s.io/v1", "endpointslices", api_servers),
    ];
    let streams =
        watches.map(|(api_version, plural, config)| cluster::changes(api, api_version, plural, config).boxed());
    futures::stream::select_all(streams)
        .filter_map(async |event| event.ok().filter(|it| !matches!(it, watcher::Event::Init)).map(drop))
}

/// Fails if any read fails, so that a Fission which cannot be seen is never taken to be absent.
pub async fn discover(api: &Api, platform: &Platform) -> Result<Capabilities, Error> {
    let configured = platform.fission.namespace.as_ref();
    let (crd, gateway_api, api_servers, executors) = tokio::try_join!(
        api.find::<CustomResourceDefinition>(HTTP_TRIGGER_CRD),
        api.find::<APIResourceList>("/apis/gateway.networking.k8s.io/v1"),
        network::api_servers(api),
        api.list::<Deployment>("/apis/apps/v1/deployments", "svc=executor")
    )?;
    let crd = crd.ok_or(Error::NoCrds)?;

    let executors = executors.into_iter().map(Component::from);
    let executors = executors.filter(|it| it.name() == "executor" && it.env("FETCHER_IMAGE").is_some());
    let homes: Vec<Namespace> = executors.filter_map(|executor| executor.namespace().parse().ok()).collect();
    let home = match (configured, &homes[..]) {
        (Some(configured), _) => homes.contains(configured).then_some(configured),
        (None, [] | [_]) => homes.first(),
        (None, _) => return Err(Error::SeveralInstallations(homes)),
    };
    let (running, resolvers) = match home {
        Some(home) => {
            (Some(Arc::new(installation(api, home).await?)), network::resolvers(api, &platform.network).await?)
        }
        None => (None, Vec::new()),
    };
    Ok(Capabilities {
        running,
        modern_triggers: spec_field(&crd, "corsConfig").is_some(),
        gateway_api: gateway_api.is_some_and(|it| it.resources.iter().any(|it| it.name == Kind::HTTPRoute.plural())),
        network: Network { api_servers, resolvers, private: platform.network.private.clone() },
        ..Capabilities::assumed(home.or(configured))
    })
}

/// The schema of a field under `spec`, if the CRD has that field.
fn spec_field<'a>(crd: &'a CustomResourceDefinition, name: &str) -> Option<&'a JSONSchemaProps> {
    let schema = crd.spec.versions.first()?.schema.as_ref()?.open_api_v3_schema.as_ref()?;
    schema.properties.as_ref()?.get("spec")?.properties.as_ref()?.get(name)
}

/// Describes the Fission that is installed in the namespace `home`.
async fn installation(api: &Api, home: &Namespace) -> Result<Installation, Error> {
    let components = Component::list(api, home).await?;
    let named = |name: &str| components.iter().find(|component| component.name() == name);
    let executor_env = |name: &str| named("executor")?.env(name);
    let default_namespace =
        executor_env("FISSION_DEFAULT_NAMESPACE").filter(|name| !name.is_empty()).unwrap_or("default");
    let default_namespace: Namespace = default_namespace.parse().unwrap_or_else(|_| home.clone());
    // A namespace is served only if every component that it needs watches it.
    let lists = components.iter().filter(|it| it.must_watch_tenants()).filter_map(Component::watched_namespaces);
    let old_routers = Pods { api, namespace: home }.list(old_router::SELECTOR).await?;
    let lists = lists.chain(old_routers.iter().filter_map(|pod| component::watched_namespaces(pod.spec.as_ref()?)));
    let mut listed = lists.reduce(|all, one| &all & &one).unwrap_or_default();
    listed.insert(default_namespace.clone());
    let mut seen_by_pruner = named("storagesvc").and_then(Component::watched_namespaces).unwrap_or_default();
    seen_by_pruner.insert(default_namespace.clone());
    let auth_secret = executor_env("FISSION_INTERNAL_AUTH_SECRET_NAME").filter(|name| !name.is_empty());

    let chart = named("executor").and_then(|executor| executor.metadata.labels.as_ref()?.get("chart"));
    let has_keda =
        named("mqtrigger-keda").is_some() && api.find::<APIResourceList>("/apis/keda.sh/v1alpha1").await?.is_some();
    Ok(Installation {
        version: chart
            .and_then(|chart| chart.strip_prefix("fission-all-"))
            .map(|version| version.trim_start_matches('v').to_owned()),
        tenancy: match executor_env("FISSION_TENANCY_MODE") {
            Some("dynamic") => Tenancy::Dynamic,
            Some("cluster") => Tenancy::Cluster,
            _ => Tenancy::Static,
        },
        rolled_out: ESSENTIAL.into_iter().filter_map(named).all(Component::is_rolled_out),
        grants: grants(api, home, &default_namespace).await?,
        auth: auth(api, home, auth_secret.unwrap_or(DEFAULT_AUTH_SECRET)).await?,
        prunes_archives: named("storagesvc").is_some_and(|storage| storage.env("PRUNE_ENABLED") != Some("false")),
        has_volatile_storage: named("storagesvc").is_some_and(Component::has_volatile_storage),
        kafka: named("mqtrigger-kafka").is_some(),
        keda: has_keda,
        listed,
        seen_by_pruner,
        default_namespace,
    })
}

/// The keys that sign calls to Fission's internal services, if this Fission has any.
async fn auth(api: &Api, home: &Namespace, name: &str) -> Result<Option<Auth>, Error> {
    let secret = api.find::<Secret>(&object_path(&Key::new(Kind::Secret, home, name))).await?;
    let mut data = secret.and_then(|secret| secret.data).unwrap_or_default();
    let mut key = |name: &str| data.remove(name).filter(|key| !key.0.is_empty()).map(|key| key.0.into());
    Ok(key("secret").map(|secret| Auth { name: name.to_owned(), secret, old_secret: key("oldSecret") }))
}

/// The rights that Fission's components need in a namespace. They differ between versions of Fission, so they are
/// copied from `example`, which Fission's chart set up.
async fn grants(api: &Api, home: &Namespace, example: &Namespace) -> Result<Vec<Grant>, Error> {
    const NOT_OURS: &str = "!fission-gitops.io/installation";
    let roles = collection_path(Kind::Role, Some(example));
    let bindings = collection_path(Kind::RoleBinding, Some(example));
    let (roles, bindings) =
        tokio::try_join!(api.list::<Role>(&roles, NOT_OURS), api.list::<RoleBinding>(&bindings, NOT_OURS))?;
    let is_component = |subject: &&Subject| {
        subject.kind == "ServiceAccount"
            && subject.namespace.as_deref() == Some(home.as_str())
            && subject.name.starts_with("fission-")
    };
    let grant = |binding: &RoleBinding| {
        let account = binding.subjects.iter().flatten().find(is_component)?.name.as_str();
        let role =
            roles.iter().find(|role| binding.role_ref.kind == "Role" && role.name_any() == binding.role_ref.name)?;
        let is_for_pods = matches!(account, "fission-fetcher" | "fission-builder" | "fission-preupgrade")
            || account.starts_with("fission-gitops");
        let rules = role.rules.clone().unwrap_or_default();
        (!is_for_pods).then(|| Grant { name: binding.name_any(), account: account.to_owned(), rules })
    };
    Ok(bindings.iter().filter_map(grant).collect())
}
