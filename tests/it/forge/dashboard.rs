//! From a red status on a real Gitea to its cause, in a real browser.

use std::sync::Arc;

use fission_gitops::store::{EventFilter, Store};
use planner::{Cause, CauseKind, Event, Happening, Trouble};
use reqwest::Method;
use serde_json::json;

use super::hosted::Hosted;
use crate::{
    support::{
        block_on,
        browser::Browser,
        eventually,
        gitea::{Gitea, MAINTAINER},
        http::{Identity, client, send},
    },
    world::World,
};

const BRANCH: &str = "<img/src=branch>";
const MESSAGE: &str = "<img src=message onerror=alert(1)> Break it";
const LOG: &str = "</pre><img src=log><script>alert(1)</script>";
const PASSWORD: &str = "correct-horse-battery";

/// No Fission runs here to fail a build, so the events of one are put in the history. `operations_on_fission` has a real one.
fn fail_a_build(world: &World<'_>, commit: &str) {
    let url = Store::sqlite_url(&world.file("state/fission-gitops.db"));
    let store = block_on(Store::open(&url)).unwrap();
    let (tenant, commit) = (world.tenant.parse().unwrap(), commit.parse().unwrap());
    let (event, mut verdict) = eventually("the commit has concluded", || {
        let event = block_on(store.events(&tenant, EventFilter::Commit(&commit), None, 1)).unwrap().pop()?.event;
        if let Happening::Concluded(verdict) = event.what.clone() { Some((event, verdict)) } else { None }
    });
    let (function, cause) = ("orders".parse().ok(), Cause::new(CauseKind::Build, "the build failed", ""));
    verdict.troubles.push(Trouble { function: function.clone(), cause: cause.clone() });
    let failed =
        Happening::Failed { release: "orders-0".parse().unwrap(), cause, log: Arc::from(format!("{LOG} {PASSWORD}")) };
    // A commit that has succeeded gets no other verdict.
    crate::support::postgres::execute(&url, &format!("DELETE FROM events WHERE id = '{}'", event.id)).unwrap();
    let id = |text| model::digest::Digest::of(&text);
    let events = [
        Event { id: id("failed"), function, what: failed, ..event.clone() },
        Event { id: id("concluded"), what: Happening::Concluded(verdict), ..event },
    ];
    block_on(store.add_events(&events)).unwrap();
}

#[test]
fn a_red_status_leads_to_its_cause_a_push_arrives_live_and_markup_stays_text() {
    let world = World::new();
    let (hosted, server, tenant) = (Hosted::create(&world, Gitea::shared()), world.serve_api(), &world.tenant);
    let push = |message: &str| {
        let (commit, remote) = (world.repo.commit(message), hosted.gitea.remote(MAINTAINER, &hosted.name()));
        world.repo.git(&["push", "--quiet", &remote, &format!("HEAD:refs/heads/{BRANCH}")]);
        commit
    };
    let (gitea, first) = (&hosted.gitea.url, push("Start a branch"));
    world.write_platform(&format!(
        "poll: 1s\npublicUrl: {}\nforges:\n  main: {{kind: gitea, url: '{gitea}', tokenFile: token}}\n\
         tenants:\n  {tenant}: {{repo: '{gitea}/{}.git', branch: '{BRANCH}'}}\n",
        server.url,
        hosted.name()
    ));
    server.settled(tenant, &first);
    let secret = json!({ "metadata": { "name": "db" }, "stringData": { "password": PASSWORD } });
    world.cluster.create(&format!("/api/v1/namespaces/{}/secrets", world.namespace), &secret);
    world.repo.python("orders", "2", &format!("timeuot: 5s # <img src=source> {PASSWORD}"));
    let link = hosted.turns(&push(MESSAGE), "failure")["target_url"].as_str().unwrap().to_owned();
    assert!(!server.run(&["status", tenant]).exits(1).says("timeuot: 5s").stderr.contains(PASSWORD));

    let browser = Browser::start();
    let has_no_markup =
        || assert_eq!(browser.script("return document.querySelector('main :is(img, script)')"), json!(null));
    browser.open(&link);
    browser.submit("[name=token]", &server.token(tenant).1);
    browser.shows(".cause", "did you mean `timeout`?");
    browser.shows(".source mark", "timeuot: 5s # <img src=source> <hidden>");
    browser.shows("h1", MESSAGE);
    has_no_markup();
    assert_eq!(browser.script("return document.cookie"), "");

    browser.click(".brand");
    browser.shows("dd", BRANCH);
    browser.script("window.isSamePage = true");
    world.repo.python("orders", "2", "").python("billing", "1", "");
    push("Mend it");
    browser.shows(".function", "billing");
    browser.shows(".heading .badge", "healthy");
    assert_eq!(browser.script("return window.isSamePage"), true);
    has_no_markup();

    browser.click(".function a[href$='/orders']");
    browser.click(".release button");
    browser.submit(":popover-open [name=reason]", "<img src=reason>");
    browser.shows(".notice", "<img src=reason>");
    browser.shows(".timeline", "serves again");
    has_no_markup();

    // The link still explains its commit, now that it is no longer the latest.
    browser.open(&link);
    browser.shows(".source mark", "timeuot: 5s");
    fail_a_build(&world, &first);
    browser.open(&format!("{}/tenants/{tenant}/commits/{first}", server.url));
    browser.shows(".log", &format!("{LOG} <hidden>"));
    has_no_markup();
}

#[test]
fn a_preview_is_on_its_tenants_page_and_its_status_leads_to_its_own_cause() {
    let world = World::new();
    let (hosted, server, tenant) = (Hosted::create(&world, Gitea::shared()), world.serve_api(), &world.tenant);
    hosted.register(&server);
    world.repo.python("orders", "preview", "").python("draft", "1", "timeuot: 5s");
    let (commit, number) = (hosted.push("topic"), hosted.open_pull(MAINTAINER, "topic"));
    let link: url::Url = hosted.turns(&commit, "failure")["target_url"].as_str().unwrap().parse().unwrap();

    let visitor = Identity::sign_in(&server.url, &server.token(tenant).1);
    let shows = |path: &str, texts: &[&str]| {
        let page = send(visitor.request(&client(), Method::GET, &format!("{}{path}", server.url))).body;
        texts.iter().for_each(|text| assert!(page.contains(text), "no `{text}` in {page}"));
    };
    let (title, url) = (format!("Preview of pull request {number}"), format!("/pr/{tenant}/{number}/orders"));
    shows(link.path(), &[&title, "timeuot: 5s</mark>"]);
    shows(&format!("/tenants/{tenant}"), &[&title, &url, "badge healthy"]);
    shows(&format!("/tenants/{tenant}/functions/orders?preview={number}"), &[&url]);
    server.run(&["status", tenant]).exits(0).says(&url);
    server.run(&["status", tenant, "--preview", &number.to_string()]).exits(1).says("timeuot");
}
