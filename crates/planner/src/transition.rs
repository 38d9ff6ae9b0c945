//! Moves one function's record from one state to the next, and plans the deploy that goes with that.

use std::borrow::Cow;

use model::{
    digest::Digest,
    names::{CommitId, FunctionName},
    release::Revision,
    source::Definition,
    values::Span,
};

use crate::{
    Candidate, Cause, CauseKind, Event, Fault, Follows, Happening, Phase, Record, Rollout, RolloutProgress, Served,
    State, Traffic, Wait, Watch,
    deploy::Deployer,
    intent::{Absent, Reason, Resolved, Run},
    routes,
    status::{Blocked, Stop},
    steps::Steps,
    watch,
};

/// How often a fault that may pass is tried, with twice the pause each time.
const ATTEMPTS: u32 = 6;
const FIRST_PAUSE_SECONDS: u32 = 10;
/// How long the router may go on sending calls to a replaced release.
const ROUTER_LAG_SECONDS: u32 = 5;

/// A function's record on its way from one state to the next.
pub(crate) struct Transition<'a, 'b> {
    pub name: &'b FunctionName,
    pub function: &'b Resolved,
    /// The record as it is stored.
    pub before: &'b Record,
    pub next: Cow<'b, Record>,
    pub deployer: Deployer<'a, 'b>,
    pub event: Option<Event>,
    pub rollout: RolloutProgress,
}

impl Transition<'_, '_> {
    /// Drops from the record what has run its time, and asks to be planned again when more will have.
    pub fn run_timers(&mut self) {
        let (before, steps) = (self.before, &mut self.deployer.steps);
        let standby = watch::standby(before);
        for (release, until) in &before.draining {
            let kept = standby.filter(|(kept, _)| *kept == release).map_or(*until, |(_, end)| end.max(*until));
            if !steps.is_before(kept) {
                self.next.to_mut().draining.remove(release);
            }
        }
        if before.suspension.as_ref().and_then(|it| it.until).is_some_and(|until| !steps.is_before(until)) {
            self.next.to_mut().suspension = None;
        }
        for attempt in [Reason::Git, Reason::Policy, Reason::Fallback].into_iter().filter_map(|it| before.attempt(it)) {
            if let Phase::RetryAt(at) = attempt.phase {
                steps.is_before(at);
            }
        }
        if let Some(at) = self.function.outlook.and_then(|outlook| outlook.changes_at) {
            steps.is_before(at);
        }
    }

    /// Records what git says, and whether the function has been warned about for its `ttl`.
    pub fn note_source(&mut self) {
        let function = self.function;
        // What is blocked has no effect yet, but the record may still lack something about the change that it has.
        let is_in_effect = |it: &&Definition| function.blocked.is_none() || !self.before.is_changed_by(it);
        let Some(definition) = function.definition().filter(is_in_effect) else { return };
        if !self.before.has_noted(definition) {
            self.next.to_mut().note_change(definition, self.deployer.steps.now);
        }
        let warned = function.outlook.and_then(|outlook| outlook.warned);
        // A warning that was not stored would start its notice again at each reconcile.
        if (function.outlook.is_some() || function.blocked.is_none())
            && self.next.change.as_ref().is_some_and(|change| change.warned != warned)
            && let Some(change) = &mut self.next.to_mut().change
        {
            change.warned = warned;
        }
    }

    pub fn plan_run(&mut self, run: &Run) -> Result<State, Stop> {
        if let Some(failed) = self.next.attempt(run.reason).filter(|failed| failed.id != run.revision.id) {
            // The tenant's change lost its traffic, and only the platform has changed since.
            let still_holds = run.reason == Reason::Git
                && failed.lost_its_traffic()
                && self.next.is_latest(&run.revision)
                && self.before.serving().is_some_and(|served| served.revision.authored != run.revision.authored);
            let attempt = still_holds.then(|| Candidate::failed(&run.revision, failed.cause.clone()));
            self.next.to_mut().set_attempt(run.reason, attempt);
            if still_holds {
                return Err(Stop::Wait(Wait::Cluster));
            }
        }
        // A release that was applied while no Fission was running has still to be seen to start.
        let is_running = self.deployer.steps.inputs.is_running();
        match self.before.serving() {
            Some(served) if served.revision.id == run.revision.id && (served.checked || !is_running) => {
                self.plan_serving(run, served)
            }
            _ => Err(self.plan_deploy(run)),
        }
    }

    /// The revision that is to serve already does.
    fn plan_serving(&mut self, run: &Run, served: &Served) -> Result<State, Stop> {
        // The folder may have moved, or the dependencies may now be built apart. Neither changes the release.
        let dependencies = |revision: &Revision| revision.package().and_then(|it| it.dependencies.clone());
        if served.revision.file != run.revision.file || dependencies(&served.revision) != dependencies(&run.revision) {
            self.next.to_mut().traffic = Traffic::Serving(Served { revision: run.revision.clone(), ..served.clone() });
        }
        // A rollback to what git asks for has done its job.
        if run.reason == Reason::Rollback
            && self.function.definition().is_some_and(|it| it.revision.id == run.revision.id)
        {
            self.next.to_mut().follows = Follows::Git;
        }
        if self.before.enforcement.is_some() && self.function.blocked.is_none() {
            self.next.to_mut().enforcement = None;
        }
        let state = self.deployer.maintain(&Served { revision: run.revision.clone(), ..served.clone() })?;
        match &self.before.watch {
            Watch::Failed { cause, .. } => Err(Stop::Block(Blocked::failed(Cause {
                message: format!("{}; it serves all the same, because the release before it cannot", cause.message),
                ..Cause::clone(cause)
            }))),
            Watch::None | Watch::Open => Ok(state),
        }
    }

    /// Starts the candidate, and then moves the traffic. It returns a wait even on success, since the function is live
    /// only once its new record is stored.
    fn plan_deploy(&mut self, run: &Run) -> Stop {
        let (revision, serving) = (&run.revision, self.before.serving());
        let inputs = self.deployer.steps.inputs;
        let earlier = self.before.attempt(run.reason).filter(|failed| failed.id == revision.id);
        let failed = earlier.filter(|failed| failed.blocks(revision, self.deployer.steps.now));
        let is_platform_change = inputs.is_running()
            && run.reason == Reason::Git
            && serving
                .is_some_and(|it| it.revision.authored == revision.authored && it.revision.release != revision.release);
        // A tenant that cannot deploy at all must not keep a turn from the others.
        if is_platform_change && !matches!(self.deployer.gate, Err(Stop::Block(_))) {
            // Neither must one whose steps take days.
            let is_pending = failed.is_none() && self.canary_of(run).is_none();
            self.rollout = RolloutProgress { pending: is_pending.into(), failed: failed.is_some().into() };
        }

        let started = match failed {
            Some(failed) => Err(reported(failed)),
            None => self.await_turn(run, is_platform_change).and_then(|()| self.deployer.start(run, self.before)),
        };
        if let (Err(_), Some(served)) = (&started, serving)
            && (!self.function.is_suspended() || self.before.canary.is_some())
        {
            // The candidate's state is the one to report, but the old release is repaired all the same.
            drop(self.deployer.maintain(served));
        }
        let rendered = inputs.renderer.revision(revision);
        let moved = started.and_then(|()| match self.steps_ahead(run) {
            Some((served, rules)) => Err(self.plan_step(run, &served, rules)),
            None => routes::switch(&mut self.deployer.steps, run, &rendered),
        });
        let attempts = earlier.map_or(1, |it| it.attempts + 1);
        match moved {
            Ok(()) => self.record_deploy(run),
            Err(Stop::Fail(fault)) => self.record_failure(run, fault, attempts),
            // No newer commit is deployed until the way back has been taken or has failed.
            Err(Stop::Block(blocked)) if run.reason == Reason::Fallback && self.deployer.gate.is_ok() => {
                self.record_failure(run, (*blocked.cause).into(), attempts);
            }
            Err(stop) => return stop,
        }
        Stop::Wait(Wait::Cluster)
    }

    /// A change that the platform caused goes out to a few targets at a time, and stops when it keeps failing.
    fn await_turn(&mut self, run: &Run, is_platform_change: bool) -> Result<(), Stop> {
        self.deployer.gate.clone()?;
        let steps = &mut self.deployer.steps;
        let within_plan = || self.before.serving()?.revision.in_runtime_class(&steps.inputs.renderer.target);
        match steps.inputs.rollout {
            _ if !is_platform_change || steps.inputs.has_begun(&run.revision) => Ok(()),
            Rollout::Go => Ok(()),
            Rollout::Wait => Err(Stop::Wait(Wait::Turn)),
            // Failures in other functions must not keep this one outside its sandbox.
            Rollout::Stopped if within_plan().is_some_and(|revision| revision.id == run.revision.id) => Ok(()),
            Rollout::Stopped => steps.require_approval(Digest::of(&("rollout", &run.revision.pod().image)), || {
                let message = "a change to the platform was stopped, as it failed in other functions";
                let hint = "an admin can undo it, `retry` the functions that failed, or `approve` it for this tenant";
                Cause::new(CauseKind::Rollout, message, hint)
            }),
        }
    }

    fn record_deploy(&mut self, run: &Run) {
        let Run { revision, commit, reason } = run;
        let Steps { inputs, now, .. } = self.deployer.steps;
        let checked = inputs.is_running();
        let failed = self.before.serving().filter(|_| *reason == Reason::Fallback);
        let instead_of = failed.map(|failed| failed.instead_of.as_ref().unwrap_or(&failed.commit).clone());
        let served = Served { instead_of, ..Served::new(revision.clone(), commit.clone(), now, checked) };
        self.move_traffic(Traffic::Serving(served));
        let watch = self.watch_after(run);
        let next = self.next.to_mut();
        next.watch = watch;
        next.enforcement = None;
        next.set_attempt(*reason, None);
        let deployed = Happening::Deployed {
            version: revision.clone(),
            replaced: self.before.serving().map(|served| served.revision.release.name.clone()),
            checked,
            rollback: matches!(reason, Reason::Rollback | Reason::Fallback),
            because: match &self.before.watch {
                Watch::Failed { cause, .. } if *reason == Reason::Fallback => Some(cause.clone()),
                _ => None,
            },
            prefix: inputs.renderer.target.shown_prefix(&revision.triggers).to_string(),
            archive: inputs.provenance(revision),
        };
        self.emit(commit, deployed);
    }

    fn record_failure(&mut self, Run { revision, commit, reason }: &Run, Fault { cause, log }: Fault, attempts: u32) {
        let pause = Span::seconds(FIRST_PAUSE_SECONDS << attempts.saturating_sub(1).min(ATTEMPTS));
        let may_pass = cause.kind.may_pass() && attempts < ATTEMPTS;
        let phase = if may_pass { Phase::RetryAt(pause.after(self.deployer.steps.now)) } else { Phase::Failed };
        let release = revision.release.name.clone();
        let candidate =
            Candidate { id: revision.id, release: release.clone(), cause: Cause::clone(&cause), attempts, phase };
        self.next.to_mut().set_attempt(*reason, Some(candidate));
        self.emit(commit, Happening::Failed { release, cause: *cause, log });
    }

    /// Returns the state of a function that is still listed.
    pub fn plan_absence(&mut self, why: Absent) -> Option<State> {
        let Steps { inputs, now, .. } = self.deployer.steps;
        if let Some(served) = self.before.serving() {
            let rule = self.function.outlook.map(|outlook| outlook.expiry.rule);
            let (traffic, happening) = match why {
                Absent::Expired => (Traffic::Expired(now), Happening::Expired { rule }),
                Absent::Removed => {
                    (Traffic::Removed, Happening::Removed { release: Some(served.revision.release.name.clone()) })
                }
            };
            self.move_traffic(traffic);
            self.next.to_mut().candidate = None;
            self.next.to_mut().enforcement = None;
            self.emit(&served.commit, happening);
        }
        if why == Absent::Expired {
            return Some(State::Expired);
        }
        // The record goes last, so that a function whose deletion has begun does not count as deployed again.
        let mut owned = inputs.inventory.owned_by(&inputs.renderer.owner());
        let is_gone = self.before.traffic == Traffic::Removed
            && !owned.any(|live| live.function.as_ref() == Some(self.name) && live.shows_a_deploy());
        let removed = Record { traffic: Traffic::Removed, draining: self.next.draining.clone(), ..Record::default() };
        self.next = Cow::Owned(if is_gone { Record::default() } else { removed });
        None
    }

    fn move_traffic(&mut self, traffic: Traffic) {
        let steps = &self.deployer.steps;
        let longest_call = self.before.serving().map_or(0, |served| served.revision.release.spec.timeout_seconds);
        let next = self.next.to_mut();
        next.move_traffic(traffic, Span::seconds(longest_call + ROUTER_LAG_SECONDS).after(steps.now));
        if !steps.inputs.is_running() {
            next.draining.clear();
        }
    }

    pub fn emit(&mut self, commit: &CommitId, what: Happening) {
        let Steps { inputs, now, .. } = self.deployer.steps;
        // One commit can lead to several events at one time, as when the plan replaces a release that is then removed.
        let occasion = Digest::of(&(commit, &what));
        let event = Event::new(&inputs.renderer.target, Some(self.name), what, &occasion, now);
        self.event = Some(Event { commit: Some(commit.clone()), ..event });
    }
}

/// A fault of the platform is not the tenant's failure while it is still being retried.
fn reported(failed: &Candidate) -> Stop {
    match (failed.cause.kind, failed.phase) {
        (CauseKind::Infrastructure, Phase::RetryAt(_)) => Stop::Wait(Wait::Retry(failed.cause.message.clone())),
        _ => Stop::Block(Blocked::failed(failed.cause.clone())),
    }
}
