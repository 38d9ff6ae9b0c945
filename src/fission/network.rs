//! Finds the addresses that every function's pod must reach: the API server's and the DNS resolver's.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use k8s_openapi::{
    api::{
        core::v1::{Node, Service},
        discovery::v1::EndpointSlice,
        networking::v1::NetworkPolicyPort,
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{ResourceExt, core::ObjectList};
use serde::{Deserialize, de::DeserializeOwned};

use super::service::is_in_cluster;
use crate::cluster::{Api, Error};
use model::platform::NetworkSettings;
use planner::capabilities::{Backends, Resolver};

const API_SERVER_ENDPOINTS: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
const DNS_PORT: i32 = 53;

pub(super) async fn api_servers(api: &Api) -> Result<Vec<SocketAddr>, Error> {
    let slice = api.find::<EndpointSlice>(API_SERVER_ENDPOINTS).await?.unwrap_or_default();
    let port = slice.ports.iter().flatten().next().and_then(|first| first.port?.try_into().ok());
    let addresses = slice.endpoints.iter().flat_map(|endpoint| &endpoint.addresses);
    let sorted: BTreeSet<_> =
        addresses.filter_map(|address| Some(SocketAddr::new(address.parse().ok()?, port?))).collect();
    Ok(sorted.into_iter().collect())
}

/// Inside the cluster, functions get the same resolvers as our own pod. Outside it, only a kubelet knows them.
pub(super) async fn resolvers(api: &Api, settings: &NetworkSettings) -> Result<Vec<Resolver>, Error> {
    let addresses = if !settings.dns.is_empty() {
        settings.dns.clone()
    } else if is_in_cluster() {
        nameservers(&tokio::fs::read_to_string("/etc/resolv.conf").await.unwrap_or_default())
    } else {
        from_kubelet(api).await?
    };
    let mut resolvers = Vec::new();
    for address in addresses {
        let path = format!("/api/v1/services?fieldSelector=spec.clusterIP%3D{address}");
        let services = get_if_possible::<ObjectList<Service>>(api, &path).await?;
        resolvers.push(Resolver { address, service: services.and_then(|list| backends(list.into_iter().next()?)) });
    }
    Ok(resolvers)
}

fn nameservers(resolv_conf: &str) -> Vec<IpAddr> {
    resolv_conf.lines().filter_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok()).collect()
}

async fn from_kubelet(api: &Api) -> Result<Vec<IpAddr>, Error> {
    #[derive(Deserialize)]
    struct Configz {
        kubeletconfig: KubeletConfig,
    }

    #[derive(Deserialize)]
    struct KubeletConfig {
        #[serde(default, rename = "clusterDNS")]
        cluster_dns: Vec<IpAddr>,
    }

    let is_ready = |node: &Node| {
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
    };
    let nodes = get_if_possible::<ObjectList<Node>>(api, "/api/v1/nodes?limit=20").await?;
    let Some(node) = nodes.into_iter().flatten().find(is_ready) else { return Ok(Vec::new()) };
    let config = get_if_possible::<Configz>(api, &format!("/api/v1/nodes/{}/proxy/configz", node.name_any())).await?;
    Ok(config.map(|config| config.kubeletconfig.cluster_dns).unwrap_or_default())
}

/// `None` if this account or this cluster can never answer. A passing error stays one, so that it closes no port.
async fn get_if_possible<T: DeserializeOwned>(api: &Api, path: &str) -> Result<Option<T>, Error> {
    match api.get(path).await {
        Err(error) if matches!(error.code(), Some(400 | 403 | 404)) => Ok(None),
        found => found.map(Some),
    }
}

fn backends(service: Service) -> Option<Backends> {
    let (namespace, spec) = (service.namespace()?.parse().ok()?, service.spec?);
    let ports = spec.ports?.into_iter().filter(|port| port.port == DNS_PORT).map(|port| NetworkPolicyPort {
        protocol: port.protocol,
        port: Some(port.target_port.unwrap_or(IntOrString::Int(DNS_PORT))),
        end_port: None,
    });
    // A rule with no ports would open them all.
    let ports = Some(ports.collect::<Vec<_>>()).filter(|ports| !ports.is_empty())?;
    Some(Backends { namespace, selector: spec.selector.filter(|selector| !selector.is_empty())?, ports })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_resolvers_are_its_nameserver_lines() {
        let file = "search a.svc.cluster.local\nnameserver 169.254.25.10\nnameserver fd00::a\noptions ndots:5\n";
        assert_eq!(nameservers(file), ["169.254.25.10", "fd00::a"].map(|it| it.parse::<IpAddr>().unwrap()));
    }
}
