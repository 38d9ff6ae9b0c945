//! A failure as people need it: the cause first, then the line at fault, then the log.

use askama::{Template, filters::HtmlSafe};

use super::parts::Links;
use crate::{
    git,
    server::{Refusal, auth::Access},
};
use model::{
    limits,
    names::{CommitId, FunctionName, RepoPath, TargetId},
    source::{Blobs, Entry},
    text::printable,
    yaml::Diagnostic,
};
use planner::{Cause, CauseKind, Trouble};

/// How many failures get their source lines and log, which cost a read of the mirror and the database.
const IN_FULL: usize = 5;
const LINES_AROUND: usize = 3;
const LINE_LENGTH: usize = 300;

#[derive(Template)]
#[template(path = "explanation.html")]
pub struct Explanation {
    links: Links,
    /// The functions that have this cause.
    functions: Vec<FunctionName>,
    cause: Cause,
    /// The source lines around the fault, with their numbers.
    source: Vec<(usize, String)>,
    log: String,
}

impl HtmlSafe for Explanation {}

impl Explanation {
    /// Nothing is wrong; something waits for a person.
    fn is_hold(&self) -> bool {
        matches!(self.cause.kind, CauseKind::Deletion | CauseKind::Suspended | CauseKind::Rollout)
    }
}

pub async fn explain(
    access: &Access,
    target_id: TargetId,
    commit: Option<&CommitId>,
    troubles: &[Trouble],
    problems: &[Diagnostic],
) -> Result<Vec<Explanation>, Refusal> {
    let links = Links::new(access, target_id);
    let mut all = Vec::<Explanation>::new();
    for Trouble { function, cause } in troubles {
        match all.iter_mut().find(|it| it.cause == *cause) {
            Some(same) => same.functions.extend(function.clone()),
            None => {
                let functions = function.iter().cloned().collect();
                let cause = cause.clone();
                all.push(Explanation {
                    links: links.clone(),
                    functions,
                    cause,
                    source: Vec::new(),
                    log: String::new(),
                });
            }
        }
    }
    for it in all.iter_mut().take(IN_FULL) {
        if let Some(function) = it.functions.first() {
            it.log = access.failure_log(target_id, function, &it.cause, commit).await?;
        }
        if let Some(commit) = commit {
            it.source = source(access, commit, &it.cause, problems).await.unwrap_or_default();
        }
    }
    if all.iter().all(|it| it.source.is_empty() && it.log.is_empty()) {
        return Ok(all);
    }
    // The cause is still shown when the secrets, which redaction needs, cannot be read.
    let redactor = access.redactor(target_id).await.ok();
    for it in &mut all {
        let Some(redactor) = &redactor else {
            (it.source, it.log) = Default::default();
            continue;
        };
        (it.cause.message, it.log) = (redactor.redact(&it.cause.message), redactor.redact(&it.log));
        for (_, line) in &mut it.source {
            *line = printable(&redactor.redact(line)).chars().take(LINE_LENGTH).collect();
        }
    }
    Ok(all)
}

/// The lines around the one that `cause` names.
async fn source(
    access: &Access,
    commit: &CommitId,
    cause: &Cause,
    problems: &[Diagnostic],
) -> Option<Vec<(usize, String)>> {
    let file = cause.file.as_ref()?;
    let line = cause.line?;
    let path: RepoPath = file.parse().ok()?;
    let tenant = access.listed().ok()?;
    // A file there may be a secret that someone forgot to encrypt, and a diagnostic without a quote hides its line on purpose.
    let is_unquoted = problems.iter().any(|it| it.file == *file && it.position.is_some() && it.source_line.is_none());
    if is_unquoted || path.is_within(&tenant.path.child("secrets")) {
        return None;
    }
    let state = access.services().tenants.get(&access.tenant)?;
    let commit = commit.clone();
    let bytes = tokio::task::spawn_blocking(move || read(&state.mirror, &commit, &path)).await.ok()??;
    let text = String::from_utf8_lossy(&bytes);
    let lines = (1_usize..).zip(text.lines()).filter(|(number, _)| number.abs_diff(line) <= LINES_AROUND);
    Some(lines.map(|(number, text)| (number, text.to_owned())).collect())
}

/// `None` if it is large, or the mirror no longer has the commit.
fn read(mirror: &git::Mirror, commit: &CommitId, path: &RepoPath) -> Option<Vec<u8>> {
    let objects = mirror.open().ok()?;
    let (_, tree) = objects.commit(commit).ok()?;
    let Entry::File { id, .. } = objects.root(tree).ok()?.find(path)? else { return None };
    (objects.size(id).ok()? <= limits::MANIFEST_BYTES).then(|| objects.read(id).ok())?
}
