//! Reads the Fission objects of a live namespace. It writes nothing, and never reads a Secret.

use serde_json::Value;

use super::{
    code::{Code, CodeError, File},
    inventory::{Inventory, Object},
    package,
};
use crate::{
    cluster::{Error, object_path},
    fission::{self, Services},
};
use model::names::Namespace;
use planner::{
    json::{items, string},
    render::{Key, Kind, labels},
};

/// Every namespaced kind of Fission's, so that those we cannot carry over are named too.
const KINDS: [(&str, &str); 8] = [
    ("Environment", "environments"),
    ("Package", "packages"),
    ("Function", "functions"),
    ("HTTPTrigger", "httptriggers"),
    ("TimeTrigger", "timetriggers"),
    ("MessageQueueTrigger", "messagequeuetriggers"),
    ("KubernetesWatchTrigger", "kuberneteswatchtriggers"),
    ("CanaryConfig", "canaryconfigs"),
];

/// Leaves out what already comes from git.
pub async fn read(services: &Services, namespace: &Namespace) -> Result<Inventory, Error> {
    let (api, by_hand) = (&services.api, format!("{}!={}", labels::MANAGED_BY, labels::MANAGER));
    let mut found = Vec::new();
    for (kind, plural) in KINDS {
        match api.list(&format!("/apis/fission.io/v1/namespaces/{namespace}/{plural}"), &by_hand).await {
            Ok(objects) => found.extend(objects),
            // A kind that the cluster does not know has no objects, but without Functions this is no Fission.
            Err(error) if error.code() == Some(404) && kind != "Function" => {}
            Err(error) => return Err(error),
        }
    }
    let mut inventory = Inventory::default();
    for name in config_names(&found) {
        let config = api.find(&object_path(&Key::new(Kind::ConfigMap, namespace, name.as_str()))).await?;
        inventory.configs.extend(config.map(Object::new));
    }
    inventory.objects = found.into_iter().map(Object::new).collect();
    for package in inventory.objects.iter().filter(|object| object.kind == "Package") {
        let Some(url) = package.fields.peek(&format!("{}.url", package::origin(&package.fields))) else { continue };
        let code = match fission::download_archive(services, namespace, &url).await {
            Ok(Some(bytes)) => Code::unpack(None, File::plain(bytes)),
            Ok(None) => continue,
            Err(error) => Err(CodeError::unreadable(error)),
        };
        inventory.archives.insert(url, code);
    }
    Ok(inventory)
}

fn config_names(objects: &[Value]) -> std::collections::BTreeSet<model::names::DataName> {
    let references = objects.iter().flat_map(|object| items(&object["spec"]["configmaps"]));
    references.filter_map(|reference| string(&reference["name"]).parse().ok()).collect()
}
