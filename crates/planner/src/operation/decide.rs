//! Decides what an operation changes in a target's records. Asking for what is already so changes nothing.

use jiff::Timestamp;
use model::{digest::Digest, names::FunctionName, platform::TargetSpec, text::one_line};

use super::Operation;
use crate::{
    Cause, Changes, Hold, Manual, Phase, Record, Records, Status, Suspension, Traffic, Watch,
    capabilities::Capabilities,
};

/// How much of a hold's summary the history keeps.
const SUMMARY_CHARS: usize = 2000;

/// An operation, with who asks for it and how the target stands.
pub struct Request<'a> {
    pub operation: &'a Operation,
    /// `None` for the whole target.
    pub function: Option<&'a FunctionName>,
    pub manual: &'a Manual,
    pub is_admin: bool,
    pub target: &'a TargetSpec,
    pub capabilities: &'a Capabilities,
    pub states: &'a [(FunctionName, Status)],
    pub blocked: Option<&'a (Cause, Option<Digest>)>,
    /// The suspension of the tenant's production, which covers every target if an admin made it.
    pub production_suspension: &'a Option<Suspension>,
}

#[derive(Debug, Default)]
pub struct Decision {
    pub changes: Changes,
    /// What was done, and to which function, for the history. Empty if it was already so.
    pub done: Vec<(Option<FunctionName>, Operation)>,
}

#[derive(Debug, PartialEq)]
pub enum Declined {
    /// It cannot be done as things stand.
    Inapplicable {
        why: String,
        hint: String,
    },
    AdminsOnly(String),
}

pub(super) fn inapplicable(why: impl Into<String>, hint: impl Into<String>) -> Declined {
    Declined::Inapplicable { why: why.into(), hint: hint.into() }
}

impl Decision {
    pub(super) fn edit(&mut self, name: &FunctionName, record: Record, done: Operation) {
        self.changes.set(name.clone(), record);
        self.done.push((Some(name.clone()), done));
    }
}

impl Request<'_> {
    pub fn decide(&self, records: &Records) -> Result<Decision, Declined> {
        match self.operation {
            Operation::Rollback { release, current_secrets, .. } => {
                self.roll_back(records, release.as_deref(), *current_secrets)
            }
            Operation::Suspend { until } => self.suspend(records, *until),
            Operation::Resume => self.resume(records),
            Operation::Approve { ids, .. } => self.approve(records, ids),
            Operation::Retry => self.retry(records),
            Operation::Promote => self.promote(records),
            Operation::Abort => self.abort(records),
            Operation::Revive => self.revive(records),
            Operation::Offboard => Err(inapplicable("offboarding is not a change to the records", "use `offboard`")),
        }
    }

    pub(super) fn concerns(&self, name: &FunctionName) -> bool {
        self.function.is_none_or(|function| function == name)
    }

    pub(super) fn status(&self, name: &FunctionName) -> Option<&Status> {
        self.states.binary_search_by(|(other, _)| other.cmp(name)).ok().map(|index| &self.states[index].1)
    }

    /// Whether this is `earlier` again, as after a double click.
    pub(super) fn repeats(&self, earlier: &Manual) -> bool {
        const WINDOW: jiff::SignedDuration = jiff::SignedDuration::from_secs(60);
        let Manual { by, reason, at } = self.manual;
        (by, reason) == (&earlier.by, &earlier.reason) && at.duration_since(earlier.at) < WINDOW
    }

    fn in_force<'s>(&self, suspension: &'s Option<Suspension>) -> Option<&'s Suspension> {
        suspension.as_ref().filter(|suspension| suspension.holds_at(self.manual.at))
    }

    /// Declines a tenant's request under an admin's suspension.
    pub(super) fn respect(&self, suspension: &Option<Suspension>) -> Result<(), Declined> {
        match self.in_force(suspension) {
            Some(Suspension { locked: true, manual, .. }) if !self.is_admin => {
                Err(Declined::AdminsOnly(format!("an admin has suspended it: {}", manual.reason)))
            }
            _ => Ok(()),
        }
    }

    /// The suspension of exactly what the request names.
    fn own_suspension<'r>(&self, records: &'r Records) -> &'r Option<Suspension> {
        match self.function {
            Some(name) => records.functions.get(name).map_or(&None, |record| &record.suspension),
            None => &records.head.suspension,
        }
    }

    fn suspend(&self, records: &Records, until: Option<Timestamp>) -> Result<Decision, Declined> {
        let before = self.own_suspension(records);
        self.respect(before)?;
        // `--until 2h` gives another time at each click, so lengths are compared too.
        let length = |until: Option<Timestamp>, from| until.map(|until| until.duration_since(from));
        let is_same =
            |it: &Suspension| it.until == until || length(it.until, it.manual.at) == length(until, self.manual.at);
        if self.in_force(before).is_some_and(|it| self.repeats(&it.manual) && is_same(it)) {
            return Ok(Decision::default());
        }
        Ok(self.set_suspension(records, Some(Suspension { until, locked: self.is_admin, manual: self.manual.clone() })))
    }

    fn resume(&self, records: &Records) -> Result<Decision, Declined> {
        let before = self.own_suspension(records);
        self.respect(before)?;
        if self.in_force(before).is_some() {
            return Ok(self.set_suspension(records, None));
        }
        let inherited = self.in_force(self.production_suspension).filter(|suspension| suspension.locked);
        let mut functions = records.functions.iter().filter(|(name, _)| self.concerns(name));
        let hint = if self.in_force(&records.head.suspension).or(inherited).is_some() {
            "the whole tenant is; resume that".to_owned()
        } else if let Some((name, _)) = functions.clone().find(|(_, it)| self.in_force(&it.suspension).is_some()) {
            format!("the function `{name}` is; resume that")
        } else if self.function.is_some() && functions.any(|(_, record)| record.pin().is_some()) {
            "it is rolled back; `rollback --to git` ends that".to_owned()
        } else {
            return Ok(Decision::default());
        };
        Err(inapplicable("it is not suspended itself", hint))
    }

    fn set_suspension(&self, records: &Records, suspension: Option<Suspension>) -> Decision {
        let mut decision = Decision::default();
        if let Some(name) = self.function {
            let record = records.functions.get(name).map(|record| Record::clone(record)).unwrap_or_default();
            decision.edit(name, Record { suspension, ..record }, self.operation.clone());
        } else {
            decision.changes.head.insert(records.head.clone()).suspension = suspension;
            decision.done.push((None, self.operation.clone()));
        }
        decision
    }

    /// Approves the holds with exactly these `ids`, so that it never lets through more than its sender has seen.
    fn approve(&self, records: &Records, ids: &[String]) -> Result<Decision, Declined> {
        let holds = Hold::all(self.states, self.blocked);
        let choices =
            || match holds.values().map(|hold| format!("{} ({})", hold.id, hold.cause.message)).collect::<Vec<_>>() {
                choices if choices.is_empty() => "nothing waits for an approval now".to_owned(),
                choices => format!("`status` says what each would do; name one with --hold: {}", choices.join(", ")),
            };
        if ids.is_empty() {
            return Err(inapplicable("an approval must name its hold", choices()));
        }
        let mut decision = Decision::default();
        let mut head = records.head.clone();
        for id in ids {
            if head.approvals.iter().any(|digest| Hold::id_of(*digest) == *id) {
                continue;
            }
            let Some((digest, hold)) = holds.iter().find(|(_, hold)| hold.id == *id) else {
                let why = format!("there is no hold `{}`; it has ended, or a commit has changed it", one_line(id, 40));
                return Err(inapplicable(why, choices()));
            };
            if hold.is_for_admins() && !self.is_admin {
                return Err(Declined::AdminsOnly(format!("only an admin can approve this: {}", hold.cause)));
            }
            head.approvals.insert(*digest);
            let hold = one_line(&hold.summary(), SUMMARY_CHARS);
            decision.done.push((None, Operation::Approve { ids: vec![id.clone()], hold }));
        }
        decision.changes.head = (head != records.head).then_some(head);
        Ok(decision)
    }

    fn retry(&self, records: &Records) -> Result<Decision, Declined> {
        let failed =
            records.functions.iter().filter(|(name, record)| self.concerns(name) && record.failure().is_some());
        let failed: Vec<_> = failed.collect();
        if failed.is_empty() {
            return Err(inapplicable("no release has failed", "a function that is invalid needs a new commit"));
        }
        let mut decision = Decision::default();
        for (name, before) in failed {
            let mut record = Record::clone(before);
            for candidate in record.candidate.iter_mut().chain(&mut record.enforcement) {
                if !matches!(candidate.phase, Phase::RetryAt(at) if at <= self.manual.at) {
                    candidate.phase = Phase::RetryAt(self.manual.at);
                }
            }
            // A release that has failed its watch and still serves is left to serve.
            if record.candidate.as_ref().zip(record.serving()).is_some_and(|(it, served)| it.id == served.revision.id)
                && matches!(record.watch, Watch::Failed { .. })
            {
                (record.watch, record.candidate) = (Watch::None, None);
            }
            if record != **before {
                decision.edit(name, record, Operation::Retry);
            }
        }
        Ok(decision)
    }

    fn revive(&self, records: &Records) -> Result<Decision, Declined> {
        let is_past_its_day = |name: &FunctionName| {
            let definition = self.status(name).and_then(|status| status.declared.as_ref()?.definition.as_ref());
            definition.and_then(|it| it.expires).is_some_and(|day| day.start() <= self.manual.at)
        };
        let concerned = records.functions.iter().filter(|(name, _)| self.concerns(name));
        let expired = concerned.clone().filter(|(_, record)| record.is_expired());
        let (dated, revivable): (Vec<_>, Vec<_>) = expired.partition(|(name, _)| is_past_its_day(name));
        let mut decision = Decision::default();
        for (name, record) in revivable {
            let mut record = Record { traffic: Traffic::None, ..Record::clone(record) };
            if let Some(change) = &mut record.change {
                change.revived = Some(Box::new(self.manual.clone()));
            }
            decision.edit(name, record, Operation::Revive);
        }
        let mut revivals = concerned.filter_map(|(_, record)| record.change.as_ref()?.revived.as_deref());
        match dated.first() {
            _ if !decision.done.is_empty() || revivals.any(|earlier| self.repeats(earlier)) => Ok(decision),
            Some((name, _)) => {
                Err(inapplicable(format!("`{name}` is past its day"), "push a commit that moves or removes `expires`"))
            }
            None => Err(inapplicable("it has not expired", "a call or a change starts its idle clock again")),
        }
    }
}
