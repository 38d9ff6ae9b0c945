//! A change on its way from a pull request to production, in one cluster and in two.

use planner::render::Kind;
use serde_json::Value;

use super::hosted::Hosted;
use crate::{
    client::ADMIN_TOKEN,
    lab::{Lab, get},
    secrets::encrypt,
    support::{
        cluster::Cluster,
        eventually,
        gitea::{Gitea, MAINTAINER},
        repo::Repo,
        wait_until,
    },
    world::World,
};

/// No two runs of this build give the same archive.
const BUILD: &str =
    "#!/bin/sh\ncp -r \"$SRC_PKG\" \"$DEPLOY_PKG\"\ncat /proc/sys/kernel/random/uuid > \"$DEPLOY_PKG/id\"\n";
const HANDLER: &str = "import os
def main():
    files = [os.environ['SECRETS_DIR'] + '/db/password', os.environ['CONFIGS_DIR'] + '/flags/mode']
    files.append(os.path.dirname(__file__) + '/id')
    return ' '.join([os.environ['API']] + [open(file).read() for file in files])
";
const SETTINGS: &str = "build: ./build.sh
secrets: [db]
configs: [flags]
timeout: 5s
env: {API: live}
stages: {staging: {env: {API: sandbox}}, preview: {env: {API: mock}}}";

#[test]
fn a_change_goes_from_a_pull_request_to_staging_and_then_to_production_as_the_same_archive() {
    let lab = Lab::new();
    let hosted = Hosted::create(&lab, Gitea::shared());
    let (tenant, staging) = (&lab.tenant, format!("{}-staging", lab.namespace));
    let name = |variant: &str| format!("fission-gitops/{tenant}{variant}");
    lab.write_platform(&hosted.platform("1h", "{}", "stages: {staging: {}}, requireStage: staging"));
    let start = hosted.push("staging");
    let server = lab.serve_api();
    hosted.register(&server);
    hosted.turns_as(&name("/staging"), &start, "success");

    let keys = server.run(&["status", tenant, "-o", "json"]).json()["targets"].take();
    for (folder, key, password) in [
        ("", &keys[0]["keys"]["production"], "real"),
        ("staging/", &keys[1]["keys"]["stage"], "test"),
        ("preview/", &keys[1]["keys"]["preview"], "none"),
    ] {
        let secret = encrypt(key.as_str().unwrap(), &format!("password: {password}"));
        lab.repo.write(&format!("secrets/{folder}db.yaml"), secret);
    }
    lab.repo.write("configs/flags.yaml", "mode: slow").write("configs/staging/flags.yaml", "mode: fast");
    hosted.push("staging");

    lab.repo.python("orders", "", SETTINGS).write("orders/main.py", HANDLER).write("orders/build.sh", BUILD);
    let (head, number) = (hosted.push("topic"), hosted.open_pull_against("staging", MAINTAINER, "topic"));
    hosted.turns_as(&name("/preview"), &head, "success");
    hosted.comment_says(number, "Merging into stage staging");
    let answer = |prefix: String| get(&format!("{}{prefix}/orders", lab.router)).1;
    assert!(answer(format!("/pr/{tenant}/{number}")).starts_with("mock none slow "));

    hosted.turns_as(&name("/staging"), &hosted.merge_pull(number), "success");
    let in_staging = answer(format!("/{tenant}-staging"));
    let build = in_staging.strip_prefix("sandbox test fast ").expect(&in_staging);
    assert_eq!(lab.answer("/orders"), "production");
    let diff = lab.run(&["diff", "--config", "platform.yaml", "--tenant", tenant, "--from", "staging"]).exits(0);
    diff.says(&format!("+ Function {}/orders-", lab.namespace)).says("~ HTTPTrigger");

    hosted.turns_as(&name(""), &hosted.merge_pull(hosted.open_pull(MAINTAINER, "staging")), "success");
    assert_eq!(lab.answer("/orders"), format!("live real slow {build}"));
    assert!(lab.list(Kind::Package).iter().all(|it| it["spec"]["buildcmd"].is_null()), "production built nothing");
    let built = lab.cluster.list(Kind::Package, &staging).into_iter().find(|it| it["spec"]["buildcmd"].is_string());
    let sum = built.unwrap()["spec"]["deployment"]["checksum"]["sum"].take();
    assert!(lab.list(Kind::Package).iter().any(|it| it["spec"]["deployment"]["checksum"]["sum"] == sum));
    let ledger = Repo { path: lab.file("state/ledger") };
    let said = format!("runs the archive that ran in staging, sha256:{}", sum.as_str().unwrap());
    wait_until("the ledger says so", || {
        ledger.git(&["log", "-3", "--", &format!("{tenant}/functions")]).contains(&said)
    });
}

#[test]
fn two_clusters_share_the_platform_the_tenants_repo_and_the_ledger() {
    let (eu, second) = (World::new(), Cluster::start());
    let test = World::named(&second, &eu.tenant, &eu.home);
    let hosted = Hosted::create(&eu, Gitea::shared());
    let (tenant, staging) = (&eu.tenant, format!("{}-staging", eu.namespace));
    let (platform, ledger) = (Repo::init(eu.file("platform")), Repo::init(eu.file("ledger")));
    ledger.git(&["config", "core.bare", "true"]);
    std::fs::copy(eu.file("token"), test.file("token")).unwrap();
    let configure = |keys: &str| {
        let ledger = format!("ledger: {{repo: {}/.git}}\n", ledger.url());
        platform.write("platform.yaml", hosted.platform("1s", "{}", keys) + &ledger).commit("Configure");
    };
    configure("cluster: eu, stages: {staging: {branch: main, cluster: test}}");
    let [in_eu, in_test] = [(&eu, "eu"), (&test, "test")].map(|(world, cluster)| {
        world.serve_with(|command| {
            command.args(["--cluster", cluster, "--config-repo", platform.url()]);
            command.env("FISSION_GITOPS_ADMIN_TOKEN", ADMIN_TOKEN);
        })
    });

    eu.repo.python("orders", "second", "");
    let commit = hosted.push("main");
    for name in [format!("fission-gitops/eu/{tenant}"), format!("fission-gitops/test/{tenant}/staging")] {
        hosted.turns_as(&name, &commit, "success");
    }
    let routes =
        |world: &World<'_>| [&eu.namespace, &staging].map(|it| world.cluster.list(Kind::HTTPTrigger, it).len());
    assert_eq!([routes(&eu), routes(&test)], [[1, 0], [0, 1]]);
    assert_eq!(in_test.turns(tenant, &commit, "success")["slot"], "staging");
    let files = [format!("cluster.eu/{tenant}/functions"), format!("cluster.test/{tenant}/staging")];
    wait_until("the ledger has both deploys", || {
        let has = |path| ledger.git(&["log", "--all", "-1", "--", path]).contains(&format!("Source-Commit: {commit}"));
        files.iter().all(|path| has(path))
    });

    // Production moves, and the stage goes. Neither is deleted until it is offboarded.
    configure("cluster: test");
    hosted.turns_as(&format!("fission-gitops/test/{tenant}"), &commit, "success");
    wait_until("it has left", || in_eu.run(&["status", "-o", "json"]).json() == Value::Array(Vec::new()));
    assert_eq!([routes(&eu), routes(&test)], [[1, 0], [1, 1]]);
    for server in [&in_eu, &in_test] {
        eventually("it is offboarded", || {
            Some(server.run(&["offboard", tenant, "--yes", "-r", "moved"])).filter(|it| it.code == 0)
        });
    }
    assert_eq!([routes(&eu), routes(&test)], [[0, 0], [1, 0]]);
    let is_going = |name| second.get(Kind::Namespace, "", name).unwrap()["metadata"]["deletionTimestamp"].is_string();
    assert_eq!([is_going(&eu.namespace), is_going(&staging)], [false, true]);
    in_test.turns(tenant, &commit, "success");
}
