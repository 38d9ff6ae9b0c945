//! Functions really answer. `docs/fission.md` says how to run these tests on real Fission.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use fission_gitops::fission::Pods;
use jiff::Timestamp;
use planner::{capabilities::Tenancy, render::Kind};
use serde_json::Value;

use crate::{
    lab::{Lab, assert_all_answered, capabilities, get, offboard_tenant, under_load},
    support::{block_on, eventually, repo::Repo, wait_until, within},
};

fn pods(lab: &Lab, selector: &str) -> Vec<Value> {
    block_on(lab.cluster.api.list(&format!("/api/v1/namespaces/{}/pods", lab.namespace), selector)).unwrap()
}

/// A function whose build writes the module that it answers from.
fn built(lab: &Lab, name: &str, last_line: &str) {
    let script = format!(
        "#!/bin/sh\nset -e\ncp -r \"$SRC_PKG\" \"$DEPLOY_PKG\"\necho 'WORD = \"built\"' > \"$DEPLOY_PKG/made.py\"\n{last_line}\n"
    );
    lab.repo.python(name, "", "build: ./build.sh").write(&format!("{name}/build.sh"), script);
    lab.repo.write(&format!("{name}/main.py"), "from made import WORD\ndef main():\n    return WORD\n");
    let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(lab.repo.path.join(name).join("build.sh"), executable).unwrap();
}

#[test]
fn functions_answer_whether_built_or_not() {
    let lab = Lab::new();
    lab.repo.copy_in(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tenant").as_ref()).remove("shorten");
    built(&lab, "made", "");
    lab.repo.python("pip", "pip", "").write("pip/requirements.txt", "# Nothing, so that no index is needed.\n");
    lab.repo
        .write("loud/function.yaml", "runtime: python")
        .write("loud/main.py", "def main():\n    print('CALLED')\n    return ''\n");
    lab.run(&["init", "repo/starter", "--runtime", "nodejs"]).exits(0);
    lab.push().exits(0).says("live");
    let answers = ["/hello", "/greet?name=you", "/made", "/pip", "/starter"].map(|route| lab.answer(route));
    assert_eq!(answers, ["Hello, world!\n", "Hello, you!\n", "built", "pip", "Hello, world!\n"]);
    assert!(lab.answer("/orders/7").contains("12.50 EUR"));
    assert_eq!(calls(&lab, "loud"), 0, "starting a release does not call it");
    // Another test's onboarding may be restarting Fission.
    wait_until("doctor finds no problem", || lab.run(&["doctor", "--config", "platform.yaml"]).code == 0);
}

/// How often `function` has printed `CALLED`.
fn calls(lab: &Lab, function: &str) -> usize {
    let (namespace, release) = (lab.namespace.parse().unwrap(), lab.of(function, Kind::Function).remove(0));
    let pods = pods(lab, &format!("functionUid={}", release["metadata"]["uid"].as_str().unwrap()));
    assert!(!pods.is_empty());
    let log = |pod: &Value| {
        let container = release["spec"]["environment"]["name"].as_str().unwrap();
        block_on(
            Pods { api: &lab.cluster.api, namespace: &namespace }.log(crate::support::cluster::name(pod), container),
        )
    };
    pods.iter().map(|pod| log(pod).matches("CALLED").count()).sum()
}

fn twenty_pushes(settings: &str) {
    let lab = Lab::new();
    lab.repo.python("a", "0", settings);
    lab.push().exits(0);
    assert_eq!(lab.answer("/a"), "0");
    let _server = lab.serve();
    let answers = under_load(&lab.url("/a"), || {
        for push in 1..=20 {
            lab.repo.python("a", &push.to_string(), settings).commit("Change");
            wait_until("the new release answers", || lab.answer("/a") == push.to_string());
        }
        wait_until("the old releases have drained", || lab.list(Kind::Function).len() == 1);
    });
    assert_all_answered(&answers);
}

#[test]
fn twenty_pushes_under_load_fail_no_call_in_the_warm_pool() {
    twenty_pushes("timeout: 20s");
}

#[test]
fn twenty_pushes_under_load_fail_no_call_with_a_deployment() {
    twenty_pushes("timeout: 20s\nscale: {min: 1, max: 2}");
}

#[test]
fn onboarding_and_offboarding_a_second_tenant_fails_no_call_of_the_first() {
    let first = Lab::new();
    first.repo.python("pooled", "1", "").python("scaled", "1", "scale: {min: 1}");
    first.push().exits(0);
    assert_eq!([first.answer("/pooled"), first.answer("/scaled")], ["1", "1"]);
    let mut scaled = Vec::new();
    let pooled = under_load(&first.url("/pooled"), || {
        scaled = under_load(&first.url("/scaled"), || {
            let second = Lab::new();
            second.repo.python("b", "2", "");
            second.push().exits(0);
            assert_eq!(second.answer("/b"), "2");
            let namespace = second.namespace.clone();
            drop(second);
            wait_until("the namespace is gone", || first.cluster.get(Kind::Namespace, "", &namespace).is_none());
        });
    });
    assert_all_answered(&[pooled, scaled].concat());
}

#[test]
#[ignore = "needs real Fission in static mode, whose router it first puts back as the chart made it"]
fn the_very_first_onboarding_fails_no_call() {
    let first = Lab::on_real_fission();
    first.repo.python("a", "1", "");
    first.push().exits(0);
    let fission = capabilities().namespace;
    let no_pause = serde_json::json!({ "spec": { "template": { "spec": { "containers": [{ "name": "router", "lifecycle": null }] } } } });
    let router = format!("/apis/apps/v1/namespaces/{fission}/deployments/router");
    block_on(first.cluster.api.merge_by_name(&router, &no_pause)).unwrap();
    let routers = || -> Vec<Value> {
        let path = format!("/api/v1/namespaces/{fission}/pods");
        block_on(first.cluster.api.list(&path, "application=fission-router")).unwrap()
    };
    wait_until("no router has a pause", || {
        routers().iter().all(|it| it["spec"]["containers"][0]["lifecycle"].is_null())
    });
    first.answer("/a");

    let second = Lab::new();
    second.repo.python("b", "2", "");
    assert_all_answered(&under_load(&first.url("/a"), || {
        second.push().exits(0);
        wait_until("the old router is gone", || routers().len() == 1);
    }));
    assert_eq!(second.answer("/b"), "2");
}

#[test]
#[ignore = "needs real Fission, as the stand-in's components never restart, and takes three minutes"]
fn onboarding_skips_no_run_of_a_schedule_and_strands_no_build() {
    let first = Lab::on_real_fission();
    first.configure("scrape: 1s", "");
    first.repo.python("tick", "", "schedule: '* * * * *'");
    first.push().exits(0);
    let server = first.serve_api();
    let until_second = |second| wait_until("the moment has come", || Timestamp::now().as_second() % 60 == second);
    until_second(10);
    let ([before, _], began) = (server.count(&first, "tick"), Timestamp::now());
    // Each onboarding begins just before a run is due, and while a build runs. An installation knows only its own builds.
    let repo = Repo::init(first.file("other"));
    repo.python("b", "2", "").commit("Start");
    let mut platform = std::fs::read_to_string(first.file("platform.yaml")).unwrap();
    let others = [15, 16].map(|seconds| {
        let other = format!("{}-{seconds}", first.tenant);
        until_second(50);
        built(&first, "made", &format!("sleep {seconds}"));
        let commit = first.repo.commit("Build");
        until_second(58);
        platform += &format!("  {other}: {{repo: {}}}\n", repo.url());
        first.write_platform(&platform);
        within(Duration::from_secs(300), "it answers", || {
            (get(&format!("{}/{other}/b", first.router)).1 == "2").then_some(())
        });
        server.turns(&first.tenant, &commit, "success");
        other
    });
    until_second(30);
    let due = (Timestamp::now().as_second() / 60 - began.as_second() / 60).unsigned_abs();
    assert_eq!(server.count(&first, "tick"), [before + due, 0]);
    assert_eq!(first.answer("/made"), "built");
    drop(server);
    others.iter().for_each(|other| offboard_tenant(&first, other));
}

#[test]
#[ignore = "needs real Fission in dynamic mode"]
fn in_dynamic_mode_a_further_tenant_replaces_no_pod() {
    let (first, second) = (Lab::on_real_fission(), Lab::on_real_fission());
    assert_eq!(capabilities().running.unwrap().tenancy, Tenancy::Dynamic);
    first.repo.python("a", "1", "");
    first.push().exits(0);
    let running = || {
        let of = |namespace: &str| {
            block_on(first.cluster.api.list::<Value>(&format!("/api/v1/namespaces/{namespace}/pods"), ""))
        };
        let pods = [capabilities().namespace.as_str(), &first.namespace].map(|it| of(it).unwrap()).concat();
        let staying = pods.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        staying.map(|pod| pod["metadata"]["uid"].to_string()).collect::<BTreeSet<_>>()
    };
    second.repo.python("b", "2", "").commit("Start");
    let (before, began) = (running(), Instant::now());
    second.sync().exits(0);
    assert_eq!(second.answer("/b"), "2");
    eprintln!("the tenant answered after {:?}", began.elapsed());
    assert!(before.is_subset(&running()));
}

#[test]
fn each_failure_has_its_own_cause_and_the_old_release_answers() {
    let lab = Lab::new();
    let plans = "runtimes: {missing: {image: local/no-such-image:1, like: python}}\nplans: {default: {memory: 1Gi}}";
    lab.configure(plans, "");
    lab.repo.python("a", "good", "").commit("Good");
    lab.sync().exits(0);
    let source = |code: &'static str, settings: &'static str| {
        move |lab: &Lab| _ = lab.repo.python("a", "", settings).write("a/main.py", code)
    };
    let fine = "def main():\n    return ''\n";
    type Spoil<'a> = &'a dyn Fn(&Lab);
    let cases: [(Spoil<'_>, &str, &str); 10] = [
        (&source("import os\n\ndef main(:\n", ""), "code", "a/main.py:3 SyntaxError"),
        (
            &source("import os\nimport nowhere\nmain = str\n", "scale: {min: 1}"),
            "code",
            "a/main.py:2 ModuleNotFoundError: No module named 'nowhere'",
        ),
        (&source("# This once had a handler.\n", "entrypoint: main.handler"), "entrypoint", "`main.handler`"),
        (&source(fine, "secrets: [absent]"), "missing-data", "secret"),
        (&source("HOG = b'x' * (300 << 20)\nmain = str\n", "resources: {memory: 96Mi}"), "out-of-memory", "memory"),
        (&|lab| built(lab, "a", "echo 'the tests did not pass' >&2; exit 1"), "build", "the tests did not pass"),
        (
            &|lab| _ = lab.repo.write("a/requirements.txt", "--no-index\nno-such-thing\n"),
            "build",
            "No matching distribution found for no-such-thing",
        ),
        (
            &|lab| {
                _ = lab
                    .repo
                    .write("a/function.yaml", "runtime: nodejs")
                    .write("a/index.js", "\nconst = 1;\nmodule.exports = f;\n")
            },
            "code",
            "a/index.js:2 SyntaxError",
        ),
        (
            &|lab| _ = lab.repo.write("a/function.yaml", "runtime: missing"),
            "image",
            "`local/no-such-image:1` cannot be pulled",
        ),
        (
            &|lab| {
                _ = lab.repo.python("a", "", "resources: {memory: 1Gi}").python(
                    "hog",
                    "",
                    "scale: {min: 1}\nresources: {memory: 1Gi}",
                )
            },
            "quota",
            "quota is used up",
        ),
    ];
    let good = lab.repo.git(&["rev-parse", "HEAD"]);
    let mut wrong = Vec::new();
    for (spoil, kind, message) in cases {
        lab.repo.git(&["reset", "--hard", &good]);
        if kind == "quota" {
            lab.repo.python("hog", "", "scale: {min: 1}\nresources: {memory: 1Gi}");
            lab.push();
        }
        spoil(&lab);
        lab.repo.commit("Bad");
        let synced = lab.run(&["sync", "--config", "platform.yaml", "-o", "json"]);
        let function = synced.json()["tenants"][0]["functions"][0].take();
        eprintln!("{}", synced.stderr.trim());
        if function["state"] != "failed" || function["cause"]["kind"] != kind || !synced.stderr.contains(message) {
            wrong.push(format!("wanted {kind} `{message}`, got {function}"));
        }
        assert_eq!(lab.answer("/a"), "good");
    }
    assert_eq!(wrong, Vec::<String>::new());
}

/// Deploys the two kinds of Package whose code is in Fission's storage.
fn deploy_stored_archives(lab: &Lab) {
    let mut noise = vec![0; 20 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let code = "import os\ndef main():\n    return str(os.path.getsize(os.path.dirname(__file__) + '/noise.bin'))\n";
    lab.repo.python("big", "", "").write("big/noise.bin", noise).write("big/main.py", code);
    built(lab, "made", "");
    lab.push().exits(0);
    assert_eq!([lab.answer("/big"), lab.answer("/made")], [(20 << 20).to_string(), "built".to_owned()]);
}

#[test]
fn a_large_archive_and_a_build_are_served_from_storage() {
    deploy_stored_archives(&Lab::new());
}

#[test]
#[ignore = "needs real Fission with `storagesvc.archivePruner.interval: 1`, as the stand-in has no pruner"]
fn large_archives_and_builds_outlive_the_pruner() {
    let lab = Lab::on_real_fission();
    deploy_stored_archives(&lab);

    let home = capabilities().namespace;
    let storage = Pods { api: &lab.cluster.api, namespace: &home };
    let pod = serde_json::to_value(&block_on(storage.list("svc=storagesvc")).unwrap()[0]).unwrap();
    assert!(pod.to_string().contains(r#"{"name":"PRUNE_INTERVAL","value":"1"}"#), "the pruner must run every minute");
    // It spares archives for a minute, runs once a minute, and then the idle pods are reaped.
    std::thread::sleep(Duration::from_secs(130));
    within(Duration::from_secs(300), "the functions are cold", || pods(&lab, "functionUid").is_empty().then_some(()));
    assert_eq!([lab.answer("/big"), lab.answer("/made")], [(20 << 20).to_string(), "built".to_owned()]);
}

#[test]
fn a_schedule_fires_and_then_nothing_is_written() {
    a_schedule_fires_and_then_nothing_is_written_for(Duration::from_secs(3));
}

#[test]
#[ignore = "waits five minutes, past the reaping of idle pods"]
fn a_schedule_fires_and_then_nothing_is_written_for_five_minutes() {
    a_schedule_fires_and_then_nothing_is_written_for(Duration::from_secs(300));
}

fn a_schedule_fires_and_then_nothing_is_written_for(quiet: Duration) {
    let lab = Lab::new();
    lab.repo.write("tick/function.yaml", "runtime: python\nschedule: '*/2 * * * * *'");
    lab.repo.write("tick/main.py", "def main():\n    print('CALLED', flush=True)\n    return ''\n");
    lab.repo.python("scaled", "1", "scale: {min: 0, max: 2}\nresources: {cpu: 0.1, memory: 0.125Gi}\nenv: {A: ''}");
    built(&lab, "made", "");
    lab.push().exits(0);
    let server = lab.serve();
    eventually("the schedule has fired twice", || (calls(&lab, "tick") >= 2).then_some(()));
    // Fission keeps its own status, and the quota's, up to date.
    let specs = || {
        let kinds = Kind::ALL
            .iter()
            .filter(|kind| !kind.is_cluster_wide() && !kind.is_optional() && **kind != Kind::ResourceQuota);
        let version = |kind: Kind, it: Value| {
            (
                kind,
                it["metadata"]["uid"].clone(),
                it["metadata"][if kind.is_fission() { "generation" } else { "resourceVersion" }].clone(),
            )
        };
        kinds.flat_map(|kind| lab.list(*kind).into_iter().map(|it| version(*kind, it))).collect::<Vec<_>>()
    };
    let before = (specs(), lab.cluster.list(Kind::ConfigMap, &lab.home));
    std::thread::sleep(quiet);
    assert_eq!((specs(), lab.cluster.list(Kind::ConfigMap, &lab.home)), before);
    assert!(!server.daemon.log().contains("repaired"), "{}", server.daemon.log());
}
