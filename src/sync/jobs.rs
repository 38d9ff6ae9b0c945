//! Keeps running the background jobs that the latest plan asks for, and no others.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{sync::oneshot, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{Engine, TenantState};
use crate::fission::{self, Pods};
use model::{names::Namespace, release::Package, text::count};
use planner::{
    Cause, CauseKind, Fault, Job, JobKey, JobState,
    render::{DesiredObject, archive},
};

/// A job that failed and is still asked for is run again after this long.
const RETRY: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Jobs {
    pub states: HashMap<JobKey, JobState>,
    tasks: HashMap<JobKey, Task>,
}

struct Task {
    outcome: oneshot::Receiver<(Result<(), Fault>, Option<Instant>)>,
    failed_at: Option<Instant>,
    _handle: AbortOnDropHandle<()>,
}

impl Jobs {
    /// Takes in the results that have arrived.
    pub fn collect(&mut self) {
        self.tasks.retain(|key, task| {
            if let Ok((outcome, failed_at)) = task.outcome.try_recv() {
                task.failed_at = failed_at;
                self.states.insert(key.clone(), outcome.map_or_else(JobState::Failed, |()| JobState::Done));
            }
            let is_due_again = task.failed_at.is_some_and(|at| at.elapsed() >= RETRY);
            !(is_due_again && self.states.remove(key).is_some())
        });
    }

    pub fn keep(&mut self, wanted: Vec<Job>, engine: &Arc<Engine>, tenant: &Arc<TenantState>, namespace: &Namespace) {
        let mut wanted: HashMap<_, _> = wanted.into_iter().map(|job| (job.key(), job)).collect();
        self.states.retain(|key, _| wanted.contains_key(key));
        self.tasks.retain(|key, _| wanted.remove(key).is_some());
        for (key, job) in wanted {
            let (engine, tenant, namespace) = (engine.clone(), tenant.clone(), namespace.clone());
            let (done, outcome) = oneshot::channel();
            let handle = tokio::spawn(async move {
                let outcome = engine.run_job(job, &tenant, &namespace).await;
                let failed_at = outcome.is_err().then(Instant::now);
                drop(done.send((outcome, failed_at)));
                engine.wake(&tenant.name);
                if failed_at.is_some() {
                    tokio::time::sleep(RETRY).await;
                    engine.wake(&tenant.name);
                }
            });
            self.states.insert(key.clone(), JobState::Running);
            self.tasks.insert(key, Task { outcome, failed_at: None, _handle: AbortOnDropHandle::new(handle) });
        }
    }
}

impl Engine {
    pub(super) async fn run_job(
        &self,
        job: Job,
        tenant: &Arc<TenantState>,
        namespace: &Namespace,
    ) -> Result<(), Fault> {
        let services = self.services();
        match job {
            Job::Survey(namespace) => {
                match (Pods { api: &services.api, namespace: &namespace })
                    .list("")
                    .await
                    .map_err(Fault::infrastructure)?
                    .len()
                {
                    0 => Ok(()),
                    pods => {
                        let message =
                            format!("guardrails would land on {} in `{namespace}`", count(pods, "running pod"));
                        Err(Cause::new(
                            CauseKind::Namespace,
                            message,
                            "see them with `fission-gitops diff`, and then `approve`",
                        )
                        .into())
                    }
                }
            }
            Job::Enroll(namespace) => self
                .enroller
                .enroll(services.capabilities.namespace.clone(), namespace)
                .await
                .map_err(Fault::infrastructure),
            Job::Upload(object, package) => self.upload(&object, package, tenant.clone(), namespace).await,
            Job::AwaitBuilder(environment) => fission::await_builder(&services, namespace, &environment).await,
            Job::Start(function, version) => fission::start(&services, namespace, &function, &version).await,
        }
    }

    async fn upload(
        &self,
        object: &DesiredObject,
        package: Arc<Package>,
        tenant: Arc<TenantState>,
        namespace: &Namespace,
    ) -> Result<(), Fault> {
        let _permit = self.uploads.acquire().await;
        let scratch = tempfile::tempfile_in(&self.state_dir.path).map_err(Fault::infrastructure)?;
        let packed = tokio::task::spawn_blocking(move || tenant.pack(&package.recipe, scratch))
            .await
            .map_err(Fault::infrastructure)?;
        let mut file = packed.map_err(Cause::infrastructure)?;
        let services = self.services();
        let archive = if file.metadata().map_err(Fault::infrastructure)?.len() <= archive::LITERAL_BYTES {
            let mut bytes = Vec::new();
            std::io::Seek::rewind(&mut file)
                .and_then(|()| std::io::Read::read_to_end(&mut file, &mut bytes))
                .map_err(Fault::infrastructure)?;
            archive::Archive::Literal(bytes)
        } else if services.capabilities.running.is_some() {
            fission::upload_archive(&services, namespace, file).await.map_err(Fault::infrastructure)?
        } else {
            let message = "an archive over 256 KiB needs Fission's storage service, and no Fission is running";
            return Err(Cause::new(
                CauseKind::Rejected,
                message,
                "install Fission, or leave files out with `source.exclude`",
            )
            .into());
        };
        if !self.leads() {
            return Err(Cause::infrastructure("this replica no longer leads").into());
        }
        self.writer
            .create(&object.key, archive::fill(object, archive).to_string())
            .await
            .map(drop)
            .map_err(Fault::infrastructure)
    }
}
