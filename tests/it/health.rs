//! What is known of a function that serves: its health, errors and logs, and calling it by hand.

use serde_json::json;

use crate::{
    client::ADMIN_TOKEN,
    lab::{Lab, get},
    support::{
        eventually,
        http::{Identity, client, send},
        wait_until,
    },
};

const MOODY: &str = "if flask.request.args.get('fail'):
    raise LookupError('<b>no order</b> ' + str(random.random()))
print('served', flask.request.args.get('n'))
return 'ok', int(flask.request.args.get('status', 200))";

#[test]
fn a_function_that_fails_is_degraded_with_its_errors_grouped_until_it_recovers() {
    let lab = Lab::new();
    lab.configure("scrape: 200ms", "");
    let (server, a) = (lab.serve_api(), format!("{}/a", lab.tenant));
    wait_until("the counters are read", || server.daemon.log().contains("reading the call counters"));
    let live = server.turns(&lab.tenant, &lab.repo.handler("a", MOODY, "").commit("Start"), "success");
    assert_eq!(live["functions"][0]["health"], "unknown");
    let call = |query: &str, times| (0..times).for_each(|_| drop(get(&lab.url(&format!("/a?{query}")))));
    assert_eq!(lab.answer("/a?n=first"), "ok");
    call("status=404", 4);
    server.function(&lab, "a", |it| it["health"] == "healthy" && it["lastHour"]["calls"] == 5);

    call("fail=1", 5);
    let degraded = server.function(&lab, "a", |it| it["health"] == "degraded" && it["lastHour"]["calls"] == 10);
    assert!(degraded["state"] == "live" && degraded["lastHour"]["p95Seconds"].is_number(), "{degraded}");
    server.run(&["status", &lab.tenant]).exits(1).says("10 calls, 50.0% 5xx").says("fission-gitops errors");
    let usage = server.run(&["usage", &a, "-o", "json"]).json()["rows"][0].take();
    assert_eq!([&usage["errors"], &usage["serverErrors"]], [9, 5]);
    let errors = eventually("every traceback is counted", || {
        Some(server.run(&["errors", &a, "-o", "json"]).json()).filter(|groups| groups[0]["count"] == 5)
    });
    assert_eq!((&errors[0]["cause"]["line"], &errors[0]["release"]), (&json!(4), &degraded["release"]), "{errors}");

    let admin = Identity::sign_in(&server.url, ADMIN_TOKEN);
    let read = |path: &str| send(admin.request(&client(), reqwest::Method::GET, &format!("{}{path}", server.url))).body;
    let page = read(&format!("/tenants/{}/functions/a", lab.tenant));
    assert!(page.contains("no order") && page.contains("50.0% 5xx") && !page.contains("<b>"), "{page}");
    let series = format!(r#"function_degraded{{tenant="{}",function="a"}} 1"#, lab.tenant);
    assert!(read("/metrics/tenants").contains(&series));
    assert_eq!(send(client().get(format!("{}/metrics/tenants", server.url))).status, 401);

    let logs = |options: &[&str]| server.run(&[&["logs", &a], options].concat()).exits(0).stdout;
    assert_eq!(logs(&["--grep", "SERVED FIRST", "--since", "1h"]).lines().count(), 1);
    assert_eq!(logs(&["--since", "2100-01-01T00:00:00Z"]), "");
    assert!(logs(&["--release", degraded["release"].as_str().unwrap()]).contains("served first"));
    server.run(&["logs", &a, "--release", "a-00000000"]).exits(2).says("is not running");

    call("", 110);
    server.function(&lab, "a", |it| it["health"] == "healthy");
    wait_until("the history has both", || {
        let history = server.run(&["history", &a]).stdout;
        history.contains("degraded: ") && history.contains("recovered")
    });
    drop(server);
    let server = lab.serve_api();
    server.function(&lab, "a", |it| it["lastHour"]["calls"] == 120);
    server.run(&["errors", &lab.tenant]).exits(0).says("a/main.py:4 LookupError");
}

#[test]
fn only_a_developer_invokes_a_function_or_runs_its_schedule() {
    let lab = Lab::new();
    lab.configure("scrape: 200ms", "");
    let server = lab.serve_api();
    wait_until("the counters are read", || server.daemon.log().contains("reading the call counters"));
    let echo =
        "r = flask.request\nreturn f\"{r.method} {r.path} {r.headers.get('X-Note')} {r.get_data(as_text=True)}\"";
    lab.repo.handler("files", echo, "http: [{prefix: /files, methods: [GET, PUT]}]");
    server.turns(
        &lab.tenant,
        &lab.repo.handler("report", "return 1 / 0", "schedule: '@yearly'").commit("Start"),
        "success",
    );
    let [files, report] = ["files", "report"].map(|name| format!("{}/{name}", lab.tenant));

    let (_, operator) = server.token(&lab.tenant);
    for token in [ADMIN_TOKEN, &operator] {
        server.run_as(token, &["invoke", &files]).exits(2).says("--role developer");
    }
    let developer = server.run(&["token", "create", &lab.tenant, "--role", "developer"]).exits(0).stdout;
    let invoke = |arguments: &[&str]| server.run_as(&developer, &[&["invoke"], arguments].concat());
    let put = invoke(&[&files, "/files/a/b", "-X", "put", "-H", "X-Note: hi", "-d", "text"]).exits(0);
    assert_eq!(put.stdout, "PUT /a/b hi text");
    invoke(&[&files, "/elsewhere"]).exits(2).says("GET /files");
    invoke(&[&files, "/files/../../report"]).exits(2);
    invoke(&[&files, "--schedule"]).exits(1).says("no schedule");

    invoke(&[&report, "--schedule"]).exits(1).says("answered 500");
    let failed = server.function(&lab, "report", |it| it["health"] == "degraded")["schedule"].take();
    assert!(
        failed["lastRunFailed"] == true && failed["nextRun"].as_str().unwrap().ends_with("-01-01T00:00:00Z"),
        "{failed}"
    );
    server.run(&["history", &report]).exits(0).says("invoked by");
}
