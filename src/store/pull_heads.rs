//! When each open pull request was last pushed to, as far as we saw.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::{Error, Store};
use crate::forge::PullRequest;
use model::names::TenantName;

impl Store {
    /// When each of `open` was first seen with its present head. Every other pull request is forgotten.
    pub async fn note_heads(
        &self,
        tenant: &TenantName,
        open: &[PullRequest],
        now: Timestamp,
    ) -> Result<BTreeMap<u32, Timestamp>, Error> {
        let query = sqlx::query_as("SELECT number, head, seen_at FROM pull_heads WHERE tenant = $1");
        let rows: Vec<(i64, String, i64)> = query.bind(tenant.as_str()).fetch_all(self.pool()?).await?;
        let mut known: HashMap<_, _> = rows.into_iter().map(|(number, head, at)| (number, (head, at))).collect();
        let mut seen = BTreeMap::new();
        for pull in open {
            let number = i64::from(pull.number);
            if let Some((_, at)) = known.remove(&number).filter(|(head, _)| head == pull.head.as_str()) {
                seen.insert(pull.number, Timestamp::from_microsecond(at).unwrap_or(now));
                continue;
            }
            sqlx::query(
                "INSERT INTO pull_heads (tenant, number, head, seen_at) VALUES ($1, $2, $3, $4)
                 ON CONFLICT (tenant, number) DO UPDATE SET head = $3, seen_at = $4",
            )
            .bind(tenant.as_str())
            .bind(number)
            .bind(pull.head.as_str())
            .bind(now.as_microsecond())
            .execute(self.pool()?)
            .await?;
            seen.insert(pull.number, now);
        }
        for closed in known.into_keys() {
            let query = sqlx::query("DELETE FROM pull_heads WHERE tenant = $1 AND number = $2");
            query.bind(tenant.as_str()).bind(closed).execute(self.pool()?).await?;
        }
        Ok(seen)
    }
}
