//! What several pages have in common.

use jiff::Timestamp;

use crate::{
    server::auth::Access,
    sync::{Outcome, Report},
};
use model::{
    names::{CommitId, FunctionName, TargetId},
    text::count,
};
use planner::Suspension;

/// The paths of one target's pages.
#[derive(Clone)]
pub struct Links {
    pub home: String,
    pub target: TargetId,
}

impl Links {
    pub fn new(access: &Access, target: TargetId) -> Self {
        Self { home: access.home(), target }
    }

    pub fn in_target(&self, target: &TargetId) -> Self {
        Self { home: self.home.clone(), target: *target }
    }

    /// The name and value of the parameter that chooses the target. Production needs none.
    pub fn parameter(&self) -> Option<(&'static str, String)> {
        let stage = self.target.stage().map(|name| ("stage", name.to_string()));
        stage.or_else(|| self.target.preview_id().map(|preview| ("preview", preview.to_string())))
    }

    pub fn function(&self, name: &FunctionName) -> String {
        let query = self.parameter().map(|(key, value)| format!("?{key}={value}")).unwrap_or_default();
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

/// Such as "Production", or "Preview of pull request 3".
pub fn heading(target: &TargetId) -> String {
    match (target.stage(), target.preview_id()) {
        (Some(stage), _) => format!("Stage {stage}"),
        (_, Some(preview)) => format!("Preview of {}", preview.title()),
        (None, None) => "Production".to_owned(),
    }
}

pub fn may_end(suspension: &Suspension, access: &Access) -> bool {
    access.caller.is_admin() || !suspension.locked
}
