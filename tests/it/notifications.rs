//! Alerts reach their channels, through outages and restarts. The receiver is a stand-in on loopback.

use std::{fs, sync::Arc};

use axum::{
    extract::Path,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use ring::hmac;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    lab::{Lab, get, under_load},
    support::{block_on, repo::Repo, wait_until},
    world::World,
};

const KEY: &str = "the-key-of-the-webhook";

#[derive(Default)]
struct Inbox {
    is_down: bool,
    /// Each message with the name of its channel.
    messages: Vec<(String, HeaderMap, String)>,
}

struct Receiver {
    inbox: Arc<Mutex<Inbox>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Receiver {
    /// The platform file's lines for the channels `chat` and `hook`.
    const CHANNELS: &str =
        "notifications: {chat: {kind: slack, urlFile: chat}, hook: {kind: webhook, urlFile: hook, secretFile: key}}";

    fn start(world: &World<'_>) -> Self {
        let inbox = Arc::<Mutex<Inbox>>::default();
        let shared = inbox.clone();
        let receive = async move |Path(channel): Path<String>, headers: HeaderMap, body: String| {
            let mut inbox = shared.lock();
            if inbox.is_down {
                return StatusCode::SERVICE_UNAVAILABLE;
            }
            inbox.messages.push((channel, headers, body));
            StatusCode::OK
        };
        let app = axum::Router::new().route("/secret-path/{channel}", post(receive));
        let (address, server) = block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            (listener.local_addr().unwrap(), tokio::spawn(axum::serve(listener, app).into_future()))
        });
        for channel in ["chat", "hook"] {
            fs::write(world.file(channel), format!("http://{address}/secret-path/{channel}\n")).unwrap();
        }
        fs::write(world.file("key"), KEY).unwrap();
        Self { inbox, _server: AbortOnDropHandle::new(server) }
    }

    fn bodies(&self, channel: &str) -> Vec<String> {
        self.inbox.lock().messages.iter().filter(|it| it.0 == channel).map(|it| it.2.clone()).collect()
    }

    /// The kind of each alert that the webhook has had. Every message must be signed.
    fn kinds(&self) -> Vec<String> {
        let inbox = self.inbox.lock();
        let alerts = inbox.messages.iter().filter(|it| it.0 == "hook").flat_map(|(_, headers, body)| {
            let header = |name: &str| headers[name].to_str().unwrap();
            let signed = format!("{}.{}.{body}", header("webhook-id"), header("webhook-timestamp"));
            let signature = BASE64_STANDARD.decode(header("webhook-signature").strip_prefix("v1,").unwrap()).unwrap();
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, KEY.as_bytes()), signed.as_bytes(), &signature).unwrap();
            assert_eq!(header("content-type"), "application/cloudevents+json");
            serde_json::from_str::<Value>(body).unwrap()["data"]["alerts"].as_array().unwrap().clone()
        });
        let mut kinds: Vec<_> = alerts.map(|alert| alert["kind"].as_str().unwrap().to_owned()).collect();
        kinds.sort();
        kinds
    }
}

#[test]
fn a_storm_in_an_outage_becomes_one_message_for_each_channel_and_outlasts_a_restart() {
    let world = World::new();
    let (receiver, other) = (Receiver::start(&world), Repo::init(world.file("other")));
    receiver.inbox.lock().is_down = true;
    let tenants = format!("{0}: {{repo: repo, notify: chat}}, {0}-b: {{repo: other}}", world.tenant);
    let platform = format!("{}\nnotify: [hook]\ntenants: {{{tenants}}}", Receiver::CHANNELS);
    world.write_platform(&platform);
    other.write("secret-plan/function.yaml", "runtime: cobol").commit("Break");
    let server = world.serve_api();

    let soon =
        format!("expires: {}", model::values::Day::after(model::values::Span::days(1).after(jiff::Timestamp::now())));
    world.repo.python("a", "", &soon);
    (0..6).for_each(|number| _ = world.repo.python(&format!("more/f{number}"), "", ""));
    server.turns(&world.tenant, &world.repo.commit("Start"), "success");
    for number in 0..3 {
        world.repo.python("more/f0", "", &format!("'<!channel> {number}': 1"));
        server.turns(&world.tenant, &world.repo.commit("Break"), "failure");
    }
    server.turns(&world.tenant, &world.repo.remove("more").commit("Remove most"), "failure");
    world.write_platform("tenants: [");
    wait_until("the outage is reported", || server.run(&["status"]).stderr.contains("answered 503"));
    let hook = "hook".parse().unwrap();
    wait_until("every alert is queued", || block_on(world.store().waiting_alerts(&hook, 99)).unwrap().len() == 7);
    assert!(!server.daemon.log().contains("secret-path"), "the address is a secret");
    drop(server);

    world.write_platform(&platform);
    receiver.inbox.lock().is_down = false;
    let _server = world.serve_api();
    wait_until("both channels have heard", || receiver.inbox.lock().messages.len() == 2);
    let failures = ["commit-failed"; 4];
    assert_eq!(receiver.kinds(), [&failures[..], &["expiry", "hold", "platform-file"]].concat());
    let chat = receiver.bodies("chat").remove(0);
    assert_eq!(chat.matches("&lt;!channel&gt;").count(), 3, "{chat}");
    assert!(!chat.contains("secret-plan") && !chat.contains("platform file"), "a tenant hears only of itself: {chat}");
}

#[test]
fn a_rollback_a_degraded_function_and_its_recovery_are_each_announced_once() {
    let lab = Lab::new();
    let receiver = Receiver::start(&lab);
    lab.configure(&format!("scrape: 200ms\n{}", Receiver::CHANNELS), "notify: [hook]");
    let server = lab.serve_api();
    wait_until("the counters are read", || server.daemon.log().contains("reading the call counters"));
    let push = |name, body| lab.repo.handler(name, body, "").commit("Change");
    server.turns(&lab.tenant, &push("a", "return 'ok', int(flask.request.args.get('status', 200))"), "success");
    wait_until("it is degraded", || get(&lab.url("/a?status=503")).0 == 503);
    server.function(&lab, "a", |it| it["health"] == "degraded");
    server.function(&lab, "a", |it| (0..5).all(|_| lab.answer("/a") == "ok") && it["health"] == "healthy");

    server.turns(&lab.tenant, &push("b", "return 'ok'"), "success");
    let broken = push("b", "return 1 / 0");
    server.turns(&lab.tenant, &broken, "success");
    under_load(&lab.url("/b"), || drop(server.turns(&lab.tenant, &broken, "failure")));
    wait_until("the rollback is announced", || receiver.kinds().contains(&"rollback".to_owned()));
    let mut kinds = receiver.kinds();
    assert_eq!(kinds.iter().filter(|kind| *kind == "rollback").count(), 1);
    // The broken release may have been degraded too, for the moment that it served.
    kinds.dedup();
    assert_eq!(kinds, ["degraded", "recovered", "rollback"]);
}
