//! Where a tracked branch, or the newest of some tags, is.

use std::collections::HashMap;

use git2::{Direction, Remote};

use super::{Access, Error};
use model::{
    names::CommitId,
    platform::{RepoUrl, Tracked},
    text::one_line,
};

const TAGS: &str = "refs/tags/";

#[derive(Debug, Clone, PartialEq)]
pub struct Tip {
    /// The ref's full name.
    pub reference: String,
    pub commit: CommitId,
}

impl Tip {
    /// The name of the branch or the tag.
    pub fn name(&self) -> &str {
        self.reference.splitn(3, '/').last().unwrap_or_default()
    }

    /// Asks the remote for its list of refs, and fetches nothing. This call blocks.
    pub(super) fn ask(repo: &RepoUrl, tracked: &Tracked, access: &Access) -> Result<Self, Error> {
        let unreachable =
            |error: git2::Error| Error::Unreachable { repo: repo.to_string(), cause: one_line(error.message(), 200) };
        let mut remote = Remote::create_detached(repo.to_string()).map_err(unreachable)?;
        let connection =
            remote.connect_auth(Direction::Fetch, Some(access.callbacks(repo)), None).map_err(unreachable)?;
        let heads: HashMap<_, _> =
            connection.list().map_err(unreachable)?.iter().map(|it| (it.name(), it.oid())).collect();
        let reference = match tracked {
            Tracked::Branch(branch) => Some(format!("refs/heads/{branch}")),
            Tracked::Tag(pattern) => {
                let tags = heads.keys().filter_map(|name| name.strip_prefix(TAGS)).filter(|it| !it.ends_with("^{}"));
                pattern.newest(tags).map(|tag| format!("{TAGS}{tag}"))
            }
        };
        let tip = |reference: String| {
            // An annotated tag is listed twice, the second time with the commit that it points at.
            let id = heads.get(&*format!("{reference}^{{}}")).or_else(|| heads.get(&*reference))?;
            Some(Self { commit: id.to_string().parse().ok()?, reference })
        };
        reference.and_then(tip).ok_or_else(|| Error::missing(tracked))
    }
}
