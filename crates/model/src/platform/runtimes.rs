//! The built-in catalogue of runtimes, and what the admin may change about one.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    names::{ObjectName, RuntimeName},
    values::Method,
};

/// Adds a runtime, or overrides the keys that it gives of a built-in one.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct RuntimeSpec {
    pub image: Option<crate::manifest::Image>,
    pub builder: Option<crate::manifest::Image>,
    /// A Secret that the admin keeps in each tenant's namespace.
    pub pull_secret: Option<ObjectName>,
    /// The built-in runtime whose conventions this one follows.
    pub like: Option<RuntimeName>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Runtime {
    pub image: String,
    pub builder: Option<String>,
    pub pull_secret: Option<ObjectName>,
    pub conventions: Conventions,
}

/// How a runtime's image finds and builds code.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Conventions {
    pub language: Language,
    /// Source files end in one of these.
    pub extensions: &'static [&'static str],
    /// A top-level file whose name ends in one of these means that the source needs a build.
    pub markers: &'static [&'static str],
    pub entrypoint: Entrypoint,
    /// The runtime loads the archive itself, as with a jar.
    pub keep_archive: bool,
    /// The runtime loads the code at the first call, so a start says nothing about it.
    pub loads_late: bool,
}

/// The runtimes that have rules of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Python,
    PythonFastapi,
    Node,
    Jvm,
    Ruby,
    Php,
    Dotnet,
    Binary,
    Other,
}

impl Language {
    pub fn is_python(self) -> bool {
        matches!(self, Self::Python | Self::PythonFastapi)
    }

    /// Whether the runtime passes calls with `method` on to the function.
    pub fn answers(self, method: Method) -> bool {
        method != Method::Patch || !matches!(self, Self::Python | Self::PythonFastapi | Self::Jvm | Self::Dotnet)
    }
}

/// The entrypoint of a function that names none.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Entrypoint {
    /// The same for every function. Empty lets the runtime choose.
    Fixed(&'static str),
    /// Made from the first of `usual` that exists, or else from the only source file.
    /// In `pattern`, `{file}` is that file's name. Python and Node have more rules, in `source::entrypoint`.
    File { usual: &'static [&'static str], pattern: &'static str },
    /// There is no convention; this is an example.
    Required(&'static str),
}

impl Conventions {
    /// Whether a function with a file at this path is built unless it says otherwise.
    pub fn is_marker(&self, path: &str) -> bool {
        let matches = |marker: &&str| if marker.starts_with('.') { path.ends_with(marker) } else { path == *marker };
        !path.contains('/') && self.markers.iter().any(matches)
    }

    /// For an image of which nothing is known.
    pub const NONE: Self = Self {
        language: Language::Other,
        extensions: &[],
        markers: &[],
        entrypoint: Entrypoint::Fixed(""),
        keep_archive: false,
        loads_late: false,
    };
}

pub fn built_in() -> BTreeMap<RuntimeName, Runtime> {
    use Entrypoint::{File, Fixed, Required};
    let python = File { usual: &["main.py"], pattern: "{file}" };
    let for_pip = &["requirements.txt", "pyproject.toml", "pylock.toml", "Pipfile.lock"];
    let table: [(_, _, _, &[_], &[_], _); 10] = [
        ("python", "python", "1.35.0", &[".py"], for_pip, python),
        ("python-fastapi", "python-fastapi", "1.35.0", &[".py"], for_pip, python),
        (
            "nodejs",
            "node",
            "1.35",
            &[".js", ".mjs", ".cjs"],
            &["package.json"],
            File { usual: &["index.js"], pattern: "{file}" },
        ),
        ("go", "go", "1.34.0", &[".go"], &[".go", "go.mod"], Fixed("Handler")),
        ("jvm", "jvm", "1.32.0", &[".java"], &["pom.xml"], Required("io.example.Hello")),
        ("ruby", "ruby", "1.32.0", &[".rb"], &["Gemfile.lock"], Fixed("handler")),
        (
            "php",
            "php",
            "1.32.0",
            &[".php"],
            &["composer.json"],
            File { usual: &["index.php"], pattern: "{file}::handler" },
        ),
        ("rust", "rust", "1.0.0", &[".rs"], &[".rs", "Cargo.toml"], Fixed("")),
        ("dotnet8", "dotnet8", "1.4.0", &[".cs"], &[".csproj"], Fixed("MyFunction")),
        ("binary", "binary", "1.33.0", &[""], &["build.sh"], File { usual: &["main.sh", "main"], pattern: "{file}" }),
    ];
    let runtime = |(name, image, tag, extensions, markers, entrypoint): (&str, &str, &str, _, _, _)| {
        let language = match name {
            "python" => Language::Python,
            "python-fastapi" => Language::PythonFastapi,
            "nodejs" => Language::Node,
            "jvm" => Language::Jvm,
            "ruby" => Language::Ruby,
            "php" => Language::Php,
            "dotnet8" => Language::Dotnet,
            "binary" => Language::Binary,
            _ => Language::Other,
        };
        let runtime = Runtime {
            image: format!("ghcr.io/fission/{image}-env:{tag}"),
            builder: Some(format!("ghcr.io/fission/{image}-builder:{tag}")),
            pull_secret: None,
            conventions: Conventions {
                language,
                extensions,
                markers,
                entrypoint,
                keep_archive: language == Language::Jvm,
                loads_late: matches!(language, Language::Php | Language::Dotnet | Language::Binary),
            },
        };
        Some((name.parse().ok()?, runtime))
    };
    table.into_iter().filter_map(runtime).collect()
}
