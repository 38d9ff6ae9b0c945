//! One pass over a tenant: for each target, plan and execute until there is nothing to do but wait.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    Engine, Report, SourceState, TenantState,
    target::{QUICK_TO_RENDER, Rendering, TargetState},
    turn::within_turn,
};
use crate::cluster::{RecordStore, RecordStoreError};
use model::{
    names::{TargetId, TenantName},
    platform::{TargetSpec, Tenant},
    values::Span,
};
use planner::{Cause, Desired, Event, Job, JobState, Plan, Rollout, Snapshot, forecast::Forecast};

/// A pass that goes on this long yields, in case something keeps undoing its writes.
const MAX_ROUNDS: usize = 32;
const LONGEST_TURN: Duration = Duration::from_secs(10);
const RETRY: Span = Span::seconds(1);

impl Engine {
    /// Returns when the next pass is due, if one is due without anything happening.
    pub(super) async fn pass(self: Arc<Self>, name: TenantName) -> Option<Timestamp> {
        self.workload.note_pass(&name);
        let state = self.tenant(&name)?;
        let mut targets = state.targets.lock().await;
        // A crowd of new tenants takes turns, so that it fills neither the memory nor the way of the others' writes.
        let is_new = targets.get(&TargetId::PRODUCTION).is_none_or(|main| main.planned.is_none());
        let turn = if is_new { self.newcomers.acquire().await.ok() } else { None };
        let tenant = self.platform().tenants.get(&name)?.clone();
        let target_ids = self.target_ids(&state);
        targets
            .extract_if(.., |target_id, _| !target_ids.contains(target_id))
            .for_each(|(target_id, _)| self.forget_target(&name, target_id));
        let mut wake_at = None;
        let settle_each = async {
            let mut queue = VecDeque::from_iter(target_ids);
            while let Some(target_id) = queue.pop_front() {
                let target = targets.entry(target_id).or_insert_with(|| Box::new(TargetState::new(&name, target_id)));
                wake_at = wake_at.into_iter().chain(Box::pin(self.settle(&state, &tenant, target)).await).min();
                // A push to production does not wait for the rest of the previews.
                let pushed = state
                    .source_watcher
                    .lock()
                    .source_states
                    .get(&TargetId::PRODUCTION)
                    .and_then(|it| it.snapshot.clone());
                let is_waiting =
                    pushed.zip(targets.get(&TargetId::PRODUCTION)).is_some_and(|(it, main)| !main.has_planned(&it));
                if is_waiting && target_id != TargetId::PRODUCTION {
                    queue.push_front(TargetId::PRODUCTION);
                }
            }
        };
        within_turn(turn, LONGEST_TURN, settle_each).await;
        if targets.values().map(|target| target.functions()).sum::<usize>() <= QUICK_TO_RENDER {
            targets.values_mut().for_each(|target| target.rest());
        }
        tracing::debug!(tenant = %name, "pass ended");
        wake_at
    }

    /// Production, the previews that are wanted, and those of which something is left.
    pub(super) fn target_ids(&self, state: &TenantState) -> BTreeSet<TargetId> {
        let mut target_ids: BTreeSet<_> =
            state.source_watcher.lock().source_states.keys().copied().chain([TargetId::PRODUCTION]).collect();
        let inventory = &self.writer.cache.read().inventory;
        target_ids.extend(RecordStore::target_ids(&state.name, inventory));
        target_ids.extend(inventory.targets_of(&state.name));
        target_ids
    }

    pub(super) fn forget_target(&self, tenant: &TenantName, target_id: TargetId) {
        let id = (tenant.clone(), target_id);
        self.rollouts.note(&id, planner::RolloutProgress::default()).iter().for_each(|tenant| self.wake(tenant));
        self.reports.write().remove(&id);
    }

    async fn settle(
        self: &Arc<Self>,
        state: &Arc<TenantState>,
        tenant: &Arc<Tenant>,
        target: &mut TargetState,
    ) -> Option<Timestamp> {
        let id = (tenant.name.clone(), target.target_id);
        for round in 1.. {
            let term = self.lease.term();
            // Read anew each round, so that the newest commit always wins.
            let (source_state, is_ending) = {
                let source_watcher = state.source_watcher.lock();
                if source_watcher.term != term {
                    // It is being read again, and a pass follows.
                    return None;
                }
                let source_state = source_watcher.source_states.get(&id.1).cloned();
                let is_ending = source_state.is_none() && id.1 != TargetId::PRODUCTION && source_watcher.knows_previews;
                (source_state.unwrap_or_default(), is_ending)
            };
            if id.1 == TargetId::PRODUCTION
                && source_state.snapshot.is_none()
                && source_state.error.is_none()
                && self.mode != super::Mode::Serve
            {
                return None;
            }
            let rendering = target.rendering(self, tenant);
            let (place, is_new) =
                (&rendering.renderer.target, target.take_up(&rendering.renderer, source_state.snapshot.as_ref()).await);
            let (now, wanted) = (Timestamp::now(), if is_ending { Desired::Nothing } else { source_state.wanted() });
            let planned = target.observe(self, &rendering, self.rollouts.turn(&id), |observed| {
                planner::plan(planner::resolve(wanted, observed, now), observed, now)
            });
            let mut plan = planned.unwrap_or_else(|error| Plan {
                blocked: Some((Cause::infrastructure(error.to_string()), None)),
                ..Plan::default()
            });
            self.rollouts.note(&id, plan.rollout).iter().for_each(|tenant| self.wake(tenant));
            let leads = self.leads() && self.lease.term() == term;
            let jobs = if leads { std::mem::take(&mut plan.jobs) } else { Vec::new() };
            target.jobs.keep(jobs, self, state, &place.namespace);

            let is_last = plan.is_empty() || !leads || round == MAX_ROUNDS;
            let tip = source_state.snapshot.as_ref().map(|snapshot| &snapshot.commit);
            plan.events.iter_mut().for_each(|event| event.attribute(tip, &target.record_store.records));
            if is_last || is_new {
                self.publish(place, target, &mut plan, source_state, is_ending, now);
            }
            if is_last {
                return if round == MAX_ROUNDS { Some(RETRY.after(now)) } else { plan.wake_at };
            }
            if let Err(error) = self.carry_out(state, place, target, plan, now).await {
                if !error.is_conflict() {
                    tracing::warn!(tenant = %id.0, %error, "the pass will be tried again");
                }
                return Some(RETRY.after(now));
            }
        }
        None
    }

    async fn carry_out(
        &self,
        state: &Arc<TenantState>,
        place: &TargetSpec,
        target: &mut TargetState,
        plan: Plan,
        now: Timestamp,
    ) -> Result<(), RecordStoreError> {
        let done = self.execute(state, plan.steps, &mut target.rejections).await;
        // The events go first: they are true already, and after a crash they would be planned again under the same ids.
        self.emit([Event::of_steps(place, &done, now), plan.events].concat()).await;
        if !plan.records.is_empty() && self.leads() {
            target.record_store.write(&self.writer, &plan.records).await?;
        }
        Ok(())
    }

    fn publish(
        &self,
        place: &TargetSpec,
        target: &mut TargetState,
        plan: &mut Plan,
        source_state: SourceState,
        is_ending: bool,
        at: Timestamp,
    ) {
        let is_setting_up = !plan.is_ready && plan.blocked.is_none() && plan.states.is_empty() && !is_ending;
        let report = Arc::new(Report {
            target: place.clone(),
            at,
            source_state,
            is_busy: !plan.is_empty() || is_setting_up,
            is_ending,
            states: std::mem::take(&mut plan.states),
            blocked: plan.blocked.take(),
            suspension: target.record_store.records.head.suspension.clone(),
        });
        // A wait that has been reported as a failure must stay one, and not start its clock again.
        let is_waiting = !report.is_settled() || plan.is_overdue;
        target.unsettled_since = is_waiting.then(|| target.unsettled_since.unwrap_or(at));
        self.reports.write().insert((report.target.tenant.clone(), report.target.id), report.clone());
        drop(self.reported.send(report));
    }

    /// What deploying `snapshot` to production would do. It writes nothing.
    pub async fn forecast(
        &self,
        state: &Arc<TenantState>,
        tenant: &Arc<Tenant>,
        snapshot: &Arc<Snapshot>,
    ) -> Result<Forecast, RecordStoreError> {
        let mut target = TargetState::new(&tenant.name, TargetId::PRODUCTION);
        let rendering = target.rendering(self, tenant);
        target.take_up(&rendering.renderer, Some(snapshot)).await;
        let (now, wanted) = (Timestamp::now(), Desired::Current(snapshot));
        let jobs = target.observe(self, &rendering, Rollout::Go, |observed| {
            planner::plan(planner::Intents::default(), observed, now).jobs
        })?;
        for survey in jobs.into_iter().filter(|job| matches!(job, Job::Survey(_))) {
            let (key, outcome) = (survey.key(), self.run_job(survey, state, &tenant.namespace).await);
            target.jobs.states.insert(key, outcome.map_or_else(JobState::Failed, |()| JobState::Done));
        }
        let model = target.observe(self, &rendering, Rollout::Go, planner::forecast::Model::of)?;
        let Rendering { renderer, guardrails, capabilities, .. } = &*rendering;
        Ok(tokio::task::block_in_place(|| model.forecast(wanted, renderer, guardrails, capabilities, now)))
    }
}
