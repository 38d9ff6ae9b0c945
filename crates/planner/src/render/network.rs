//! What may reach a tenant's pods, and what they may reach.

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
use model::platform::{Allow, Egress, Plan};

use super::pod::{non_empty, strings};
use crate::capabilities::Capabilities;

/// Private, shared, link-local (cloud metadata) and other addresses that are not on the internet.
const NOT_PUBLIC_V4: [&str; 9] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/3",
];
const PUBLIC_V6: &str = "2000::/3";
const NODE_LOCAL_DNS: &str = "169.254.20.10/32";

const DNS_PORT: u16 = 53;
const STORAGE_PORT: u16 = 8000;
const ROUTER_PORT: u16 = 8888;
const ROUTER_INTERNAL_PORT: u16 = 8889;

pub fn deny_all() -> NetworkPolicySpec {
    NetworkPolicySpec {
        pod_selector: Some(LabelSelector::default()),
        policy_types: Some(strings(&["Ingress", "Egress"])),
        ..NetworkPolicySpec::default()
    }
}

pub fn allow(plan: &Plan, services: &[Allow], capabilities: &Capabilities) -> NetworkPolicySpec {
    let fission = |components: &[&str]| {
        let values = Some(strings(components));
        let component = LabelSelectorRequirement { key: "svc".to_owned(), operator: "In".to_owned(), values };
        let pods = LabelSelector { match_expressions: Some(vec![component]), match_labels: None };
        NetworkPolicyPeer { pod_selector: Some(pods), ..namespace(capabilities.namespace.as_str()) }
    };
    // KEDA's connectors call the router's internal port.
    let for_queues = (!plan.queues.is_empty()).then(|| tcp(ROUTER_INTERNAL_PORT));
    let mut egress = vec![
        rule([namespace("kube-system"), addresses(NODE_LOCAL_DNS, &[])], [port("UDP", DNS_PORT), tcp(DNS_PORT)]),
        rule([fission(&["storagesvc"])], [tcp(STORAGE_PORT)]),
        rule([fission(&["router"])], [tcp(ROUTER_PORT)].into_iter().chain(for_queues)),
    ];
    for server in &capabilities.api_servers {
        let cidr = format!("{}/{}", server.ip(), if server.is_ipv4() { 32 } else { 128 });
        egress.push(rule([addresses(&cidr, &[])], [tcp(server.port())]));
    }
    for service in services {
        egress.push(rule([namespace(service.namespace.as_str())], service.port.map(|port| tcp(port.get()))));
    }
    match plan.egress {
        Egress::None => {}
        Egress::Internet => egress.push(rule([addresses("0.0.0.0/0", &NOT_PUBLIC_V4), addresses(PUBLIC_V6, &[])], [])),
        Egress::All => egress.push(NetworkPolicyEgressRule::default()),
    }
    let ingress =
        NetworkPolicyIngressRule { from: Some(vec![fission(&["router", "executor", "buildermgr"])]), ports: None };
    NetworkPolicySpec { ingress: Some(vec![ingress]), egress: Some(egress), ..deny_all() }
}

/// With no ports, it allows them all.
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

fn addresses(cidr: &str, except: &[&str]) -> NetworkPolicyPeer {
    let block = IPBlock { cidr: cidr.to_owned(), except: non_empty(strings(except)) };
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
