//! One client, tenant or controller that misbehaves costs the others nothing. The server has 512 MiB.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use fission_gitops::store::EventFilter;
use planner::{Happening, render::Kind};
use serde_json::json;

use super::replicas::{is_led_by, on_postgres, replica};
use crate::{
    support::{
        block_on,
        cluster::name,
        eventually,
        http::{client, send},
        proxy::{Fault, Proxy, Request},
        wait_until,
    },
    world::{Run, Server, World},
};

const CHART_LIMIT_KIB: u64 = 512 << 10;

#[track_caller]
fn stays_within_its_memory(server: &Server) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.daemon.child.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    let peak: u64 = peak.trim().parse().unwrap();
    println!("peak: {} MiB", peak >> 10);
    assert!(peak < CHART_LIMIT_KIB, "it took {} MiB", peak >> 10);
}

#[test]
fn requests_that_never_end_are_cut_off() {
    let world = World::new();
    let server = world.serve_api();
    let open = |start: &str| {
        let mut socket = TcpStream::connect(server.url.strip_prefix("http://").unwrap()).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(40))).unwrap();
        // The server may hang up before it has all.
        drop(socket.write_all(start.as_bytes()));
        socket
    };
    let headers = |bytes| format!("GET / HTTP/1.1\r\nCookie: {}", "a".repeat(bytes));
    let form = "POST /sign-in HTTP/1.1\r\nContent-Type: application/x-www-form-urlencoded\r\nContent-Length: 9\r\n\r\n";
    let starts = [(headers(380_000), 700), (headers(60_000), 200), (form.to_owned(), 1), (String::new(), 1)];
    let sockets: Vec<_> = starts.iter().flat_map(|(start, times)| (0..*times).map(|_| open(start))).collect();
    server.run(&["token", "list"]).exits(0);
    for mut socket in sockets {
        let ended = socket.read_to_end(&mut Vec::new());
        assert!(!ended.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock), "it is still open");
    }
    stays_within_its_memory(&server);
}

#[test]
fn wrong_tokens_are_slowed_down_and_right_ones_are_not() {
    let world = World::new();
    let server = world.serve_api();
    let (token, client) = (server.token(&world.tenant).1, client());
    let ask = |token: &str| send(client.get(format!("{}/api/v1/tenants", server.url)).bearer_auth(token)).status;
    assert!((0..5000).any(|guess| ask(&format!("guess-{guess}")) == 429));
    assert_eq!(ask(&token), 200);
    server.run(&["token", "list"]).exits(0);
}

#[test]
fn files_that_repeat_one_mistake_are_refused_with_a_few_diagnostics() {
    let world = World::new();
    let server = world.serve_api();
    world.ship("a", "1");
    let routes = format!("runtime: python\nhttp:\n{}", "- path: /r\n".repeat(40_000));
    for number in 0..18 {
        world.repo.python(&format!("f{number}"), "", "").write(&format!("f{number}/function.yaml"), &routes);
    }
    let failed = server.turns(&world.tenant, &world.repo.commit("Repeat"), "failure").to_string();
    assert!(failed.len() < 100_000 && failed.contains("more than 20000 keys and values"), "{} bytes", failed.len());
    assert!(world.serves("a", "1"));
    stays_within_its_memory(&server);
}

#[test]
fn files_that_are_small_enough_to_read_are_limited_in_routes_and_in_problems() {
    let world = World::new();
    let routes = |count| format!("http:\n{}", "- path: /r\n".repeat(count));
    world.repo.python("a", "", &routes(257));
    // Each of these lists its route twice 199 times.
    for number in 0..20 {
        world.repo.python(&format!("f{number}"), "", &routes(200));
    }
    let checked = world.run(&["check", "repo"]).exits(1).says("a function may have 256 routes");
    let shown = checked.stderr.matches("is listed twice").count();
    assert!((400..=520).contains(&shown), "{shown} problems");
}

#[test]
fn configs_of_many_short_keys_count_for_what_they_cost() {
    let world = World::new();
    let server = world.serve_api();
    world.ship("a", "1");
    let keys: String = (0..50_000).map(|key| format!("k{key:x}: a\n")).collect();
    for number in 0..110 {
        world.repo.write(&format!("configs/c{number}.yaml"), &keys);
        world.repo.python(&format!("f{number}"), "", &format!("configs: [c{number}]"));
    }
    let failed = server.turns(&world.tenant, &world.repo.commit("Fill"), "failure").to_string();
    assert!(failed.contains("take more than 32 MiB") && world.serves("a", "1"));
    stays_within_its_memory(&server);
}

#[test]
fn a_leader_that_wakes_up_without_its_lease_undoes_nothing() {
    let world = on_postgres();
    let proxy = Proxy::start(&world.kubeconfig);
    let leader = replica(&world, "first", Some(&proxy));
    world.ship("a", "1");
    let _standby = replica(&world, "second", None);

    // The move of the trigger is on its way for so long that the standby takes over and moves it further.
    let is_move = |request: &Request| request.verb == "patch" && request.path.contains("httptriggers");
    let delay = Duration::from_secs(28);
    proxy.inject(move |request| is_move(request).then_some(Fault::Delay(delay)));
    world.repo.python("a", "2", "").commit("Change");
    wait_until("the move is sent", || proxy.take_counts().keys().any(is_move));
    let sent = Instant::now();
    leader.daemon.signal("STOP");
    wait_until("the standby leads", || is_led_by(&world, "second"));
    world.ship("a", "3");
    let trigger = || world.of("a", Kind::HTTPTrigger)[0]["metadata"]["generation"].clone();
    let moved = trigger();
    leader.daemon.signal("CONT");
    std::thread::sleep((delay + Duration::from_secs(2)).saturating_sub(sent.elapsed()));
    assert_eq!(trigger(), moved);
    assert_eq!(proxy.take_counts().into_keys().find(|it| it.is_write() && !it.is_lease() && !it.is_event()), None);
}

#[test]
fn a_fight_with_another_controller_slows_down_and_is_reported() {
    let world = World::new();
    let server = world.serve_api();
    let commit = world.ship("a", "1");
    server.turns(&world.tenant, &commit, "success");
    let trigger = || world.of("a", Kind::HTTPTrigger).remove(0);
    let mut undone = 0;
    let cause = eventually("the other manager is named", || {
        while trigger()["spec"]["methods"] == json!(["GET"]) {
            let patch = json!({ "spec": { "methods": ["PUT"] } });
            world.cluster.patch(Kind::HTTPTrigger, &world.namespace, name(&trigger()), &patch);
            undone += 1;
        }
        let status = server.run(&["status", &world.tenant, "-o", "json"]).json();
        status["targets"][0]["functions"][0]["cause"]["message"].as_str().map(str::to_owned)
    });
    assert!(cause.contains("`an-admin`") && undone < 20, "{cause}, after {undone}");
    let events = block_on(world.store().events(&world.tenant.parse().unwrap(), EventFilter::All, None, 100)).unwrap();
    assert!(events.iter().filter(|it| matches!(it.event.what, Happening::Repaired(_))).count() <= 10);
    server.turns(&world.tenant, &commit, "success");
}

#[test]
fn a_busy_api_server_is_waited_for_at_the_start_and_for_each_request() {
    let world = World::new();
    let proxy = Proxy::start(&world.kubeconfig);
    world.repo.python("a", "1", "").commit("Start");
    let mut seen = std::collections::HashSet::new();
    proxy.inject(move |request| {
        let is_list =
            request.verb == "get" && (request.path.ends_with("/functions") || request.path.ends_with("/deployments"));
        let code = if request.path.ends_with("/functions") { 503 } else { 429 };
        (is_list && seen.insert(request.path.clone())).then_some(Fault::Status(code))
    });
    let mut sync = world.command(&["sync", "--config", "platform.yaml"]);
    Run::of(sync.env("KUBECONFIG", &proxy.kubeconfig)).exits(0);
}
