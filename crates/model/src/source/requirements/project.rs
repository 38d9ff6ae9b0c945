//! The dependencies that a `pyproject.toml` lists, in the standard form or in Poetry's.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use toml::{Table, Value};

use super::{Derived, EXPORT_HINT, Text, line, name_of};
use crate::{text::one_line, yaml::Diagnostic};

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    project: Project,
    tool: Tools,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Project {
    dependencies: Vec<String>,
    dynamic: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tools {
    poetry: Tool,
    uv: Tool,
    pdm: Tool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tool {
    /// Poetry's.
    dependencies: BTreeMap<String, Value>,
    /// uv's: where a dependency comes from, if not from the index.
    sources: Table,
    #[serde(alias = "source")]
    index: Vec<Table>,
}

pub fn read(text: &Text, is_locked: bool, derived: &mut Derived) -> Result<(), Diagnostic> {
    let File { project, tool } = text.toml()?;
    let indexes = [&tool.poetry, &tool.uv, &tool.pdm].into_iter().flat_map(|tool| &tool.index);
    // uv asks an explicit index only for the packages that name it, and the lock file shows those.
    let indexes = indexes.filter(|index| index.get("explicit").and_then(Value::as_bool) != Some(true));
    indexes.filter_map(|index| index.get("url")?.as_str()).for_each(|url| derived.note_index(text, url));
    let needed: HashSet<_> = project.dependencies.iter().map(|it| name_of(it)).collect();
    let is_needed = |name: &&String| needed.contains(&name_of(name));
    if let Some(name) = tool.uv.sources.keys().find(is_needed).filter(|_| !is_locked) {
        let message = format!("`{}` has a source of its own, and there is no lock file", one_line(name, 80));
        return Err(text.error_near("sources", message).hint("run `uv lock`, and commit `uv.lock`"));
    }
    derived.requirements = project.dependencies;
    if derived.requirements.is_empty() {
        for (name, spec) in tool.poetry.dependencies.iter().filter(|(name, _)| *name != "python") {
            let refuse = || {
                let message = format!("pip cannot be told what `{}` asks for", one_line(name, 80));
                text.error_near(name, message).hint("run `poetry lock`, and commit `poetry.lock`")
            };
            let is_optional = spec.get("optional").and_then(Value::as_bool) == Some(true);
            if !is_optional {
                derived.requirements.push(from_poetry(name, spec, is_locked).ok_or_else(refuse)?);
            }
        }
    }
    if derived.requirements.is_empty() && project.dynamic.iter().any(|key| key == "dependencies") {
        let warning = text.error_near("dynamic", "dependencies that are `dynamic` are not installed");
        derived.warnings.push(warning.hint(EXPORT_HINT).warning());
    }
    Ok(())
}

/// With a lock file, the name is enough.
fn from_poetry(name: &str, spec: &Value, is_locked: bool) -> Option<String> {
    let extras = spec.get("extras").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    let extras = extras.collect::<Vec<_>>().join(",");
    let extras = if extras.is_empty() { extras } else { format!("[{extras}]") };
    let mut versions = Vec::new();
    if !is_locked {
        for part in spec.get("version").unwrap_or(spec).as_str()?.split(',') {
            versions.extend(range(part.trim())?);
        }
    }
    let platform = spec.get("platform").and_then(Value::as_str).map(|name| format!("sys_platform == '{name}'"));
    let marker = spec.get("markers").and_then(Value::as_str).or(platform.as_deref());
    Some(line(format!("{name}{extras}{}", versions.join(",")), marker))
}

/// One of Poetry's version constraints, as pip's.
fn range(constraint: &str) -> Option<Vec<String>> {
    let version = constraint.trim_start_matches(['^', '~']).trim();
    let numbers: Vec<u64> = version.split('.').map_while(|part| part.parse().ok()).collect();
    let below_next = |place: usize| {
        let next = numbers.get(place)?.checked_add(1)?;
        let limit: Vec<_> = numbers[..place].iter().chain([&next]).map(u64::to_string).collect();
        Some(vec![format!(">={version}"), format!("<{}", limit.join("."))])
    };
    let last = numbers.len().saturating_sub(1);
    match constraint.chars().next()? {
        _ if constraint.contains('|') => None,
        '*' => Some(Vec::new()),
        '^' => below_next(numbers.iter().position(|number| *number != 0).unwrap_or(last)),
        '~' if !constraint.starts_with("~=") => below_next(last.min(1)),
        '0'..='9' => Some(vec![format!("=={constraint}")]),
        _ => Some(vec![constraint.to_owned()]),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn poetrys_constraints_become_the_ranges_that_its_manual_gives() {
        for (constraint, expected) in [
            ("^1.2.3", ">=1.2.3,<2"),
            ("^0.2.3", ">=0.2.3,<0.3"),
            ("^0.0", ">=0.0,<0.1"),
            ("~1.2.3", ">=1.2.3,<1.3"),
            ("~1", ">=1,<2"),
            ("1.2.*", "==1.2.*"),
            ("~=1.2", "~=1.2"),
            ("*", ""),
        ] {
            assert_eq!(range(constraint).unwrap().join(","), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_caret_reaches_pip(constraint in "\\^([0-9]{1,20}|[.*aé]){0,6}") {
            prop_assert!(range(&constraint).iter().flatten().all(|part| part.starts_with(['>', '<'])));
        }
    }
}
