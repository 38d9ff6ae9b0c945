//! The images that the node can pull: Fission's own, and its Python and Node runtimes and builders, of any tag.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::tools;

/// Fission's components, which run in this process.
pub const BUNDLE: &str = "ghcr.io/fission/fission-bundle";

const FILES: [(&str, &str); 6] = [
    ("python/server.py", include_str!("runtimes/python/server.py")),
    ("python/flask.py", include_str!("runtimes/python/flask.py")),
    ("python/bin/build", include_str!("runtimes/python/build.sh")),
    ("python/bin/pip3", "#!/bin/sh\nexec python3 -m pip \"$@\"\n"),
    ("node/server.mjs", include_str!("runtimes/node/server.mjs")),
    ("node/bin/build", include_str!("runtimes/node/build.sh")),
];

const VARIABLES: [(&str, &str); 6] = [
    ("PYTHONUNBUFFERED", "1"),
    // No build may leave this machine.
    ("PIP_NO_INDEX", "1"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("npm_config_offline", "true"),
    ("npm_config_audit", "false"),
    ("npm_config_update_notifier", "false"),
];

pub struct Images(PathBuf);

pub struct Image {
    /// The command that serves, if there is one. It takes the path of a socket.
    pub server: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

impl Images {
    pub fn install(dir: &Path) -> Self {
        for (name, text) in FILES {
            let file = dir.join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, text).unwrap();
            fs::set_permissions(file, PermissionsExt::from_mode(0o755)).unwrap();
        }
        let python = unshimmed("python3.15", ["-c", "import sys; print(sys.executable)"]);
        let node = unshimmed("node", ["--print", "process.execPath"]);
        let npm = Some(node.with_file_name("npm")).filter(|it| it.exists()).unwrap_or_else(|| tools::program("npm"));
        for (program, link) in [(python, "python/bin/python3"), (node, "node/bin/node"), (npm, "node/bin/npm")] {
            symlink(program, dir.join(link)).unwrap();
        }
        Self(dir.to_owned())
    }

    pub fn pull(&self, reference: &str) -> Option<Image> {
        let name = reference.split([':', '@']).next()?.strip_prefix("ghcr.io/fission/")?;
        let (language, server): (_, &[&str]) = match name {
            "python-env" => ("python", &["bin/python3", "server.py"]),
            "node-env" => ("node", &["bin/node", "server.mjs"]),
            "python-builder" => ("python", &[]),
            "node-builder" => ("node", &[]),
            "fission-bundle" => ("", &[]),
            _ => return None,
        };
        let file = |name: &str| self.0.join(language).join(name).display().to_string();
        let mut variables = BTreeMap::from(VARIABLES.map(|(name, value)| (name.to_owned(), value.to_owned())));
        variables.insert("PATH".to_owned(), format!("{}:/usr/bin:/bin", file("bin")));
        Some(Image { server: server.iter().map(|name| file(name)).collect(), variables })
    }
}

/// Asks an interpreter where it is, since a version manager's shim needs variables that a pod lacks.
fn unshimmed(name: &str, question: [&str; 2]) -> PathBuf {
    let output = Command::new(tools::program(name)).args(question).output().unwrap();
    assert!(output.status.success(), "`{name}` does not run: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}
