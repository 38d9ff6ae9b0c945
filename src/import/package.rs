//! Converts a Package to the files of a folder, with a function's `build` and `entrypoint`.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    code::{Code, CodeError, File, Files},
    document::Build,
    environment::Inherited,
    fields::Fields,
    inventory::Object,
};
use model::{
    manifest::is_manifest,
    names::RuntimeName,
    platform::{Entrypoint, Language},
};

/// What Fission's builder images put on the PATH.
const DEFAULT_BUILD: &str = "build";

#[derive(Debug, Clone)]
pub struct Contents {
    code: Code,
    /// Whether the code must be built before it can run.
    is_source: bool,
    build_command: Option<String>,
    /// Why there is no code, if the function is written without it.
    pub gap: Option<String>,
}

/// The path of the archive that the Package was made from. A build's output is left behind, since it is built again.
pub fn origin(package: &Fields) -> &'static str {
    let was_built = package.peek("status.buildstatus").is_some_and(|status| status != "none");
    let is_uploaded = package.peek("spec.deployment.url").is_some_and(|url| url.starts_with("archive://"));
    let has_deployment = ["url", "literal", "oci"].iter().any(|key| package.has(&format!("spec.deployment.{key}")));
    if package.has("spec.source") && (!has_deployment || (was_built && !is_uploaded)) {
        "spec.source"
    } else {
        "spec.deployment"
    }
}

pub fn convert(package: &mut Object, archives: &BTreeMap<String, Result<Code, CodeError>>) -> Result<Contents, String> {
    let fields = &mut package.fields;
    let origin = origin(fields);
    let is_source = origin == "spec.source";
    let mut archive = Fields::new(fields.take(origin).unwrap_or_default());
    if is_source {
        fields.take("spec.deployment");
    }
    fields.take("spec.environment");
    let build_command = fields.text("spec.buildcmd");
    let code = match (archive.text("literal"), archive.text("url")) {
        _ if archive.has("oci") => return Err("its code is in an OCI image, not in files".into()),
        (Some(literal), _) => BASE64_STANDARD
            .decode(literal)
            .map_err(CodeError::unreadable)
            .and_then(|bytes| Code::unpack(None, File::plain(bytes))),
        (None, Some(url)) => match archives.get(&url) {
            Some(code) => code.clone(),
            None if url.starts_with("archive://") => return Err(format!("no ArchiveUploadSpec defines {url}")),
            // The URL is not repeated: it is the only place where a Package can hold a credential.
            None => return Err("its archive is at a URL outside Fission, which is never fetched".into()),
        },
        (None, None) => return Err("its Package has no archive".into()),
    };
    if let Err(missing @ CodeError::Missing(_)) = &code {
        return Ok(Contents {
            code: Code::Tree(Arc::default()),
            is_source,
            build_command,
            gap: Some(missing.to_string()),
        });
    }
    match code.map_err(|error| error.to_string())? {
        Code::Tree(files) if files.keys().any(|path| path.rsplit('/').next().is_some_and(is_manifest)) => {
            Err("its archive already holds a function.yaml".into())
        }
        code => Ok(Contents { code, is_source, build_command, gap: None }),
    }
}

/// A Package as one function uses it.
pub struct FunctionFiles {
    pub files: Arc<Files>,
    pub entrypoint: Option<String>,
    pub build: Option<Build>,
}

impl Contents {
    pub fn lay_out(&self, inherited: &Inherited, written: Option<String>) -> Result<FunctionFiles, String> {
        if inherited.keeps_archive && !self.is_source {
            return Err("its Package is a built archive, such as a jar; commit its source instead".into());
        }
        let (files, entrypoint) = match &self.code {
            Code::Tree(files) if inherited.conventions.language == Language::Node => {
                (files.clone(), written.or_else(|| node_main(files)))
            }
            Code::Tree(files) => (files.clone(), written),
            Code::Single { name, file } => {
                let name = self.file_name(name.as_deref(), inherited);
                let entrypoint = single_entrypoint(inherited, &name, written.filter(|_| !inherited.ignores_entrypoint));
                // Fission made a lone file executable for the runtime that runs it.
                let executable =
                    file.executable || inherited.language.as_ref().is_some_and(|it| it.as_str() == "binary");
                (Files::from([(name, File { executable, ..file.clone() })]).into(), entrypoint)
            }
        };
        let builds_by_default = files.keys().any(|path| inherited.conventions.is_marker(path));
        let command = self.build_command.as_ref().or(inherited.build_command.as_ref());
        let build = match command.filter(|command| self.is_source && *command != DEFAULT_BUILD) {
            Some(command) => Some(Build::Command(command.clone())),
            None => (self.is_source != builds_by_default).then_some(Build::Enabled(self.is_source)),
        };
        Ok(FunctionFiles { files, entrypoint, build })
    }

    /// The lone file's own name, or a conventional one if an entrypoint could not refer to its own.
    fn file_name(&self, own: Option<&str>, inherited: &Inherited) -> String {
        let conventions = inherited.conventions;
        let is_spellable = |name: &&str| {
            let has_extension = conventions.extensions.iter().any(|end| name.ends_with(end));
            !matches!(conventions.entrypoint, Entrypoint::File { .. })
                || (has_extension && name.matches('.').count() <= 1)
        };
        match (own.filter(is_spellable), conventions.entrypoint) {
            (Some(name), _) => name.into(),
            (None, Entrypoint::File { usual: [usual, ..], .. }) => (*usual).into(),
            // For a compiled language, a file that is ready to run is not source, and must not look like it.
            _ if !self.is_source && conventions.extensions.iter().any(|end| conventions.markers.contains(end)) => {
                "main".into()
            }
            _ => format!("main{}", conventions.extensions.first().unwrap_or(&"")),
        }
    }
}

/// The script that Fission's Node runtime picks for a function that names none.
fn node_main(files: &Files) -> Option<String> {
    let is_script = |file: &&str| !file.contains('/') && [".js", ".mjs", ".cjs"].iter().any(|end| file.ends_with(end));
    let scripts: Vec<_> = files.keys().map(String::as_str).filter(is_script).collect();
    let package = files.get("package.json").and_then(|it| serde_json::from_slice::<serde_json::Value>(&it.bytes).ok());
    let main = package.as_ref().and_then(|package| package["main"].as_str());
    let usual = main.into_iter().chain(["index.js", "index.mjs", "index.cjs", "main.js"]);
    usual.into_iter().find(|file| scripts.contains(file)).or(scripts.first().copied()).map(str::to_owned)
}

/// For a lone file, runtimes ignore the part of the entrypoint that names a file. In a folder they need it.
fn single_entrypoint(inherited: &Inherited, file: &str, written: Option<String>) -> Option<String> {
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    let after = |separator: &str| written.as_deref()?.rsplit_once(separator).map(|(_, name)| name);
    match inherited.language.as_ref().map(RuntimeName::as_str) {
        Some("python" | "python-fastapi") => {
            Some(format!("{stem}.{}", after(".").or(written.as_deref()).unwrap_or("main")))
        }
        Some("nodejs") => Some(after(".").map_or(stem.into(), |export| format!("{stem}.{export}"))),
        Some("php") => Some(format!("{file}::{}", after("::").unwrap_or("handler"))),
        Some("binary") => Some(file.into()),
        _ => written,
    }
}
