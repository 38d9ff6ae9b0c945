//! Every way to a repo, and everything that can be wrong with one.

use std::{fs, process::Command};

use axum::{
    Router,
    response::{Html, Redirect},
    routing::get,
};
use fission_gitops::git::{Access, Mirror};
use planner::render::Kind;

use crate::{
    support::{
        block_on,
        git_server::GitServer,
        process::{Daemon, free_port},
        repo::Repo,
        tools, wait_until,
    },
    world::{Run, World},
};

fn deployed() -> World<'static> {
    let world = World::new();
    world.repo.python("a", "1", "").python("b", "1", "");
    world.push().exits(0);
    world
}

#[test]
fn a_repo_that_cannot_be_read_deletes_nothing() {
    let world = deployed();
    let before = world.revisions();
    let sync = |repo: &str, more: &[&str]| world.run(&[&["sync", repo, "--tenant", &world.tenant], more].concat());
    sync(&format!("http://127.0.0.1:{}/acme.git", free_port()), &[]).exits(3).says("cannot fetch");
    sync("nowhere", &[]).exits(3).says("cannot fetch");
    sync(Repo::init(world.file("empty")).url(), &[]).exits(1).says("the repo is empty");
    sync(world.repo.url(), &["--branch", "trunk"]).exits(1).says("the repo has no branch `trunk`");
    sync(world.repo.url(), &["--path", "functions"]).exits(1).says("the repo has no folder `functions`");
    assert_eq!(world.revisions(), before);
}

#[test]
fn a_force_push_is_followed() {
    let world = deployed();
    let before = world.routed("a");
    world.repo.git(&["checkout", "--quiet", "--orphan", "other"]);
    world.repo.python("a", "2", "").commit("Start over");
    world.repo.git(&["branch", "--move", "--force", "main"]);
    world.sync().exits(0);
    assert_ne!(world.routed("a"), before);
}

#[test]
fn a_damaged_mirror_is_fetched_again() {
    let world = deployed();
    let mirror = world.file(&format!("state/mirrors/{}.git", world.tenant));
    let garble_packs = || {
        for pack in fs::read_dir(mirror.join("objects/pack")).unwrap().map(|entry| entry.unwrap().path()) {
            fs::remove_file(&pack).and_then(|()| fs::write(&pack, "garbage")).unwrap();
        }
    };
    let damages: [&dyn Fn(); 3] = [&garble_packs, &|| fs::remove_file(mirror.join("HEAD")).unwrap(), &|| {
        fs::write(mirror.join("refs/heads/main.lock"), "").unwrap()
    }];
    for (round, damage) in damages.into_iter().enumerate() {
        let before = world.routed("a");
        damage();
        world.repo.python("a", &format!("after {round}"), "");
        world.push().exits(0);
        assert_ne!(world.routed("a"), before);
    }
}

#[test]
fn a_repo_with_sha256_ids_deploys() {
    let world = World::new();
    fs::remove_dir_all(world.repo.path.join(".git")).unwrap();
    world.repo.git(&["init", "--quiet", "--initial-branch=main", "--object-format=sha256"]);
    world.repo.python("a", "1", "").commit("Start");
    let server = GitServer::start(world.dir.path());
    world.run(&["sync", &format!("{}/repo", server.url), "--tenant", &world.tenant]).exits(0);
    assert!(world.routed("a").is_some());
}

#[test]
fn a_mirror_is_current_only_while_it_is_there_and_the_remote_lists_its_tip() {
    let dir = tempfile::tempdir().unwrap();
    let (repo, server) = (Repo::init(dir.path().join("repo")), GitServer::start(dir.path()));
    let (mirror, access) = (Mirror::new(dir.path().join("mirror")), Access::default());
    let (url, main) =
        (format!("{}/repo", server.url).parse().unwrap(), model::platform::Tracked::Branch(Default::default()));
    let fetch = || mirror.with_tip(&url, &main, &access, |_, tip| Ok(tip)).unwrap();
    let is_current = |tip| mirror.is_current(&url, &main, tip, &access);
    repo.python("a", "1", "").commit("Start");
    let first = fetch();
    assert!(is_current(&first));

    repo.git(&["branch", "before"]);
    repo.python("a", "2", "").commit("Change");
    assert!(!is_current(&first));
    let second = fetch();
    mirror.discard();
    assert!(!is_current(&second));
    fetch();
    assert!(is_current(&second));
    fs::remove_dir_all(&repo.path).unwrap();
    assert!(!is_current(&second));
}

#[test]
fn https_needs_the_forges_token_and_a_trusted_certificate() {
    let world = World::new();
    world.repo.python("a", "1", "").commit("Start");
    fs::create_dir(world.file("acme"))
        .and_then(|()| fs::rename(&world.repo.path, world.file("acme/functions")))
        .unwrap();
    // The API server's certificate is one that is at hand, and is made out to this address.
    let certs = world.cluster.local.as_ref().unwrap().dir.path().join("certs");
    let server = GitServer::start_private(
        world.dir.path(),
        "s3cret",
        &certs.join("apiserver.crt"),
        &certs.join("apiserver.key"),
    );
    let sync = |token: &str, forge: &str, is_trusted: bool| {
        fs::write(world.file("token"), format!("{token}\n")).unwrap();
        let forges = format!("forges: {{main: {{kind: gitea, url: '{forge}', tokenFile: token}}}}");
        world.write_platform(&format!(
            "{forges}\ntenants: {{{}: {{repo: '{}/acme/functions'}}}}",
            world.tenant, server.url
        ));
        let mut command = world.command(&["sync", "--config", "platform.yaml"]);
        Run::of(command.envs(is_trusted.then(|| ("SSL_CERT_FILE", certs.join("apiserver.crt")))))
    };
    sync("s3cret", &server.url, false).exits(3).says("certificate");
    sync("wrong", &server.url, true).exits(3).says("refused our credentials");
    sync("s3cret", &format!("{}/elsewhere", server.url), true).exits(3).says("the server wants a token");
    assert!(world.list(Kind::Function).is_empty());
    sync("s3cret", &server.url, true).exits(0);
    assert!(world.routed("a").is_some());
}

#[test]
fn a_redirect_or_a_web_page_is_not_taken_for_a_repo() {
    let world = World::new();
    world.repo.python("a", "1", "").commit("Start");
    let real = GitServer::start(world.dir.path());
    let moved = Redirect::permanent(&format!("{}/repo/info/refs?service=git-upload-pack", real.url));
    let router = Router::new().route("/moved/info/refs", get(moved)).route("/page/info/refs", get(Html("Sign in")));
    let listener = block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    block_on(async { drop(tokio::spawn(axum::serve(listener, router).into_future())) });
    for (path, cause) in [("moved", "redirects are not followed"), ("page", "not a git server's"), ("none", "404")] {
        world.run(&["sync", &format!("{url}/{path}"), "--tenant", &world.tenant]).exits(3).says(cause);
    }
    assert!(world.list(Kind::Function).is_empty());
}

/// Started by root, sshd insists on an account and an empty folder to confine itself to.
/// It gets them in a mount namespace of its own, so that the machine is left as it was.
fn sshd_for_root(world: &World<'_>) -> Command {
    fs::write(world.file("passwd"), "root:*:0:0::/:/bin/sh\nsshd:*:65534:65534::/:/bin/false\n").unwrap();
    // The folder is `/run/sshd` in Debian's build, and `/var/empty` in conda-forge's.
    let script = r#"set -e
        mount --bind passwd /etc/passwd
        mount -t tmpfs none /run; mkdir /run/sshd /run/var /run/var/empty
        for entry in /var/*; do
            [ -d "$entry" ] && [ ! -e "/run$entry" ] && mkdir "/run$entry" && mount --rbind "$entry" "/run$entry"
        done
        mount --rbind /run/var /var
        exec "$@""#;
    let mut command = Command::new("unshare");
    command.current_dir(&world.dir).args(["--mount", "sh", "-c", script, "sh"]).arg(tools::program("sshd"));
    command
}

#[test]
fn ssh_needs_the_host_key_to_be_known() {
    let (world, port) = (World::new(), free_port());
    world.repo.python("a", "1", "").commit("Start");
    let keygen = |arguments: &[&str]| {
        Run::of(Command::new(tools::program("ssh-keygen")).current_dir(&world.dir).args(arguments)).exits(0)
    };
    for key in ["host", "other", "client"] {
        keygen(&["-q", "-t", "ed25519", "-N", "", "-f", key]);
    }
    let dir = world.dir.path().display();
    let settings = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {dir}/host\nAuthorizedKeysFile {dir}/client.pub\nStrictModes no\nPidFile none\n"
    );
    fs::write(world.file("sshd_config"), settings).unwrap();
    let user = Run::of(Command::new("id").arg("-un")).stdout;
    let mut sshd = if user.trim() == "root" { sshd_for_root(&world) } else { Command::new(tools::program("sshd")) };
    let mut sshd = Daemon::start(sshd.args(["-D", "-e", "-f"]).arg(world.file("sshd_config")), &world.file("sshd.log"));
    sshd.wait_until_up(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());

    let repo = format!("ssh://{}@127.0.0.1:{port}{}", user.trim(), world.repo.url());
    world.write_platform(&format!(
        "ssh: {{keyFile: client, knownHostsFile: known}}\ntenants: {{{}: {{repo: '{repo}'}}}}",
        world.tenant
    ));
    let trust = |host: &str, key: &str| {
        fs::write(world.file("known"), format!("{host} {}", fs::read_to_string(world.file(key)).unwrap())).unwrap()
    };
    for (host, key) in [(format!("[127.0.0.1]:{port}"), "other.pub"), ("git.example.com".to_owned(), "host.pub")] {
        trust(&host, key);
        world.sync().exits(3).says("host");
    }
    assert!(world.list(Kind::Function).is_empty());
    trust(&format!("[127.0.0.1]:{port}"), "host.pub");
    world.sync().exits(0);
    keygen(&["-H", "-f", "known"]);
    world.sync().exits(0);
    assert!(world.routed("a").is_some());
}

#[test]
fn the_platform_file_may_live_in_git_and_remote_repos_are_polled() {
    let world = World::new();
    world.repo.python("a", "1", "").commit("Start");
    let (server, admins) = (GitServer::start(world.dir.path()), Repo::init(world.file("admins")));
    admins.write("platform.yaml", "poll: 300ms\ntenants: {}").commit("Start");
    let _serving = world.serve_with(|command| _ = command.args(["--config-repo", &format!("{}/admins", server.url)]));
    assert!(world.cluster.get(Kind::Namespace, "", &world.namespace).is_none());
    admins
        .write("platform.yaml", format!("poll: 300ms\ntenants: {{{}: {{repo: '{}/repo'}}}}", world.tenant, server.url))
        .commit("Onboard");
    wait_until("the tenant is onboarded", || world.routed("a").is_some());
    world.repo.python("b", "1", "").commit("Add b");
    wait_until("the push is found", || world.routed("b").is_some());
}
