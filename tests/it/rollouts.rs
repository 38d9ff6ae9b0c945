//! A release that fails its real calls is taken back, whether it had all of the traffic or a share.

use planner::render::Kind;
use serde_json::{Value, json};

use crate::{
    audit::ledger,
    lab::{Lab, under_load},
    production::replicas::{is_led_by, replica},
    secrets::{PLANTED, encrypt, onboard},
    support::{eventually, wait_until},
};

/// The new release's weight in the route of `a`, if the route is split.
fn share(lab: &Lab, serving: &str) -> Option<u64> {
    let weights = lab.of("a", Kind::HTTPTrigger).pop()?["spec"]["functionref"]["functionweights"].take();
    weights.as_object()?.iter().find(|(release, _)| *release != serving)?.1.as_u64()
}

fn cause(target: &Value) -> String {
    let cause = &target["functions"][0]["cause"];
    assert_eq!(cause["kind"], "calls", "{target}");
    format!("{}:{} {}", cause["file"].as_str().unwrap_or("-"), cause["line"], cause["message"].as_str().unwrap())
}

#[test]
fn by_default_a_release_that_throws_or_hangs_is_taken_back_and_retry_overrides_that() {
    let lab = Lab::new();
    let ([key, _], a) = (onboard(&lab), format!("{}/a", lab.tenant));
    let settings = "timeout: 2s\nenv: {PASSWORD: {secret: db, key: password}}";
    lab.repo.write("secrets/db.yaml", encrypt(&key, &format!("password: {PLANTED}")));
    let server = lab.serve_api();
    let push = |body: &str| lab.repo.handler("a", body, settings).commit("Change");
    server.turns(&lab.tenant, &push("return 'good'"), "success");
    let good = lab.routed("a");

    let throws = push("raise ValueError(os.environ['PASSWORD'])");
    server.run(&["status", &lab.tenant, "--wait", "--commit", &throws[..8]]).exits(0).says("succeeded");
    under_load(&lab.url("/a"), || {
        let cause = cause(&server.turns(&lab.tenant, &throws, "failure"));
        assert!(cause.starts_with("a/main.py:3 ValueError: ") && cause.contains("; taken back, since "), "{cause}");
        assert!(!cause.contains(PLANTED));
    });
    assert_eq!(lab.routed("a"), good);
    wait_until("the good release answers", || crate::lab::get(&lab.url("/a")).1 == "good");
    server.run(&["status", &lab.tenant, "--wait", "--commit", &throws]).exits(1);
    server.run(&["rollback", &a, "-r", "it fails"]).exits(1).says("taken back already");
    let errors = eventually("the traceback is kept", || {
        Some(server.run(&["errors", &a]).stdout).filter(|it| it.contains("Traceback"))
    });
    assert!(errors.contains("a/main.py:3 ValueError") && !errors.contains(PLANTED), "{errors}");
    wait_until("the ledger says why", || ledger(&lab).git(&["log", "--all", "-p"]).contains("automatic: a/main.py:3"));

    let hangs = push("time.sleep(60)");
    server.turns(&lab.tenant, &hangs, "success");
    under_load(&lab.url("/a"), || {
        let cause = cause(&server.turns(&lab.tenant, &hangs, "failure"));
        assert!(cause.contains("no answer within the `timeout` of 2s"), "{cause}");
    });
    server.run(&["status", &lab.tenant, "--wait", "--commit", &throws]).exits(1).says("ValueError");
    wait_until("the timeouts are listed", || server.run(&["errors", &a]).stdout.contains("no answer within"));

    server.run(&["retry", &a, "-r", "it is meant to be slow"]).exits(0);
    let live = server.turns(&lab.tenant, &hangs, "success");
    assert_eq!(live["functions"][0]["watched"], false);
    assert_ne!(lab.routed("a"), good);
}

#[test]
fn a_gradual_rollout_ends_live_or_back_at_nothing_and_can_be_steered() {
    let lab = Lab::new();
    let (server, a) = (lab.serve_api(), format!("{}/a", lab.tenant));
    let push = |body: &str, hold: &str| {
        lab.repo.handler("a", body, &format!("rollout: {{steps: [30%, 60%], hold: {hold}}}")).commit("Change")
    };
    let rolling_out =
        || server.function(&lab, "a", |it| it["state"] == "rolling-out" && it["canary"]["share"] == "30%");
    server.turns(&lab.tenant, &push("return 'first'", "1h"), "success");
    let first = lab.routed("a").unwrap();

    let answers = under_load(&lab.url("/a"), || {
        let second = push("return 'second'", "1h");
        rolling_out();
        wait_until("the new release answers", || lab.answer("/a") == "second");
        wait_until("the old one does too", || lab.answer("/a") == "first");
        assert_eq!(share(&lab, &first), Some(30));
        server.run(&["abort", &a, "-r", "not yet"]).exits(0);
        server.turns(&lab.tenant, &second, "failure");
        assert_eq!((lab.routed("a").as_ref(), share(&lab, &first)), (Some(&first), None));

        server.run(&["retry", &a, "-r", "now"]).exits(0);
        rolling_out();
        server.run(&["promote", &a, "-r", "looks good"]).exits(0);
        server.turns(&lab.tenant, &second, "success");
        server.run(&["promote", &a, "-r", "again"]).exits(1).says("nothing is rolling out");
        server.turns(&lab.tenant, &push("return 'third'", "1s"), "success");
    });
    assert!(answers.iter().all(|(status, _)| *status == 200), "{answers:?}");
    server.run(&["history", &a]).exits(0).says("has 60% of the calls");
    let third = lab.routed("a");

    let broken = push("raise KeyError('x')", "1h");
    under_load(&lab.url("/a"), || {
        assert!(cause(&server.turns(&lab.tenant, &broken, "failure")).starts_with("a/main.py:3 KeyError"));
    });
    assert_eq!(lab.routed("a"), third);
}

#[test]
fn a_rollout_and_a_watch_end_rightly_though_the_leader_is_killed() {
    let lab = Lab::on_postgres();
    let leader = replica(&lab, "first", None);
    let standby = replica(&lab, "second", None);
    let push = |[a, b]: [&str; 2]| {
        lab.repo.handler("a", a, "rollout: {steps: [50%], hold: 1h}").handler("b", b, "").commit("Change")
    };
    leader.turns(&lab.tenant, &push(["return 'good'"; 2]), "success");
    let good = [lab.routed("a"), lab.routed("b")];

    let broken = push(["raise KeyError('x')"; 2]);
    leader.function(&lab, "b", |it| it["watched"] == true);
    wait_until("the route is split", || share(&lab, good[0].as_ref().unwrap()) == Some(50));
    assert!(is_led_by(&lab, "first"));
    drop(leader);

    let target = std::cell::OnceCell::new();
    under_load(&lab.url("/a"), || {
        under_load(&lab.url("/b"), || {
            standby.function(&lab, "b", |it| it["state"] == "failed");
            target.set(standby.turns(&lab.tenant, &broken, "failure")).unwrap();
        });
    });
    let kinds = [0, 1].map(|index| &target.get().unwrap()["functions"][index]["cause"]["kind"]);
    assert_eq!(kinds, [&json!("calls"); 2]);
    assert_eq!([lab.routed("a"), lab.routed("b")], good);
}
