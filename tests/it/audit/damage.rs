//! Damage is noticed, named in `status` and the metrics, and mended where it can be.

use std::fs;

use fission_gitops::store::Store;

use super::{entries_of_kind, ledger, metrics, wait_until_the_ledger_serves};
use crate::{
    client::ADMIN_TOKEN,
    forge::hosted::Hosted,
    ledger::{assert_sound, trailers},
    support::{gitea::Gitea, postgres::execute, wait_until},
    world::{Server, World},
};

#[track_caller]
fn wait_for_problem(server: &Server, kind: &str, summary: &str) {
    wait_until(summary, || server.run(&["status"]).stderr.contains(summary));
    assert!(metrics(server).contains(&format!("fission_gitops_problems{{kind=\"{kind}\"}} 1\n")));
}

#[test]
fn a_damaged_ledger_is_named_and_written_again() {
    let world = World::new();
    for answer in ["1", "2"] {
        world.repo.python("a", answer, "");
        world.push().exits(0);
    }
    let commits = trailers(&ledger(&world), "Source-Commit");
    let old = ledger(&world).git(&["rev-parse", "main~"]);
    fs::remove_file(world.file("state/ledger/objects").join(&old[..2]).join(&old[2..])).unwrap();

    let server = world.serve_api();
    wait_for_problem(&server, "damaged-ledger", "the ledger was damaged");
    wait_until_the_ledger_serves(&server, &world, &["a"]);
    assert_eq!(trailers(&ledger(&world), "Source-Commit"), commits);
    assert_sound(&ledger(&world));

    let kept = fs::read_dir(world.file("state")).unwrap().map(|entry| entry.unwrap().path());
    kept.filter(|path| path.to_str().unwrap().contains("damaged")).try_for_each(fs::remove_dir_all).unwrap();
    assert!(!server.run(&["status"]).stderr.contains("warning"));
}

#[test]
fn a_damaged_sqlite_file_is_named_and_replaced() {
    let mut world = World::new();
    world.database_url = None;
    world.repo.python("a", "1", "");
    world.push().exits(0);
    for log in ["state/fission-gitops.db-wal", "state/fission-gitops.db-shm"] {
        drop(fs::remove_file(world.file(log)));
    }
    fs::write(world.file("state/fission-gitops.db"), [7; 8192]).unwrap();

    let server = world.serve_api();
    wait_for_problem(&server, "damaged-database", "the database was damaged");
    server.settled(&world.tenant, &world.repo.python("a", "2", "").commit("Change"));
    wait_until_the_ledger_serves(&server, &world, &["a"]);
    assert_eq!(entries_of_kind(&server, &world, "deployed").len(), 1);
    assert_eq!(trailers(&ledger(&world), "Source-Commit").len(), 2, "the ledger keeps what it had");
}

#[test]
fn a_damaged_event_is_named_and_does_not_block_the_ledger() {
    let world = World::new();
    world.repo.python("a", "1", "");
    world.push().exits(0);
    fs::remove_dir_all(world.file("state/ledger")).unwrap();
    let url = world.database_url.clone().unwrap_or_else(|| Store::sqlite_url(&world.file("state/fission-gitops.db")));
    execute(&url, "UPDATE events SET body = '{' WHERE function_name = 'a'").unwrap();

    let server = world.serve_api();
    wait_until_the_ledger_serves(&server, &world, &["a"]);
    wait_for_problem(&server, "unreadable-events", "some events in the database are damaged");
    assert_eq!(trailers(&ledger(&world), "Found-Late"), ["yes"]);
}

#[test]
fn status_says_that_the_platform_file_is_broken_and_tells_only_admins_why() {
    let world = World::new();
    let server = world.serve_api();
    server.settled(&world.tenant, &world.repo.python("a", "1", "").commit("Start"));
    let (_, token) = server.token(&world.tenant);
    world.write_platform("confidential: 1");
    wait_for_problem(&server, "platform-file", "the platform file is broken");
    server.run(&["status", &world.tenant]).says("confidential");
    let as_tenant = server.run_as(&token, &["status", &world.tenant]).says("the platform file is broken");
    assert!(!as_tenant.stderr.contains("confidential"));

    world.configure("", "");
    wait_until("the warning ends", || !server.run(&["status"]).stderr.contains("warning"));
}

#[test]
fn the_token_for_the_platform_files_repo_is_read_at_each_fetch() {
    let world = World::new();
    let hosted = Hosted::create(&world, Gitea::shared());
    world.repo.write("platform.yaml", "poll: 1s\ntenants: {}\n");
    hosted.push("main");
    let server = world.serve_with(|command| {
        let repo = format!("{}/{}.git", hosted.gitea.url, hosted.name());
        command.args(["--config-repo", &repo, "--config-token-file", "token"]);
        command.env("FISSION_GITOPS_ADMIN_TOKEN", ADMIN_TOKEN);
    });
    let is_valid = || metrics(&server).contains("platform_file_valid 1\n");
    let token = fs::read(world.file("token")).unwrap();
    fs::write(world.file("token"), "expired").unwrap();
    wait_until("the new token is refused", || !is_valid());
    fs::write(world.file("token"), token).unwrap();
    wait_until("the rotated token is used", is_valid);
}
