//! Reads what each run of `dev` has last saved, for the reconciler. Saves come through the database, so any replica
//! may have received them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;

use super::{
    commit_reader::{CommitReader, Contexts},
    history::History,
    leadership::Leadership,
    pacing::LONG_SLEEP,
    queue::Queue,
    source::SourceError,
    tenant::TenantState,
};
use crate::store::{self, DevSave, Store};
use model::{
    limits,
    names::{CommitId, PreviewId, TargetId},
    platform::Tenant,
    text::causes,
};
use planner::{Event, Happening, Snapshot};

/// While a tenant has a run, a replica that is not told of a save finds it after this long.
const POLL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);

pub(super) struct DevWatcher {
    pub store: Store,
    pub leadership: Leadership,
    pub history: Arc<History>,
    pub queue: Arc<Queue>,
    pub contexts: Contexts,
}

#[derive(Default)]
struct RunReader {
    commits: CommitReader,
    /// A save whose pack is broken is not read again at each poll.
    refused: Option<CommitId>,
}

impl DevWatcher {
    /// Follows one tenant's runs.
    pub async fn run(&self, state: &Arc<TenantState>) {
        let mut readers = HashMap::new();
        loop {
            let Some(tenant) = self.contexts.platform.get().tenants.get(&state.name).cloned() else { return };
            let pause = match Box::pin(self.update(&tenant, state, &mut readers)).await {
                Ok(()) if readers.is_empty() => LONG_SLEEP,
                Ok(()) => POLL,
                // The database's own watcher reports that it is away.
                Err(_) => RETRY,
            };
            drop(tokio::time::timeout(pause, state.requests.read_dev_runs.notified()).await);
        }
    }

    async fn update(
        &self,
        tenant: &Tenant,
        state: &Arc<TenantState>,
        readers: &mut HashMap<u32, RunReader>,
    ) -> Result<(), store::Error> {
        let mut runs = self.store.dev_runs(&tenant.name).await?;
        let now = Timestamp::now();
        let is_idle = |saves: &[DevSave]| saves.iter().all(|save| limits::DEV_IDLE.after(save.at) <= now);
        let ended: Vec<_> = runs.extract_if(.., |_, saves| is_idle(saves) || tenant.plan.previews.max == 0).collect();
        for (run, _) in ended.into_iter().filter(|_| self.leadership.leads()) {
            if self.store.end_dev_run(&tenant.name, run).await? {
                let what = Happening::DevEnded { by: None };
                let event = Event::new(&tenant.target(PreviewId::Dev(run).into()), None, what, &"idle", now);
                self.history.emit(&tenant.name, vec![event]).await;
            }
        }
        readers.retain(|run, _| runs.contains_key(run));
        let is_over = |target_id: &TargetId| target_id.dev_run().is_some_and(|run| !runs.contains_key(&run));
        let has_ended = state.previews(&self.contexts.writer.cache).iter().any(is_over);
        {
            let mut sources = state.sources.lock();
            sources.by_target.retain(|target_id, _| !is_over(target_id));
            // An empty entry keeps a run from counting as ended while its save is being read.
            for run in runs.keys() {
                sources.by_target.entry(PreviewId::Dev(*run).into()).or_default();
            }
            sources.knows_dev_runs = true;
        }
        if has_ended {
            self.queue.add(&state.name);
        }
        for (run, saves) in runs {
            let read = self.read(tenant, state, run, saves, readers.entry(run).or_default()).await;
            if state.sources.lock().update(PreviewId::Dev(run).into(), read) {
                self.queue.add(&state.name);
            }
        }
        Ok(())
    }

    async fn read(
        &self,
        tenant: &Tenant,
        state: &Arc<TenantState>,
        run: u32,
        saves: Vec<DevSave>,
        reader: &mut RunReader,
    ) -> Result<Arc<Snapshot>, SourceError> {
        let secrets_from = state.sources.lock().tracked_commit(tenant.main_target())?;
        let latest = saves.last().map(|save| save.commit.clone());
        let latest = latest.ok_or_else(|| SourceError::Unreachable("nothing has been saved".to_owned()))?;
        if reader.refused.as_ref() == Some(&latest) || !self.fill_mirror(state, run, saves).await? {
            reader.refused = Some(latest);
            let cause = "what `dev` sent cannot be read; start it again".to_owned();
            return Err(SourceError::Refused { commit: None, cause });
        }
        let (context, state) = (self.contexts.of(tenant, PreviewId::Dev(run).into()), state.clone());
        let read = move |reader: &mut CommitReader| {
            let objects = state.mirror.open()?;
            let secrets = objects.secrets_at(secrets_from)?;
            reader.read(&objects, &latest, &context, Some(secrets))?
        };
        reader.commits.on_blocking_thread(read).await
    }

    /// Adds the packs that the mirror lacks: the newest, or all of them if the mirror has been made anew.
    /// Returns false if one of them is not what it should be.
    async fn fill_mirror(
        &self,
        state: &Arc<TenantState>,
        run: u32,
        mut saves: Vec<DevSave>,
    ) -> Result<bool, SourceError> {
        let failed = |error: &dyn std::error::Error| SourceError::Unreachable(causes(error));
        let tenant = state.clone();
        let missing = tokio::task::spawn_blocking(move || {
            let objects = tenant.mirror.open()?;
            let had = saves.iter().take_while(|save| objects.has(&save.commit)).count();
            Ok::<_, SourceError>(saves.split_off(had))
        });
        for save in missing.await.map_err(|error| failed(&error))?? {
            let pack = self.store.dev_pack(&state.name, run, &save).await.map_err(|error| failed(&error))?;
            let pack = pack.ok_or_else(|| SourceError::Unreachable("a newer save is being read".to_owned()))?;
            let tenant = state.clone();
            let add = move || tenant.mirror.add_pack(&BASE64_STANDARD.decode(pack).unwrap_or_default(), &save.commit);
            if !tokio::task::spawn_blocking(add).await.map_err(|error| failed(&error))?? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
