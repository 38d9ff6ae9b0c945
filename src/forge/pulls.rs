//! Open pull requests, which GitLab calls merge requests.

use serde::{Deserialize, de::DeserializeOwned};

use super::{Error, Repo, error::found};
use model::{names::CommitId, platform::ForgeKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PullRequest {
    pub number: u32,
    pub head: CommitId,
    /// The branch that it would be merged into.
    pub base: String,
    /// The branch that its commit statuses are set for. `None` for a fork on GitLab, which takes them only in the fork.
    pub status_branch: Option<String>,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A branch of the repository itself, which takes write access to push to.
    Inside,
    /// A fork, or Gitea's AGit flow: anyone who can read the repository may have written it.
    Outside,
}

impl Repo {
    /// The open pull requests against any of `branches`, in order of number.
    ///
    /// Pages shift while they are read, so any of `expected` that the listing lacks is looked up on its own
    /// before it is taken for closed.
    pub async fn open_pull_requests(&self, branches: &[&str], expected: &[u32]) -> Result<Vec<PullRequest>, Error> {
        match self.kind() {
            ForgeKind::Gitlab => {
                self.list_open::<MergeRequest>("merge_requests", ("opened", "target_branch"), branches, expected).await
            }
            ForgeKind::Github => self.list_open::<Pull>("pulls", ("open", "base"), branches, expected).await,
            ForgeKind::Gitea => self.list_open::<Pull>("pulls", ("open", "base_branch"), branches, expected).await,
        }
    }

    /// Where this repository keeps a pull request's head, wherever it was pushed.
    pub fn pull_request_ref(&self, number: u32) -> String {
        match self.kind() {
            ForgeKind::Gitlab => format!("refs/merge-requests/{number}/head"),
            ForgeKind::Github | ForgeKind::Gitea => format!("refs/pull/{number}/head"),
        }
    }

    async fn list_open<T: Listed>(
        &self,
        collection: &str,
        (state, base_key): (&str, &str),
        branches: &[&str],
        expected: &[u32],
    ) -> Result<Vec<PullRequest>, Error> {
        let if_wanted = |pull: T| pull.if_open().filter(|pull| branches.contains(&pull.base.as_str()));
        let mut open = Vec::new();
        for branch in branches {
            let mut url = self.url(&[collection]);
            url.query_pairs_mut().extend_pairs([("state", state), (base_key, branch)]);
            open.extend(self.list::<T>(url).await?.into_iter().filter_map(if_wanted));
        }
        for number in expected {
            if !open.iter().any(|pull| pull.number == *number) {
                let pull = found(self.get::<T>(self.url(&[collection, &number.to_string()])).await)?;
                open.extend(pull.and_then(if_wanted));
            }
        }
        open.sort_by_key(|pull| pull.number);
        open.dedup_by_key(|pull| pull.number);
        Ok(open)
    }
}

trait Listed: DeserializeOwned + Clone + Send + Sync + 'static {
    /// The pull request, if it is open and has a head commit. It has none once its branch is gone.
    fn if_open(self) -> Option<PullRequest>;
}

/// A pull request as GitHub and Gitea list it.
#[derive(Clone, Deserialize)]
struct Pull {
    number: u32,
    state: String,
    head: Side,
    base: Side,
    /// Forgejo sets this to 1 for a pull request that was pushed with the AGit flow.
    #[serde(default)]
    flow: u8,
}

#[derive(Clone, Deserialize)]
struct Side {
    #[serde(rename = "ref")]
    branch: String,
    label: Option<String>,
    sha: String,
    repo: Option<Identified>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Identified {
    id: i64,
}

impl Listed for Pull {
    fn if_open(self) -> Option<PullRequest> {
        // An AGit pull request names this repository as its source. Only its empty label gives it away.
        let agit = self.flow != 0 || self.head.label.is_none_or(|label| label.is_empty());
        let inside = !agit && self.head.repo.is_some() && self.head.repo == self.base.repo;
        (self.state == "open").then_some(PullRequest {
            number: self.number,
            head: self.head.sha.parse().ok()?,
            base: self.base.branch,
            status_branch: Some(self.head.branch),
            origin: if inside { Origin::Inside } else { Origin::Outside },
        })
    }
}

/// A pull request as GitLab lists it.
#[derive(Clone, Deserialize)]
struct MergeRequest {
    iid: u32,
    state: String,
    sha: Option<String>,
    source_branch: String,
    target_branch: String,
    source_project_id: Option<u64>,
    target_project_id: u64,
}

impl Listed for MergeRequest {
    fn if_open(self) -> Option<PullRequest> {
        let inside = self.source_project_id == Some(self.target_project_id);
        (self.state == "opened").then_some(PullRequest {
            number: self.iid,
            head: self.sha?.parse().ok()?,
            base: self.target_branch,
            status_branch: inside.then_some(self.source_branch),
            origin: if inside { Origin::Inside } else { Origin::Outside },
        })
    }
}
