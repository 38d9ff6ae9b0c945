//! Connecting to the database, migrating it, and checking it for damage.

use std::{
    collections::BTreeSet,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sqlx::{AnyConnection, AnyPool, ConnectOptions, Connection, Executor, any::AnyPoolOptions, migrate::MigrateError};

use super::Error;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// SQLite's result codes SQLITE_CORRUPT and SQLITE_NOTADB.
const DAMAGE_CODES: [u8; 2] = [11, 26];

#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
    /// No query runs until the migrations have.
    is_open: Arc<AtomicBool>,
    /// Connections from before this time are not used.
    fresh_since: Arc<Mutex<Instant>>,
    /// The `seq` of each event that was skipped because it cannot be read.
    pub(super) unreadable: Arc<Mutex<BTreeSet<i64>>>,
}

impl Store {
    /// The URL of the SQLite database in `file`, which is made if need be.
    pub fn sqlite_url(file: &Path) -> String {
        let url = url::Url::from_file_path(std::path::absolute(file).unwrap_or_default());
        format!("sqlite://{}?mode=rwc", url.as_ref().map_or("", url::Url::path))
    }

    pub async fn open(url: &str) -> Result<Self, Error> {
        let store = Self::unopened(url)?;
        store.connect().await?;
        Ok(store)
    }

    /// Makes no connection. Every query fails until [`Self::connect`] has succeeded.
    pub(crate) fn unopened(url: &str) -> Result<Self, Error> {
        sqlx::any::install_default_drivers();
        let fresh_since = Arc::new(Mutex::new(Instant::now()));
        let since = fresh_since.clone();
        let options = AnyPoolOptions::new()
            .max_connections(4)
            .acquire_timeout(CONNECT_DEADLINE)
            .after_connect(|connection, _| Box::pin(configure(connection)))
            .before_acquire(move |_, connection| {
                Box::pin(std::future::ready(Ok(connection.age <= since.lock().elapsed())))
            });
        Ok(Self { pool: options.connect_lazy(url)?, is_open: Arc::default(), fresh_since, unreadable: Arc::default() })
    }

    /// Connects, and runs the migrations that the database lacks.
    pub(crate) async fn connect(&self) -> Result<(), Error> {
        // The pool would retry a connection that fails, and then report only a timeout.
        let mut connection = self.connect_directly().await?;
        configure(&mut connection).await.map_err(|error| self.classify(error))?;
        connection.close().await?;
        sqlx::migrate!("src/store/migrations").run(&self.pool).await.map_err(|error| match error {
            MigrateError::VersionMissing(_) => Error::Newer,
            other => Error::Migrate(other),
        })?;
        self.is_open.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// For when SQLite's file has been deleted or moved, which open connections do not notice.
    pub(crate) fn disconnect(&self) {
        self.is_open.store(false, Ordering::Relaxed);
        *self.fresh_since.lock() = Instant::now();
        self.unreadable.lock().clear();
    }

    /// Checks with one cheap query that the database answers.
    pub(crate) async fn ping(&self) -> Result<(), Error> {
        let query = sqlx::query("SELECT MAX(seq) FROM events").execute(self.pool()?);
        Ok(tokio::time::timeout(CONNECT_DEADLINE, query).await?.map(drop)?)
    }

    /// Reads all of an SQLite database to look for damage. PostgreSQL looks after its own files.
    pub(crate) async fn verify(&self) -> Result<(), Error> {
        if !self.is_sqlite() {
            return Ok(());
        }
        let mut connection = self.connect_directly().await?;
        let check = sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&mut connection);
        let finding: String = check.await.map_err(|error| self.classify(error))?;
        connection.close().await?;
        if finding == "ok" { Ok(()) } else { Err(Error::Damaged(finding)) }
    }

    /// Whether this is the SQLite database in `file`.
    pub(crate) fn is_in(&self, file: &Path) -> bool {
        Self::sqlite_url(file).parse().is_ok_and(|url: url::Url| url == self.pool.connect_options().database_url)
    }

    /// How many events have been skipped because they cannot be read.
    pub(crate) fn unreadable_events(&self) -> usize {
        self.unreadable.lock().len()
    }

    pub(super) fn pool(&self) -> Result<&AnyPool, Error> {
        if self.is_open.load(Ordering::Relaxed) { Ok(&self.pool) } else { Err(Error::NotOpen) }
    }

    pub(super) fn is_sqlite(&self) -> bool {
        self.pool.connect_options().database_url.scheme() == "sqlite"
    }

    async fn connect_directly(&self) -> Result<AnyConnection, Error> {
        let options = self.pool.connect_options();
        tokio::time::timeout(CONNECT_DEADLINE, options.connect()).await?.map_err(|error| self.classify(error))
    }

    fn classify(&self, error: sqlx::Error) -> Error {
        let code = error.as_database_error().and_then(|error| error.code()?.parse::<u32>().ok());
        // The low byte of an extended result code is the primary code.
        let is_damage = self.is_sqlite() && code.is_some_and(|code| DAMAGE_CODES.contains(&(code as u8)));
        if is_damage { Error::Damaged(error.to_string()) } else { error.into() }
    }
}

async fn configure(connection: &mut AnyConnection) -> Result<(), sqlx::Error> {
    let settings = match connection.backend_name() {
        "SQLite" => "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512",
        _ => "SET statement_timeout = '30s'",
    };
    connection.execute(settings).await.map(drop)
}
