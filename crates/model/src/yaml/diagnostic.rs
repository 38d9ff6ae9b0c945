//! A problem in a file, in the one-line form for statuses and the long form for terminals.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::printable;

/// How much of a very long source line is kept.
const MAX_QUOTE: usize = 400;

/// A place in a file. Lines and columns count from 1, and columns are in characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Position {
    pub line: usize,
    pub column: usize,
    pub length: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Diagnostic {
    pub severity: Severity,
    pub file: Box<str>,
    #[serde(flatten)]
    pub position: Option<Position>,
    pub message: Box<str>,
    pub hint: Option<String>,
    pub source_line: Option<Box<str>>,
}

impl Diagnostic {
    pub fn error(file: &str, message: impl Into<String>) -> Self {
        let file = printable(file).into();
        let message = printable(&message.into()).into();
        Self { severity: Severity::Error, file, position: None, message, hint: None, source_line: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(printable(&hint.into())), ..self }
    }

    pub fn warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    /// Points at `position`, and quotes that line of `text`.
    pub fn at(self, position: Position, text: &str) -> Self {
        let line = text.lines().nth(position.line.saturating_sub(1));
        let source_line = line.map(|line| printable(&line[..line.floor_char_boundary(MAX_QUOTE)]).into());
        Self { position: Some(position), source_line, ..self }
    }

    /// Drops the quoted line, for a file whose lines may hold secrets.
    pub fn unquoted(self) -> Self {
        Self { source_line: None, ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Renders the problem as a compiler would, with its line quoted and marked.
    pub fn render(&self, colour: bool) -> String {
        let level = if self.is_error() { Level::ERROR } else { Level::WARNING };
        let title = level.primary_title(&*self.message);
        let mut group = match (self.position, self.source_line.as_deref()) {
            (Some(at), Some(line)) => {
                let offset = |characters: usize| line.char_indices().nth(characters).map_or(line.len(), |(at, _)| at);
                let start = at.column.saturating_sub(1);
                let marked = AnnotationKind::Primary.span(offset(start)..offset(start.saturating_add(at.length)));
                title.element(Snippet::source(line).path(&*self.file).line_start(at.line).annotation(marked))
            }
            (Some(at), None) => title.element(Origin::path(&*self.file).line(at.line)),
            (None, _) => title.element(Origin::path(&*self.file)),
        };
        if let Some(hint) = &self.hint {
            group = group.element(Level::HELP.message(hint));
        }
        if colour { Renderer::styled() } else { Renderer::plain() }.render(&[group])
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position {
            Some(position) => write!(f, "{}:{} {}", self.file, position.line, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

impl std::error::Error for Diagnostic {}
