//! Decides a rollback. It is accepted only if the planner would then carry it out.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use model::{
    names::{CommitId, DataName, FunctionName, ObjectId},
    platform::TargetSpec,
    release::{DataKind, Revision},
};

use super::{Decision, Declined, Operation, Request, decide::inapplicable};
use crate::{
    CauseKind, Follows, Pin, Record, Records, Served,
    intent::{Intent, Reason, Resolved, Run},
    policy,
};

impl Request<'_> {
    pub(super) fn roll_back(
        &self,
        records: &Records,
        to: Option<&str>,
        current_secrets: bool,
    ) -> Result<Decision, Declined> {
        self.respect(&records.head.suspension)?;
        self.respect(self.production_suspension)?;
        if to == Some(Operation::GIT) {
            return self.follow_git(records);
        }
        if self.function.is_none() && to.is_some() {
            return Err(inapplicable("a release belongs to one function", "name it, as in TENANT/FUNCTION"));
        }
        // A quota or a domain stops no deploy, and the release before may be the one that fits.
        let stops_deploys = |kind| !matches!(kind, CauseKind::Quota | CauseKind::Domain);
        if let Some((cause, _)) = self.blocked.filter(|(cause, _)| stops_deploys(cause.kind)) {
            return Err(inapplicable(format!("nothing can be deployed: {cause}"), &cause.hint));
        }
        let concerned = || records.functions.iter().filter(|(name, _)| self.concerns(name));
        if to.is_none() && concerned().filter_map(|(_, record)| record.pin()).any(|pin| self.repeats(&pin.manual)) {
            return Ok(Decision::default());
        }
        let serving: Vec<_> =
            concerned().filter_map(|(name, record)| Some((name, record, last_move(record)?))).collect();
        let Some((_, latest)) = serving.iter().map(|(_, _, moved)| *moved).max_by_key(|(since, _)| *since) else {
            return Err(inapplicable("nothing serves, so there is nothing to roll back", "push a commit"));
        };

        let mut decision = Decision::default();
        let mut has_found_one = false;
        // For a whole target, these are the functions that the last deploy changed.
        let changed = serving.iter().filter(|(_, _, (_, commit))| *commit == latest);
        let is_all_taken_back = changed.clone().all(|(_, record, _)| record.is_taken_back());
        for (name, record, _) in changed.filter(|(_, record, _)| is_all_taken_back || !record.is_taken_back()) {
            self.respect(&record.suspension)?;
            if let Some(earlier) = choose(name, record, to, self.target)? {
                has_found_one = true;
                self.pin(name, record, earlier, current_secrets, &mut decision)?;
            }
        }
        if !has_found_one {
            return Err(inapplicable("there is no earlier release to go back to", "revert the commit in git"));
        }
        self.check_policy(records, &decision)?;
        Ok(decision)
    }

    /// Ends each rollback that the request concerns.
    fn follow_git(&self, records: &Records) -> Result<Decision, Declined> {
        let mut decision = Decision::default();
        for (name, record) in records.functions.iter().filter(|(name, it)| self.concerns(name) && it.pin().is_some()) {
            self.respect(&record.suspension)?;
            decision.edit(name, Record { follows: Follows::Git, ..Record::clone(record) }, self.operation.clone());
        }
        Ok(decision)
    }

    fn pin(
        &self,
        name: &FunctionName,
        record: &Record,
        earlier: &Served,
        current_secrets: bool,
        decision: &mut Decision,
    ) -> Result<(), Declined> {
        let status = self.status(name);
        // Git has removed it, and only a hold or another function keeps it here.
        if status.is_none_or(|status| status.is_leaving) {
            let hint = "restore its folder in git; until then it goes on serving what it serves now";
            return Err(inapplicable(format!("git no longer has `{name}`"), hint));
        }
        let definition = status.and_then(|status| status.declared.as_ref()?.definition.as_ref());
        // Today's value is the one in git, or else the one that serves.
        let today = [
            definition.map(|it| &it.revision),
            record.serving().map(|served| &served.revision),
            Some(&earlier.revision),
        ];
        let version_today = |kind: DataKind, name: &DataName| -> Option<ObjectId> {
            today.iter().flatten().flat_map(|it| it.data()).find(|it| it.kind == kind && it.name == *name)?.version
        };
        let differing = earlier.revision.data().filter(|data| data.version != version_today(data.kind, &data.name));
        let differing: BTreeSet<_> = differing.map(|data| data.to_string()).collect();
        let revision: Arc<Revision> = if current_secrets && !differing.is_empty() {
            Arc::new(earlier.revision.with_data(self.target.id, version_today))
        } else {
            earlier.revision.clone()
        };
        let within_plan = policy::conform(&revision, self.target);
        if record.pin().is_none() && revision.id != earlier.revision.id && record.serves(&within_plan) {
            let why =
                format!("that release of `{name}` differs from the one that serves only in its secrets and configs");
            return Err(inapplicable(why, "leave out --current-secrets, or choose an earlier release with --to"));
        }
        let is_from_git = definition.is_some_and(|it| it.revision.id == within_plan.id);
        if record.pin().map_or(is_from_git && record.serves(&within_plan), |pin| pin.revision.id == revision.id) {
            return Ok(());
        }

        let release = Some(within_plan.release.name.to_string());
        let restored = if current_secrets { Vec::new() } else { differing.into_iter().collect() };
        let mut record = Record { candidate: None, ..record.clone() };
        // What git has now is what the rollback overrides, so only a later commit can end it.
        if let Some(definition) = definition {
            record.note_change(definition, self.manual.at);
        }
        let pin = Pin { revision, commit: earlier.commit.clone(), manual: self.manual.clone() };
        record.follows = Follows::Rollback(Box::new(pin));
        decision.edit(name, record, Operation::Rollback { release, current_secrets, restored });
        Ok(())
    }

    /// Runs the planner's own checks on the target as the decision would leave it.
    fn check_policy(&self, records: &Records, decision: &Decision) -> Result<(), Declined> {
        let resolve = |(name, record): (&FunctionName, &Arc<Record>)| {
            let record = decision.changes.functions.get(name).and_then(Option::as_ref).unwrap_or(record);
            let mut function = Resolved::kept(None, Some(record.clone()));
            if let Some(Pin { revision, commit, .. }) = record.pin().filter(|_| record.serving().is_some()) {
                let revision = policy::conform(revision, self.target);
                function.intent = Intent::Run(Run { revision, commit: commit.clone(), reason: Reason::Rollback });
            }
            (name.clone(), function)
        };
        let mut functions: BTreeMap<_, _> = records.functions.iter().map(resolve).collect();
        policy::admit(&mut functions, self.target, self.capabilities);
        policy::share_routes(&mut functions);
        for name in decision.changes.functions.keys() {
            if let Some(blocked) = functions.get(name).and_then(|function| function.blocked.as_ref()) {
                return Err(inapplicable(
                    format!("`{name}` cannot be rolled back: {}", blocked.cause),
                    &blocked.cause.hint,
                ));
            }
        }
        Ok(())
    }
}

/// When traffic last moved to another release, if only a share of it, and for which commit.
fn last_move(record: &Record) -> Option<(Timestamp, &CommitId)> {
    let served = record.serving()?;
    let commit = served.instead_of.as_ref().unwrap_or(&served.commit);
    Some(record.rolling_out().map_or((served.since, commit), |canary| (canary.since, &canary.commit)))
}

/// The release that `to` names, or the one before. `None` if nothing served before.
fn choose<'a>(
    name: &FunctionName,
    record: &'a Record,
    to: Option<&str>,
    target: &TargetSpec,
) -> Result<Option<&'a Served>, Declined> {
    let choices = || {
        let each = record.previous.iter().map(|it| format!("{} ({})", it.revision.release.name, it.commit.short()));
        match each.collect::<Vec<_>>() {
            choices if choices.is_empty() => "revert the commit in git, as no other release is kept".to_owned(),
            choices => format!("choose with --to: {}", choices.join(", ")),
        }
    };
    let Some(to) = to else {
        // The release before is now the one that was rolled back from, which a second `rollback` does not mean.
        return match record.pin() {
            Some(_) => Err(inapplicable(
                format!("`{name}` is rolled back already"),
                format!("end that with `--to git`, or {}", choices()),
            )),
            None if record.rolling_out().is_some() => Ok(record.serving()),
            // Someone who has seen the failures may not know that they have ended.
            None if record.is_taken_back() => Err(inapplicable(
                format!("the latest release of `{name}` has been taken back already"),
                format!("to go further back, {}", choices()),
            )),
            // Within today's plan, an earlier release may be the very one that serves.
            None => Ok(record.ways_back().find(|earlier| !record.serves(&policy::conform(&earlier.revision, target)))),
        };
    };
    let is_meant = |served: &&Served| {
        served.revision.release.name.as_str() == to
            || served.revision.id.to_string() == to
            || (to.len() >= served.commit.short().len() && served.commit.as_str().starts_with(to))
    };
    // A release that serves may be named too, so that the same request can be sent twice.
    let found = record.previous.iter().chain(record.serving()).find(is_meant);
    found.map(Some).ok_or_else(|| inapplicable(format!("that is not an earlier release of `{name}`"), choices()))
}
