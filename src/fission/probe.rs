//! `doctor --probe`: starts pods under a tenant's NetworkPolicies, and reports what they can really reach.

use std::time::Duration;

use k8s_openapi::{
    api::{
        core::v1::{self as core, Container, Pod, PodSpec, Probe, ServiceAccount, TCPSocketAction},
        networking::v1::NetworkPolicy,
    },
    apimachinery::pkg::{apis::meta::v1::ObjectMeta, util::intstr::IntOrString},
};
use kube::ResourceExt;
use serde::Deserialize;

use super::{
    Pods, discover,
    doctor::Finding,
    pods::{container_failure, is_ready},
};
use crate::cluster::{self, Api, collection_path, object_path};
use model::{
    names::Namespace,
    platform::{Plan, Platform},
    text::{causes, one_line},
};
use planner::{
    capabilities::Capabilities,
    render::{Key, Kind, labels, network},
};

const SCRIPT: &str = include_str!("probe.py");
const NAME: &str = "probe";
const PORT: i32 = 8080;
const DEADLINE: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Fission(#[from] super::Error),
    #[error("{0}")]
    Pod(String),
}

/// What the script could connect to.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reached {
    /// A pod under another tenant's policies.
    neighbour: bool,
    /// A pod under no policy, which only our own pod's policies can keep it from.
    private: bool,
    dns: bool,
    api_server: bool,
}

pub async fn run(api: &Api, platform: &Platform) -> Vec<Finding> {
    let mut namespaces = Vec::new();
    let late = || Err(Error::Pod(format!("its pods did not finish in {DEADLINE:?}")));
    let reached = tokio::select! {
        reached = tokio::time::timeout(DEADLINE, probe(api, platform, &mut namespaces)) => reached.unwrap_or_else(|_| late()),
        _ = tokio::signal::ctrl_c() => Err(Error::Pod("it was interrupted".to_owned())),
    };
    let mut findings = reached.map_or_else(|error| vec![not_run(&error)], |reached| judge(&reached));
    for name in namespaces {
        if let Err(error) = api.delete(&object_path(&Key::new(Kind::Namespace, &name, name.as_str())), None).await {
            findings.push(Finding::warning("probe", causes(&error), format!("kubectl delete namespace {name}")));
        }
    }
    findings
}

fn not_run(error: &Error) -> Finding {
    let fix = "run it with a kubeconfig that may create namespaces and pods, where the `python` image can be pulled";
    Finding::problem("probe", format!("the probe did not run: {}", causes(error)), fix)
}

fn judge(reached: &Reached) -> Vec<Finding> {
    let enforce = "install a network plugin that enforces NetworkPolicies, such as Calico or Cilium";
    let expect = |check, is_right, right: &str, wrong: &str, fix: &str| {
        if is_right { Finding::ok(check, right) } else { Finding::problem(check, wrong, fix) }
    };
    vec![
        expect(
            "probe: policies",
            !(reached.neighbour && reached.private),
            "NetworkPolicies are enforced",
            "NetworkPolicies are not enforced",
            enforce,
        ),
        expect(
            "probe: tenants",
            !reached.neighbour,
            "another tenant's pod does not answer",
            "another tenant's pod answers",
            enforce,
        ),
        expect(
            "probe: private ranges",
            !reached.private,
            "an unprotected pod does not answer",
            "an unprotected pod answers",
            "enforce egress policies; if pods have public addresses, list their ranges in `network.private`",
        ),
        expect(
            "probe: dns",
            reached.dns,
            "names resolve",
            "names do not resolve, so builds will hang",
            "list the pods' resolvers in `network.dns`",
        ),
        expect(
            "probe: api server",
            reached.api_server,
            "the API server answers",
            "the API server does not answer, so no function can start",
            "allow it in the network plugin's own policy; for Cilium, the chart does",
        ),
    ]
}

/// Adds each namespace that it makes to `made`, so that the caller can delete them however this ends.
async fn probe(api: &Api, platform: &Platform, made: &mut Vec<Namespace>) -> Result<Reached, Error> {
    let capabilities = discover(api, platform).await?;
    let python = platform.runtimes.iter().find(|(name, _)| name.as_str() == "python");
    let image = python.map(|(_, runtime)| runtime.image.as_str()).unwrap_or_default();
    let mut scratch = Scratch { api, capabilities: &capabilities, image, made };
    let (own, neighbour, open) = (scratch.tenant().await?, scratch.tenant().await?, scratch.namespace().await?);
    let (neighbour, open) = tokio::try_join!(scratch.listen(&neighbour), scratch.listen(&open))?;
    scratch.start(&own, scratch.container(vec![neighbour, open])).await?;
    let has_ended = |pod: &Pod| pod.status.as_ref()?.phase.clone().filter(|it| it == "Succeeded" || it == "Failed");
    scratch.wait_for(&own, has_ended).await?;
    let log = Pods { api, namespace: &own }.log(NAME, NAME).await;
    serde_json::from_str(&log).map_err(|_| Error::Pod(format!("its pod said `{}`", one_line(&log, 200))))
}

struct Scratch<'a> {
    api: &'a Api,
    capabilities: &'a Capabilities,
    image: &'a str,
    made: &'a mut Vec<Namespace>,
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }
}

impl Scratch<'_> {
    async fn namespace(&mut self) -> Result<Namespace, Error> {
        let metadata = ObjectMeta {
            generate_name: Some("fission-gitops-probe-".to_owned()),
            // The chart's Cilium policy selects the first label. The second keeps Fission's cluster mode out.
            labels: Some(
                [(labels::MANAGED_BY, labels::MANAGER), ("fission.io/enabled", "false")]
                    .map(|(key, value)| (key.to_owned(), value.to_owned()))
                    .into(),
            ),
            ..ObjectMeta::default()
        };
        let namespace = core::Namespace { metadata, ..Default::default() };
        let made = self.api.post(&collection_path(Kind::Namespace, None), &namespace).await?;
        let name: Namespace = made.name_any().parse().map_err(|error| Error::Pod(causes(&error)))?;
        self.made.push(name.clone());
        // The default account comes a moment after its namespace, and a pod is refused until then.
        let account = ServiceAccount { metadata: named(NAME), ..Default::default() };
        self.api.post(&collection_path(Kind::ServiceAccount, Some(&name)), &account).await?;
        Ok(name)
    }

    /// A namespace with the policies of a tenant on the built-in plan.
    async fn tenant(&mut self) -> Result<Namespace, Error> {
        let name = self.namespace().await?;
        let policy = NetworkPolicy {
            metadata: named(NAME),
            spec: Some(network::allow(&Plan::default(), &[], self.capabilities)),
        };
        self.api.post(&collection_path(Kind::NetworkPolicy, Some(&name)), &policy).await?;
        Ok(name)
    }

    fn container(&self, arguments: Vec<String>) -> Container {
        Container {
            name: NAME.to_owned(),
            image: Some(self.image.to_owned()),
            command: Some(["python3", "-c", SCRIPT].map(str::to_owned).into()),
            args: Some(arguments),
            ..Container::default()
        }
    }

    async fn start(&self, namespace: &Namespace, container: Container) -> Result<(), Error> {
        let spec = PodSpec {
            containers: vec![container],
            restart_policy: Some("Never".to_owned()),
            service_account_name: Some(NAME.to_owned()),
            automount_service_account_token: Some(false),
            termination_grace_period_seconds: Some(0),
            ..PodSpec::default()
        };
        let pod = Pod { metadata: named(NAME), spec: Some(spec), status: None };
        self.api.post(&format!("/api/v1/namespaces/{namespace}/pods"), &pod).await?;
        Ok(())
    }

    /// Returns the pod's address once its node has connected to it, so that silence later can only be a policy's doing.
    async fn listen(&self, namespace: &Namespace) -> Result<String, Error> {
        let port = TCPSocketAction { port: IntOrString::Int(PORT), host: None };
        let readiness = Probe { tcp_socket: Some(port), period_seconds: Some(1), ..Probe::default() };
        self.start(namespace, Container { readiness_probe: Some(readiness), ..self.container(Vec::new()) }).await?;
        self.wait_for(namespace, |pod| pod.status.as_ref()?.pod_ip.clone().filter(|_| is_ready(pod))).await
    }

    async fn wait_for(&self, namespace: &Namespace, read: fn(&Pod) -> Option<String>) -> Result<String, Error> {
        loop {
            let pod: Pod = self.api.get(&format!("/api/v1/namespaces/{namespace}/pods/{NAME}")).await?;
            if let Some(found) = read(&pod) {
                return Ok(found);
            }
            if let Some(cause) = container_failure(&pod) {
                return Err(Error::Pod(cause.message));
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fission::doctor::Verdict;

    #[test]
    fn only_what_went_wrong_is_a_problem() {
        let problems = |neighbour, private, dns| {
            let findings = judge(&Reached { neighbour, private, dns, api_server: true });
            findings.into_iter().filter(|it| it.verdict == Verdict::Problem).map(|it| it.check).collect::<Vec<_>>()
        };
        assert_eq!(problems(false, false, true), [""; 0]);
        assert_eq!(problems(false, true, false), ["probe: private ranges", "probe: dns"]);
        assert_eq!(problems(true, true, true), ["probe: policies", "probe: tenants", "probe: private ranges"]);
    }
}
