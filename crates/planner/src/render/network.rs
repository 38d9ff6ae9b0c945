//! What may reach a tenant's pods, and what they may reach.

use serde_json::{Value, json};

use crate::capabilities::Capabilities;
use model::{
    names::Namespace,
    platform::{Allow, Egress, Plan},
};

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

pub fn deny_all() -> Value {
    json!({ "spec": { "podSelector": {}, "policyTypes": ["Ingress", "Egress"] } })
}

pub fn allow(plan: &Plan, services: &[Allow], capabilities: &Capabilities) -> Value {
    let fission = |components: &[&str]| {
        let component = json!({ "matchExpressions": [{ "key": "svc", "operator": "In", "values": components }] });
        json!([{ "namespaceSelector": namespace(capabilities.namespace.as_str()), "podSelector": component }])
    };
    let dns = json!([{ "namespaceSelector": namespace("kube-system") }, { "ipBlock": { "cidr": NODE_LOCAL_DNS } }]);
    // KEDA's connectors call the router's internal port.
    let router_ports = if plan.queues.is_empty() { &[8888][..] } else { &[8888, 8889] };
    let mut egress = vec![
        json!({ "to": dns, "ports": [{ "protocol": "UDP", "port": 53 }, tcp(53)] }),
        json!({ "to": fission(&["storagesvc"]), "ports": [tcp(8000)] }),
        json!({ "to": fission(&["router"]), "ports": router_ports.iter().map(|port| tcp(*port)).collect::<Vec<_>>() }),
    ];
    egress.extend(capabilities.api_servers.iter().map(|server| {
        let cidr = format!("{}/{}", server.ip(), if server.is_ipv4() { 32 } else { 128 });
        json!({ "to": [{ "ipBlock": { "cidr": cidr } }], "ports": [tcp(server.port())] })
    }));
    egress.extend(services.iter().map(|service| {
        let to: &Namespace = &service.namespace;
        json!({ "to": [{ "namespaceSelector": namespace(to.as_str()) }], "ports": service.port.map(|port| [tcp(port.get())]) })
    }));
    egress.extend(match plan.egress {
        Egress::None => None,
        Egress::Internet => {
            Some(json!({ "to": [{ "ipBlock": { "cidr": "0.0.0.0/0", "except": NOT_PUBLIC_V4 } }, { "ipBlock": { "cidr": PUBLIC_V6 } }] }))
        }
        Egress::All => Some(json!({})),
    });
    let ingress = json!([{ "from": fission(&["router", "executor", "buildermgr"]) }]);
    json!({ "spec": { "podSelector": {}, "policyTypes": ["Ingress", "Egress"], "ingress": ingress, "egress": egress } })
}

fn namespace(name: &str) -> Value {
    json!({ "matchLabels": { "kubernetes.io/metadata.name": name } })
}

fn tcp(port: u16) -> Value {
    json!({ "protocol": "TCP", "port": port })
}
