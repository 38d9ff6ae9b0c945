//! Two replicas: one leads, and the other stands by.

use std::time::{Duration, Instant};

use planner::render::Kind;

use crate::{
    client::ADMIN_TOKEN,
    forge::hosted::Hosted,
    support::{
        gitea::Gitea,
        postgres::Postgres,
        proxy::{Fault, Proxy},
        wait_until,
    },
    world::{Server, World},
};

pub fn on_postgres() -> World<'static> {
    let mut world = World::new();
    world.database_url = Some(Postgres::shared().new_database());
    world
}

pub fn replica(world: &World<'_>, name: &str, proxy: Option<&Proxy>) -> Server {
    world.serve_with(|command| {
        command.env("HOSTNAME", name).env("FISSION_GITOPS_STATE_DIR", world.file(name));
        command.env("FISSION_GITOPS_ADMIN_TOKEN", ADMIN_TOKEN).envs(proxy.map(|it| ("KUBECONFIG", &it.kubeconfig)));
    })
}

pub fn is_led_by(world: &World<'_>, name: &str) -> bool {
    world.lease()["holderIdentity"].as_str().is_some_and(|holder| holder.starts_with(name))
}

#[test]
fn a_standby_passes_webhooks_on_serves_reads_and_takes_over_at_once_on_sigterm() {
    let world = on_postgres();
    let hosted = Hosted::create(&world, Gitea::shared());
    let (mut leader, standby) = (replica(&world, "first", None), replica(&world, "second", None));
    wait_until("the first commit is deployed", || world.serves("orders", "production"));
    hosted.register(&standby);

    world.repo.python("orders", "hinted", "");
    let commit = hosted.push("main");
    hosted.turns(&commit, "success");
    assert!(world.serves("orders", "hinted") && is_led_by(&world, "first"));
    assert_eq!(standby.settled(&world.tenant, &commit)["outcome"], "success");
    standby.run(&["history", &world.tenant]).exits(0).says(&commit[..7]);

    let asked = Instant::now();
    leader.daemon.signal("TERM");
    wait_until("the standby leads", || is_led_by(&world, "second"));
    assert!(asked.elapsed() < Duration::from_secs(10), "it waited for the Lease to run out");
    assert!(leader.daemon.child.wait().unwrap().success());
    world.repo.python("orders", "handed over", "");
    hosted.turns(&hosted.push("main"), "success");
    assert!(world.serves("orders", "handed over"));
}

#[test]
fn a_leader_that_cannot_renew_its_lease_stops_writing_before_another_starts() {
    let world = on_postgres();
    let proxy = Proxy::start(&world.kubeconfig);
    let (leader, _standby) = (replica(&world, "first", Some(&proxy)), replica(&world, "second", None));
    world.ship("a", "1");
    proxy.inject(|request| request.is_lease().then_some(Fault::Status(500)));
    wait_until("the standby leads", || is_led_by(&world, "second"));

    proxy.take_counts();
    let commit = world.ship("a", "2");
    assert_eq!(leader.settled(&world.tenant, &commit)["outcome"], "success");
    assert_eq!(proxy.take_counts().into_keys().find(|it| it.is_write() && !it.is_lease()), None);
}

#[test]
fn a_new_leader_does_not_act_on_a_commit_that_it_read_as_a_standby() {
    let world = on_postgres();
    world.configure("poll: 1h", "");
    let mut leader = replica(&world, "first", None);
    let first = world.ship("a", "1");

    // The standby reaches the repo by another path, which then goes away.
    std::os::unix::fs::symlink(&world.repo.path, world.file("link")).unwrap();
    let platform = format!("poll: 1h\ntenants: {{{}: {{repo: link}}}}", world.tenant);
    std::fs::write(world.file("standby.yaml"), platform).unwrap();
    let standby = world.serve_with(|command| {
        let listen = command.get_args().last().unwrap().to_str().unwrap().to_owned();
        *command = world.command(&["serve", "--config", "standby.yaml", "--listen", &listen]);
        command.env("HOSTNAME", "second").env("FISSION_GITOPS_ADMIN_TOKEN", ADMIN_TOKEN);
    });
    standby.settled(&world.tenant, &first);
    std::fs::remove_file(world.file("link")).unwrap();
    leader.settled(&world.tenant, &world.ship("a", "2"));

    leader.daemon.signal("TERM");
    leader.daemon.child.wait().unwrap();
    wait_until("the standby leads", || is_led_by(&world, "second"));
    world.cluster.delete(Kind::LimitRange, &world.namespace, "fission-gitops");
    wait_until("it has made a pass", || !world.list(Kind::LimitRange).is_empty());
    std::thread::sleep(Duration::from_millis(500));
    assert!(world.serves("a", "2"));
}
