//! Works out what deploying a commit to production would do, without writing anything.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    jobs::JobRunner,
    target::{Observer, Rendering, TargetState},
    tenant::TenantState,
};
use crate::cluster::RecordStoreError;
use model::{names::TargetId, platform::Tenant};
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
    pub async fn forecast(
        &self,
        tenant: &Arc<TenantState>,
        spec: &Arc<Tenant>,
        snapshot: &Arc<Snapshot>,
    ) -> Result<Forecast, RecordStoreError> {
        let mut target = TargetState::new(&spec.name, TargetId::PRODUCTION);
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
