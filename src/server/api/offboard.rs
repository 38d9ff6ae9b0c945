//! Deleting a tenant or a stage that has left the platform file: first what would go, and then exactly that.

use axum::{Json, extract::Path, http::StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Body, operations::to_the_end};
use crate::{
    server::{Refusal, auth::Admin},
    sync::{OffboardError, Services},
};
use model::{
    digest::Digest,
    names::{TargetId, TenantName},
};
use planner::{Event, Operation, render::Key};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Belongings {
    /// In the order of deletion. A Namespace takes with it everything that is in it.
    pub objects: Vec<Key>,
    /// A digest of this list, which confirms the offboarding.
    pub confirm: Digest,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Offboarding {
    pub reason: String,
    /// The `confirm` of the list that was shown.
    pub confirm: Digest,
}

impl From<OffboardError> for Refusal {
    fn from(error: OffboardError) -> Self {
        match error {
            OffboardError::StillListed(_) | OffboardError::StillServed(_) => {
                Self::new(StatusCode::CONFLICT, error.to_string())
            }
            _ => Self::unavailable("Kubernetes", &error).hint("run it again to carry on"),
        }
    }
}

fn belongings(services: &Services, tenant: &str) -> Result<(TenantName, Belongings), Refusal> {
    let tenant: TenantName = tenant.parse().map_err(|_| Refusal::no_tenant())?;
    let objects: Vec<_> = services.offboarder.belongings(&tenant)?.iter().map(|live| live.key.clone()).collect();
    if objects.is_empty() {
        return Err(Refusal::not_found(format!("nothing of `{tenant}` is in the cluster")));
    }
    Ok((tenant, Belongings { confirm: Digest::of(&objects), objects }))
}

pub(super) async fn show(Admin(caller): Admin, Path(tenant): Path<String>) -> Result<Json<Belongings>, Refusal> {
    belongings(caller.services(), &tenant).map(|(_, belongings)| Json(belongings))
}

pub(super) async fn run(
    Admin(caller): Admin,
    Path(tenant): Path<String>,
    Body(offboarding): Body<Offboarding>,
) -> Result<Json<Belongings>, Refusal> {
    let manual = caller.manual(&offboarding.reason)?;
    let services = caller.services().clone();
    let (tenant, belongings) = belongings(&services, &tenant)?;
    if belongings.confirm != offboarding.confirm {
        let changed = Refusal::new(StatusCode::CONFLICT, "the tenant's objects have changed since they were listed");
        return Err(changed.hint("look at them again"));
    }
    to_the_end(async move {
        let event = |target_id, function| Event::steered(&tenant, target_id, function, Operation::Offboard, &manual);
        let events = if services.platform.get().tenants.contains_key(&tenant) {
            services.offboarder.departing(&tenant)?.into_iter().map(|(id, name)| event(id, Some(name))).collect()
        } else {
            services.store.offboard(&tenant, manual.at).await?;
            vec![event(TargetId::PRODUCTION, None)]
        };
        // The events go first, since an offboarding that is interrupted has still deleted something.
        services.history.emit(&tenant, events).await;
        services.offboarder.offboard(&tenant).await?;
        Ok(Json(belongings))
    })
    .await
}
