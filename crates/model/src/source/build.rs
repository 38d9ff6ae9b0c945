//! Whether and how a function is built, and whether its dependencies can be installed apart from its code.

use regex::regex;

use super::{
    Blobs, Error, Unreadable,
    code::Packing,
    compile::Job,
    entrypoint::Made,
    files::Files,
    package_json::PackageJson,
    requirements::{self, Derived, REQUIREMENTS},
};
use crate::{
    limits,
    manifest::Manifest,
    names::RepoPath,
    platform::{Language, Runtime},
    release::Extra,
    yaml::{Diagnostic, Switch},
};

/// What Fission's builder images put on the PATH.
const STOCK_COMMAND: &str = "build";
/// All that `npm install` reads.
const NPM_FILES: [&str; 5] = ["package.json", "package-lock.json", "npm-shrinkwrap.json", "yarn.lock", ".npmrc"];
/// Records hold the list of a function's dependency files, so it must stay short.
const MAX_DEPENDENCY_FILES: usize = 16;

pub struct Build {
    pub command: String,
    /// The files and folders that say what to install, if the build does nothing else.
    pub dependency_files: Option<Vec<String>>,
    pub makes: Made,
}

/// Adds to `packing` whatever the build needs that is not in the repo.
pub fn resolve(
    job: &mut Job<'_>,
    manifest: &Manifest,
    runtime: &Runtime,
    packing: &mut Packing,
) -> Result<Option<Build>, Unreadable> {
    let language = runtime.conventions.language;
    let own = match &manifest.build {
        Some(Switch::Off) => return Ok(None),
        Some(Switch::Set(command)) => Some(command.split_whitespace().collect::<Vec<_>>().join(" ")),
        Some(Switch::On) | None => None,
    };
    let is_stock = own.as_deref().is_none_or(|command| command == STOCK_COMMAND);
    if is_stock && language.is_python() && !packing.files.contains_key(REQUIREMENTS) {
        add_requirements(job, manifest, packing)?;
    }
    let is_needed = match language.is_python() {
        true => packing.files.contains_key(REQUIREMENTS),
        false => packing.files.keys().any(|path| runtime.conventions.is_marker(path)),
    };
    if manifest.build.is_none() && !is_needed {
        return Ok(None);
    }
    let command = match own {
        Some(command) => command,
        // The stock command would run this script, and ignore whether it failed.
        None if language == Language::Binary && is_needed => "./build.sh".to_owned(),
        None => STOCK_COMMAND.to_owned(),
    };
    check_command(job, &command, runtime, packing)?;
    let (dependency_files, makes) = match language {
        Language::Node if is_stock => npm_files(job, packing)?,
        _ if is_stock && language.is_python() => (pip_files(&packing.files, job.reader.blobs)?, Made::Dependencies),
        _ => (None, Made::Anything),
    };
    Ok(Some(Build { command, dependency_files, makes }))
}

fn add_requirements(job: &mut Job<'_>, manifest: &Manifest, packing: &mut Packing) -> Result<(), Unreadable> {
    let derived = match packing.walked.requirements.get() {
        Some(known) => known.clone(),
        None => {
            let derived = derive_requirements(job, packing)?;
            packing.walked.requirements.get_or_init(|| derived).clone()
        }
    };
    let Some(mut derived) = job.tolerate(derived.map_err(Into::into))? else { return Ok(()) };
    job.problems.append(&mut derived.warnings);
    let names_index = manifest.build_env.keys().any(|name| name.as_str().ends_with("INDEX_URL"));
    let hint = "name it in `buildEnv`, as `PIP_INDEX_URL`, so that no package of the same name is taken from PyPI";
    job.problems.extend(derived.private_index.take().filter(|_| !names_index).map(|problem| problem.hint(hint)));
    packing.add(Extra::Requirements, derived.into_files());
    Ok(())
}

fn derive_requirements(job: &Job<'_>, packing: &Packing) -> Result<Result<Derived, Diagnostic>, Unreadable> {
    let Packing { files, recipe, .. } = packing;
    // Many functions can link to one large lock file, so reading it counts against the limit on all their files.
    let sizes = files.iter().filter(|(path, _)| path.ends_with(".lock") || path.ends_with(".toml"));
    job.reader
        .walked
        .update(|walked| walked + sizes.map(|(_, file)| (file.size / limits::KIB) as usize).sum::<usize>());
    let mut derived = match requirements::derive(files, recipe, job.reader.blobs) {
        Ok(derived) => derived,
        Err(Error::Problem(problem)) => return Ok(Err(problem)),
        Err(Error::Unreadable(error)) => return Err(error),
    };
    let above = std::iter::successors(Some(recipe.dir.clone()), |it| (!it.is_root()).then(|| it.parent())).skip(1);
    let mut locks = above.map(|folder| folder.child("uv.lock")).filter(|_| derived.is_unlocked());
    let lock = locks.find(|lock| !files.contains_key("uv.lock") && matches!(job.reader.resolve(lock), Ok(Some(_))));
    derived.warnings.extend(lock.map(|lock| {
        let warning =
            job.document.error("source", format!("{lock} is not among the function's files, so it is not used"));
        warning.hint("list it in `source.include`").warning()
    }));
    Ok(Ok(derived))
}

fn check_command(job: &mut Job<'_>, command: &str, runtime: &Runtime, packing: &mut Packing) -> Result<(), Unreadable> {
    if runtime.builder.is_none() {
        job.refuse("build", "this runtime has no builder", "set `build: false`, or ask an admin to add one");
    } else if command.is_empty() || !command.chars().all(|c| c.is_ascii_alphanumeric() || " -_./=:,+@".contains(c)) {
        let hint = "put it in a script, and use `build: ./build.sh`";
        job.refuse("build", "the build command is run with no shell", hint);
    } else {
        let script = match command.split(' ').collect::<Vec<_>>()[..] {
            ["sh" | "bash" | "/bin/sh" | "/bin/bash", script, ..] if !script.starts_with(['-', '/']) => script,
            [program, ..] if program.contains('/') && !program.starts_with('/') => program,
            [program, ..] if program.ends_with(".sh") && packing.files.contains_key(program) => {
                job.refuse("build", format!("`{program}` is not on the PATH"), format!("write `./{program}`"));
                return Ok(());
            }
            _ => return Ok(()),
        };
        let script = script.trim_start_matches("./");
        if !packing.make_runnable(script, job.reader.blobs)? {
            job.refuse("build", format!("the function has no file `{script}`"), "commit it beside the code");
        }
    }
    Ok(())
}

/// The files that `npm install` reads, unless it depends on the function's code, and what it may write.
fn npm_files(job: &mut Job<'_>, packing: &Packing) -> Result<(Option<Vec<String>>, Made), Unreadable> {
    let Packing { files, recipe, .. } = packing;
    let origin = |name: &str| recipe.origin_of(name).unwrap_or_default();
    let Some(file) = files.get("package.json").filter(|file| file.is_small()) else {
        return Ok((None, Made::Anything));
    };
    let package = match file.text(job.reader.blobs)?.parse::<PackageJson>() {
        Ok(package) => package,
        Err(error) => {
            job.problems.push(super::json_error(origin("package.json").as_str(), &error));
            return Ok((None, Made::Anything));
        }
    };
    if !["package-lock.json", "npm-shrinkwrap.json"].iter().any(|name| files.contains_key(*name)) {
        let foreign = ["pnpm-lock.yaml", "bun.lock", "bun.lockb", ".yarnrc.yml"].into_iter();
        let hint = "run `npm install --package-lock-only`, and commit `package-lock.json`";
        job.problems.extend(foreign.filter(|name| files.contains_key(*name)).take(1).map(|name| {
            let message = "npm cannot read this tool's lock file, so the newest versions are installed";
            Diagnostic::error(origin(name).as_str(), message).hint(hint).warning()
        }));
    }
    // npm compiles a `binding.gyp`, and Prisma's own install script reads the project's schema.
    let is_entangled = |path: &String| regex!(r"^(node_modules/|binding\.gyp$)|\.prisma$").is_match(path);
    let is_apart = !package.installs_own_code() && !files.keys().any(is_entangled);
    let listed = NPM_FILES.into_iter().filter(|name| files.contains_key(*name)).map(str::to_owned);
    Ok((is_apart.then(|| listed.collect()), if package.may_write_code() { Made::Anything } else { Made::Dependencies }))
}

/// `requirements.txt` and what it refers to. `None` if that is more than lists and ready-made packages.
fn pip_files(files: &Files, blobs: &dyn Blobs) -> Result<Option<Vec<String>>, Unreadable> {
    let mut needed = Vec::new();
    let mut lists = vec![RepoPath::default().child(REQUIREMENTS)];
    while let Some(list) = lists.pop() {
        if needed.contains(&list) {
            continue;
        }
        let Some(file) = files.get(list.as_str()).filter(|file| file.is_small()) else { return Ok(None) };
        for line in file.text(blobs)?.lines() {
            let (folder, written, is_list) = match PipLine::read(line) {
                PipLine::Remote => continue,
                PipLine::Project => return Ok(None),
                PipLine::List(path) => (list.parent(), path, true),
                PipLine::Packages(path) => (RepoPath::default(), path, false),
            };
            let Some(path) = folder.join(written).filter(|path| !path.is_root()) else { return Ok(None) };
            if is_list { &mut lists } else { &mut needed }.push(path);
        }
        needed.push(list);
        if needed.len() > MAX_DEPENDENCY_FILES {
            return Ok(None);
        }
    }
    needed.sort();
    Ok(Some(needed.iter().map(ToString::to_string).collect()))
}

/// What one line of a requirements file reads.
#[derive(Debug, PartialEq)]
enum PipLine<'a> {
    Remote,
    /// Another requirements file.
    List(&'a str),
    /// A package's archive, or a folder of them.
    Packages(&'a str),
    /// Source code, or something that is not understood.
    Project,
}

impl<'a> PipLine<'a> {
    fn read(line: &'a str) -> Self {
        let line = regex!(r"(^|\s)#").split(line).next().unwrap_or_default().trim();
        let option = regex!(r"^(?:(-[rc]|--requirement|--constraint)|(?:-f|--find-links))[\s=]*(\S+)$").captures(line);
        let path = option.as_ref().and_then(|found| Some((found.get(1).is_some(), found.get(2)?.as_str())));
        match path {
            _ if line.contains("file:") => Self::Project,
            _ if line.contains("://") => Self::Remote,
            Some((true, path)) => Self::List(path),
            Some((false, path)) => Self::Packages(path),
            None if regex!(r"^\S+\.(whl|tar\.gz|zip)$").is_match(line) => Self::Packages(line),
            None if regex!(r"^(-[ercf]|--(editable|requirement|constraint|find)|\.|[^;]*/|.*\$\{)").is_match(line) => {
                Self::Project
            }
            None => Self::Remote,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{PipLine::*, *};

    #[test]
    fn a_line_that_reads_the_functions_own_files_is_told_from_one_that_does_not() {
        for (line, expected) in [
            ("flask[async]>=3 ; os_name != 'nt'  # see ./docs", Remote),
            ("    --hash=sha256:00 \\", Remote),
            ("a @ git+https://example.com/a.git@1#egg=a", Remote),
            ("-rbase.txt", List("base.txt")),
            ("--constraint=more/pins.txt", List("more/pins.txt")),
            ("--find-links ./wheels", Packages("./wheels")),
            ("vendor/a-1-py3-none-any.whl", Packages("vendor/a-1-py3-none-any.whl")),
            ("-e .", Project),
            (".[extra]", Project),
            ("libs/shared", Project),
            ("a @ file:///src/a", Project),
        ] {
            assert_eq!(PipLine::read(line), expected, "{line}");
        }
    }
}
