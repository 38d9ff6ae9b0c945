//! Projects as people write them.

use super::{fixture::*, *};
use crate::{
    names::TargetId,
    release::{Extra, Package, Workload},
};

const HANDLER: &str = "def main(): pass";
const EXPORT: &str = "module.exports = async () => ({});";

/// The function `a`, with this manifest and these files in its folder.
struct Project {
    source: Source,
    /// What is packed, with the text of each file.
    packed: BTreeMap<String, String>,
}

fn project(manifest: &str, files: &[(&str, &str)]) -> Project {
    let place = |path: &str| path.strip_prefix("../").map_or_else(|| format!("a/{path}"), str::to_owned);
    let mut all: Vec<_> = files.iter().map(|(path, text)| (place(path), *text)).collect();
    all.push(("a/function.yaml".to_owned(), manifest));
    let mut repo = Repo::default();
    let root = repo.tree(&all);
    let source = Scanner::new(context(TargetId::PRODUCTION)).scan(&root, &SecretSource::Branch(root.clone()), &repo);
    let mut project = Project { source: source.unwrap(), packed: BTreeMap::new() };
    if let Some(revision) = project.revision() {
        let recipe = &revision.package().unwrap().artifact.recipe;
        let files = files::collect(&Reader::new(&root, &repo), recipe, &mut Vec::new()).unwrap();
        project.packed = files.into_iter().map(|(path, file)| (path, file.text(&repo).unwrap())).collect();
    }
    project
}

impl Project {
    fn revision(&self) -> Option<Arc<Revision>> {
        Some(self.source.functions.values().next()?.definition.as_ref()?.revision.clone())
    }

    #[track_caller]
    fn package(&self) -> Arc<Package> {
        self.revision().unwrap_or_else(|| panic!("{}", self.said())).package().unwrap().clone()
    }

    fn paths(&self) -> String {
        self.packed.keys().cloned().collect::<Vec<_>>().join(" ")
    }

    /// Every problem with its hint.
    fn said(&self) -> String {
        let line = |it: &&Diagnostic| format!("{:?} {it}; {}", it.severity, it.hint.as_deref().unwrap_or_default());
        self.source.problems().iter().map(line).collect::<Vec<_>>().join("\n")
    }

    #[track_caller]
    fn says(&self, expected: &str) {
        assert!(self.said().contains(expected), "no `{expected}` in: {}", self.said());
    }

    /// The entrypoint, or what the adapter loads.
    fn start(&self) -> String {
        let Some(revision) = self.revision() else { return self.said() };
        let Workload::Code { entrypoint, package, .. } = &revision.release.spec.workload else { unreachable!() };
        match package.artifact.recipe.extras.last() {
            Some(Extra::Adapter(it)) => format!("adapted {} {:?} {:?}", it.module, it.member, it.mounts),
            _ => entrypoint.clone(),
        }
    }
}

/// A manifest's `entrypoint` or nothing, the files, and the start of what [`Project::start`] gives.
type Case<'a> = (&'a str, &'a [(&'a str, &'a str)], &'a str);

#[track_caller]
fn assert_starts(runtime: &str, cases: &[Case<'_>]) {
    for (entrypoint, files, expected) in cases {
        let start = project(&format!("runtime: {runtime}\nentrypoint: {entrypoint}"), files).start();
        assert!(
            start == *expected || (expected.contains(' ') && start.contains(expected)),
            "{entrypoint} {files:?}: {start}"
        );
    }
}

#[test]
fn a_python_entrypoint_is_held_against_the_files() {
    let (main, flask) = (("main.py", HANDLER), "from flask import Flask\napp = Flask(__name__)\n");
    assert_starts(
        "python",
        &[
            ("main", &[main], "main"),
            ("main.py", &[main], "main.main"),
            ("./src/api.py:run", &[("src/api.py", "async def run(): pass")], "src.api.run"),
            ("src/api.run", &[("src/api/__init__.py", "from .impl import run")], "src.api.run"),
            ("jobs", &[main, ("jobs.py", HANDLER)], "jobs.main"),
            ("", &[("jobs.py", HANDLER), ("setup.py", ""), ("test_jobs.py", "")], "jobs.main"),
            ("Main.main", &[main], "has no file `Main.py`; did you mean `main.main`?"),
            ("Main.main", &[main, ("requirements.txt", "")], "has no file `Main.py`"),
            ("library.handler", &[("requirements.txt", "library")], "library.handler"),
            (
                "",
                &[("main.py", "def handler(): pass")],
                "defines no `main`; set `entrypoint`; did you mean `main.handler`?",
            ),
            ("", &[("app.py", flask), ("models.py", "")], r#"adapted app Some("app") ["/a"]"#),
            ("", &[("main.py", &format!("{flask}def main():\n    app.run()"))], r#"adapted main Some("app") ["/a"]"#),
            ("", &[("main.py", &format!("{flask}{HANDLER}"))], "main.main"),
            ("", &[("main.py", &format!("{flask}{HANDLER}\nif __name__ == '__main__':\n    app.run()"))], "main.main"),
            ("shop.api.main", &[("src/shop/api.py", HANDLER)], r#"adapted shop.api Some("main") []"#),
            ("apii.main", &[("api.py", HANDLER), ("requirements.txt", "")], "did you mean `api.main`?"),
            ("", &[("main.py", "def main(event, context): pass")], "calls `main` with no arguments"),
            ("", &[("calendar.py", HANDLER)], "would load its own module `calendar`"),
            ("api:site", &[("api.py", "site: FastAPI = FastAPI()")], r#"adapted api Some("site") ["/a"]"#),
            ("", &[("server.py", HANDLER)], r#"adapted server Some("main") []"#),
        ],
    );
}

#[test]
fn a_node_entrypoint_is_held_against_the_files() {
    let (index, compiled) = (("index.js", EXPORT), ("package.json", r#"{"main": "dist/index.js"}"#));
    let express = "const express = require('express');\nconst site = express();\n";
    assert_starts(
        "nodejs",
        &[
            ("index.js", &[index], "index"),
            ("./lib/a.mjs", &[("lib/a.mjs", "export default f")], "lib/a"),
            ("index.js.run", &[("index.js", "exports.run = f")], "index.run"),
            ("", &[("index.mjs", "export default f"), ("util.mjs", "")], "index"),
            ("", &[index, ("app.js", EXPORT), ("package.json", "\u{feff}{\"main\": \"./app\"}")], "app"),
            ("", &[("app.js", EXPORT), ("package.json", r#"{"main": "index.js"}"#)], "app"),
            ("", &[("orders.handler.js", EXPORT)], "adapted orders.handler.js None []"),
            ("index.mjs", &[index, ("index.mjs", "export default f")], "adapted index.mjs None []"),
            (
                "",
                &[compiled, ("src/index.ts", "export default f"), ("eslint.config.js", EXPORT)],
                "adapted src/index.ts None",
            ),
            ("dist/api.run", &[("src/api.ts", "export const run = f")], r#"adapted src/api.ts Some("run")"#),
            ("", &[("eslint.config.js", EXPORT)], "there is no source file"),
            ("", &[("handler.js", EXPORT), ("index.ts", "")], "handler"),
            (
                "",
                &[("index.js", "module.exports = { handler }")],
                "no default export; set `entrypoint`; use one of: index.handler",
            ),
            ("", &[("index.js", "switch (a) { default: }")], "has no default export"),
            ("", &[("index.mjs", "export { default } from './a.js'"), ("a.js", EXPORT)], "index"),
            (
                "",
                &[
                    ("index.js", "module.exports = require('./app')"),
                    ("app.js", &format!("{express}module.exports = site")),
                ],
                r#"adapted index.js None ["/a"]"#,
            ),
            (
                "",
                &[
                    ("package.json", r#"{"main": "dist/index.js", "scripts": {"prepare": "husky"}}"#),
                    ("src/index.ts", "export default f"),
                ],
                "adapted src/index.ts None",
            ),
            ("Index", &[index], "has no file for `Index`; did you mean `index.js`?"),
            (
                "",
                &[("index.js", "exports.handler = f")],
                "no default export; set `entrypoint`; use one of: index.handler",
            ),
            (
                "",
                &[("index.js", &format!("{express}site.listen(3000)"))],
                "no default export; export the handler or the app",
            ),
            ("", &[("index.js", &format!("{express}module.exports = site"))], r#"adapted index.js None ["/a"]"#),
            // A handler that only uses Express keeps its one route.
            ("", &[("index.js", &format!("{express}module.exports = wrap(site)"))], "adapted index.js None []"),
            ("", &[("index.js", &format!("{express}{EXPORT}"))], "index"),
        ],
    );
}

#[test]
fn dependencies_are_named_by_their_own_files_alone() {
    let name = |settings: &str, files: &[(&str, &str)]| {
        let files =
            [&[("requirements.txt", "-r more/base.txt"), ("more/base.txt", "x"), ("main.py", HANDLER)], files].concat();
        project(&format!("runtime: python\n{settings}"), &files).package().dependencies.clone().map(|it| it.name)
    };
    let plain = name("", &[]).unwrap();
    let is_shared = |settings, files| name(settings, files).map(|name| name == plain);
    assert_eq!(is_shared("name: b\nenv: {A: b}", &[("README.md", ""), ("main.py", "def main(): 2")]), Some(true));
    assert_eq!(is_shared("", &[("more/base.txt", "y")]), Some(false));
    assert_eq!(is_shared("refresh: 2027-01-10", &[]), Some(false));
    assert_eq!(is_shared("buildEnv: {PIP_PRE: 1}", &[]), Some(false));
    assert_eq!(is_shared("", &[("more/base.txt", "-e ./lib")]), None);
    assert_eq!(is_shared("build: ./build.sh", &[("build.sh", "")]), None);

    let is_apart = |package: &str| {
        project("runtime: nodejs", &[("index.js", EXPORT), ("package.json", package)]).package().dependencies.is_some()
    };
    let packages =
        [r#"{"scripts": {"test": "t"}}"#, r#"{"scripts": {"prepare": "t"}}"#, r#"{"dependencies": {"a": "file:a"}}"#];
    assert_eq!(packages.map(is_apart), [true, false, false]);
}

#[test]
fn each_of_pythons_dependency_files_becomes_one_for_pip() {
    let pyproject =
        ("pyproject.toml", "[project]\nname = 'me'\ndependencies = ['A_b>=1']\n[dependency-groups]\ndev = ['t']");
    let uv = "[[package]]\nname = 'me'\nsource = {virtual = '.'}\n\
        [[package]]\nname = 'a-b'\nversion = '1.1'\nresolution-markers = [\"os_name == 'nt'\"]\n\
        [[package]]\nname = 'a-b'\nversion = '1.2'\nresolution-markers = [\"os_name != 'nt'\"]\n\
        [[package]]\nname = 'g'\nversion = '1'\nsource = {git = 'https://example.com/g?branch=b#c0'}";
    let poetry =
        "[tool.poetry.dependencies]\npython = '^3.12'\na = {version = '^1.2', extras = ['x']}\no = {optional = true}";
    let pylock = "[[packages]]\nname = 'a'\nversion = '1'\n[[packages]]\nname = 't'\nversion = '2'\nmarker = \"'dev' in dependency_groups\"";
    let cases: [(&[_], _); _] = [
        (&[pyproject], "A_b>=1"),
        (
            &[pyproject, ("uv.lock", uv)],
            "A_b>=1|a-b==1.1 ; (os_name == 'nt')|a-b==1.2 ; (os_name != 'nt')|g @ git+https://example.com/g@c0",
        ),
        (&[("pyproject.toml", poetry)], "a[x]>=1.2,<2"),
        (
            &[("pyproject.toml", poetry), ("poetry.lock", "[[package]]\r\nname = 'a'\r\nversion = '1.3'\r\n")],
            "a[x]|a==1.3",
        ),
        (&[("pylock.toml", pylock)], "a==1|t==2 ; os_name == ''"),
        (&[("Pipfile.lock", r#"{"default": {"a": {"version": "==1"}}, "develop": {"t": {}}}"#)], "a==1"),
        (&[pyproject, ("requirements.txt", "mine")], "mine"),
    ];
    for (files, expected) in cases {
        let project = project("runtime: python", &[files, &[("main.py", HANDLER)]].concat());
        let lists = project.package().dependencies.clone().unwrap().files;
        let lines =
            lists.iter().rev().flat_map(|list| project.packed[list].lines()).filter(|line| !line.starts_with("-c"));
        assert_eq!((lines.collect::<Vec<_>>().join("|").as_str(), project.said().as_str()), (expected, ""));
    }
    let only_tools = project("runtime: python", &[("main.py", HANDLER), ("pyproject.toml", "[tool.ruff]")]);
    assert_eq!((only_tools.package().artifact.build.clone(), only_tools.said()), (None, String::new()));
}

#[test]
fn a_dependency_file_that_cannot_be_used_draws_a_message() {
    let wants = ("pyproject.toml", "[project]\ndependencies = ['a']");
    let private =
        ("uv.lock", "[[package]]\nname = 'a'\nversion = '1'\nsource = {registry = 'https://pypi.example.com/'}");
    let cases: [(&[_], _); _] = [
        (&[("setup.py", "")], "Warning a/setup.py: the dependencies in this file are not installed"),
        (&[("Requirements.txt", "a")], "Warning a/Requirements.txt: the dependencies in this file are not installed"),
        (&[("pyproject.toml", "[project]\ndependencies = 'a'")], "Error a/pyproject.toml:2 this cannot be read"),
        (&[wants, ("uv.lock", "version = 1")], "Warning a/uv.lock: `a` is not in this lock file"),
        (
            &[wants, ("uv.lock", "[[package]]\nname = 'a'\nsource = {editable = '../a'}")],
            "Error a/uv.lock:3 `a` comes from a folder",
        ),
        (&[wants, ("../uv.lock", "")], "Warning a/function.yaml:1 uv.lock is not among the function's files"),
        (&[wants, private], "Error a/uv.lock:4 this is a package index other than PyPI"),
    ];
    for (files, expected) in cases {
        project("runtime: python", &[files, &[("main.py", HANDLER)]].concat()).says(expected);
    }
    assert_eq!(
        project("runtime: python\nbuildEnv: {PIP_INDEX_URL: u}", &[wants, private, ("main.py", HANDLER)]).said(),
        ""
    );
    let node = |file| project("runtime: nodejs", &[("index.js", EXPORT), ("package.json", "{}"), file]);
    node(("pnpm-lock.yaml", "")).says("Warning a/pnpm-lock.yaml: npm cannot read");
    node(("package.json", "{\n,}")).says("Error a/package.json:2 this cannot be read");
}

#[test]
fn exclusions_work_as_people_spell_them() {
    let files =
        [("main.py", HANDLER), ("data/a.csv", ""), ("notes.txt", ""), ("../lib/l.py", ""), ("../lib/tests/t.py", "")];
    let excluding =
        |patterns| project(&format!("runtime: python\nsource:\n  include: ../lib\n  exclude: {patterns}"), &files);
    for patterns in [
        "[./data/**, ./notes.txt, ../lib/tests]",
        r"['.\data\', '*.txt', '..\lib\tests\', '*.pyc', __pycache__/]",
        "[../a/data/, notes.txt, lib/tests, lib/tests/t.py]",
    ] {
        let project = excluding(patterns);
        assert_eq!((project.paths().as_str(), project.said().as_str()), ("lib/l.py main.py", ""), "{patterns}");
    }
    excluding("[notes.txt, Data/]").says("Warning a/function.yaml:4 `Data/` matches nothing");
}

#[test]
fn credentials_and_leftovers_are_not_shipped_unasked() {
    let with = |settings: &str, file| project(&format!("runtime: python\n{settings}"), &[("main.py", HANDLER), file]);
    for file in [
        (".env", "A=b"),
        ("conf/.env.local", "export A=b"),
        (".npmrc", "//r/:_authToken=abc"),
        ("tls.key", "-----BEGIN PRIVATE KEY-----"),
    ] {
        with("", file).says(&format!("Error a/{}: this file looks like credentials", file.0));
        assert_eq!(with(&format!("source: {{exclude: /{}}}", file.0), file).paths(), "main.py");
        assert!(with(&format!("source: {{exclude: '!/{}'}}", file.0), file).packed.contains_key(file.0));
    }
    for file in [(".env.example", "A=b"), (".npmrc", "//r/:_authToken=${T}"), ("ca.pem", "-----BEGIN CERTIFICATE-----")]
    {
        assert!(with("", file).packed.contains_key(file.0));
    }
    for file in ["__pycache__/main.pyc", ".DS_Store", ".vscode/settings.json", "env/pyvenv.cfg"] {
        assert_eq!(with("", (file, "")).paths(), "main.py");
    }
}

#[test]
fn a_script_from_windows_is_packed_as_one_that_runs() {
    for script in ["\u{feff}#!/bin/sh\r\ntrue\r\n", "#!/bin/sh\rtrue\r"] {
        let saved = project("runtime: python\nbuild: ./build.sh", &[("main.py", HANDLER), ("build.sh", script)]);
        assert_eq!(saved.packed["build.sh"], "#!/bin/sh\ntrue\n");
        assert_eq!(saved.package().artifact.recipe.extras, [Extra::Script("build.sh".to_owned())]);
    }
}

#[test]
fn what_a_runtime_would_not_do_is_refused() {
    let (python, ruby) = ([("main.py", HANDLER)], [("main.rb", ""), ("spec/a_spec.rb", "")]);
    let cases: [(_, &[_], _); _] = [
        (
            "python\nhttp: {path: /a, methods: [GET, PATCH]}",
            &python,
            "Error a/function.yaml:2 this runtime answers PATCH",
        ),
        ("python\nscale: {}\nrequestsPerPod: 2", &python, "Error a/function.yaml:3 Fission applies `requestsPerPod`"),
        ("python\nenv:\n  GREETING:", &python, "Error a/function.yaml:3 this key has no value; write \"\""),
        ("python\nschedule: ['@daily',\n  5 8 * * ? *]", &python, "Error a/function.yaml:3 this is a schedule of AWS"),
        ("python-fastapi", &python, "calls `main` with the request"),
        ("python-fastapi\nenv: {LOG_LEVEL: debug}", &python, "does not start with the level `debug`; write `DEBUG`"),
        ("php\nhttp: {prefix: /a}", &[("index.php", "")], "Error a/function.yaml:2 this runtime answers 404 below"),
        ("jvm\nentrypoint: a.B", &[("a.jar", "")], "Error a/function.yaml:1 this runtime loads only a jar"),
        ("ruby", &ruby, "Warning a/spec/a_spec.rb: this runtime runs every `.rb` file"),
    ];
    for (manifest, files, expected) in cases {
        project(&format!("runtime: {manifest}"), files).says(expected);
    }
}

#[test]
fn a_day_that_has_passed_draws_a_warning() {
    let project = project("runtime: python\nexpires: 2027-01-10", &[("main.py", HANDLER)]);
    let warnings = |today: &str| project.source.past_dates(today.parse().unwrap()).count();
    assert_eq!([warnings("2027-01-09"), warnings("2027-01-10")], [0, 1]);
}
