//! Names that are known to be valid, so that no later layer has to check them again.

mod target;

use std::{fmt, str::FromStr, sync::Arc};

pub use self::target::{PreviewId, StageName, TargetId};
use crate::{
    checked::{Invalid, checked_text, text_form},
    digest::Digest,
};

macro_rules! dns_label {
    ($(#[$doc:meta])* $type:ident, $what:literal, $max:literal) => {
        checked_text!(
            $(#[$doc])* $type,
            $what,
            |text| text.len() <= $max && is_dns_label(text),
            concat!("use up to ", $max, " lower-case letters, digits and inner dashes"),
            { "type": "string", "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", "maxLength": $max }
        );
    };
}

dns_label!(TenantName, "a tenant name", 40);
dns_label!(
    /// The name that a tenant gave a function. It outlives every release.
    FunctionName,
    "a function name",
    63
);
dns_label!(Namespace, "a namespace name", 63);
dns_label!(RuntimeName, "a runtime name", 24);
dns_label!(PlanName, "a plan name", 63);
dns_label!(ClusterName, "a cluster name", 40);
dns_label!(ForgeName, "a forge name", 63);
dns_label!(ChannelName, "a channel name", 63);
dns_label!(
    /// A secret or config. Short enough to take a preview's prefix.
    DataName,
    "a secret or config name",
    48
);
dns_label!(
    /// The name of a Kubernetes object that this program makes or refers to.
    ObjectName,
    "an object name",
    63
);
checked_text!(
    /// The name of an object that others make, which may have dots.
    ForeignName,
    "an object name",
    is_dns_subdomain,
    "use lower-case letters and digits, with dashes or dots between them",
    { "type": "string", "maxLength": 253 }
);
checked_text!(
    AnnotationKey,
    "an annotation's key",
    |text| {
        let (domain, name) = text.split_once('/').map_or((None, text), |(domain, name)| (Some(domain), name));
        domain.is_none_or(is_dns_subdomain) && regex::regex!(r"^[[:alnum:]]([[:word:].-]{0,61}[[:alnum:]])?$").is_match(name)
    },
    "write it as in cert-manager.io/cluster-issuer",
    { "type": "string" }
);
checked_text!(
    CommitId,
    "a commit id",
    |text| matches!(text.len(), 40 | 64) && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')),
    "use all 40 or 64 hexadecimal digits",
    { "type": "string" }
);

fn is_dns_label(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !text.is_empty() && text.bytes().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

impl FunctionName {
    /// The name that a folder gives its function: `Send_Mail` becomes `send-mail`.
    pub fn from_folder(folder: &str) -> Result<Self, Invalid> {
        let words = folder.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words.collect::<Vec<_>>().join("-").to_lowercase().parse()
    }
}

impl Namespace {
    /// Where Fission's chart is usually installed.
    pub fn fission() -> Self {
        Self("fission".to_owned().into())
    }
}

impl CommitId {
    pub fn short(&self) -> &str {
        &self.0[..7]
    }
}

impl TenantName {
    pub fn default_namespace(&self) -> Namespace {
        Namespace(format!("fn-{self}").into())
    }

    pub fn stage_namespace(&self, stage: StageName) -> Namespace {
        Namespace(format!("fn-{self}-{stage}").into())
    }

    pub fn preview_namespace(&self) -> Namespace {
        Namespace(format!("fn-{self}-preview").into())
    }
}

impl DataName {
    /// The name of an object that has no version. Previews share a namespace, so theirs carry the pull request's number.
    pub(crate) fn in_target(&self, target_id: TargetId) -> ObjectName {
        match target_id.preview_id() {
            None => ObjectName(self.0.clone()),
            Some(preview) => ObjectName(format!("pr{preview}-{self}").into()),
        }
    }
}

impl From<ObjectName> for Arc<str> {
    fn from(name: ObjectName) -> Self {
        name.as_str().into()
    }
}

impl ObjectName {
    /// Fission appends to the names that it is given, and makes Services of them.
    const MAX_STEM: usize = 30;

    /// `<stem>-<digest>`. The stem is only for people: the digest must cover whatever tells two objects apart.
    pub fn digested(stem: &str, digest: Digest, digits: usize) -> Self {
        let lead = if stem.starts_with(|c: char| c.is_ascii_lowercase()) { "" } else { "f" };
        let stem: String = lead.chars().chain(stem.chars()).take(Self::MAX_STEM).collect();
        Self(format!("{}-{}", stem.trim_end_matches('-'), &digest.to_string()[..digits]).into())
    }
}

/// The id of a git blob or tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObjectId {
    Sha1([u8; 20]),
    Sha256([u8; 32]),
}

impl ObjectId {
    /// `None` unless there are as many bytes as one of git's hashes has.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.as_array().copied().map(Self::Sha1).or_else(|| bytes.as_array().copied().map(Self::Sha256))
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Sha1(bytes) => bytes,
            Self::Sha256(bytes) => bytes,
        }
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.as_bytes()))
    }
}

impl FromStr for ObjectId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let id = hex::decode(text).ok().and_then(|bytes| Self::from_bytes(&bytes));
        id.ok_or_else(|| Invalid::new(text, "a git object id", "use all 40 or 64 hexadecimal digits"))
    }
}

text_form!(ObjectId, { "type": "string" });

/// A path inside a repo, with `/` between segments and no `.` or `..`. The root is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RepoPath(Arc<str>);

impl RepoPath {
    /// Follows `relative` from here. `None` if it is absolute or climbs out of the repo.
    pub fn join(&self, relative: &str) -> Option<Self> {
        if relative.starts_with('/') {
            return None;
        }
        let mut segments: Vec<&str> = self.segments().collect();
        for segment in relative.split('/') {
            match segment {
                "" | "." => {}
                ".." => drop(segments.pop()?),
                name => segments.push(name),
            }
        }
        Some(Self(segments.join("/").into()))
    }

    /// The entry `name` of this folder. Tree readers have already refused `..` and slashes in names.
    pub fn child(&self, name: &str) -> Self {
        Self(if self.is_root() { name.into() } else { [&self.0, name].join("/").into() })
    }

    pub fn parent(&self) -> Self {
        Self(self.0.rsplit_once('/').map_or("", |(parent, _)| parent).into())
    }

    pub fn name(&self) -> Option<&str> {
        self.segments().next_back()
    }

    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/').filter(|segment| !segment.is_empty())
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_within(&self, folder: &Self) -> bool {
        let mut mine = self.segments();
        folder.segments().all(|segment| mine.next() == Some(segment))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RepoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_root() { "." } else { &self.0 })
    }
}

impl FromStr for RepoPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::default()
            .join(text)
            .ok_or_else(|| Invalid::new(text, "a path in the repo", "it must stay below the root"))
    }
}

text_form!(RepoPath, { "type": "string" });

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_folder_name_becomes_a_dns_label() {
        assert_eq!(FunctionName::from_folder("Send_Mail v2").unwrap().as_str(), "send-mail-v2");
        assert!(FunctionName::from_folder("größe").is_err());
        assert!(FunctionName::from_folder("__").is_err());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_digested_name_can_name_a_service(stem in "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?") {
            let name = ObjectName::digested(&stem, Digest::of(&stem), 8);
            prop_assert!(name.as_str().parse::<ObjectName>().is_ok());
            prop_assert!(name.as_str().len() <= 40 && name.as_str().starts_with(|c: char| c.is_ascii_lowercase()));
        }

        #[test]
        fn a_joined_path_never_climbs(base in "[ab/]{0,6}", relative in "[ab./]{0,12}") {
            let joined = RepoPath::default().join(&base).and_then(|base| base.join(&relative));
            prop_assert!(joined.iter().flat_map(RepoPath::segments).all(|segment| segment != ".." && segment != "."));
        }
    }
}
