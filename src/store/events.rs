//! The history: what happened, in order.

use super::{Error, Store, verdicts};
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
    /// Only the outcomes of this commit.
    Verdicts(&'a CommitId),
}

impl Store {
    /// Stores the events that are not there yet, and returns them.
    pub async fn add_events(&self, events: &[Event]) -> Result<Vec<Event>, Error> {
        let mut transaction = self.pool()?.begin().await?;
        // One writer at a time keeps `seq` in the order of commits. In SQLite, any write takes that lock.
        let lock =
            if self.is_sqlite() { "DELETE FROM events WHERE seq < 0" } else { "LOCK TABLE events IN EXCLUSIVE MODE" };
        sqlx::query(lock).execute(&mut *transaction).await?;
        let mut added = Vec::new();
        for event in events {
            let Some(event) = verdicts::complete(&mut transaction, event).await? else { continue };
            let inserted = sqlx::query(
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
            .bind(text::json(&event))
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
            if inserted.rows_affected() > 0 {
                added.push(event);
            }
        }
        transaction.commit().await?;
        Ok(added)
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
            EventFilter::Verdicts(commit) => {
                page!(r#"AND commit_id = $4 AND body LIKE '%"what":{"kind":"concluded"%'"#).bind(commit.as_str())
            }
        };
        let rows: Vec<(i64, String)> = query.fetch_all(self.pool()?).await?;
        Ok(rows.iter().filter_map(|(seq, body)| self.parse_event(*seq, body)).collect())
    }

    /// A damaged event is counted and skipped, so that it cannot block the events after it.
    pub(super) fn parse_event(&self, seq: i64, body: &str) -> Option<Stored> {
        let event = serde_json::from_str(body).inspect_err(|error| {
            if self.unreadable.lock().insert(seq) {
                tracing::error!(seq, %error, "an event in the database cannot be read, and is skipped");
            }
        });
        Some(Stored { seq, event: event.ok()? })
    }

    /// The log of a failure.
    pub async fn log(&self, event: Digest) -> Result<Option<String>, Error> {
        Ok(sqlx::query_scalar("SELECT log FROM logs WHERE event_id = $1")
            .bind(event.to_string())
            .fetch_optional(self.pool()?)
            .await?)
    }
}
