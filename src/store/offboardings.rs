//! Ending a tenant, so that nothing of it passes to whichever is given its name next.

use jiff::Timestamp;

use super::{Error, Store, time};
use model::names::TenantName;

impl Store {
    /// Revokes the tenant's tokens and deletes its working data. The history and the usage stay, for admins.
    pub async fn offboard(&self, tenant: &TenantName, at: Timestamp) -> Result<(), Error> {
        let mut transaction = self.pool()?.begin().await?;
        for statement in [
            "UPDATE tokens SET revoked = 1 WHERE tenant = $1",
            "DELETE FROM terms WHERE tenant = $1",
            "DELETE FROM notices WHERE tenant = $1",
            "DELETE FROM pull_heads WHERE tenant = $1",
            "DELETE FROM dev_saves WHERE tenant = $1",
            "DELETE FROM last_calls WHERE tenant = $1",
            "DELETE FROM vitals WHERE tenant = $1",
            "DELETE FROM errors WHERE tenant = $1",
        ] {
            sqlx::query(statement).bind(tenant.as_str()).execute(&mut *transaction).await?;
        }
        sqlx::query("INSERT INTO offboardings (tenant, at) VALUES ($1, $2) ON CONFLICT (tenant) DO UPDATE SET at = $2")
            .bind(tenant.as_str())
            .bind(at.as_microsecond())
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    /// What happened up to this time was an earlier tenant's of the same name. The epoch if there was none.
    pub async fn horizon(&self, tenant: &TenantName) -> Result<Timestamp, Error> {
        let query = sqlx::query_scalar("SELECT at FROM offboardings WHERE tenant = $1").bind(tenant.as_str());
        // The column has microseconds, and the event of the offboarding itself must not be later.
        Ok(query.fetch_optional(self.pool()?).await?.map_or(Timestamp::UNIX_EPOCH, |at: i64| time(at + 1)))
    }
}
