//! Why the database cannot be used.

use sqlx::migrate::MigrateError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database was written by a newer release of fission-gitops")]
    Newer,
    #[error("the database has not been opened yet")]
    NotOpen,
    #[error("the database does not answer")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error("the database is damaged: {0}")]
    Damaged(String),
    #[error("cannot migrate the database")]
    Migrate(#[source] MigrateError),
    #[error("cannot use the database")]
    Database(#[from] sqlx::Error),
    #[error("cannot read what the database holds")]
    Contents(#[from] serde_json::Error),
}
