//! The history: what happened, in order.

use super::{Error, Store};
use model::{
    digest::Digest,
    names::{CommitId, FunctionName, TenantName},
    text,
};
use planner::{Event, Happening};

#[derive(Debug, Clone)]
pub struct Stored {
    /// Its place in the history of the whole installation.
    pub seq: i64,
    pub event: Event,
}

#[derive(Debug, Clone, Copy)]
pub enum EventFilter<'a> {
    All,
    Function(&'a FunctionName),
    Commit(&'a CommitId),
}

impl Store {
    /// An event that is already there is passed over.
    pub async fn add_events(&self, events: &[Event]) -> Result<(), Error> {
        let mut transaction = self.pool.begin().await?;
        if transaction.backend_name() != "SQLite" {
            // As SQLite does by itself: one writer at a time keeps `seq` in the order of commits.
            sqlx::query("LOCK TABLE events IN EXCLUSIVE MODE").execute(&mut *transaction).await?;
        }
        for event in events {
            sqlx::query(
                "INSERT INTO events (seq, id, at, tenant, slot, function_name, commit_id, body)
                 VALUES ((SELECT COALESCE(MAX(seq), 0) + 1 FROM events), $1, $2, $3, $4, $5, $6, $7)
                 ON CONFLICT (id) DO NOTHING",
            )
            .bind(event.id.to_string())
            .bind(event.at.as_microsecond())
            .bind(event.tenant.as_str())
            .bind(event.target_id.to_string())
            .bind(event.function.as_ref().map_or("", FunctionName::as_str))
            .bind(event.commit.as_ref().map_or("", CommitId::as_str))
            .bind(text::json(event))
            .execute(&mut *transaction)
            .await?;
            if let Happening::Failed { log, .. } = &event.what {
                sqlx::query(
                    "INSERT INTO logs (event_id, at, log) VALUES ($1, $2, $3) ON CONFLICT (event_id) DO NOTHING",
                )
                .bind(event.id.to_string())
                .bind(event.at.as_microsecond())
                .bind(&**log)
                .execute(&mut *transaction)
                .await?;
            }
        }
        Ok(transaction.commit().await?)
    }

    /// A page of a tenant's events, newest first, from before the one at `before`.
    pub async fn events(
        &self,
        tenant: &TenantName,
        filter: EventFilter<'_>,
        before: Option<i64>,
        limit: u32,
    ) -> Result<Vec<Stored>, Error> {
        macro_rules! page {
            ($condition:literal) => {
                sqlx::query_as(concat!(
                    "SELECT seq, body FROM events WHERE tenant = $1 AND seq < $2 ",
                    $condition,
                    " ORDER BY seq DESC LIMIT $3"
                ))
                .bind(tenant.as_str())
                .bind(before.unwrap_or(i64::MAX))
                .bind(i64::from(limit))
            };
        }
        let query = match filter {
            EventFilter::All => page!(""),
            EventFilter::Function(function) => page!("AND function_name = $4").bind(function.as_str()),
            EventFilter::Commit(commit) => page!("AND commit_id = $4").bind(commit.as_str()),
        };
        let rows: Vec<(i64, String)> = query.fetch_all(&self.pool).await?;
        rows.into_iter().map(|(seq, body)| Ok(Stored { seq, event: serde_json::from_str(&body)? })).collect()
    }

    /// The log of a failure.
    pub async fn log(&self, event: Digest) -> Result<Option<String>, Error> {
        Ok(sqlx::query_scalar("SELECT log FROM logs WHERE event_id = $1")
            .bind(event.to_string())
            .fetch_optional(&self.pool)
            .await?)
    }
}
