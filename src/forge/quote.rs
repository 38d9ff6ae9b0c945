//! Quotes a tenant's text for a forge, so that it cannot mention people, add links or run commands.
//!
//! Forges look for mentions, references and links everywhere but in code, and GitLab runs a line that starts
//! with a slash as a command, with our rights. Its search for code blocks has had gaps, so a fence is not
//! trusted alone: no quoted line starts with the tenant's own character.

use model::text::{one_line, printable, tail};

/// One line of at most `max_chars`, for a field that is shown as plain text.
///
/// GitHub refuses a status that holds a character outside the Basic Multilingual Plane.
pub fn line(text: &str, max_chars: usize) -> String {
    let replace = |c: char| if c.len_utf8() == 4 || is_layout_mark(c) { char::REPLACEMENT_CHARACTER } else { c };
    one_line(text, max_chars).chars().map(replace).collect()
}

/// A Markdown code span that is safe in a sentence or a table's cell.
pub fn span(text: &str) -> String {
    let text = line(text, 300).replace('`', "'").replace('|', "¦");
    if text.is_empty() { text } else { format!("`{text}`") }
}

/// A link if `url` is a plain one, and otherwise a code span.
pub fn link(url: &str) -> String {
    let is_plain = url.len() <= 300 && url.chars().all(|c| c.is_ascii_alphanumeric() || ":/.-_".contains(c));
    if is_plain && url.starts_with("http") { format!("<{url}>") } else { span(url) }
}

/// A Markdown code block with the last `max_bytes` of `text`. It must be placed at the start of a line.
pub fn block(text: &str, max_bytes: usize) -> String {
    // A longer fence would not do: some parsers count its backticks only up to 255.
    let text = printable(tail(text, max_bytes)).replace(is_layout_mark, "").replace("```", "'''");
    let lines: String = text.lines().map(|line| format!(" {line}\n")).collect();
    format!("```text\n{lines}```\n")
}

/// Unicode's own line breaks, and the marks that reorder text on screen.
fn is_layout_mark(c: char) -> bool {
    matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const AWKWARD: &str = "(`{1,5}|~~~|\n|\r|\u{2028}|\u{85}|\u{1b}|/merge|@all|[|]|\\\\| |🎉|é|a){0,40}";

    #[test]
    fn a_block_keeps_the_text_readable() {
        assert_eq!(block("a\r\n```\n/merge @all", 100), "```text\n a\n '''\n /merge @all\n```\n");
        assert_eq!(block("abcdef", 4), "```text\n cdef\n```\n");
    }

    #[test]
    fn only_a_plain_address_becomes_a_link() {
        assert_eq!(link("https://fn.example.com/pr/a/1/b"), "<https://fn.example.com/pr/a/1/b>");
        assert_eq!(link("https://fn.example.com/>@all"), "`https://fn.example.com/>@all`");
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn nothing_leaves_a_block_or_starts_a_line(text in AWKWARD, max in 1..60usize) {
            let block = block(&text, max);
            let lines: Vec<_> = block.trim_end().split(['\n', '\r', '\u{2028}', '\u{85}']).collect();
            let fence = lines[lines.len() - 1];
            prop_assert_eq!(lines[0], format!("{fence}text"));
            for line in &lines[1..lines.len() - 1] {
                prop_assert!(line.starts_with(' ') && !line.contains(fence), "{line:?}");
            }
        }

        #[test]
        fn nothing_leaves_a_span_or_its_cell(text in AWKWARD) {
            let span = span(&format!("a{text}"));
            prop_assert!(!span[1..span.len() - 1].contains(['`', '|', '\n', '\r']), "{span:?}");
        }

        #[test]
        fn a_line_fits_a_github_status(text in AWKWARD, max in 1..60usize) {
            let line = line(&text, max);
            prop_assert!(line.chars().count() <= max);
            prop_assert!(line.chars().all(|c| c.len_utf8() < 4 && !c.is_control()));
        }
    }
}
