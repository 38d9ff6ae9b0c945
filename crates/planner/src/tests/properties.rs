//! What holds for any repo.

use std::collections::HashSet;

use model::names::ObjectName;
use proptest::prelude::*;

use super::*;

/// Folders of any name, with manifests that are mostly valid.
fn repos() -> impl Strategy<Value = Vec<(String, String)>> {
    let route = "\\{(path|prefix): '(/(a|b|\\{id\\}|\\.\\.|\\{x:\\.\\*\\}|a%2f)){0,2}/?', methods: (get|POST)\\}";
    let settings = [
        "(name: [ab0](-?[a-z]){0,31}\n)?",
        "(schedule: \\['@daily', '@hourly'\\]\n)?",
        "(scale: \\{min: [01]\\}\n)?",
        "(env: \\{A: '[ab$]?'\\}\n)?",
        "(build: true\n)?",
    ];
    let manifest = (proptest::collection::vec(route, 0..3), settings);
    let function = ("[A-Za-z0-9_ .-]{0,70}x", manifest, "[ab]").prop_map(|(folder, (routes, settings), code)| {
        let http = if routes.is_empty() { String::new() } else { format!("http: [{}]\n", routes.join(", ")) };
        let manifest = format!("runtime: python\n{http}{}", settings.concat());
        [(format!("{folder}/function.yaml"), manifest), (format!("{folder}/main.py"), format!("main = str # {code}"))]
    });
    proptest::collection::vec(function, 0..5).prop_map(|functions| functions.concat())
}

proptest! {
    #![proptest_config(model::testing::seeded())]

    #[test]
    fn every_name_is_valid_and_distinct_and_every_route_is_under_its_prefix(files in repos()) {
        let mut names = HashSet::new();
        for target_id in [TargetId::PRODUCTION, TargetId::preview(1), TargetId::preview(11)] {
            let (target, source) = (fixture::tenant().target(target_id), fixture::scan_in(fixture::context(target_id), &files));
            let (prefix, renderer) = (target.prefix.path.clone(), Renderer::new("home".parse().unwrap(), target, Precedence::Arbitrary));
            for definition in source.functions.values().flat_map(|function| &function.definition) {
                let rendered = renderer.revision(&definition.revision);
                prop_assert!(rendered.objects().all(|object| object.key.name.parse::<ObjectName>().is_ok()));
                for object in rendered.objects().filter(|object| object.key.kind != Kind::Environment) {
                    prop_assert!(names.insert((object.key.kind, object.key.name.clone())), "{} twice", object.key);
                }
                for spec in rendered.triggers.iter().filter(|it| it.key.kind == Kind::HTTPTrigger).map(|it| it.body()["spec"].take()) {
                    let path = spec["prefix"].as_str().or(spec["relativeurl"].as_str()).unwrap();
                    let is_whole_prefix = path == prefix && spec["prefix"].is_null();
                    prop_assert!(is_whole_prefix || path.starts_with(&format!("{prefix}/")), "{path}");
                    prop_assert!(!path.contains("..") && !path.contains([':', '%', '*']), "{path}");
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..model::testing::seeded() })]

    #[test]
    fn the_plan_after_an_apply_is_empty(commits in proptest::collection::vec(repos(), 1..3), is_running: bool) {
        let mut bench = Bench::new(is_running.then_some(Tenancy::Static), snapshot::<&str, &str>(&[]));
        for files in commits {
            bench.snapshot = snapshot(&files);
            bench.deploy();
            let plan = bench.plan();
            prop_assert!(plan.is_empty() && plan.jobs.is_empty());
            for (name, status) in &plan.states {
                prop_assert!(status.state.is_settled(), "{name} waits: {:?}", status.wait);
                let wanted = status.declared.as_ref().and_then(|declared| declared.definition.as_ref());
                if let Some(wanted) = wanted.filter(|_| !status.state.is_trouble()) {
                    let is_there = |it: &crate::render::DesiredObject| bench.model.inventory.get(&it.key).is_some_and(|live| live.matches(it.fingerprint));
                    let rendered = bench.renderer.revision(&wanted.revision);
                    prop_assert!(rendered.package.iter().chain([&rendered.function]).chain(&rendered.triggers).all(is_there));
                }
            }
        }
    }
}
