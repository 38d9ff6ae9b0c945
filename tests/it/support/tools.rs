//! Outside programs: from PATH, or else installed once, mostly from conda-forge, into `target/tools`.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

/// Each set of packages, and the programs that are taken from it.
const PACKAGES: &[(&str, &[&str])] = &[
    ("etcd=3.4.16", &["etcd"]),
    ("kubernetes-server=1.34.3", &["kube-apiserver"]),
    ("kubernetes-client=1.34.3", &["kubectl"]),
    ("kubernetes-helm", &["helm"]),
    ("gitea=1.25.5", &["gitea"]),
    ("postgresql", &["postgres", "initdb"]),
    ("go-sops", &["sops"]),
    ("openssh", &["sshd", "ssh-keygen"]),
    ("python=3.15 pip", &["python3.15"]),
    ("nodejs=26", &["node", "npm"]),
];

pub fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|file| file.is_file())
}

pub fn program(name: &str) -> PathBuf {
    on_path(name).unwrap_or_else(|| install(name))
}

fn install(name: &str) -> PathBuf {
    let package = PACKAGES.iter().find(|(_, programs)| programs.contains(&name));
    assert!(package.is_some() || name == "promtool", "put `{name}` on the PATH; `.ci/run` shows where to get it");
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools");
    let prefix = tools.join(package.map_or(name, |(_, programs)| programs[0]));
    fs::create_dir_all(&tools).unwrap();
    let lock = File::create(tools.join("lock")).unwrap();
    lock.lock().unwrap();
    let finished = prefix.join("installed");
    if !finished.exists() {
        eprintln!("installing {name} into target/tools");
        drop(fs::remove_dir_all(&prefix));
        let mut command = package.map_or_else(unpack_promtool, |(package, _)| conda_create(name, package));
        let output = command.arg(&prefix).output().unwrap();
        assert!(
            output.status.success(),
            "cannot install {name}; put it on the PATH: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        fs::write(finished, "").unwrap();
    }
    prefix.join("bin").join(name)
}

fn conda_create(name: &str, package: &str) -> Command {
    let Some(installer) = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path) else {
        panic!("put `{name}` on the PATH, or install micromamba, mamba or conda, which is then used to fetch it");
    };
    let mut command = Command::new(installer);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
    command.args(package.split(' ')).arg("--prefix");
    command
}

/// conda-forge's Prometheus lacks it, so it is taken out of Debian's package, with nothing installed and no root.
fn unpack_promtool() -> Command {
    let script = r#"set -e; mkdir -p "$1/lists/partial"; cd "$1"
        apt="apt-get -qq -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD/lists"
        $apt update; $apt download promtool || $apt download prometheus
        dpkg -x ./*.deb .; ln -s usr/bin bin; rm -r lists ./*.deb"#;
    let mut command = Command::new("sh");
    command.args(["-c", script, "unpack"]);
    command
}
