//! Reads hand-written YAML, and reports all of a file's problems at once, each with its line and column.

mod de;
mod diagnostic;
mod node;
mod switch;

use std::{borrow::Cow, collections::HashSet, sync::Arc};

pub use de::boolean;
pub use diagnostic::{Diagnostic, Position, Severity};
pub use node::{Node, ScalarKind, Value};
use serde::de::DeserializeOwned;
use serde_saphyr::granit_parser::{Event, Parser};
pub use switch::{Switch, TextOr};

/// One `---` document of a file.
#[derive(Debug)]
pub struct Document {
    file: Arc<str>,
    text: Arc<str>,
    pub root: Node,
}

/// Parses a file into its documents, and skips the empty ones.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Document>, Diagnostic> {
    parse_up_to(file, bytes, usize::MAX)
}

/// Like [`parse`], but gives up as soon as the file has more than `max_nodes` keys and values.
pub fn parse_up_to(file: &str, bytes: &[u8], max_nodes: usize) -> Result<Vec<Document>, Diagnostic> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
        let problem = Diagnostic::error(file, "this line is not valid UTF-8").hint("save the file as UTF-8");
        return Err(problem.at(Position { line, column: 1, length: 1 }, &text));
    }
    let file: Arc<str> = file.into();
    let text: Arc<str> = text.into();
    let roots = node::parse(&file, &text, max_nodes)?.into_iter().filter(|root| root.value != Value::Null);
    Ok(roots.map(|root| Document { file: file.clone(), text: text.clone(), root }).collect())
}

/// Parses a file that must hold exactly one document.
pub fn parse_one(file: &str, bytes: &[u8]) -> Result<Document, Diagnostic> {
    let mut documents = parse(file, bytes)?.into_iter();
    match (documents.next(), documents.next()) {
        (Some(only), None) => Ok(only),
        (None, _) => Err(Diagnostic::error(file, "the file is empty")),
        (_, Some(second)) => Err(second.error("", "this file takes one document").hint("remove the `---` above")),
    }
}

impl Document {
    /// Reads the document as a `T`. What does not fit is added to `problems` and left out, so that the rest can
    /// still be checked; a caller that finds new problems must not act on the value.
    pub fn read<T: DeserializeOwned>(&self, problems: &mut Vec<Diagnostic>) -> Option<T> {
        let mut left_out = HashSet::new();
        while left_out.len() < crate::limits::PROBLEMS {
            let error = match de::read(&self.root, &left_out) {
                Ok(value) => return Some(value),
                Err(error) => error,
            };
            if !error.follows_from_earlier {
                let problem = self.error_at(error.position.unwrap_or(self.root.position), error.message);
                problems.push(Diagnostic { hint: error.hint, ..problem });
            }
            left_out.insert(error.node?);
        }
        None
    }

    /// The same file, read as if it had `root`.
    pub fn with_root(&self, root: Node) -> Self {
        Self { file: self.file.clone(), text: self.text.clone(), root }
    }

    /// An error at a dotted path such as `http.0.path`, or as near to it as the document goes.
    pub fn error(&self, path: &str, message: impl Into<String>) -> Diagnostic {
        self.error_at(self.root.nearest(path).position, message)
    }

    /// Whether `path` is written as `[]`. A list also reads as empty when all of its items were invalid.
    pub fn is_empty_list(&self, path: &str) -> bool {
        self.root.nearest(path).value == Value::List(Vec::new())
    }

    /// Each comment in the file, without its `#`.
    pub fn comments(&self) -> impl Iterator<Item = (Position, Cow<'_, str>)> {
        let events = Parser::new_from_str(&self.text).map_while(Result::ok);
        events.filter_map(|(event, span)| {
            let Event::Comment { value, .. } = event else { return None };
            Some((Position { line: span.start.line(), column: span.start.col() + 1, length: 1 }, value))
        })
    }

    pub fn error_at(&self, position: Position, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(&self.file, message).at(position, &self.text)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Sample {
        port: u16,
        tags: Vec<String>,
        env: BTreeMap<String, String>,
    }

    fn read(bytes: &[u8]) -> (Option<Sample>, Vec<String>) {
        let mut problems = Vec::new();
        let value = match parse_one("f.yaml", bytes) {
            Ok(document) => document.read(&mut problems),
            Err(problem) => return (None, vec![problem.to_string()]),
        };
        (value, problems.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn every_problem_is_reported_with_its_line() {
        let (_, problems) = read(b"prot: 1\nport: many\nenv: {A: [1]}\n");
        assert_eq!(
            problems,
            [
                "f.yaml:1 unknown key `prot`",
                "f.yaml:2 `many` is not a whole number",
                "f.yaml:3 expected a single value, found a list"
            ]
        );
    }

    #[test]
    fn scalars_keep_their_spelling() {
        let (value, _) = read("# é\nenv: {A: &v 1.10, B: 0755, C: no, D: 1e3, E: True, F: *v, G: .inf}".as_bytes());
        let values: Vec<_> = value.unwrap().env.into_values().collect();
        assert_eq!(values, ["1.10", "0755", "no", "1e3", "True", "1.10", ".inf"]);
    }

    #[test]
    fn the_way_a_file_was_saved_does_not_matter() {
        let clean = read(b"port: 80\ntags: [a]\n");
        let utf16: Vec<u8> = "\u{feff}port: 80\r\ntags: a\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read("\u{feff}port: 80\r\ntags: a\r\n".as_bytes()), clean);
        assert_eq!(read(&utf16), clean);
        assert_eq!(read(b"port: 80\ntags: \xe9\n").1, ["f.yaml:2 this line is not valid UTF-8"]);
    }

    #[test]
    fn what_pasting_brings_along_is_named() {
        assert_eq!(read(b"```yaml\nport: 1\n```\n").1, ["f.yaml:1 this is a Markdown fence, not YAML"]);
        assert_eq!(read("tags: a\nport:\u{a0}1\nenv: {}\n".as_bytes()).1, ["f.yaml:2 this line has a no-break space"]);
    }

    #[test]
    fn a_duplicate_key_is_an_error() {
        assert!(read(b"port: 1\nport: 2\n").1[0].starts_with("f.yaml:2 duplicate"));
    }

    #[test]
    fn an_alias_bomb_is_refused() {
        let mut bomb = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x]\n");
        for level in 1..12 {
            bomb += &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "));
        }
        let (_, problems) = read(bomb.as_bytes());
        assert!(problems[0].contains("aliases"), "{problems:?}");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_text_gives_a_value_or_a_problem(text in "(port|tags|env|é|[-:\\[\\]{},&*!|>'\"# a1\n\r\t]){0,40}") {
            let (value, problems) = read(text.as_bytes());
            prop_assert!(value.is_some() || !problems.is_empty());
        }
    }
}
