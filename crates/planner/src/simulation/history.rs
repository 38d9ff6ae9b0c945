//! One history: a stormy stretch, a calm in which all must settle, and a last good commit that must go live.

use std::sync::Arc;

use fastrand::Rng;

use super::{
    cluster::{Cluster, Facts},
    controller::{Controller, Memory},
    invariants::{self, Checked, Invariant},
    repo::Repo,
};
use crate::{
    Action, Commit, Follows, Job, JobState, Manual, Observed, Pin, Plan, Records, RejectionKind, Snapshot, Suspension,
    capabilities::{Capabilities, Installation, Tenancy},
    render::{Kind, Renderer, guardrails::Guardrails},
};
use model::{
    digest::Digest,
    names::{Namespace, TargetId},
    platform::{RepoUrl, Tenant},
    source::{Context, Scanner, SecretSource, fixture},
    values::Span,
};

/// One tenant's name begins with the other's, and the first has a preview.
const TARGETS: [(&str, TargetId); 3] =
    [("acme", TargetId::PRODUCTION), ("acme-corp", TargetId::PRODUCTION), ("acme", TargetId::preview(1))];
const MAX_ROUNDS: usize = 200;

/// What all histories share.
pub struct Stage {
    home: Namespace,
    capabilities: Capabilities,
    scanners: Vec<Scanner>,
    blobs: fixture::Repo,
    facts: Facts,
    controllers: Vec<Controller>,
    /// With every namespace set up, where most histories start.
    prepared: Cluster,
    pub tally: Tally,
}

#[derive(Debug, Default)]
pub struct Tally {
    histories: u64,
    commits: u64,
    writes: u64,
    spoiled_writes: u64,
    crashes: u64,
}

impl Stage {
    pub fn new() -> Self {
        let home: Namespace = "fission-gitops".parse().unwrap();
        let tenants = TARGETS
            .map(|(name, target_id)| (Tenant::new(name.parse().unwrap(), RepoUrl::Local(name.into())), target_id));
        let listed = tenants.iter().map(|(tenant, target_id)| tenant.target(*target_id).namespace).collect();
        let fission = Installation { listed, ..Installation::plain(Tenancy::Static) };
        let capabilities = Capabilities { running: Some(Arc::new(fission)), ..Capabilities::assumed(None) };
        let (mut scanners, mut controllers, mut prepared) = (Vec::new(), Vec::new(), Cluster::default());
        for (tenant, target_id) in tenants {
            let target = tenant.target(target_id);
            let guardrails = Guardrails::new(&home, &tenant, &target.namespace, &capabilities, true);
            guardrails.objects().for_each(|it| prepared.model.put(it.key.kind, it.body(), &home, prepared.now));
            scanners.push(Scanner::new(Context { target: target.clone(), ..fixture::context(target_id) }));
            controllers.push(Controller {
                renderer: Arc::new(Renderer::new(home.clone(), target, capabilities.precedence())),
                guardrails: Arc::new(guardrails),
                repo: Repo::default(),
                tip: None,
                git_is_down: false,
                records: Records::default(),
                memory: Memory::default(),
            });
        }
        let (blobs, facts, tally) = Default::default();
        Self { home, capabilities, scanners, blobs, facts, controllers, prepared, tally }
    }
}

pub struct History<'a> {
    stage: &'a mut Stage,
    rng: Rng,
    cluster: Cluster,
    controllers: Vec<Controller>,
    is_stormy: bool,
    pub story: Vec<String>,
}

impl<'a> History<'a> {
    pub fn new(stage: &'a mut Stage, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let cluster = if rng.u8(..8) == 0 { Cluster::default() } else { stage.prepared.clone() };
        let controllers = stage.controllers[..rng.usize(1..=TARGETS.len())].to_vec();
        stage.tally.histories += 1;
        Self { stage, rng, cluster, controllers, is_stormy: true, story: Vec::new() }
    }

    pub fn play(&mut self) -> Checked {
        let all = 0..self.controllers.len();
        all.clone().for_each(|target| self.push(target));
        for _ in 0..self.rng.u8(4..16) {
            let target = if self.rng.bool() { 0 } else { self.rng.usize(all.clone()) };
            self.happen(target);
            for _ in 0..self.rng.u8(..7) {
                self.pass(target)?;
                self.let_fission_work();
            }
        }

        self.story.push("-- the faults end, though git or the router may stay down".to_owned());
        self.is_stormy = false;
        // As `sync::jobs` does after a minute.
        for controller in &mut self.controllers {
            controller.memory.jobs.retain(|_, state| !matches!(state, JobState::Failed(_)));
        }
        self.settle()?;
        self.controllers.iter().try_for_each(invariants::is_final)?;
        if !self.cluster.router_is_down {
            self.controllers
                .iter()
                .try_for_each(|controller| invariants::bears_no_grudge(controller, &self.stage.facts))?;
        }

        self.story.push("-- all is mended".to_owned());
        self.cluster.router_is_down = false;
        for target in all.clone() {
            let controller = &mut self.controllers[target];
            (controller.git_is_down, controller.records.head.suspension) = (false, None);
            if controller.tip.is_some() {
                controller.repo.mend();
                self.commit(target);
            }
        }
        self.settle()?;
        self.controllers.iter().try_for_each(|controller| invariants::has_converged(controller, &self.cluster))
    }

    fn happen(&mut self, target: usize) {
        let (controller, now) = (&mut self.controllers[target], self.cluster.now);
        let manual = Manual { by: "admin".to_owned(), reason: String::new(), at: now };
        let what = match self.rng.u8(..24) {
            0 | 1 => {
                controller.git_is_down ^= true;
                format!("git is down: {}", controller.git_is_down)
            }
            2 => {
                self.cluster.router_is_down ^= true;
                format!("the router is down: {}", self.cluster.router_is_down)
            }
            3 => {
                controller.records = Records::default();
                "the records are lost".to_owned()
            }
            4..=6 => {
                let namespace = Some(&controller.renderer.target.namespace);
                let objects = self
                    .cluster
                    .objects(|live| live.key.namespace.as_ref() == namespace && live.key.kind >= Kind::Secret);
                let Some(live) = self.rng.choice(objects) else { return };
                if live.key.kind.is_trigger() && self.rng.bool() {
                    self.cluster
                        .model
                        .inventory
                        .insert(Arc::new(Observed { fingerprint: Digest::of(&()), ..Observed::clone(&live) }));
                    format!("someone edits {live:?}")
                } else {
                    self.cluster.delete(&live.key);
                    format!("someone deletes {live:?}")
                }
            }
            7 | 8 => {
                let mut records = controller.records.functions.iter_mut();
                let Some((name, record)) = records.find(|(_, it)| it.serving().is_some() && !it.previous.is_empty())
                else {
                    return;
                };
                let earlier = record.previous[0].clone();
                let pin = Pin { revision: earlier.revision, commit: earlier.commit, manual };
                Arc::make_mut(record).follows = Follows::Rollback(pin.into());
                format!("{name} is rolled back")
            }
            9 => {
                let until = self.rng.bool().then(|| Span::seconds(300).after(now));
                controller.records.head.suspension = Some(Suspension { until, manual, locked: false });
                format!("suspended until {until:?}")
            }
            10 => {
                let approvals = controller.memory.states.iter().filter_map(|(_, status)| status.approval);
                controller.records.head.approvals.extend(approvals);
                "approved".to_owned()
            }
            11 => {
                self.cluster.now = Span::seconds(self.rng.u32(..1200)).after(now);
                format!("it is now {}", self.cluster.now)
            }
            12..=14 if controller.renderer.target.id != TargetId::PRODUCTION => {
                controller.tip = None;
                "the pull request is closed".to_owned()
            }
            _ => return self.push(target),
        };
        self.emit(target, what);
    }

    fn emit(&mut self, target: usize, what: String) {
        self.story.push(format!("{}: {what}", self.controllers[target].name()));
    }

    fn push(&mut self, target: usize) {
        let repo = self.controllers[target].repo.edit(&mut self.rng);
        self.emit(target, format!("push {repo}"));
        self.commit(target);
    }

    fn commit(&mut self, target: usize) {
        let (Stage { scanners, blobs, facts, tally, .. }, controller) =
            (&mut *self.stage, &mut self.controllers[target]);
        let root = blobs.tree(&controller.repo.files());
        let source = scanners[target].scan(&root, &SecretSource::Branch(root.clone()), blobs).unwrap();
        for (name, declared) in &source.functions {
            let data = declared.definition.iter().flat_map(|definition| &definition.data);
            facts.data.extend(data.map(|data| (data.reference(), data.clone())));
            if let Some(package) = declared.definition.as_ref().and_then(|it| it.revision.package()) {
                facts.code.insert(package.name.as_str().into(), controller.repo.functions[name.as_str()].code);
            }
        }
        tally.commits += 1;
        let commit = Commit {
            id: format!("{:040x}", tally.commits).parse().unwrap(),
            summary: String::new(),
            author: String::new(),
            confirms_deletion: controller.repo.confirms_deletion,
            signature: Default::default(),
        };
        controller.tip = Some(Arc::new(Snapshot { commit, source }));
    }

    /// Plans and writes until there is nothing to do but wait. False if there was nothing from the start.
    fn pass(&mut self, target: usize) -> Result<bool, invariants::Violation> {
        for round in 0..MAX_ROUNDS {
            let plan = self.controllers[target].plan(&self.cluster, &self.stage.capabilities);
            if plan.is_empty() {
                return Ok(round > 0);
            }
            invariants::is_sound_plan(&plan, &self.controllers[target])?;
            // In a storm, the next event may well come in the middle of a pass.
            if !self.carry_out(target, plan)? || (self.is_stormy && self.rng.u8(..8) == 0) {
                return Ok(true);
            }
        }
        Invariant::Converges.broken("a pass never ends")
    }

    /// Any write may be refused, lose its answer, or be the last before a crash. False after a crash.
    fn carry_out(&mut self, target: usize, mut plan: Plan) -> Result<bool, invariants::Violation> {
        self.rng.shuffle(&mut plan.steps);
        for step in &plan.steps {
            let (is_applied, rejected) = match self.is_stormy.then(|| self.rng.u8(..40)) {
                Some(0) => return Ok(self.crash()),
                Some(1 | 2) => (false, Some(RejectionKind::Passing)),
                Some(3) => (false, Some(RejectionKind::Refused)),
                Some(4) => (true, Some(RejectionKind::Passing)),
                _ => (true, None),
            };
            let verb = if step.action.object().is_some() { "write" } else { "delete" };
            self.emit(target, format!("  {verb} {} {:?}", step.action.key(), (is_applied, rejected)));
            invariants::is_sound_step(step, &self.controllers[target], &self.cluster, &self.stage.facts)?;
            if is_applied {
                self.cluster.apply(&step.action, &self.stage.home, &mut self.stage.facts);
            }
            self.controllers[target].note(step, rejected, self.cluster.now);
            self.stage.tally.writes += 1;
            self.stage.tally.spoiled_writes += u64::from(rejected.is_some());
        }
        if !plan.records.is_empty() && self.is_stormy && self.rng.u8(..12) == 0 {
            // Records lie in several ConfigMaps, so some may have been written.
            plan.records.functions.retain(|_, _| self.rng.bool());
            self.controllers[target].records.apply(plan.records);
            return Ok(self.crash());
        }
        for (name, record) in &plan.records.functions {
            let serving = record.as_ref().and_then(|it| Some(it.serving()?.revision.release.name.as_str()));
            let failure = record.as_ref().and_then(|it| Some(it.failure()?.cause.kind));
            self.emit(target, format!("  record {name}: serving {serving:?}, failure {failure:?}"));
        }
        self.controllers[target].records.apply(plan.records);
        Ok(true)
    }

    fn crash(&mut self) -> bool {
        self.story.push("crash".to_owned());
        self.stage.tally.crashes += 1;
        self.controllers.iter_mut().for_each(|controller| controller.memory = Memory::default());
        false
    }

    /// False if it had nothing to do.
    fn let_fission_work(&mut self) -> bool {
        let (rng, facts, is_stormy) = (&mut self.rng, &mut self.stage.facts, self.is_stormy);
        self.cluster.now = Span::seconds(1).after(self.cluster.now);
        let mut has_worked = false;
        for Controller { memory, renderer, .. } in &mut self.controllers {
            for (key, job) in std::mem::take(&mut memory.running) {
                if !is_stormy || rng.u8(..4) > 0 {
                    let state = self.cluster.finish(&job, facts, is_stormy.then_some(rng));
                    if let (Job::Restore(data), JobState::Done) = (&job, &state) {
                        let object = renderer.data(&facts.data[data]);
                        self.cluster.apply(&Action::Create(object), &renderer.installation, facts);
                    }
                    memory.jobs.insert(key, state);
                    has_worked = true;
                }
            }
        }
        self.cluster.tick(facts, || !is_stormy || rng.u8(..4) > 0) || has_worked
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
        self.controllers.iter().filter(|controller| !controller.git_is_down).try_for_each(|controller| {
            let mut restarted = Controller { memory: Memory::default(), ..controller.clone() };
            invariants::is_idle(&restarted.plan(&self.cluster, &self.stage.capabilities))
        })
    }
}
