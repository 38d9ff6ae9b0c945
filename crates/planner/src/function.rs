//! One function's pass: acts on its intent, and moves its record along.

use std::{borrow::Cow, sync::Arc};

use super::{
    Absent, Cause, CauseKind, Change, Event, Failure, Fault, Happening, Intent, Keep, Planner, Purpose, Record,
    Resolved, Rollout, Served, State, Status, Stop, Suspension, Wait, ensure::Behalf, expiry::Outlook, prune::Spare,
};
use crate::render::Kind;
use model::{
    digest::Digest,
    names::{CommitId, FunctionName},
    release::Revision,
    source::Data,
    values::Span,
};

/// How often a fault that may pass is tried, with twice the pause each time.
const ATTEMPTS: u32 = 6;
const FIRST_PAUSE_SECONDS: u32 = 10;
/// How long the router may go on sending calls to a replaced release.
const ROUTER_LAG_SECONDS: u32 = 5;
/// Waits that have no deadline of their own are reported as failures after this long.
const PATIENCE: Span = Span::seconds(600);

/// The function in hand.
struct Subject<'a> {
    name: &'a FunctionName,
    /// As it is stored.
    before: &'a Record,
    record: Cow<'a, Record>,
    data: &'a [Arc<Data>],
}

impl Planner<'_> {
    pub(super) fn function(
        &mut self,
        name: FunctionName,
        Resolved { intent, declared, record }: Resolved,
        outlook: Option<Outlook>,
    ) {
        let empty = Record::default();
        let before = record.as_deref().unwrap_or(&empty);
        let definition = declared.as_ref().and_then(|declared| declared.definition.as_ref());
        let data = definition.map_or(&[][..], |definition| &definition.data);
        let mut subject = Subject { name: &name, before, record: Cow::Borrowed(before), data };
        self.retain(&mut subject);
        if !matches!(intent, Intent::Keep(_)) {
            self.warn(&mut subject, outlook);
        }
        let outcome = match &intent {
            Intent::Run { version, commit, pinned } => Some(self.run(&mut subject, version, commit, *pinned)),
            Intent::Keep(why) => self.keep(&subject, why),
            Intent::Absent(why) => self.remove(&mut subject, *why, outlook).map(Ok),
        };
        if matches!(&subject.record, Cow::Owned(record) if record != before) {
            let kept = (*subject.record != empty).then(|| Arc::new(subject.record.into_owned()));
            self.plan.records.functions.insert(name.clone(), kept);
        }
        let Some(outcome) = outcome else { return };
        let expiry = outlook.map(|outlook| outlook.expiry);
        let mut status =
            Status { state: State::Starting, cause: None, wait: None, approval: None, expiry, declared, record };
        match outcome.map_err(|stop| self.unless_overdue(stop)) {
            Ok(state) => status.state = state,
            Err(Stop::Wait(wait @ (Wait::Upload | Wait::Builder | Wait::Build))) => {
                (status.state, status.wait) = (State::Building, Some(wait))
            }
            Err(Stop::Wait(wait)) => status.wait = Some(wait),
            Err(Stop::Fail(fault)) => (status.state, status.cause) = (State::Failed, Some(fault.cause)),
            Err(Stop::Block(state, cause, approval)) => {
                (status.state, status.cause, status.approval) = (state, Some(cause), approval)
            }
        }
        self.plan.states.push((name, status));
    }

    /// Keeps what the stored record needs, and lets go of what has run its time.
    fn retain(&mut self, subject: &mut Subject<'_>) {
        let (renderer, before) = (self.observed.renderer, subject.before);
        for package in before.previous.iter().filter_map(|served| served.version.package()) {
            self.want_package(&renderer.key(Kind::Package, &package.name));
        }
        before.previous.iter().for_each(|served| self.want_data(&served.version));
        for (function, until) in &before.draining {
            if self.is_before(*until) {
                self.want(&renderer.key(Kind::Function, function));
            } else {
                subject.record.to_mut().draining.remove(function);
            }
        }
        if before.suspension.as_ref().and_then(|it| it.until).is_some_and(|until| !self.is_before(until)) {
            subject.record.to_mut().suspension = None;
        }
    }

    fn warn(&mut self, subject: &mut Subject<'_>, outlook: Option<Outlook>) {
        let warned = outlook.and_then(|outlook| outlook.warned);
        if warned != subject.before.warned {
            subject.record.to_mut().warned = warned;
        }
        outlook.and_then(|outlook| outlook.changes_at).into_iter().for_each(|time| self.wake_at(time));
    }

    fn run(
        &mut self,
        subject: &mut Subject<'_>,
        version: &Arc<Revision>,
        commit: &CommitId,
        pinned: bool,
    ) -> Result<State, Stop> {
        let before = subject.before;
        if !pinned && before.change.is_none_or(|change| change.authored != version.authored) {
            let record = subject.record.to_mut();
            record.change = Some(Change { authored: version.authored, at: self.now });
            (record.pin, record.tombstone, record.revived, record.removed) = (None, None, None, false);
        }
        let failure = before.failure.as_ref().filter(|failure| failure.version == version.id);
        if before.failure.is_some() && failure.is_none() {
            subject.record.to_mut().failure = None;
        }
        let serving = before.serving.as_ref();
        if let Some(served) =
            serving.filter(|served| served.version.id == version.id && (served.checked || !self.is_running()))
        {
            if served.version.file != version.file {
                subject.record.to_mut().serving = Some(Served { version: version.clone(), ..served.clone() });
            }
            let data =
                self.provide_data(subject.data, Behalf { purpose: Purpose::Deploy, function: Some(subject.name) });
            return self
                .maintain(subject.name, &Served { version: version.clone(), ..served.clone() })
                .and_then(|state| data.map(|()| state));
        }
        if serving.is_none() {
            self.spared.insert(subject.name.clone(), Spare::Triggers);
        }

        let from_platform = self.is_running()
            && !pinned
            && serving.is_some_and(|it| it.version.authored == version.authored && it.version.id != version.id);
        let has_failed = failure.filter(|failure| failure.retry_at.is_none_or(|retry_at| self.is_before(retry_at)));
        // A tenant that cannot deploy at all must not keep a turn from the others.
        if from_platform && !matches!(self.gate, Err(Stop::Block(..))) {
            *if has_failed.is_some() { &mut self.plan.rollout.failed } else { &mut self.plan.rollout.pending } += 1;
        }
        let started = match has_failed {
            Some(failure) => Err(reported(failure)),
            None => {
                let is_checked =
                    serving.is_some_and(|it| it.checked && it.version.release.name == version.release.name);
                self.turn(version, from_platform)
                    .and_then(|()| self.start(subject.name, version, subject.data, is_checked, serving))
            }
        };
        let switched = match (started, serving) {
            (Ok(()), _) => {
                serving.into_iter().for_each(|served| self.want_version(&served.version));
                self.switch(subject.name, version, commit)
            }
            (Err(stop), Some(served)) => {
                // Whatever became of the candidate is the news; the old release is repaired all the same.
                drop(self.maintain(subject.name, served));
                Err(stop)
            }
            (Err(stop), None) => Err(stop),
        };
        match switched {
            Ok(()) => self.promote(subject, version, commit, pinned),
            Err(Stop::Fail(fault)) => {
                self.fail(subject, version, commit, fault, failure.map_or(1, |it| it.attempts + 1))
            }
            Err(stop) if has_failed.is_some() => return Err(stop),
            Err(stop) => {
                self.want_version(version);
                return Err(stop);
            }
        }
        // The outcome counts once the record has it.
        self.want_version(version);
        Err(Stop::Wait(Wait::Cluster))
    }

    /// Changes that the platform caused go out to a few targets at a time, and stop when they keep failing.
    fn turn(&mut self, version: &Revision, from_platform: bool) -> Result<(), Stop> {
        self.gate.clone()?;
        match self.observed.rollout {
            _ if !from_platform || self.has_begun(version) => Ok(()),
            Rollout::Go => Ok(()),
            Rollout::Wait => Err(Stop::Wait(Wait::Turn)),
            Rollout::Stopped => self.approved(Digest::of(&("rollout", &version.pod().image)), || {
                let hint = "an admin can undo it, `retry` the functions that failed, or `approve` it for this tenant";
                Cause::new(
                    CauseKind::Rollout,
                    "a change to the platform was stopped, as it failed in other functions",
                    hint,
                )
            }),
        }
    }

    fn promote(&mut self, subject: &mut Subject<'_>, version: &Arc<Revision>, commit: &CommitId, rollback: bool) {
        let checked = self.is_running();
        let replaced = subject.before.serving.as_ref().map(|served| served.version.release.name.clone());
        self.replace(
            subject,
            Some(Served { version: version.clone(), commit: commit.clone(), since: self.now, checked }),
        );
        let prefix = self.observed.renderer.target.prefix.to_string();
        let happening = Happening::Deployed { version: version.clone(), replaced, checked, rollback, prefix };
        self.emit(subject, Some(commit), happening, &("deployed", version.id));
    }

    fn fail(&mut self, subject: &mut Subject<'_>, version: &Revision, commit: &CommitId, fault: Fault, attempts: u32) {
        let Fault { cause, log } = fault;
        let pause = Span::seconds(FIRST_PAUSE_SECONDS << attempts.saturating_sub(1).min(ATTEMPTS));
        let retry_at = (cause.kind.may_pass() && attempts < ATTEMPTS).then(|| pause.after(self.now));
        let release = version.release.name.clone();
        let failure =
            Failure { version: version.id, release: release.clone(), cause: Cause::clone(&cause), attempts, retry_at };
        subject.record.to_mut().failure = Some(Box::new(failure));
        self.emit(
            subject,
            Some(commit),
            Happening::Failed { release, cause: *cause, log },
            &("failed", version.id, attempts),
        );
    }

    fn keep(&mut self, subject: &Subject<'_>, why: &Keep) -> Option<Result<State, Stop>> {
        let maintained = match (&subject.before.serving, why) {
            (None, _) | (_, Keep::Suspended(_)) => {
                subject.before.serving.iter().for_each(|served| self.want_version(&served.version));
                self.spared.insert(subject.name.clone(), Spare::Everything);
                None
            }
            (Some(served), _) => Some(self.maintain(subject.name, served)),
        };
        match why {
            Keep::Blocked(state, cause, approval) => Some(Err(Stop::Block(*state, cause.clone(), *approval))),
            Keep::Suspended(suspension) => {
                let is_missing =
                    subject.before.serving.as_ref().is_some_and(|it| self.live_function(&it.version).is_none());
                Some(Err(Stop::held(suspended(suspension, is_missing), None)))
            }
            Keep::HandingOver | Keep::Unknown => maintained,
        }
    }

    fn remove(&mut self, subject: &mut Subject<'_>, why: Absent, outlook: Option<Outlook>) -> Option<State> {
        let before = subject.before;
        if let Some(served) = &before.serving {
            self.want_version(&served.version);
            self.replace(subject, None);
            let rule = outlook.map(|outlook| outlook.expiry.rule);
            let happening = if why == Absent::Expired { Happening::Expired { rule } } else { Happening::Removed };
            self.emit(subject, Some(&served.commit), happening, &"absent");
        }
        if why == Absent::Expired {
            if before.tombstone.is_none() {
                subject.record.to_mut().tombstone = Some(self.now);
            }
            return Some(State::Expired);
        }
        let owned = || self.observed.inventory.owned_by(&self.observed.renderer.owner());
        let has_objects = !before.removed
            || owned().any(|live| live.function.as_ref() == Some(subject.name) && super::is_deployed(live));
        let draining = subject.record.draining.clone();
        subject.record = Cow::Owned(if has_objects {
            Record { draining, removed: true, ..Record::default() }
        } else {
            Record::default()
        });
        None
    }

    fn replace(&self, subject: &mut Subject<'_>, next: Option<Served>) {
        let longest_call =
            subject.before.serving.as_ref().map_or(0, |served| served.version.release.spec.timeout_seconds);
        let record = subject.record.to_mut();
        record.replace(next, Span::seconds(longest_call + ROUTER_LAG_SECONDS).after(self.now));
        record.failure = None;
        if !self.is_running() {
            record.draining.clear();
        }
    }

    fn emit(
        &mut self,
        subject: &Subject<'_>,
        commit: Option<&CommitId>,
        what: Happening,
        which: &impl serde::Serialize,
    ) {
        let served_since = subject.before.history().next().map(|served| served.since);
        let occasion = (which, commit, served_since, subject.before.change);
        let event = Event::new(&self.observed.renderer.target, Some(subject.name), what, &occasion, self.now);
        self.plan.events.push(Event { commit: commit.cloned(), ..event });
    }

    /// So that every commit reaches a final status, even when Fission or the cluster never answers.
    fn unless_overdue(&mut self, stop: Stop) -> Stop {
        let Stop::Wait(wait @ (Wait::Guardrails | Wait::Onboarding | Wait::Router | Wait::Retry(_))) = &stop else {
            return stop;
        };
        if self.is_before(PATIENCE.after(self.observed.unsettled_since.unwrap_or(self.now))) {
            return stop;
        }
        self.plan.is_overdue = true;
        Stop::fail(Cause {
            kind: CauseKind::Deadline,
            ..Cause::infrastructure(format!("after {PATIENCE}, still {wait}"))
        })
    }
}

/// A hiccup of the platform is not the tenant's failure while it is still being retried.
fn reported(failure: &Failure) -> Stop {
    match (failure.cause.kind, failure.retry_at) {
        (CauseKind::Infrastructure, Some(_)) => Stop::Wait(Wait::Retry(failure.cause.message.clone())),
        _ => Stop::Block(State::Failed, Box::new(failure.cause.clone()), None),
    }
}

fn suspended(Suspension { until, manual, .. }: &Suspension, is_missing: bool) -> Cause {
    let until = until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
    let missing = if is_missing { "missing from the cluster, and " } else { "" };
    let message = format!("{missing}suspended by {}{until}: {}", manual.by, manual.reason);
    Cause::new(CauseKind::Suspended, message, "`fission-gitops resume` ends it")
}
