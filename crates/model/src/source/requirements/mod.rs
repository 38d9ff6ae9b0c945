//! Turns Python's other dependency files into the `requirements.txt` that Fission's builder installs.
//!
//! The project's own list says what to install, and a lock file becomes pip's constraints. So pip leaves out what only
//! development or another platform needs, and no tool but pip has to be in the builder.

mod lock;
mod project;

use serde::de::DeserializeOwned;

use super::{
    Blobs, Error,
    files::{File, Files},
};
use crate::{
    limits,
    release::Recipe,
    yaml::{Diagnostic, Position},
};

pub const REQUIREMENTS: &str = "requirements.txt";
const CONSTRAINTS: &str = "fission-gitops-constraints.txt";
const EXPORT_HINT: &str = "export a `requirements.txt`, as with `uv export --no-dev`, and commit it";

#[derive(Debug, Clone, Default)]
pub struct Derived {
    requirements: Vec<String>,
    constraints: Vec<String>,
    /// The first file that takes a package from an index other than PyPI.
    pub private_index: Option<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

impl Derived {
    /// Whether there is something to install, and nothing that pins it.
    pub fn is_unlocked(&self) -> bool {
        self.constraints.is_empty() && self.requirements.iter().any(|it| !it.contains("=="))
    }

    pub fn into_files(self) -> Vec<(String, File)> {
        let file = |name: &str, lines: &[String]| (name.to_owned(), File::made(lines.join("\n") + "\n"));
        match (&self.requirements[..], &self.constraints[..]) {
            ([], _) => Vec::new(),
            (requirements, []) => vec![file(REQUIREMENTS, requirements)],
            (requirements, constraints) => {
                let lines = [&[format!("-c {CONSTRAINTS}")], requirements].concat();
                vec![file(REQUIREMENTS, &lines), file(CONSTRAINTS, constraints)]
            }
        }
    }

    /// pip would take a package of the same name from PyPI, where anyone can publish one.
    fn note_index(&mut self, file: &Text, url: &str) {
        if !regex::regex!(r"^https://(pypi\.org|pypi\.python\.org|files\.pythonhosted\.org)/").is_match(url) {
            self.private_index.get_or_insert_with(|| file.error_near(url, "this is a package index other than PyPI"));
        }
    }
}

/// One dependency file.
struct Text {
    /// In the repo.
    path: String,
    text: String,
}

impl Text {
    fn error_at(&self, offset: usize, message: impl Into<String>) -> Diagnostic {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        let position = Position { line: before.matches('\n').count() + 1, column, length: 1 };
        // An index's address may have a password in it.
        Diagnostic { position: Some(position), ..Diagnostic::error(&self.path, message) }
    }

    /// At the first place that has `word`.
    fn error_near(&self, word: &str, message: impl Into<String>) -> Diagnostic {
        self.error_at(self.text.find(word).unwrap_or(0), message)
    }

    fn toml<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        toml::from_str(&self.text).map_err(|error| {
            let message = format!("this cannot be read: {}", crate::text::one_line(error.message(), 200));
            self.error_at(error.span().map_or(0, |span| span.start), message).hint("correct the file")
        })
    }
}

/// For a function that has no `requirements.txt` of its own.
pub fn derive(files: &Files, recipe: &Recipe, blobs: &dyn Blobs) -> Result<Derived, Error> {
    let read = |name: &str| {
        let Some(file) = files.get(name) else { return Ok::<_, Error>(None) };
        let path = recipe.origin_of(name).unwrap_or_default().to_string();
        if file.size > limits::LOCK_BYTES {
            let message = format!("the file is larger than {} MiB", limits::LOCK_BYTES / limits::MIB);
            return Err(Diagnostic::error(&path, message).hint(EXPORT_HINT).into());
        }
        Ok(Some(Text { path, text: file.text(blobs)? }))
    };
    let mut derived = Derived::default();
    let project = read("pyproject.toml")?;
    let lock =
        ["uv.lock", "poetry.lock", "pdm.lock"].into_iter().find_map(|name| read(name).transpose()).transpose()?;
    if let Some(pylock) = read("pylock.toml")?.filter(|_| lock.is_none()) {
        lock::read_pylock(&pylock, &mut derived)?;
    } else if let Some(pipenv) = read("Pipfile.lock")?.filter(|_| lock.is_none()) {
        lock::read_pipenv(&pipenv, &mut derived)?;
    } else if let Some(project) = &project {
        project::read(project, lock.is_some(), &mut derived)?;
        if let Some(lock) = &lock {
            lock::read_versions(lock, &mut derived)?;
        }
    }
    derived.private_index.take_if(|_| derived.requirements.is_empty());
    if derived.requirements.is_empty() && derived.warnings.is_empty() {
        let is_unusable = |name: &&String| {
            regex::regex!(r"(?i)^(setup\.py|Pipfile|environment\.ya?ml|requirements?(/(base|prod\w*))?\.(txt|in))$")
                .is_match(name)
                || (project.is_none() && ["uv.lock", "poetry.lock", "pdm.lock"].contains(&name.as_str()))
        };
        let path = files.keys().find(is_unusable).and_then(|name| recipe.origin_of(name));
        derived.warnings.extend(path.map(|path| {
            let hint = "list them in a file named `requirements.txt` or in `pyproject.toml`, or set `build: false`";
            Diagnostic::error(path.as_str(), "the dependencies in this file are not installed").hint(hint).warning()
        }));
    }
    Ok(derived)
}

/// The name at the start of a requirement, spelled as indexes compare it.
fn name_of(requirement: &str) -> String {
    let name = requirement.trim_start().split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).next();
    name.unwrap_or_default().to_lowercase().replace(['_', '.'], "-")
}

/// One line for pip.
fn line(requirement: String, marker: Option<&str>) -> String {
    match marker.filter(|marker| !marker.is_empty()) {
        Some(marker) => format!("{requirement} ; {marker}"),
        None => requirement,
    }
}
