//! The database: SQLite or PostgreSQL, through one set of queries. Production does not depend on anything in it.

mod events;
mod ledger;
mod meter;
mod notices;
mod offboardings;
mod pull_heads;
mod tokens;
mod upkeep;
mod usage;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

pub use events::{EventFilter, Stored};
pub use meter::{MeterState, MeterUpdate};
pub use notices::{Notice, Queued};
use sqlx::{AnyPool, Executor, any::AnyPoolOptions, migrate::MigrateError};
pub use tokens::{Hashed, Role, Token};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database was written by a newer release of fission-gitops")]
    Newer,
    #[error("cannot migrate the database")]
    Migrate(#[source] MigrateError),
    #[error("cannot use the database")]
    Database(#[from] sqlx::Error),
    #[error("cannot read what the database holds")]
    Contents(#[from] serde_json::Error),
}

/// A name or the like, from its column.
fn parsed<T: serde::de::DeserializeOwned>(text: String) -> Result<T, Error> {
    Ok(serde_json::from_value(text.into())?)
}

fn time(microseconds: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_microsecond(microseconds).unwrap_or_default()
}

#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
    /// Connections from before this are not used.
    fresh_since: Arc<Mutex<Instant>>,
}

impl Store {
    /// The URL of the SQLite database in `file`, which is made if need be.
    pub fn sqlite_url(file: &Path) -> String {
        let url = url::Url::from_file_path(std::path::absolute(file).unwrap_or_default());
        format!("sqlite://{}?mode=rwc", url.as_ref().map_or("", url::Url::path))
    }

    pub async fn open(url: &str) -> Result<Self, Error> {
        sqlx::any::install_default_drivers();
        let options = AnyPoolOptions::new().max_connections(4).acquire_timeout(Duration::from_secs(5));
        let options = options.after_connect(|connection, _| {
            Box::pin(async move {
                let settings = match connection.backend_name() {
                    "SQLite" => "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512",
                    _ => "SET statement_timeout = '30s'",
                };
                connection.execute(settings).await.map(drop)
            })
        });
        let fresh_since = Arc::new(Mutex::new(Instant::now()));
        let since = fresh_since.clone();
        let options = options.before_acquire(move |_, connection| {
            Box::pin(std::future::ready(Ok(connection.age <= since.lock().elapsed())))
        });
        let store = Self { pool: options.connect(url).await?, fresh_since };
        store.migrate().await?;
        Ok(store)
    }

    /// For when SQLite's file has been deleted, which open connections do not notice.
    pub async fn reconnect(&self) -> Result<(), Error> {
        *self.fresh_since.lock() = Instant::now();
        self.migrate().await
    }

    async fn migrate(&self) -> Result<(), Error> {
        sqlx::migrate!("src/store/migrations").run(&self.pool).await.map_err(|error| match error {
            MigrateError::VersionMissing(_) => Error::Newer,
            other => Error::Migrate(other),
        })
    }
}
