use super::{fixture::*, *};
use crate::names::TargetId;

const PYTHON: (&str, &str) = ("a/function.yaml", "runtime: python");
const MAIN: (&str, &str) = ("a/main.py", "def main(): pass");

fn version(source: &Source, name: &str) -> Arc<Revision> {
    assert_eq!(source.problems(), Vec::<&Diagnostic>::new());
    source.functions[&name.parse().unwrap()].definition.clone().unwrap().version
}

fn problems(files: &[(&str, &str)]) -> Vec<String> {
    scan(files).problems().iter().map(ToString::to_string).collect()
}

/// If this fails, an upgrade would redeploy every function of every user.
#[test]
fn release_names_are_pinned() {
    let manifest =
        "runtime: python\nenv: {A: b}\nresources: {cpu: 100m}\nconfigs: [c]\n---\nname: box\nimage: a/b:1\nport: 80";
    let source = scan(&[("a/function.yaml", manifest), MAIN, ("a/requirements.txt", ""), ("configs/c.yaml", "k: v")]);
    let (code, container) = (version(&source, "a"), version(&source, "box"));
    let package = code.package().unwrap();
    let builder = &package.build.as_ref().unwrap().environment.name;
    let names =
        [&code.release.name, &package.name, &code.environment().unwrap().name, builder, &container.release.name];
    assert_eq!(
        format!("{names:?} {} {}", code.id, code.authored),
        r#"["a-337e761a", "a-264fb8a5", "python-77cad878", "build-python-37ea7882", "box-cd5822bd"] 6660f928baa86b2e157668b6c8a467e2 13908910dd81888284512a622e26052f"#
    );
}

#[test]
fn routes_ttl_comments_and_the_folder_are_not_inputs() {
    let plain = version(&scan(&[PYTHON, MAIN]), "a");
    let manifest = "# Moved.\nname: a\nruntime: Python\nttl: 3d\nhttp: {path: /other, methods: post}";
    let moved = version(&scan(&[("b/c/Function.yml", manifest), ("b/c/main.py", MAIN.1)]), "a");
    assert_eq!(moved.release.name, plain.release.name);
    assert_ne!(moved.id, plain.id);
}

#[test]
fn changing_a_variable_needs_no_new_package() {
    let plain = version(&scan(&[PYTHON, MAIN]), "a");
    let changed = version(&scan(&[("a/function.yaml", "runtime: python\nenv: {A: 1}"), MAIN]), "a");
    assert_eq!(changed.package().unwrap().name, plain.package().unwrap().name);
    assert_ne!(changed.release.name, plain.release.name);
}

#[test]
fn functions_over_one_folder_share_a_package() {
    let source = scan(&[("a/function.yaml", "runtime: go\n---\nname: b\nruntime: go\nentrypoint: B"), ("a/a.go", "")]);
    assert_eq!(version(&source, "a").package(), version(&source, "b").package());
}

#[test]
fn a_preview_has_its_own_names_and_no_schedules() {
    let files = [("a/function.yaml", "runtime: python\nhttp: true\nschedule: '@daily'"), MAIN];
    let [one, two] = [1, 2].map(|number| version(&scan_in(context(TargetId::preview(number)), &files), "a"));
    assert_ne!(one.package().unwrap().name, two.package().unwrap().name);
    assert_eq!((one.triggers.routes.len(), one.triggers.schedules.len()), (1, 0));
}

#[test]
fn a_link_inside_the_repo_is_packed_as_its_target_and_followed_when_that_changes() {
    let mut repo = Repo::default();
    let mut scanner = Scanner::new(context(TargetId::PRODUCTION));
    let [first, second] = ["one", "two"].map(|text| {
        let root = repo.tree(&[PYTHON, MAIN, ("a/lib", "-> ../shared"), ("shared", "-> real"), ("real/x.py", text)]);
        version(&scanner.scan(&root, &SecretSource::Withheld, &repo).unwrap(), "a").release.name.clone()
    });
    assert_eq!(first, version(&scan(&[PYTHON, MAIN, ("a/lib/x.py", "one")]), "a").release.name);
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
    let source = scan(&[PYTHON, MAIN, rival, ("b/main.py", ""), ("c/function.yaml", PYTHON.1), ("c/main.py", "")]);
    let valid: Vec<_> = source.functions.values().map(|function| function.definition.is_some()).collect();
    assert_eq!(valid, [false, false, true]);
    let twin = ("b/function.yaml", "runtime: python\nname: a");
    assert!(
        problems(&[PYTHON, MAIN, twin, ("b/main.py", "")])[0]
            .ends_with("the name `a` is also used in b/function.yaml:1")
    );
}

#[test]
fn a_misspelt_name_key_does_not_rename_the_function() {
    let source = scan(&[("a/function.yaml", "nmae: orders\nruntime: python"), MAIN]);
    assert!(source.functions.is_empty());
    assert_eq!(source.unreadable.len(), 1);
}
