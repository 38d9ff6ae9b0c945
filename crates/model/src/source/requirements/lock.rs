//! The versions in Python's lock files.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use toml::{Table, Value};

use super::{Derived, EXPORT_HINT, Text, line, name_of};
use crate::{text::one_line, yaml::Diagnostic};

/// The lock files of uv, Poetry and PDM, and the standard `pylock.toml`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Lock {
    #[serde(alias = "packages")]
    package: Vec<Package>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Package {
    name: String,
    version: String,
    /// uv's, for a package that is locked at several versions.
    resolution_markers: Vec<String>,
    /// Poetry may give one for each group of dependencies.
    #[serde(alias = "markers")]
    marker: Option<Value>,
    #[serde(alias = "vcs", alias = "directory", alias = "archive")]
    source: Table,
    index: Option<String>,
    /// PDM's.
    git: Option<String>,
    revision: Option<String>,
    path: Option<String>,
}

enum Origin {
    Index(Option<String>),
    Url(String),
    Folder(String),
}

impl Package {
    fn origin(&self) -> Origin {
        let get = |key: &str| self.source.get(key).and_then(Value::as_str);
        let url = get("url").map(str::to_owned);
        let folder = ["editable", "virtual", "directory", "path"].into_iter().find_map(get).or(self.path.as_deref());
        let commit = get("resolved_reference").or(get("commit-id")).or(self.revision.as_deref());
        // uv writes `address?branch=main#commit`.
        let uv_git = get("git").and_then(|git| Some((git.split(['?', '#']).next()?, git.rsplit_once('#')?.1)));
        match (get("type"), uv_git.or_else(|| self.git.as_deref().or(get("url")).zip(commit))) {
            (_, Some((repo, commit))) => Origin::Url(format!("git+{repo}@{commit}")),
            (Some("legacy"), _) => Origin::Index(url),
            (Some("directory" | "file"), _) => Origin::Folder(url.unwrap_or_default()),
            _ => match (folder, url) {
                (Some(folder), _) => Origin::Folder(folder.to_owned()),
                (None, Some(url)) => Origin::Url(url),
                (None, None) => Origin::Index(get("registry").or(self.index.as_deref()).map(str::to_owned)),
            },
        }
    }

    fn marker(&self) -> Option<String> {
        let own = self.marker.as_ref().and_then(|marker| marker.get("main").unwrap_or(marker).as_str());
        let forks: Vec<_> = self.resolution_markers.iter().map(|marker| format!("({marker})")).collect();
        own.map(str::to_owned).or_else(|| (!forks.is_empty()).then(|| forks.join(" or ")))
    }

    /// `None` for the project itself.
    fn pinned(&self, text: &Text, derived: &mut Derived) -> Result<Option<String>, Diagnostic> {
        let name = &self.name;
        match self.origin() {
            Origin::Folder(folder) if folder == "." => Ok(None),
            Origin::Folder(folder) => {
                let message = format!("`{}` comes from a folder, and not from an index", one_line(name, 80));
                Err(text
                    .error_near(&folder, message)
                    .hint("ship it with `source.include`, and list the rest in a `requirements.txt`"))
            }
            Origin::Url(url) => Ok(Some(format!("{name} @ {url}"))),
            Origin::Index(index) => {
                index.inspect(|index| derived.note_index(text, index));
                Ok(Some(format!("{name}=={}", self.version)))
            }
        }
    }
}

/// Pins the versions of what the project has asked for.
pub fn read_versions(text: &Text, derived: &mut Derived) -> Result<(), Diagnostic> {
    let Lock { package: packages } = text.toml()?;
    let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
    for package in &packages {
        versions.entry(name_of(&package.name)).or_default().insert(&package.version);
    }
    let needed: BTreeSet<_> = derived.requirements.iter().map(|it| name_of(it)).collect();
    // The other folders are a workspace's other projects, or tools for development.
    let is_relevant = |it: &&Package| !matches!(it.origin(), Origin::Folder(_)) || needed.contains(&name_of(&it.name));
    for package in packages.iter().filter(is_relevant) {
        // A marker is needed only to tell versions apart, and pip does not know those that name an extra.
        let marker = package.marker().filter(|_| versions[&name_of(&package.name)].len() > 1);
        let pinned = package.pinned(text, derived)?;
        derived.constraints.extend(pinned.map(|pinned| line(pinned, marker.as_deref())));
    }
    let missing = needed.into_iter().find(|name| !versions.contains_key(name));
    derived.warnings.extend(missing.map(|name| {
        let message = format!("`{}` is not in this lock file, so its newest version is installed", one_line(&name, 80));
        Diagnostic::error(&text.path, message).hint("lock the project again, and commit the result").warning()
    }));
    Ok(())
}

/// This file lists all that is to be installed.
pub fn read_pylock(text: &Text, derived: &mut Derived) -> Result<(), Diagnostic> {
    let Lock { package: packages } = text.toml()?;
    for package in &packages {
        let marker = package.marker().unwrap_or_default();
        let marker = regex::regex!(r#"["']([\w.-]+)["'] in (extras|dependency_groups)"#).replace_all(
            &marker,
            |found: &regex::Captures<'_>| {
                // pip knows neither variable, so each test becomes one that is always true or always false.
                if &found[1] == "default" { "os_name != ''" } else { "os_name == ''" }
            },
        );
        let pinned = package.pinned(text, derived)?;
        derived.requirements.extend(pinned.map(|pinned| line(pinned, Some(&marker))));
    }
    Ok(())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pipenv {
    default: BTreeMap<String, PipenvPackage>,
    #[serde(rename = "_meta")]
    meta: serde_json::Value,
}

#[derive(Deserialize)]
struct PipenvPackage {
    /// With its `==`.
    version: Option<String>,
    markers: Option<String>,
    git: Option<String>,
    #[serde(rename = "ref")]
    commit: Option<String>,
}

pub fn read_pipenv(text: &Text, derived: &mut Derived) -> Result<(), Diagnostic> {
    let Pipenv { default, meta } =
        serde_json::from_str(&text.text).map_err(|error| super::super::json_error(&text.path, &error))?;
    let indexes = meta["sources"].as_array().into_iter().flatten().filter_map(|source| source["url"].as_str());
    indexes.for_each(|url| derived.note_index(text, url));
    for (name, package) in default {
        let pinned = match (package.git.zip(package.commit), package.version) {
            (Some((repo, commit)), _) => format!("{name} @ git+{}@{commit}", repo.trim_start_matches("git+")),
            (None, Some(version)) => format!("{name}{version}"),
            (None, None) => {
                let message = format!("`{}` does not come from an index", one_line(&name, 80));
                return Err(text.error_near(&name, message).hint(EXPORT_HINT));
            }
        };
        derived.requirements.push(line(pinned, package.markers.as_deref()));
    }
    Ok(())
}
