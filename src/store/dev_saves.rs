//! The saves of each run of `dev`. A run exists for as long as it has any.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Error, Store, parsed, time};
use model::names::{CommitId, TenantName};

#[derive(Debug, Clone)]
pub struct DevSave {
    pub seq: i64,
    pub commit: CommitId,
    pub at: Timestamp,
    /// The size of its pack as it is stored.
    pub bytes: i64,
}

impl Store {
    /// The saves of each of the tenant's runs, oldest first.
    pub async fn dev_runs(&self, tenant: &TenantName) -> Result<BTreeMap<u32, Vec<DevSave>>, Error> {
        let query =
            sqlx::query_as("SELECT run, seq, commit_id, saved_at, bytes FROM dev_saves WHERE tenant = $1 ORDER BY seq");
        let rows: Vec<(i64, i64, String, i64, i64)> = query.bind(tenant.as_str()).fetch_all(self.pool()?).await?;
        let mut runs = BTreeMap::<_, Vec<_>>::new();
        for (run, seq, commit, at, bytes) in rows {
            runs.entry(run as u32).or_default().push(DevSave { seq, commit: parsed(commit)?, at: time(at), bytes });
        }
        Ok(runs)
    }

    /// In base64. `None` if the save has been replaced since it was listed.
    pub async fn dev_pack(&self, tenant: &TenantName, run: u32, save: &DevSave) -> Result<Option<String>, Error> {
        let query = sqlx::query_scalar(
            "SELECT pack FROM dev_saves WHERE tenant = $1 AND run = $2 AND seq = $3 AND commit_id = $4",
        );
        let query = query.bind(tenant.as_str()).bind(i64::from(run)).bind(save.seq).bind(save.commit.as_str());
        Ok(query.fetch_optional(self.pool()?).await?)
    }

    /// Stores a save in place of those of its run from its `seq` on.
    pub async fn add_dev_save(&self, tenant: &TenantName, run: u32, save: &DevSave, pack: String) -> Result<(), Error> {
        let mut transaction = self.pool()?.begin().await?;
        let replaced = sqlx::query("DELETE FROM dev_saves WHERE tenant = $1 AND run = $2 AND seq >= $3");
        replaced.bind(tenant.as_str()).bind(i64::from(run)).bind(save.seq).execute(&mut *transaction).await?;
        sqlx::query("INSERT INTO dev_saves (tenant, run, seq, commit_id, saved_at, bytes, pack) VALUES ($1, $2, $3, $4, $5, $6, $7)")
            .bind(tenant.as_str())
            .bind(i64::from(run))
            .bind(save.seq)
            .bind(save.commit.as_str())
            .bind(save.at.as_microsecond())
            .bind(save.bytes)
            .bind(pack)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    /// Returns whether there was such a run.
    pub async fn end_dev_run(&self, tenant: &TenantName, run: u32) -> Result<bool, Error> {
        let query = sqlx::query("DELETE FROM dev_saves WHERE tenant = $1 AND run = $2");
        Ok(query.bind(tenant.as_str()).bind(i64::from(run)).execute(self.pool()?).await?.rows_affected() > 0)
    }
}
