//! Checks call a new release before any trigger does.

use serde_json::json;

use crate::{
    forge::hosted::Hosted,
    lab::{Lab, under_load},
    support::{
        gitea::{Gitea, MAINTAINER},
        wait_until,
    },
};

const SETTINGS: &str = "http: [{path: '/orders/{id}', methods: [GET, PUT]}]
checks:
  - {path: /orders/7?full=yes, status: 200, contains: GET 7 yes}
  - {path: /orders/8, method: PUT, headers: {X-Note: hi}, body: text, contains: hi text}";
const ECHO: &str = "r = flask.request
words = [r.method, r.headers['X-Fission-Params-Id'], r.args.get('full'), r.headers.get('X-Note'), r.get_data(as_text=True)]
return ' '.join(filter(None, words))";

#[test]
fn a_release_that_fails_a_check_gets_no_call_and_checks_are_not_usage() {
    let lab = Lab::new();
    lab.configure("scrape: 200ms", "");
    let server = lab.serve_api();
    let push = |body: &str, settings: &str| {
        server.settled(&lab.tenant, &lab.repo.handler("orders", body, settings).commit("Change"))["functions"][0].take()
    };
    wait_until("the counters are read", || server.daemon.log().contains("reading the call counters"));
    assert_eq!(push(ECHO, SETTINGS)["state"], "live");
    assert_eq!(lab.answer("/orders/1"), "GET 1");
    let hour = server.function(&lab, "orders", |it| it["health"] == "healthy")["lastHour"].take();
    assert_eq!((server.count(&lab, "orders"), &hour["calls"]), ([1, 0], &json!(1)));

    let answers = under_load(&lab.url("/orders/1"), || {
        let cause = push("raise KeyError('total')", SETTINGS)["cause"].take();
        assert_eq!(
            [&cause["kind"], &cause["file"], &cause["line"]],
            [&json!("check"), &json!("orders/main.py"), &json!(3)]
        );
        assert_eq!(cause["message"], "KeyError: 'total'; the check GET /orders/7?full=yes answered 500, not 200");
        server
            .run(&["logs", &format!("{}/orders", lab.tenant)])
            .exits(0)
            .says("Internal Server Error")
            .says("Traceback");

        let message = push("return 'sold out'", SETTINGS)["cause"]["message"].take();
        assert_eq!(message, "the check GET /orders/7?full=yes answered 200 without `GET 7 yes`: sold out");
        let slow = push("time.sleep(5)\nreturn ''", &SETTINGS.replace("status: 200", "within: 1s"));
        assert_eq!(slow["cause"]["message"], "the check GET /orders/7?full=yes got no answer within 1s");
    });
    assert!(answers.iter().all(|answer| *answer == (200, "GET 1".to_owned())), "{answers:?}");
}

#[test]
fn checks_run_in_a_preview_and_a_release_that_is_taken_back_turns_its_green_commit_red() {
    let lab = Lab::new();
    let hosted = Hosted::create(&lab, Gitea::shared());
    let _server = hosted.serve_with_webhook();
    hosted.turns(&lab.repo.git(&["rev-parse", "HEAD"]), "success");

    lab.repo.handler("orders", "return 1 / 0", "checks: [{}]");
    let head = hosted.push("topic");
    hosted.open_pull(MAINTAINER, "topic");
    let description = hosted.turns(&head, "failure")["description"].to_string();
    assert!(description.contains("orders/main.py:3 ZeroDivisionError"), "{description}");

    lab.repo.handler("orders", "return 1 / 0", "");
    let unchecked = hosted.push("main");
    hosted.turns(&unchecked, "success");
    under_load(&lab.url("/orders"), || {
        wait_until("it is taken back", || crate::lab::get(&lab.url("/orders")).0 == 200)
    });
    let description = hosted.turns(&unchecked, "failure")["description"].to_string();
    assert!(description.contains("orders/main.py:3 ZeroDivisionError"), "{description}");
}
