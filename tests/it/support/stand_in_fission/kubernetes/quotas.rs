//! Keeps each ResourceQuota's status, without which the API server does not enforce it.

use serde_json::{Map, Value, json};

use super::{
    super::{Fission, json::Json},
    Kind,
};

/// A Kubernetes quantity, in thousandths.
pub fn quantity(value: &Value) -> u64 {
    let text = value.text();
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let base: f64 = if suffix.ends_with('i') { 1024.0 } else { 1000.0 };
    let power = match suffix.trim_end_matches('i') {
        "m" => -1,
        "" => 0,
        "k" | "K" => 1,
        "M" => 2,
        "G" => 3,
        "T" => 4,
        _ => panic!("cannot read the quantity {value}"),
    };
    (number.parse::<f64>().unwrap_or(0.0) * base.powi(power) * 1000.0).round() as u64
}

pub async fn reconcile(fission: &Fission) {
    for quota in fission.cache.list(Kind::QUOTA) {
        let mut pods = fission.node.pods();
        pods.retain(|pod| pod.object.namespace() == quota.namespace());
        let used = |resource: &str| -> u64 {
            let containers = pods.iter().flat_map(|pod| pod.object["spec"]["containers"].items());
            match resource.split_once('.') {
                Some((side, name)) => containers.map(|it| quantity(&it["resources"][side][name])).sum(),
                None if resource == "pods" => pods.len() as u64 * 1000,
                None => 0,
            }
        };
        let (hard, status) = (&quota["spec"]["hard"], &quota["status"]);
        if status["hard"] != *hard || hard.fields().any(|(key, _)| quantity(&status["used"][key]) != used(key)) {
            let used: Map<_, _> = hard.fields().map(|(key, _)| (key.clone(), canonical(key, used(key)))).collect();
            fission.api.update_status(Kind::QUOTA, &quota, &json!({ "hard": hard, "used": used })).await;
        }
    }
}

/// The API server keeps the family of the suffix, so memory must be written with a binary one to read as usual.
fn canonical(resource: &str, thousandths: u64) -> Value {
    let is_binary = resource.ends_with("memory") && thousandths.is_multiple_of(1024 * 1000);
    json!(if is_binary { format!("{}Ki", thousandths / 1024 / 1000) } else { format!("{thousandths}m") })
}
