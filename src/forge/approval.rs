//! Finds who has approved a preview of a pull request from outside the repository.
//!
//! An approval is a comment that names a commit in full. A label would outlive the next push, a review would
//! also approve the merge, and a short commit id can be matched by a second commit made for the purpose.

use serde::Deserialize;

use super::{Error, PullRequest, Repo, comment::User, error::found};
use model::{names::CommitId, platform::ForgeKind};

const COMMAND: &str = "/preview";
/// Bounds the requests that one pull request's commenters can cause. The newest approvals are the ones looked at.
const MAX_CANDIDATES: usize = 10;
const GITLAB_DEVELOPER: u32 = 30;

/// The comment that approves a preview of `commit`.
pub fn approval_command(commit: &CommitId) -> String {
    format!("{COMMAND} {commit}")
}

/// The commit that a comment approves. The command must open the comment, so that neither a quotation of it nor
/// our own comment, which shows it, approves anything.
pub(super) fn approved_commit(comment: &str) -> Option<CommitId> {
    let mut words = comment.trim_start().lines().next()?.split_whitespace();
    match (words.next()?, words.next()?, words.next()) {
        (COMMAND, commit, None) => commit.to_ascii_lowercase().parse().ok(),
        _ => None,
    }
}

impl Repo {
    /// The login of someone who has write access now and has approved the pull request's current head.
    pub async fn approver(&self, pull: &PullRequest) -> Result<Option<String>, Error> {
        let comments = self.comments(pull.number).await?;
        let approvals = comments
            .into_iter()
            .filter(|comment| comment.is_unedited() && approved_commit(&comment.body).as_ref() == Some(&pull.head));
        let mut asked = Vec::new();
        for author in approvals.rev().filter_map(|comment| comment.author) {
            if asked.len() < MAX_CANDIDATES && !asked.contains(&author.id) {
                if self.can_write(&author).await? {
                    return Ok(Some(author.login().to_owned()));
                }
                asked.push(author.id);
            }
        }
        Ok(None)
    }

    async fn can_write(&self, user: &User) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Member {
            access_level: u32,
        }
        #[derive(Deserialize)]
        struct Collaborator {
            permission: String,
        }

        if self.kind() == ForgeKind::Gitlab {
            // Without `all`, members of the enclosing groups are missed.
            let member = found(self.get::<Member>(self.url(&["members", "all", &user.id.to_string()])).await)?;
            return Ok(member.is_some_and(|member| member.access_level >= GITLAB_DEVELOPER));
        }
        let rights = found(self.get::<Collaborator>(self.url(&["collaborators", user.login(), "permission"])).await)?;
        Ok(rights.is_some_and(|rights| matches!(rights.permission.as_str(), "write" | "admin" | "owner")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_comment_that_opens_with_the_command_and_a_full_id_approves() {
        let id = "0123456789abcdef0123456789abcdef01234567";
        let commit: CommitId = id.parse().unwrap();
        for comment in [approval_command(&commit), format!("\r\n /preview  {} \r\nThanks!", id.to_uppercase())] {
            assert_eq!(approved_commit(&comment).as_ref(), Some(&commit), "{comment}");
        }
        for comment in [
            "/preview".to_owned(),
            format!("/preview {}", &id[..12]),
            format!("> /preview {id}"),
            format!("Do not run\n/preview {id}"),
            format!("/preview {id} is unsafe"),
            format!("<!-- fission-gitops -->\n/preview {id}"),
        ] {
            assert_eq!(approved_commit(&comment), None, "{comment}");
        }
    }
}
