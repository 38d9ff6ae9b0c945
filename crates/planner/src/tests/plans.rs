//! What serves obeys a plan that has changed.

use std::collections::HashMap;

use model::{digest::Digest, manifest::QueueKind, platform::QueueRule};

use super::*;

const WITH_QUEUE: [(&str, &str); 2] = [
    ("a/function.yaml", "runtime: python\nhttp: true\nqueues: [{type: kafka, topic: orders}]"),
    ("a/main.py", "main = str"),
];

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
    bench.scan(&[("a/function.yaml", &format!("runtime: python\n{settings}")), ("a/main.py", "main = str # 1")]);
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

#[test]
fn a_repair_that_is_always_undone_is_made_less_and_less_often_and_recorded_with_a_count() {
    let mut bench = Bench::deployed(Some(Tenancy::Static), python("first", ""));
    let edited = Observed { fingerprint: Digest::of(&()), ..Observed::clone(bench.all(Kind::HTTPTrigger)[0]) };
    bench.model.inventory.insert(Arc::new(edited));
    let (steps, mut repairs, mut rejections) = (bench.plan().steps, Repairs::default(), HashMap::new());
    let (mut now, mut made, mut entries) = (bench.now, 0, Vec::new());
    while now < bench.now + 30.minutes() {
        entries.extend(repairs.count(&steps, &mut rejections, now));
        now = rejections.values().next().map_or(now, |rejection| rejection.retry_at);
        made += 1;
    }
    entries.extend(repairs.take_due(repairs.next_due().unwrap()));
    let counted: u32 = entries.iter().map(|(_, change)| change.repeats + 1).sum();
    assert_eq!((made, counted, entries.len(), repairs.next_due()), (24, 24, 11, None));
}

#[test]
fn only_a_recent_fission_that_signs_its_calls_keeps_tenants_apart() {
    use crate::capabilities::{Auth, Leak};
    let leaks = |version: &str, tenancy, is_signed: bool| {
        let auth = is_signed.then(|| Auth { name: "key".into(), secret: vec![1].into(), old_secret: None });
        Installation { version: Some(version.to_owned()), auth, ..Installation::plain(tenancy) }.leaks()
    };
    assert_eq!(leaks("1.22.0", Tenancy::Static, false), [Leak::Unsigned, Leak::Token]);
    assert_eq!(leaks("1.25.0", Tenancy::Static, true), [Leak::MasterKey]);
    assert_eq!(leaks("1.27.0", Tenancy::Dynamic, false), [Leak::Unsigned]);
    assert_eq!(leaks("1.26.0", Tenancy::Static, true), []);
}

#[test]
fn a_queue_is_live_only_once_its_consumer_has_reached_the_broker() {
    for metadata in ["", ", metadata: {}"] {
        let mut bench = Bench::new(Some(Tenancy::Static), python("1", ""));
        let fission = Installation::clone(bench.capabilities.running.as_ref().unwrap());
        let fission = Installation { kafka: metadata.is_empty(), keda: true, ..fission };
        bench.capabilities = Capabilities { running: Some(fission.into()), ..Capabilities::assumed(None) };
        let rule = QueueRule { kind: QueueKind::Kafka, topics: vec!["orders".to_owned()], brokers: Vec::new() };
        bench.change_plan(|plan| plan.queues.push(rule));
        let manifest = format!("runtime: python\nqueues: [{{type: kafka, topic: orders{metadata}}}]");
        bench.scan(&[("a/function.yaml", &manifest), ("a/main.py", "main = str")]);
        assert_eq!(bench.deploy_until(Wait::Consumer), State::Starting);

        if metadata.is_empty() {
            let declared = bench.snapshot.source.functions.values().next().unwrap();
            let mut body =
                body_of(&bench.renderer.revision(&declared.definition.as_ref().unwrap().revision).triggers[0]);
            body["metadata"]["generation"] = 2.into();
            let subscribed = json!({ "type": "BindingReady", "status": "True", "observedGeneration": 1 });
            body["status"]["conditions"] = json!([subscribed]);
            bench.model.put(Kind::MessageQueueTrigger, body, &bench.renderer.installation, bench.now);
        }
        assert_eq!(state(&bench.deploy()), State::Live);
    }
}
