//! Checks, watches and gradual rollouts, and what else can happen in the middle of one.

use super::*;

const GRADUAL: &str = "rollout: gradual";
const ROLLBACK: Operation = Operation::Rollback { release: None, current_secrets: false, restored: Vec::new() };

impl Bench {
    /// With `first` live and proved, and `second` pushed and on trial.
    fn on_trial(settings: &str) -> Self {
        let mut bench = Self::deployed(Some(Tenancy::Static), python("first", settings));
        bench.now += 1.hour();
        bench.snapshot = python("second", settings);
        bench.until_trial();
        bench
    }

    /// Lets every job succeed but a trial, which goes on.
    fn until_trial(&mut self) -> Plan {
        loop {
            let mut plan = self.settle(succeeds);
            if plan.jobs.iter().all(|job| matches!(job, Job::Trial(..))) {
                return plan;
            }
            plan.jobs.retain(|job| !matches!(job, Job::Trial(..)));
            self.finish(&plan, &JobState::Done);
        }
    }

    fn end_trial(&mut self, outcome: &JobState) -> Plan {
        self.now += 1.minute();
        let plan = self.until_trial();
        self.finish(&plan, outcome);
        self.until_trial()
    }

    fn push_on_trial(&mut self, snapshot: Snapshot) -> Plan {
        self.now += 1.second();
        self.snapshot = snapshot;
        self.until_trial()
    }

    fn ask_for(&mut self, operation: &Operation) -> Plan {
        self.ask(operation, "a").unwrap();
        self.until_trial()
    }

    /// The share of the route's calls that goes to the release with this `code`.
    fn share_of(&self, code: &str) -> i64 {
        let snapshot = python(code, "");
        let definition = snapshot.source.functions.values().next().unwrap().definition.as_ref().unwrap();
        let release = definition.revision.release.name.as_str();
        let reference = self.all(Kind::HTTPTrigger)[0].owned_fields()["spec"]["functionref"].take();
        reference["functionweights"][release].as_i64().unwrap_or(if reference["name"] == release { 100 } else { 0 })
    }
}

#[test]
fn a_failed_check_moves_no_trigger_and_a_corrected_one_is_tried() {
    let mut bench = Bench::deployed(Some(Tenancy::Static), python("first", ""));
    bench.snapshot = python("second", "checks: {contains: typo}");
    let starting = bench.settle(succeeds);
    bench.finish(&starting, &JobState::Done);
    let mut checking = bench.settle(succeeds);
    checking.jobs.retain(|job| matches!(job, Job::Check(..)));
    bench.finish(&checking, &fault(CauseKind::Check));
    assert_eq!((state(&bench.settle(succeeds)), bench.share_of("first")), (State::Failed, 100));
    assert_eq!(state(&bench.push(python("second", "checks: {contains: second}"))), State::Live);
}

#[test]
fn a_watched_release_is_live_at_once_and_goes_back_without_waiting_for_a_pod() {
    let mut bench = Bench::on_trial("");
    let watching = bench.until_trial();
    assert_eq!((state(&watching), bench.share_of("second")), (State::Live, 100));
    bench.finish(&watching, &fault(CauseKind::Calls));
    let failed = bench.settle(succeeds);
    assert_eq!((state(&failed), bench.share_of("first"), failed.jobs.len()), (State::Failed, 100, 0));
    assert!(bench.ask(&ROLLBACK, "a").is_err(), "it would go back by two");

    let retried = bench.ask_for(&Operation::Retry);
    assert_eq!((state(&retried), bench.share_of("second"), retried.jobs.len()), (State::Live, 100, 0));
}

#[test]
fn nothing_is_watched_without_a_release_to_go_back_to_or_after_it_has_proved_itself() {
    assert!(Bench::new(Some(Tenancy::Static), python("first", "")).until_trial().jobs.is_empty());
    assert!(Bench::on_trial("rollout: immediate").until_trial().jobs.is_empty());
    assert!(Bench::on_trial("").end_trial(&JobState::Done).jobs.is_empty());
    let mut bench = Bench::on_trial("");
    assert!(bench.ask_for(&Operation::Suspend { until: None }).jobs.is_empty());
    assert_eq!(bench.share_of("second"), 100);
}

#[test]
fn a_failing_release_is_taken_back_while_a_newer_commit_still_builds() {
    let mut bench = Bench::on_trial("");
    bench.snapshot = python("third", "build: true");
    let mut building = bench.settle(|_, _| {});
    building.jobs.retain(|job| matches!(job, Job::Trial(..)));
    bench.finish(&building, &fault(CauseKind::Calls));
    assert_eq!((state(&bench.settle(|_, _| {})), bench.share_of("first")), (State::Building, 100));
    assert_eq!(state(&bench.deploy()), State::Live);
}

#[test]
fn a_fault_of_the_watch_itself_takes_nothing_back() {
    let mut bench = Bench::on_trial("");
    let plan = bench.end_trial(&fault(CauseKind::Infrastructure));
    assert_eq!((state(&plan), bench.share_of("second")), (State::Live, 100));
}

#[test]
fn a_gradual_rollout_takes_its_steps_and_moves_schedules_last() {
    let mut bench = Bench::on_trial("rollout: gradual\nhttp: true\nschedule: '@daily'");
    let scheduled = |bench: &Bench| bench.all(Kind::TimeTrigger)[0].callees().next();
    let first = scheduled(&bench);
    assert_eq!((state(&bench.until_trial()), bench.share_of("second")), (State::RollingOut, 5));
    bench.end_trial(&JobState::Done);
    assert_eq!((bench.share_of("second"), bench.share_of("first"), scheduled(&bench)), (25, 75, first.clone()));
    assert_eq!((state(&bench.end_trial(&JobState::Done)), bench.share_of("second")), (State::Live, 100));
    assert_ne!(scheduled(&bench), first);
}

#[test]
fn a_step_that_fails_goes_back_to_nothing_and_its_release_drains() {
    let mut bench = Bench::on_trial(GRADUAL);
    assert_eq!((state(&bench.end_trial(&fault(CauseKind::Calls))), bench.share_of("first")), (State::Failed, 100));
    assert_eq!(bench.all(Kind::Function).len(), 2);
    bench.now += 2.minutes();
    bench.deploy();
    assert_eq!(bench.all(Kind::Function).len(), 1);
    bench.ask_for(&Operation::Retry);
    assert_eq!(bench.share_of("second"), 5);
}

#[test]
fn each_operation_has_its_effect_in_the_middle_of_a_rollout() {
    for (operation, expected) in [
        (Operation::Promote, (State::Live, 100)),
        (Operation::Abort, (State::Failed, 0)),
        (Operation::Suspend { until: None }, (State::Held, 0)),
        (ROLLBACK, (State::Live, 0)),
    ] {
        let mut bench = Bench::on_trial(GRADUAL);
        let plan = bench.ask_for(&operation);
        assert_eq!((state(&plan), bench.share_of("second")), expected, "{operation}");
        assert_eq!(bench.share_of("first") + bench.share_of("second"), 100);
    }
}

#[test]
fn a_rollout_starts_over_after_a_suspension_or_an_abort_and_for_a_newer_commit() {
    for (end, again) in [(Operation::Suspend { until: None }, Operation::Resume), (Operation::Abort, Operation::Retry)]
    {
        let mut bench = Bench::on_trial(GRADUAL);
        bench.end_trial(&JobState::Done);
        bench.ask_for(&end);
        bench.ask_for(&again);
        assert_eq!(bench.share_of("second"), 5);
    }
    let mut bench = Bench::on_trial(GRADUAL);
    bench.end_trial(&JobState::Done);
    bench.snapshot = python("third", GRADUAL);
    bench.until_trial();
    assert_eq!(["first", "second", "third"].map(|code| bench.share_of(code)), [95, 0, 5]);
}

#[test]
fn a_rollout_keeps_its_step_until_git_has_been_read() {
    let bench = Bench::on_trial(GRADUAL);
    let inputs = bench.model.observed(&bench.renderer, &bench.guardrails, &bench.capabilities);
    let plan = plan(resolve(Desired::Unknown(None), &inputs, bench.now), &inputs, bench.now);
    assert!(plan.is_empty() && state(&plan) == State::RollingOut);
}

#[test]
fn a_canary_whose_function_is_deleted_loses_its_weight_until_it_is_back() {
    let mut bench = Bench::on_trial(GRADUAL);
    let canary = bench.model.records.functions.values().next().unwrap().canary.clone().unwrap();
    bench.model.inventory.remove(&bench.renderer.key(Kind::Function, &canary.revision.release.name));
    let kinds: Vec<_> = bench.plan().steps.iter().map(|step| step.action.key().kind).collect();
    assert_eq!(kinds, [Kind::Function, Kind::HTTPTrigger], "Fission drops a route that lists a missing Function");
    bench.until_trial();
    assert_eq!(bench.share_of("second"), 5);
}

#[test]
fn a_plan_sets_the_default_and_a_new_runtime_class_does_not_wait_for_steps() {
    let mut bench = Bench::deployed(Some(Tenancy::Static), python("first", ""));
    let files = [("a/function.yaml", "runtime: python"), ("a/main.py", "main = str # second")];
    bench.change_plan(|plan| plan.rollout = Some(model::manifest::Strategy::Gradual(Arc::default())));
    bench.scan(&files);
    assert_eq!(state(&bench.until_trial()), State::RollingOut);
    bench.change_plan(|plan| plan.runtime_class = Some("sandbox".parse().unwrap()));
    bench.scan(&files);
    let plan = bench.until_trial();
    assert!(plan.states[0].1.serving().unwrap().revision.has_runtime_class_of(&bench.renderer.target));
}

#[test]
fn a_release_that_had_not_proved_itself_is_watched_again_when_it_comes_back() {
    let mut bench = Bench::on_trial("");
    for code in ["third", "fourth", "fifth"] {
        bench.push_on_trial(python(code, ""));
    }
    for expected in ["fourth", "third", "first"] {
        bench.end_trial(&fault(CauseKind::Calls));
        assert_eq!(bench.share_of(expected), 100, "{expected}");
    }
    let plan = bench.until_trial();
    assert_eq!((state(&plan), plan.jobs.len()), (State::Failed, 0));
}

#[test]
fn a_rollback_goes_to_a_release_that_was_taken_back_only_if_it_is_named() {
    let mut bench = Bench::on_trial("");
    bench.end_trial(&fault(CauseKind::Calls));
    bench.push_on_trial(python("first", ""));
    assert!(bench.ask(&ROLLBACK, "a").is_err());
    bench.push_on_trial(python("third", ""));
    bench.ask_for(&ROLLBACK);
    assert_eq!(bench.share_of("first"), 100);
}

#[test]
fn a_rollback_of_a_tenant_undoes_the_rest_of_a_commit_that_was_partly_taken_back() {
    let commit = |number: &str, manifest| {
        let mut snapshot = several(&["a", "b"], manifest);
        snapshot.commit.id = number.repeat(40).parse().unwrap();
        snapshot
    };
    let mut bench = Bench::deployed(Some(Tenancy::Static), commit("1", "runtime: python"));
    let mut plan = bench.push_on_trial(commit("2", "runtime: python\ntimeout: 9s"));
    plan.jobs.truncate(1);
    bench.now += 1.second();
    bench.finish(&plan, &fault(CauseKind::Calls));
    bench.until_trial();
    bench.ask(&ROLLBACK, "").unwrap();
    let plan = bench.until_trial();
    assert!(plan.states.iter().all(|(_, status)| status.serving().unwrap().commit.as_str().starts_with('1')));
}

#[test]
fn a_way_back_that_is_blocked_keeps_no_later_commit_out() {
    let mut bench = Bench::deployed(Some(Tenancy::Static), python("first", "http: [{path: /old}]"));
    let mut rival = Observed { owner: None, function: None, ..Observed::clone(bench.all(Kind::HTTPTrigger)[0]) };
    rival.key.namespace = Some("other".parse().unwrap());
    bench.push_on_trial(python("second", ""));
    bench.model.inventory.insert(Arc::new(rival));
    assert_eq!(state(&bench.end_trial(&fault(CauseKind::Calls))), State::Failed);
    assert_eq!(state(&bench.push_on_trial(python("third", ""))), State::Live);
}

#[test]
fn a_release_that_cannot_be_taken_back_is_left_to_serve_by_a_retry_or_by_rollout_immediate() {
    let overrides: [fn(&mut Bench) -> Plan; 2] =
        [|bench| bench.ask_for(&Operation::Retry), |bench| bench.push_on_trial(python("second", "rollout: immediate"))];
    for overrule in overrides {
        let mut bench = Bench::on_trial("");
        bench.now += 1.hour();
        let watching = bench.until_trial();
        bench.finish(&watching, &fault(CauseKind::Calls));
        let starting = bench.settle(succeeds);
        bench.finish(&starting, &fault(CauseKind::Code));
        assert_eq!((state(&bench.until_trial()), bench.share_of("second")), (State::Failed, 100));
        let plan = overrule(&mut bench);
        assert_eq!((state(&plan), plan.jobs.len()), (State::Live, 0));
    }
}

#[test]
fn a_change_to_the_platform_brings_back_no_code_that_was_taken_back_or_aborted() {
    for settings in ["", GRADUAL] {
        let mut bench = Bench::on_trial(settings);
        let plan = match settings {
            GRADUAL => bench.ask_for(&Operation::Abort),
            _ => bench.end_trial(&fault(CauseKind::Calls)),
        };
        let authored = |plan: &Plan| plan.states[0].1.serving().unwrap().revision.authored;
        bench.change_plan(|plan| plan.runtime_class = Some("sandbox".parse().unwrap()));
        bench.scan(&[
            ("a/function.yaml", &format!("runtime: python\n{settings}")),
            ("a/main.py", "main = str # second"),
        ]);
        let after = bench.until_trial();
        assert_eq!((state(&after), authored(&after)), (State::Failed, authored(&plan)));
        assert!(after.states[0].1.serving().unwrap().revision.has_runtime_class_of(&bench.renderer.target));
    }
}

#[test]
fn a_release_stays_taken_back_though_its_ttl_was_changed_while_it_was_watched() {
    let mut bench = Bench::on_trial("");
    bench.push_on_trial(python("second", "ttl: 90d"));
    assert_eq!((state(&bench.end_trial(&fault(CauseKind::Calls))), bench.share_of("first")), (State::Failed, 100));
}

#[test]
fn the_way_back_stays_in_the_cluster_until_calls_that_hang_have_been_counted() {
    let mut bench = Bench::on_trial("");
    let functions = [90, 31].map(|seconds| {
        bench.now += seconds.seconds();
        bench.until_trial();
        bench.all(Kind::Function).len()
    });
    assert_eq!(functions, [2, 1]);
}
