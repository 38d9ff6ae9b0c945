//! Secrets and configs as a running function sees them.

use planner::render::Kind;
use serde_json::json;

use crate::{
    lab::Lab,
    secrets::{PLANTED, assert_never_shown, encrypt, onboard},
    support::{block_on, cluster::path, wait_until},
};

const READ: &str = "import os
def read(folder, file):
    return open(os.path.join(os.environ[folder], file)).read()
";

#[test]
fn a_function_reads_a_secret_and_a_config_and_sees_them_rotated() {
    let lab = Lab::new();
    let [key, _] = onboard(&lab);
    let settings = "secrets: [db]\nconfigs: [flags]\nenv: {PASSWORD: {secret: db, key: password}}";
    let main = "def main():\n    return ' '.join([read('SECRETS_DIR', 'db/password'), os.environ['PASSWORD'], read('CONFIGS_DIR', 'flags/mode')])\n";
    for (name, scale) in [("pooled", ""), ("deployed", "scale: {min: 1}")] {
        lab.repo
            .python(name, "", &format!("{settings}\n{scale}"))
            .write(&format!("{name}/main.py"), [READ, main].concat());
    }
    for (password, mode) in [("first-word", "slow"), ("second-word", "fast")] {
        lab.repo.write("secrets/db.yaml", encrypt(&key, &format!("password: {password}")));
        lab.repo.write("configs/flags.yaml", format!("mode: {mode}"));
        lab.push().exits(0);
        for route in ["/pooled", "/deployed"] {
            wait_until("the route gives the new values", || {
                lab.answer(route) == format!("{password} {password} {mode}")
            });
        }
    }
}

#[test]
#[ignore = "needs real Fission and FISSION_TEST_IMAGE, as the stand-in runs no containers"]
fn a_container_answers_with_its_secret_mounted() {
    let image =
        std::env::var("FISSION_TEST_IMAGE").expect("FISSION_TEST_IMAGE must name an image that serves port 8080");
    let lab = Lab::on_real_fission();
    let [key, _] = onboard(&lab);
    lab.repo.write("secrets/db.yaml", encrypt(&key, "password: first-word"));
    lab.repo.write("box/function.yaml", format!("image: {image}\nport: 8080\nsecrets: [db]"));
    lab.push().exits(0).says("live");
    lab.answer("/box");
    let pods = format!("/api/v1/namespaces/{}/pods", lab.namespace);
    let pod = block_on(lab.cluster.api.list::<serde_json::Value>(&pods, "executorType=container")).unwrap().remove(0);
    assert!(
        pod["spec"]["containers"][0]["volumeMounts"].to_string().contains(&format!("/secrets/{}/db", lab.namespace))
    );
}

#[test]
fn what_a_function_prints_of_its_secrets_while_failing_to_start_is_in_no_output() {
    let lab = Lab::new();
    let [key, _] = onboard(&lab);
    // Longer than a cause may be, so that one which was cut before it was redacted would show.
    let (from_git, from_admin) = (format!("{PLANTED}-{}", "long".repeat(150)), format!("{PLANTED}-by-an-admin"));
    let by_admin = json!({ "metadata": { "name": "admins" }, "stringData": { "token": from_admin } });
    lab.cluster.create(&path(Kind::Secret, &lab.namespace, ""), &by_admin);
    lab.repo.write("secrets/db.yaml", encrypt(&key, &format!("password: {from_git}")));
    let main = "import base64
token = read('SECRETS_DIR', 'admins/token')
print(os.environ, token.encode(), base64.b64encode(token.encode()))
raise ValueError('cannot log in with ' + token + ' or ' + read('SECRETS_DIR', 'db/password'))
main = str
";
    lab.repo.python("leaky", "", "secrets: [db, admins]\nenv: {PASSWORD: {secret: db, key: password}}");
    let commit = lab.repo.write("leaky/main.py", [READ, main].concat()).commit("Leak");

    let server = lab.serve_api();
    let mut outputs = vec![server.settled(&lab.tenant, &commit).to_string()];
    assert!(outputs[0].contains("ValueError: cannot log in with <hidden> or <hidden>"), "{}", outputs[0]);
    for command in ["status", "history", "logs"] {
        for format in ["text", "json"] {
            let run = server.run(&[command, &format!("{}/leaky", lab.tenant), "-o", format]).says("<hidden>");
            outputs.push(run.stdout + &run.stderr);
        }
    }
    drop(server);
    for value in [PLANTED, &from_admin] {
        assert_never_shown(&lab, value, &outputs);
    }
}
