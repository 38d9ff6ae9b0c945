//! Reads Fission's version, mode and settings off its own workloads and CRDs.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{Stream, StreamExt};
use kube::runtime::watcher;
use serde_json::Value;

use crate::cluster::{self, Api, Error, collection_path, object_path};
use model::names::Namespace;
use planner::{
    capabilities::{Auth, Capabilities, Grant, Installation, Tenancy},
    json::{items, string},
    render::{Key, Kind},
};

pub const NAMESPACE_LIST: &str = "FISSION_RESOURCE_NAMESPACES";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// A release cannot be built, started or reached while one of these is restarting.
const ESSENTIAL: [&str; 4] = ["executor", "router", "buildermgr", "storagesvc"];

/// One of Fission's Deployments or DaemonSets.
pub struct Component {
    pub path: String,
    pub json: Value,
}

impl Component {
    pub fn name(&self) -> &str {
        string(&self.json["metadata"]["name"])
    }

    pub fn containers(&self) -> impl Iterator<Item = &Value> {
        items(&self.json["spec"]["template"]["spec"]["containers"])
    }

    pub fn env(&self, name: &str) -> Option<&str> {
        let mut variables = self.containers().flat_map(|container| items(&container["env"]));
        variables.find(|variable| variable["name"] == name).map(|variable| string(&variable["value"]))
    }

    /// The storage service with no volume, which loses every archive when it is restarted.
    fn is_volatile(&self) -> bool {
        let mut volumes = items(&self.json["spec"]["template"]["spec"]["volumes"]);
        volumes.any(|volume| volume["name"] == "fission-storage" && volume.get("emptyDir").is_some())
    }

    /// The namespaces on its list, if it has one that can be changed.
    pub fn listed(&self) -> Option<BTreeSet<Namespace>> {
        Some(
            self.env(NAMESPACE_LIST)
                .filter(|_| !self.is_volatile())?
                .split(',')
                .filter_map(|name| name.trim().parse().ok())
                .collect(),
        )
    }

    pub fn is_rolled_out(&self) -> bool {
        let count = |field: &str| self.json["status"][field].as_u64().unwrap_or(0);
        let [all, updated, available] = match self.json["spec"]["replicas"].is_null() {
            true => ["desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"].map(count),
            false => ["replicas", "updatedReplicas", "availableReplicas"].map(count),
        };
        self.json["metadata"]["generation"] == count("observedGeneration") && all == updated && available > 0
    }
}

pub async fn components(api: &Api, namespace: &Namespace) -> Result<Vec<Component>, Error> {
    let mut components = Vec::new();
    for plural in ["deployments", "daemonsets"] {
        let collection = format!("/apis/apps/v1/namespaces/{namespace}/{plural}");
        for json in api.list(&collection, "").await? {
            components.push(Component { path: format!("{collection}/{}", string(&json["metadata"]["name"])), json });
        }
    }
    Ok(components)
}

/// Yields whenever [`discover`] might give another answer.
pub fn changes(api: &Api) -> impl Stream<Item = ()> + use<> {
    let components = || watcher::Config::default().labels(&format!("svc in ({})", ESSENTIAL.join(",")));
    let api_servers = watcher::Config::default().fields("metadata.namespace=default,metadata.name=kubernetes");
    let watches = [
        ("apps/v1", "deployments", components()),
        ("apps/v1", "daemonsets", components()),
        ("discovery.k8s.io/v1", "endpointslices", api_servers),
    ];
    let streams =
        watches.map(|(api_version, plural, config)| cluster::changes(api, api_version, plural, config).boxed());
    futures::stream::select_all(streams)
        .filter_map(async |event| event.ok().filter(|it| !matches!(it, watcher::Event::Init)).map(drop))
}

/// Fails unless every read succeeds: a Fission that cannot be seen is not one that is absent.
pub async fn discover(api: &Api, configured: Option<&Namespace>) -> Result<Capabilities, Error> {
    let (triggers_crd, slice) = (
        format!("{CRDS}/httptriggers.fission.io"),
        "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes",
    );
    let (crd, slice, executors) = tokio::try_join!(
        api.find(&triggers_crd),
        api.find(slice),
        api.list("/apis/apps/v1/deployments", "svc=executor")
    )?;
    let crd = crd.ok_or_else(|| Error::Answered {
        code: 404,
        message: "the cluster lacks Fission's CRDs; install them first".to_owned(),
    })?;
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];

    let executors = executors.into_iter().map(|json| Component { path: String::new(), json });
    let found = executors.filter(|it| it.name() == "executor" && it.env("FETCHER_IMAGE").is_some());
    let homes: Vec<Namespace> = found.filter_map(|it| string(&it.json["metadata"]["namespace"]).parse().ok()).collect();
    let home = match (configured, &homes[..]) {
        (Some(configured), _) => homes.contains(configured).then_some(configured),
        (None, [] | [_]) => homes.first(),
        (None, several) => {
            let message = format!("Fission is installed in {several:?}; say which with `fission.namespace`");
            return Err(Error::Answered { code: 409, message });
        }
    };
    let running = match home {
        Some(home) => Some(Arc::new(installation(api, home).await?)),
        None => None,
    };
    let modern_triggers = schema["spec"]["properties"].get("corsConfig").is_some();
    Ok(Capabilities {
        running,
        modern_triggers,
        api_servers: api_servers(&slice.unwrap_or_default()),
        ..Capabilities::assumed(home.or(configured))
    })
}

fn api_servers(slice: &Value) -> Vec<SocketAddr> {
    let port = slice["ports"][0]["port"].as_u64().and_then(|port| port.try_into().ok());
    let addresses = items(&slice["endpoints"]).flat_map(|endpoint| items(&endpoint["addresses"]));
    let sorted: BTreeSet<_> =
        addresses.filter_map(|address| Some(SocketAddr::new(string(address).parse().ok()?, port?))).collect();
    sorted.into_iter().collect()
}

async fn installation(api: &Api, home: &Namespace) -> Result<Installation, Error> {
    let components = components(api, home).await?;
    let named = |name: &str| components.iter().find(|component| component.name() == name);
    let executor_env = |name: &str| named("executor")?.env(name);
    let default_namespace =
        executor_env("FISSION_DEFAULT_NAMESPACE").filter(|name| !name.is_empty()).unwrap_or("default");
    let default_namespace = default_namespace.parse().unwrap_or_else(|_| home.clone());
    let mut listed = components.iter().filter_map(Component::listed).reduce(|all, one| &all & &one).unwrap_or_default();
    listed.insert(Namespace::clone(&default_namespace));

    let secret = api.find(&object_path(&Key::new(Kind::Secret, home, Auth::SECRET_NAME))).await?.unwrap_or_default();
    let key = |name: &str| {
        BASE64_STANDARD.decode(secret["data"][name].as_str()?).ok().filter(|key| !key.is_empty()).map(Into::into)
    };
    let chart = named("executor").map(|executor| string(&executor.json["metadata"]["labels"]["chart"]));
    let has_keda = named("mqtrigger-keda").is_some() && api.find("/apis/keda.sh/v1alpha1").await?.is_some();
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
        auth: key("secret").map(|secret| Auth { secret, old_secret: key("oldSecret") }),
        prunes_archives: named("storagesvc").is_some_and(|storage| storage.env("PRUNE_ENABLED") != Some("false")),
        has_volatile_storage: named("storagesvc").is_some_and(Component::is_volatile),
        kafka: named("mqtrigger-kafka").is_some(),
        keda: has_keda,
        listed,
        default_namespace,
    })
}

/// The rules differ from version to version, so they are copied from the namespace that the chart set up.
async fn grants(api: &Api, home: &Namespace, model: &Namespace) -> Result<Vec<Grant>, Error> {
    let list = async |kind| api.list(&collection_path(kind, Some(model)), "!fission-gitops.io/installation").await;
    let (roles, bindings) = tokio::try_join!(list(Kind::Role), list(Kind::RoleBinding))?;
    let grant = |binding: &Value| {
        let is_component = |it: &&Value| {
            it["kind"] == "ServiceAccount"
                && it["namespace"] == home.as_str()
                && string(&it["name"]).starts_with("fission-")
        };
        let account = string(&items(&binding["subjects"]).find(is_component)?["name"]);
        let role = roles.iter().find(|role| {
            binding["roleRef"]["kind"] == "Role" && role["metadata"]["name"] == binding["roleRef"]["name"]
        })?;
        let is_for_pods = matches!(account, "fission-fetcher" | "fission-builder" | "fission-preupgrade")
            || account.starts_with("fission-gitops");
        (!is_for_pods).then(|| Grant {
            name: string(&binding["metadata"]["name"]).to_owned(),
            account: account.to_owned(),
            rules: role["rules"].clone(),
        })
    };
    Ok(bindings.iter().filter_map(grant).collect())
}
