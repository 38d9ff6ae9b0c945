//! Commit statuses: the mark that a forge shows beside a commit.

use reqwest::Method;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Error, Repo, quote};
use model::{names::CommitId, platform::ForgeKind};

/// GitHub's limit on a description, which is the lowest of the three forges'.
const MAX_DESCRIPTION_CHARS: usize = 140;
/// GitLab refuses a longer link.
const MAX_LINK_BYTES: usize = 255;
/// GitHub takes no more annotations in one request.
const MAX_ANNOTATIONS: usize = 50;
const MAX_ANNOTATION_CHARS: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Pending,
    Success,
    Failure,
    /// No verdict will come, as when a newer commit took over. Never shown as a success.
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub commit: CommitId,
    /// GitLab files a status under the pipeline of a commit and a branch.
    pub branch: String,
    /// A later status replaces an earlier one with the same context.
    pub context: String,
    pub state: State,
    pub description: String,
    pub link: Option<Url>,
    /// Shown only with a GitHub App.
    pub annotations: Vec<Annotation>,
}

/// An error to show on its line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Annotation {
    /// The file's path from the root of the repository.
    pub path: String,
    pub line: usize,
    pub message: String,
}

impl Repo {
    /// Sets a commit's status. It is safe to repeat after any failure.
    pub async fn set_status(&self, status: &Status) -> Result<(), Error> {
        let url = self.url(&["statuses", &status.commit.to_string()]);
        match self.write(Method::POST, url, &status_body(self.kind(), status)).await {
            // GitLab's way of saying that the commit is in this state already.
            Err(Error::Refused { message, .. }) if message.contains("Cannot transition status") => {}
            result => drop(result?),
        }
        if self.session.config.app.is_some() && !status.annotations.is_empty() {
            self.write(Method::POST, self.url(&["check-runs"]), &check_run_body(status)).await?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
struct StatusBody<'a> {
    #[serde(flatten)]
    identity: StatusIdentity<'a>,
    state: &'static str,
    description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    target_url: Option<&'a Url>,
}

/// The fields by which a forge knows which earlier status to replace.
#[derive(Serialize)]
#[serde(untagged)]
enum StatusIdentity<'a> {
    Gitlab {
        name: &'a str,
        #[serde(rename = "ref")]
        branch: &'a str,
    },
    GithubOrGitea {
        context: &'a str,
    },
}

fn status_body(kind: ForgeKind, status: &Status) -> StatusBody<'_> {
    let state = match (status.state, kind) {
        (State::Pending, _) => "pending",
        (State::Success, _) => "success",
        (State::Failure, ForgeKind::Gitlab) => "failed",
        (State::Failure, _) => "failure",
        (State::Cancelled, ForgeKind::Gitlab) => "canceled",
        // Gitea's `skipped` and `warning` would satisfy a required check.
        (State::Cancelled, _) => "error",
    };
    let identity = match kind {
        ForgeKind::Gitlab => StatusIdentity::Gitlab { name: &status.context, branch: &status.branch },
        ForgeKind::Github | ForgeKind::Gitea => StatusIdentity::GithubOrGitea { context: &status.context },
    };
    StatusBody {
        identity,
        state,
        description: quote::line(&status.description, MAX_DESCRIPTION_CHARS),
        target_url: status.link.as_ref().filter(|link| link.as_str().len() <= MAX_LINK_BYTES),
    }
}

#[derive(Serialize)]
struct CheckRun<'a> {
    name: String,
    head_sha: &'a CommitId,
    status: &'static str,
    conclusion: &'static str,
    output: CheckOutput<'a>,
}

#[derive(Serialize)]
struct CheckOutput<'a> {
    title: String,
    summary: String,
    annotations: Vec<CheckAnnotation<'a>>,
}

#[derive(Serialize)]
struct CheckAnnotation<'a> {
    path: &'a str,
    start_line: usize,
    end_line: usize,
    annotation_level: &'static str,
    message: String,
}

/// A GitHub check run that only carries annotations. It is created complete, since updating a run appends to its
/// annotations. It is neutral, since the commit status gives the verdict, and that can still change.
fn check_run_body(status: &Status) -> CheckRun<'_> {
    let annotations = status.annotations.iter().take(MAX_ANNOTATIONS).map(|annotation| CheckAnnotation {
        path: &annotation.path,
        start_line: annotation.line.max(1),
        end_line: annotation.line.max(1),
        annotation_level: "failure",
        message: quote::line(&annotation.message, MAX_ANNOTATION_CHARS),
    });
    let errors = status.annotations.len();
    CheckRun {
        name: format!("{} errors", status.context),
        head_sha: &status.commit,
        status: "completed",
        conclusion: "neutral",
        output: CheckOutput {
            title: quote::line(&status.description, MAX_DESCRIPTION_CHARS),
            summary: format!("Errors shown on their lines: {} of {errors}.", errors.min(MAX_ANNOTATIONS)),
            annotations: annotations.collect(),
        },
    }
}
