//! Creating, listing and revoking tokens, which only admins do.

use axum::{Json, extract::Path};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Body, Page, Paging, Query};
use crate::{
    server::{
        Refusal,
        auth::{Admin, new_secret},
    },
    store::{Hashed, Role, Token},
};
use model::{names::TenantName, text::one_line};

/// Lets secret scanners know a token when they see one.
const PREFIX: &str = "fgo_";
pub const ID_LENGTH: usize = 10;
const MAX_NAME: usize = 60;

/// Exactly one of `tenant` and `admin`, so that leaving something out never makes an admin.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub tenant: Option<TenantName>,
    #[serde(default)]
    pub admin: bool,
    /// For a tenant's token. The default is `operator`.
    pub role: Option<TenantRole>,
    /// Who or what will hold it. The default is the tenant's name, or `admin`.
    pub name: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum TenantRole {
    /// Sees and operates the tenant
    Operator,
    /// Also calls its functions with `invoke`
    Developer,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CreatedToken {
    /// Shown this once.
    pub secret: String,
    #[serde(flatten)]
    pub token: Token,
}

pub(super) async fn create(Admin(caller): Admin, Body(new): Body<NewToken>) -> Result<Json<CreatedToken>, Refusal> {
    let (role, default_name) = match (new.tenant, new.admin) {
        (None, true) if new.role.is_some() => return Err(Refusal::bad_request("`role` is for a tenant's token")),
        (None, true) => (Role::Admin, "admin".to_owned()),
        (Some(tenant), false) if caller.services().platform.get().tenants.contains_key(&tenant) => {
            let role = match new.role {
                None | Some(TenantRole::Operator) => Role::Operator,
                Some(TenantRole::Developer) => Role::Developer,
            };
            (role(tenant.clone()), tenant.to_string())
        }
        (Some(_), false) => return Err(Refusal::not_found("the platform file has no such tenant")),
        (None, false) | (Some(_), true) => return Err(Refusal::bad_request("give either `tenant` or `admin`")),
    };
    let name = new.name.unwrap_or(default_name);
    if name.is_empty() || name != one_line(&name, MAX_NAME) {
        return Err(Refusal::bad_request(format!("a token's name is one line of 1 to {MAX_NAME} characters")));
    }
    let id = format!("{:.ID_LENGTH$}", new_secret()?);
    let secret = format!("{PREFIX}{}", new_secret()?);
    let created_by = caller.principal.name.clone();
    let token = Token { id, name, role, created_by, created_at: Timestamp::now(), revoked: false };
    caller.services().store.add_token(&token, &Hashed::of(&secret)).await?;
    tracing::info!(id = token.id, name = token.name, by = caller.principal.name, "created a token");
    Ok(Json(CreatedToken { secret, token }))
}

pub(super) async fn list(Admin(caller): Admin, Query(paging): Query<Paging>) -> Result<Json<Page<Token>>, Refusal> {
    let limit = paging.limit()?;
    let tokens = caller.services().store.tokens(paging.after.as_deref().unwrap_or_default(), limit + 1).await?;
    Ok(Json(Page::of(tokens, limit, |token| token.id.clone())))
}

pub(super) async fn revoke(Admin(caller): Admin, Path(id): Path<String>) -> Result<Json<Token>, Refusal> {
    let token = caller.services().store.revoke_token(&id).await?;
    let token = token.ok_or_else(|| Refusal::not_found("no token has this id").hint("`token list` shows the ids"))?;
    tracing::info!(id, by = caller.principal.name, "revoked a token");
    Ok(Json(token))
}
