//! Environments, Packages and Functions, and the Secrets and ConfigMaps that they read.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{
    DesiredObject, Key, Kind, Renderer, builder, labels,
    owned_fields::AS_PACKED,
    pod::{GRACE_SECONDS, listed, resources},
};
use model::{
    digest::Digest,
    names::{DataName, Namespace, ObjectName},
    release::{Environment, Named, Package, Revision, Workload},
    source::{Data, DataKind},
};

/// Only the builder looks at a Package's Environment, so one that needs no build names none that exists.
const NO_BUILDER: &str = "prebuilt";

impl Renderer {
    fn reference(&self, name: &str) -> Value {
        json!({ "name": name, "namespace": self.target.namespace })
    }

    pub(super) fn environment(&self, Named { name, spec }: &Named<Environment>) -> DesiredObject {
        let pod = &spec.pod;
        let (container, pod_spec) = (self.container(name.as_str(), pod), self.pod_spec(name.as_str(), pod));
        let mut body = json!({ "spec": {
            "version": 3,
            "runtime": { "image": pod.image, "container": container, "podspec": pod_spec },
            "poolsize": spec.pool_size,
            "resources": resources(spec.resources),
            "keeparchive": spec.keep_archive,
            "imagepullsecret": pod.pull_secret,
            "terminationGracePeriod": GRACE_SECONDS,
        }});
        if let Some(image) = &spec.builder {
            body["spec"]["builder"] = builder::spec(image, pod);
            body["metadata"]["annotations"][labels::BUILD_SCRIPT] = builder::SCRIPT.into();
        }
        self.object(self.key(Kind::Environment, name), None, body)
    }

    pub(super) fn package(&self, package: &Package) -> DesiredObject {
        let spec = match &package.build {
            Some(build) => {
                let environment = self.reference(build.environment.name.as_str());
                json!({ "environment": environment, "source": AS_PACKED, "buildcmd": builder::command(&build.command) })
            }
            None => json!({ "environment": self.reference(NO_BUILDER), "deployment": AS_PACKED }),
        };
        self.object(self.key(Kind::Package, &package.name), Some(&package.function), json!({ "spec": spec }))
    }

    /// A Package that does nothing but name `urls` where Fission's archive pruner looks.
    pub fn archive_pin(&self, namespace: &Namespace, package: &Key, urls: &[String]) -> DesiredObject {
        let name = ObjectName::digested("fission-gitops-pin", Digest::of(&(&self.installation, package, urls)), 24);
        let archive = |url: Option<&String>| url.map(|url| json!({ "type": "url", "url": url }));
        let body = json!({
            "metadata": { "labels": { labels::PART: "archive-pin" } },
            "spec": {
                "environment": { "name": NO_BUILDER, "namespace": namespace },
                "deployment": archive(urls.first()),
                "source": archive(urls.get(1)),
            },
        });
        self.object(Key::new(Kind::Package, namespace, name.as_str()), None, body)
    }

    pub(super) fn function(&self, version: &Revision) -> DesiredObject {
        let Named { name, spec: settings } = &version.release;
        let references = |names: &[DataName]| listed(names.iter().map(|name| self.reference(name.as_str())));
        let executor = match (&settings.workload, settings.scale) {
            (Workload::Container { .. }, _) => "container",
            (_, Some(_)) => "newdeploy",
            (_, None) => "poolmgr",
        };
        let busy = json!([{ "type": "Resource", "resource": { "name": "cpu", "target": { "type": "Utilization", "averageUtilization": 80 } } }]);
        let mut spec = json!({
            "InvokeStrategy": { "StrategyType": "execution", "ExecutionStrategy": {
                "ExecutorType": executor,
                "MinScale": settings.scale.map(|scale| scale.min),
                "MaxScale": settings.scale.map(|scale| scale.max()),
                "hpaMetrics": settings.scale.map(|_| busy),
                "SpecializationTimeout": 120,
            }},
            "resources": resources(settings.resources),
            "secrets": references(&settings.mounts.secrets),
            "configmaps": references(&settings.mounts.configs),
            "functionTimeout": settings.timeout_seconds,
            "idletimeout": 120,
            "concurrency": 500,
            "requestsPerPod": settings.requests_per_pod,
        });
        match &settings.workload {
            Workload::Code { environment, package, entrypoint } => {
                spec["environment"] = self.reference(environment.name.as_str());
                spec["package"] =
                    json!({ "packageref": self.reference(package.name.as_str()), "functionName": entrypoint });
            }
            Workload::Container { pod, port } => {
                let mut container = self.container(name.as_str(), pod);
                container["image"] = json!(pod.image);
                container["ports"] = json!([{ "name": "http-env", "containerPort": port, "protocol": "TCP" }]);
                // Without it, a pod counts as ready before the program listens.
                container["readinessProbe"] = json!({ "tcpSocket": { "port": port }, "periodSeconds": 1 });
                let mut pod_spec = self.pod_spec(name.as_str(), pod);
                pod_spec["containers"] = json!([container]);
                pod_spec["imagePullSecrets"] = json!(pod.pull_secret.as_ref().map(|name| [json!({ "name": name })]));
                pod_spec["terminationGracePeriodSeconds"] = GRACE_SECONDS.into();
                spec["podspec"] = pod_spec;
                // Fission 1.22 requires a name and 1.27 refuses an empty one. Neither looks it up for a container.
                spec["environment"] = self.reference("container");
                spec["package"] = json!({});
            }
        }
        self.object(self.key(Kind::Function, name), Some(&version.function), json!({ "spec": spec }))
    }

    pub fn data_key(&self, kind: DataKind, name: &DataName) -> Key {
        self.key(if kind == DataKind::Secret { Kind::Secret } else { Kind::ConfigMap }, &name.in_target(self.target.id))
    }

    pub(super) fn data_object(&self, data: &Data) -> DesiredObject {
        let encode =
            |value: &str| if data.kind == DataKind::Secret { BASE64_STANDARD.encode(value) } else { value.to_owned() };
        let values: BTreeMap<_, _> =
            data.values.iter().map(|(key, value)| (key, encode(value.expose_secret()))).collect();
        self.object(
            self.data_key(data.kind, &data.name),
            None,
            json!({ "data": (!values.is_empty()).then_some(values) }),
        )
    }
}
