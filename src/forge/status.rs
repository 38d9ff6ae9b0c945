//! The mark beside a commit.

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::{Error, Repo, quote};
use model::{names::CommitId, platform::ForgeKind};

/// GitHub's limit, which is the lowest.
const MAX_DESCRIPTION_CHARS: usize = 140;
/// GitLab's limit.
const MAX_LINK_BYTES: usize = 255;
/// What GitHub takes in one request.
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
    /// From the root of the repository.
    pub path: String,
    pub line: usize,
    pub message: String,
}

impl Repo {
    /// Safe to repeat.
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

fn status_body(kind: ForgeKind, status: &Status) -> Value {
    let state = match (status.state, kind) {
        (State::Pending, _) => "pending",
        (State::Success, _) => "success",
        (State::Failure, ForgeKind::Gitlab) => "failed",
        (State::Failure, _) => "failure",
        (State::Cancelled, ForgeKind::Gitlab) => "canceled",
        // Gitea's `skipped` and `warning` would satisfy a required check.
        (State::Cancelled, _) => "error",
    };
    let mut body = match kind {
        ForgeKind::Gitlab => json!({"name": status.context, "ref": status.branch}),
        ForgeKind::Github | ForgeKind::Gitea => json!({"context": status.context}),
    };
    body["state"] = state.into();
    body["description"] = quote::line(&status.description, MAX_DESCRIPTION_CHARS).into();
    if let Some(link) = status.link.as_ref().filter(|link| link.as_str().len() <= MAX_LINK_BYTES) {
        body["target_url"] = link.as_str().into();
    }
    body
}

/// A run that only carries annotations. It is created complete, since updating a run appends to its annotations,
/// and neutral, since the verdict is the status's, which can still change.
fn check_run_body(status: &Status) -> Value {
    let annotations = status.annotations.iter().take(MAX_ANNOTATIONS).map(|annotation| {
        json!({
            "path": annotation.path,
            "start_line": annotation.line.max(1),
            "end_line": annotation.line.max(1),
            "annotation_level": "failure",
            "message": quote::line(&annotation.message, MAX_ANNOTATION_CHARS),
        })
    });
    let errors = status.annotations.len();
    json!({
        "name": format!("{} errors", status.context),
        "head_sha": status.commit,
        "status": "completed",
        "conclusion": "neutral",
        "output": {
            "title": quote::line(&status.description, MAX_DESCRIPTION_CHARS),
            "summary": format!("Errors shown on their lines: {} of {errors}.", errors.min(MAX_ANNOTATIONS)),
            "annotations": annotations.collect::<Vec<_>>(),
        },
    })
}
