//! One pass over a tenant: for each target, plan and execute until there is nothing to do but wait.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Engine, Reading, Report, TenantState, jobs::Jobs};
use crate::{
    capabilities::Capabilities,
    cluster::{Shelf, ShelfError},
    names::{Slot, TenantName},
    plan::{
        self, Cause, Event, Job, JobState, Observed, Plan, Rejection, Rollout, Snapshot, Wanted, forecast::Forecast,
    },
    platform::Tenant,
    render::{Key, Renderer, guardrails::Guardrails},
    values::Span,
};

/// A pass that goes on this long yields, in case something keeps undoing its writes.
const MAX_ROUNDS: usize = 32;
const RETRY: Span = Span::seconds(1);
/// Rendering more functions than this at once would hold up other tenants, so it is done on the side.
const LARGE_SOURCE: usize = 64;

pub struct TargetState {
    tenant: Arc<Tenant>,
    capabilities: Arc<Capabilities>,
    renderer: Arc<Renderer>,
    guardrails: Guardrails,
    shelf: Shelf,
    jobs: Jobs,
    rejections: HashMap<Key, Rejection>,
    unsettled_since: Option<Timestamp>,
    planned: Option<Arc<Snapshot>>,
}

impl TargetState {
    fn new(engine: &Engine, tenant: &Arc<Tenant>, slot: Slot) -> Self {
        let (capabilities, target) = (engine.capabilities(), tenant.target(slot));
        let manages_fission = engine.platform().fission.manage_namespaces;
        Self {
            guardrails: Guardrails::new(engine.home(), tenant, &target.namespace, &capabilities, manages_fission),
            renderer: Arc::new(Renderer::new(engine.home().clone(), target)),
            shelf: Shelf::new(&tenant.name, slot),
            tenant: tenant.clone(),
            capabilities,
            jobs: Jobs::default(),
            rejections: HashMap::new(),
            unsettled_since: None,
            planned: None,
        }
    }

    /// Takes up a change to the platform file or to Fission.
    fn catch_up(&mut self, engine: &Engine, tenant: &Arc<Tenant>) {
        let manages_fission = engine.platform().fission.manage_namespaces;
        if self.tenant != *tenant
            || !Arc::ptr_eq(&self.capabilities, &engine.capabilities())
            || self.guardrails.manages_fission != manages_fission
        {
            let fresh = Self::new(engine, tenant, self.renderer.target.slot);
            if fresh.renderer.target != self.renderer.target {
                self.renderer = fresh.renderer;
            }
            (self.tenant, self.capabilities, self.guardrails) = (fresh.tenant, fresh.capabilities, fresh.guardrails);
        }
    }

    /// Gives `decide` everything that is observed, with the cache held still.
    fn observe<T>(
        &mut self,
        engine: &Engine,
        rollout: Rollout,
        decide: impl FnOnce(&Observed<'_>) -> T,
    ) -> Result<T, ShelfError> {
        self.jobs.collect();
        let (platform, activity) = (engine.platform(), engine.activity());
        let cache = engine.writer.cache.read();
        self.shelf.refresh(&cache.inventory, engine.home())?;
        Ok(decide(&Observed {
            renderer: &self.renderer,
            guardrails: &self.guardrails,
            capabilities: &self.capabilities,
            inventory: &cache.inventory,
            vanished: &cache.vanished,
            records: &self.shelf.records,
            jobs: &self.jobs.states,
            rejections: &self.rejections,
            rollout,
            reaper: &platform.reaper,
            activity: &activity,
            unsettled_since: self.unsettled_since,
        }))
    }

    /// True if `snapshot` has not been planned before.
    async fn take_up(&mut self, snapshot: Option<&Arc<Snapshot>>) -> bool {
        let Some(snapshot) =
            snapshot.filter(|it| self.planned.as_ref().is_none_or(|planned| !Arc::ptr_eq(planned, it)))
        else {
            return false;
        };
        (self.planned, self.unsettled_since) = (Some(snapshot.clone()), None);
        self.renderer.trim(snapshot.source.functions.len());
        if snapshot.source.functions.len() > LARGE_SOURCE {
            let (renderer, snapshot) = (self.renderer.clone(), snapshot.clone());
            let render = move || {
                snapshot
                    .source
                    .functions
                    .values()
                    .flat_map(|it| &it.definition)
                    .for_each(|it| drop(renderer.version(&it.version)))
            };
            drop(tokio::task::spawn_blocking(render).await);
        }
        true
    }
}

impl Engine {
    /// Returns when the next pass is due, if one is due without anything happening.
    pub(super) async fn pass(self: Arc<Self>, name: TenantName) -> Option<Timestamp> {
        self.workload.note_pass(&name);
        let (state, tenant) = (self.tenant(&name)?, self.platform().tenants.get(&name)?.clone());
        let mut targets = state.targets.lock().await;
        let slots = self.slots(&state);
        targets.extract_if(.., |slot, _| !slots.contains(slot)).for_each(|(slot, _)| self.forget_target(&name, slot));
        let mut wake_at = None;
        for slot in slots {
            let target = targets.entry(slot).or_insert_with(|| TargetState::new(&self, &tenant, slot));
            wake_at = wake_at.into_iter().chain(self.settle(&state, &tenant, target).await).min();
        }
        tracing::debug!(tenant = %name, "pass ended");
        wake_at
    }

    /// Production, the previews that are wanted, and those of which something is left.
    pub(super) fn slots(&self, state: &TenantState) -> BTreeSet<Slot> {
        let mut slots: BTreeSet<_> = state.feed.lock().readings.keys().copied().chain([Slot::Main]).collect();
        let inventory = &self.writer.cache.read().inventory;
        slots.extend(Shelf::slots(&state.name, inventory));
        slots.extend(inventory.slots_of(&state.name));
        slots
    }

    pub(super) fn forget_target(&self, tenant: &TenantName, slot: Slot) {
        let id = (tenant.clone(), slot);
        self.rollouts.note(&id, plan::RolloutProgress::default()).iter().for_each(|tenant| self.wake(tenant));
        self.reports.write().remove(&id);
    }

    async fn settle(
        self: &Arc<Self>,
        state: &Arc<TenantState>,
        tenant: &Arc<Tenant>,
        target: &mut TargetState,
    ) -> Option<Timestamp> {
        let id = (tenant.name.clone(), target.renderer.target.slot);
        for round in 1.. {
            target.catch_up(self, tenant);
            let term = self.lease.term();
            // Read anew each round, so that the newest commit always wins.
            let (reading, is_ending) = {
                let feed = state.feed.lock();
                if feed.term != term {
                    // It is being read again, and a pass follows.
                    return None;
                }
                let reading = feed.readings.get(&id.1).cloned();
                let is_ending = reading.is_none() && id.1 != Slot::Main && feed.knows_previews;
                (reading.unwrap_or_default(), is_ending)
            };
            if id.1 == Slot::Main
                && reading.snapshot.is_none()
                && reading.error.is_none()
                && self.mode != super::Mode::Serve
            {
                return None;
            }
            let is_new = target.take_up(reading.snapshot.as_ref()).await;
            let (now, wanted) = (Timestamp::now(), if is_ending { Wanted::Nothing } else { reading.wanted() });
            let planned = target.observe(self, self.rollouts.turn(&id), |observed| {
                plan::plan(plan::resolve(wanted, observed, now), observed, now)
            });
            let mut plan = planned.unwrap_or_else(|error| Plan {
                blocked: Some((Cause::infrastructure(error.to_string()), None)),
                ..Plan::default()
            });
            self.rollouts.note(&id, plan.rollout).iter().for_each(|tenant| self.wake(tenant));
            let leads = self.leads() && self.lease.term() == term;
            let jobs = if leads { std::mem::take(&mut plan.jobs) } else { Vec::new() };
            target.jobs.keep(jobs, self, state, &target.renderer.target.namespace);

            let is_last = plan.is_empty() || !leads || round == MAX_ROUNDS;
            let tip = reading.snapshot.as_ref().map(|snapshot| &snapshot.commit);
            plan.events.iter_mut().for_each(|event| event.attribute(tip, &target.shelf.records));
            if is_last || is_new {
                self.publish(target, &mut plan, reading, is_ending, now);
            }
            if is_last {
                return if round == MAX_ROUNDS { Some(RETRY.after(now)) } else { plan.wake_at };
            }
            if let Err(error) = self.carry_out(state, target, plan, now).await {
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
        target: &mut TargetState,
        plan: Plan,
        now: Timestamp,
    ) -> Result<(), ShelfError> {
        let done = self.execute(state, plan.steps, &mut target.rejections).await;
        // The events go first: they are true already, and after a crash they would be planned again under the same ids.
        self.tell([Event::of_steps(&target.renderer.target, &done, now), plan.events].concat()).await;
        if !plan.records.is_empty() && self.leads() {
            target.shelf.write(&self.writer, &plan.records).await?;
        }
        Ok(())
    }

    fn publish(&self, target: &mut TargetState, plan: &mut Plan, reading: Reading, is_ending: bool, at: Timestamp) {
        let is_setting_up = !plan.is_ready && plan.blocked.is_none() && plan.states.is_empty() && !is_ending;
        let report = Arc::new(Report {
            target: target.renderer.target.clone(),
            at,
            reading,
            is_busy: !plan.is_empty() || is_setting_up,
            is_ending,
            states: std::mem::take(&mut plan.states),
            blocked: plan.blocked.take(),
            suspension: target.shelf.records.head.suspension.clone(),
        });
        // A wait that has been reported as a failure must stay one, and not start its clock again.
        let is_waiting = !report.is_settled() || plan.is_overdue;
        target.unsettled_since = is_waiting.then(|| target.unsettled_since.unwrap_or(at));
        self.reports.write().insert((report.target.tenant.clone(), report.target.slot), report.clone());
        drop(self.reported.send(report));
    }

    /// What deploying `snapshot` to production would do. It writes nothing.
    pub async fn forecast(
        &self,
        state: &Arc<TenantState>,
        tenant: &Arc<Tenant>,
        snapshot: &Arc<Snapshot>,
    ) -> Result<Forecast, ShelfError> {
        let mut target = TargetState::new(self, tenant, Slot::Main);
        target.take_up(Some(snapshot)).await;
        let (now, wanted) = (Timestamp::now(), Wanted::Current(snapshot));
        let jobs =
            target.observe(self, Rollout::Go, |observed| plan::plan(plan::Intents::default(), observed, now).jobs)?;
        for survey in jobs.into_iter().filter(|job| matches!(job, Job::Survey(_))) {
            let (key, outcome) = (survey.key(), self.run_job(survey, state, &tenant.namespace).await);
            target.jobs.states.insert(key, outcome.map_or_else(JobState::Failed, |()| JobState::Done));
        }
        let model = target.observe(self, Rollout::Go, plan::forecast::Model::of)?;
        let TargetState { renderer, guardrails, capabilities, .. } = &target;
        Ok(tokio::task::block_in_place(|| model.forecast(wanted, renderer, guardrails, capabilities, now)))
    }
}
