//! Signed commits, made by the real `git` and `ssh-keygen`.

use std::{fs, process::Command};

use planner::render::Kind;

use crate::{
    support::tools,
    world::{Run, World},
};

/// Makes a key with the comment `name`, and returns its public half.
pub fn new_key(world: &World, name: &str, kind: &str) -> String {
    let mut keygen = Command::new(tools::program("ssh-keygen"));
    Run::of(keygen.args(["-q", "-t", kind, "-N", "", "-C", name, "-f"]).arg(world.file(name))).exits(0);
    fs::read_to_string(world.file(&format!("{name}.pub"))).unwrap().trim().to_owned()
}

pub fn commit_as(world: &World, name: &str) {
    let key = format!("user.signingkey={}", world.file(name).display());
    let program = format!("gpg.ssh.program={}", tools::program("ssh-keygen").display());
    world.repo.git(&["add", "--all"]);
    world.repo.git(&[
        "-c",
        "gpg.format=ssh",
        "-c",
        &key,
        "-c",
        &program,
        "commit",
        "--allow-empty",
        "-S",
        "-m",
        "Signed",
    ]);
}

#[test]
fn only_a_commit_signed_with_a_listed_key_changes_anything() {
    let world = World::new();
    world.configure("", &format!("signingKeys: ['{}']", new_key(&world, "tenant-dev", "ed25519")));
    new_key(&world, "outsider", "ed25519");
    world
        .repo
        .python("hello", "one", "configs: [flags]")
        .python("spare", "one", "")
        .write("configs/flags.yaml", "a: 1");
    world.push().exits(1).says("held").says("is not signed");
    assert!(world.list(Kind::Function).is_empty());
    commit_as(&world, "tenant-dev");
    world.sync().exits(0);

    let before = world.revisions();
    world.repo.python("hello", "two", "configs: [flags]").remove("spare").write("configs/flags.yaml", "a: 2");
    world.push().exits(1).says("held").says("is not signed");
    commit_as(&world, "outsider");
    world.sync().exits(1).says("held").says("is not among the tenant's `signingKeys`");
    commit_as(&world, "tenant-dev");
    fs::write(world.file("altered"), world.repo.git(&["cat-file", "commit", "HEAD"]).replace("Signed", "Altered"))
        .unwrap();
    let altered = world.repo.git(&["hash-object", "-t", "commit", "-w", "../altered"]);
    world.repo.git(&["update-ref", "HEAD", &altered]);
    world.sync().exits(1).says("held").says("was changed after it was signed");
    assert_eq!(world.revisions(), before);

    commit_as(&world, "tenant-dev");
    world.sync().exits(0);
    assert_eq!(world.routed("spare"), None);
}

#[test]
fn the_signer_is_named_for_each_kind_of_key_and_repo() {
    for (kind, format) in [("ed25519", "sha256"), ("ecdsa", "sha1"), ("rsa", "sha1")] {
        let world = World::new();
        world.repo.remove(".git").git(&["init", "--initial-branch=main", "--object-format", format]);
        let keys = [new_key(&world, "release-bot", "ed25519"), new_key(&world, "tenant-dev", kind)];
        world.configure("", &format!("signingKeys: {keys:?}"));
        world.repo.python("hello", "one", "");
        commit_as(&world, "tenant-dev");
        let synced = world.run(&["sync", "--config", "platform.yaml", "-o", "json"]).exits(0).json();
        let signer = synced["tenants"][0]["commit"]["signature"]["signer"].as_str().unwrap();
        assert!(signer.starts_with("tenant-dev SHA256:"), "{signer}");
    }
}
