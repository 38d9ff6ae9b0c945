//! What several pages have in common.

use jiff::Timestamp;

use crate::{
    server::auth::Access,
    sync::{Outcome, Report},
};
use model::{
    names::{CommitId, FunctionName, PreviewId, TargetId},
    text::count,
};
use planner::Suspension;

/// The paths of one target's pages.
#[derive(Clone)]
pub struct Links {
    pub home: String,
    pub preview: Option<PreviewId>,
}

impl Links {
    pub fn new(access: &Access, preview: Option<PreviewId>) -> Self {
        Self { home: access.home(), preview }
    }

    pub fn in_target(&self, target_id: &TargetId) -> Self {
        Self { home: self.home.clone(), preview: target_id.preview_id() }
    }

    pub fn function(&self, name: &FunctionName) -> String {
        let query = self.preview.map(|number| format!("?preview={number}")).unwrap_or_default();
        format!("{}/functions/{name}{query}", self.home)
    }

    pub fn commit(&self, id: &CommitId) -> String {
        format!("{}/commits/{id}", self.home)
    }
}

/// "3 minutes ago", or "in 2 days".
pub fn relative(at: &Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(*at).as_secs();
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    match units.into_iter().find(|(size, _)| seconds.abs() >= *size) {
        None if seconds < 0 => "in a moment".to_owned(),
        None => "just now".to_owned(),
        Some((size, unit)) => {
            let length = count(((seconds.abs() + size / 2) / size) as usize, unit);
            if seconds < 0 { format!("in {length}") } else { format!("{length} ago") }
        }
    }
}

/// How a report's commit went, as its badge says it.
pub fn outcome(report: &Report) -> &'static str {
    match report.outcome() {
        Outcome::Pending => "deploying",
        Outcome::Success => "succeeded",
        Outcome::Failure if report.states.iter().any(|(_, it)| it.state == planner::State::Held) => "held",
        Outcome::Failure => "failed",
        Outcome::Unknown => "unreachable",
    }
}

pub fn may_end(suspension: &Suspension, access: &Access) -> bool {
    access.caller.is_admin() || !suspension.locked
}
