//! Repos of functions, made from a seed, and the same functions already rendered for a peer.

use std::{path::Path, process::Command};

use serde_json::Value;

use crate::{rig::Rig, support::repo::Repo};

#[derive(Clone, Copy)]
pub struct Shape {
    pub functions: usize,
    /// Bytes that do not compress, in each function.
    pub ballast: usize,
}

impl Shape {
    pub const fn of(functions: usize) -> Self {
        Self { functions, ballast: 0 }
    }
}

pub fn function_name(index: usize) -> String {
    format!("f{index}")
}

/// About a kilobyte of Python, different for each function and each `revision`.
pub fn code(index: usize, revision: usize) -> String {
    let mut random = fastrand::Rng::with_seed((crate::setting("seed", 1) << 40 | index << 20 | revision) as u64);
    let constants: String = (0..40).map(|line| format!("VALUE_{line} = {}\n", random.u64(..))).collect();
    format!("{constants}\ndef main():\n    return '{revision}'\n")
}

pub fn functions(path: &Path, shape: Shape) -> Repo {
    let repo = Repo::init(path);
    for index in 0..shape.functions {
        let name = function_name(index);
        repo.write(&format!("{name}/function.yaml"), "runtime: python\n")
            .write(&format!("{name}/main.py"), code(index, 0));
        if shape.ballast > 0 {
            let mut ballast = vec![0; shape.ballast];
            fastrand::Rng::with_seed(index as u64).fill(&mut ballast);
            repo.write(&format!("{name}/ballast.bin"), ballast);
        }
    }
    repo.commit("Start");
    repo.git(&["repack", "-adq"]);
    repo
}

/// Changes one function in the working tree, and returns its name.
pub fn change(repo: &Repo, shape: Shape, revision: usize) -> String {
    let index = revision * 7919 % shape.functions;
    repo.write(&format!("{}/main.py", function_name(index)), code(index, revision));
    function_name(index)
}

pub fn product() -> Command {
    Command::new(env!("CARGO_BIN_EXE_fission-gitops"))
}

/// With the `platform.yaml` in `dir`.
pub fn serve(dir: &Path, home: &str, address: &str) -> Command {
    let mut command = product();
    command.current_dir(dir).args(["serve", "--config", "platform.yaml", "--state-dir", "state"]);
    command.args(["--namespace", home, "--listen", address]);
    command
}

/// What `source` becomes for `tenant`: its guardrails and its functions' objects, in the order of creation.
pub fn rendered(source: &Repo, tenant: &str) -> Vec<Value> {
    let output = product()
        .args(["render", source.url(), "--tenant", tenant, "--namespace", "peer", "-o", "json"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_value(serde_json::from_slice::<Value>(&output.stdout).unwrap()["items"].take()).unwrap()
}

/// Commits `source`, rendered, to the peer's repo for `tenant`.
pub fn commit_rendered(rig: &Rig, source: &Repo, tenant: &str) -> String {
    let repo = Repo::init(rig.repo(tenant).0);
    let mut files = std::collections::BTreeMap::<String, String>::new();
    for object in rendered(source, tenant) {
        let file = object["metadata"]["labels"]["fission-gitops.io/function"].as_str().unwrap_or("namespace");
        *files.entry(format!("{file}.yaml")).or_default() +=
            &format!("---\n{}", serde_yaml::to_string(&object).unwrap());
    }
    files.iter().for_each(|(file, text)| _ = repo.write(file, text));
    repo.commit("Render")
}

/// Gives each tenant a repo of its own with `source`'s commit in it.
pub fn copy_for(rig: &Rig, source: &Repo, tenants: &[String]) {
    for tenant in tenants {
        source.git(&["clone", "--quiet", "--bare", "--template=", ".", rig.repo(tenant).0.to_str().unwrap()]);
    }
}
