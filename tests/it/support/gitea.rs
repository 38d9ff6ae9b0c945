//! A real Gitea on loopback.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    block_on,
    process::{Daemon, Watchdog, free_port},
    tools,
};

/// Owns the repos, and is the site's admin.
pub const MAINTAINER: &str = "maintainer";
/// The account that fission-gitops acts as.
pub const BOT: &str = "gitops-bot";
pub const OUTSIDER: &str = "outsider";
const PASSWORD: &str = "test-password";
/// Gitea refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Gitea {
    /// With no final slash.
    pub url: String,
    /// The bot's, with no more scopes than docs/forges.md asks for.
    pub token: String,
    daemon: Option<Daemon>,
    program: PathBuf,
    is_root: bool,
    dir: TempDir,
}

impl Gitea {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<(Watchdog, Gitea)> = LazyLock::new(|| {
            let gitea = Gitea::start();
            (Watchdog::removing(gitea.dir.path()), gitea)
        });
        &SHARED.1
    }

    pub fn start() -> Self {
        let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
        let is_root = dir.path().metadata().unwrap().uid() == 0;
        let (config, mut program) = (dir.path().join("app.ini"), tools::program("gitea"));
        fs::write(&config, settings(port)).unwrap();
        if is_root {
            program = within_reach(&program, dir.path());
            [dir.path(), &config].iter().for_each(|path| chown(path, Some(NOBODY), Some(NOBODY)).unwrap());
        }
        let url = format!("http://127.0.0.1:{port}");
        let mut gitea = Self { url, token: String::new(), daemon: None, program, is_root, dir };
        gitea.administer("migrate");
        for (user, role) in [(MAINTAINER, " --admin"), (BOT, ""), (OUTSIDER, "")] {
            let account = format!("--username {user} --password {PASSWORD} --email {user}@example.com");
            gitea.administer(&format!("admin user create {account} --must-change-password=false{role}"));
        }
        gitea.resume();
        let scopes = json!({"name": "gitops", "scopes": ["write:repository", "write:issue", "read:user"]});
        gitea.token = gitea.post(BOT, &format!("users/{BOT}/tokens"), scopes)["sha1"].as_str().unwrap().to_owned();
        gitea
    }

    pub fn stop(&mut self) {
        let mut daemon = self.daemon.take().unwrap();
        daemon.signal("TERM");
        daemon.child.wait().unwrap();
    }

    pub fn resume(&mut self) {
        let mut daemon = Daemon::start(&mut self.command("web"), &self.dir.path().join("gitea.log"));
        let health = format!("{}/api/healthz", self.url);
        daemon
            .wait_until_up(|| block_on(async { reqwest::get(&health).await }).is_ok_and(|it| it.status().is_success()));
        self.daemon = Some(daemon);
    }

    /// Has a line `<path> <status>` for each request.
    pub fn log(&self) -> String {
        self.daemon.as_ref().unwrap().log()
    }

    /// For `git push`, with `user`'s password in it.
    pub fn remote(&self, user: &str, repo: &str) -> String {
        format!("{}/{repo}.git", self.url.replace("//", &format!("//{user}:{PASSWORD}@")))
    }

    pub fn get(&self, path: &str) -> Value {
        self.call(MAINTAINER, Method::GET, path, Value::Null)
    }

    pub fn post(&self, user: &str, path: &str, body: Value) -> Value {
        self.call(user, Method::POST, path, body)
    }

    pub fn call(&self, user: &str, method: Method, path: &str, body: Value) -> Value {
        self.try_call(user, method, path, body).unwrap_or_else(|refusal| panic!("{path}: {refusal}"))
    }

    pub fn try_call(&self, user: &str, method: Method, path: &str, body: Value) -> Result<Value, String> {
        static CLIENT: LazyLock<reqwest::Client> =
            LazyLock::new(|| reqwest::Client::builder().pool_max_idle_per_host(0).build().unwrap());
        block_on(async {
            let request = CLIENT.request(method, format!("{}/api/v1/{path}", self.url));
            let response = request.basic_auth(user, Some(PASSWORD)).json(&body).send().await.unwrap();
            let (status, text) = (response.status(), response.text().await.unwrap());
            if status.is_success() {
                Ok(serde_json::from_str(&text).unwrap_or_default())
            } else {
                Err(format!("{status} {text}"))
            }
        })
    }

    fn administer(&self, arguments: &str) {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "gitea {arguments}: {output:?}");
    }

    fn command(&self, arguments: &str) -> Command {
        let (mut command, home) = (Command::new(&self.program), self.dir.path());
        command.current_dir(home).env("HOME", home).env("GITEA_WORK_DIR", home);
        command.arg("--config").arg(home.join("app.ini")).args(arguments.split(' '));
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY).env("USER", "nobody");
        }
        command
    }
}

/// `program` may be in a folder that only root can enter.
fn within_reach(program: &Path, folder: &Path) -> PathBuf {
    let copy = folder.join("gitea");
    if fs::hard_link(program.canonicalize().unwrap(), &copy).is_err() {
        fs::copy(program, &copy).unwrap();
    }
    copy
}

fn settings(port: u16) -> String {
    format!(
        "[server]
         HTTP_ADDR = 127.0.0.1
         HTTP_PORT = {port}
         ROOT_URL = http://127.0.0.1:{port}/
         DISABLE_SSH = true
         OFFLINE_MODE = true
         GRACEFUL_HAMMER_TIME = 1s
         [database]
         DB_TYPE = sqlite3
         SQLITE_JOURNAL_MODE = WAL
         SQLITE_TIMEOUT = 10000
         [security]
         INSTALL_LOCK = true
         PASSWORD_HASH_ALGO = pbkdf2_v1
         [webhook]
         ALLOWED_HOST_LIST = loopback
         [indexer]
         ISSUE_INDEXER_TYPE = db
         [cron.update_checker]
         ENABLED = false
         [actions]
         ENABLED = false
         [log]
         LEVEL = Info
         logger.router.MODE =
         logger.access.MODE = console
         ACCESS_LOG_TEMPLATE = {{{{.Ctx.Req.URL.Path}}}} {{{{.ResponseWriter.Status}}}}
        "
    )
}
