//! With `FORGE_DATA`, holds each request's body to the forge's published description of that operation.

use std::sync::LazyLock;

use model::platform::ForgeKind;
use serde_json::Value;

use super::{Call, forge_data};

static GITHUB: LazyLock<Option<Value>> = LazyLock::new(|| load("github/rest-subset.openapi.json"));
static FORGEJO: LazyLock<Option<Value>> = LazyLock::new(|| load("forgejo/rest-subset.swagger.json"));

fn load(file: &str) -> Option<Value> {
    forge_data(file).map(|bytes| serde_json::from_slice(&bytes).unwrap())
}

/// Passes what the description leaves out: all of GitLab, webhook registration, and reading one pull request.
pub(super) fn check(call: &Call, path: &[&str]) -> Result<(), String> {
    let description = match call.kind {
        ForgeKind::Github => GITHUB.as_ref(),
        ForgeKind::Gitea => FORGEJO.as_ref(),
        ForgeKind::Gitlab => None,
    };
    let Some(description) = description else { return Ok(()) };
    if matches!(path, [_, _, _, "hooks", ..] | [_, _, _, "pulls", _]) {
        return Ok(());
    }
    let fits = |template: &str| {
        let template: Vec<_> = template.split('/').skip(1).collect();
        template.len() == path.len()
            && template.iter().zip(path).all(|(part, sent)| part.starts_with('{') || part == sent)
    };
    let operation = description["paths"]
        .as_object()
        .unwrap()
        .iter()
        .find_map(|(template, methods)| methods.get(call.method.as_str().to_lowercase()).filter(|_| fits(template)))
        .ok_or(format!("no operation {} {path:?}", call.method))?;
    let mut parameters = operation["parameters"].as_array().into_iter().flatten();
    let swagger_body = parameters.find(|parameter| parameter["in"] == "body").map(|parameter| &parameter["schema"]);
    match swagger_body.or(operation.pointer("/requestBody/content/application~1json/schema")) {
        Some(schema) => conforms(&call.body, schema, description),
        None => Ok(()),
    }
}

/// Stricter than JSON Schema in one way: a key that the schema does not name is an error.
fn conforms(value: &Value, schema: &Value, description: &Value) -> Result<(), String> {
    if let Some(reference) = schema["$ref"].as_str() {
        return conforms(value, description.pointer(&reference[1..]).unwrap(), description);
    }
    let within = |key: &str, length: usize| schema[key].as_u64().is_none_or(|most| length as u64 <= most);
    let fits = match (schema["type"].as_str(), value) {
        (Some("object"), Value::Object(fields)) => {
            fields.iter().try_for_each(|(key, field)| conforms(field, &schema["properties"][key], description))?;
            schema["required"].as_array().into_iter().flatten().all(|key| fields.contains_key(key.as_str().unwrap()))
        }
        (Some("array"), Value::Array(items)) => {
            items.iter().try_for_each(|item| conforms(item, &schema["items"], description))?;
            within("maxItems", items.len())
        }
        (Some("string"), Value::String(text)) => {
            within("maxLength", text.chars().count()) && schema["enum"].as_array().is_none_or(|all| all.contains(value))
        }
        (Some("integer"), Value::Number(_)) | (Some("boolean"), Value::Bool(_)) => true,
        _ => false,
    };
    if fits { Ok(()) } else { Err(format!("{value} does not fit {schema}")) }
}
