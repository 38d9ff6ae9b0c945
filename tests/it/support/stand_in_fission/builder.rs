//! The build manager, and the builder that each Environment has.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::task::block_in_place;

use super::{
    Fission, archive, fetcher,
    install::served,
    json::Json,
    kubernetes::{Kind, Pod, Workload},
    signature::sha256,
    spawn, templates,
};

pub fn workloads(fission: &Fission) -> Vec<Workload> {
    let workload = |environment: Arc<Value>| {
        environment["spec"]["builder"].get("image")?;
        let generation = &environment["metadata"]["generation"];
        Some(Workload {
            namespace: environment.namespace().to_owned(),
            name: format!("builder-{}-{}-{generation}", environment.name(), &environment.uid()[..8]),
            replicas: 1,
            template: templates::builder(&environment).ok()?,
            function: None,
        })
    };
    served(fission, "buildermgr", Kind::ENVIRONMENT).into_iter().filter_map(workload).collect()
}

pub async fn reconcile(fission: &Arc<Fission>) {
    for package in served(fission, "buildermgr", Kind::PACKAGE) {
        let has = |archive: &str| ["literal", "url"].iter().any(|key| !package["spec"][archive][key].text().is_empty());
        match package["status"]["buildstatus"].text() {
            "" if has("deployment") => drop(set_status(fission, &package, "none", "").await),
            "" if has("source") => drop(set_status(fission, &package, "pending", "").await),
            "" => drop(set_status(fission, &package, "failed", "the package has no archive").await),
            "pending" => begin(fission, &package).await,
            _ => {}
        }
    }
}

async fn set_status(fission: &Fission, package: &Value, status: &str, log: &str) -> Option<Value> {
    fission.api.update_status(Kind::PACKAGE, package, &json!({ "buildstatus": status, "buildlog": log })).await
}

/// With no ready builder the Package stays pending, with no deadline.
async fn begin(fission: &Arc<Fission>, package: &Value) {
    let (namespace, name) = (package.namespace(), package["spec"]["environment"]["name"].text());
    let Some(environment) = fission.cache.get(Kind::ENVIRONMENT, namespace, name) else {
        if fission.api.get(Kind::ENVIRONMENT, namespace, name).await.is_err() {
            set_status(fission, package, "failed", &format!("environment does not exist: {name:?}")).await;
        }
        return;
    };
    // A builder is made for a generation and found by a resourceVersion, so a write to metadata alone strands builds.
    let is_builder = |pod: &Pod| pod.object.label("envResourceVersion") == environment.version() && pod.is_ready();
    if let Some(pod) = fission.node.find(is_builder)
        && let Some(package) = set_status(fission, package, "running", "").await
    {
        let fission = fission.clone();
        spawn(async move {
            let outcome = build(&fission, &pod, &environment, &package).await;
            finish(&fission, &package, outcome).await;
        });
    }
}

/// Gives the output and the log, or the log of the failure.
async fn build(
    fission: &Fission,
    pod: &Pod,
    environment: &Value,
    package: &Value,
) -> Result<(Vec<u8>, String), String> {
    let source = format!("/packages/{}-{:06x}", package.name(), fastrand::u32(..1 << 24));
    let output = format!("{source}-output");
    fetcher::fetch(fission, pod, &package["spec"]["source"], &source, false)
        .map_err(|error| format!("error fetching source package: {error}\n"))?;
    let commands = [package["spec"]["buildcmd"].text(), environment["spec"]["builder"]["command"].text()];
    let command = commands.into_iter().find(|it| !it.trim().is_empty()).unwrap_or("/build");
    let log = run(pod, command, &source, &output)
        .await
        .map_err(|log| log + "Error building deployment package: Internal error - the builder answered 500\n")?;
    let packed = block_in_place(|| match environment["spec"]["keeparchive"] == true {
        true => std::fs::read(pod.file(&output)),
        false => archive::pack(&pod.file(&output)),
    });
    match packed {
        Ok(packed) => Ok((packed, log)),
        Err(error) => Err(format!("{log}Error uploading deployment package: {error}\n")),
    }
}

/// Gives the log either way. No shell reads the command.
async fn run(pod: &Pod, command: &str, source: &str, output: &str) -> Result<String, String> {
    if let Some(character) = command.chars().find(|it| ";|&`$()<>\n\r".contains(*it)) {
        return Err(format!("error: invalid buildCommand: contains shell metacharacter \"{character}\"\n"));
    }
    let words: Vec<_> = command.split_whitespace().collect();
    let mut process = pod.command(&words);
    process.env("SRC_PKG", pod.file(source)).env("DEPLOY_PKG", pod.file(output));
    process.current_dir(pod.file(if pod.file(source).is_dir() { source } else { "/packages" }));
    let (mut child, _watchdog) = Pod::launch(&mut process)
        .map_err(|error| format!("error building source package: error starting cmd: {}: {error}\n", words[0]))?;
    // As in Fission, stderr is read only once stdout has closed, so a build that fills that pipe hangs.
    let mut log = pod.log.clone().follow("builder".to_owned(), child.stdout.take().unwrap()).await;
    log += &pod.log.clone().follow("builder".to_owned(), child.stderr.take().unwrap()).await;
    let ending = match child.wait().await.unwrap().code() {
        Some(0) => return Ok(log),
        Some(code) => format!("exit status {code}"),
        None => "signal: killed".to_owned(),
    };
    Err(format!("{log}error building source package: error waiting for cmd {:?}: {ending}\n", words[0]))
}

async fn finish(fission: &Fission, built: &Value, outcome: Result<(Vec<u8>, String), String>) {
    let current = fission.api.get(Kind::PACKAGE, built.namespace(), built.name()).await;
    let Some(package) = current.ok().filter(|it| it.uid() == built.uid()) else { return };
    let (status, log) = match outcome {
        Err(log) => ("failed", log),
        Ok((output, log)) => {
            let checksum = json!({ "type": "sha256", "sum": sha256(&output) });
            let deployment =
                json!({ "type": "url", "url": fission.storage.upload(output.into()), "checksum": checksum });
            fission.api.patch(Kind::PACKAGE, &package, &json!({ "spec": { "deployment": deployment } })).await;
            // The stamp raises each Function's generation, which replaces its pods.
            let stamp = json!({ "spec": { "package": { "packageref": { "resourceversion": package.version() } } } });
            for function in fission.cache.list(Kind::FUNCTION) {
                let reference = &function["spec"]["package"]["packageref"];
                if function.namespace() == package.namespace() && reference["name"] == package.name() {
                    fission.api.patch(Kind::FUNCTION, &function, &stamp).await;
                }
            }
            ("succeeded", log)
        }
    };
    fission.api.patch_status(Kind::PACKAGE, &package, &json!({ "buildstatus": status, "buildlog": log })).await;
}
