//! Reads objects as Go does: a field that is missing has its zero value.

use serde_json::Value;

pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn fields(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// Zero counts as missing, and gives `default`.
    fn number_or(&self, default: u64) -> u64;
    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    fn uid(&self) -> &str;
    fn version(&self) -> &str;
    fn label(&self, key: &str) -> &str;
    fn is_deleted(&self) -> bool;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn number_or(&self, default: u64) -> u64 {
        self.as_u64().filter(|number| *number > 0).unwrap_or(default)
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn namespace(&self) -> &str {
        self["metadata"]["namespace"].text()
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    fn version(&self) -> &str {
        self["metadata"]["resourceVersion"].text()
    }

    fn label(&self, key: &str) -> &str {
        self["metadata"]["labels"][key].text()
    }

    fn is_deleted(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }
}
