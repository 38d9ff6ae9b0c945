//! Decides `promote` and `abort`, which finish or end gradual rollouts.

use model::{names::FunctionName, values::Percent};

use super::{Decision, Declined, Request, decide::inapplicable};
use crate::{Canary, Candidate, Cause, CauseKind, Record, Records};

impl Request<'_> {
    pub(super) fn promote(&self, records: &Records) -> Result<Decision, Declined> {
        self.edit_rollouts(records, |record, canary| {
            if canary.share < Percent::ALL {
                record.canary = Some(Box::new(Canary { share: Percent::ALL, since: self.manual.at, ..canary.clone() }));
            }
        })
    }

    pub(super) fn abort(&self, records: &Records) -> Result<Decision, Declined> {
        let concerned = records.functions.iter().filter(|(name, _)| self.concerns(name));
        let mut failures = concerned.filter_map(|(_, record)| record.failure());
        let is_aborted = failures.any(|failed| failed.cause.kind == CauseKind::Aborted);
        let message = format!("its rollout was aborted by {}: {}", self.manual.by, self.manual.reason);
        let cause = Cause::new(CauseKind::Aborted, message, "push a fix, or `retry` to roll it out again");
        let decision = self.edit_rollouts(records, |record, canary| {
            record.candidate = Some(Candidate::failed(&canary.revision, cause.clone()).into());
        });
        decision.or_else(|declined| if is_aborted { Ok(Decision::default()) } else { Err(declined) })
    }

    fn edit_rollouts(&self, records: &Records, edit: impl Fn(&mut Record, &Canary)) -> Result<Decision, Declined> {
        let concerned = records.functions.iter().filter(|(name, _)| self.concerns(name));
        let rollouts: Vec<(&FunctionName, _, _)> =
            concerned.filter_map(|(name, record)| Some((name, record, record.rolling_out()?))).collect();
        if rollouts.is_empty() {
            return Err(inapplicable("nothing is rolling out", "`status` shows what serves, and `rollback` undoes it"));
        }
        let mut decision = Decision::default();
        for (name, before, canary) in rollouts {
            let mut record = Record::clone(before);
            edit(&mut record, canary);
            if record != **before {
                decision.edit(name, record, self.operation.clone());
            }
        }
        Ok(decision)
    }
}
