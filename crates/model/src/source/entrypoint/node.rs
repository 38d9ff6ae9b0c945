//! Node entrypoints: `file` or `file.export`, with or without the file's extension.

use regex::regex;

use super::{Error, Made, Shape, Sources, Start, has_word, only, refuse, tidy};
use crate::{
    names::RepoPath,
    release::{Adapter, AdapterKind},
    source::package_json::PackageJson,
    text::{one_line, suggest},
};

/// In the order in which they are tried.
const EXTENSIONS: [&str; 6] = [".js", ".mjs", ".cjs", ".ts", ".mts", ".cts"];
/// The runtime itself knows only so many of [`EXTENSIONS`].
const KNOWN_TO_RUNTIME: usize = 3;

pub fn resolve(written: Option<&str>, sources: &Sources<'_>) -> Result<Start, Error> {
    // The build reports a file that cannot be read.
    let package: PackageJson = sources.text("package.json")?.and_then(|it| it.parse().ok()).unwrap_or_default();
    let (file, member) = match written.map(tidy).filter(|written| !written.is_empty()) {
        None => match package.main().map(tidy) {
            Some(main) if sources.made_by_build == Made::Anything && is_output(&main, sources) => (main, None),
            main => (usual_file(main.as_deref(), sources)?, None),
        },
        Some(written) => match split(&written, sources) {
            Some(found) => found,
            None if sources.made_by_build == Made::Anything || written.starts_with("node_modules/") => {
                match EXTENSIONS.iter().any(|extension| written.ends_with(extension)) {
                    true => (written, None),
                    false => return Ok(Start::Direct(written)),
                }
            }
            None => {
                let scripts = sources.paths().filter(|path| is_script(path) && !path.starts_with("node_modules/"));
                let hint = suggest(&written, scripts.take(20));
                return refuse(format!("the function has no file for `{}`", one_line(&written, 80)), hint);
            }
        },
    };
    let text = sources.text(&file)?;
    if let Some(text) = &text {
        require_export(&file, text, member.as_deref())?;
    }
    let inner = text.as_deref().and_then(|text| passed_on(&file, text, sources));
    let text = inner.map_or(Ok(text), |inner| sources.text(&inner))?;
    let shape = shape(text.as_deref().unwrap_or_default(), member.as_deref(), &package);
    let stem = EXTENSIONS[..KNOWN_TO_RUNTIME].iter().find_map(|extension| file.strip_suffix(extension));
    // The runtime cuts an entrypoint at its first dot, and adds the first extension that fits.
    let stem = stem.filter(|stem| !stem.contains('.') && with_extension(stem, sources).is_none_or(|it| it == file));
    Ok(match stem.filter(|_| shape == Shape::Handler) {
        Some(stem) => Start::Direct(member.map_or_else(|| stem.to_owned(), |member| format!("{stem}.{member}"))),
        None => Start::Adapted(Adapter::new(AdapterKind::Node, file, member), shape),
    })
}

fn is_script(path: &str) -> bool {
    EXTENSIONS.iter().any(|extension| path.ends_with(extension))
}

/// Whether `main` is what a build writes into a folder of its own, such as `dist/index.js`.
fn is_output(main: &str, sources: &Sources<'_>) -> bool {
    main.contains('/') && is_script(main) && !sources.has(main)
}

fn with_extension(stem: &str, sources: &Sources<'_>) -> Option<String> {
    EXTENSIONS.iter().map(|extension| format!("{stem}{extension}")).find(|file| sources.has(file))
}

/// The file that `name` stands for. For a file that TypeScript would write, that is its source.
fn find(name: &str, sources: &Sources<'_>) -> Option<String> {
    if is_script(name) && sources.has(name) {
        return Some(name.to_owned());
    }
    let as_written = with_extension(name, sources).or_else(|| with_extension(&format!("{name}/index"), sources));
    if as_written.is_some() || sources.made_by_build == Made::Anything {
        return as_written;
    }
    let stem = EXTENSIONS.iter().find_map(|extension| name.strip_suffix(extension)).unwrap_or(name);
    let inner = stem.split_once('/').map_or(stem, |(_, inner)| inner);
    let sources_of = [stem.to_owned(), format!("src/{inner}"), inner.to_owned()];
    sources_of.iter().filter_map(|stem| with_extension(stem, sources)).find(|file| file.ends_with("ts"))
}

/// The file, and the export if one is given.
fn split(written: &str, sources: &Sources<'_>) -> Option<(String, Option<String>)> {
    let named = || {
        let (name, member) = written.rsplit_once(['.', ':', '#']).filter(|_| !is_script(written))?;
        Some((find(name, sources)?, Some(member.to_owned())))
    };
    named().or_else(|| Some((find(written, sources)?, None)))
}

fn usual_file(main: Option<&str>, sources: &Sources<'_>) -> Result<String, Error> {
    let scripts = |extensions: &[&str]| {
        let mut scripts = sources.top_level(extensions);
        scripts.retain(|file| !regex!(r"\.(config|test|spec|d)\.[cm]?[jt]s$|^(gulp|Grunt)file\.").is_match(file));
        scripts
    };
    let among = |extensions: &[&str]| match scripts(extensions)[..] {
        [file] => Some(file.to_owned()),
        _ => extensions.iter().map(|extension| format!("index{extension}")).find(|file| sources.has(file)),
    };
    let (javascript, typescript) = EXTENSIONS.split_at(KNOWN_TO_RUNTIME);
    let found = main.and_then(|main| find(main, sources)).or_else(|| among(javascript)).or_else(|| among(typescript));
    let found = found.or_else(|| with_extension("src/index", sources));
    found.map_or_else(|| only(&scripts(&EXTENSIONS), "index.js", str::to_owned).map(str::to_owned), Ok)
}

/// JavaScript can export in many ways, so this refuses only a file that has none of their words.
fn require_export(file: &str, text: &str, member: Option<&str>) -> Result<(), Error> {
    let passes_on = regex!(r"export\s*\*|__export|Object\.assign|module\.exports\s*=\s*(require|\{\s*\.\.\.)");
    let is_exported = match member {
        Some(member) => has_word(text, member) || passes_on.is_match(text),
        None => regex!(
            r#"\bmodule(\.exports\s*(=\s*[^\s{]|[,)])|\[)|(export\s+|as\s+|\{\s*|exports\.|["'])default\b\s*[^\s:]"#
        )
        .is_match(text),
    };
    if is_exported && regex!(r"\bnew Hono\b|=\s*[fF]astify\(").is_match(text) && default_export(text) == Some("app") {
        return refuse(format!("`{file}` exports an app that cannot be served"), "use Express or Koa, or a container");
    }
    if is_exported {
        return Ok(());
    }
    let exports = regex!(
        r"(?:exports\.|exports\s*=\s*\{\s*(?:async\s+)?|export\s+(?:async\s+)?(?:function|const|let)\s+)([\w$]+)"
    )
    .captures_iter(text);
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    let choices: Vec<_> = exports.take(20).map(|found| format!("{stem}.{}", &found[1])).collect();
    let hint = match choices.is_empty() {
        true => "export the handler or the app, with `export default` or `module.exports =`".to_owned(),
        false => format!("set `entrypoint`; {}", suggest("", choices.iter().map(String::as_str))),
    };
    let export = member.map_or("default export".to_owned(), |member| format!("export `{}`", one_line(member, 80)));
    refuse(format!("`{file}` has no {export}"), hint)
}

/// The first word of the default export.
fn default_export(text: &str) -> Option<&str> {
    Some(regex!(r"(?:module\.exports\s*=|export\s+default)\s*([\w$]+|\()").captures(text)?.get(1)?.as_str())
}

/// The file whose default export `file`, with this `text`, only passes on.
fn passed_on(file: &str, text: &str, sources: &Sources<'_>) -> Option<String> {
    let found = regex!(r#"(?:module\.exports\s*=\s*require\(|export\s*\{\s*default\s*\}\s*from\s*)["'](\.[^"']*)["']"#)
        .captures(text)?;
    find(RepoPath::default().join(file)?.parent().join(&found[1])?.as_str(), sources)
}

fn shape(text: &str, member: Option<&str>, package: &PackageJson) -> Shape {
    let names_framework = regex!(r#"(require\(|from\s*)["'](express|koa)["']"#).is_match(text);
    if !names_framework && !["express", "koa"].iter().any(|name| package.dependencies.get(name).is_some()) {
        return Shape::Handler;
    }
    let Some(name) = member.or_else(|| default_export(text)) else { return Shape::Unknown };
    let mut apps =
        regex!(r"([\w$]+)\s*(?::[^=\n]+)?=\s*(?:express\s*\(|(?:express\.)?Router\(|new\s+Koa\b)").captures_iter(text);
    match name {
        "async" | "function" | "(" => Shape::Handler,
        "app" | "createApp" | "express" => Shape::App,
        _ if apps.any(|found| &found[1] == name) => Shape::App,
        _ => Shape::Unknown,
    }
}
