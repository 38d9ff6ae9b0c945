//! Small pushes that would be huge once unpacked are refused quickly, and in little memory.

use std::{
    fs::{self, File},
    process::Command,
    time::{Duration, Instant},
};

use crate::{
    support::git_http::GitHttp,
    world::{Run, World},
};

/// Syncs with the heap and stacks capped at 512 MiB. What was deployed must stay.
#[track_caller]
fn is_refused(world: &World<'_>, cause: &str) {
    let mut capped = Command::new("sh");
    capped.args(["-c", r#"ulimit -d 524288 && exec "$@""#, "sh"]);
    let started = Instant::now();
    Run::of(&mut super::wrapped(capped, &world.command(&["sync", "--config", "platform.yaml"]))).exits(1).says(cause);
    println!("refused in {:.1?}: {cause}", started.elapsed());
    assert!(started.elapsed() < Duration::from_secs(20));
    assert!(world.serves("a", "1"));
}

fn deployed() -> World<'static> {
    let world = World::new();
    world.repo.python("a", "1", "");
    world.push().exits(0);
    world
}

#[test]
fn a_tree_of_ten_billion_entries_is_refused() {
    let world = deployed();
    let repo = git2::Repository::open(&world.repo.path).unwrap();
    let mut tree = world.repo.git(&["rev-parse", "HEAD:a"]).parse().unwrap();
    for _ in 0..10 {
        let mut builder = repo.treebuilder(None).unwrap();
        (0..10).for_each(|copy| drop(builder.insert(format!("copy{copy}"), tree, 0o040_000).unwrap()));
        tree = builder.write().unwrap();
    }
    let commit = world.repo.git(&["commit-tree", "-p", "HEAD", "-m", "Expand", &tree.to_string()]);
    world.repo.git(&["update-ref", "HEAD", &commit]);
    is_refused(&world, "more than 200000 files and folders");
}

#[test]
fn a_blob_of_one_gib_is_refused_from_a_folder_and_from_a_server() {
    let world = deployed();
    File::create(world.repo.path.join("a/zeroes")).unwrap().set_len(1 << 30).unwrap();
    // Outside a pack, as a push leaves it.
    world.repo.git(&["-c", "core.compression=1", "-c", "core.bigFileThreshold=2g", "add", "a/zeroes"]);
    fs::remove_file(world.repo.path.join("a/zeroes")).unwrap();
    world.repo.git(&["commit", "--quiet", "--message", "Add a blob"]);
    is_refused(&world, "has a file over 128 MiB");

    let server = GitHttp::start("127.0.0.1", &world.repo.path);
    world.write_platform(&format!("tenants: {{{}: {{repo: '{}'}}}}", world.tenant, server.url));
    is_refused(&world, "has a file over 128 MiB");
}

#[test]
fn an_alias_bomb_is_refused() {
    let world = deployed();
    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{}, ", n - 1).repeat(10));
    world.repo.python("a", "2", &format!("l0: &l0 x\n{}", String::from_iter((1..=10).map(level)))).commit("Expand");
    is_refused(&world, "alias");
}
