//! Servers that cannot outlive whoever started them, however that ends.

use std::{
    fs::{self, File},
    net::TcpListener,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU16, Ordering},
};

/// A loopback port that is free, below the range from which the system gives ports to clients.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let base = 10_000 + (std::process::id() % 100) as u16 * 200;
    let ports = std::iter::repeat_with(|| base + TAKEN.fetch_add(1, Ordering::Relaxed));
    ports.into_iter().find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Runs a shell `action` when it is dropped, or when this process dies and so closes the pipe that it waits on.
pub struct Watchdog(Child);

impl Watchdog {
    pub fn new(action: &str, argument: impl AsRef<std::ffi::OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("cat; {action}"), "watchdog"]).arg(argument).process_group(0);
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// For a process that leads a group of its own.
    pub fn killing_group(leader: u32) -> Self {
        Self::new(r#"kill -9 "-$1""#, leader.to_string())
    }

    /// For a folder that lives in a static, and so is never dropped.
    pub fn removing(folder: &Path) -> Self {
        Self::new(r#"rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#, folder)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        drop(self.0.wait());
    }
}

pub struct Daemon {
    pub child: Child,
    log: PathBuf,
    watchdog: Option<Watchdog>,
}

impl Daemon {
    /// Its output is added to `log`.
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        let child =
            command.process_group(0).stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self { watchdog: Some(Watchdog::killing_group(child.id())), child, log: log.to_owned() }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status().unwrap().success()
        );
    }

    /// Fails at once, with its log, if it exits first.
    #[track_caller]
    pub fn wait_until_up(&mut self, mut is_up: impl FnMut() -> bool) {
        super::wait_until("a server is up", || {
            assert!(self.child.try_wait().unwrap().is_none(), "a server exited:\n{}", self.log());
            is_up()
        });
    }
}

/// Kills it, as `kill -9` would.
impl Drop for Daemon {
    fn drop(&mut self) {
        drop(self.watchdog.take());
        drop(self.child.wait());
    }
}
