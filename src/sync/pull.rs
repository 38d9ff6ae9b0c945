//! An open pull request, and whether it gets a preview.

use crate::forge::PullRequest;
use model::names::TargetId;
use planner::previews::Verdict;

#[derive(Debug, Clone)]
pub(super) struct Pull {
    pub request: PullRequest,
    /// The target that follows the branch which it would be merged into.
    pub base: TargetId,
    pub approval: Approval,
    pub verdict: Verdict,
}

#[derive(Debug, Clone)]
pub(super) enum Approval {
    NotNeeded,
    By(String),
    Missing,
    /// Previews share a namespace, and this Fission would let outside code read the others' secrets.
    Impossible,
    /// The forge cannot tell who approved it, for this reason.
    Unverifiable(String),
}
