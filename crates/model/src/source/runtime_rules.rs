//! What a runtime would accept and then not do.

use super::{code::Packing, compile::Job};
use crate::{
    manifest::Manifest,
    platform::{Conventions, Language},
    release::{Matching, Route},
    values::Method,
    yaml::{Diagnostic, Switch, TextOr},
};

pub fn check(job: &mut Job<'_>, manifest: &Manifest, conventions: Conventions, packing: &Packing, routes: &[Route]) {
    let language = conventions.language;
    for (index, route) in routes.iter().enumerate() {
        if route.methods.contains(&Method::Patch) && !language.answers(Method::Patch) {
            let key = format!("http.{index}.methods");
            job.refuse(&key, "this runtime answers PATCH with 405", "use PUT or POST, or a container");
        }
        if route.matching != Matching::Exact && language == Language::Php {
            let hint = "use `path`, with a `{name}` for each segment that varies";
            job.refuse(&format!("http.{index}.prefix"), "this runtime answers 404 below a prefix", hint);
        }
    }
    if conventions.loads_late && manifest.checks.is_empty() {
        let hint = "add `checks: [{status: 200}]`, so that broken code gets no traffic";
        job.warn("runtime", "this runtime loads no code until it is called", hint);
    }
    let builds_a_jar = || match &manifest.build {
        Some(Switch::Set(_)) => true,
        Some(Switch::Off) => false,
        Some(Switch::On) | None => packing.files.contains_key("pom.xml"),
    };
    match language {
        Language::PythonFastapi => check_log_level(job, manifest),
        Language::Ruby => warn_of_ruby_tests(job, packing),
        Language::Jvm if !builds_a_jar() => {
            let hint = "commit a `pom.xml`, or set a `build` script that copies a jar to $DEPLOY_PKG";
            job.refuse("runtime", "this runtime loads only a jar that a build has made", hint);
        }
        _ => {}
    }
}

/// The runtime looks the value up in Python's `logging`, where these words are functions.
fn check_log_level(job: &mut Job<'_>, manifest: &Manifest) {
    const FUNCTIONS: [&str; 7] = ["debug", "info", "warn", "warning", "error", "critical", "fatal"];
    let value = manifest.env.iter().find(|(name, _)| name.as_str() == "LOG_LEVEL");
    if let Some((_, TextOr::Text(level))) = value
        && FUNCTIONS.contains(&level.as_str())
    {
        let message = format!("this runtime does not start with the level `{level}`");
        job.refuse("env.LOG_LEVEL", message, format!("write `{}`", level.to_uppercase()));
    }
}

fn warn_of_ruby_tests(job: &mut Job<'_>, Packing { files, recipe, .. }: &Packing) {
    let is_test = |path: &&String| {
        regex::regex!(r"^(test|spec|bin|scripts?|db)/.*\.rb$|_(test|spec)\.rb$").is_match(path)
            && !path.starts_with("vendor/")
    };
    job.problems.extend(files.keys().find(is_test).and_then(|path| recipe.origin_of(path)).map(|path| {
        let warning =
            Diagnostic::error(path.as_str(), "this runtime runs every `.rb` file at each start, this one too");
        warning.hint("leave tests and scripts out with `source.exclude`").warning()
    }));
}
