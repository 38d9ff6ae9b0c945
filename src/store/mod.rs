//! The database: SQLite or PostgreSQL, through one set of queries. Production does not depend on anything in it.

mod alerts;
mod call_errors;
mod connection;
mod dev_saves;
mod error;
mod events;
mod ledger;
mod meter;
mod notices;
mod offboardings;
mod pull_heads;
mod tokens;
mod upkeep;
mod usage;
mod verdicts;

pub use self::{
    alerts::{Alert, AlertKind},
    call_errors::ErrorGroup,
    connection::Store,
    dev_saves::DevSave,
    error::Error,
    events::{EventFilter, Stored},
    meter::{CheckCall, MeterState, MeterUpdate},
    notices::{Notice, Queued},
    tokens::{Hashed, Role, Token},
};

/// Parses a column that holds a name or another checked string.
fn parsed<T: serde::de::DeserializeOwned>(text: String) -> Result<T, Error> {
    Ok(serde_json::from_value(text.into())?)
}

fn time(microseconds: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_microsecond(microseconds).unwrap_or_default()
}
