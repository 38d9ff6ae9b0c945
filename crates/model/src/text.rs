//! Small helpers for text that people will read, much of which tenants wrote.

use std::error::Error;

use serde::Serialize;

/// Makes `text` safe to print on a terminal, by replacing control characters other than newline and tab.
pub fn printable(text: &str) -> String {
    let safe = |c: char| if c.is_control() && c != '\n' && c != '\t' { char::REPLACEMENT_CHARACTER } else { c };
    text.chars().filter(|&c| c != '\r').map(safe).collect()
}

/// `text` on one printable line of at most `max` characters.
pub fn one_line(text: &str, max: usize) -> String {
    let line = printable(&text.split_whitespace().take(max).collect::<Vec<_>>().join(" "));
    if line.chars().count() <= max { line } else { line.chars().take(max.saturating_sub(1)).chain(['…']).collect() }
}

/// The last `max` bytes of `text`, or slightly fewer.
pub fn tail(text: &str, max: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(max))..]
}

/// An error's message followed by those of its causes, leaving out any that it already contains.
pub fn causes(error: &dyn Error) -> String {
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}

/// "did you mean …?" if one of `known` is close to `typed`, and otherwise the choices.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let typed = one_line(typed, 80).to_lowercase();
    let scored = known.iter().map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name));
    match scored.filter(|(score, _)| *score > 0.84).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((_, name)) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none to choose from".to_owned(),
        None => format!("use one of: {}", known.join(", ")),
    }
}

/// A number with its noun, as in "1 function" or "2 functions".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Compact JSON for a type that always serializes. It panics on a map whose keys are not strings.
#[expect(clippy::expect_used, reason = "our types have only string keys, so writing them to memory cannot fail")]
pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a type with string keys serializes")
}

/// A unit variant as it is spelled in JSON.
pub fn word(value: &impl Serialize) -> String {
    json(value).trim_matches('"').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_drops_escapes_and_newlines_and_cuts() {
        assert_eq!(one_line("a\r\n\x1b[2Jb", 20), "a \u{fffd}[2Jb");
        assert_eq!(one_line("äbcdef", 4), "äbc…");
    }

    #[test]
    fn a_near_miss_is_suggested_and_a_far_one_gets_the_choices() {
        assert_eq!(suggest("Runtme", ["name", "runtime"]), "did you mean `runtime`?");
        assert_eq!(suggest("zzz", ["name", "runtime"]), "use one of: name, runtime");
    }
}
