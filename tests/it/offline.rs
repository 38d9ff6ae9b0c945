//! `init`, `check` and `render`, and the files that are generated from the types.

use std::{fs, path::Path};

use model::{manifest::Manifest, platform::PlatformSpec};
use serde_json::Value;

use crate::{
    support::{cluster::name, repo::Repo},
    world::{Run, World, binary},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn run(folder: &Path, arguments: &[&str]) -> Run {
    Run::of(binary().current_dir(folder).args(arguments))
}

#[test]
fn the_schemas_are_not_stale() {
    for (file, schema) in
        [("function", schemars::schema_for!(Manifest)), ("platform", schemars::schema_for!(PlatformSpec))]
    {
        assert_generated(&format!("{ROOT}/schema/{file}.schema.json"), &schema);
    }
}

pub fn assert_generated(path: &str, contents: &impl serde::Serialize) {
    let text = serde_json::to_string_pretty(contents).unwrap() + "\n";
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        fs::write(path, &text).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == text, "{path} is stale; run this test with UPDATE_SCHEMAS=1");
}

#[test]
fn the_examples_pass_as_a_whole_and_one_by_one() {
    let examples = Path::new(ROOT).join("examples");
    run(&examples, &["check", "tenant", "--config", "platform.yaml", "--tenant", "acme"])
        .exits(0)
        .says("5 functions, no errors");
    run(&examples.join("tenant/orders"), &["check"]).exits(0).says("1 function, no errors");
}

#[test]
fn every_starter_passes_check_and_init_overwrites_nothing() {
    let dir = tempfile::tempdir().unwrap();
    for runtime in model::platform::Platform::default().runtimes.keys().map(|name| name.as_str()) {
        run(dir.path(), &["init", &format!("My_{runtime}"), "--runtime", runtime]).exits(0);
    }
    run(dir.path(), &["check"]).exits(0).says("10 functions");
    fs::write(dir.path().join("main.py"), "mine").unwrap();
    run(dir.path(), &["init", "--runtime", "python"]).exits(1).says("main.py exists");
    assert_eq!(fs::read_to_string(dir.path().join("main.py")).unwrap(), "mine");
    run(dir.path(), &["init", "x", "--runtime", "node"]).exits(2).says("did you mean `nodejs`?");
}

#[test]
fn check_shows_every_problem_with_its_line_and_a_hint() {
    let dir = tempfile::tempdir().unwrap();
    let repo = Repo::init(dir.path());
    repo.python("a", "", "timeuot: 5s\nschedule: '0 25 * * *'").python("fine", "", "");
    repo.python("ignored", "", "nonsense: 1").write(".gitignore", "ignored/");
    let checked = run(dir.path(), &["check"]).exits(1);
    let expected = "\
read main before its first commit, with 5 uncommitted changes
error: unknown key `timeuot`
 --> a/function.yaml:2:1
  |
2 | timeuot: 5s
  | ^^^^^^^
  |
  = help: did you mean `timeout`?

error: `0 25 * * *` is not a cron line
 --> a/function.yaml:3:11
  |
3 | schedule: '0 25 * * *'
  |           ^^^^^^^^^^^^
  |
  = help: the hour takes 0 to 23

";
    assert_eq!((checked.stderr.as_str(), checked.stdout.as_str()), (expected, "2 errors; 1 function can ship\n"));
    assert_eq!(run(dir.path(), &["check", "-o", "json"]).exits(1).json()["problems"][1]["line"], 3);
}

#[test]
fn oversized_files_are_refused_by_name() {
    let dir = tempfile::tempdir().unwrap();
    Repo::init(dir.path()).python("a", "", "").python("b", "", &"# padding\n".repeat(60_000));
    fs::File::create(dir.path().join("a/model.bin")).unwrap().set_len(101 << 20).unwrap();
    run(dir.path(), &["check"])
        .exits(1)
        .says("this file of 101 MiB")
        .says("a/model.bin")
        .says("larger than 512 KiB")
        .says("b/function.yaml");
}

#[test]
fn render_prints_the_objects_that_a_sync_makes() {
    let world = World::new();
    world.repo.python("a", "1", "env: {SWITCH: on}\nschedule: '@daily'\nhttp: true");
    std::os::unix::fs::symlink("main.py", world.repo.path.join("a/again.py")).unwrap();
    world.push().exits(0);
    let render = |format| world.run(&["render", "repo", "--tenant", &world.tenant, "-o", format]).exits(0);
    let objects = render("json").json()["items"].as_array().unwrap().clone();
    assert_eq!(objects.len(), 16);
    for object in &objects {
        let live =
            world.cluster.get(serde_json::from_value(object["kind"].clone()).unwrap(), &world.namespace, name(object));
        let labels = |it: &Value| {
            ["applied", "archive"]
                .map(|mark| it["metadata"]["annotations"][format!("fission-gitops.io/{mark}")].clone())
        };
        assert_eq!(labels(&live.unwrap()), labels(object), "{}", name(object));
    }
    render("yaml").says("value: \"on\"");
}

#[test]
fn check_judges_what_git_would_commit_and_says_what_it_read() {
    let dir = tempfile::tempdir().unwrap();
    let repo = Repo::init(dir.path());
    let check = || run(dir.path(), &["check", "functions/a"]);
    repo.python("functions/a", "a", "schedule: 5 8 * * *")
        .write(".gitignore", ".env\n")
        .write("functions/a/.env", "A=b");
    check().exits(0).says("main before its first commit").says("08:05:00");
    repo.git(&["add", "--force", "functions/a/.env"]);
    check().exits(1).says("looks like credentials");
    repo.git(&["rm", "--quiet", "--cached", "functions/a/.env"]);

    repo.write(".git/info/exclude", "main.py\n");
    check().exits(1).says("has no source files");
    repo.write(".git/info/exclude", "")
        .write(".gitattributes", "*.bin filter=lfs\n")
        .write("functions/a/m.bin", "model");
    check().exits(1).says("Git LFS pointer");
    repo.remove("functions/a/m.bin");
    Repo::init(dir.path().join("functions/a/vendor")).write("file", "").commit("Start");
    check().exits(1).says("a submodule cannot be packed");

    let commit = repo.remove("functions/a/vendor").commit("Start");
    repo.git(&["config", "core.autocrlf", "input"]);
    let rendered = || run(dir.path(), &["render", "--tenant", "acme"]).exits(0);
    let clean = rendered().says(&format!("read main at {}\n", &commit[..7]));
    repo.write("functions/a/main.py", "def main():\r\n    return \"a\"\r\n");
    assert_eq!(rendered().stdout, clean.stdout);

    repo.git(&["update-index", "--split-index"]);
    check().exits(0);
    repo.git(&["update-index", "--no-split-index"]);

    let objects = repo.git(&["count-objects"]);
    repo.git(&["switch", "--quiet", "--create", "topic"]);
    repo.python("functions/a", "edited", "expires: 2020-01-01");
    repo.write(".git/platform.yaml", "tenants: {acme: {repo: https://git.example.com/acme/f.git}}");
    let listed = run(dir.path(), &["check", "--config", ".git/platform.yaml", "--tenant", "acme"]).exits(0);
    listed.says("2 uncommitted changes").says("deploys the branch main, which is not").says("2020-01-01 has passed");
    assert_eq!(repo.git(&["count-objects"]), objects);
}

#[test]
fn sync_says_when_it_has_read_something_else_than_is_checked_out() {
    let world = World::new();
    let commit = world.repo.python("a", "a", "").commit("Start");
    let clean = world.sync().exits(0).says(&format!("read main at {}", &commit[..7]));
    assert!(!clean.stderr.contains("checked out"));
    world.repo.git(&["switch", "--quiet", "--create", "topic"]);
    world.repo.python("a", "b", "").commit("Change");
    world.sync().exits(0).says("not what is checked out").says("topic at");
}
