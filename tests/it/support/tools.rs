//! Outside programs: from PATH, or else installed once from conda-forge into `target/tools`.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

/// Each package, and the programs that are taken from it.
const PACKAGES: &[(&str, &[&str])] = &[
    ("etcd=3.4.16", &["etcd"]),
    ("kubernetes-server=1.34.3", &["kube-apiserver"]),
    ("kubernetes-client=1.34.3", &["kubectl"]),
    ("kubernetes-helm", &["helm"]),
    ("gitea=1.25.5", &["gitea"]),
    ("postgresql", &["postgres", "initdb"]),
    ("go-sops", &["sops"]),
    ("openssh", &["sshd", "ssh-keygen"]),
];

pub fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|file| file.is_file())
}

pub fn program(name: &str) -> PathBuf {
    on_path(name).unwrap_or_else(|| install(name))
}

fn install(name: &str) -> PathBuf {
    let Some((package, programs)) = PACKAGES.iter().find(|(_, programs)| programs.contains(&name)) else {
        panic!("put `{name}` on the PATH; conda-forge does not have it, and `.ci/run` shows where to get it");
    };
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools");
    let prefix = tools.join(programs[0]);
    fs::create_dir_all(&tools).unwrap();
    let lock = File::create(tools.join("lock")).unwrap();
    lock.lock().unwrap();
    let finished = prefix.join("installed");
    if !finished.exists() {
        let Some(installer) = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path) else {
            panic!("put `{name}` on the PATH, or install micromamba, mamba or conda, which is then used to fetch it");
        };
        eprintln!("installing {package} from conda-forge into target/tools");
        drop(fs::remove_dir_all(&prefix));
        let arguments =
            ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", package, "--prefix"];
        let output = Command::new(installer).args(arguments).arg(&prefix).output().unwrap();
        assert!(output.status.success(), "cannot install {package}: {}", String::from_utf8_lossy(&output.stderr));
        fs::write(finished, "").unwrap();
    }
    prefix.join("bin").join(name)
}
