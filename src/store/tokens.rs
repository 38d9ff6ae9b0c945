//! Tokens, and the dashboard's sessions. Only hashes of their secrets are kept.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Error, Store};
use model::{digest::sha256_hex, names::TenantName, text};

/// A secret's SHA-256. The secrets are long and random, so a slow hash would add nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Hashed(String);

impl Hashed {
    pub fn of(secret: &str) -> Self {
        Self(sha256_hex(secret.as_bytes()))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub id: String,
    /// Who or what holds it. Manual steps are recorded under this name.
    pub name: String,
    /// Absent for an admin's token.
    pub tenant: Option<TenantName>,
    pub created_by: String,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    pub revoked: bool,
}

fn read((body, revoked): (String, i64)) -> Result<Token, Error> {
    Ok(Token { revoked: revoked != 0, ..serde_json::from_str(&body)? })
}

impl Store {
    pub async fn add_token(&self, token: &Token, hash: &Hashed) -> Result<(), Error> {
        sqlx::query("INSERT INTO tokens (id, hash, revoked, tenant, body) VALUES ($1, $2, 0, $3, $4)")
            .bind(&token.id)
            .bind(&hash.0)
            .bind(token.tenant.as_ref().map_or("", TenantName::as_str))
            .bind(text::json(token))
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// `None` if there is no such token, or it was revoked.
    pub async fn valid_token(&self, hash: &Hashed) -> Result<Option<Token>, Error> {
        let query = sqlx::query_as("SELECT body, revoked FROM tokens WHERE hash = $1 AND revoked = 0");
        query.bind(&hash.0).fetch_optional(&self.pool).await?.map(read).transpose()
    }

    /// A page, in order of id.
    pub async fn tokens(&self, after: &str, limit: u32) -> Result<Vec<Token>, Error> {
        let query = sqlx::query_as("SELECT body, revoked FROM tokens WHERE id > $1 ORDER BY id LIMIT $2");
        query.bind(after).bind(i64::from(limit)).fetch_all(&self.pool).await?.into_iter().map(read).collect()
    }

    pub async fn revoke_token(&self, id: &str) -> Result<Option<Token>, Error> {
        let query = sqlx::query_as("UPDATE tokens SET revoked = 1 WHERE id = $1 RETURNING body, revoked");
        query.bind(id).fetch_all(&self.pool).await?.pop().map(read).transpose()
    }

    /// Clears out the sessions that have expired, too.
    pub async fn add_session(&self, session: &Hashed, token: &Hashed, expires_at: Timestamp) -> Result<(), Error> {
        let now = Timestamp::now().as_microsecond();
        sqlx::query("DELETE FROM sessions WHERE expires_at <= $1").bind(now).execute(&self.pool).await?;
        sqlx::query("INSERT INTO sessions (hash, token_hash, expires_at) VALUES ($1, $2, $3)")
            .bind(&session.0)
            .bind(&token.0)
            .bind(expires_at.as_microsecond())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// The token that a session was opened with.
    pub async fn session(&self, session: &Hashed) -> Result<Option<Hashed>, Error> {
        let query = sqlx::query_scalar("SELECT token_hash FROM sessions WHERE hash = $1 AND expires_at > $2");
        Ok(query.bind(&session.0).bind(Timestamp::now().as_microsecond()).fetch_optional(&self.pool).await?.map(Hashed))
    }

    pub async fn end_session(&self, session: &Hashed) -> Result<(), Error> {
        sqlx::query("DELETE FROM sessions WHERE hash = $1").bind(&session.0).execute(&self.pool).await?;
        Ok(())
    }
}
