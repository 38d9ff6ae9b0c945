//! What a commit changed, and how that went.

use serde::{Deserialize, Serialize};

use super::{Cause, CauseKind, Commit, Served, Status, Verb};
use model::{
    names::{CommitId, FunctionName, ObjectName},
    release::{Revision, Settings, Workload},
    yaml::Diagnostic,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub commit: Commit,
    /// "2 live, 1 failed".
    pub tally: String,
    /// How long it took, from when the commit was first seen.
    pub seconds: f64,
    pub changes: Vec<FunctionChange>,
    /// Empty if it succeeded.
    pub troubles: Vec<Trouble>,
    /// The errors and warnings in its files.
    pub problems: Vec<Diagnostic>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    /// `None` for what concerns the whole commit.
    pub function: Option<FunctionName>,
    pub cause: Cause,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FunctionChange {
    pub function: FunctionName,
    pub verb: Verb,
    pub from: Option<ObjectName>,
    pub to: Option<ObjectName>,
    /// What an update changes.
    pub aspects: Vec<Aspect>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Aspect {
    Code,
    /// The image and its variables.
    Runtime,
    Settings,
    /// Secrets and configs.
    Data,
    Triggers,
}

impl Verdict {
    pub fn is_success(&self) -> bool {
        self.troubles.is_empty()
    }

    /// Whether this is worth storing after `earlier`. A success stands, unless real calls have proved it wrong.
    pub fn replaces(&self, earlier: &Self) -> bool {
        match earlier.is_success() {
            true => self.troubles.iter().any(|trouble| trouble.cause.kind == CauseKind::Calls),
            false => earlier.troubles != self.troubles,
        }
    }
}

impl FunctionChange {
    /// What `commit` asks of a function that it declares, whether that is done yet or not.
    pub fn of(function: &FunctionName, status: &Status, commit: &CommitId) -> Option<Self> {
        let wanted = &status.declared.as_ref()?.definition.as_ref()?.revision;
        let record = status.record.as_deref();
        let is_wanted = |served: &&Served| served.revision.id == wanted.id;
        // Then an earlier commit asked for it, whether it serves or a rollback or expiry holds it off.
        let is_old_news = record.is_some_and(|record| {
            let is_held_off = record.pin().is_some() || record.is_expired();
            let served = record.history().take(if is_held_off { usize::MAX } else { 1 }).find(is_wanted);
            served.map_or(is_held_off, |served| served.commit != *commit)
        });
        if is_old_news {
            return None;
        }
        let before = record.and_then(|record| record.history().find(|served| !is_wanted(served)));
        Some(Self {
            function: function.clone(),
            verb: if before.is_some() { Verb::Update } else { Verb::Create },
            from: before.map(|served| served.revision.release.name.clone()),
            to: Some(wanted.release.name.clone()),
            aspects: before.map(|served| aspects(&served.revision, wanted)).unwrap_or_default(),
        })
    }

    pub fn removal(function: FunctionName, from: Option<ObjectName>) -> Self {
        Self { function, verb: Verb::Delete, from, to: None, aspects: Vec::new() }
    }
}

fn aspects(from: &Revision, to: &Revision) -> Vec<Aspect> {
    let differs = |same: &dyn Fn(&Settings, &Settings) -> bool| !same(&from.release.spec, &to.release.spec);
    let code = |version: &Revision| match &version.release.spec.workload {
        Workload::Code { package, entrypoint, .. } => Some((package.name.clone(), entrypoint.clone())),
        Workload::Container { .. } => None,
    };
    let resources = |version: &Revision| version.environment().map(|it| it.spec.resources);
    let limits = |it: &Settings| (it.scale, it.resources, it.requests_per_pod, it.timeout_seconds);
    [
        (Aspect::Code, code(from) != code(to)),
        (Aspect::Runtime, (&from.pod().image, &from.pod().env) != (&to.pod().image, &to.pod().env)),
        (Aspect::Settings, differs(&|a, b| limits(a) == limits(b)) || resources(from) != resources(to)),
        (Aspect::Data, !from.data().eq(to.data())),
        (Aspect::Triggers, from.triggers != to.triggers),
    ]
    .into_iter()
    .filter_map(|(aspect, is_changed)| is_changed.then_some(aspect))
    .collect()
}
