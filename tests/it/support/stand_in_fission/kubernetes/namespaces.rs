//! Empties each deleted namespace, and then lets it go.

use http::Method;
use serde_json::{Value, json};

use super::{
    super::{Fission, json::Json},
    Kind,
};

/// The kinds that something here would go on acting on. Others are left behind, out of everyone's way.
const CONTENTS: [Kind; 9] = [
    Kind::HTTP_TRIGGER,
    Kind::TIME_TRIGGER,
    Kind::FUNCTION,
    Kind::PACKAGE,
    Kind::ENVIRONMENT,
    Kind::POD,
    Kind::QUOTA,
    Kind::SECRET,
    Kind::CONFIG_MAP,
];

pub async fn reconcile(fission: &Fission) {
    for namespace in fission.cache.list(Kind::NAMESPACE).iter().filter(|it| it.is_deleted()) {
        let mut is_empty = true;
        for kind in CONTENTS {
            for object in fission.cache.list(kind).iter().filter(|it| it.namespace() == namespace.name()) {
                is_empty = false;
                if !object.is_deleted() {
                    fission.api.delete(&kind.path(object)).await;
                }
            }
        }
        if is_empty {
            let mut emptied = Value::clone(namespace);
            emptied["spec"] = json!({ "finalizers": [] });
            emptied["kind"] = json!("Namespace");
            fission.api.write(Method::PUT, &format!("{}/finalize", Kind::NAMESPACE.path(namespace)), &emptied).await;
        }
    }
}
