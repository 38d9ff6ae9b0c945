//! The alerts that wait for each channel. They are rows of the table of notices, under the channel's name with a `#`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Error, Store, parsed};
use model::{
    digest::Digest,
    names::{ChannelName, FunctionName, TenantName},
    text,
};

/// Something that people are told of. Stored as JSON, so every later release must read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// The same whenever this alert is derived again, so that it is sent once.
    pub id: Digest,
    pub kind: AlertKind,
    pub at: Timestamp,
    pub tenant: Option<TenantName>,
    pub function: Option<FunctionName>,
    /// One line, in part a tenant's own text.
    pub text: String,
    /// The dashboard's page for it.
    pub link: Option<Url>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AlertKind {
    PlatformFile,
    Rollback,
    Degraded,
    CommitFailed,
    Hold,
    Expiry,
    Recovered,
}

fn owner(channel: &ChannelName) -> String {
    format!("#{channel}")
}

impl Store {
    /// Queues `alert`, unless the channel has had it.
    pub async fn queue_alert(&self, channel: &ChannelName, alert: &Alert) -> Result<(), Error> {
        sqlx::query(
            "INSERT INTO notices (tenant, subject, slot, body, stage, queued_at, due_at, attempts)
             VALUES ($1, $2, '', $3, 'closed', $4, $4, 0) ON CONFLICT (tenant, subject) DO NOTHING",
        )
        .bind(owner(channel))
        .bind(alert.id.to_string())
        .bind(text::json(alert))
        .bind(Timestamp::now().as_microsecond())
        .execute(self.pool()?)
        .await?;
        Ok(())
    }

    /// The `seq` of the last event whose alerts have been queued.
    pub async fn alerted(&self) -> Result<i64, Error> {
        Ok(sqlx::query_scalar("SELECT seq FROM alerted").fetch_one(self.pool()?).await?)
    }

    pub async fn set_alerted(&self, seq: i64) -> Result<(), Error> {
        sqlx::query("UPDATE alerted SET seq = $1").bind(seq).execute(self.pool()?).await?;
        Ok(())
    }

    pub async fn channels_with_alerts(&self) -> Result<Vec<ChannelName>, Error> {
        let query = sqlx::query_scalar(
            "SELECT DISTINCT SUBSTR(tenant, 2) FROM notices WHERE tenant LIKE '#%' AND due_at IS NOT NULL",
        );
        query.fetch_all(self.pool()?).await?.into_iter().map(parsed).collect()
    }

    /// The oldest of the alerts that the channel has not had.
    pub async fn waiting_alerts(&self, channel: &ChannelName, limit: u32) -> Result<Vec<Alert>, Error> {
        let query = sqlx::query_scalar(
            "SELECT body FROM notices WHERE tenant = $1 AND due_at IS NOT NULL ORDER BY due_at, subject LIMIT $2",
        );
        let bodies: Vec<String> = query.bind(owner(channel)).bind(i64::from(limit)).fetch_all(self.pool()?).await?;
        bodies.iter().map(|body| Ok(serde_json::from_str(body)?)).collect()
    }

    pub async fn mark_alerts_sent(&self, channel: &ChannelName, alerts: &[Alert]) -> Result<(), Error> {
        let mut transaction = self.pool()?.begin().await?;
        for alert in alerts {
            let query = sqlx::query("UPDATE notices SET due_at = NULL WHERE tenant = $1 AND subject = $2");
            query.bind(owner(channel)).bind(alert.id.to_string()).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}
