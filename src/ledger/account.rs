//! What the ledger says of an event, and what that does to its files. Pure.

use serde_json::Value;

use super::{
    credit::Credit,
    file::{File, Note, Serving, function_path},
};
use model::text::one_line;
use planner::{CauseKind, Event, Happening, ObjectChange, Operation, Verb, render::Kind};

/// How many details of one event the ledger keeps. The database has them all.
const MAX_DETAILS: usize = 50;

/// An event, and who pushed its commit if a forge has said.
#[derive(Debug, Clone)]
pub struct Fact {
    pub event: Event,
    pub pusher: Option<String>,
}

impl Fact {
    /// What one reconcile did for one reason is one change, however many functions it touched.
    pub(super) fn shares_commit_with(&self, next: &Self) -> bool {
        let this = &self.event;
        let next = &next.event;
        let is_alike = match (&this.what, &next.what) {
            (Happening::Deployed { because: None, .. }, Happening::Deployed { because: None, .. }) => {
                this.origin.manual.is_none()
            }
            (Happening::Removed { .. }, Happening::Removed { .. }) => true,
            _ => false,
        };
        let [a, b] = [this, next].map(|it| (&it.tenant, it.target_id, it.at, &it.commit, &it.origin));
        is_alike && a == b
    }

    fn credit(&self) -> Credit {
        let Event { origin, what, .. } = &self.event;
        let manual = if let Happening::Steered { manual, .. } = what { Some(manual) } else { origin.manual.as_ref() };
        let is_pushed = origin.author.is_some() || matches!(what, Happening::ForcePushed { .. });
        Credit {
            author: origin.author.clone(),
            pusher: self.pusher.clone().filter(|_| is_pushed),
            signer: origin.signer.clone(),
            actor: manual.map(|manual| manual.by.clone()),
            reason: manual.map(|manual| manual.reason.clone()).filter(|reason| !reason.is_empty()),
        }
    }
}

/// One event as the ledger puts it.
pub(super) struct Account<'a> {
    pub event: &'a Event,
    /// The word for it, from the list in `docs/audit.md`.
    pub change: &'static str,
    pub credit: Credit,
    pub note: Note,
    pub path: String,
    effect: Effect<'a>,
}

enum Effect<'a> {
    Note,
    Serve(Box<Serving>),
    Stop,
    Terms(&'a Value),
    Delete,
}

impl<'a> Account<'a> {
    /// `None` for an event that changed nothing.
    pub fn of(fact: &'a Fact) -> Option<Self> {
        let event = &fact.event;
        let credit = fact.credit();
        let mut details = Vec::new();
        let (change, what, effect) = match &event.what {
            Happening::Deployed { version, replaced, checked, rollback, because, prefix, archive } => {
                details.extend(archive.iter().map(|it| match it.promoted_from {
                    Some(stage) => format!("runs the archive that ran in {stage}, sha256:{}", it.sha256),
                    None => format!("runs the archive sha256:{}", it.sha256),
                }));
                details.extend(replaced.iter().map(|replaced| format!("replaces {replaced}")));
                details.extend(because.iter().map(|cause| format!("automatic: {cause}")));
                details.extend((!checked).then(|| "applied while no Fission was running".to_owned()));
                let change = match event.target_id.preview_id() {
                    _ if *rollback => "rollback",
                    _ if credit.actor.is_some() => "revival",
                    None => "deploy",
                    Some(_) => "preview",
                };
                let serving =
                    Serving { archive: archive.clone(), ..Serving::new(event, version, prefix, credit.clone()) };
                (change, format!("{} serves", version.release.name), Effect::Serve(Box::new(serving)))
            }
            Happening::Failed { release, cause, .. } => {
                details.push(cause.to_string());
                let what = match cause.kind {
                    CauseKind::Check => "failed a check",
                    CauseKind::Calls => "failed its calls",
                    _ => "did not start",
                };
                ("failure", format!("{release} {what}"), Effect::Note)
            }
            Happening::Shifted { release, share } => {
                ("rollout", format!("{release} has {share} of the calls"), Effect::Note)
            }
            Happening::Removed { .. } => ("removal", "removed".to_owned(), Effect::Delete),
            Happening::Expired { rule } => {
                details.extend(rule.iter().map(ToString::to_string));
                ("expiry", "expired".to_owned(), Effect::Stop)
            }
            Happening::Repaired(change) => {
                details.extend(describe(change));
                ("drift", change.as_repair(), Effect::Note)
            }
            Happening::Guardrails { changes } => {
                details.extend(changes.iter().flat_map(describe));
                ("guardrails", "applied guardrails".to_owned(), Effect::Note)
            }
            Happening::Terms { terms } => ("plan", "plan applied".to_owned(), Effect::Terms(terms)),
            Happening::ForcePushed { replaced } => {
                details.push(format!("{replaced} is no longer on the branch"));
                ("force-push", "its branch was rewritten".to_owned(), Effect::Note)
            }
            Happening::Restored => ("restore", "records restored from a backup".to_owned(), Effect::Note),
            Happening::Steered { step, .. } => {
                let (change, effect) = match step {
                    Operation::Rollback { .. } => ("pin", Effect::Note),
                    Operation::Suspend { .. } => ("suspend", Effect::Note),
                    Operation::Resume => ("resume", Effect::Note),
                    Operation::Approve { .. } => ("approval", Effect::Note),
                    Operation::Retry => ("retry", Effect::Note),
                    Operation::Promote => ("promote", Effect::Note),
                    Operation::Abort => ("abort", Effect::Note),
                    Operation::Revive => ("revive", Effect::Note),
                    Operation::Offboard => ("offboarding", Effect::Delete),
                };
                (change, step.to_string(), effect)
            }
            Happening::Concluded(_)
            | Happening::Degraded { .. }
            | Happening::Recovered { .. }
            | Happening::DevBegan { .. }
            | Happening::DevEnded { .. }
            | Happening::Invoked { .. } => return None,
        };
        if event.origin.late.is_some() {
            details.push("found late, by comparing the ledger with the records".to_owned());
        }
        let tenant = &event.tenant;
        let path = match (&event.function, &event.what, &effect) {
            (Some(function), ..) => function_path(tenant, event.target_id, function),
            (None, _, Effect::Delete) => tenant.to_string(),
            (None, Happening::Steered { .. } | Happening::ForcePushed { .. } | Happening::Restored, _) => {
                format!("{tenant}/tenant.yaml")
            }
            (None, ..) => format!("{tenant}/guardrails.yaml"),
        };
        let details = details.iter().take(MAX_DETAILS).map(|detail| one_line(detail, 1000)).collect();
        Some(Self {
            event,
            change,
            credit,
            note: Note { at: event.at, what: one_line(&what, 400), details },
            path,
            effect,
        })
    }

    /// Whether this changes `file`. A new or restored database repeats each tenant's plan, and a repeat is skipped.
    pub fn changes(&self, file: &File) -> bool {
        let Effect::Terms(terms) = self.effect else { return true };
        *terms != file.terms && file.terms_since <= Some(self.event.at)
    }

    /// What is at [`Self::path`] afterwards.
    pub fn apply(&self, mut file: File) -> Option<File> {
        match &self.effect {
            Effect::Note => {}
            Effect::Serve(serving) => file.serving = Some(Serving::clone(serving)),
            Effect::Stop => file.serving = None,
            Effect::Terms(terms) => {
                file.terms = Value::clone(terms);
                file.terms_since = Some(self.event.at);
            }
            Effect::Delete => return None,
        }
        Some(File { last: self.note.clone(), ..file })
    }
}

/// Values are given only for kinds in which no one could have put a password.
fn describe(change: &ObjectChange) -> Vec<String> {
    let ObjectChange { object, verb, fields, .. } = change;
    let shows_values = matches!(
        object.kind,
        Kind::Namespace
            | Kind::ResourceQuota
            | Kind::LimitRange
            | Kind::NetworkPolicy
            | Kind::Role
            | Kind::RoleBinding
            | Kind::HTTPTrigger
            | Kind::TimeTrigger
    );
    let fields = fields.iter().map(|field| {
        let [from, to] = [&field.from, &field.to].map(|value| value.as_deref().unwrap_or("(none)"));
        let values = if shows_values { format!(" from {from} to {to}") } else { String::new() };
        format!("set {} of {object}{values}", field.path)
    });
    match verb {
        Verb::Create => vec![format!("created {object}")],
        Verb::Update => fields.collect(),
        Verb::Delete => vec![format!("deleted {object}")],
    }
}
