//! Features together: holds, suspensions, rollbacks, plans and routes that change hands.

use super::*;
use crate::operation::{Declined, Request};

/// One commit with these functions, each a name and its settings.
fn commit(functions: &[(&str, &str)]) -> Snapshot {
    let files = functions.iter().flat_map(|(name, settings)| {
        let manifest = (format!("{name}/function.yaml"), format!("runtime: python\n{settings}"));
        [manifest, (format!("{name}/main.py"), "main = str".to_owned())]
    });
    snapshot(&files.collect::<Vec<_>>())
}

impl Bench {
    pub(super) fn deployed(tenancy: Option<Tenancy>, snapshot: Snapshot) -> Self {
        let mut bench = Self::new(tenancy, snapshot);
        bench.deploy();
        bench
    }

    pub(super) fn push(&mut self, snapshot: Snapshot) -> Plan {
        self.snapshot = snapshot;
        self.deploy()
    }

    /// Pushes a commit whose new releases do not start.
    fn push_broken(&mut self, snapshot: Snapshot) {
        self.snapshot = snapshot;
        let starting = self.settle(succeeds);
        self.finish(&starting, &fault(CauseKind::Code));
        self.settle(succeeds);
    }

    fn operate(&mut self, operation: &Operation, function: &str) -> Plan {
        self.ask(operation, function).unwrap();
        self.deploy()
    }

    /// An empty name stands for the whole target.
    pub(super) fn ask(&mut self, operation: &Operation, function: &str) -> Result<(), Declined> {
        let function = function.parse().ok();
        let request = Request {
            operation,
            function: function.as_ref(),
            manual: &Manual { by: "admin".into(), reason: "a test".into(), at: self.now },
            is_admin: true,
            target: &self.renderer.target,
            capabilities: &self.capabilities,
            states: &self.plan().states,
            blocked: None,
            production_suspension: &None,
        };
        let decision = request.decide(&self.model.records)?;
        self.model.records.apply(decision.changes);
        Ok(())
    }

    /// Each route's path and the function that answers it.
    fn routes(&self) -> Vec<String> {
        let describe = |live: &Arc<Observed>| {
            let path = live.owned_fields()["spec"]["relativeurl"].as_str().unwrap().replace("/acme", "");
            format!("{path} {}", live.function.as_ref().unwrap())
        };
        let mut routes: Vec<_> = self.all(Kind::HTTPTrigger).into_iter().map(describe).collect();
        routes.sort();
        routes
    }
}

const SUSPEND: Operation = Operation::Suspend { until: None };
const ROLL_BACK: Operation = Operation::Rollback { release: None, current_secrets: false, restored: Vec::new() };

#[test]
fn a_suspension_does_not_turn_a_failed_commit_green() {
    let mut bench = Bench::deployed(Some(Tenancy::Static), python("1", ""));
    bench.push_broken(python("2", ""));
    assert!(bench.operate(&SUSPEND, "a").states[0].1.fails_commit);
}

#[test]
fn a_failed_fetch_does_not_let_the_new_functions_of_a_held_commit_through() {
    let mut bench = Bench::deployed(None, several(&["a", "b", "c"], "runtime: python"));
    bench.push(several(&["d"], "runtime: python"));
    let inputs = bench.model.observed(&bench.renderer, &bench.guardrails, &bench.capabilities);
    assert!(plan(resolve(Desired::Unknown(Some(&bench.snapshot)), &inputs, bench.now), &inputs, bench.now).is_empty());
}

#[test]
fn a_route_that_moves_stays_with_its_old_function_until_the_new_one_serves() {
    let mut bench = Bench::deployed(Some(Tenancy::Static), commit(&[("a", "http: [{path: /a}, {path: /b}]")]));
    bench.push_broken(commit(&[("a", ""), ("b", "env: {BROKEN: yes}")]));
    assert_eq!(bench.routes(), ["/a a", "/b a"]);
    bench.push(commit(&[("a", ""), ("b", "")]));
    assert_eq!(bench.routes(), ["/a a", "/b b"]);
}

#[test]
fn a_function_that_is_merged_into_a_suspended_one_stays() {
    let mut bench = Bench::deployed(None, commit(&[("a", ""), ("b", "")]));
    bench.operate(&SUSPEND, "b");
    bench.push(commit(&[("b", "http: [{path: /a}, {path: /b}]")]));
    assert_eq!(bench.routes(), ["/a a", "/b b"]);
    bench.operate(&Operation::Resume, "b");
    assert_eq!(bench.routes(), ["/a b", "/b b"]);
}

#[test]
fn functions_that_wait_for_an_heir_cannot_pile_up() {
    let mut bench = Bench::new(None, commit(&[]));
    bench.change_plan(|plan| plan.functions = 1);
    for name in ["a", "b", "c", "d"] {
        bench.push(commit(&[(name, ""), ("invalid", "timeout: 9h")]));
    }
    assert_eq!(bench.routes(), ["/a a", "/b b"]);
}

#[test]
fn a_rollback_under_a_suspension_stops_the_bad_releases_schedule() {
    let mut bench = Bench::deployed(None, python("1", ""));
    bench.push(python("2", "http: true\nschedule: '@daily'"));
    bench.operate(&SUSPEND, "a");
    bench.operate(&ROLL_BACK, "a");
    assert_eq!([Kind::TimeTrigger, Kind::Function].map(|kind| bench.all(kind).len()), [0, 1]);
}

#[test]
fn a_new_runtime_class_ends_the_old_release_under_a_suspension_and_is_no_step_to_roll_back() {
    let mut bench = Bench::deployed(None, python("1", ""));
    let first = bench.all(Kind::Function)[0].owned_fields()["spec"]["package"].take();
    bench.push(python("2", ""));
    bench.operate(&SUSPEND, "a");
    bench.change_plan(|plan| plan.runtime_class = Some("sandbox".parse().unwrap()));
    bench.deploy();
    assert_eq!([Kind::Function, Kind::Environment].map(|kind| bench.all(kind).len()), [1, 1]);
    bench.operate(&ROLL_BACK, "a");
    assert_eq!(bench.all(Kind::Function)[0].owned_fields()["spec"]["package"], first);
}

#[test]
fn functions_with_different_configs_fit_a_plan_of_one_environment() {
    let files = [
        ("a/function.yaml", "runtime: python\nconfigs: x\n---\nname: b\nruntime: python\nconfigs: y"),
        ("a/main.py", "main = str"),
        ("configs/x.yaml", "k: v"),
        ("configs/y.yaml", "k: v"),
    ];
    let mut bench = Bench::new(None, snapshot(&files));
    bench.change_plan(|plan| plan.environments = 1);
    bench.scan(&files);
    bench.deploy();
    assert_eq!(bench.routes(), ["/a a", "/b b"]);
}
