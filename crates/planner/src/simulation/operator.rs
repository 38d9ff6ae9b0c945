//! The operations that people ask for. Each goes through the real decision.

use fastrand::Rng;
use jiff::Timestamp;
use model::{names::FunctionName, values::Span};

use super::{
    controller::Controller,
    history::History,
    invariants::{Checked, Invariant},
};
use crate::{Hold, Manual, Operation, Record, operation::Request};

/// An operation, with its name in the tally and the function that it is for.
type Wish = (&'static str, Operation, Option<FunctionName>);

fn rollback(controller: &Controller, rng: &mut Rng) -> Wish {
    let function = pick(controller, rng, |record| !record.previous.is_empty());
    let earlier = function.as_ref().and_then(|name| rng.choice(&controller.records.functions[name].previous));
    let release = earlier.filter(|_| rng.bool()).map(|served| served.revision.id.to_string());
    let current_secrets = rng.bool();
    let name = if current_secrets { "rollback --current-secrets" } else { "rollback" };
    (name, Operation::Rollback { release, current_secrets, restored: Vec::new() }, function)
}

/// A function whose record `fits`, or now and then the whole target.
fn pick(controller: &Controller, rng: &mut Rng, fits: impl Fn(&Record) -> bool) -> Option<FunctionName> {
    let fitting: Vec<_> = controller.records.functions.iter().filter(|(_, record)| fits(record)).collect();
    rng.choice(fitting).filter(|_| rng.u8(..3) > 0).map(|(name, _)| name.clone())
}

/// Mostly one that has something to act on.
fn wish(controller: &Controller, rng: &mut Rng, now: Timestamp) -> Wish {
    let any = |fits: fn(&Record) -> bool| controller.records.functions.values().any(|record| fits(record));
    let holds = Hold::all(&controller.memory.states, controller.memory.blocked.as_ref());
    let is_suspended = controller.records.head.suspension.is_some() || any(|record| record.suspension.is_some());
    match rng.u8(..10) {
        0..=5 if any(Record::is_expired) => ("revive", Operation::Revive, pick(controller, rng, Record::is_expired)),
        0 | 1 if any(|record| record.canary.is_some()) => ("promote", Operation::Promote, None),
        2 | 3 if any(|record| record.canary.is_some()) => ("abort", Operation::Abort, None),
        0..=5 if !holds.is_empty() => {
            let ids = holds.into_values().map(|hold| hold.id).collect();
            ("approve", Operation::Approve { ids, hold: String::new() }, None)
        }
        0 | 1 if any(|record| record.failure().is_some()) => {
            ("retry", Operation::Retry, pick(controller, rng, |record| record.failure().is_some()))
        }
        2 | 7 | 8 if is_suspended => {
            ("resume", Operation::Resume, pick(controller, rng, |record| record.suspension.is_some()))
        }
        6 | 7 => {
            let until = rng.bool().then(|| Span::seconds(300).after(now));
            ("suspend", Operation::Suspend { until }, pick(controller, rng, |_| true))
        }
        _ => rollback(controller, rng),
    }
}

impl History<'_> {
    pub fn operate(&mut self, target: usize) -> Checked {
        let wish = wish(&self.controllers[target], &mut self.rng, self.cluster.now);
        let is_admin = self.rng.bool();
        if self.ask(target, &wish, is_admin) {
            *self.stage.tally.operations.entry(wish.0).or_default() += 1;
            if self.ask(target, &wish, is_admin) {
                return Invariant::Idempotent.broken(format!("a second {} has an effect of its own", wish.0));
            }
        }
        Ok(())
    }

    pub fn resume_everything(&mut self, target: usize) {
        let records = self.controllers[target].records.functions.iter();
        let suspended = records.filter(|(_, record)| record.suspension.is_some()).map(|(name, _)| Some(name.clone()));
        for function in Vec::from_iter(suspended.chain([None])) {
            self.ask(target, &("resume", Operation::Resume, function), true);
        }
    }

    /// Whether it changed anything.
    fn ask(&mut self, target: usize, (_, operation, function): &Wish, is_admin: bool) -> bool {
        let controller = &self.controllers[target];
        let production = self.production_of(target).unwrap_or(&controller.records);
        let request = Request {
            operation,
            function: function.as_ref(),
            manual: &Manual { by: "someone".to_owned(), reason: String::new(), at: self.cluster.now },
            is_admin,
            target: controller.target(),
            capabilities: &self.stage.capabilities,
            states: &controller.memory.states,
            blocked: controller.memory.blocked.as_ref(),
            production_suspension: &production.head.suspension,
        };
        let changes = request.decide(&controller.records).map(|decision| decision.changes).unwrap_or_default();
        if changes.is_empty() {
            return false;
        }
        self.controllers[target].records.apply(changes);
        self.emit(target, format!("{operation:?} for {function:?}, as an admin: {is_admin}"));
        true
    }
}
