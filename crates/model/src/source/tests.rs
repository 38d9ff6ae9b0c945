use super::{fixture::*, *};
use crate::names::TargetId;

const PYTHON: (&str, &str) = ("a/function.yaml", "runtime: python");
const MAIN: (&str, &str) = ("a/main.py", "def main(): pass");

fn revision(source: &Source, name: &str) -> Arc<Revision> {
    assert_eq!(source.problems(), Vec::<&Diagnostic>::new());
    source.functions[&name.parse().unwrap()].definition.clone().unwrap().revision
}

fn problems(files: &[(&str, &str)]) -> Vec<String> {
    scan(files).problems().iter().map(ToString::to_string).collect()
}

/// If this fails, an upgrade would redeploy every function of every user.
#[test]
fn release_names_are_pinned() {
    let manifest = "runtime: python\nenv: {A: b}\nresources: {cpu: 100m}\nsecrets: [admins]\n---\nname: box\nimage: a/b:1\nport: 80\n---\nname: c\nruntime: python\nconfigs: [c]";
    let source = scan(&[("a/function.yaml", manifest), MAIN, ("a/requirements.txt", ""), ("configs/c.yaml", "k: v")]);
    let [code, container, configured] = ["a", "box", "c"].map(|name| revision(&source, name));
    let package = code.package().unwrap();
    let builder = &package.builder.as_ref().unwrap().name;
    let names =
        [&code.release.name, &package.name, &code.environment().unwrap().name, builder, &container.release.name];
    assert_eq!(
        format!("{names:?} {} {}", code.id, code.authored),
        r#"["a-2a04005e", "a-264fb8a5", "python-77cad878", "build-python-37ea7882", "box-cd5822bd"] c7d9cb1992fc4d417f70b083044d43c6 f3aa80733454b8dadc05039d48e17444"#
    );
    let config = configured.data().next().unwrap().object_name(TargetId::PRODUCTION);
    assert_eq!(
        format!("{} {config} {}", configured.release.name, configured.authored),
        "c-625e1b6d c-4c5d6fdb53007db3 d254b324c04504c8591bd8e67fca78c2"
    );
}

#[test]
fn a_changed_config_is_a_new_object_and_a_new_release_of_the_same_package() {
    let manifest = ("a/function.yaml", "runtime: python\nconfigs: [c]");
    let [first, second] = ["k: 1", "k: 2"].map(|text| scan(&[manifest, MAIN, ("configs/c.yaml", text)]));
    let [first, second] = [first, second].map(|mut it| it.functions.pop_first().unwrap().1.definition.clone().unwrap());
    let object = |it: &Definition| it.revision.data().next().unwrap().object_name(TargetId::PRODUCTION);
    assert_ne!(object(&first), object(&second));
    assert_ne!(first.revision.release.name, second.revision.release.name);
    assert_eq!(first.revision.package().unwrap().name, second.revision.package().unwrap().name);
    assert_eq!(first.own_files, second.own_files);
}

#[test]
fn functions_whose_pools_do_not_fit_the_plan_scale_from_zero() {
    let scan_many = |settings: &str| {
        let files = (10..40).flat_map(|n| {
            let manifest = format!("runtime: python\nconfigs: [c{n}]\n{settings}");
            [
                (format!("f{n}/function.yaml"), manifest),
                (format!("f{n}/main.py"), "main = str".to_owned()),
                (format!("configs/c{n}.yaml"), "k: v".to_owned()),
            ]
        });
        let source = scan(&files.collect::<Vec<_>>());
        let revisions = source.functions.values().map(|it| &it.definition.as_ref().unwrap().revision);
        let pooled = revisions.filter(|it| it.release.spec.scale.is_none()).count();
        assert!(source.problems().len() == 30 - pooled && source.problems().iter().all(|it| !it.is_error()));
        pooled
    };
    // The default plan allows 20 environments, and a quarter of its memory is 2Gi.
    assert_eq!(["", "resources: {memory: 1Gi}", "resources: {memory: 4Gi}"].map(scan_many), [20, 3, 1]);
}

#[test]
fn a_revision_that_is_moved_to_the_plans_runtime_class_is_the_one_that_a_scan_gives() {
    let files = [
        ("a/function.yaml", "runtime: python\nconfigs: [c]"),
        MAIN,
        ("a/requirements.txt", ""),
        ("configs/c.yaml", "k: v"),
    ];
    let mut sandboxed = context(TargetId::PRODUCTION);
    Arc::make_mut(&mut sandboxed.target.plan).runtime_class = "gvisor".parse().ok();
    let moved = revision(&scan(&files), "a").in_runtime_class(&sandboxed.target);
    assert_eq!(moved.as_ref(), Some(&*revision(&scan_in(sandboxed, &files), "a")));
}

#[test]
fn routes_ttl_comments_and_the_folder_are_not_inputs() {
    let plain = revision(&scan(&[PYTHON, MAIN]), "a");
    let manifest = "# Moved.\nname: a\nruntime: Python\nttl: 3d\nhttp: {path: /other, methods: post}";
    let moved = revision(&scan(&[("b/c/Function.yml", manifest), ("b/c/main.py", MAIN.1)]), "a");
    assert_eq!(moved.release.name, plain.release.name);
    assert_ne!(moved.id, plain.id);
}

#[test]
fn changing_a_variable_needs_no_new_package() {
    let plain = revision(&scan(&[PYTHON, MAIN]), "a");
    let changed = revision(&scan(&[("a/function.yaml", "runtime: python\nenv: {A: 1}"), MAIN]), "a");
    assert_eq!(changed.package().unwrap().name, plain.package().unwrap().name);
    assert_ne!(changed.release.name, plain.release.name);
}

#[test]
fn functions_over_one_folder_share_a_package() {
    let source = scan(&[("a/function.yaml", "runtime: go\n---\nname: b\nruntime: go\nentrypoint: B"), ("a/a.go", "")]);
    assert_eq!(revision(&source, "a").package(), revision(&source, "b").package());
}

#[test]
fn a_preview_has_its_own_names_and_no_schedules() {
    let files = [("a/function.yaml", "runtime: python\nhttp: true\nschedule: '@daily'"), MAIN];
    let [one, two] = [1, 2].map(|number| revision(&scan_in(context(TargetId::preview(number)), &files), "a"));
    assert_ne!(one.package().unwrap().name, two.package().unwrap().name);
    assert_eq!((one.triggers.routes.len(), one.triggers.schedules.len()), (1, 0));
}

#[test]
fn a_link_inside_the_repo_is_packed_as_its_target_and_followed_when_that_changes() {
    let mut repo = Repo::default();
    let mut scanner = Scanner::new(context(TargetId::PRODUCTION));
    let [first, second] = ["one", "two"].map(|text| {
        let root = repo.tree(&[PYTHON, MAIN, ("a/lib", "-> ../shared"), ("shared", "-> real"), ("real/x.py", text)]);
        revision(&scanner.scan(&root, &SecretSource::Withheld, &repo).unwrap(), "a").release.name.clone()
    });
    assert_eq!(first, revision(&scan(&[PYTHON, MAIN, ("a/lib/x.py", "one")]), "a").release.name);
    assert_ne!(first, second);
}

#[test]
fn files_that_cannot_be_packed_are_named() {
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 1\n", "0".repeat(64));
    for (file, expected) in [
        (("a/up", "-> ../../etc"), "a/up: this symlink leads out of the repo"),
        (("a/abs", "-> /etc/passwd"), "a/abs: this symlink leads out of the repo"),
        (("a/gone", "-> nothing"), "a/gone: this symlink leads nowhere"),
        (("a/loop", "-> loop"), "a/loop: this symlink leads in a circle"),
        (("a/self", "-> ."), "a: folders nest more than 64 deep here, or a symlink leads to its own folder"),
        (("a/vendor", "submodule"), "a/vendor: a submodule cannot be packed"),
        (("a/model.bin", &pointer), "a/model.bin: this is a Git LFS pointer, not the file itself"),
    ] {
        assert_eq!(problems(&[PYTHON, MAIN, file]), [expected]);
    }
    let excluding = ("a/function.yaml", "runtime: python\nsource: {exclude: vendor/}");
    assert!(problems(&[excluding, MAIN, ("a/vendor", "submodule")]).is_empty());
}

#[test]
fn bad_settings_name_their_line_and_cause() {
    for (line, expected) in [
        ("source: {dir: ../..}", "`../..` leads out of the repo"),
        ("source: {include: ../nope}", "there is no `../nope`"),
        ("http: [{path: /../beta}]", "`/../beta` is not a route"),
        ("http: [{path: '/{x:.*}'}]", "`/{x:.*}` is not a route"),
        ("http: [{path: /x, methods: []}]", "a route with no methods matches nothing"),
        ("schedule: 0 0 * * 7", "`0 0 * * 7` is not a cron line"),
        ("resources: {memory: 128}", "`128` is not an amount of memory"),
        ("resources: {cpu: 64}", "the plan allows 4 CPU in all"),
        ("secrets: [fission-internal-auth]", "the secret `fission-internal-auth` belongs to the platform"),
        ("configs: [flags]", "there is no configs/flags.yaml"),
        ("build: make && rm x", "the build command is run with no shell"),
        ("queues: [{type: kafka, topic: t}]", "the plan does not allow this kind of queue"),
        ("env: {ROUTER_URL: x}", "`ROUTER_URL` is set for every function"),
        ("namespace: other", "unknown key `namespace`"),
    ] {
        let manifest = format!("runtime: python\n{line}");
        assert_eq!(problems(&[("a/function.yaml", &manifest), MAIN]), [format!("a/function.yaml:2 {expected}")]);
    }
}

#[test]
fn a_config_cannot_grow_through_aliases() {
    let config = format!("k: &a {}\nl: *a\n", "x".repeat(300_000));
    let found = problems(&[("a/function.yaml", "runtime: python\nconfigs: [c, c]"), MAIN, ("configs/c.yaml", &config)]);
    assert_eq!(found, ["configs/c.yaml: its aliases expand to more than 512 KiB"]);
}

#[test]
fn two_files_for_one_config_are_refused() {
    let manifest = ("a/function.yaml", "runtime: python\nconfigs: [c]");
    let found = problems(&[manifest, MAIN, ("configs/c.yaml", "k: 1"), ("configs/c.yml", "k: 2")]);
    assert_eq!(found, ["configs/c.yaml: configs/c.yml has the same name"]);
}

#[test]
fn a_clash_invalidates_both_sides_and_no_one_else() {
    let rival = ("b/function.yaml", "runtime: python\nhttp: [{path: /a}]");
    let source = scan(&[
        PYTHON,
        MAIN,
        rival,
        ("b/main.py", "main = str"),
        ("c/function.yaml", PYTHON.1),
        ("c/main.py", "main = str"),
    ]);
    let valid: Vec<_> = source.functions.values().map(|function| function.definition.is_some()).collect();
    assert_eq!(valid, [false, false, true]);
    let twin = ("b/function.yaml", "runtime: python\nname: a");
    assert!(
        problems(&[PYTHON, MAIN, twin, ("b/main.py", "main = str")])[0]
            .ends_with("the name `a` is also used in b/function.yaml:1")
    );
}

#[test]
fn a_misspelt_name_key_does_not_rename_the_function() {
    let source = scan(&[("a/function.yaml", "nmae: orders\nruntime: python"), MAIN]);
    assert!(source.functions.is_empty());
    assert_eq!(source.unreadable.len(), 1);
}

#[test]
fn a_check_or_a_rollout_that_cannot_work_is_refused_at_its_line() {
    for (settings, expected) in [
        ("checks:\n  - path: /b", "a/function.yaml:3 no route of the function matches GET /b"),
        ("checks:\n  - {path: /a, method: put}", "a/function.yaml:3 no route of the function matches PUT /a"),
        ("checks:\n  - path: /a/../b", "a/function.yaml:3 `/a/../b` is not a path to call"),
        ("checks: {status: 20}", "a/function.yaml:2 this is not the status of an HTTP answer"),
        ("rollout: canary", "a/function.yaml:2 `canary` is not a way to roll out"),
        ("rollout:\n  steps: [5, 25]", "a/function.yaml:3 `5` is not a percentage"),
        ("rollout: {steps: [25%, 5%]}", "a/function.yaml:2 `[25%, 5%]` is not a list of steps"),
    ] {
        let source = fixture::scan(&[
            ("a/function.yaml", &*format!("runtime: python\n{settings}")),
            ("a/main.py", "main = str"),
        ]);
        assert_eq!(source.problems()[0].to_string(), expected);
    }
}

#[test]
fn code_that_is_not_loaded_at_the_start_gets_a_warning_and_must_have_its_entrypoint() {
    let problems = |settings: &str| {
        let source = fixture::scan(&[("a/function.yaml", &*format!("runtime: php\n{settings}")), ("a/index.php", "")]);
        source.problems().iter().map(|problem| (problem.is_error(), problem.message.to_string())).collect::<Vec<_>>()
    };
    assert_eq!(problems(""), [(false, "this runtime loads no code until it is called".to_owned())]);
    assert_eq!(problems("checks: [{}]"), []);
    assert_eq!(problems("checks: [{}]\nentrypoint: a.php::f"), [(true, "the function has no file `a.php`".to_owned())]);
}
