//! Each release owns the secrets and configs that it was deployed with.

use planner::render::Kind;
use serde_json::json;

use crate::{
    lab::{Lab, under_load},
    secrets::{PLANTED, deployed, encrypt, onboard},
    support::{
        cluster::{name, path},
        wait_until,
    },
    world::World,
};

const SETTINGS: &str = "secrets: [db]\nenv: {PASSWORD: {secret: db, key: password}}";
/// Answers with the password from both places, and does not start with the password `fatal`.
const MAIN: &str = "import os
assert os.environ['PASSWORD'] != 'fatal'
def main():
    file = open(os.path.join(os.environ['SECRETS_DIR'], 'db/password')).read()
    return 'VERSION ' + os.environ['PASSWORD'] + ' ' + file
";

#[test]
fn a_wrong_value_harms_only_the_new_release_and_a_rollback_brings_the_old_one_back() {
    let lab = Lab::new();
    let ([key, _], orders) = (onboard(&lab), format!("{}/orders", lab.tenant));
    let server = lab.serve_api();
    let push = |version: &str, password: &str| {
        lab.repo.python("orders", "", SETTINGS).write("orders/main.py", MAIN.replace("VERSION", version));
        lab.repo.write("secrets/db.yaml", encrypt(&key, &format!("password: {password}")));
        server.settled(&lab.tenant, &lab.repo.commit("Change the password"))["outcome"].take()
    };
    let answers = |expected: &str| wait_until(expected, || lab.answer("/orders") == expected);
    assert_eq!(push("v1", "right"), "success");
    answers("v1 right right");
    let first = lab.routed("orders").unwrap();

    let during = under_load(&lab.url("/orders"), || assert_eq!(push("v1", "fatal"), "failure"));
    assert!(!during.is_empty() && during.iter().all(|(_, body)| body == "v1 right right"), "{during:?}");

    assert_eq!(push("v2", "wrong"), "success");
    answers("v2 wrong wrong");
    server.run(&["rollback", &orders, "-r", "cannot log in"]).exits(0).says("earlier values of the secret `db`");
    answers("v1 right right");
    server.run(&["rollback", &orders, "--to", &first, "--current-secrets", "-r", "it was the code"]).exits(0);
    answers("v1 wrong wrong");
}

#[test]
fn a_secret_goes_with_the_last_release_that_is_kept_though_another_function_fails() {
    let world = World::new();
    let [key, _] = onboard(&world);
    world.repo.python("orders", "0", SETTINGS).write("secrets/db.yaml", encrypt(&key, "password: old"));
    world.push().exits(0);
    world.repo.remove("secrets").write("broken/function.yaml", "runtime: cobol");
    for (release, kept) in [("1", 1), ("2", 1), ("3", 0)] {
        world.repo.python("orders", release, "");
        world.push().exits(1);
        assert_eq!(world.versions(Kind::Secret, "db").len(), kept, "after release {release}");
    }
}

#[test]
fn a_rollback_reads_a_deleted_secret_from_git_again() {
    let world = World::new();
    let ([key, _], server) = (onboard(&world), world.serve_api());
    for password in ["old", "new"] {
        world.repo.write("secrets/db.yaml", encrypt(&key, &format!("password: {password}")));
        server.settled(&world.tenant, &world.repo.python("orders", "ok", SETTINGS).commit("Change the password"));
    }
    for secret in world.versions(Kind::Secret, "db") {
        world.cluster.delete(Kind::Secret, &world.namespace, name(&secret));
    }
    server.run(&["rollback", &world.tenant, "-r", "cannot log in"]).exits(0);
    assert_eq!(deployed(&world, "db"), json!({ "password": "old" }));
}

#[test]
fn a_secret_that_was_replaced_while_the_server_was_down_is_repaired_with_an_event() {
    let world = World::new();
    let [key, _] = onboard(&world);
    world.repo.python("orders", "ok", SETTINGS).write("secrets/db.yaml", encrypt(&key, "password: ours"));
    world.push().exits(0);
    let mut secret = world.versions(Kind::Secret, "db").remove(0);
    world.cluster.delete(Kind::Secret, &world.namespace, name(&secret));
    (secret["metadata"]["resourceVersion"], secret["stringData"]) = (json!(null), json!({ "password": "theirs" }));
    world.cluster.create(&path(Kind::Secret, &world.namespace, ""), &secret);

    let server = world.serve_api();
    wait_until("the value is back", || deployed(&world, "db")["password"] == "ours");
    wait_until("the history has it", || server.run(&["history", &world.tenant]).stdout.contains("repaired: Secret"));
}

#[test]
fn the_value_of_an_earlier_release_stays_hidden_in_its_logs() {
    let lab = Lab::new();
    let ([key, _], orders) = (onboard(&lab), format!("{}/orders", lab.tenant));
    let server = lab.serve_api();
    let main = "import os\ndef main():\n    print('using', os.environ['PASSWORD'], flush=True)\n    return 'ok'\n";
    lab.repo.python("orders", "", SETTINGS).write("orders/main.py", main);
    for password in [PLANTED, "a-newer-password"] {
        lab.repo.write("secrets/db.yaml", encrypt(&key, &format!("password: {password}")));
        server.settled(&lab.tenant, &lab.repo.commit("Change the password"));
    }
    server.run(&["rollback", &orders, "-r", "cannot log in"]).exits(0);
    for _ in 0..5 {
        lab.answer("/orders");
    }
    let logs = server.run(&["logs", &orders]).exits(0).says("using <hidden>");
    assert!(!logs.stdout.contains(PLANTED), "{}", logs.stdout);
}

#[test]
fn functions_with_a_secret_each_fit_the_default_plan() {
    let lab = Lab::new();
    let [key, _] = onboard(&lab);
    for number in 0..8 {
        let main =
            format!("import os\ndef main():\n    return open(os.environ['SECRETS_DIR'] + '/s{number}/n').read()\n");
        lab.repo.python(&format!("f{number}"), "", &format!("secrets: [s{number}]"));
        lab.repo.write(&format!("f{number}/main.py"), main);
        lab.repo.write(&format!("secrets/s{number}.yaml"), encrypt(&key, &format!("n: value-{number}")));
    }
    lab.push().exits(0).says("live");
    assert_eq!([lab.answer("/f0"), lab.answer("/f7")], ["value-0", "value-7"]);
}
