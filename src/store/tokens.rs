//! Tokens, and the dashboard's sessions. Only hashes of their secrets are kept.

use std::collections::HashSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Error, Store};
use model::{digest::sha256_hex, names::TenantName, release::is_default, text};

/// A secret's SHA-256. The secrets are long and random, so a slow hash would add nothing.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Hashed(String);

impl Hashed {
    pub fn of(secret: &str) -> Self {
        Self(sha256_hex(secret.as_bytes()))
    }
}

/// What the holder of a token may do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "WrittenRole", into = "WrittenRole")]
pub enum Role {
    /// Sees and operates every tenant, and manages tokens.
    Admin,
    /// Sees and operates one tenant.
    Operator(TenantName),
    /// An operator who may also call the tenant's functions with `invoke`.
    Developer(TenantName),
}

/// A role as the API and the database have it.
#[derive(Serialize, Deserialize, JsonSchema)]
struct WrittenRole {
    /// Null for an admin's token.
    // Serde refuses a missing field that has its own reader, so a token that names no role is never an admin's.
    #[serde(deserialize_with = "Option::deserialize")]
    tenant: Option<TenantName>,
    /// It may also call the tenant's functions.
    #[serde(default, skip_serializing_if = "is_default")]
    developer: bool,
}

impl From<WrittenRole> for Role {
    fn from(WrittenRole { tenant, developer }: WrittenRole) -> Self {
        tenant.map_or(Self::Admin, if developer { Self::Developer } else { Self::Operator })
    }
}

impl From<Role> for WrittenRole {
    fn from(role: Role) -> Self {
        Self { tenant: role.tenant().cloned(), developer: matches!(role, Role::Developer(_)) }
    }
}

impl Role {
    /// Whether the role may see and operate `tenant`.
    pub(crate) fn covers(&self, tenant: &TenantName) -> bool {
        match self {
            Self::Admin => true,
            Self::Operator(own) | Self::Developer(own) => own == tenant,
        }
    }

    /// The one tenant that the role is limited to, for showing and storing. Rights come from [`Self::covers`].
    pub(crate) fn tenant(&self) -> Option<&TenantName> {
        match self {
            Self::Admin => None,
            Self::Operator(own) | Self::Developer(own) => Some(own),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub id: String,
    /// Who or what holds it. Manual steps are recorded under this name.
    pub name: String,
    #[serde(flatten)]
    pub role: Role,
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
        // The column lets offboarding revoke a tenant's tokens. Rights are read from the body alone.
        let tenant = token.role.tenant().map_or("", TenantName::as_str);
        sqlx::query("INSERT INTO tokens (id, hash, revoked, tenant, body) VALUES ($1, $2, 0, $3, $4)")
            .bind(&token.id)
            .bind(&hash.0)
            .bind(tenant)
            .bind(text::json(token))
            .execute(self.pool()?)
            .await?;
        Ok(())
    }

    /// `None` if there is no such token, or it was revoked.
    pub async fn valid_token(&self, hash: &Hashed) -> Result<Option<Token>, Error> {
        let query = sqlx::query_as("SELECT body, revoked FROM tokens WHERE hash = $1 AND revoked = 0");
        query.bind(&hash.0).fetch_optional(self.pool()?).await?.map(read).transpose()
    }

    pub async fn valid_hashes(&self) -> Result<HashSet<Hashed>, Error> {
        let hashes = sqlx::query_scalar("SELECT hash FROM tokens WHERE revoked = 0").fetch_all(self.pool()?).await?;
        Ok(hashes.into_iter().map(Hashed).collect())
    }

    /// Up to `limit` tokens whose ids come after `after`, in order of id.
    pub async fn tokens(&self, after: &str, limit: u32) -> Result<Vec<Token>, Error> {
        let query = sqlx::query_as("SELECT body, revoked FROM tokens WHERE id > $1 ORDER BY id LIMIT $2");
        query.bind(after).bind(i64::from(limit)).fetch_all(self.pool()?).await?.into_iter().map(read).collect()
    }

    pub async fn revoke_token(&self, id: &str) -> Result<Option<Token>, Error> {
        let query = sqlx::query_as("UPDATE tokens SET revoked = 1 WHERE id = $1 RETURNING body, revoked");
        query.bind(id).fetch_all(self.pool()?).await?.pop().map(read).transpose()
    }

    /// Stores a new session, and deletes those that have expired.
    pub async fn add_session(&self, session: &Hashed, token: &Hashed, expires_at: Timestamp) -> Result<(), Error> {
        let now = Timestamp::now().as_microsecond();
        sqlx::query("DELETE FROM sessions WHERE expires_at <= $1").bind(now).execute(self.pool()?).await?;
        sqlx::query("INSERT INTO sessions (hash, token_hash, expires_at) VALUES ($1, $2, $3)")
            .bind(&session.0)
            .bind(&token.0)
            .bind(expires_at.as_microsecond())
            .execute(self.pool()?)
            .await?;
        Ok(())
    }

    /// The token that a session was opened with.
    pub async fn session(&self, session: &Hashed) -> Result<Option<Hashed>, Error> {
        let query = sqlx::query_scalar("SELECT token_hash FROM sessions WHERE hash = $1 AND expires_at > $2");
        Ok(query
            .bind(&session.0)
            .bind(Timestamp::now().as_microsecond())
            .fetch_optional(self.pool()?)
            .await?
            .map(Hashed))
    }

    pub async fn end_session(&self, session: &Hashed) -> Result<(), Error> {
        sqlx::query("DELETE FROM sessions WHERE hash = $1").bind(&session.0).execute(self.pool()?).await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(tenant: &str) -> String {
        format!(
            r#"{{"id":"1","name":"n",{tenant}"createdBy":"admin","createdAt":"2027-01-01T00:00:00Z","revoked":false}}"#
        )
    }

    #[test]
    fn a_stored_token_keeps_its_role_and_its_form() {
        let operator = Role::Operator("acme".parse().unwrap());
        for (stored, role) in [(body(r#""tenant":null,"#), Role::Admin), (body(r#""tenant":"acme","#), operator)] {
            let token = read((stored.clone(), 0)).unwrap();
            assert_eq!(token.role, role);
            assert_eq!(text::json(&token), stored);
        }
    }

    #[test]
    fn a_token_that_names_no_role_is_refused() {
        assert!(read((body(""), 0)).is_err());
        assert!(read((body(r#""tenant":"","#), 0)).is_err());
    }
}
