//! Converts an Environment to a runtime from the catalogue, or to a new runtime to ask the admin for.

use std::collections::BTreeMap;

use super::{
    Report,
    inventory::Object,
    pod::{resources, variables},
    report::NewRuntime,
};
use model::{
    manifest::{Resources, Variable},
    names::{FunctionName, RuntimeName},
    platform::{Catalogue, Conventions, Platform},
    release::EnvValue,
};

/// What the functions of one Environment inherit from it.
#[derive(Debug, Clone)]
pub struct Inherited {
    pub runtime: RuntimeName,
    /// The built-in runtime that it is, or behaves like.
    pub language: Option<RuntimeName>,
    pub conventions: Conventions,
    pub env: BTreeMap<Variable, EnvValue>,
    pub resources: Resources,
    pub build_command: Option<String>,
    pub keeps_archive: bool,
    /// An Environment of version 1 loads a lone file and takes no entrypoint.
    pub ignores_entrypoint: bool,
}

impl Inherited {
    pub fn of_runtime(runtime: RuntimeName, conventions: Conventions) -> Self {
        let built_in = Platform::default().runtimes;
        Self {
            runtime,
            language: built_in.iter().find(|(_, it)| it.conventions == conventions).map(|(name, _)| name.clone()),
            conventions,
            env: BTreeMap::new(),
            resources: Resources::default(),
            build_command: None,
            keeps_archive: false,
            ignores_entrypoint: false,
        }
    }
}

pub fn convert(environment: &mut Object, catalogue: &Catalogue, report: &mut Report) -> Option<Inherited> {
    let title = environment.title();
    let fields = &mut environment.fields;
    let wanted = NewRuntime {
        image: fields.text("spec.runtime.image")?,
        builder: fields.text("spec.builder.image"),
        pull_secret: fields.text("spec.imagepullsecret"),
        like: None,
    };
    let (runtime, conventions) = choose(&title, wanted, catalogue, report);
    // These are the Fission CLI's defaults, so nobody chose them and losing them is not worth a report.
    fields.skip_default("spec.poolsize", 3);
    fields.skip_default("spec.terminationGracePeriod", 360);
    fields.skip_default("spec.allowedFunctionsPerContainer", "single");
    for container in
        ["runtime.container", "runtime.podspec.containers.0", "builder.container", "builder.podspec.containers.0"]
    {
        fields.take(&format!("spec.{container}.name"));
    }
    let mut env = variables(&title, fields, "spec.runtime.container.env", report);
    env.extend(variables(&title, fields, "spec.runtime.podspec.containers.0.env", report));
    // `keeparchive` is carried over only if the chosen runtime keeps its archive too.
    let keeps_archive = conventions.keep_archive && fields.flag("spec.keeparchive");
    Some(Inherited {
        env,
        resources: resources(fields, "spec.resources"),
        build_command: fields.text("spec.builder.command"),
        keeps_archive,
        ignores_entrypoint: fields.get("spec.version") == Some(1),
        ..Inherited::of_runtime(runtime, conventions)
    })
}

fn choose(title: &str, wanted: NewRuntime, catalogue: &Catalogue, report: &mut Report) -> (RuntimeName, Conventions) {
    let builds_alike = |builder: &Option<String>| wanted.builder.is_none() || wanted.builder == *builder;
    if let Some((name, same)) = catalogue.iter().find(|(_, it)| it.image == wanted.image && builds_alike(&it.builder)) {
        return (name.clone(), same.conventions);
    }
    let like = language(&wanted.image).or_else(|| language(wanted.builder.as_ref()?));
    let built_in = like.as_ref().and_then(|name| catalogue.get_key_value(name));
    let is_stock =
        wanted.pull_secret.is_none() && wanted.builder.iter().chain([&wanted.image]).all(|it| is_fissions(it));
    match built_in {
        Some((name, runtime)) if is_stock => {
            report.advise(title, format!("ran on {}; the runtime `{name}` is {}", wanted.image, runtime.image));
            (name.clone(), runtime.conventions)
        }
        _ => {
            let conventions = built_in.map_or(Conventions::NONE, |(_, runtime)| runtime.conventions);
            (ask_for(NewRuntime { like, ..wanted }, catalogue, report), conventions)
        }
    }
}

fn ask_for(wanted: NewRuntime, catalogue: &Catalogue, report: &mut Report) -> RuntimeName {
    let asked = &mut report.ask_admin.runtimes;
    let stem = FunctionName::from_folder(repository(&wanted.image)).map_or_else(|_| "own".into(), |it| it.to_string());
    let stem = stem[..stem.floor_char_boundary(20)].trim_end_matches('-');
    let mut number = 1;
    loop {
        let name = if number == 1 { stem.parse() } else { format!("{stem}-{number}").parse() };
        match name {
            Ok(name) if !catalogue.contains_key(&name) && asked.get(&name).is_none_or(|other| *other == wanted) => {
                asked.insert(RuntimeName::clone(&name), wanted);
                return name;
            }
            _ => number += 1,
        }
    }
}

/// `python-env` in `ghcr.io/fission/python-env:1.35.0`.
fn repository(image: &str) -> &str {
    let name = image.rsplit('/').next().unwrap_or(image);
    name.split([':', '@']).next().unwrap_or(name)
}

fn is_fissions(image: &str) -> bool {
    ["fission/", "docker.io/fission/", "ghcr.io/fission/"].iter().any(|owner| image.starts_with(owner))
}

/// The built-in runtime that an image's name points to.
fn language(image: &str) -> Option<RuntimeName> {
    let words: Vec<_> = repository(image).split(['-', '_', '.']).collect();
    let named = |word: &&str| match *word {
        // These load code in ways of their own.
        _ if words.contains(&"jersey") || words.contains(&"dotnet") => None,
        "python" if words.contains(&"fastapi") => Some("python-fastapi"),
        "node" | "nodejs" => Some("nodejs"),
        "java" | "jvm" => Some("jvm"),
        other => ["python", "go", "ruby", "php", "rust", "dotnet8", "binary"].into_iter().find(|name| *name == other),
    };
    words.iter().find_map(named)?.parse().ok()
}
