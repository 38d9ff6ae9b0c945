//! What serves obeys a plan that has changed.

use model::{manifest::QueueKind, platform::QueueRule};

use super::*;

const WITH_QUEUE: [(&str, &str); 2] =
    [("a/function.yaml", "runtime: python\nhttp: true\nqueues: [{type: kafka, topic: orders}]"), ("a/main.py", "")];

/// A function whose queue has just been taken out of the plan, which makes its manifest invalid.
fn with_revoked_queue() -> Bench {
    let rule = QueueRule { kind: QueueKind::Kafka, topics: vec!["orders".to_owned()], brokers: Vec::new() };
    let mut bench = Bench::new(None, snapshot(&WITH_QUEUE));
    bench.change_plan(|plan| plan.queues.push(rule));
    bench.scan(&WITH_QUEUE);
    bench.deploy();
    assert_eq!(bench.all(Kind::MessageQueueTrigger).len(), 1);
    bench.change_plan(|plan| plan.queues.clear());
    bench.scan(&WITH_QUEUE);
    bench
}

#[test]
fn a_revoked_queue_goes_even_if_the_records_are_lost() {
    let mut bench = with_revoked_queue();
    bench.model.records = Records::default();
    bench.deploy();
    assert_eq!([Kind::MessageQueueTrigger, Kind::HTTPTrigger].map(|kind| bench.all(kind).len()), [0, 1]);
}

#[test]
fn a_revoked_queue_goes_while_the_release_without_it_waits() {
    let mut bench = with_revoked_queue();
    let unlisted = Installation::plain(Tenancy::Static);
    bench.capabilities.running = Some(Arc::new(unlisted));
    assert_eq!(state(&bench.settle(succeeds)), State::Starting);
    assert!(bench.all(Kind::MessageQueueTrigger).is_empty());
}

/// Gives the plan this RuntimeClass, and reads the function `a` with these `settings` under it.
fn set_runtime_class(bench: &mut Bench, class: Option<&str>, settings: &str) {
    bench.change_plan(|plan| plan.runtime_class = class.map(|class| class.parse().unwrap()));
    bench.scan(&[("a/function.yaml", &format!("runtime: python\n{settings}")), ("a/main.py", "1")]);
}

#[test]
fn a_stopped_rollout_does_not_keep_a_function_outside_its_runtime_class() {
    let mut bench = Bench::new(Some(Tenancy::Static), python("1", ""));
    bench.deploy();
    let first = bench.routed();
    bench.rollout = Rollout::Stopped;
    set_runtime_class(&mut bench, Some("gvisor"), "");
    assert_eq!(state(&bench.deploy()), State::Live);
    assert_ne!(bench.routed(), first);
}

#[test]
fn a_suspension_does_not_keep_a_left_over_route_outside_the_runtime_class() {
    let mut bench = Bench::new(None, python("1", ""));
    bench.deploy();
    let old_route = bench.all(Kind::HTTPTrigger)[0].clone();
    let old_parts: Vec<_> = bench.model.inventory.all().cloned().collect();
    set_runtime_class(&mut bench, Some("gvisor"), "http: [{path: /b}]");
    bench.deploy();
    // The suspension came before the old release was pruned.
    for live in old_parts {
        bench.model.inventory.insert(live);
    }
    suspend(&mut bench);
    bench.deploy();
    assert!(matches!(bench.all(Kind::HTTPTrigger)[..], [route] if route.key != old_route.key));
}

#[test]
fn a_suspension_does_not_keep_a_route_that_was_moved_out_of_the_runtime_class() {
    let mut bench = Bench::new(None, python("1", ""));
    set_runtime_class(&mut bench, Some("gvisor"), "");
    bench.deploy();
    suspend(&mut bench);
    let (sandboxed, records) = (bench.routed(), bench.model.records.clone());
    set_runtime_class(&mut bench, None, "");
    bench.deploy();
    assert_ne!(bench.routed(), sandboxed);
    // The plan changes back before the move is recorded.
    bench.model.records = records;
    set_runtime_class(&mut bench, Some("gvisor"), "");
    bench.deploy();
    assert_eq!(bench.routed(), sandboxed);
}
