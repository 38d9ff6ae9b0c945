//! The `stages` of a `function.yaml`: what differs in a stage, or in previews.

use crate::{
    names::StageName,
    platform::TargetSpec,
    text::suggest,
    yaml::{Diagnostic, Document, Node, Value},
};

const KEY: &str = "stages";
/// These decide the code and whether it is private, which a stage must share with production to be a test of it.
const FIXED: [&str; 11] =
    ["name", "runtime", "image", "port", "entrypoint", "source", "build", "buildEnv", "refresh", "private", KEY];

fn entries(node: Option<&Node>) -> impl Iterator<Item = &(Node, Node)> {
    node.and_then(|node| if let Value::Map(entries) = &node.value { Some(entries) } else { None }).into_iter().flatten()
}

/// The stages that `document` has overrides for.
pub(super) fn stages(document: &Document) -> impl Iterator<Item = StageName> {
    entries(document.root.get(KEY)).filter_map(|(name, _)| name.text()?.parse().ok())
}

/// The problems in every stage's overrides, since a merge would carry them there.
pub(super) fn check(document: &Document, target: &TargetSpec, problems: &mut Vec<Diagnostic>) {
    for (name, overrides) in entries(document.root.get(KEY)) {
        let (text, at) = (name.text().unwrap_or_default(), name.position);
        match (text.parse::<StageName>(), &target.stages) {
            _ if text == "preview" => {}
            _ if matches!(text, "production" | "main") => {
                let problem = document.error_at(at, "production has no overrides");
                problems.push(problem.hint("write its values at the top, and override them for the other stages"));
            }
            (Err(error), _) => problems.push(document.error_at(at, error.to_string())),
            (Ok(stage), Some(known)) if !known.contains(&stage) => {
                let hint = suggest(text, known.iter().map(StageName::as_str).chain(["preview"]));
                problems.push(document.error_at(at, format!("the tenant has no stage `{stage}`")).hint(hint).warning());
            }
            (Ok(_), _) => {}
        }
        for (key, _) in entries(Some(overrides)) {
            if let Some(fixed) = key.text().filter(|key| FIXED.contains(key)) {
                let problem = document.error_at(key.position, format!("`{fixed}` cannot differ between stages"));
                problems.push(problem.hint("set it at the top of the file"));
            }
        }
    }
}

/// The document as `target` reads it, if it has `stages`. The other targets' overrides are then no part of it.
pub(super) fn apply(document: &Document, target: &TargetSpec) -> Option<Document> {
    let overrides = document.root.get(KEY).map(|stages| stages.get(target.id.variant()?))?;
    let mut merged = merge(&document.root, overrides);
    if let Value::Map(entries) = &mut merged.value {
        entries.retain(|(key, _)| key.text() != Some(KEY));
    }
    Some(document.with_root(merged))
}

fn merge(base: &Node, overrides: Option<&Node>) -> Node {
    let is_overridden = |key: &Node| key.text().zip(overrides).is_some_and(|(key, it)| it.get(key).is_some());
    let kept = entries(Some(base)).filter(|(key, _)| !is_overridden(key)).cloned();
    let changed = entries(overrides).map(|(key, value)| match base.get("env") {
        Some(env) if key.text() == Some("env") && matches!(value.value, Value::Map(_)) => {
            (key.clone(), merge(env, Some(value)))
        }
        _ => (key.clone(), value.clone()),
    });
    Node { position: base.position, value: Value::Map(kept.chain(changed).collect()) }
}
