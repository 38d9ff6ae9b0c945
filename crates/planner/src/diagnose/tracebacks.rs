//! Finds the errors that a running function has logged.

use std::ops::Range;

use model::{digest::Digest, release::Recipe, text::printable};

use super::{CODE_DIR, exception, located, node_frame, python_frame};
use crate::{Cause, CauseKind};

/// How much of one traceback is kept.
const MAX_CHARS: usize = 8 * 1024;
const PYTHON_START: &str = "Traceback (most recent call last):";
/// The Python runtime logs each traceback twice, once after each of these. The copies go to two streams, so one may
/// be cut in two by the other.
const HEADINGS: [&str; 2] = ["] ERROR in ", " - ERROR - "];
/// The Node runtime logs an error that a handler throws after this, and without its stack.
const NODE_START: &str = "Function error: ";
/// How Go and PHP begin an error that has no exception's name.
const OTHER_STARTS: [&str; 3] = ["http: panic serving", "panic: ", "PHP Fatal error:"];

/// One error in a log.
#[derive(Debug, Clone, PartialEq)]
pub struct Traceback {
    /// Its last line's place among the log's lines.
    pub end: usize,
    /// The error's message, and the innermost line of the repo that it passed through.
    pub cause: Cause,
    pub text: String,
}

impl Traceback {
    /// The same for errors of one kind from one line, whatever values their messages quote.
    pub fn group(cause: &Cause) -> Digest {
        let kind: String = match cause.file {
            Some(_) => cause.message.split(':').next().unwrap_or_default().to_owned(),
            None => {
                cause.message.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect()
            }
        };
        Digest::of(&(kind, &cause.file, cause.line))
    }
}

/// The errors in `lines`, which must have been redacted. `recipe` says where packed files are in the repo.
pub fn tracebacks(lines: &[&str], recipe: Option<&Recipe>) -> Vec<Traceback> {
    let (mut found, mut copies) = (Vec::new(), [Vec::new(), Vec::new()]);
    let copy_after = |line: &str| HEADINGS.iter().position(|heading| line.contains(heading));
    let mut next = 0;
    while next < lines.len() {
        let Some((range, message)) = error_at(lines, next).filter(|(_, message)| copy_after(message).is_none()) else {
            next += 1;
            continue;
        };
        next = range.end;
        let own = &lines[range.clone()];
        let cause = Cause::new(CauseKind::Code, message.replace(CODE_DIR, ""), "fix it and push");
        // Installed packages lie beside the function's own files, so the innermost frame may not be in the repo.
        let frames = own.iter().rev().filter_map(python_frame).chain(own.iter().filter_map(node_frame));
        let mut frames = frames.filter(|(file, _)| !file.starts_with("node_modules/"));
        let cause = match frames.next().zip(recipe) {
            Some(((file, line), recipe)) => located(cause, recipe, &file, line),
            None => cause,
        };
        let text = printable(&own.join("\n"));
        let text = model::text::tail(&text, MAX_CHARS).to_owned();
        let copy = lines[..range.start].last().and_then(|heading| copy_after(heading));
        copy.map_or(&mut found, |copy| &mut copies[copy]).push(Traceback { end: range.end - 1, cause, text });
    }
    let whole = copies.into_iter().max_by_key(Vec::len).unwrap_or_default();
    found.retain(|fragment| whole.iter().all(|it| it.cause.message != fragment.cause.message));
    found.extend(whole);
    found.sort_by_key(|traceback| traceback.end);
    found
}

/// The lines and the message of the error that starts at the line `start`, if one does.
fn error_at(lines: &[&str], start: usize) -> Option<(Range<usize>, String)> {
    let line = lines[start];
    let indented = lines[start + 1..].iter().take_while(|line| line.starts_with([' ', '\t'])).count();
    let end = start + 1 + indented;
    if line.ends_with(PYTHON_START) {
        return Some((start..end + 1, (*lines.get(end)?).to_owned()));
    }
    let logged = || serde_json::from_str::<serde_json::Value>(line).ok()?["msg"].as_str().map(str::to_owned);
    let message = match line.contains(NODE_START) {
        true => logged().as_deref().unwrap_or(line).split_once(NODE_START)?.1.to_owned(),
        false => {
            let other = || OTHER_STARTS.iter().find_map(|start| Some(&line[line.find(start)?..]));
            exception(line).or_else(other)?.to_owned()
        }
    };
    Some((start..end, message))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(log: &str) -> Vec<Traceback> {
        let tree = "0".repeat(40).parse().unwrap();
        let recipe = Recipe::of(tree, "orders".parse().unwrap());
        tracebacks(&log.lines().collect::<Vec<_>>(), Some(&recipe))
    }

    fn python(error: &str) -> String {
        format!(
            "[x] ERROR in app: Exception on / [GET]\n{PYTHON_START}\n  File \"/app/server.py\", line 9, in call\n    f()\n  File \"{CODE_DIR}main.py\", line 4, in main\n    g()\n{error}\n"
        )
    }

    #[test]
    fn a_traceback_that_the_runtime_logs_twice_counts_once() {
        let second = python("KeyError").replace("[x] ERROR in app: ", "2027-01-05 10:00:00,000 - ERROR - ");
        assert_eq!([read(&(python("KeyError") + &second)).len(), read(&second).len()], [1, 1]);
        let mixed = read(&python("KeyError").replace("KeyError", &format!("{second}KeyError")));
        assert_eq!(Vec::from_iter(mixed.iter().map(|it| it.cause.line)), [Some(4)]);
    }

    #[test]
    fn each_runtimes_errors_are_found_with_their_place() {
        let log = [
            python("shop.Refused"),
            "a line of its own\n".to_owned(),
            format!(
                "TypeError: x is null\n    at f ({CODE_DIR}node_modules/a/a.js:1:1)\n    at g ({CODE_DIR}index.js:7:3)\n"
            ),
            "{\"level\":50,\"msg\":\"Function error: Error: no \\\"id\\\"\"}\n".to_owned(),
            "2027/01/01 00:00:00 http: panic serving 10.0.0.1:5: nil map\n".to_owned(),
        ];
        let causes: Vec<_> = read(&log.concat()).iter().map(|it| it.cause.to_string()).collect();
        assert_eq!(
            causes,
            [
                "orders/main.py:4 shop.Refused",
                "orders/index.js:7 TypeError: x is null",
                "Error: no \"id\"",
                "http: panic serving 10.0.0.1:5: nil map"
            ]
        );
    }

    #[test]
    fn errors_that_differ_only_in_their_values_are_one_group() {
        let group = |log: &str| Traceback::group(&read(log)[0].cause);
        assert_eq!(group(&python("KeyError: 'a'")), group(&python("KeyError: 'b'")));
        assert_ne!(group(&python("KeyError: 'a'")), group(&python("ValueError: 'a'")));
        assert_eq!(group("Error: no order 17"), group("Error: no order 18"));
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn any_log_gives_errors_in_order_and_within_it(log in "(Traceback \\(most recent call last\\):|Error: é| |\n|\\{|Function error: )*") {
            let ends: Vec<_> = read(&log).iter().map(|it| it.end).collect();
            prop_assert!(ends.is_sorted_by(|a, b| a < b) && ends.iter().all(|end| *end < log.lines().count()));
        }
    }
}
