//! Holds a function's `entrypoint` against its files, and finds one if it names none.

mod node;
mod python;

use super::{Blobs, Unreadable, files::Files};
use crate::{
    platform::{Conventions, Entrypoint, Language},
    release::{Adapter, AdapterKind},
    text::{one_line, suggest},
};

/// How the runtime gets to the function's code.
#[derive(Debug, PartialEq)]
pub enum Start {
    /// The runtime loads it from this entrypoint.
    Direct(String),
    /// The runtime loads an adapter, which loads the code.
    Adapted(Adapter, Shape),
}

/// What an entrypoint is, as far as its text shows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shape {
    Handler,
    /// The adapter finds out when it loads the code.
    Unknown,
    /// A web framework's app, which has routes of its own.
    App,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Refused { message: String, hint: String },
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

fn refuse<T>(message: impl Into<String>, hint: impl Into<String>) -> Result<T, Error> {
    Err(Error::Refused { message: message.into(), hint: hint.into() })
}

/// The code in which an entrypoint is looked for.
pub struct Sources<'a> {
    pub files: &'a Files,
    pub blobs: &'a dyn Blobs,
    pub made_by_build: Made,
}

/// What a build may add to the files.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Made {
    Nothing,
    Dependencies,
    Anything,
}

impl Sources<'_> {
    fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    /// `None` if there is no such file, or it is too large for anyone to have written it.
    fn text(&self, path: &str) -> Result<Option<String>, Unreadable> {
        self.files.get(path).filter(|file| file.is_small()).map(|file| file.text(self.blobs)).transpose()
    }

    fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    /// The files in the top folder that could be an entrypoint.
    fn top_level(&self, extensions: &[&str]) -> Vec<&str> {
        let is_source = |file: &&str| {
            !file.contains('/') && !file.starts_with(['.', '_']) && extensions.iter().any(|end| file.ends_with(end))
        };
        self.paths().filter(is_source).collect()
    }
}

/// A path as people type it, in the form that archives have.
fn tidy(path: &str) -> String {
    path.replace('\\', "/").trim_start_matches("./").to_owned()
}

fn has_word(text: &str, word: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric() && !"_$".contains(c)).any(|it| it == word)
}

/// The only one of `files`, or else an error with an `example` made from the first.
fn only<'a>(files: &[&'a str], usual: &str, example: impl Fn(&str) -> String) -> Result<&'a str, Error> {
    let (problem, file) = match files {
        [file] => return Ok(file),
        [] => ("there is no source file for this runtime to start from", usual),
        [first, ..] => ("there are several source files, and nothing says which to start from", *first),
    };
    refuse(problem, format!("name it, as in `entrypoint: {}`", example(file)))
}

pub fn resolve(written: Option<&str>, conventions: Conventions, sources: &Sources<'_>) -> Result<Start, Error> {
    match (conventions.language, conventions.entrypoint, written) {
        (language @ (Language::Python | Language::PythonFastapi), ..) => python::resolve(written, language, sources),
        (Language::Node, ..) => node::resolve(written, sources),
        (language, Entrypoint::File { usual, pattern }, _) => {
            let entrypoint = match written {
                Some(written) => written.to_owned(),
                None => {
                    let fill = |file: &str| pattern.replace("{file}", file);
                    let usual_file = usual.iter().copied().find(|file| sources.has(file));
                    fill(
                        usual_file
                            .map_or_else(|| only(&sources.top_level(conventions.extensions), usual[0], fill), Ok)?,
                    )
                }
            };
            let file = tidy(entrypoint.split("::").next().unwrap_or_default());
            if !sources.has(&file) && sources.made_by_build == Made::Nothing {
                let hint = suggest(&file, sources.top_level(conventions.extensions).into_iter().take(20));
                return refuse(format!("the function has no file `{}`", one_line(&file, 80)), hint);
            }
            Ok(match language {
                Language::Binary => Start::Adapted(Adapter::new(AdapterKind::Shell, file, None), Shape::Handler),
                _ => Start::Direct(entrypoint),
            })
        }
        (_, _, Some(entrypoint)) | (_, Entrypoint::Fixed(entrypoint), None) => Ok(Start::Direct(entrypoint.to_owned())),
        (_, Entrypoint::Required(example), None) => {
            refuse("this runtime needs an `entrypoint`", format!("name it, as in `entrypoint: {example}`"))
        }
    }
}
