//! Secrets in git, against the real `sops` and a real API server.

use std::{fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use model::sops::PrivateKey;
use planner::render::Kind;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::{
    support::{cluster, tools, wait_until},
    world::{Run, World, binary},
};

pub const PLANTED: &str = "planted-7f3a9c51e2";

fn with_stdin(command: &mut Command, input: &str) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    Run::of(command.stdin(file.reopen().unwrap()))
}

fn sops(arguments: &[&str], key: Option<&PrivateKey>, input: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file.yaml"), input).unwrap();
    let mut sops = Command::new(tools::program("sops"));
    sops.env_clear().env("HOME", folder.path()).current_dir(&folder).arg("--disable-version-check");
    sops.envs(key.map(|key| ("SOPS_AGE_KEY", key.encode().expose_secret().to_owned())));
    Run::of(sops.args(arguments).arg("file.yaml")).exits(0).stdout
}

pub fn encrypt(public_key: &str, plain: &str) -> String {
    with_stdin(binary().args(["encrypt", "--to", public_key]), plain).exits(0).stdout
}

/// Onboards the tenant, and returns its public keys for production and previews.
pub fn onboard(world: &World) -> [String; 2] {
    world.repo.commit("Start");
    let synced = world.run(&["sync", "--config", "platform.yaml", "-o", "json"]).exits(0).json();
    ["production", "preview"].map(|target_id| synced["tenants"][0]["keys"][target_id].as_str().unwrap().to_owned())
}

/// The values of the secret `name`, as the function `orders` gets them.
pub fn deployed(world: &World, name: &str) -> Value {
    let Some(secret) = world.version_read_by("orders", Kind::Secret, name) else { return Value::Null };
    let decode = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap();
    secret["data"].as_object().unwrap().iter().map(|(key, value)| (key, decode(value))).collect()
}

/// Searches `outputs`, every file that the program wrote, and every object that is not a Secret.
#[track_caller]
pub fn assert_never_shown(world: &World, value: &str, outputs: &[String]) {
    let mut places: Vec<_> = outputs.iter().map(|text| (text.clone(), text.clone())).collect();
    let files = ignore::WalkBuilder::new(&world.dir).standard_filters(false).build().flatten();
    for file in files.filter(|file| file.path().is_file() && !file.path().starts_with(&world.repo.path)) {
        let text = String::from_utf8_lossy(&fs::read(file.path()).unwrap_or_default()).into_owned();
        places.push((file.path().display().to_string(), text));
    }
    assert!(places.iter().any(|(_, text)| text.starts_with("SQLite format")), "the database was not searched");
    for kind in Kind::ALL.iter().filter(|kind| !kind.is_cluster_wide() && !kind.is_optional() && **kind != Kind::Secret)
    {
        for namespace in [&world.namespace, &world.home] {
            places.push((format!("a {kind} in {namespace}"), json!(world.cluster.list(*kind, namespace)).to_string()));
        }
    }
    for (place, text) in places {
        assert!(!text.contains(value) && !text.contains(&BASE64_STANDARD.encode(value)), "the secret is in {place}");
    }
}

#[test]
fn files_from_sops_deploy_and_a_tampered_one_is_refused() {
    let world = World::new();
    let [key, _] = onboard(&world);
    let plain =
        "# a comment\npassword: pä\"ss # another\nport: 5432\ntls: true\nratio: 1.5\nnone: ''\npem: |\n  a\n  b\n";
    let file = sops(&["encrypt", "--age", &key], None, plain);
    let another = format!("{},{key}", PrivateKey::generate().public());
    world.repo.write("secrets/db.yaml", &file);
    world.repo.write("secrets/api.yaml", sops(&["--mac-only-encrypted", "-e", "--age", &another], None, "token: abc"));
    world.repo.python("orders", "ok", "secrets: [db]\nenv: {TOKEN: {secret: api, key: token}}");
    world.push().exits(0);
    let values =
        json!({ "password": "pä\"ss", "port": "5432", "tls": "true", "ratio": "1.5", "none": "", "pem": "a\nb\n" });
    assert_eq!((deployed(&world, "db"), deployed(&world, "api")), (values.clone(), json!({ "token": "abc" })));

    let release = world.routed("orders");
    let without_port: Vec<_> = file.lines().filter(|line| !line.starts_with("port:")).collect();
    world.repo.write("secrets/db.yaml", without_port.join("\n")).python("other", "ok", "");
    world.push().exits(1).says("the file was changed after it was encrypted");
    assert_eq!((deployed(&world, "db"), world.routed("orders")), (values, release));
    assert!(world.routed("other").is_some());
}

#[test]
fn sops_reads_and_edits_what_encrypt_writes() {
    let key = PrivateKey::generate();
    let public = key.public().to_string();
    let decrypt =
        |file: &str| serde_json::from_str::<Value>(&sops(&["decrypt", "--output-type", "json"], Some(&key), file));
    let file = encrypt(&public, "pin: 0123\non: no\nnone: ''\nx_unencrypted: hidden too\npem: |\n  a\n  b\n");
    let expected = json!({ "pin": "0123", "on": "no", "none": "", "x_unencrypted": "hidden too", "pem": "a\nb\n" });
    assert_eq!(decrypt(&file).unwrap(), expected);

    let rotated = sops(&["rotate"], Some(&key), &file);
    let opened = model::sops::Sealed::parse("file", rotated.as_bytes()).unwrap().open(&key).unwrap();
    assert_eq!(opened.iter().map(|(key, value)| (key.as_str(), value.expose_secret())).collect::<Value>(), expected);

    let one = with_stdin(binary().args(["encrypt", "password", "--to", &public]), "a: b\r\n").exits(0);
    assert_eq!(decrypt(&one.stdout).unwrap(), json!({ "password": "a: b" }));
    with_stdin(binary().args(["encrypt", "password", "--to", &public]), "").exits(1).says("no value");
}

#[test]
fn a_password_that_is_commented_out_stays_encrypted_and_a_plain_comment_is_refused() {
    let (world, key) = (World::new(), PrivateKey::generate());
    let file = encrypt(&key.public().to_string(), &format!("old: {PLANTED}\npassword: new"));
    world.repo.python("orders", "ok", "secrets: [db]").write("secrets/db.yaml", &file);
    let mut edit = Command::new(tools::program("sops"));
    edit.current_dir(&world.repo.path).env("SOPS_AGE_KEY", key.encode().expose_secret());
    Run::of(edit.env("SOPS_EDITOR", "sed -i.bak s/^old/#old/").args(["edit", "secrets/db.yaml"])).exits(0);
    let edited = fs::read_to_string(world.repo.path.join("secrets/db.yaml")).unwrap();
    assert!(edited.contains("type:comment") && !edited.contains(PLANTED), "{edited}");
    world.run(&["check", "repo"]).exits(0);

    for plain in [format!("# old: {PLANTED}\n{file}"), file.replacen('\n', &format!(" # was {PLANTED}\n"), 1)] {
        world.repo.write("secrets/db.yaml", plain);
        let check = world.run(&["check", "repo"]).exits(1).says("this comment is not encrypted").says("db.yaml:1");
        assert!(!(check.stdout + &check.stderr).contains(PLANTED));
    }
}

#[test]
fn a_file_for_another_tenant_or_for_previews_stays_shut() {
    let (world, neighbour) = (World::new(), World::new());
    let ([key, preview_key], [neighbours_key, _]) = (onboard(&world), onboard(&neighbour));
    world.repo.python("orders", "ok", "secrets: [db]");
    for wrong_key in [neighbours_key, preview_key] {
        world.repo.write("secrets/db.yaml", encrypt(&wrong_key, "password: theirs"));
        world.push().exits(1).says(&format!("not encrypted to the key {key}"));
        assert!(world.versions(Kind::Secret, "db").is_empty());
    }
}

#[test]
fn a_planted_secret_is_in_no_output() {
    let world = World::new();
    let [key, _] = onboard(&world);
    let mut outputs = Vec::new();
    let mut run_all = |code| {
        world.repo.commit("Change");
        let commands: [&[&str]; 4] = [
            &["check", "repo"],
            &["render", "repo", "--tenant", "acme"],
            &["diff", "--config", "platform.yaml"],
            &["sync", "--config", "platform.yaml"],
        ];
        for (command, format) in commands.into_iter().flat_map(|command| [(command, "text"), (command, "json")]) {
            let run =
                Run::of(world.command(command).args(["-o", format]).env("FISSION_GITOPS_LOG", "trace")).exits(code);
            outputs.push(run.stdout + &run.stderr);
        }
    };
    world.repo.python("orders", "ok", "secrets: [db]\nenv: {PASSWORD: {secret: db, key: password}}");
    for turn in ["first", "rotated"] {
        world.repo.write("secrets/db.yaml", encrypt(&key, &format!("password: {PLANTED}-{turn}")));
        run_all(0);
    }
    assert_eq!(deployed(&world, "db")["password"], format!("{PLANTED}-rotated"));
    world.repo.write("secrets/preview/unused.env", format!("PASSWORD={PLANTED}\n"));
    run_all(1);

    let server = world.serve();
    let secret = world.version_read_by("orders", Kind::Secret, "db").unwrap();
    world.cluster.delete(Kind::Secret, &world.namespace, cluster::name(&secret));
    wait_until("the Secret is put back", || deployed(&world, "db")["password"] == format!("{PLANTED}-rotated"));
    drop(server);
    assert!(outputs.iter().any(|output| output.contains("+ Secret")));
    for value in [PLANTED, &format!("{PLANTED}-first"), &format!("{PLANTED}-rotated")] {
        assert_never_shown(&world, value, &outputs);
    }
}

#[test]
fn plain_text_is_refused_with_the_key_to_use() {
    let world = World::new();
    let [key, _] = onboard(&world);
    world.repo.python("orders", "ok", "secrets: [db]").python("other", "ok", "");
    world.repo.write("secrets/db.yaml", "password: plain\n").write("secrets/README.md", "Encrypted files only.");
    let run = world.push().exits(1).says("secrets/db.yaml:1").says("this secret is not encrypted").says(&key);
    assert!(!run.stderr.contains("README"));
    assert_eq!((world.routed("orders").is_some(), world.routed("other").is_some()), (false, true));
}

#[test]
fn keys_last_and_a_server_puts_back_deleted_ones() {
    let world = World::new();
    world.configure("poll: 1s", "");
    let first = onboard(&world);
    let (server, name) = (world.serve(), format!("keys.{}", world.tenant));
    world.repo.python("orders", "ok", "").commit("Add orders");
    wait_until("the server has deployed", || world.routed("orders").is_some());
    world.cluster.delete(Kind::Secret, &world.home, &name);
    wait_until("the keys are back", || world.cluster.get(Kind::Secret, &world.home, &name).is_some());
    drop(server);
    assert_eq!(onboard(&world), first);
}

#[test]
fn check_points_out_a_hard_coded_mount_path() {
    let folder = tempfile::tempdir().unwrap();
    let write = |file: &str, text| fs::write(folder.path().join(file), text).unwrap();
    write("function.yaml", "name: orders\nruntime: python\n");
    write("main.py", "def main():\n    return open('/secrets/default/db/password').read()\n");
    Run::of(binary().arg("check").arg(folder.path())).exits(0).says("main.py:2:18").says("SECRETS_DIR");
}

#[test]
fn a_kubernetes_secret_a_json_file_and_the_usual_names_are_all_read() {
    let world = World::new();
    let [key, _] = onboard(&world);
    let kubernetes = "apiVersion: v1\nkind: Secret\nimmutable: true\nmetadata: {name: db, creationTimestamp: null, \
        finalizers: [a], generation: 2}\ndata: {user: c2hvcA==}\nstringData: {password: word}\n";
    let encrypted = |options: &[&str], text| sops(&[&["encrypt", "--age", &key], options].concat(), None, text);
    let partly = encrypted(&["--encrypted-regex", "^(data|stringData)$"], kubernetes);
    world.repo.python("orders", "", "secrets: [partly, whole, tabs]").write("secrets/partly.sops.yaml", &partly);
    world.repo.write("secrets/whole.enc.yml", encrypted(&[], kubernetes));
    world.repo.write("secrets/tabs.json", encrypted(&["--output-type", "json"], "user: shop\npassword: word"));
    world.push().exits(0);
    for name in ["partly", "whole", "tabs"] {
        assert_eq!(deployed(&world, name), json!({ "password": "word", "user": "shop" }));
    }
    world.repo.write("secrets/partly.sops.yaml", partly.replace("name: db", "name: other"));
    world.push().exits(1).says("was changed after it was encrypted");
    world.repo.write("secrets/partly.sops.yaml", encrypted(&["--encrypted-regex", "^data$"], kubernetes));
    world.push().exits(1).says("`password` is not encrypted");
}
