//! Keeps running the background jobs that the latest plan asks for, and no others.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, oneshot},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    commit_reader::Contexts, leadership::Leadership, queue::Queue, state_dir::StateDir, tenant::TenantState,
    trials::Trials,
};
use crate::{
    cluster::Writer,
    fission::{self, Enroller, Pods, Release},
    supervisor::catch_panic,
};
use model::{
    release::DataRef,
    source::Blobs,
    text::{causes, count},
};
use planner::{
    Cause, CauseKind, Fault, Job, JobKey, JobState,
    render::{Key, Renderer},
};

/// A job that failed and is still asked for is run again after this long.
const RETRY: Duration = Duration::from_secs(20);
const UPLOADS_AT_ONCE: usize = 4;

/// The jobs of one target.
#[derive(Default)]
pub(super) struct Jobs {
    pub states: HashMap<JobKey, JobState>,
    tasks: HashMap<JobKey, Task>,
}

struct Task {
    outcome: oneshot::Receiver<(Result<(), Fault>, Option<Instant>)>,
    failed_at: Option<Instant>,
    _handle: AbortOnDropHandle<()>,
}

impl Jobs {
    /// Collects the results that have arrived.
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

    /// Starts the `wanted` jobs that are not running, and cancels all others.
    pub fn keep(
        &mut self,
        wanted: Vec<Job>,
        runner: &Arc<JobRunner>,
        tenant: &Arc<TenantState>,
        renderer: &Arc<Renderer>,
    ) {
        let mut wanted: HashMap<_, _> = wanted.into_iter().map(|job| (job.key(), job)).collect();
        self.states.retain(|key, _| wanted.contains_key(key));
        self.tasks.retain(|key, _| wanted.remove(key).is_some());
        for (key, job) in wanted {
            let runner = runner.clone();
            let tenant = tenant.clone();
            let renderer = renderer.clone();
            let (done, outcome) = oneshot::channel();
            let handle = tokio::spawn(async move {
                // A job that panics has failed, and is retried like any other.
                let outcome = catch_panic(runner.run(job, &tenant, renderer)).await;
                let outcome = outcome.unwrap_or_else(|cause| Err(Cause::infrastructure(cause).into()));
                let failed_at = outcome.is_err().then(Instant::now);
                drop(done.send((outcome, failed_at)));
                runner.queue.add(&tenant.name);
                if failed_at.is_some() {
                    tokio::time::sleep(RETRY).await;
                    runner.queue.add(&tenant.name);
                }
            });
            self.states.insert(key.clone(), JobState::Running);
            self.tasks.insert(key, Task { outcome, failed_at: None, _handle: AbortOnDropHandle::new(handle) });
        }
    }
}

/// Does the slow work that plans ask for.
pub(super) struct JobRunner {
    pub writer: Writer,
    pub leadership: Leadership,
    pub contexts: Contexts,
    pub queue: Arc<Queue>,
    pub state_dir: Arc<StateDir>,
    pub enroller: Enroller,
    pub trials: Trials,
    pub uploads: Arc<Semaphore>,
}

impl JobRunner {
    pub fn upload_limit() -> Arc<Semaphore> {
        Semaphore::new(UPLOADS_AT_ONCE).into()
    }

    pub(super) fn services(&self) -> fission::Services {
        fission::Services { api: self.writer.api.express(), capabilities: self.contexts.capabilities.get() }
    }

    pub async fn run(&self, job: Job, tenant: &Arc<TenantState>, renderer: Arc<Renderer>) -> Result<(), Fault> {
        let (services, namespace) = (self.services(), &renderer.target.namespace.clone());
        let pods = Pods { api: &services.api, namespace };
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
            Job::Upload(upload) => self.upload(upload, tenant.clone(), namespace).await,
            Job::AwaitBuilder(environment) => fission::await_builder(&services, namespace, &environment).await,
            Job::AwaitConnector(trigger) => fission::await_connector(pods, &trigger.key.name).await,
            Job::Start(function, revision) => fission::start(&services, namespace, &function, &revision).await,
            Job::Restore(data) => self.restore(data, tenant.clone(), &renderer).await,
            Job::Check(function, revision) => {
                let release = Release { pods, function: &function, revision: &revision };
                self.trials.check(&services, &release, &renderer.target.prefix).await
            }
            Job::Trial(function, trial) => {
                // A trial can last a day, and must not keep all of the target's objects in memory.
                drop(renderer);
                self.trials.judge(&Release { pods, function: &function, revision: &trial.revision }, &trial).await
            }
        }
    }

    /// Makes the Secret or ConfigMap of an earlier release again, from its file in git's history.
    async fn restore(&self, data: DataRef, tenant: Arc<TenantState>, renderer: &Renderer) -> Result<(), Fault> {
        let lost = |why: String| {
            let message = format!("{data}, as this release had it, is gone from the cluster and cannot be read: {why}");
            Cause::new(CauseKind::MissingData, message, "push a commit, or roll back with --current-secrets")
        };
        let (Some(spec), Some(blob)) = (self.contexts.platform.get().tenants.get(&tenant.name).cloned(), data.version)
        else {
            return Ok(());
        };
        let read = move || tenant.mirror.open().map_err(|it| causes(&it))?.read(blob).map_err(|it| causes(&it));
        let bytes = tokio::task::spawn_blocking(read).await.map_err(Fault::infrastructure)?.map_err(lost)?;
        let context = self.contexts.of(&spec, renderer.target.id);
        let values =
            context.read_data(data.kind, data.name.clone(), blob, &bytes).map_err(|it| lost(it.to_string()))?;
        let object = renderer.data(&values);
        self.create(&object.key, object.json().to_owned()).await
    }

    pub(super) async fn create(&self, key: &Key, body: String) -> Result<(), Fault> {
        if !self.leadership.leads() {
            return Err(Cause::infrastructure("this replica no longer leads").into());
        }
        self.writer.create(key, body).await.map(drop).map_err(Fault::infrastructure)
    }
}
