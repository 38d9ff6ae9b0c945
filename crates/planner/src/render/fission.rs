//! Environments, Packages and Functions.

use k8s_openapi::{
    api::{
        autoscaling::v2::{MetricSpec, MetricTarget, ResourceMetricSource},
        core::v1::{Container, ContainerPort, LocalObjectReference, PodSpec, Probe, TCPSocketAction},
    },
    apimachinery::pkg::{api::resource::Quantity, util::intstr::IntOrString},
};
use model::{
    digest::Digest,
    names::{DataName, Namespace, ObjectName},
    release::{Artifact, Environment, Mounts, Named, Package, Pod, Revision, Settings, Workload},
    values::Cpu,
};

use super::{
    DesiredObject, Key, Kind, Renderer, builder, labels,
    owned_fields::AS_PACKED,
    pod::{GRACE_SECONDS, by_name, guaranteed, non_empty},
};
use crate::api::{
    Archive, EnvironmentPod, EnvironmentSpec, ExecutionStrategy, FunctionPackage, FunctionSpec, InvokeStrategy,
    PackageSpec, Reference, Resource,
};

/// Only the builder looks at a Package's Environment, so one that needs no build names none that exists.
const NO_BUILDER: &str = "prebuilt";
/// Fission 1.22 requires a container Function to name an Environment, and 1.27 refuses an empty name.
const NO_RUNTIME: &str = "container";
/// The share of its CPU request at which a function with `scale` gets another pod.
const BUSY_PERCENT: i32 = 80;
/// The same for one that requests no CPU. The default request is so small that any call would count as busy.
const BUSY_CPU: Cpu = Cpu(400);

impl Renderer {
    fn reference(&self, name: &str) -> Reference {
        Reference { name: name.to_owned(), namespace: self.target.namespace.to_string() }
    }

    pub(crate) fn environment(&self, Named { name, spec }: &Named<Environment>) -> DesiredObject {
        let pod = &spec.pod;
        let container = self.container(name.as_str(), pod);
        let needs_podspec = pod.volumes != Mounts::default() || pod.runtime_class.is_some();
        let podspec = needs_podspec.then(|| self.pod_spec(by_name(&container), pod));
        let mut body = Resource::new(EnvironmentSpec {
            version: 3,
            runtime: EnvironmentPod { image: pod.image.clone(), command: None, container: Some(container), podspec },
            builder: spec.builder.as_ref().map(|image| builder::spec(image, pod, non_empty(self.variables(pod)))),
            poolsize: spec.pool_size,
            resources: guaranteed(spec.resources),
            keeparchive: spec.keep_archive,
            imagepullsecret: pod.pull_secret.as_ref().map(ToString::to_string),
            termination_grace_period: GRACE_SECONDS,
        });
        if spec.builder.is_some() {
            body = body.with_annotation(labels::BUILD_SCRIPT, builder::SCRIPT);
        }
        self.object(self.key(Kind::Environment, name), None, body)
    }

    pub(crate) fn package(&self, package: &Package) -> DesiredObject {
        let build = package.artifact.build.as_ref();
        let spec = PackageSpec {
            environment: self.reference(package.builder.as_ref().map_or(NO_BUILDER, |builder| builder.name.as_str())),
            source: build.is_some().then_some(AS_PACKED),
            deployment: build.is_none().then_some(AS_PACKED),
            buildcmd: build.map(|build| builder::command(&build.command)),
        };
        self.object(self.key(Kind::Package, &package.name), package.owner(), Resource::new(spec))
    }

    /// `package` as one whose archive has its dependencies in it, so that it needs no build.
    pub(crate) fn prebuilt(&self, package: &Package) -> DesiredObject {
        let artifact = Artifact { build: None, ..package.artifact.clone() };
        self.package(&Package { artifact, builder: None, ..package.clone() })
    }

    /// A Package that does nothing but name `urls` where Fission's archive pruner looks.
    pub fn archive_pin(&self, namespace: &Namespace, package: &Key, urls: &[String]) -> DesiredObject {
        let name = ObjectName::digested("fission-gitops-pin", Digest::of(&(&self.installation, package, urls)), 24);
        let archive = |url: &String| Archive { kind: "url".to_owned(), url: Some(url.clone()), ..Archive::default() };
        let spec = PackageSpec {
            environment: Reference { name: NO_BUILDER.to_owned(), namespace: namespace.to_string() },
            deployment: urls.first().map(archive),
            source: urls.get(1).map(archive),
            buildcmd: None,
        };
        let body = Resource::new(spec).with_label(labels::PART, "archive-pin");
        self.object(Key::new(Kind::Package, namespace, name.as_str()), None, body)
    }

    pub(super) fn function(&self, revision: &Revision) -> DesiredObject {
        let Named { name, spec: settings } = &revision.release;
        let references = |names: &[DataName]| non_empty(names.iter().map(|name| self.reference(name.as_str())));
        let mut spec = FunctionSpec {
            invoke_strategy: invoke_strategy(settings),
            resources: guaranteed(settings.resources),
            secrets: references(&settings.mounts.secrets),
            configmaps: references(&settings.mounts.configs),
            function_timeout: settings.timeout_seconds,
            idletimeout: 120,
            concurrency: 500,
            requests_per_pod: settings.requests_per_pod,
            ..FunctionSpec::default()
        };
        match &settings.workload {
            Workload::Code { environment, package, entrypoint } => {
                let packageref = Some(self.reference(package.name.as_str()));
                spec.environment = self.reference(environment.name.as_str());
                spec.package = FunctionPackage { packageref, function_name: Some(entrypoint.clone()) };
            }
            Workload::Container { pod, port } => {
                spec.environment = self.reference(NO_RUNTIME);
                spec.podspec = Some(self.container_pod(name, pod, (*port).into()));
            }
        }
        self.object(self.key(Kind::Function, name), Some(&revision.function), Resource::new(spec))
    }

    fn container_pod(&self, name: &ObjectName, pod: &Pod, port: i32) -> PodSpec {
        let http = ContainerPort {
            name: Some("http-env".to_owned()),
            container_port: port,
            protocol: Some("TCP".to_owned()),
            ..ContainerPort::default()
        };
        // Without this probe, a pod counts as ready before the program listens.
        let listens = TCPSocketAction { port: IntOrString::Int(port), host: None };
        let container = Container {
            image: Some(pod.image.clone()),
            ports: Some(vec![http]),
            readiness_probe: Some(Probe { tcp_socket: Some(listens), period_seconds: Some(1), ..Probe::default() }),
            ..self.container(name.as_str(), pod)
        };
        let pull_secrets = pod.pull_secret.iter().map(|name| LocalObjectReference { name: name.to_string() });
        PodSpec {
            image_pull_secrets: non_empty(pull_secrets),
            termination_grace_period_seconds: Some(GRACE_SECONDS),
            ..self.pod_spec(container, pod)
        }
    }
}

fn invoke_strategy(settings: &Settings) -> InvokeStrategy {
    let executor = match (&settings.workload, settings.scale) {
        (Workload::Container { .. }, _) => "container",
        (Workload::Code { .. }, Some(_)) => "newdeploy",
        (Workload::Code { .. }, None) => "poolmgr",
    };
    let busy = || {
        let target = match settings.resources.cpu {
            Some(_) => MetricTarget {
                type_: "Utilization".to_owned(),
                average_utilization: Some(BUSY_PERCENT),
                ..Default::default()
            },
            None => MetricTarget {
                type_: "AverageValue".to_owned(),
                average_value: Some(Quantity(BUSY_CPU.to_string())),
                ..Default::default()
            },
        };
        let resource = Some(ResourceMetricSource { name: "cpu".to_owned(), target });
        vec![MetricSpec { type_: "Resource".to_owned(), resource, ..MetricSpec::default() }]
    };
    InvokeStrategy {
        strategy_type: "execution".to_owned(),
        execution_strategy: ExecutionStrategy {
            executor_type: executor.to_owned(),
            min_scale: settings.scale.map(|scale| scale.min),
            max_scale: settings.scale.map(|scale| scale.max()),
            hpa_metrics: settings.scale.map(|_| busy()),
            specialization_timeout: 120,
        },
    }
}
