//! A real PostgreSQL on loopback.

use std::{
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    process::Command,
    sync::LazyLock,
};

use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tempfile::TempDir;

use super::{
    block_on,
    process::{Daemon, Watchdog, free_port},
    tools,
};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    host: String,
    port: u16,
    password: String,
    daemon: Option<Daemon>,
    is_root: bool,
    _cleanup: Watchdog,
    dir: TempDir,
}

/// Runs one statement that returns nothing, on either kind of database.
pub fn execute(url: &str, statement: &str) -> Result<(), sqlx::Error> {
    sqlx::any::install_default_drivers();
    block_on(async {
        let mut connection = AnyConnection::connect(url).await?;
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await?;
        connection.close().await
    })
}

impl Postgres {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(|| Postgres::start("127.0.0.1"));
        &SHARED
    }

    pub fn start(host: &str) -> Self {
        let (dir, password) = (tempfile::tempdir().unwrap(), format!("{:032x}", fastrand::u128(..)));
        let is_root = dir.path().metadata().unwrap().uid() == 0;
        if is_root {
            chown(&dir, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        std::fs::write(dir.path().join("password"), &password).unwrap();
        let (host, port, _cleanup) = (host.to_owned(), free_port(), Watchdog::removing(dir.path()));
        let mut postgres = Self { host, port, password, daemon: None, is_root, _cleanup, dir };
        let settings = ["--username=postgres", "--pwfile=password", "--no-sync", "--no-locale", "--encoding=UTF8"];
        let output = postgres.command("initdb").args(settings).output().unwrap();
        assert!(output.status.success(), "initdb: {}", String::from_utf8_lossy(&output.stderr));
        std::fs::write(postgres.dir.path().join("data/pg_hba.conf"), "host all all all scram-sha-256\n").unwrap();
        postgres.resume();
        postgres
    }

    /// Without a checkpoint, and dropping every connection.
    pub fn crash(&mut self) {
        let mut daemon = self.daemon.take().unwrap();
        daemon.signal("QUIT");
        daemon.child.wait().unwrap();
    }

    pub fn resume(&mut self) {
        let mut command = self.command("postgres");
        command.args(["-F", "-k", "", "-h", &self.host, "-p", &self.port.to_string()]);
        let mut daemon = Daemon::start(&mut command, &self.dir.path().join("log"));
        daemon.wait_until_up(|| execute(&self.url("postgres"), "SELECT 1").is_ok());
        self.daemon = Some(daemon);
    }

    /// Its URL.
    pub fn new_database(&self) -> String {
        let name = format!("test_{:x}", fastrand::u64(..));
        execute(&self.url("postgres"), &format!("CREATE DATABASE {name}")).unwrap();
        self.url(&name)
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://postgres:{}@{}:{}/{database}", self.password, self.host, self.port)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(tools::program(program));
        command.current_dir(&self.dir).args(["-D", "data"]);
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}
