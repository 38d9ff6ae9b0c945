//! A tenant's repo, written with the real `git`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

pub struct Repo {
    pub path: PathBuf,
}

impl Repo {
    pub fn init(path: impl Into<PathBuf>) -> Self {
        let repo = Self { path: path.into() };
        fs::create_dir_all(&repo.path).unwrap();
        repo.git(&["init", "--quiet", "--initial-branch=main"]);
        repo
    }

    pub fn url(&self) -> &str {
        self.path.to_str().unwrap()
    }

    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(&self.path);
        git.args(["-c", "user.name=tenant-dev", "-c", "user.email=dev@example.com", "-c", "gc.auto=0"]);
        let output = git.args(arguments).output().unwrap();
        assert!(output.status.success(), "git {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    /// A Python function that answers `answer`. `settings` are more lines for its `function.yaml`.
    pub fn python(&self, name: &str, answer: &str, settings: &str) -> &Self {
        self.write(&format!("{name}/function.yaml"), format!("runtime: python\n{settings}\n"));
        self.write(&format!("{name}/main.py"), format!("def main():\n    return {answer:?}\n"))
    }

    /// A Python function whose handler is `body`, which starts on line 3.
    pub fn handler(&self, name: &str, body: &str, settings: &str) -> &Self {
        let code = format!("import os, random, time, flask\ndef main():\n    {}\n", body.replace('\n', "\n    "));
        self.python(name, "", settings).write(&format!("{name}/main.py"), code)
    }

    pub fn remove(&self, path: &str) -> &Self {
        let path = self.path.join(path);
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
        self
    }

    pub fn copy_in(&self, folder: &Path) -> &Self {
        assert!(Command::new("cp").arg("-R").arg(folder.join(".")).arg(&self.path).status().unwrap().success());
        self
    }

    /// Commits everything, and returns the commit's id.
    pub fn commit(&self, message: &str) -> String {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message", message]);
        self.git(&["rev-parse", "HEAD"])
    }
}
