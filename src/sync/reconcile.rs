//! Reconciles a tenant: for each of its targets, plans and executes until there is nothing to do but wait.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{
    audit_queue::AuditQueue,
    execute::Executor,
    history::History,
    jobs::JobRunner,
    latest::Latest,
    leadership::Leadership,
    mode::Mode,
    pacing::with_permit_for,
    queue::{Queue, Worker},
    report::Report,
    reports::Reports,
    rollout::Rollouts,
    source::SourceState,
    target::{Observer, QUICK_TO_RENDER, TargetState},
    tenant::{TenantState, Tenants},
};
use crate::{
    cluster::{RecordStoreError, SecretWatches, Writer},
    supervisor::Supervisor,
    vitals::AllVitals,
};
use model::{
    names::{TargetId, TenantName},
    platform::{TargetSpec, Tenant},
    values::Span,
};
use planner::{Cause, Desired, Event, Happening, Plan, RolloutProgress, Verb};

/// A target that needs more rounds than this yields, in case something keeps undoing its writes.
const MAX_ROUNDS: usize = 32;
/// New tenants are reconciled a few at a time, so that they neither fill the memory nor delay the others' writes.
const NEW_TENANTS_AT_ONCE: usize = 8;
/// After this long, a new tenant no longer counts against that limit.
const NEW_TENANT_TIME: Duration = Duration::from_secs(10);
const RETRY: Span = Span::seconds(1);
const RETRY_AFTER_FAULT: Span = Span::seconds(30);

type Targets = BTreeMap<TargetId, Box<TargetState>>;

pub(super) struct Reconciler {
    pub mode: Mode,
    pub leadership: Leadership,
    pub writer: Writer,
    pub tenants: Arc<Tenants>,
    pub queue: Arc<Queue>,
    pub reports: Arc<Reports>,
    pub history: Arc<History>,
    pub audits: Arc<AuditQueue>,
    pub observer: Observer,
    pub jobs: Arc<JobRunner>,
    pub secrets: SecretWatches,
    pub executor: Executor,
    pub rollouts: Rollouts,
    pub vitals: Latest<AllVitals>,
    pub state: State,
}

pub(super) struct State {
    /// A reconcile takes its tenant's entry out and puts it back, so one that panics leaves nothing half changed.
    targets: Mutex<HashMap<TenantName, (Arc<TenantState>, Targets)>>,
    new_tenants: Semaphore,
}

impl Default for State {
    fn default() -> Self {
        Self { targets: Mutex::default(), new_tenants: Semaphore::new(NEW_TENANTS_AT_ONCE) }
    }
}

impl Reconciler {
    pub async fn run(self, worker: Worker, supervisor: Supervisor) {
        let this = Arc::new(self);
        let reconcile = move |tenant| {
            let finished = supervisor.finishing("reconcile", this.clone().reconcile(tenant));
            finished.map(|due| due.unwrap_or_else(|| Some(RETRY_AFTER_FAULT.after(Timestamp::now()))))
        };
        worker.run(reconcile).await;
    }

    /// Returns when the next reconcile is due, if one is due even though nothing changes.
    async fn reconcile(self: Arc<Self>, name: TenantName) -> Option<Timestamp> {
        let kept = self.state.targets.lock().remove(&name);
        let Some(tenant) = self.tenants.get(&name) else {
            self.forget_targets(&name, |_| true);
            return None;
        };
        // A tenant that left and came back starts afresh.
        let kept = kept.filter(|(earlier, _)| Arc::ptr_eq(earlier, &tenant));
        let mut targets = kept.map(|(_, targets)| targets).unwrap_or_default();
        let is_new = targets.values().next().is_none_or(|main| main.planned.is_none());
        let permit = if is_new { self.state.new_tenants.acquire().await.ok() } else { None };
        let spec = self.observer.platform.get().tenants.get(&name)?.clone();
        let due = with_permit_for(permit, NEW_TENANT_TIME, self.reconcile_targets(&tenant, &spec, &mut targets)).await;
        if targets.values().map(|target| target.functions()).sum::<usize>() <= QUICK_TO_RENDER {
            for target in targets.values_mut() {
                target.drop_rendering();
            }
        }
        tracing::debug!(tenant = %name, "reconciled");
        self.state.targets.lock().insert(name, (tenant, targets));
        due
    }

    async fn reconcile_targets(
        &self,
        tenant: &Arc<TenantState>,
        spec: &Arc<Tenant>,
        targets: &mut Targets,
    ) -> Option<Timestamp> {
        // A stage that has left the platform file is left as it is, until it is offboarded.
        let target_ids: BTreeSet<_> = spec.targets().chain(tenant.previews(&self.writer.cache)).collect();
        targets.retain(|target_id, _| target_ids.contains(target_id));
        self.forget_targets(&tenant.name, |target_id| !target_ids.contains(&target_id));
        let (main, mut due) = (spec.main_target(), None);
        let mut remaining = VecDeque::from_iter(target_ids);
        while let Some(target_id) = remaining.pop_front() {
            let mut target =
                targets.remove(&target_id).unwrap_or_else(|| TargetState::new(&tenant.name, target_id).into());
            let production = targets.get_mut(&main).map(Box::as_mut);
            due = due
                .into_iter()
                .chain(Box::pin(self.reconcile_target(tenant, spec, &mut target, production)).await)
                .min();
            targets.insert(target_id, target);
            // A push to production does not wait for the other targets, nor its hold for a reconcile after the stage's.
            let pushed = tenant.sources.lock().of(main).snapshot;
            let is_behind = pushed.zip(targets.get(&main)).is_some_and(|(pushed, main)| !main.has_planned(&pushed));
            if target_id != main && (is_behind || spec.require_stage.is_some_and(|it| target_id == it.into())) {
                remaining.push_front(main);
            }
        }
        due
    }

    fn forget_targets(&self, tenant: &TenantName, is_gone: impl Fn(TargetId) -> bool) {
        let reported = self.reports.of_tenant(tenant).into_iter().map(|report| report.target.id);
        for target_id in reported.chain([TargetId::PRODUCTION]).filter(|target_id| is_gone(*target_id)) {
            self.queue.add_all(&self.rollouts.update(&(tenant.clone(), target_id), Some(RolloutProgress::default())));
            self.reports.remove(tenant, target_id);
        }
    }

    async fn reconcile_target(
        &self,
        tenant: &Arc<TenantState>,
        spec: &Arc<Tenant>,
        target: &mut TargetState,
        mut production: Option<&mut TargetState>,
    ) -> Option<Timestamp> {
        let key = (tenant.name.clone(), target.target_id);
        for round in 1.. {
            let term = self.leadership.term();
            // The source is read in each round, so the newest commit always wins. One from an earlier term of the
            // Lease is being fetched again, and another reconcile follows that.
            let (source, is_ending) = tenant.sources.lock().of_target(target.target_id, term)?;
            if target.target_id.preview_id().is_none() && !source.is_read() && self.mode != Mode::Serve {
                return None;
            }
            let rendering = self.observer.rendering(target, spec);
            let target_spec = &rendering.renderer.target;
            let is_new_commit = target.prepare(&rendering.renderer, source.snapshot.as_ref()).await;
            let now = Timestamp::now();
            let desired = if is_ending { Desired::Nothing } else { source.desired() };
            let planned = self.observer.observe(
                target,
                production.as_deref_mut(),
                &rendering,
                self.rollouts.turn(&key),
                |inputs| planner::plan(planner::resolve(desired, inputs, now), inputs, now),
            );
            let namespace = &target_spec.namespace;
            let planned = match planned {
                Ok(plan) if plan.lacks_a_secret() && !self.secrets.has(namespace) => {
                    let Err(error) = self.secrets.add(namespace).await else {
                        self.queue.add(&tenant.name);
                        return None;
                    };
                    Err(error.to_string())
                }
                planned => planned.map_err(|error| error.to_string()),
            };
            if source.is_read() || is_ending {
                let counted = planned.as_ref().ok().filter(|_| source.error.is_none());
                self.queue.add_all(&self.rollouts.update(&key, counted.map(|plan| plan.rollout)));
            }
            let mut plan = planned.unwrap_or_else(|error| Plan {
                blocked: Some((Cause::infrastructure(error), None)),
                wake_at: Some(RETRY_AFTER_FAULT.after(now)),
                ..Plan::default()
            });
            let leads = self.leadership.leads() && self.leadership.term() == term;
            if leads {
                self.emit_restore(target_spec, target).await;
                self.history
                    .emit(&tenant.name, Event::of_steps(target_spec, &[], target.repairs.take_due(now), now))
                    .await;
                if target.record_store.take_unexplained_change() {
                    self.audits.add([&tenant.name]);
                }
            }
            let jobs = if leads { std::mem::take(&mut plan.jobs) } else { Vec::new() };
            target.jobs.keep(jobs, &self.jobs, tenant, &rendering.renderer);

            let tip = source.snapshot.as_ref().map(|snapshot| &snapshot.commit);
            for event in &mut plan.events {
                event.attribute(tip, &target.record_store.records);
            }
            let is_last = plan.is_empty() || !leads || round == MAX_ROUNDS;
            // Until everything has been planned and is in place, a missing object is put down to the restore.
            let is_complete = plan.is_empty()
                && plan.is_ready
                && matches!(desired, Desired::Current(_))
                && plan.states.iter().all(|(_, status)| status.state.is_settled());
            if is_last || is_new_commit {
                self.publish(target_spec, target, &mut plan, source, is_ending, now);
            }
            let due = if round == MAX_ROUNDS { Some(RETRY.after(now)) } else { plan.wake_at };
            let written = if !is_last {
                self.carry_out(tenant, target_spec, target, plan, now).await
            } else if leads && is_complete {
                target.record_store.finish_restore(&self.writer).await
            } else {
                Ok(())
            };
            if let Err(error) = written {
                if !error.is_conflict() {
                    tracing::warn!(tenant = %tenant.name, %error, "the reconcile will be retried");
                }
                return Some(RETRY.after(now));
            }
            if is_last {
                return due.into_iter().chain(target.repairs.next_due().filter(|_| leads)).min();
            }
        }
        None
    }

    async fn carry_out(
        &self,
        tenant: &Arc<TenantState>,
        target_spec: &TargetSpec,
        target: &mut TargetState,
        plan: Plan,
        now: Timestamp,
    ) -> Result<(), RecordStoreError> {
        let restore = target.record_store.unfinished_restore();
        let done = self.executor.execute(tenant, plan.steps, &mut target.rejections).await;
        let repairs = target.repairs.count(&done, &mut target.rejections, Timestamp::now());
        let mut events = Event::of_steps(target_spec, &done, repairs, now);
        if restore.is_some() {
            events.retain(|event| !matches!(&event.what, Happening::Repaired(change) if change.verb == Verb::Create));
        }
        self.history.emit(&tenant.name, events).await;
        if plan.records.is_empty() || !self.leadership.leads() {
            return Ok(());
        }
        let mut writes = tenant.record_writes.lock().await;
        *writes += 1;
        let written = target.record_store.write(&self.writer, &plan.records, &[]).await;
        // An event is true only once its record is stored. If a write lands although it seemed to fail, the next
        // refresh finds an unexplained change, and the audit emits what is missing.
        let is_true = |event: &Event| {
            written.is_ok() || event.function.as_ref().is_some_and(|it| target.record_store.has_written(it))
        };
        let events = plan.events.into_iter().filter(is_true).collect();
        self.history.emit(&tenant.name, events).await;
        written
    }

    /// Records a restore from a backup. The event's id and time come from the restore, so a repeat is not stored.
    async fn emit_restore(&self, target_spec: &TargetSpec, target: &mut TargetState) {
        if let Some(restore) = target.record_store.unfinished_restore()
            && target.emitted_restore.replace(restore.id.clone()).as_ref() != Some(&restore.id)
        {
            let event = Event::new(target_spec, None, Happening::Restored, &restore.id, restore.at);
            self.history.emit(&target_spec.tenant, vec![event]).await;
        }
    }

    fn publish(
        &self,
        target_spec: &TargetSpec,
        target: &mut TargetState,
        plan: &mut Plan,
        source_state: SourceState,
        is_ending: bool,
        at: Timestamp,
    ) {
        let is_setting_up = !plan.is_ready && plan.blocked.is_none() && plan.states.is_empty() && !is_ending;
        let vitals = self.vitals.get();
        let degraded =
            vitals.of_target(&target_spec.tenant, target_spec.id).into_iter().flatten().filter(|(name, it)| {
                let serving =
                    || Some(&target.record_store.records.functions.get(name)?.serving()?.revision.release.name);
                it.degraded_release().is_some_and(|release| serving() == Some(release))
            });
        let report = Arc::new(Report {
            degraded: degraded.map(|(name, _)| name.clone()).collect(),
            target: target_spec.clone(),
            at,
            source_state,
            is_busy: !plan.is_empty() || is_setting_up,
            is_ending,
            states: std::mem::take(&mut plan.states),
            blocked: plan.blocked.take(),
            suspension: target.record_store.records.head.suspension.clone(),
        });
        // A wait that has been reported as a failure must stay one, and not start its clock again.
        let is_waiting = report.is_waiting() || plan.is_overdue;
        target.unsettled_since = is_waiting.then(|| target.unsettled_since.unwrap_or(at));
        self.reports.publish(report);
    }
}
