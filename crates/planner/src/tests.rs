//! The planner against a cluster in memory, with and without a running Fission.

use std::sync::Arc;

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use super::{
    forecast::{Model, body_of},
    *,
};
use crate::{
    capabilities::{Capabilities, Installation, Precedence, Tenancy},
    render::{Kind, Renderer, guardrails::Guardrails},
};
use model::{
    names::{Namespace, TargetId},
    source::{Context, fixture},
};

mod combined;
mod guardrails;
mod plans;
mod properties;
mod rollouts;

struct Bench {
    model: Model,
    renderer: Renderer,
    guardrails: Guardrails,
    capabilities: Capabilities,
    snapshot: Snapshot,
    has_ended: bool,
    rollout: Rollout,
    now: Timestamp,
}

fn snapshot<P: AsRef<str>, T: AsRef<str>>(files: &[(P, T)]) -> Snapshot {
    let commit = json!({ "id": "1".repeat(40), "summary": "", "author": "", "confirmsDeletion": true });
    Snapshot { commit: serde_json::from_value(commit).unwrap(), source: fixture::scan(files) }
}

fn python(code: &str, settings: &str) -> Snapshot {
    snapshot(&[
        ("a/function.yaml", format!("runtime: python\n{settings}").as_str()),
        ("a/main.py", &format!("main = str # {code}")),
    ])
}

impl Bench {
    fn new(tenancy: Option<Tenancy>, snapshot: Snapshot) -> Self {
        let (tenant, home) = (fixture::tenant(), "home".parse::<Namespace>().unwrap());
        let running = tenancy.map(|tenancy| Installation {
            listed: [tenant.namespace.clone()].into(),
            prunes_archives: tenancy != Tenancy::Static,
            ..Installation::plain(tenancy)
        });
        let capabilities =
            Capabilities { running: running.map(Arc::new), modern_triggers: false, ..Capabilities::assumed(None) };
        let guardrails = Guardrails::new(&home, &tenant.target(TargetId::PRODUCTION), &capabilities, true);
        let renderer = Renderer::new(home, tenant.target(TargetId::PRODUCTION), capabilities.precedence());
        Self {
            model: Model::default(),
            renderer,
            guardrails,
            capabilities,
            snapshot,
            has_ended: false,
            rollout: Rollout::Go,
            now: Timestamp::UNIX_EPOCH,
        }
    }

    fn plan(&self) -> Plan {
        let observed = self.model.observed(&self.renderer, &self.guardrails, &self.capabilities);
        let observed = Inputs { rollout: self.rollout, ..observed };
        let wanted = if self.has_ended { Desired::Nothing } else { Desired::Current(&self.snapshot) };
        plan(resolve(wanted, &observed, self.now), &observed, self.now)
    }

    /// Plans and applies until it must wait. Fission's side is played by `fission`, which may fill in a status.
    fn settle(&mut self, fission: impl Fn(Kind, &mut Value)) -> Plan {
        for _ in 0..32 {
            let mut plan = self.plan();
            self.model.jobs.retain(|key, _| plan.jobs.iter().any(|job| job.key() == *key));
            if plan.is_empty() {
                return plan;
            }
            self.model.records.apply(std::mem::take(&mut plan.records));
            for Step { action, .. } in &plan.steps {
                let Some(object) = action.object() else {
                    self.model.apply(action, &self.renderer.installation, self.now);
                    continue;
                };
                let mut body = body_of(object);
                fission(object.key.kind, &mut body);
                self.model.put(object.key.kind, body, &self.renderer.installation, self.now);
            }
        }
        panic!("the planner does not come to rest");
    }

    fn finish(&mut self, plan: &Plan, state: &JobState) {
        assert!(!plan.jobs.is_empty());
        self.model.jobs.extend(plan.jobs.iter().map(|job| (job.key(), state.clone())));
    }

    /// With every job and build succeeding.
    fn deploy(&mut self) -> Plan {
        loop {
            let plan = self.settle(succeeds);
            if plan.jobs.is_empty() {
                return plan;
            }
            self.finish(&plan, &JobState::Done);
        }
    }

    /// Like [`Self::deploy`], for as long as the first function does not wait for `wait`.
    fn deploy_until(&mut self, wait: Wait) -> State {
        loop {
            let plan = self.settle(succeeds);
            if plan.states[0].1.wait.as_ref() == Some(&wait) {
                return state(&plan);
            }
            self.finish(&plan, &JobState::Done);
        }
    }

    fn change_plan(&mut self, change: impl FnOnce(&mut model::platform::Plan)) {
        let mut target = self.renderer.target.clone();
        change(Arc::make_mut(&mut target.plan));
        self.renderer = Renderer::new(self.renderer.installation.clone(), target, self.renderer.precedence);
    }

    /// Reads `files` under the plan that is now in force.
    fn scan(&mut self, files: &[(&str, &str)]) {
        let context = Context { target: self.renderer.target.clone(), ..fixture::context(TargetId::PRODUCTION) };
        self.snapshot.source = fixture::scan_in(context, files);
    }

    fn all(&self, kind: Kind) -> Vec<&Arc<Observed>> {
        self.model.inventory.all().filter(|live| live.key.kind == kind).collect()
    }

    fn routed(&self) -> Value {
        self.all(Kind::HTTPTrigger)[0].owned_fields()["spec"]["functionref"]["name"].take()
    }
}

fn succeeds(kind: Kind, body: &mut Value) {
    match kind {
        Kind::FissionTenant => body["status"] = json!({ "conditions": [{ "type": "Ready", "status": "True" }] }),
        Kind::Package => body["status"]["buildstatus"] = "succeeded".into(),
        _ => {}
    }
    if body["spec"]["buildcmd"].is_string() {
        body["spec"]["deployment"] = json!({ "url": "http://storagesvc.fission/v1/archive?id=built" });
    }
}

fn state(plan: &Plan) -> State {
    plan.states[0].1.state
}

fn fault(kind: CauseKind) -> JobState {
    JobState::Failed(Cause::new(kind, "it broke", "").into())
}

fn suspend(bench: &mut Bench) {
    let manual = Manual { by: "tenant-dev".into(), reason: "a demo".into(), at: bench.now };
    bench.model.records.head.suspension = Some(Suspension { until: None, locked: false, manual });
}

#[test]
fn a_suspension_does_not_keep_a_preview_that_has_ended() {
    let mut bench = Bench::new(None, python("1", ""));
    bench.deploy();
    suspend(&mut bench);
    bench.has_ended = true;
    bench.deploy();
    assert!(bench.all(Kind::HTTPTrigger).is_empty() && bench.all(Kind::Package).is_empty());
    assert_eq!(bench.model.records, Records::default());
}

#[test]
fn triggers_move_only_once_the_release_has_started_and_the_old_one_drains() {
    let mut bench = Bench::new(Some(Tenancy::Static), python("1", ""));
    assert_eq!(state(&bench.deploy()), State::Live);
    let first = bench.routed();
    bench.snapshot = python("2", "");
    let waiting = bench.settle(succeeds);
    assert_eq!((state(&waiting), bench.routed()), (State::Starting, first.clone()));
    let live = bench.deploy();
    assert_ne!(bench.routed(), first);
    assert_eq!(bench.all(Kind::Function).len(), 2);
    bench.now = live.wake_at.unwrap();
    assert!(bench.now > Timestamp::UNIX_EPOCH + 60.seconds(), "a call may take 60s");
    bench.deploy();
    assert_eq!(bench.all(Kind::Function).len(), 1);
}

#[test]
fn a_release_that_is_superseded_before_its_move_is_recorded_drains_too() {
    let mut bench = Bench::new(Some(Tenancy::Static), python("1", ""));
    bench.deploy();
    // From here on the planner waits for the router, which has not admitted the second release when the third comes.
    bench.capabilities.modern_triggers = true;
    bench.snapshot = python("2", "");
    assert_eq!(bench.deploy_until(Wait::Router), State::Starting);
    let second = bench.routed();
    let has_second = |bench: &Bench| bench.all(Kind::Function).iter().any(|it| second == *it.key.name);

    bench.snapshot = python("3", "");
    bench.deploy_until(Wait::Router);
    assert_ne!(bench.routed(), second);
    bench.now += 60.seconds();
    bench.settle(succeeds);
    assert!(has_second(&bench), "a call may take 60s");
    bench.now += 20.seconds();
    bench.settle(succeeds);
    assert!(!has_second(&bench));
}

#[test]
fn a_fault_in_the_code_is_remembered_and_one_that_may_pass_is_tried_a_few_times() {
    for (kind, expected) in [(CauseKind::Code, 1), (CauseKind::Quota, 6)] {
        let mut bench = Bench::new(Some(Tenancy::Static), python("1", ""));
        bench.deploy();
        let (first, mut attempts) = (bench.routed(), 0);
        bench.snapshot = python("2", "");
        for _ in 0..20 {
            bench.now += 1.hour();
            let plan = bench.settle(succeeds);
            if !plan.jobs.is_empty() {
                attempts += 1;
                bench.finish(&plan, &fault(kind));
            }
            assert_eq!((state(&bench.settle(succeeds)), bench.routed()), (State::Failed, first.clone()));
        }
        assert_eq!((attempts, bench.all(Kind::Function).len()), (expected, 1));
    }
}

#[test]
fn the_newest_commit_wins_over_a_build_that_hangs() {
    let mut bench = Bench::new(Some(Tenancy::Static), python("1", "build: true"));
    let builder = bench.settle(|_, _| {});
    assert!(bench.all(Kind::Package).is_empty(), "Fission fails a Package that comes before its builder");
    bench.finish(&builder, &JobState::Done);
    assert_eq!(state(&bench.settle(|_, _| {})), State::Building);
    bench.snapshot = python("2", "");
    assert_eq!(state(&bench.deploy()), State::Live);
    assert_eq!([Kind::Package, Kind::Environment].map(|kind| bench.all(kind).len()), [1, 1]);
}

#[test]
fn a_tenant_may_start_only_a_few_releases_at_once() {
    let files = (0..10)
        .flat_map(|n| [(format!("f{n}/function.yaml"), "runtime: python"), (format!("f{n}/main.py"), "main = str")]);
    let mut bench = Bench::new(Some(Tenancy::Static), snapshot(&files.collect::<Vec<_>>()));
    assert_eq!(bench.settle(succeeds).jobs.len(), 4);
    assert!(bench.deploy().states.iter().all(|(_, status)| status.state == State::Live));
}

#[test]
fn where_the_pruner_is_blind_a_build_is_pinned_for_as_long_as_its_package_stays() {
    let mut bench = Bench::new(Some(Tenancy::Dynamic), python("1", "build: true"));
    bench.deploy();
    let pins = |bench: &Bench| {
        bench.all(Kind::Package).iter().filter(|it| it.key.namespace.as_ref().unwrap().as_str() == "default").count()
    };
    assert_eq!(pins(&bench), 1);
    bench.snapshot = snapshot::<&str, &str>(&[]);
    for _ in 0..2 {
        bench.deploy();
        bench.now += 1.hour();
    }
    assert!(bench.all(Kind::Package).is_empty());
}

#[test]
fn a_renamed_function_keeps_its_route_until_its_heir_has_started() {
    let mut bench = Bench::new(Some(Tenancy::Static), python("1", ""));
    bench.deploy();
    let first = bench.routed();
    bench.snapshot = python("1", "name: b\nhttp: [{path: /a}]");
    bench.settle(succeeds);
    assert_eq!(bench.routed(), first);
    bench.deploy();
    assert_eq!(bench.all(Kind::HTTPTrigger).len(), 1);
    assert!(bench.routed().as_str().unwrap().starts_with("b-"));
}

fn several(names: &[&str], manifest: &str) -> Snapshot {
    let files = names
        .iter()
        .flat_map(|name| [(format!("{name}/function.yaml"), manifest), (format!("{name}/main.py"), "main = str")]);
    let mut snapshot = snapshot(&files.collect::<Vec<_>>());
    snapshot.commit.confirms_deletion = false;
    snapshot
}

#[test]
fn new_functions_do_not_end_the_hold_on_a_mass_deletion() {
    let mut bench = Bench::new(None, several(&["a", "b", "c"], "runtime: python"));
    bench.deploy();
    bench.snapshot = several(&["d"], "runtime: python");
    assert!(bench.deploy().states.iter().all(|(_, status)| status.state == State::Held));
    assert_eq!(bench.all(Kind::HTTPTrigger).len(), 3);
}

#[test]
fn a_function_is_not_removed_by_a_broken_rename_or_by_becoming_a_submodule() {
    for next in [several(&["b"], "runtime: pyton"), snapshot(&[("a", "submodule")])] {
        let mut bench = Bench::new(None, python("1", ""));
        bench.deploy();
        bench.snapshot = next;
        assert!(bench.deploy().states.iter().any(|(_, status)| status.state == State::Invalid));
        assert_eq!(bench.all(Kind::HTTPTrigger).len(), 1);
    }
}

#[test]
fn a_superseded_build_is_ended_with_its_builder() {
    let mut bench = Bench::new(Some(Tenancy::Static), python("1", "build: true"));
    let builder = bench.settle(|_, _| {});
    bench.finish(&builder, &JobState::Done);
    bench.settle(|_, _| {});
    bench.snapshot = python("2", "build: true");
    let next = bench.settle(|_, _| {});
    assert!(bench.all(Kind::Package).is_empty());
    assert_ne!(next.jobs[0].key(), builder.jobs[0].key(), "the new build has a new builder");
}

#[test]
fn a_config_stays_for_as_long_as_a_release_to_go_back_to_needs_it() {
    let mut bench = Bench::new(
        None,
        snapshot(&[
            ("a/function.yaml", "runtime: python\nconfigs: c"),
            ("a/main.py", "main = str"),
            ("configs/c.yaml", "k: v"),
        ]),
    );
    bench.deploy();
    for (code, configs) in [("1", 1), ("2", 1), ("3", 0)] {
        bench.snapshot = python(code, "");
        bench.deploy();
        assert_eq!(bench.all(Kind::ConfigMap).len(), configs);
    }
}

#[test]
fn where_routes_have_no_order_a_post_keeps_its_prefix() {
    let mut bench = Bench::new(Some(Tenancy::Static), python("1", "http: [{prefix: /files, methods: [GET, POST]}]"));
    bench.deploy();
    let specs = bench.all(Kind::HTTPTrigger).into_iter().map(|trigger| trigger.owned_fields()["spec"].take());
    let mut routes: Vec<_> = specs.map(|spec| format!("{} {}", spec["methods"], spec["keepPrefix"])).collect();
    routes.sort();
    assert_eq!(routes, [r#"["GET"] null"#, r#"["POST"] true"#]);
}

#[test]
fn a_function_stays_while_a_new_one_that_may_be_its_heir_has_failed() {
    let mut bench = Bench::new(Some(Tenancy::Static), python("1", ""));
    bench.deploy();
    bench.snapshot = python("2", "name: b");
    let starting = bench.settle(succeeds);
    bench.finish(&starting, &fault(CauseKind::Code));
    bench.settle(succeeds);
    assert!(bench.routed().as_str().unwrap().starts_with("a-"));
}

#[test]
fn a_deploy_and_a_removal_at_one_time_are_two_events() {
    let mut bench = Bench::new(None, python("1", ""));
    bench.deploy();
    bench.model.records = Records::default();
    let deployed = bench.plan();
    bench.model.records.apply(deployed.records);
    bench.has_ended = true;
    assert_ne!(bench.plan().events[0].id, deployed.events[0].id);
}

/// A function that serves with a config whose object is gone, and whose values git no longer has.
fn with_lost_config() -> Bench {
    let files =
        [("a/function.yaml", "runtime: python\nconfigs: c"), ("a/main.py", "main = str"), ("configs/c.yaml", "k: v")];
    let mut bench = Bench::new(None, snapshot(&files));
    bench.deploy();
    bench.snapshot = snapshot(&files[..2]);
    let key = bench.all(Kind::ConfigMap)[0].key.clone();
    bench.model.inventory.remove(&key);
    bench
}

#[test]
fn a_config_that_is_deleted_as_soon_as_it_is_restored_is_restored_again() {
    let mut bench = with_lost_config();
    let restoring = bench.settle(succeeds);
    bench.finish(&restoring, &JobState::Done);
    bench.now = bench.settle(succeeds).wake_at.unwrap();
    assert!(matches!(bench.settle(succeeds).jobs[..], [Job::Restore(_)]));
    assert!(bench.model.jobs.is_empty());
}

#[test]
fn a_forecast_shows_a_config_that_would_be_restored() {
    let Bench { model, renderer, guardrails, capabilities, snapshot, now, .. } = with_lost_config();
    let forecast = model.forecast(Desired::Current(&snapshot), &renderer, &guardrails, &capabilities, now);
    let changes: Vec<_> = forecast.changes.iter().map(|(_, change)| (change.verb, change.object.kind)).collect();
    assert_eq!(changes, [(Verb::Create, Kind::ConfigMap)]);
}
