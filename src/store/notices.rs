//! The queue of statuses and comments. Each subject has one row, so only its latest state is ever sent.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Error, Store, time};
use crate::forge::{CommentId, State, Status};
use model::{
    names::{TargetId, TenantName},
    text,
};

/// Stored as JSON, so every later release must read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Notice {
    Status(Status),
    Comment { number: u32, name: String, text: String, is_last: bool },
}

/// A notice that is still to be delivered.
#[derive(Debug)]
pub struct Queued {
    pub notice: Notice,
    pub queued_at: Timestamp,
    pub due_at: Timestamp,
    pub attempts: u32,
    pub comment: Option<CommentId>,
    /// As stored, to tell whether it was replaced while it was being sent.
    body: String,
}

impl Notice {
    fn subject(&self) -> String {
        match self {
            Self::Status(status) => format!("status {} {}", status.context, status.commit),
            Self::Comment { number, .. } => format!("comment {number}"),
        }
    }

    fn stage(&self) -> &'static str {
        match self {
            Self::Status(Status { state: State::Pending, .. }) | Self::Comment { is_last: false, .. } => "open",
            Self::Status(Status { state: State::Success | State::Failure, .. }) => "verdict",
            Self::Status(Status { state: State::Cancelled, .. }) | Self::Comment { is_last: true, .. } => "closed",
        }
    }
}

impl Store {
    /// Queues `notice` unless it equals the last one. A commit that has its verdict can get another verdict,
    /// but does not go back to pending whenever a restart or a repair makes its target busy.
    pub async fn queue_notice(&self, tenant: &TenantName, target_id: TargetId, notice: &Notice) -> Result<(), Error> {
        sqlx::query(
            "INSERT INTO notices (tenant, subject, slot, body, stage, queued_at, due_at, attempts)
             VALUES ($1, $2, $3, $4, $5, $6, $6, 0)
             ON CONFLICT (tenant, subject) DO UPDATE
             SET slot = $3, body = $4, stage = $5, queued_at = $6, due_at = $6, attempts = 0
             WHERE notices.body <> $4 AND (notices.stage <> 'verdict' OR $5 = 'verdict')",
        )
        .bind(tenant.as_str())
        .bind(notice.subject())
        .bind(text::json(&target_id))
        .bind(text::json(notice))
        .bind(notice.stage())
        .bind(Timestamp::now().as_microsecond())
        .execute(self.pool()?)
        .await?;
        Ok(())
    }

    /// Pending statuses, and comments that are still being kept up to date.
    pub async fn open_notices(&self, tenant: &TenantName) -> Result<Vec<(TargetId, Notice)>, Error> {
        let query = sqlx::query_as("SELECT slot, body FROM notices WHERE tenant = $1 AND stage = 'open'");
        let rows: Vec<(String, String)> = query.bind(tenant.as_str()).fetch_all(self.pool()?).await?;
        rows.iter()
            .map(|(target_id, body)| Ok((serde_json::from_str(target_id)?, serde_json::from_str(body)?)))
            .collect()
    }

    /// The notice that is due first. Of those that are due now, statuses go before comments, which outsiders can cause.
    pub async fn next_notice(&self, tenant: &TenantName) -> Result<Option<Queued>, Error> {
        let query = sqlx::query_as(
            "SELECT body, queued_at, due_at, attempts, comment FROM notices
             WHERE tenant = $1 AND due_at IS NOT NULL
             ORDER BY CASE WHEN due_at <= $2 AND subject LIKE 'status %' THEN 0 ELSE 1 END, due_at LIMIT 1",
        );
        let row: Option<(String, i64, i64, i64, Option<i64>)> =
            query.bind(tenant.as_str()).bind(Timestamp::now().as_microsecond()).fetch_optional(self.pool()?).await?;
        let Some((body, queued_at, due_at, attempts, comment)) = row else { return Ok(None) };
        let [queued_at, due_at] = [queued_at, due_at].map(time);
        let attempts = attempts.try_into().unwrap_or(u32::MAX);
        let comment = comment.map(CommentId);
        Ok(Some(Queued { notice: serde_json::from_str(&body)?, queued_at, due_at, attempts, comment, body }))
    }

    /// Ends an attempt, with another at `retry_at`. A notice that has replaced `queued` meanwhile stays due.
    pub async fn end_attempt(
        &self,
        tenant: &TenantName,
        queued: &Queued,
        retry_at: Option<Timestamp>,
    ) -> Result<(), Error> {
        sqlx::query(
            "UPDATE notices SET comment = $3, attempts = attempts + 1,
                                due_at = CASE WHEN body = $4 THEN $5 ELSE due_at END
             WHERE tenant = $1 AND subject = $2",
        )
        .bind(tenant.as_str())
        .bind(queued.notice.subject())
        .bind(queued.comment.map(|id| id.0))
        .bind(&queued.body)
        .bind(retry_at.map(Timestamp::as_microsecond))
        .execute(self.pool()?)
        .await?;
        Ok(())
    }

    /// Deletes the final notices that were queued before `cutoff` and are no longer due.
    pub async fn forget_notices(&self, tenant: &TenantName, cutoff: Timestamp) -> Result<(), Error> {
        sqlx::query("DELETE FROM notices WHERE tenant = $1 AND stage <> 'open' AND due_at IS NULL AND queued_at < $2")
            .bind(tenant.as_str())
            .bind(cutoff.as_microsecond())
            .execute(self.pool()?)
            .await?;
        Ok(())
    }
}
