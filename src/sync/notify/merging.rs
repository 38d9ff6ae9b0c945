//! What merging a pull request would do to production or a stage, from the plan that `diff` shows.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    forge::{Origin, PullRequest},
    sync::{
        commit_reader::{CommitReader, Contexts},
        forecast::Forecaster,
        report::Report,
        source::SourceError,
        tenant::TenantState,
    },
};
use model::{
    digest::Digest,
    names::{FunctionName, TargetId},
    platform::Tenant,
    release::Revision,
    source::{Context, SecretSource},
};
use planner::{Cause, Share, Snapshot, Status, forecast::Forecast};

#[derive(Debug, Clone)]
pub(super) struct Merging {
    /// The functions that would differ, as they are and as they would be.
    pub changes: Vec<(FunctionName, [Option<Arc<Revision>>; 2])>,
    /// What would not be deployed.
    pub troubles: Vec<Cause>,
    pub share: Share,
}

/// The effect of a merge, or why it cannot be worked out.
pub(super) type Foreseen = Result<Merging, String>;

impl Merging {
    fn between(now: &[(FunctionName, Status)], forecast: Forecast) -> Self {
        let serving = |status: &Status| status.serving().map(|served| served.revision.clone());
        let mut versions = BTreeMap::<_, [Option<Arc<Revision>>; 2]>::new();
        for (side, states) in [now, &forecast.states].into_iter().enumerate() {
            for (name, status) in states {
                versions.entry(name.clone()).or_default()[side] = serving(status);
            }
        }
        let share = Share::of(versions.values().filter_map(|[_, after]| after.as_deref()));
        versions.retain(|_, [before, after]| before.as_ref().map(|it| it.id) != after.as_ref().map(|it| it.id));
        let causes = forecast.states.into_iter().filter_map(|(name, status)| {
            let cause = *status.cause?;
            // A cause that has no file would not say whose it is.
            let is_shared = cause.file.is_some() || forecast.blocked.as_ref() == Some(&cause);
            Some(if is_shared { cause } else { Cause { message: format!("{name}: {}", cause.message), ..cause } })
        });
        let blocked = forecast.blocked.iter().filter(|_| forecast.impact.over_quota.is_none());
        let mut troubles: Vec<_> = blocked.cloned().chain(causes).collect();
        troubles.dedup();
        Self { changes: versions.into_iter().collect(), troubles, share }
    }
}

/// Plans again only when the merge or production has changed.
#[derive(Default)]
pub(super) struct MergeForecast {
    reader: CommitReader,
    /// The last merge, with a digest of its two sides and the context in which it was read.
    merged: Option<(Digest, Context, Arc<Snapshot>)>,
    last: Option<(Arc<Snapshot>, Digest, Merging)>,
}

impl MergeForecast {
    pub async fn update(
        &mut self,
        forecaster: &Forecaster,
        contexts: &Contexts,
        base: &Report,
        state: &Arc<TenantState>,
        tenant: &Arc<Tenant>,
        pull: &PullRequest,
    ) -> Foreseen {
        let target_id = base.target.id;
        let merged =
            self.read_merge(contexts, state, tenant, target_id, pull).await.map_err(|error| error.to_string())?;
        let states = base.states.iter().map(|(name, it)| (name, it.state, it.serving().map(|it| it.revision.id)));
        let standing = Digest::of(&states.collect::<Vec<_>>());
        if let Some((.., merging)) = self.last.as_ref().filter(|it| Arc::ptr_eq(&it.0, &merged) && it.1 == standing) {
            return Ok(merging.clone());
        }
        let forecast =
            forecaster.forecast(state, tenant, target_id, &merged).await.map_err(|error| error.to_string())?;
        let merging = Merging::between(&base.states, forecast);
        self.last = Some((merged, standing, merging.clone()));
        Ok(merging)
    }

    /// Reads the result of the merge. The head alone would seem to undo whatever reached the tracked branch after it branched off.
    async fn read_merge(
        &mut self,
        contexts: &Contexts,
        state: &Arc<TenantState>,
        tenant: &Tenant,
        target_id: TargetId,
        pull: &PullRequest,
    ) -> Result<Arc<Snapshot>, SourceError> {
        let base = state.sources.lock().tracked_commit(target_id)?.unwrap_or_else(|| pull.head.clone());
        // Whether the real merge will be signed cannot be known.
        let context = Context { signing_keys: Vec::new(), ..contexts.of(tenant, target_id) };
        let sides = Digest::of(&(&base, &pull.head));
        if let Some((.., merged)) = self.merged.as_ref().filter(|it| it.0 == sides && it.1 == context) {
            return Ok(merged.clone());
        }
        let state = state.clone();
        let pull = pull.clone();
        let read_in = context.clone();
        let read = move |reader: &mut CommitReader| {
            let objects = state.mirror.open()?;
            let cause = "it does not merge cleanly into the tracked branch".to_owned();
            let merged = objects.merge(&base, &pull.head)?.ok_or(SourceError::Refused { commit: None, cause })?;
            // The tenant's key never opens a file that an outsider wrote.
            let secrets = match pull.origin {
                Origin::Inside => None,
                Origin::Outside if base == pull.head => Some(SecretSource::Withheld),
                Origin::Outside => Some(SecretSource::Branch(objects.root(objects.commit(&base)?.1)?)),
            };
            reader.read(&objects, &merged, &context, secrets)?
        };
        let merged = self.reader.on_blocking_thread(read).await?;
        self.merged = Some((sides, read_in, merged.clone()));
        Ok(merged)
    }
}
