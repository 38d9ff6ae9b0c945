//! The calls that one router has carried since it started.

use std::collections::BTreeMap;

use http::{Method, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use super::json::Json;

pub struct Counters {
    started: Timestamp,
    /// Each count by its metric and labels. A series appears at its first call.
    series: Mutex<BTreeMap<String, u64>>,
}

impl Counters {
    pub fn new() -> Self {
        Self { started: Timestamp::now(), series: Mutex::default() }
    }

    pub fn count(&self, function: &Value, path: &str, method: &Method, status: StatusCode) {
        let (code, name, namespace) = (status.as_u16(), function.name(), function.namespace());
        let labels = format!(
            r#"code="{code}",function_name="{name}",function_namespace="{namespace}",method="{method}",path={path:?}"#
        );
        for metric in ["calls"].into_iter().chain((code >= 400).then_some("errors")) {
            *self.series.lock().entry(format!("fission_function_{metric}_total{{{labels}}}")).or_default() += 1;
        }
    }

    pub fn page(&self) -> String {
        let series: String = self.series.lock().iter().map(|(series, count)| format!("{series} {count}\n")).collect();
        format!("{series}process_start_time_seconds {:e}\n", self.started.as_duration().as_secs_f64())
    }
}
