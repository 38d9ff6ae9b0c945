//! The container settings that Environments and Functions have in common.

use std::collections::BTreeMap;

use super::{Report, fields::Fields};
use model::{
    manifest::{Resources, SecretKey, Variable},
    release::EnvValue,
};

/// A function has one amount, as both request and limit. The limit is taken, and a lower request reported.
pub fn resources(fields: &mut Fields, path: &str) -> Resources {
    fn amount<T: std::str::FromStr + PartialEq>(fields: &mut Fields, path: &str, name: &str) -> Option<T> {
        let request = format!("{path}.requests.{name}");
        let limit = fields.parsed(&format!("{path}.limits.{name}"));
        if limit.is_some() && fields.peek(&request).and_then(|text| text.parse().ok()) != limit {
            return limit;
        }
        fields.parsed(&request)
    }
    Resources { cpu: amount(fields, path, "cpu"), memory: amount(fields, path, "memory") }
}

pub fn variables(title: &str, fields: &mut Fields, path: &str, report: &mut Report) -> BTreeMap<Variable, EnvValue> {
    let mut variables = BTreeMap::new();
    for item in fields.items(path) {
        let mut item = Fields::new(fields.take(&item).unwrap_or_default());
        let written = item.text("name").unwrap_or_default();
        match (written.parse::<Variable>(), value(&mut item)) {
            (Ok(name), Some(value)) => {
                if matches!(&value, EnvValue::Text(text) if looks_like_a_credential(&written, text)) {
                    report.advise(
                        title,
                        format!("`{name}` looks like a credential; move it to a secret before you push"),
                    );
                }
                variables.insert(name, value);
            }
            _ => {
                report.lose(title, format!("the variable `{written}`, which is neither fixed text nor a secret's key"))
            }
        }
    }
    variables
}

fn value(variable: &mut Fields) -> Option<EnvValue> {
    if variable.has("valueFrom") {
        let (secret, key) =
            (variable.parsed("valueFrom.secretKeyRef.name")?, variable.parsed("valueFrom.secretKeyRef.key")?);
        return Some(EnvValue::Secret(SecretKey { secret, key }));
    }
    // To Kubernetes `$(NAME)` is another variable's value, and `$$` is `$`. In `env` both would be plain text.
    let text = variable.text("value").unwrap_or_default();
    (!text.replace("$$", "").contains("$(")).then(|| EnvValue::Text(text.replace("$$", "$")))
}

pub fn looks_like_a_credential(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase().replace('_', "");
    let is_named_so =
        ["password", "passwd", "secret", "token", "apikey", "privatekey"].iter().any(|it| name.contains(it));
    (is_named_so && !value.is_empty()) || url::Url::parse(value).is_ok_and(|url| url.password().is_some())
}
