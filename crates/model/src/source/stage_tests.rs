//! One tree, as production, a stage and a preview read it.

use std::path::Path;

use super::{Context, Source, fixture};
use crate::{
    names::TargetId,
    platform::Platform,
    release::{EnvValue, Revision},
};

const PLATFORM: &str = "
plans: {default: {queues: [{type: kafka, topics: ['{tenant}-*', shared]}]}}
tenants: {acme: {repo: acme, stages: {staging: }}}";

fn scan(target: &str, settings: &str, more: &[(&str, &str)]) -> Source {
    let platform = Platform::parse("platform.yaml", PLATFORM.as_bytes(), Path::new("/")).unwrap();
    let id: TargetId = target.parse().unwrap();
    let context = Context { target: platform.tenants.values().next().unwrap().target(id), ..fixture::context(id) };
    let manifest = format!("runtime: python\n{settings}");
    fixture::scan_in(context, &[&[("a/function.yaml", &*manifest), ("a/main.py", "main = str")], more].concat())
}

fn revision(source: &Source) -> &Revision {
    assert_eq!(problems(source), [""; 0]);
    &source.functions.values().next().unwrap().definition.as_ref().unwrap().revision
}

fn problems(source: &Source) -> Vec<String> {
    source.problems().iter().map(ToString::to_string).collect()
}

#[test]
fn overrides_reach_their_own_target_and_leave_the_code_the_same() {
    let base = "env: {A: one, B: one}\nschedule: '@daily'";
    let settings =
        format!("{base}\nstages: {{staging: {{env: {{A: two}}, schedule: []}}, preview: {{env: {{B: three}}}}}}");
    let sources = ["main", "staging", "pr-1"].map(|target| scan(target, &settings, &[]));
    let [production, staging, preview] = sources.each_ref().map(revision);
    let env = |it: &Revision| ["A", "B"].map(|name| it.pod().env[&name.parse().unwrap()].clone());
    let expected = [["one", "one"], ["two", "one"], ["one", "three"]].map(|it| it.map(|it| EnvValue::Text(it.into())));
    assert_eq!([production, staging, preview].map(env), expected);
    assert_eq!(staging.triggers, Default::default(), "with no schedule, it still has no route");
    assert!(production.code().is_some() && production.code() == staging.code());
    assert_eq!(production.authored, revision(&scan("main", base, &[])).authored);
}

#[test]
fn a_wrong_override_names_its_own_line() {
    for (target, overrides, problem) in [
        ("main", "staging: {runtime: nodejs}", "`runtime` cannot differ between stages"),
        ("main", "staging: {evn: {}}", "unknown key `evn`"),
        ("main", "production: {timeout: 1s}", "production has no overrides"),
        ("main", "stagin: {timeout: 1s}", "the tenant has no stage `stagin`"),
        ("staging", "staging: {timeout: 2h}", "a call may take up to 1h"),
    ] {
        let source = scan(target, &format!("timeout: 5s\nstages:\n  {overrides}"), &[]);
        assert_eq!(problems(&source), [format!("a/function.yaml:4 {problem}")]);
    }
}

#[test]
fn a_stage_has_its_own_config_if_there_is_one_and_never_productions_secret() {
    let files = [("configs/x.yaml", "k: all"), ("configs/y.yaml", "k: all"), ("configs/staging/x.yaml", "k: own")];
    let versions = |target| revision(&scan(target, "configs: [x, y]", &files)).data().collect::<Vec<_>>();
    let (production, staging) = (versions("main"), versions("staging"));
    assert!(production[0] != staging[0] && production[1] == staging[1]);

    let source = scan("staging", "secrets: [db]", &[("secrets/db.yaml", "")]);
    assert!(problems(&source).contains(&"a/function.yaml:2 there is no secrets/staging/db.yaml".to_owned()));
}

#[test]
fn a_config_that_nothing_reads_draws_a_warning() {
    let warnings = |file| problems(&scan("staging", "configs: [x]", &[("configs/x.yaml", "k: v"), (file, "k: v")]));
    assert_eq!(warnings("configs/preview/x.yaml"), [""; 0]);
    for (file, warning) in [
        ("configs/stagng/x.yaml", "configs/stagng: the tenant has no stage of this name"),
        ("configs/production/x.yaml", "configs/production: production does not read this folder"),
        ("configs/staging/y.yaml", "configs/staging/y.yaml: this overrides no config, and no function names it"),
    ] {
        assert_eq!(warnings(file), [warning]);
    }
}

#[test]
fn no_topic_is_open_to_both_production_and_a_stage() {
    let readers = |topic: &str| {
        let settings = format!("queues: [{{type: kafka, topic: {topic}}}]");
        ["main", "staging"].map(|target| problems(&scan(target, &settings, &[])).is_empty())
    };
    assert_eq!(
        ["acme-orders", "shared", "acme-staging-orders"].map(readers),
        [[true, false], [true, false], [false, true]]
    );
}

#[test]
fn every_function_gets_the_private_url_for_as_long_as_one_says_that_it_is_private() {
    let has_url = |other: &str| {
        let source = scan("main", "", &[("b/function.yaml", other), ("b/main.py", "main = str")]);
        source.functions[&"a".parse().unwrap()].definition.as_ref().unwrap().revision.pod().private_url
    };
    assert!(!has_url("runtime: python") && !has_url("runtime: ["));
    assert!(
        ["runtime: python", "runtime: pyhton", "runtime: ["].iter().all(|it| has_url(&format!("private: true\n{it}")))
    );
}
