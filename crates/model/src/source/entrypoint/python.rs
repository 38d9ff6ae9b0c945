//! Python entrypoints: `module.function`, and the other ways in which people write that.

use regex::regex;

use super::{Error, Made, Shape, Sources, Start, has_word, only, refuse, tidy};
use crate::{
    platform::Language,
    release::{Adapter, AdapterKind},
    text::{one_line, suggest},
};

/// Modules of the standard library that both runtimes have imported, and that people also name their files.
const LOADED_ALREADY: [&str; 12] =
    ["calendar", "email", "html", "http", "json", "logging", "queue", "random", "signal", "time", "token", "types"];
const APP_NAMES: [&str; 2] = ["app", "application"];

pub fn resolve(written: Option<&str>, language: Language, sources: &Sources<'_>) -> Result<Start, Error> {
    let (module, member) = match written.map(tidy).filter(|written| !written.is_empty()) {
        Some(written) => split(&written, sources),
        None => (usual_module(sources)?, None),
    };
    let path = module.replace('.', "/");
    let Some(file) = file_of(&path, sources).or_else(|| file_of(&format!("src/{path}"), sources)) else {
        let modules = sources.paths().filter_map(|path| Some(path.strip_suffix(".py")?.replace('/', ".")));
        let modules: Vec<_> = modules.take(1000).collect();
        let is_misspelt =
            modules.iter().any(|other| strsim::osa_distance(&other.to_lowercase(), &module.to_lowercase()) <= 1);
        let may_be_installed = sources.made_by_build == Made::Dependencies && module != "main" && !is_misspelt;
        let is_compiled = sources.paths().any(|file| file.strip_prefix(&path).is_some_and(|end| end.starts_with('.')));
        if may_be_installed || sources.made_by_build == Made::Anything || (is_compiled && !is_misspelt) {
            return Ok(start(written, module, member.unwrap_or_else(|| "main".to_owned()), Shape::Handler, true));
        }
        let member = member.as_deref().unwrap_or("main");
        let choices: Vec<_> = modules.iter().take(20).map(|module| format!("{module}.{member}")).collect();
        let hint = suggest(&format!("{module}.{member}"), choices.iter().map(String::as_str));
        return refuse(format!("the function has no file `{}.py`", one_line(&path, 80)), hint);
    };
    let text = sources.text(&file)?;
    let member = member.unwrap_or_else(|| usual_member(text.as_deref().unwrap_or_default()).to_owned());
    if let Some(text) = text.as_deref().filter(|text| !may_define(text, &member)) {
        let functions = regex!(r"(?m)^(?:async\s+)?def\s+([A-Za-z]\w*)").captures_iter(text).take(20);
        let choices: Vec<_> = functions.map(|found| format!("{module}.{}", &found[1])).collect();
        let hint = match choices.is_empty() {
            true => format!("write `def {member}():` in it"),
            false => format!("set `entrypoint`; {}", suggest(&member, choices.iter().map(String::as_str))),
        };
        return refuse(format!("`{file}` defines no `{}`", one_line(&member, 80)), hint);
    }
    let (text, top) = (text.unwrap_or_default(), module.split('.').next().unwrap_or_default());
    if LOADED_ALREADY.contains(&top) {
        return refuse(format!("Python would load its own module `{top}` in place of `{file}`"), "rename it");
    }
    require_signature(&text, &member, language)?;
    // The runtime has a module named `server`, and does not look in `src`.
    let (shape, is_found) = (shape(&text, &member), top != "server" && file.starts_with(&path));
    Ok(start(written, module, member, shape, is_found))
}

/// A handler that takes the wrong arguments loads, and then fails every call.
fn require_signature(text: &str, member: &str, language: Language) -> Result<(), Error> {
    let mut functions = regex!(r"(?m)^(@.*\n)?(?:async\s+)?def\s+(\w+)\(\s*([^)]*)\)").captures_iter(text);
    // A decorator may change the arguments.
    let Some(found) = functions.find(|it| &it[2] == member).filter(|it| it.get(1).is_none()) else { return Ok(()) };
    match language {
        Language::Python if regex!(r"^(event|request|req|context|ctx)\b[^=,]*(,|$)").is_match(&found[3]) => refuse(
            format!("this runtime calls `{member}` with no arguments"),
            "take none, and use `from flask import request`",
        ),
        Language::PythonFastapi if found[3].is_empty() => {
            refuse(format!("this runtime calls `{member}` with the request"), format!("write `def {member}(request):`"))
        }
        _ => Ok(()),
    }
}

fn file_of(path: &str, sources: &Sources<'_>) -> Option<String> {
    [format!("{path}/__init__.py"), format!("{path}.py")].into_iter().find(|file| sources.has(file))
}

/// The module, and the name in it if one is given.
fn split(written: &str, sources: &Sources<'_>) -> (String, Option<String>) {
    let is_file = sources.has(written) || (!sources.has("main.py") && file_of(written, sources).is_some());
    let (module, member) = match written.rsplit_once([':', '.']) {
        _ if is_file => (written, None),
        Some((module, member)) => (module, Some(member)),
        None if written == "main" || file_of(written, sources).is_none() => ("main", Some(written)),
        // The runtime would look for this name in `main.py`.
        None => match sources.text("main.py") {
            Ok(Some(text)) if !has_word(&text, written) => (written, None),
            _ => ("main", Some(written)),
        },
    };
    (module.strip_suffix(".py").unwrap_or(module).replace('/', "."), member.map(str::to_owned))
}

fn usual_module(sources: &Sources<'_>) -> Result<String, Error> {
    let mut files = sources.top_level(&[".py"]);
    if files.len() > 1 {
        files.retain(|file| !regex!(r"^(setup|conftest|noxfile|manage|test_.*|.*_test)\.py$").is_match(file));
    }
    let usual = ["main.py"].into_iter().chain(["app.py", "app/main.py"].into_iter().filter(|_| files.len() != 1));
    let example = |file: &str| format!("{}.main", file.trim_end_matches(".py"));
    let file = usual.into_iter().find(|file| sources.has(file)).map_or_else(|| only(&files, "main.py", example), Ok)?;
    Ok(file.strip_suffix(".py").unwrap_or(file).replace('/', "."))
}

/// `main`, unless the module has an app and no `main`, or one that only runs the app on a workstation.
fn usual_member(text: &str) -> &'static str {
    let runs_app = regex!(r"(?m)^def main\(.*\n(?:(?:[ \t].*)?\r?\n)*[ \t]+(?:app|uvicorn)\.run\(");
    let has_handler = binding(text, "main").is_some() && !runs_app.is_match(text);
    APP_NAMES.into_iter().find(|name| !has_handler && binding(text, name).is_some()).unwrap_or("main")
}

/// The line at the top level that defines, assigns or imports `name`.
fn binding<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find(|line| {
        let bound = regex!(r"^(?:(?:async\s+)?def\s+(\w+)|(\w+)\s*[:=]|from\s+\S+\s+import\s+(.+))").captures(line);
        bound.is_some_and(|found| found.iter().skip(1).flatten().any(|names| has_word(names.as_str(), name)))
    })
}

/// Python can make a name in many ways, so only one that is never mentioned is surely missing.
fn may_define(text: &str, name: &str) -> bool {
    has_word(text, name) || text.contains("import *") || text.contains("__getattr__")
}

fn shape(text: &str, member: &str) -> Shape {
    match binding(text, member) {
        Some(line) if regex!(r"^(async\s+)?def\s+\w+\(\s*(environ|scope)\b").is_match(line) => Shape::App,
        Some(line) if regex!(r"^(async\s+)?def\s").is_match(line) => Shape::Handler,
        Some(line)
            if regex!(r"\b(Flask|FastAPI|Starlette|Quart|Bottle|create_app|get_.sgi_application)\(").is_match(line) =>
        {
            Shape::App
        }
        _ if APP_NAMES.contains(&member) => Shape::App,
        _ if regex!(r"\b(Flask|FastAPI|app)\b").is_match(text) => Shape::Unknown,
        _ => Shape::Handler,
    }
}

/// `is_found` says that the runtime would import the right module by itself.
fn start(written: Option<&str>, module: String, member: String, shape: Shape, is_found: bool) -> Start {
    if shape != Shape::Handler || !is_found {
        return Start::Adapted(Adapter::new(AdapterKind::Python, module, Some(member)), shape);
    }
    let is_bare = module == "main" && written == Some(&member);
    Start::Direct(if is_bare { member } else { format!("{module}.{member}") })
}
