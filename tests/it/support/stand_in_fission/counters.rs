//! The calls that one router has carried since it started.

use std::{collections::BTreeMap, time::Duration};

use http::{Method, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use super::json::Json;

const BOUNDS: [&str; 12] = ["0.005", "0.01", "0.025", "0.05", "0.1", "0.25", "0.5", "1", "2.5", "5", "10", "+Inf"];

pub struct Counters {
    started: Timestamp,
    /// Each count by its metric and labels. A series appears at its first call.
    series: Mutex<BTreeMap<String, u64>>,
}

impl Counters {
    pub fn new() -> Self {
        Self { started: Timestamp::now(), series: Mutex::default() }
    }

    pub fn count(&self, function: &Value, path: &str, method: &Method, status: StatusCode, took: Duration) {
        let (code, name, namespace) = (status.as_u16(), function.name(), function.namespace());
        let labels = format!(
            r#"code="{code}",function_name="{name}",function_namespace="{namespace}",method="{method}",path={path:?}"#
        );
        let mut series = self.series.lock();
        for metric in ["calls"].into_iter().chain((code >= 400).then_some("errors")) {
            *series.entry(format!("fission_function_{metric}_total{{{labels}}}")).or_default() += 1;
        }
        for bound in BOUNDS {
            let bucket = format!(r#"fission_function_overhead_seconds_bucket{{{labels},le="{bound}"}}"#);
            *series.entry(bucket).or_default() += u64::from(took.as_secs_f64() <= bound.parse().unwrap());
        }
    }

    pub fn page(&self) -> String {
        let series: String = self.series.lock().iter().map(|(series, count)| format!("{series} {count}\n")).collect();
        format!("{series}process_start_time_seconds {:e}\n", self.started.as_duration().as_secs_f64())
    }
}
