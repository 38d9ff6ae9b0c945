//! Converts triggers to a function's `http`, `schedule` and `queues`.

use std::collections::BTreeSet;

use super::{
    Report,
    document::{Document, Route},
    fields::Fields,
    inventory::Object,
    pod::looks_like_a_credential,
};
use model::{
    manifest::{Cors, Queue},
    values::{Method, RoutePath},
};

pub const KINDS: [&str; 3] = ["HTTPTrigger", "TimeTrigger", "MessageQueueTrigger"];

/// Adds `trigger` to `document`, or says why it cannot be.
pub fn attach(trigger: &mut Object, document: &mut Document, prefix: &str, report: &mut Report) -> Result<(), String> {
    let title = trigger.title();
    let fields = &mut trigger.fields;
    match trigger.kind.as_str() {
        "HTTPTrigger" => {
            document.http.push(route(fields, prefix)?);
            if prefix.is_empty() {
                report.advise("Routes", "will answer under the tenant's prefix; to keep their URLs, see `--prefix`");
            }
            return Ok(());
        }
        "TimeTrigger" => {
            fields.skip_default("spec.method", "POST");
            fields.skip_default("spec.subpath", "/");
            document.schedule.push(parse(fields.text("spec.cron"))?);
        }
        _ => {
            let queue = queue(fields)?;
            for (key, _) in queue.metadata.iter().flatten().filter(|(key, value)| looks_like_a_credential(key, value)) {
                report.advise(
                    &title,
                    format!("`metadata.{key}` looks like a credential; move it to the queue's `secret`"),
                );
            }
            report.ask_admin.allow(&queue);
            document.queues.push(queue);
        }
    }
    report.advise(&title, "is replaced if the tenant adopts its namespace; elsewhere, delete it or both will call");
    Ok(())
}

fn parse<T: std::str::FromStr<Err: ToString>>(text: Option<String>) -> Result<T, String> {
    text.unwrap_or_default().parse().map_err(|error: T::Err| error.to_string())
}

fn route(fields: &mut Fields, tenant_prefix: &str) -> Result<Route, String> {
    let exact = fields.text("spec.relativeurl");
    let prefix = fields.text("spec.prefix");
    let is_prefix = prefix.is_some();
    // This is the pattern of a variable that has none.
    let whole = prefix.or(exact).unwrap_or_default().replace(":[^/]+}", "}");
    let path: RoutePath = match whole.strip_prefix(tenant_prefix) {
        Some("") => parse(Some("/".into()))?,
        Some(rest) if rest.starts_with('/') => parse(Some(rest.into()))?,
        _ if tenant_prefix.is_empty() => parse(Some(whole))?,
        _ => return Err(format!("its route {whole} is not under {tenant_prefix}")),
    };
    let listed: Vec<Method> = fields.get("spec.methods").unwrap_or_default();
    let methods: BTreeSet<_> = listed.into_iter().chain(fields.get("spec.method")).collect();
    if methods.is_empty() {
        return Err("it names no method that a route can have".into());
    }
    // The Fission CLI fills this in whether or not an Ingress is wanted.
    if !fields.has("spec.createingress") {
        fields.take("spec.ingressconfig");
    }
    let cors = fields.get("spec.corsConfig.allowOrigins").map(|origins| {
        fields.skip_default("spec.corsConfig.allowMethods", &methods);
        let headers = fields.get("spec.corsConfig.allowHeaders").unwrap_or_default();
        Cors { origins, headers, credentials: fields.flag("spec.corsConfig.allowCredentials") }
    });
    let keep_prefix = (fields.flag("spec.keepPrefix") && is_prefix).then_some(true);
    let (path, prefix) = if is_prefix { (None, Some(path)) } else { (Some(path), None) };
    Ok(Route { path, prefix, keep_prefix, methods: methods.into_iter().collect(), cors })
}

fn queue(fields: &mut Fields) -> Result<Queue, String> {
    let is_keda = fields.text("spec.mqtkind").as_deref() == Some("keda");
    fields.skip_default("spec.contentType", "application/json");
    fields.skip_default("spec.pollingInterval", 30);
    fields.skip_default("spec.cooldownPeriod", 300);
    fields.skip_default("spec.maxReplicaCount", 10);
    if !is_keda {
        // Only KEDA reads these.
        for key in ["pollingInterval", "cooldownPeriod", "minReplicaCount", "maxReplicaCount"] {
            fields.take(&format!("spec.{key}"));
        }
    }
    Ok(Queue {
        kind: fields.get("spec.messageQueueType").ok_or("Fission no longer supports its kind of queue")?,
        topic: fields.text("spec.topic").ok_or("it names no topic")?,
        response_topic: fields.text("spec.respTopic"),
        error_topic: fields.text("spec.errorTopic"),
        retries: fields.get("spec.maxRetries"),
        secret: is_keda.then(|| fields.parsed("spec.secret")).flatten(),
        metadata: is_keda.then(|| fields.text_map("spec.metadata")),
    })
}
