//! Reads the Fission objects of a live namespace. It writes nothing, and never reads a Secret.

use std::{
    collections::BTreeSet,
    io::{self, Read, Seek},
};

use super::{
    code::{Code, CodeError, File},
    inventory::{Inventory, Object},
    package,
};
use crate::{
    cluster::{Error, object_path},
    fission::{self, Download, Services},
};
use model::{
    limits,
    names::{DataName, Namespace},
};
use planner::render::{Key, Kind, labels};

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

/// Objects that fission-gitops manages are left out. The others are read as plain JSON, so that fields which we do
/// not know can be reported.
pub async fn read(services: &Services, namespace: &Namespace) -> Result<Inventory, Error> {
    let api = &services.api;
    let not_ours = format!("{}!={}", labels::MANAGED_BY, labels::MANAGER);
    let mut inventory = Inventory::default();
    for (kind, plural) in KINDS {
        match api.list(&format!("/apis/fission.io/v1/namespaces/{namespace}/{plural}"), &not_ours).await {
            Ok(objects) => inventory.objects.extend(objects.into_iter().map(Object::new)),
            // A kind that the cluster does not know has no objects, but without Functions Fission is not installed.
            Err(error) if error.code() == Some(404) && kind != "Function" => {}
            Err(error) => return Err(error),
        }
    }
    for name in config_names(&inventory.objects) {
        let config = api.find(&object_path(&Key::new(Kind::ConfigMap, namespace, name.as_str()))).await?;
        inventory.configs.extend(config.map(Object::new));
    }
    for package in inventory.objects.iter().filter(|object| object.kind == "Package") {
        let Some(url) = package.fields.peek(&format!("{}.url", package::origin(&package.fields))) else { continue };
        let code = match download(services, namespace, &url).await {
            Ok(Some(bytes)) => Code::unpack(None, File::plain(bytes)),
            Ok(None) => continue,
            Err(error) => Err(CodeError::unreadable(error)),
        };
        inventory.archives.insert(url, code);
    }
    Ok(inventory)
}

/// Returns `None` if Fission's storage service does not have `url`.
async fn download(services: &Services, namespace: &Namespace, url: &str) -> io::Result<Option<Vec<u8>>> {
    let download = fission::download_to(services, namespace, url, tempfile::tempfile()?, limits::SOURCE_BYTES);
    match download.await.map_err(io::Error::other)? {
        Download::Whole(mut file) => {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| Some(bytes))
        }
        Download::Missing => Ok(None),
        Download::TooLarge => Err(io::ErrorKind::FileTooLarge.into()),
    }
}

/// The ConfigMaps that the objects refer to.
fn config_names(objects: &[Object]) -> BTreeSet<DataName> {
    let mut names = BTreeSet::new();
    for Object { fields, .. } in objects {
        for reference in fields.items("spec.configmaps") {
            names.extend(fields.peek(&format!("{reference}.name")).and_then(|name| name.parse::<DataName>().ok()));
        }
    }
    names
}
