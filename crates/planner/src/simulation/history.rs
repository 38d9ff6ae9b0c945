//! One history: a stormy stretch, a calm in which all must settle, and a last good commit that must go live.

use std::sync::Arc;

use fastrand::Rng;
use jiff::SignedDuration;
use model::values::Span;

use super::{
    cluster::Cluster,
    controller::{Controller, Memory},
    invariants::{Checked, Invariant, Violation, plans, settled, steps::Scene},
    platform::Terms,
    stage::{Stage, TARGETS},
    watch::Watch,
};
use crate::{Action, Happening, Job, JobState, Plan, Records, RejectionKind, Rollout, Step, render::Kind};

const MAX_ROUNDS: usize = 200;

pub struct History<'a> {
    pub stage: &'a mut Stage,
    pub rng: Rng,
    pub cluster: Cluster,
    pub watch: Watch,
    pub controllers: Vec<Controller>,
    is_stormy: bool,
    pub story: Vec<String>,
}

impl<'a> History<'a> {
    pub fn new(stage: &'a mut Stage, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let cluster = if rng.u8(..8) == 0 { Cluster::default() } else { stage.prepared.clone() };
        let targets = 0..rng.usize(1..=TARGETS.len());
        let controllers = targets.map(|target| Controller::new(stage.setup(target, Terms::FIRST))).collect();
        stage.tally.histories += 1;
        Self { stage, rng, cluster, watch: Watch::default(), controllers, is_stormy: false, story: Vec::new() }
    }

    pub fn play(&mut self) -> Checked {
        if self.rng.u8(..3) > 0 {
            self.warm_up()?;
        }
        self.storm()?;
        self.calm()?;
        self.mend()
    }

    /// Deploys two good commits, so that the storm finds releases that serve and releases to go back to. Half of the
    /// time it also begins with a third, whose releases are still on trial.
    fn warm_up(&mut self) -> Checked {
        for version in 0..self.rng.u8(2..=3) {
            self.is_stormy = version == 2;
            let repo = self.controllers[0].repo.release(version, &mut self.rng);
            self.emit(0, format!("push {repo}"));
            self.commit(0);
            for _ in 0..if self.is_stormy { 4 } else { MAX_ROUNDS } {
                if !(self.pass(0)? | self.let_fission_work()) {
                    break;
                }
            }
        }
        Ok(())
    }

    fn storm(&mut self) -> Checked {
        self.is_stormy = true;
        let all = 0..self.controllers.len();
        for target in all.clone() {
            if self.controllers[target].tip.is_none() {
                self.push(target);
            }
        }
        for _ in 0..self.rng.u8(4..20) {
            let target = if self.rng.bool() { 0 } else { self.rng.usize(all.clone()) };
            self.happen(target)?;
            for _ in 0..self.rng.u8(..7) {
                self.pass(target)?;
                self.let_fission_work();
            }
        }
        Ok(())
    }

    fn calm(&mut self) -> Checked {
        self.story.push("-- the faults end, though git or the router may stay down".to_owned());
        self.is_stormy = false;
        self.watch.catch_up();
        for controller in &mut self.controllers {
            // The program forgets a failed job after a minute, and every target gets its turn in the end.
            controller.memory.jobs.retain(|_, state| !matches!(state, JobState::Failed(_)));
            if controller.rollout == Rollout::Wait {
                controller.rollout = Rollout::Go;
            }
        }
        self.settle()?;
        for controller in &self.controllers {
            settled::is_final(controller)?;
            settled::obeys_the_plan(controller, &self.cluster, &self.stage.facts)?;
            settled::ledger_matches_live_functions(controller, &self.cluster)?;
            if !self.cluster.router_is_down {
                settled::has_no_open_rollout(controller, &self.cluster)?;
                settled::bears_no_grudge(controller, &self.stage.facts)?;
            }
        }
        Ok(())
    }

    fn mend(&mut self) -> Checked {
        self.story.push("-- all is mended".to_owned());
        self.cluster.router_is_down = false;
        for target in 0..self.controllers.len() {
            self.resume_everything(target);
            let mut terms = self.controllers[target].setup.terms;
            terms.mend();
            self.change_platform(target, terms);
            let controller = &mut self.controllers[target];
            (controller.git_is_down, controller.rollout) = (false, Rollout::Go);
            if controller.tip.is_some() {
                controller.repo.mend();
                self.commit(target);
            }
        }
        self.settle()?;
        self.controllers.iter().try_for_each(|controller| {
            settled::has_converged(controller, &self.cluster)?;
            settled::obeys_the_plan(controller, &self.cluster, &self.stage.facts)?;
            settled::ledger_matches_every_trigger(controller, &self.cluster)
        })
    }

    pub fn emit(&mut self, target: usize, what: String) {
        self.story.push(format!("{}: {what}", self.controllers[target].name()));
    }

    /// The records of the tenant's production, for a preview.
    pub fn production_of(&self, target: usize) -> Option<&Records> {
        self.controllers[target].target().is_temporary.then(|| &self.controllers[0].records)
    }

    /// Plans and writes until there is nothing to do but wait. False if there was nothing from the start.
    fn pass(&mut self, target: usize) -> Result<bool, Violation> {
        let production = self.production_of(target).cloned();
        // The clock stands still within a pass, which is the worst case for whatever it is to tell apart.
        self.cluster.now += SignedDuration::from_millis(1);
        for round in 0..MAX_ROUNDS {
            let view = self.watch.view(&self.cluster);
            let plan = self.controllers[target].plan(&self.cluster, view, production.as_ref(), self.stage);
            self.stage.tally.stale_plans += u64::from(self.watch.lags());
            if plan.is_empty() {
                self.controllers[target].audit(view, self.cluster.now)?;
                return Ok(round > 0);
            }
            plans::is_sound(&plan, &self.controllers[target])?;
            let has_survived = self.write_steps(target, &plan.steps)? && self.write_records(target, plan)?;
            // In a storm, the next event may well come in the middle of a pass.
            if !has_survived || (self.is_stormy && self.rng.u8(..8) == 0) {
                return Ok(true);
            }
        }
        Invariant::Converges.broken("a pass never ends")
    }

    /// Any write may be refused, lose its answer, or be the last before a crash. False after a crash.
    fn write_steps(&mut self, target: usize, steps: &[Step]) -> Result<bool, Violation> {
        let mut steps: Vec<_> = steps.iter().collect();
        self.rng.shuffle(&mut steps);
        for step in steps {
            // Before it deletes a Function, the executor asks the API server which triggers point at it.
            if self.watch.lags() && self.deletes_a_function_in_use(step) {
                self.controllers[target].note(step, Some(RejectionKind::Passing), self.cluster.now);
                continue;
            }
            let (is_applied, rejected) = match self.is_stormy.then(|| self.rng.u8(..40)) {
                Some(0) => return Ok(self.crash()),
                _ if self.cluster.conflicts_with(&step.action) => (false, Some(RejectionKind::Passing)),
                Some(1 | 2) => (false, Some(RejectionKind::Passing)),
                Some(3) => (false, Some(RejectionKind::Refused)),
                Some(4) => (true, Some(RejectionKind::Passing)),
                _ => (true, None),
            };
            let verb = if step.action.object().is_some() { "write" } else { "delete" };
            self.emit(target, format!("  {verb} {} {:?}", step.action.key(), (is_applied, rejected)));
            let (controller, cluster, facts) = (&self.controllers[target], &self.cluster, &self.stage.facts);
            Scene { controller, cluster, view: self.watch.view(cluster), facts }.allows(step)?;
            if is_applied {
                self.cluster.apply(&step.action, &self.stage.home, &mut self.stage.facts);
            }
            if rejected.is_none() {
                self.watch.see(step.action.key(), &self.cluster);
            }
            self.controllers[target].note(step, rejected, self.cluster.now);
            self.stage.tally.writes += 1;
            self.stage.tally.spoiled_writes += u64::from(rejected.is_some());
        }
        Ok(true)
    }

    fn deletes_a_function_in_use(&self, step: &Step) -> bool {
        let Action::Delete(doomed) = &step.action else { return false };
        let mut objects = self.cluster.model.inventory.all().filter(|live| live.key.namespace == doomed.key.namespace);
        let target = (Kind::Function, doomed.key.name.clone());
        doomed.key.kind == Kind::Function && objects.any(|live| live.references().contains(&target))
    }

    /// The records come first, so a crash can lose their events. False after a crash.
    fn write_records(&mut self, target: usize, Plan { mut records, mut events, .. }: Plan) -> Result<bool, Violation> {
        let crashes = !records.is_empty() && self.is_stormy && self.rng.u8(..12) == 0;
        if crashes {
            // Records lie in several ConfigMaps, so some may have been written.
            records.functions.retain(|_, _| self.rng.bool());
            events.clear();
            self.controllers[target].ledger.is_behind = true;
        }
        for (name, record) in &records.functions {
            let serving = record.as_ref().and_then(|it| Some(it.serving()?.revision.release.name.as_str()));
            let failure = record.as_ref().and_then(|it| Some(it.failure()?.cause.kind));
            self.emit(target, format!("  record {name}: serving {serving:?}, failure {failure:?}"));
        }
        let controller = &mut self.controllers[target];
        controller.records.apply(records);
        for event in &events {
            controller.ledger.append(event);
            self.stage.tally.steps += u64::from(matches!(event.what, Happening::Shifted { .. }));
            self.stage.tally.take_backs +=
                u64::from(matches!(event.what, Happening::Deployed { because: Some(_), .. }));
            self.stage.tally.expiries += u64::from(matches!(event.what, Happening::Expired { .. }));
        }
        settled::ledger_matches_the_records(controller)?;
        Ok(!crashes || self.crash())
    }

    fn crash(&mut self) -> bool {
        self.story.push("crash".to_owned());
        self.stage.tally.crashes += 1;
        self.watch.catch_up();
        for controller in &mut self.controllers {
            controller.memory = Memory::default();
            // Only what is in their stored form survives.
            for record in controller.records.functions.values_mut() {
                *record = Arc::new(serde_json::from_str(&model::text::json(&**record)).unwrap());
            }
        }
        false
    }

    /// False if it had nothing to do.
    fn let_fission_work(&mut self) -> bool {
        self.cluster.now = Span::seconds(1).after(self.cluster.now);
        let has_finished_jobs = self.finish_jobs();
        let has_worked = self.cluster.tick(&self.stage.facts, || !self.is_stormy || self.rng.u8(..4) > 0);
        if self.watch.lags() {
            match self.rng.choice(Kind::ALL).filter(|_| self.rng.u8(..8) > 0) {
                Some(kind) => self.watch.see_kind(*kind, &self.cluster),
                None => {
                    self.story.push("the watch catches up".to_owned());
                    self.watch.catch_up();
                }
            }
        }
        has_finished_jobs || has_worked
    }

    fn finish_jobs(&mut self) -> bool {
        let mut has_finished = false;
        for Controller { memory, setup, .. } in &mut self.controllers {
            for (key, job) in std::mem::take(&mut memory.running) {
                // A trial lasts long enough for other things to happen in the middle of it.
                if self.is_stormy && self.rng.u8(..4) < if matches!(job, Job::Trial(..)) { 3 } else { 1 } {
                    continue;
                }
                let state = self.cluster.finish(&job, &self.stage.facts, self.is_stormy.then_some(&mut self.rng));
                let create = match (&job, &state) {
                    (Job::Restore(data), JobState::Done) => {
                        Some(Action::Create(setup.renderer.data(&self.stage.facts.data[data])))
                    }
                    (Job::Upload(upload), JobState::Done) => {
                        Some(Action::Pack(upload.object.clone(), upload.package.clone()))
                    }
                    _ => None,
                };
                if let Some(create) = create {
                    if !self.cluster.conflicts_with(&create) {
                        self.story.push(format!("a job made {}", create.key()));
                        self.cluster.apply(&create, &self.stage.home, &mut self.stage.facts);
                        self.stage.tally.restores += u64::from(matches!(job, Job::Restore(_)));
                    }
                    self.watch.see(create.key(), &self.cluster);
                }
                memory.jobs.insert(key, state);
                has_finished = true;
            }
        }
        has_finished
    }

    /// Runs on until nothing is left to wake a pass, and then starts the program afresh.
    fn settle(&mut self) -> Checked {
        for _ in 0..MAX_ROUNDS {
            let mut is_woken = false;
            for target in 0..self.controllers.len() {
                is_woken |= self.pass(target)?;
            }
            if self.let_fission_work() || is_woken {
                continue;
            }
            match self.controllers.iter().filter_map(|controller| controller.memory.wake_at).min() {
                Some(wake_at) => self.cluster.now = self.cluster.now.max(wake_at),
                None => return self.sync_again(),
            }
        }
        Invariant::Settles.broken("the work never ends")
    }

    fn sync_again(&self) -> Checked {
        let mut reading = self.controllers.iter().enumerate().filter(|(_, controller)| !controller.git_is_down);
        reading.try_for_each(|(target, controller)| {
            let mut restarted = Controller { memory: Memory::default(), ..controller.clone() };
            let view = self.watch.view(&self.cluster);
            plans::is_idle(
                &restarted.plan(&self.cluster, view, self.production_of(target), self.stage),
                self.cluster.router_is_down,
            )
        })
    }
}
