//! Removes secret values from text that a function or its build produced.

use std::{collections::BTreeSet, fmt, ops::Bound, sync::Arc};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};

use secrecy::ExposeSecret;

use crate::{
    release::{DataKind, PrivateAddress},
    source::Data,
};

const MARK: &str = "<hidden>";

/// A value shorter than this is hidden only where it stands alone, or a secret `1` would hide every digit 1.
const SHORT: usize = 4;

/// Knows each value as it is, and as programs commonly print it by accident. It cannot stop a
/// function that sets out to disguise its own secret.
#[derive(Clone, Default)]
pub struct Redactor {
    spellings: BTreeSet<String>,
}

impl Redactor {
    /// Knows the values of the secrets among `data`.
    pub fn of(data: &[Arc<Data>]) -> Self {
        let mut redactor = Self::default();
        let secrets = data.iter().filter(|data| data.kind == DataKind::Secret);
        secrets.flat_map(|secret| secret.values.values()).for_each(|it| redactor.add(it.expose_secret().as_bytes()));
        redactor
    }

    /// Adds every value of a Kubernetes Secret.
    pub fn add_secret(&mut self, secret: &serde_json::Value) {
        let values = secret["data"].as_object().into_iter().flat_map(|data| data.values());
        values.filter_map(|value| BASE64_STANDARD.decode(value.as_str()?).ok()).for_each(|value| self.add(&value));
    }

    pub fn add(&mut self, value: &[u8]) {
        let text = String::from_utf8_lossy(value);
        let mut spellings = vec![python_escaped(value.escape_ascii().to_string())];
        if value.len() >= SHORT {
            spellings.extend([BASE64_STANDARD_NO_PAD.encode(value), hex::encode(value)]);
        }
        // Logs are cut into lines, so each line of a certificate or a JSON key must be hidden by itself.
        let lines = text.lines().map(str::trim).filter(|line| line.len() >= SHORT);
        for part in lines.chain([text.trim()]) {
            let json = serde_json::Value::from(part).to_string();
            let form: String = url::form_urlencoded::byte_serialize(part.as_bytes()).collect();
            spellings.extend([
                part.to_owned(),
                json[1..json.len() - 1].to_owned(),
                ascii_json(&json[1..json.len() - 1]),
                part.replace('\\', "\\\\"),
                part.replace('\\', "\\\\").replace('\'', "\\'"),
                form.replace('+', "%20"),
                form,
            ]);
        }
        // Tools take an address apart, and may print its password alone.
        spellings.extend(url::Url::parse(text.trim()).ok().and_then(|url| url.password().map(str::to_owned)));
        self.spellings.extend(spellings.into_iter().filter(|spelling| !spelling.trim().is_empty()));
    }

    pub fn redact(&self, text: &str) -> String {
        let text = &*PrivateAddress::hide(text);
        // Marking first and replacing after leaves nothing of two values that overlap.
        let mut hidden = vec![false; text.len()];
        for (start, _) in text.char_indices() {
            let (before, rest) = text.split_at(start);
            let counts = |length: &usize| *length >= SHORT || stands_alone(before, &rest[*length..]);
            if let Some(length) = self.lengths_at_start(rest).find(counts) {
                hidden[start..start + length].fill(true);
            }
        }
        let mut shown = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            if !hidden[at] {
                shown.push(character);
            } else if at == 0 || !hidden[at - 1] {
                shown.push_str(MARK);
            }
        }
        shown
    }

    /// The lengths of the spellings that `text` starts with, longest first. Each step is one search of the sorted set.
    fn lengths_at_start<'a>(&'a self, mut text: &'a str) -> impl Iterator<Item = usize> + 'a {
        std::iter::from_fn(move || {
            loop {
                // A spelling that starts `text` also starts the last spelling that sorts no later than `text`.
                let nearest = self.spellings.range::<str, _>((Bound::Unbounded, Bound::Included(text))).next_back()?;
                let shared = nearest.bytes().zip(text.bytes()).take_while(|(a, b)| a == b).count();
                let is_match = shared == nearest.len();
                text = &text[..text.floor_char_boundary(shared - usize::from(is_match))];
                if is_match {
                    return Some(shared);
                }
            }
        })
    }
}

fn stands_alone(before: &str, after: &str) -> bool {
    !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric)
}

/// Python's `repr` of bytes is Rust's escaping, but for double quotes.
fn python_escaped(escaped: String) -> String {
    escaped.replace("\\\"", "\"")
}

/// JSON as Python writes it, with `\u` escapes.
fn ascii_json(json: &str) -> String {
    let spell = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(spell).collect()
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(values: &[&str], text: &str) -> String {
        let mut redactor = Redactor::default();
        values.iter().for_each(|value| redactor.add(value.as_bytes()));
        redactor.redact(text)
    }

    #[test]
    fn a_value_is_hidden_however_it_was_printed() {
        let printed = [
            r#"pä"ss w\rd"#,
            r#"pä\"ss w\\rd"#,
            r#"p\u00e4\"ss w\\rd"#,
            r#"pä"ss w\\rd"#,
            r#"p\xc3\xa4"ss w\\rd"#,
            "p%C3%A4%22ss%20w%5Crd",
            "cMOkInNzIHdccmQ",
        ];
        for text in printed {
            assert_eq!(redact(&[printed[0]], &format!("got ({text})")), "got (<hidden>)", "{text}");
        }
    }

    #[test]
    fn one_line_of_a_long_value_is_hidden() {
        assert_eq!(redact(&["first line\nsecond line\n"], "bad: second line"), "bad: <hidden>");
    }

    #[test]
    fn overlapping_values_leave_nothing_behind() {
        assert_eq!(redact(&["abcdef", "defghi"], "-abcdefghi-"), "-<hidden>-");
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_value_is_left_wherever_it_stands(
            values in proptest::collection::vec("[xyé]{4,6}", 1..20),
            text in "[xyé ]{0,60}",
        ) {
            let shown = redact(&Vec::from_iter(values.iter().map(String::as_str)), &text);
            proptest::prop_assert!(values.iter().all(|value| !shown.contains(value)), "{shown}");
            proptest::prop_assert_eq!(shown != text, values.iter().any(|value| text.contains(value)));
        }
    }

    #[test]
    fn a_short_value_is_hidden_only_as_a_word() {
        assert_eq!(redact(&["42", ""], "pin 42 at line 142"), "pin <hidden> at line 142");
    }
}
