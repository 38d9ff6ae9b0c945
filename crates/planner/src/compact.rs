//! Text that is kept for every object in the cluster, and seldom read.

use std::sync::OnceLock;

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};

use crate::render::Kind;

const SAMPLE_BYTES: usize = 2048;

/// Objects of one kind differ in little but their names, so each is compressed against the first that was seen.
#[derive(Clone, Default)]
pub struct Compact {
    sample: Option<&'static Sample>,
    bytes: Box<[u8]>,
}

type Sample = OnceLock<Box<[u8]>>;

impl Compact {
    pub fn owned_fields(kind: Kind, text: &str) -> Self {
        static SAMPLES: [Sample; Kind::ALL.len()] = [const { Sample::new() }; Kind::ALL.len()];
        Self::new(&SAMPLES[kind as usize], text)
    }

    /// One entry of what we keep in our own namespace.
    pub fn entry(name: &str, text: &str) -> Self {
        static SAMPLES: [Sample; 2] = [const { Sample::new() }; 2];
        Self::new(&SAMPLES[usize::from(name.starts_with("fn."))], text)
    }

    fn new(sample: &'static Sample, text: &str) -> Self {
        let known = sample.get_or_init(|| text.bytes().take(SAMPLE_BYTES).collect());
        Self { sample: Some(sample), bytes: compress_prepend_size_with_dict(text.as_bytes(), known).as_slice().into() }
    }

    pub fn text(&self) -> String {
        let bytes = self
            .sample
            .and_then(Sample::get)
            .and_then(|known| decompress_size_prepended_with_dict(&self.bytes, known).ok());
        bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default()
    }
}

impl PartialEq for Compact {
    fn eq(&self, other: &Self) -> bool {
        self.sample.map(std::ptr::from_ref) == other.sample.map(std::ptr::from_ref) && self.bytes == other.bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn any_text_comes_back_whatever_was_seen_first(first in "(ab|é|.){0,1500}", text in "(ab|é|.){0,1500}") {
            let sample = Box::leak(Box::default());
            for text in [&first, &text, &first[..first.floor_char_boundary(3)], ""] {
                prop_assert_eq!(Compact::new(sample, text).text(), text);
            }
        }
    }
}
