//! Authenticates requests and checks their rights. A handler reaches the [`App`] only through these extractors.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::{StatusCode, header::AUTHORIZATION, request::Parts},
};
use jiff::Timestamp;

use super::{App, Refusal};
use crate::{
    store::{EventFilter, Hashed, Role, Stored},
    sync::{Report, Services},
};
use model::{
    names::{FunctionName, PreviewId, StageName, TargetId, TenantName},
    platform::Tenant,
    text::{one_line, suggest},
    values::Day,
};
use planner::{Manual, Status};

const MAX_REASON: usize = 300;

/// The holder of a valid token.
#[derive(Clone)]
pub struct Principal {
    /// The name that is recorded with the holder's operations.
    pub name: String,
    pub role: Role,
    /// History up to this time belongs to an earlier tenant of the same name, and is hidden.
    pub horizon: Timestamp,
}

/// An authenticated request.
#[derive(Clone)]
pub struct Caller {
    pub app: Arc<App>,
    pub principal: Principal,
}

/// A caller with the admin role.
pub struct Admin(pub Caller);

/// A caller who may see the `{tenant}` in the path. That tenant need not be in the platform file.
pub struct Access {
    pub caller: Caller,
    pub tenant: TenantName,
}

/// Returns 256 random bits in hexadecimal.
pub fn new_secret() -> Result<String, Refusal> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| Refusal::unavailable("the system's randomness", &error))?;
    Ok(hex::encode(bytes))
}

impl Principal {
    /// Only hashes are compared, so the time that it takes says nothing about any secret.
    async fn holding(app: &App, token: &Hashed) -> Result<Option<Self>, Refusal> {
        if app.admin_token.as_ref() == Some(token) {
            return Ok(Some(Self { name: "admin".to_owned(), role: Role::Admin, horizon: Timestamp::UNIX_EPOCH }));
        }
        app.rates.admit_lookup(token, &app.services.store).await?;
        let Some(token) = app.services.store.valid_token(token).await? else { return Ok(None) };
        app.rates.refund_lookup();
        let horizon = match &token.role {
            Role::Admin => Timestamp::UNIX_EPOCH,
            Role::Operator(tenant) | Role::Developer(tenant) => {
                app.rates.admit(tenant, tokio::time::Instant::now())?;
                app.services.store.horizon(tenant).await?
            }
        };
        Ok(Some(Self { name: format!("{} (token {})", token.name, token.id), role: token.role, horizon }))
    }
}

impl Caller {
    /// The caller who holds `token`, or `None` if it is unknown or revoked.
    pub async fn holding(app: &Arc<App>, token: &Hashed) -> Result<Option<Self>, Refusal> {
        Ok(Principal::holding(app, token).await?.map(|principal| Self { app: app.clone(), principal }))
    }

    pub(crate) fn services(&self) -> &Arc<Services> {
        &self.app.services
    }

    pub fn is_admin(&self) -> bool {
        self.principal.role == Role::Admin
    }

    /// The first day from `day` on whose usage the caller may see.
    pub fn usage_from(&self, day: Day) -> Day {
        day.max(Day::after(self.principal.horizon))
    }

    /// Who, why and when, for an operation that this caller asks for now.
    pub fn manual(&self, reason: &str) -> Result<Manual, Refusal> {
        match one_line(reason, MAX_REASON + 1) {
            reason if reason.is_empty() => Err(Refusal::bad_request("give a reason; it is kept with the step")),
            reason if reason.chars().count() > MAX_REASON => {
                Err(Refusal::bad_request(format!("the reason is longer than {MAX_REASON} characters")))
            }
            reason => Ok(Manual { by: self.principal.name.clone(), reason, at: Timestamp::now() }),
        }
    }
}

impl Access {
    pub async fn of(caller: Caller, parts: &mut Parts) -> Result<Self, Refusal> {
        let params = RawPathParams::from_request_parts(parts, &()).await;
        let named = params.iter().flatten().find(|(key, _)| *key == "tenant").and_then(|(_, name)| name.parse().ok());
        let tenant = named.filter(|named| caller.principal.role.covers(named));
        Ok(Self { tenant: tenant.ok_or_else(Refusal::no_tenant)?, caller })
    }

    pub(crate) fn services(&self) -> &Arc<Services> {
        self.caller.services()
    }

    /// For whatever runs the tenant's code at the caller's word.
    pub fn require_developer(&self) -> Result<(), Refusal> {
        if matches!(self.caller.principal.role, Role::Developer(_)) {
            return Ok(());
        }
        let hint = format!("an admin can make one with `fission-gitops token create {} --role developer`", self.tenant);
        Err(Refusal::new(StatusCode::FORBIDDEN, "this needs a developer's token").hint(hint))
    }

    /// The tenant's entry in the platform file.
    pub fn listed(&self) -> Result<Arc<Tenant>, Refusal> {
        self.services().platform.get().tenants.get(&self.tenant).cloned().ok_or_else(Refusal::no_tenant)
    }

    /// A page of the history that the caller may see, newest first.
    pub async fn events(
        &self,
        filter: EventFilter<'_>,
        before: Option<i64>,
        limit: u32,
    ) -> Result<Vec<Stored>, Refusal> {
        let mut events = self.services().store.events(&self.tenant, filter, before, limit).await?;
        events.retain(|stored| stored.event.at > self.caller.principal.horizon);
        Ok(events)
    }

    /// The target that a request names. With neither, it is the one that stands for the tenant in this cluster.
    pub fn target(&self, stage: Option<StageName>, preview: Option<PreviewId>) -> Result<TargetId, Refusal> {
        let tenant = self.listed().ok();
        match (stage, preview) {
            (Some(_), Some(_)) => Err(Refusal::bad_request("name a stage or a preview, not both")),
            (Some(stage), None)
                if let Some(tenant) = &tenant
                    && !tenant.targets().any(|id| id == stage.into()) =>
            {
                let stages: Vec<_> = tenant.targets().filter_map(TargetId::stage).collect();
                let refusal = Refusal::not_found(format!("`{}` has no stage `{stage}` in this cluster", tenant.name));
                Err(refusal.hint(suggest(stage.as_str(), stages.iter().map(StageName::as_str))))
            }
            (Some(stage), None) => Ok(stage.into()),
            (None, Some(preview)) => Ok(preview.into()),
            (None, None) => Ok(tenant.map_or(TargetId::PRODUCTION, |tenant| tenant.main_target())),
        }
    }

    pub(crate) fn report(&self, target_id: TargetId) -> Result<Arc<Report>, Refusal> {
        self.listed()?;
        self.services().reports.get(&self.tenant, target_id).ok_or_else(|| match target_id.preview_id() {
            None => Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the tenant is still being read"),
            Some(preview) => Refusal::not_found(format!("{} has no preview", preview.title())),
        })
    }
}

/// The status of `function` in `report`, or a refusal that suggests a similar name.
pub(crate) fn status_in<'a>(report: &'a Report, function: &FunctionName) -> Result<&'a Status, Refusal> {
    report.status(function).ok_or_else(|| {
        let hint = suggest(function.as_str(), report.states.iter().map(|(name, _)| name.as_str()));
        Refusal::not_found(format!("`{}` has no function `{function}`", report.target.tenant))
            .hint(one_line(&hint, 300))
    })
}

/// Only the `Authorization` header counts. Browsers send cookies unasked, so accepting one would allow forged requests.
impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refusal> {
        let refuse = || {
            Refusal::new(StatusCode::UNAUTHORIZED, "the token is missing, wrong or revoked")
                .hint("an admin can make one with `fission-gitops token create`")
        };
        let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(refuse)?;
        Self::holding(app, &Hashed::of(token.trim())).await?.ok_or_else(refuse)
    }
}

impl FromRequestParts<Arc<App>> for Admin {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refusal> {
        let caller = Some(Caller::from_request_parts(parts, app).await?).filter(Caller::is_admin);
        caller.map(Self).ok_or_else(|| Refusal::new(StatusCode::FORBIDDEN, "this needs an admin's token"))
    }
}

impl FromRequestParts<Arc<App>> for Access {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refusal> {
        Self::of(Caller::from_request_parts(parts, app).await?, parts).await
    }
}
