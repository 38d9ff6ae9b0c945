//! Runs a developer's working tree as a preview of its own.

use axum::{Json, http::StatusCode};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Body, extract::LargeBody};
use crate::{
    server::{Refusal, auth::Access},
    store::DevSave,
};
use model::{
    digest::Digest,
    limits,
    names::{CommitId, PreviewId},
    platform::Tenant,
    text::count,
};
use planner::{Event, Happening};

/// Past either of these, the next save must be a whole one, which replaces the others.
const MAX_SAVES: usize = 200;
const MAX_STORED_BYTES: i64 = 4 * limits::DEV_PACK_BYTES as i64;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Save {
    /// Any text that tells this run from the token's others.
    pub name: String,
    /// A commit with the files to run.
    pub commit: CommitId,
    /// The commit of the save before, if `pack` leaves out what that and earlier ones had.
    pub after: Option<CommitId>,
    /// A git pack, in base64.
    pub pack: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct End {
    /// As it was given with the saves.
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// What other calls take as their `preview`.
    pub preview: PreviewId,
}

/// The same for each run with this token and name, so that its URLs last. No other token can name it.
fn number(access: &Access, name: &str) -> u32 {
    Digest::of(&(&access.caller.principal.name, name)).number() % 1_000_000
}

pub(super) async fn save(access: Access, body: LargeBody<Save>) -> Result<Json<Run>, Refusal> {
    access.require_developer()?;
    let (tenant, store) = (access.listed()?, &access.services().store);
    let (Save { name, commit, after, pack }, _charged) = body.read().await?;
    let (run, runs) = (number(&access, &name), store.dev_runs(&access.tenant).await?);
    let earlier = runs.get(&run).map_or(&[][..], Vec::as_slice);
    if earlier.is_empty() {
        admit(&tenant, runs.len())?;
    }
    let has_room = earlier.len() < MAX_SAVES && earlier.iter().map(|it| it.bytes).sum::<i64>() < MAX_STORED_BYTES;
    let seq = match (after, earlier.last()) {
        (None, _) => 0,
        (Some(after), Some(last)) if after == last.commit && has_room => last.seq + 1,
        _ => return Err(Refusal::new(StatusCode::CONFLICT, "send all of the files, with no `after`")),
    };
    let save = DevSave { seq, commit, at: Timestamp::now(), bytes: pack.len() as i64 };
    store.add_dev_save(&access.tenant, run, &save, pack).await?;
    let by = access.caller.principal.name.clone();
    notify(&access, &tenant, run, earlier.is_empty().then_some(Happening::DevBegan { by })).await
}

fn admit(tenant: &Tenant, running: usize) -> Result<(), Refusal> {
    let refuse = |why: String| Err(Refusal::new(StatusCode::FORBIDDEN, why));
    match usize::from(tenant.plan.previews.max) {
        _ if !tenant.signing_keys.is_empty() => refuse("this tenant runs only commits that are signed".to_owned()),
        0 => refuse("the tenant's plan allows no previews".to_owned()),
        max if running >= max => refuse(format!("the plan allows {} of `dev` at a time", count(max, "run"))),
        _ => Ok(()),
    }
}

pub(super) async fn end(access: Access, Body(End { name }): Body<End>) -> Result<Json<Run>, Refusal> {
    access.require_developer()?;
    let (tenant, run) = (access.listed()?, number(&access, &name));
    let has_ended = access.services().store.end_dev_run(&access.tenant, run).await?;
    let by = Some(access.caller.principal.name.clone());
    notify(&access, &tenant, run, has_ended.then_some(Happening::DevEnded { by })).await
}

/// Has the run read again, and records `what` has happened to it, if that is more than a save.
async fn notify(access: &Access, tenant: &Tenant, run: u32, what: Option<Happening>) -> Result<Json<Run>, Refusal> {
    let (services, preview) = (access.services(), PreviewId::Dev(run));
    if let Some(state) = services.tenants.get(&access.tenant) {
        state.read_dev_runs();
        // The other replicas look for saves by themselves only while they know of a run.
        if what.is_some() || !services.leadership.leads() {
            state.forward_webhook();
        }
    }
    if let Some(what) = what {
        let event = Event::new(&tenant.target(preview.into()), None, what, &"dev", Timestamp::now());
        services.history.emit(&access.tenant, vec![event]).await;
    }
    Ok(Json(Run { preview }))
}
