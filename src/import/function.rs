//! A Function's own settings: how it scales, what it is given, and for a container what it runs.

use k8s_openapi::api::autoscaling::v2::{MetricSpec, MetricTarget, ResourceMetricSource};

use super::{
    Report,
    document::Document,
    environment::Inherited,
    fields::Fields,
    inventory::Object,
    pod::{resources, variables},
};
use model::{
    manifest::{Resources, Scale},
    names::DataName,
};

const STRATEGY: &str = "spec.InvokeStrategy.ExecutionStrategy";
const CONTAINER: &str = "spec.podspec.containers.0";
const DEFAULT_CPU_PERCENT: i32 = 80;

pub fn is_container(function: &Object) -> bool {
    function.fields.peek(&format!("{STRATEGY}.ExecutorType")).as_deref() == Some("container")
}

/// `inherited` is `None` for a container.
pub fn convert(function: &mut Object, inherited: Option<&Inherited>, report: &mut Report) -> Result<Document, String> {
    let title = function.title();
    let fields = &mut function.fields;
    let mut document = Document {
        name: function.name.parse().ok(),
        scale: scale(fields),
        requests_per_pod: fields.get("spec.requestsPerPod").filter(|&requests| requests != 1),
        timeout: fields.get::<u32>("spec.functionTimeout").filter(|&seconds| seconds != 60).map(|it| format!("{it}s")),
        secrets: names(fields, "spec.secrets")?,
        configs: names(fields, "spec.configmaps")?,
        ..Document::default()
    };
    // Only the warm pool ever applied it.
    document.requests_per_pod.take_if(|_| document.scale.is_some());
    fields.skip_default("spec.idletimeout", 120);
    fields.skip_default("spec.concurrency", 500);
    // The warm pool has only its Environment's resources. In a Deployment the Function's own override them.
    let own = if document.scale.is_some() { resources(fields, "spec.resources") } else { Resources::default() };
    let base = match inherited {
        Some(inherited) => {
            document.runtime = Some(inherited.runtime.clone());
            document.env = inherited.env.clone();
            inherited.resources
        }
        None => {
            document.image = Some(fields.parsed(&format!("{CONTAINER}.image")).ok_or("its container has no image")?);
            let port = fields.get(&format!("{CONTAINER}.ports.0.containerPort"));
            document.port = Some(port.ok_or("its container has no port")?);
            document.env = variables(&title, fields, &format!("{CONTAINER}.env"), report);
            fields.take(&format!("{CONTAINER}.name"));
            fields.take(&format!("{CONTAINER}.ports.0.name"));
            fields.skip_default(&format!("{CONTAINER}.ports.0.protocol"), "TCP");
            fields.skip_default("spec.podspec.terminationGracePeriodSeconds", 360);
            if !document.secrets.is_empty() || !document.configs.is_empty() {
                report.advise(&title, "its secrets and configs now arrive as files; for variables, list them in `env`");
            }
            resources(fields, &format!("{CONTAINER}.resources"))
        }
    };
    document.resources = Resources { cpu: own.cpu.or(base.cpu), memory: own.memory.or(base.memory) };
    Ok(document)
}

fn scale(fields: &mut Fields) -> Option<Scale> {
    let at = |key: &str| format!("{STRATEGY}.{key}");
    fields.take("spec.InvokeStrategy.StrategyType");
    fields.skip_default(&at("TargetCPUPercent"), DEFAULT_CPU_PERCENT);
    fields.skip_default(&at("hpaMetrics"), [default_metric()]);
    // Fission raises any lower timeout to 120 seconds, so such a value has no effect.
    if fields.peek(&at("SpecializationTimeout")).is_some_and(|seconds| seconds.parse().is_ok_and(|it: u32| it <= 120)) {
        fields.take(&at("SpecializationTimeout"));
    }
    let is_pooled = fields.text(&at("ExecutorType")).is_none_or(|executor| executor == "poolmgr");
    let min = fields.get(&at("MinScale"));
    let max = fields.get(&at("MaxScale"));
    (!is_pooled).then(|| Scale { min: min.unwrap_or(0), max })
}

/// The autoscaler's metric that `scale` gives a function.
fn default_metric() -> MetricSpec {
    let target = MetricTarget {
        type_: "Utilization".to_owned(),
        average_utilization: Some(DEFAULT_CPU_PERCENT),
        ..Default::default()
    };
    let resource = ResourceMetricSource { name: "cpu".to_owned(), target };
    MetricSpec { type_: "Resource".to_owned(), resource: Some(resource), ..Default::default() }
}

/// Takes the names in a list of references to Secrets or ConfigMaps.
fn names(fields: &mut Fields, path: &str) -> Result<Vec<DataName>, String> {
    let items = fields.items(path);
    let name = |item: String| {
        fields.take(&format!("{item}.namespace"));
        fields.text(&format!("{item}.name")).unwrap_or_default().parse().map_err(|invalid| format!("{invalid}"))
    };
    items.into_iter().map(name).collect()
}
