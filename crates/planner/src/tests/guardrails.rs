//! Network policies, queues and onboarding, on the kinds of cluster and of Fission that differ.

use k8s_openapi::api::networking::v1::NetworkPolicySpec;
use model::{manifest::QueueKind, platform::QueueRule};

use super::*;
use crate::{capabilities::Auth, render::network};

impl Bench {
    fn change_fission(&mut self, change: impl FnOnce(&mut Installation)) {
        change(Arc::make_mut(self.capabilities.running.as_mut().unwrap()));
    }

    /// With KEDA, and a plan that allows the topic `orders`.
    fn with_keda() -> Self {
        let mut bench = Self::new(Some(Tenancy::Static), python("1", ""));
        bench.change_fission(|fission| fission.keda = true);
        let rule = QueueRule { kind: QueueKind::Kafka, topics: vec!["orders".into()], brokers: Vec::new() };
        bench.change_plan(|plan| plan.queues = vec![rule]);
        bench
    }

    fn deploy_queue(&mut self, code: &str, metadata: &str) -> Plan {
        let manifest = format!("runtime: python\nqueues: [{{type: kafka, topic: orders, metadata: {{{metadata}}}}}]");
        self.scan(&[("a/function.yaml", &manifest), ("a/main.py", &format!("main = str # {code}"))]);
        self.deploy()
    }
}

fn message(plan: &Plan) -> &str {
    plan.states[0].1.cause.as_ref().map_or("", |cause| &cause.message)
}

/// Each block of addresses that is open on every port, with the last of its exceptions.
fn open_blocks(private: &[&str]) -> Vec<(String, Option<String>)> {
    let mut capabilities = Capabilities::assumed(None);
    capabilities.network.private = private.iter().map(|range| range.parse().unwrap()).collect();
    let NetworkPolicySpec { egress, .. } = network::allow(&Default::default(), &[], &capabilities);
    let peers = egress.unwrap().into_iter().filter(|rule| rule.ports.is_none()).flat_map(|rule| rule.to.unwrap());
    peers.map(|peer| peer.ip_block.unwrap()).map(|it| (it.cidr, it.except.and_then(|mut all| all.pop()))).collect()
}

#[test]
fn the_internet_leaves_out_the_clusters_own_ranges_and_has_no_ipv6_until_those_are_known() {
    let block = |cidr: &str, except: &str| (cidr.to_owned(), Some(except.to_owned()));
    assert_eq!(open_blocks(&[]), [block("0.0.0.0/0", "224.0.0.0/3")]);
    assert_eq!(
        open_blocks(&["203.0.113.0/24", "2001:db8::/48", "fd00::/8"]),
        [block("0.0.0.0/0", "203.0.113.0/24"), block("2000::/3", "2001:db8::/48")]
    );
    assert_eq!(open_blocks(&["0.0.0.0/0", "::/0"]), []);
}

#[test]
fn a_keda_trigger_is_made_anew_for_each_change() {
    let mut bench = Bench::with_keda();
    let mut names = Vec::new();
    for (code, metadata) in [("1", ""), ("1", "lagThreshold: '5'"), ("2", "lagThreshold: '5'")] {
        assert_eq!(state(&bench.deploy_queue(code, metadata)), State::Live);
        let [trigger] = bench.all(Kind::MessageQueueTrigger)[..] else { panic!("there must be one trigger") };
        assert!(!names.contains(&trigger.key.name));
        names.push(trigger.key.name.clone());
    }
}

#[test]
fn keda_is_refused_beside_fissions_own_consumer() {
    let mut bench = Bench::with_keda();
    bench.change_fission(|fission| fission.kafka = true);
    assert!(message(&bench.deploy_queue("1", "")).contains("messages would come twice"));
}

#[test]
fn the_signing_key_cannot_be_mounted_whatever_its_secret_is_called() {
    let mut bench = Bench::new(Some(Tenancy::Static), python("1", "secrets: [hmac]"));
    let auth = Auth { name: "hmac".into(), secret: vec![1].into(), old_secret: None };
    bench.change_fission(|fission| fission.auth = Some(auth));
    assert!(message(&bench.deploy()).contains("the key that Fission signs its calls with"));
}

#[test]
fn an_old_fission_is_not_restarted_under_a_running_build() {
    let is_enrolled = |version: &str, status: &str| {
        let mut bench = Bench::new(Some(Tenancy::Static), python("1", ""));
        bench.change_fission(|fission| {
            (fission.version, fission.listed) = (Some(version.to_owned()), ["fn-other".parse().unwrap()].into());
        });
        let package = json!({
            "metadata": { "namespace": "fn-other", "name": "b" },
            "spec": { "environment": { "name": "builder", "namespace": "fn-other" }, "buildcmd": "build" },
            "status": { "buildstatus": status },
        });
        bench.model.put(Kind::Package, package, &bench.renderer.installation, bench.now);
        matches!(bench.settle(succeeds).jobs[..], [Job::Enroll(_)])
    };
    let cases = [("1.24.0", "running"), ("1.24.0", "succeeded"), ("1.25.0", "running")];
    assert_eq!(cases.map(|(version, status)| is_enrolled(version, status)), [false, true, true]);
}
