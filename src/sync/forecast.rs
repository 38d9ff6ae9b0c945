//! Works out what deploying a commit to production or a stage would do, without writing anything.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    commit_reader::CommitReader,
    credentials::git_access,
    jobs::JobRunner,
    source::SourceError,
    target::{Observer, Rendering, TargetState},
    tenant::TenantState,
};
use crate::{cluster::RecordStoreError, forge::Forges};
use model::{
    names::{CommitId, StageName, TargetId},
    platform::Tenant,
    source::Context,
};
use planner::{
    Desired, Job, JobState, Rollout, Snapshot,
    forecast::{Forecast, Model},
};

#[derive(Clone)]
pub(crate) struct Forecaster {
    pub(super) observer: Observer,
    pub(super) jobs: Arc<JobRunner>,
}

impl Forecaster {
    /// Production's branch as merging the tip of `stage` into its commit `base` would leave it.
    pub async fn promotion(
        &self,
        forges: &Forges,
        tenant: &Arc<TenantState>,
        spec: &Arc<Tenant>,
        stage: StageName,
        base: CommitId,
    ) -> Result<Arc<Snapshot>, SourceError> {
        let access = git_access(forges, &self.observer.platform.get(), &spec.repo).await?;
        // Whether the real merge will be signed cannot be known.
        let context = Context { signing_keys: Vec::new(), ..self.jobs.contexts.of(spec, TargetId::PRODUCTION) };
        let (tenant, spec) = (tenant.clone(), spec.clone());
        let read = move |reader: &mut CommitReader| {
            tenant.mirror.with_tip(&spec.repo, &spec.tracked_by(stage.into()), &access, |objects, tip| {
                let cause = format!("{} does not merge cleanly into {}", tip.name(), spec.branch);
                match objects.merge(&base, &tip.commit)? {
                    Some(merged) => reader.read(objects, &merged, &context, None),
                    None => Ok(Err(SourceError::Refused { commit: None, cause })),
                }
            })?
        };
        CommitReader::default().on_blocking_thread(read).await
    }

    pub async fn forecast(
        &self,
        tenant: &Arc<TenantState>,
        spec: &Arc<Tenant>,
        target_id: TargetId,
        snapshot: &Arc<Snapshot>,
    ) -> Result<Forecast, RecordStoreError> {
        let mut target = TargetState::new(&spec.name, target_id);
        let rendering = self.observer.rendering(&mut target, spec);
        target.prepare(&rendering.renderer, Some(snapshot)).await;
        let now = Timestamp::now();
        let jobs = self.observer.observe(&mut target, None, &rendering, Rollout::Go, |inputs| {
            planner::plan(planner::Intents::default(), inputs, now).jobs
        })?;
        // A survey only reads, and its result decides whether the namespace can be adopted.
        for survey in jobs.into_iter().filter(|job| matches!(job, Job::Survey(_))) {
            let key = survey.key();
            let outcome = self.jobs.run(survey, tenant, rendering.renderer.clone()).await;
            target.jobs.states.insert(key, outcome.map_or_else(JobState::Failed, |()| JobState::Done));
        }
        let model = self.observer.observe(&mut target, None, &rendering, Rollout::Go, Model::of)?;
        let Rendering { renderer, guardrails, capabilities, .. } = &*rendering;
        let desired = Desired::Current(snapshot);
        Ok(tokio::task::block_in_place(|| model.forecast(desired, renderer, guardrails, capabilities, now)))
    }
}
