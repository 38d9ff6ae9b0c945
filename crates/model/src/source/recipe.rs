//! From a function's `source` key to the files that it packs.

use std::cell::OnceCell;

use super::{
    Entry, Unreadable,
    compile::Job,
    files::{self, Files},
    requirements::Derived,
    unwanted,
};
use crate::{digest::Digest, manifest::SourceSpec, names::RepoPath, release::Recipe, text::one_line, yaml::Diagnostic};

/// The files of one recipe, as they are in the repo.
pub struct Walked {
    pub recipe: Recipe,
    pub files: Files,
    pub content: Digest,
    pub problems: Vec<Diagnostic>,
    /// What its Python dependency files say, once one of the functions over it has asked.
    pub requirements: OnceCell<Result<Derived, Diagnostic>>,
    /// The places in `source.exclude` of the patterns that match nothing.
    unmatched: Vec<usize>,
}

impl Walked {
    pub fn new(job: &Job<'_>, source: &SourceSpec, recipe: Recipe) -> Result<Self, Unreadable> {
        let mut problems = Vec::new();
        let files = match files::collect(job.reader, &recipe, &mut problems) {
            Ok(files) => files,
            Err(super::Error::Unreadable(error)) => return Err(error),
            Err(super::Error::Problem(problem)) => {
                problems.push(problem);
                Files::new()
            }
        };
        if files.is_empty() && problems.is_empty() {
            let empty = job.document.error("source", "the function has no source files");
            problems.push(empty.hint(format!("commit its code in `{}`", recipe.dir)));
        }
        problems.extend(unwanted::credentials(&files, &recipe, job.reader.blobs)?);
        let written = &recipe.exclude[recipe.exclude.len() - source.exclude.len()..];
        Ok(Self {
            unmatched: unmatched(job, &recipe, written),
            content: Digest::of(&files),
            recipe,
            files,
            problems,
            requirements: OnceCell::new(),
        })
    }

    /// Adds the problems of these files to those of `job`, and returns whether they can be packed.
    pub fn report(&self, job: &mut Job<'_>, source: &SourceSpec) -> bool {
        job.problems.extend(self.problems.iter().cloned());
        for (index, pattern) in self.unmatched.iter().filter_map(|index| Some((index, source.exclude.get(*index)?))) {
            let hint = format!("patterns start from `{}`, and letter case counts", self.recipe.dir);
            job.warn(&format!("source.exclude.{index}"), format!("`{}` matches nothing", one_line(pattern, 80)), hint);
        }
        !self.problems.iter().any(Diagnostic::is_error)
    }
}

/// More patterns than this are a copy of a general list, most of which is not meant to match.
const MAX_CHECKED_PATTERNS: usize = 20;

fn unmatched(job: &Job<'_>, recipe: &Recipe, patterns: &[String]) -> Vec<usize> {
    let is_meant = |pattern: &str| !pattern.starts_with(['!', '#']) && !unwanted::is_precaution(pattern);
    if patterns.len() > MAX_CHECKED_PATTERNS || !patterns.iter().any(|pattern| is_meant(pattern)) {
        return Vec::new();
    }
    let Some(paths) = files::paths(job.reader, recipe) else { return Vec::new() };
    let matches_nothing = |pattern: &String| {
        let matcher = files::exclusions(std::slice::from_ref(pattern));
        matcher.is_ok_and(|it| paths.iter().all(|(path, is_dir)| it.matched(path.as_str(), *is_dir).is_none()))
    };
    (0..patterns.len()).filter(|index| is_meant(&patterns[*index]) && matches_nothing(&patterns[*index])).collect()
}

pub fn resolve(job: &mut Job<'_>, source: &SourceSpec) -> Result<Option<Recipe>, Unreadable> {
    let dir = locate(job, "source.dir", source.dir.as_deref().unwrap_or("."))?;
    if let Some((path, Entry::File { .. })) = &dir {
        job.refuse("source.dir", format!("`{path}` is a file"), "name its folder");
        return Ok(None);
    }
    let mut include = Vec::new();
    for (index, written) in source.include.iter().enumerate() {
        include.push(locate(job, &format!("source.include.{index}"), written)?.map(|(path, _)| path));
    }
    let (Some((dir, _)), Some(include)) = (dir, include.into_iter().collect()) else { return Ok(None) };
    let mut recipe = Recipe { include, ..Recipe::of(job.reader.root.id, dir) };
    let secrets = (recipe.dir == job.context.path).then(|| "/secrets/".to_owned());
    let written = source.exclude.iter().map(|pattern| in_archive(pattern, &job.file.parent(), &recipe));
    recipe.exclude = secrets.into_iter().chain(written).collect();
    if let Err(error) = files::exclusions(&recipe.exclude) {
        job.refuse("source.exclude", one_line(&error.to_string(), 200), "write patterns as in .gitignore");
        return Ok(None);
    }
    Ok(Some(recipe))
}

/// Gitignore syntax knows no `./` and no `../`. A pattern that has one is a path from `folder`, as `include` is.
fn in_archive(pattern: &str, folder: &RepoPath, recipe: &Recipe) -> String {
    let (negation, path) = pattern.strip_prefix('!').map_or(("", pattern), |path| ("!", path));
    // Gitignore syntax escapes only punctuation, so any other backslash is the separator of Windows.
    let path = regex::regex!(r"\\(\w|\*\*|$)").replace_all(path, "/$1");
    if !path.starts_with("./") && !path.starts_with("../") {
        return format!("{negation}{path}");
    }
    let packed = folder.join(&path).and_then(|path| recipe.packed_as(&path));
    match packed.or_else(|| RepoPath::default().join(&path)) {
        Some(packed) => format!("{negation}/{}{}", packed.as_str(), if path.ends_with('/') { "/" } else { "" }),
        None => pattern.to_owned(),
    }
}

fn locate(job: &mut Job<'_>, key: &str, written: &str) -> Result<Option<(RepoPath, Entry)>, Unreadable> {
    let shown = one_line(written, 80);
    let Some(path) = job.file.parent().join(&written.replace('\\', "/")) else {
        job.refuse(key, format!("`{shown}` leads out of the repo"), "use a path relative to this file");
        return Ok(None);
    };
    let found = job.tolerate(job.reader.resolve(&path))?;
    if matches!(found, Some(None)) {
        job.refuse(key, format!("there is no `{shown}`"), format!("this means `{path}`; is it committed?"));
    }
    Ok(found.flatten().map(|(_, entry)| (path, entry)))
}
