//! The fields of one object, consumed as they are carried over.
//!
//! Whatever is still here at the end is reported. So a field that this program has never heard of is
//! named too, and nothing can be dropped by forgetting it.

use std::{collections::BTreeMap, str::FromStr};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

#[derive(Clone, Debug, Default)]
pub struct Fields(Value);

impl Fields {
    pub fn new(value: Value) -> Self {
        Self(value)
    }

    /// Removes the value at a dotted path, in which a number picks a list's item. Like Fission, this
    /// ignores letter case and takes a zero value for an absent one.
    pub fn take(&mut self, path: &str) -> Option<Value> {
        self.find_mut(path).map(Value::take).filter(|value| !is_zero(value))
    }

    /// Removes the value only if `read` can use it. One of the wrong type stays, and is reported.
    fn take_as<T>(&mut self, path: &str, read: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
        let read = read(self.find_mut(path)?)?;
        self.take(path).map(|_| read)
    }

    pub fn text(&mut self, path: &str) -> Option<String> {
        self.take_as(path, scalar_text)
    }

    /// Takes the value if it is a valid `T`.
    pub fn get<T: DeserializeOwned>(&mut self, path: &str) -> Option<T> {
        self.take_as(path, |value| T::deserialize(value).ok())
    }

    /// Takes text, or a number, if it is a valid `T`.
    pub fn parsed<T: FromStr>(&mut self, path: &str) -> Option<T> {
        self.take_as(path, |value| scalar_text(value)?.parse().ok())
    }

    pub fn flag(&mut self, path: &str) -> bool {
        self.get(path).unwrap_or(false)
    }

    /// Takes a whole map, empty values included.
    pub fn text_map(&mut self, path: &str) -> BTreeMap<String, String> {
        let entry = |(key, value): (&String, &Value)| Some((key.clone(), scalar_text(value)?));
        self.take_as(path, |map| map.as_object()?.iter().map(entry).collect()).unwrap_or_default()
    }

    pub fn has(&self, path: &str) -> bool {
        self.find(path).is_some_and(|(_, value)| !is_zero(value))
    }

    /// Reads text without removing it.
    pub fn peek(&self, path: &str) -> Option<String> {
        scalar_text(self.find(path)?.1).filter(|text| !text.is_empty())
    }

    /// The path of each item of the list at `path`.
    pub fn items(&self, path: &str) -> Vec<String> {
        let count = self.find(path).and_then(|(_, list)| list.as_array()).map_or(0, Vec::len);
        (0..count).map(|index| format!("{path}.{index}")).collect()
    }

    /// Removes the value if it equals `default`, since leaving such a value out changes nothing.
    pub fn skip_default(&mut self, path: &str, default: impl Serialize) {
        if let Ok(default) = serde_json::to_value(default) {
            self.take_as(path, |value| (*value == default).then_some(()));
        }
    }

    /// The paths that still hold something. Values are left out, since any of them may be a credential.
    pub fn remaining(&self) -> Vec<String> {
        let mut paths = Vec::new();
        collect_paths(&self.0, "", &mut paths);
        paths
    }

    fn find_mut(&mut self, path: &str) -> Option<&mut Value> {
        let (pointer, _) = self.find(path)?;
        self.0.pointer_mut(&pointer)
    }

    /// The value, and its JSON pointer in the object's own letter case.
    fn find(&self, path: &str) -> Option<(String, &Value)> {
        path.split('.').try_fold((String::new(), &self.0), |(pointer, value), step| {
            let (key, child) = match value {
                Value::Object(map) => map
                    .iter()
                    .map(|(key, child)| (key.as_str(), child))
                    .find(|(key, _)| key.eq_ignore_ascii_case(step))?,
                _ => (step, value.get(step.parse::<usize>().ok()?)?),
            };
            Some((format!("{pointer}/{key}"), child))
        })
    }
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_zero),
        Value::Object(map) => map.values().all(is_zero),
    }
}

fn collect_paths(value: &Value, path: &str, paths: &mut Vec<String>) {
    let join = |step: &str| if path.is_empty() { step.to_owned() } else { format!("{path}.{step}") };
    match value {
        Value::Object(map) => map.iter().for_each(|(key, child)| collect_paths(child, &join(key), paths)),
        // A pod's containers are worth naming field by field; any other list is named whole.
        Value::Array(items) if path.ends_with("containers") => {
            items.iter().enumerate().for_each(|(index, item)| collect_paths(item, &join(&index.to_string()), paths));
        }
        _ if is_zero(value) => {}
        _ => paths.push(path.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_not_taken_remains() {
        let mut fields = Fields::new(json!({"spec": {"Cron": "@daily", "novel": {"a": 1}, "empty": {"b": ""}}}));
        assert_eq!(fields.text("spec.cron").as_deref(), Some("@daily"));
        assert_eq!(fields.remaining(), ["spec.novel.a"]);
    }

    #[test]
    fn a_value_of_the_wrong_type_remains() {
        let mut fields = Fields::new(json!({"timeout": "soon", "retries": -1}));
        assert_eq!((fields.get::<u16>("timeout"), fields.get::<u16>("retries")), (None, None));
        assert_eq!(fields.remaining().len(), 2);
    }

    #[test]
    fn only_the_default_is_skipped() {
        let mut fields = Fields::new(json!({"a": 120, "b": 900}));
        fields.skip_default("a", 120);
        fields.skip_default("b", 120);
        assert_eq!(fields.remaining(), ["b"]);
    }
}
