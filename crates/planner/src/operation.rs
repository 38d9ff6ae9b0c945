//! What a manual step changes in a target's records. The next pass does the rest.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Cause, CauseKind, Changes, Manual, ManualStep, Pin, Record, Records, Served, Status, Suspension};
use model::{digest::Digest, names::FunctionName};

#[derive(Debug, Clone)]
pub enum Operation {
    /// To a release, the start of a commit's id, or a version's id. The default is the one before.
    Rollback {
        to: Option<String>,
    },
    Suspend {
        until: Option<Timestamp>,
    },
    Resume,
    Approve,
    Retry,
    Revive,
}

/// An order, with who gave it and how the target stood.
pub struct Steering<'a> {
    pub order: &'a Operation,
    /// `None` for the whole target.
    pub function: Option<&'a FunctionName>,
    pub manual: &'a Manual,
    pub is_admin: bool,
    pub states: &'a [(FunctionName, Status)],
    pub blocked: Option<&'a (Cause, Option<Digest>)>,
}

#[derive(Debug, Default)]
pub struct Steered {
    pub changes: Changes,
    /// For the history.
    pub steps: Vec<(Option<FunctionName>, ManualStep)>,
}

#[derive(Debug, PartialEq)]
pub enum Declined {
    /// It does not apply as things stand.
    Moot {
        why: String,
        hint: String,
    },
    AdminsOnly(String),
}

fn moot(why: impl Into<String>, hint: impl Into<String>) -> Declined {
    Declined::Moot { why: why.into(), hint: hint.into() }
}

/// Removing its own functions is a tenant's business. Adopting a namespace and resuming a rollout are not.
pub fn may_approve(hold: &Cause, is_admin: bool) -> bool {
    is_admin || hold.kind == CauseKind::Deletion
}

impl Steered {
    fn edit(&mut self, name: &FunctionName, record: Record, step: ManualStep) {
        self.changes.functions.insert(name.clone(), (record != Record::default()).then(|| Arc::new(record)));
        self.steps.push((Some(name.clone()), step));
    }
}

impl Steering<'_> {
    pub fn decide(&self, records: &Records) -> Result<Steered, Declined> {
        match self.order {
            Operation::Rollback { to } => self.roll_back(records, to.as_deref()),
            Operation::Suspend { until } => {
                let suspension = Suspension { until: *until, locked: self.is_admin, manual: self.manual.clone() };
                self.set_suspension(records, Some(suspension), ManualStep::Suspend { until: *until })
            }
            Operation::Resume => self.set_suspension(records, None, ManualStep::Resume),
            Operation::Approve => self.approve(records),
            Operation::Retry => self.retry(records),
            Operation::Revive => self.revive(records),
        }
    }

    fn concerns(&self, name: &FunctionName) -> bool {
        self.function.is_none_or(|function| function == name)
    }

    fn in_force<'s>(&self, suspension: &'s Option<Suspension>) -> Option<&'s Suspension> {
        suspension.as_ref().filter(|suspension| suspension.holds_at(self.manual.at))
    }

    fn respect(&self, suspension: &Option<Suspension>) -> Result<(), Declined> {
        match self.in_force(suspension) {
            Some(Suspension { locked: true, manual, .. }) if !self.is_admin => {
                Err(Declined::AdminsOnly(format!("an admin has suspended it: {}", manual.reason)))
            }
            _ => Ok(()),
        }
    }

    fn roll_back(&self, records: &Records, to: Option<&str>) -> Result<Steered, Declined> {
        self.respect(&records.head.suspension)?;
        if self.function.is_none() && to.is_some() {
            return Err(moot("a release belongs to one function", "name it, as in TENANT/FUNCTION"));
        }
        let all = records.functions.iter().filter(|(name, _)| self.concerns(name));
        let serving: Vec<_> = all.filter_map(|(name, record)| Some((name, record, record.serving.as_ref()?))).collect();
        let latest = serving.iter().map(|(_, _, served)| served).max_by_key(|served| served.since);
        let latest = latest.ok_or_else(|| moot("nothing serves, so there is nothing to roll back", "push a commit"))?;

        let mut steered = Steered::default();
        for (name, record, _) in serving.iter().filter(|(_, _, served)| served.commit == latest.commit) {
            self.respect(&record.suspension)?;
            let Some(earlier) = earlier_version(name, record, to)? else { continue };
            let wanted = self
                .states
                .iter()
                .find(|(other, _)| other == *name)
                .and_then(|(_, status)| Some(status.declared.as_ref()?.definition.as_ref()?.version.id));
            // Going back to what git asks for is the end of a rollback, and not another one.
            let is_suspended = self.in_force(&record.suspension).or(self.in_force(&records.head.suspension)).is_some();
            let pin = (wanted != Some(earlier.version.id) || is_suspended)
                .then(|| Box::new(Pin { version: earlier.version.id, manual: self.manual.clone() }));
            let step = ManualStep::Rollback { release: earlier.version.release.name.clone() };
            steered.edit(name, Record { pin, failure: None, ..Record::clone(record) }, step);
        }
        unless_empty(steered, "there is no earlier release to go back to", "revert the commit in git")
    }

    fn set_suspension(
        &self,
        records: &Records,
        new: Option<Suspension>,
        step: ManualStep,
    ) -> Result<Steered, Declined> {
        let record =
            self.function.map(|name| records.functions.get(name).map(|it| Record::clone(it)).unwrap_or_default());
        let before = record.as_ref().map_or(&records.head.suspension, |record| &record.suspension);
        self.respect(before)?;
        if new.is_none() && self.in_force(before).is_none() {
            let other = records.functions.iter().find(|(_, record)| self.in_force(&record.suspension).is_some());
            let hint = match (self.in_force(&records.head.suspension), other) {
                (Some(_), _) => "the whole tenant is; resume that".to_owned(),
                (_, Some((name, _))) => format!("the function `{name}` is; resume that"),
                _ => "a rollback ends with the next commit that changes the function".to_owned(),
            };
            return Err(moot("it is not suspended itself", hint));
        }
        let mut steered = Steered::default();
        match self.function.zip(record) {
            Some((name, record)) => steered.edit(name, Record { suspension: new, ..record }, step),
            None => {
                steered.changes.head.insert(records.head.clone()).suspension = new;
                steered.steps.push((None, step));
            }
        }
        Ok(steered)
    }

    fn approve(&self, records: &Records) -> Result<Steered, Declined> {
        let states = self.states.iter().filter(|(name, _)| self.concerns(name));
        let of_functions = states.filter_map(|(_, status)| status.cause.as_deref().zip(status.approval));
        let of_target = self.blocked.and_then(|(cause, subject)| Some((cause, (*subject)?)));
        let (allowed, forbidden): (Vec<_>, Vec<_>) =
            of_target.into_iter().chain(of_functions).partition(|(cause, _)| may_approve(cause, self.is_admin));
        if let Some((cause, _)) = forbidden.first().filter(|_| allowed.is_empty()) {
            return Err(Declined::AdminsOnly(format!("only an admin can approve this: {cause}")));
        }
        let (mut steered, mut head) = (Steered::default(), records.head.clone());
        for (cause, _) in allowed.into_iter().filter(|(_, subject)| head.approvals.insert(*subject)) {
            steered.steps.push((None, ManualStep::Approve { hold: cause.message.clone() }));
        }
        steered.changes.head = Some(head);
        unless_empty(steered, "nothing waits for an approval", "`status` says what is wrong, and the way out")
    }

    fn retry(&self, records: &Records) -> Result<Steered, Declined> {
        let mut steered = Steered::default();
        for (name, record) in records.functions.iter().filter(|(name, _)| self.concerns(name)) {
            // The count of attempts stays, so that a second failure is a new event with its own log.
            if let Some(mut failure) = record.failure.clone() {
                failure.retry_at = Some(self.manual.at);
                steered.edit(name, Record { failure: Some(failure), ..Record::clone(record) }, ManualStep::Retry);
            }
        }
        unless_empty(steered, "no build or start has failed", "a function that is invalid needs a new commit")
    }

    fn revive(&self, records: &Records) -> Result<Steered, Declined> {
        let is_past_its_day = |name: &FunctionName| {
            let declared = self.states.iter().find(|(other, _)| other == name).and_then(|(_, it)| it.declared.as_ref());
            declared.and_then(|it| it.definition.as_ref()?.expires).is_some_and(|day| day.start() <= self.manual.at)
        };
        let expired = records.functions.iter().filter(|(name, it)| self.concerns(name) && it.tombstone.is_some());
        let (dated, revivable): (Vec<_>, Vec<_>) = expired.partition(|(name, _)| is_past_its_day(name));
        let mut steered = Steered::default();
        for (name, record) in revivable {
            let revived =
                Record { tombstone: None, revived: Some(self.manual.clone().into()), ..Record::clone(record) };
            steered.edit(name, revived, ManualStep::Revive);
        }
        match dated.first() {
            Some((name, _)) => unless_empty(
                steered,
                &format!("`{name}` is past its day"),
                "push a commit that moves or removes `expires`",
            ),
            None => unless_empty(steered, "it has not expired", "a call or a change starts its idle clock again"),
        }
    }
}

fn unless_empty(steered: Steered, why: &str, hint: &str) -> Result<Steered, Declined> {
    if steered.steps.is_empty() { Err(moot(why, hint)) } else { Ok(steered) }
}

/// `None` if nothing served before.
fn earlier_version<'a>(
    name: &FunctionName,
    record: &'a Record,
    to: Option<&str>,
) -> Result<Option<&'a Served>, Declined> {
    let choices = || {
        let each = record.previous.iter().map(|it| format!("{} ({})", it.version.release.name, it.commit.short()));
        match each.collect::<Vec<_>>() {
            choices if choices.is_empty() => "none is kept; revert the commit in git".to_owned(),
            choices => format!("choose with --to: {}", choices.join(", ")),
        }
    };
    let Some(to) = to else {
        // The one before is now the one that was rolled back from, which a second `rollback` does not mean.
        return match record.pin {
            Some(_) => Err(moot(format!("`{name}` is rolled back already"), choices())),
            None => Ok(record.previous.first()),
        };
    };
    let is_meant = |served: &&Served| {
        served.version.release.name.as_str() == to
            || served.version.id.to_string() == to
            || (to.len() >= served.commit.short().len() && served.commit.as_str().starts_with(to))
    };
    let found = record.previous.iter().find(is_meant);
    found.map(Some).ok_or_else(|| moot(format!("that is not an earlier release of `{name}`"), choices()))
}
