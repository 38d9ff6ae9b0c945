//! What the ledger needs of the database: the history in order, who pushed what, and each tenant's last recorded plan.

use std::{collections::BTreeMap, ops::RangeInclusive};

use super::{Error, Store, parsed};
use model::{
    digest::Digest,
    names::{CommitId, TenantName},
};
use planner::Event;

/// A row of the history. Its event is `None` if it cannot be read.
pub struct Row {
    pub seq: i64,
    pub id: Digest,
    pub event: Option<Event>,
}

impl Store {
    /// The events of all tenants that follow the one at `seq`, oldest first.
    pub(crate) async fn events_after(&self, seq: i64, limit: u32) -> Result<Vec<Row>, Error> {
        let query = sqlx::query_as("SELECT seq, id, body FROM events WHERE seq > $1 ORDER BY seq LIMIT $2");
        let rows: Vec<(i64, String, String)> = query.bind(seq).bind(i64::from(limit)).fetch_all(self.pool()?).await?;
        let row = |(seq, id, body): (i64, String, String)| {
            Ok(Row { seq, id: parsed(id)?, event: self.parse_event(seq, &body).map(|stored| stored.event) })
        };
        rows.into_iter().map(row).collect()
    }

    pub async fn seq_of(&self, event: Digest) -> Result<Option<i64>, Error> {
        let query = sqlx::query_scalar("SELECT seq FROM events WHERE id = $1").bind(event.to_string());
        Ok(query.fetch_optional(self.pool()?).await?)
    }

    /// Stores the account that, according to the forge, moved the tenant's branch to `commit`.
    pub async fn set_pusher(&self, tenant: &TenantName, commit: &CommitId, pusher: &str) -> Result<(), Error> {
        sqlx::query(
            "INSERT INTO pushes (tenant, commit_id, pusher) VALUES ($1, $2, $3)
             ON CONFLICT (tenant, commit_id) DO UPDATE SET pusher = $3",
        )
        .bind(tenant.as_str())
        .bind(commit.as_str())
        .bind(pusher)
        .execute(self.pool()?)
        .await?;
        Ok(())
    }

    /// The pusher of each event in `seqs` that has one, by `seq`.
    pub async fn pushers(&self, seqs: RangeInclusive<i64>) -> Result<BTreeMap<i64, String>, Error> {
        let query = sqlx::query_as(
            "SELECT seq, pusher FROM events JOIN pushes USING (tenant, commit_id)
             WHERE seq BETWEEN $1 AND $2 AND slot = 'main'",
        );
        Ok(query.bind(seqs.start()).bind(seqs.end()).fetch_all(self.pool()?).await?.into_iter().collect())
    }

    pub async fn terms(&self) -> Result<BTreeMap<TenantName, Digest>, Error> {
        let rows: Vec<(String, String)> =
            sqlx::query_as("SELECT tenant, digest FROM terms").fetch_all(self.pool()?).await?;
        rows.into_iter().map(|(tenant, digest)| Ok((parsed(tenant)?, parsed(digest)?))).collect()
    }

    pub async fn set_terms(&self, terms: &BTreeMap<TenantName, Digest>) -> Result<(), Error> {
        let mut transaction = self.pool()?.begin().await?;
        for (tenant, digest) in terms {
            sqlx::query(
                "INSERT INTO terms (tenant, digest) VALUES ($1, $2) ON CONFLICT (tenant) DO UPDATE SET digest = $2",
            )
            .bind(tenant.as_str())
            .bind(digest.to_string())
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }
}
