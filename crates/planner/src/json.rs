//! Tolerant readers for JSON that comes from outside: what is missing or odd reads as empty.

use serde_json::Value;

pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
