//! The commands, on growing inputs and on shapes that nothing was tuned for.

use std::{
    process::{Command, Stdio},
    time::Duration,
};

use crate::{
    inputs::{self, Shape},
    rig::Rig,
    samples::{Samples, peak_mib, time},
    setting, spec_apply,
    support::repo::Repo,
};

/// Prints the median time and the peak memory of the commands that `make` gives.
fn measure(name: &str, mut make: impl FnMut() -> Command) {
    let mut peak: f64 = 0.0;
    let run = |_| {
        let mut command = make();
        time(|| {
            let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            while child.try_wait().unwrap().is_none() {
                peak = peak.max(peak_mib(child.id()).unwrap_or(0.0));
                std::thread::sleep(Duration::from_micros(500));
            }
            assert!(child.wait().unwrap().success(), "{command:?}");
        })
    };
    let samples: Samples = (0..setting("repeats", 3)).map(run).collect();
    let [low, median, high] = [0, 50, 100].map(|percent| format!("{:.1?}", samples.percentile(percent)));
    println!("{name:44} {median:>10} {:>22} {peak:6.0} MiB", format!("{low} to {high}"));
}

pub fn run(rig: &Rig) {
    let ours = |arguments: &[&str]| {
        let mut command = inputs::product();
        command.args(arguments).env("KUBECONFIG", &rig.cluster.kubeconfig).env("FISSION_GITOPS_NAMESPACE", "commands");
        command
    };
    println!("\nCommands");
    for shape in [10, 200, setting("functions", 2000)].map(Shape::of) {
        let name = rig.fresh("c");
        let (repo, specs) = (
            inputs::functions(&rig.repo(&name).0, shape),
            spec_apply::write(&rig.repo(&rig.fresh("c")).0, shape, &name),
        );
        let title = |command: &str| format!("{command}, {} functions", shape.functions);
        measure(&title("check"), || ours(&["check", repo.url()]));
        measure(&title("render"), || ours(&["render", repo.url(), "--tenant", &name]));
        measure(&title("diff"), || ours(&["diff", repo.url(), "--tenant", &name]));
        measure(&title("import"), || {
            ours(&[
                "import",
                &format!("{}/specs", specs.url()),
                "--out",
                rig.repo(&rig.fresh("out")).0.to_str().unwrap(),
            ])
        });
        if spec_apply::command(&rig.cluster, &specs, "validate").is_some() {
            measure(&title("fission spec validate"), || spec_apply::command(&rig.cluster, &specs, "validate").unwrap());
        }
    }

    println!("\nOther shapes: a first `sync` over HTTP, and then one with a change");
    type Spoil = fn(&Repo);
    let shapes: [(&str, Spoil); 5] = [
        ("10 plain functions", |_| {}),
        ("and one 60 folders deep", |repo| _ = repo.python(&format!("{}deep", "d/".repeat(59)), "", "")),
        ("and 5,000 small files beside one", |repo| {
            (0..5000).for_each(|index| _ = repo.write(&format!("f0/data/{index}.py"), format!("X = {index}\n")));
            // With no Fission there is nowhere to store so large an archive. The files are still all read from git.
            repo.write("f0/function.yaml", "runtime: python\nsource: {exclude: ['data/*', '!data/1???.py']}\n");
        }),
        ("and 20,000 commits", |repo| import_refs(repo, (0..20_000).map(|_| "main".to_owned()))),
        ("and 5,000 branches", |repo| import_refs(repo, (0..5000).map(|index| format!("topic-{index}")))),
    ];
    for (title, spoil) in shapes {
        let (path, url) = rig.repo(&rig.fresh("c"));
        let repo = inputs::functions(&path, Shape::of(10));
        spoil(&repo);
        repo.commit("Shape");
        repo.git(&["gc", "--quiet"]);
        let sync = |tenant: &str| {
            ours(&["sync", &url, "--tenant", tenant, "--state-dir", rig.repo(tenant).0.to_str().unwrap()])
        };
        let (mut tenant, mut revisions) = (String::new(), 1..);
        measure(title, || {
            tenant = rig.fresh("c");
            sync(&tenant)
        });
        measure("  changed", || {
            repo.write("f0/main.py", inputs::code(0, revisions.next().unwrap())).commit("Change");
            sync(&tenant)
        });
    }
}

/// Adds an empty commit to each of `branches`, far faster than `git commit` would.
fn import_refs(repo: &Repo, branches: impl Iterator<Item = String>) {
    let head = repo.git(&["rev-parse", "HEAD"]);
    let commit = |(index, branch): (usize, String)| {
        let parent = if index == 0 || branch != "main" { format!("from {head}\n") } else { String::new() };
        format!(
            "commit refs/heads/{branch}\ncommitter tenant-dev <dev@example.com> {} +0000\ndata 1\nx\n{parent}\n",
            1_700_000_000 + index
        )
    };
    let script = repo.path.join(".git/script");
    std::fs::write(&script, branches.enumerate().map(commit).collect::<String>()).unwrap();
    let mut git = Command::new("git");
    spec_apply::succeed(
        git.current_dir(&repo.path).args(["fast-import", "--quiet"]).stdin(std::fs::File::open(script).unwrap()),
    );
}
