//! Which of a repo's tags a stage follows.

use crate::checked::checked_text;

checked_text!(
    /// A tag's name, in which `*` stands for any characters.
    TagPattern,
    "a tag pattern",
    |text| gix_validate::reference::name(format!("refs/tags/{}", text.replace('*', "x")).as_str().into()).is_ok(),
    "give a name that git accepts, with `*` for what varies, as in v*",
    { "type": "string", "examples": ["v*"] }
);

/// One piece of a version, in the order that decides between two versions which are the same up to there.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Piece<'a> {
    /// The dash of `1.0-rc1`, which comes before `1.0`.
    PreRelease,
    End,
    Number(u128),
    Text(&'a str),
}

fn pieces(tag: &str) -> Vec<Piece<'_>> {
    let pieces = regex::regex!("[0-9]+|-|[^0-9-]+").find_iter(tag).map(|found| match found.as_str() {
        "-" => Piece::PreRelease,
        text => text.parse().map_or(Piece::Text(text), Piece::Number),
    });
    pieces.chain([Piece::End]).collect()
}

impl TagPattern {
    /// The matching tag with the highest version. Dates are not used, since a late fix to an old version is not newer.
    pub fn newest<'a>(&self, tags: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        let literals: Vec<_> = self.as_str().split('*').map(regex::escape).collect();
        let pattern = regex::Regex::new(&format!("^{}$", literals.join(".*"))).ok()?;
        tags.filter(|tag| pattern.is_match(tag)).max_by_key(|tag| (pieces(tag), *tag))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_tag_is_the_highest_version_that_matches() {
        let ascending = ["v1.2.0", "v1.9.3", "v1.10.0-rc2", "v1.10.0-rc10", "v1.10.0", "v1.10.0.1", "v2"];
        let pattern: TagPattern = "v*".parse().unwrap();
        for count in 1..=ascending.len() {
            let tags = ascending[..count].iter().rev().copied().chain(["w9", "old-v3"]);
            assert_eq!(pattern.newest(tags), Some(ascending[count - 1]));
        }
        assert_eq!("v1.9.*".parse::<TagPattern>().unwrap().newest(["v1.9.3", "v1x9.4"].into_iter()), Some("v1.9.3"));
    }
}
