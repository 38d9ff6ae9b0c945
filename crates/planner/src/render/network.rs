//! What may reach a tenant's pods, and what they may reach.

use std::net::Ipv6Addr;

use ipnet::{IpNet, Ipv6Net};
use k8s_openapi::{
    api::networking::v1::{
        IPBlock, NetworkPolicyEgressRule, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort,
        NetworkPolicySpec,
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
        util::intstr::IntOrString,
    },
};
use model::platform::{Allow, Cidr, Destination, Egress, Plan};

use super::labels;
use super::pod::{non_empty, strings};
use crate::capabilities::{Backends, Capabilities, Network, Tenancy};

const LINK_LOCAL: &str = "169.254.0.0/16";
/// Private, shared, link-local (cloud metadata) and other addresses that are not on the internet.
const NOT_PUBLIC_V4: [&str; 9] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    LINK_LOCAL,
    "172.16.0.0/12",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/3",
];
const PUBLIC_V6: IpNet = IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0), 3));
/// NodeLocal DNSCache's usual address, for when the resolver cannot be found.
const NODE_LOCAL_DNS: &str = "169.254.20.10/32";

const DNS_PORT: u16 = 53;
const STORAGE_PORT: u16 = 8000;
const ROUTER_PORT: u16 = 8888;

pub fn deny_all() -> NetworkPolicySpec {
    NetworkPolicySpec {
        pod_selector: Some(LabelSelector::default()),
        policy_types: Some(strings(&["Ingress", "Egress"])),
        ..NetworkPolicySpec::default()
    }
}

pub fn allow(plan: &Plan, allowed: &[Allow], capabilities: &Capabilities) -> NetworkPolicySpec {
    let network = &capabilities.network;
    let mut egress = dns(network);
    egress.push(rule([fission(capabilities, &["storagesvc"])], [tcp(STORAGE_PORT)]));
    egress.push(rule(
        [fission(capabilities, &["router"])].into_iter().chain(old_router(capabilities)),
        [tcp(ROUTER_PORT)],
    ));
    for server in &network.api_servers {
        egress.push(rule([addresses(IpNet::from(server.ip()), [])], [tcp(server.port())]));
    }
    for Allow { to, port } in allowed {
        let peer = match to {
            Destination::Namespace(name) => namespace(name.as_str()),
            Destination::Cidr(range) => addresses(range, []),
        };
        egress.push(rule([peer], port.map(|port| tcp(port.get()))));
    }
    match plan.egress {
        Egress::None => {}
        Egress::Internet => egress.extend(internet(&network.private).into_iter().map(|peer| rule([peer], []))),
        Egress::All => egress.push(NetworkPolicyEgressRule::default()),
    }
    let callers = fission(capabilities, &["router", "executor", "buildermgr"]);
    let ingress = NetworkPolicyIngressRule {
        from: Some([callers].into_iter().chain(old_router(capabilities)).collect()),
        ports: None,
    };
    NetworkPolicySpec { ingress: Some(vec![ingress]), egress: Some(egress), ..deny_all() }
}

/// KEDA's connectors run in the tenant's namespace, and call both a broker and the router's internal port. They run
/// none of the tenant's code. Brokers are known by name, so all is open but the node's cloud credentials.
pub fn connectors(plan: &Plan) -> NetworkPolicySpec {
    let labels = [("app", "Exists"), ("environmentName", "DoesNotExist"), ("functionName", "DoesNotExist")];
    let requirement = |(key, operator): (&str, &str)| LabelSelectorRequirement {
        key: key.to_owned(),
        operator: operator.to_owned(),
        values: None,
    };
    let every_pod = NetworkPolicyPeer { namespace_selector: Some(LabelSelector::default()), ..Default::default() };
    let anywhere = [every_pod, addresses("0.0.0.0/0", [LINK_LOCAL.to_owned()]), addresses(PUBLIC_V6, [])];
    NetworkPolicySpec {
        pod_selector: Some(LabelSelector {
            match_expressions: Some(labels.map(requirement).into()),
            match_labels: None,
        }),
        policy_types: Some(strings(&["Egress"])),
        egress: (!plan.queues.is_empty()).then(|| vec![rule(anywhere, [])]),
        ingress: None,
    }
}

fn dns(network: &Network) -> Vec<NetworkPolicyEgressRule> {
    // Some network plugins redirect queries to a cache in `kube-system`, whatever the resolver's address.
    let mut peers = vec![namespace("kube-system")];
    peers.extend(network.resolvers.iter().map(|resolver| addresses(IpNet::from(resolver.address), [])));
    peers.extend(network.resolvers.is_empty().then(|| addresses(NODE_LOCAL_DNS, [])));
    let to_backends = |Backends { namespace: name, selector, ports }: &Backends| {
        let pods = LabelSelector { match_labels: Some(selector.clone()), match_expressions: None };
        rule([NetworkPolicyPeer { pod_selector: Some(pods), ..namespace(name.as_str()) }], ports.clone())
    };
    let services = network.resolvers.iter().flat_map(|resolver| &resolver.service).map(to_backends);
    [rule(peers, [port("UDP", DNS_PORT), tcp(DNS_PORT)])].into_iter().chain(services).collect()
}

/// An IPv6 cluster usually gives its pods and nodes public addresses, so IPv6 stays closed until those are known.
fn internet(private: &[Cidr]) -> Vec<NetworkPolicyPeer> {
    let (v4, v6): (Vec<IpNet>, Vec<IpNet>) = private.iter().map(|it| it.0).partition(|it| it.addr().is_ipv4());
    let mut peers = Vec::new();
    // The API server refuses an exception that is not a smaller part of its block.
    if v4.iter().all(|range| range.prefix_len() > 0) {
        let own = v4.iter().map(ToString::to_string);
        peers.push(addresses("0.0.0.0/0", strings(&NOT_PUBLIC_V4).into_iter().chain(own)));
    }
    if !v6.is_empty() && !v6.iter().any(|range| range.contains(&PUBLIC_V6)) {
        peers.push(addresses(PUBLIC_V6, v6.iter().filter(|it| PUBLIC_V6.contains(*it)).map(ToString::to_string)));
    }
    peers
}

fn fission(capabilities: &Capabilities, components: &[&str]) -> NetworkPolicyPeer {
    let values = Some(strings(components));
    let component = LabelSelectorRequirement { key: "svc".to_owned(), operator: "In".to_owned(), values };
    let pods = LabelSelector { match_expressions: Some(vec![component]), match_labels: None };
    NetworkPolicyPeer { pod_selector: Some(pods), ..namespace(capabilities.namespace.as_str()) }
}

/// In static mode, Fission's first router takes calls for a moment after it has lost its `svc` label.
fn old_router(capabilities: &Capabilities) -> Option<NetworkPolicyPeer> {
    capabilities.running.as_ref().filter(|fission| fission.tenancy == Tenancy::Static)?;
    let label = [(labels::PART.to_owned(), labels::OLD_ROUTER.to_owned())];
    let pods = LabelSelector { match_labels: Some(label.into()), match_expressions: None };
    Some(NetworkPolicyPeer { pod_selector: Some(pods), ..namespace(capabilities.namespace.as_str()) })
}

/// With no ports, it allows them all. With no peers, it allows every destination.
fn rule(
    to: impl IntoIterator<Item = NetworkPolicyPeer>,
    ports: impl IntoIterator<Item = NetworkPolicyPort>,
) -> NetworkPolicyEgressRule {
    NetworkPolicyEgressRule { to: non_empty(to), ports: non_empty(ports) }
}

fn namespace(name: &str) -> NetworkPolicyPeer {
    let labels = [("kubernetes.io/metadata.name".to_owned(), name.to_owned())].into();
    let selector = LabelSelector { match_labels: Some(labels), match_expressions: None };
    NetworkPolicyPeer { namespace_selector: Some(selector), ..NetworkPolicyPeer::default() }
}

fn addresses(cidr: impl ToString, except: impl IntoIterator<Item = String>) -> NetworkPolicyPeer {
    let block = IPBlock { cidr: cidr.to_string(), except: non_empty(except) };
    NetworkPolicyPeer { ip_block: Some(block), ..NetworkPolicyPeer::default() }
}

fn port(protocol: &str, number: u16) -> NetworkPolicyPort {
    NetworkPolicyPort {
        protocol: Some(protocol.to_owned()),
        port: Some(IntOrString::Int(number.into())),
        end_port: None,
    }
}

fn tcp(number: u16) -> NetworkPolicyPort {
    port("TCP", number)
}
