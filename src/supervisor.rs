//! Runs every background task, so that none stops unseen.
//!
//! A task that all tenants depend on ends the process when it dies, and Kubernetes starts a clean one. A task of one
//! tenant is restarted instead, so that one tenant's input cannot take the server down for the others.

use std::{
    any::Any,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use backon::{ExponentialBuilder, Retryable};
use futures::FutureExt;
use tokio::sync::SetOnce;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

const RESTARTS: ExponentialBuilder = ExponentialBuilder::new().with_jitter().without_max_times();

#[derive(Debug, Clone, thiserror::Error)]
#[error("the task `{task}` died: {cause}")]
pub struct TaskDied {
    task: String,
    cause: String,
}

#[derive(Clone, Default)]
pub(crate) struct Supervisor {
    aborted: CancellationToken,
    death: Arc<SetOnce<TaskDied>>,
    restarts: Arc<AtomicU64>,
    /// Short work that may finish after the program has been asked to stop.
    in_flight: TaskTracker,
}

/// Runs `work`, and returns the message of its panic if it has one.
pub(crate) async fn catch_panic<T>(work: impl Future<Output = T>) -> Result<T, String> {
    let message = |panic: Box<dyn Any + Send>| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        format!("it panicked: {}", text.unwrap_or("no message"))
    };
    AssertUnwindSafe(work).catch_unwind().await.map_err(message)
}

async fn until_death(task: impl Future<Output = ()>) -> String {
    catch_panic(task).await.err().unwrap_or_else(|| "it returned".to_owned())
}

impl Supervisor {
    /// Runs a task that must never end. If it does, [`Self::death`] returns.
    pub fn essential(&self, name: impl Into<String>, task: impl Future<Output = ()> + Send + 'static) {
        self.die_of(name.into(), until_death(task).map(Some));
    }

    /// Runs a task that may end, and is otherwise essential.
    pub fn finite(&self, name: String, task: impl Future<Output = ()> + Send + 'static) {
        self.die_of(name, catch_panic(task).map(Result::err));
    }

    fn die_of(&self, name: String, cause: impl Future<Output = Option<String>> + Send + 'static) {
        let death = self.death.clone();
        tokio::spawn(self.aborted.clone().run_until_cancelled_owned(async move {
            let Some(cause) = cause.await else { return };
            tracing::error!(task = name, cause, "a background task died");
            // Only the first death is reported, as later ones tend to follow from it.
            drop(death.set(TaskDied { task: name, cause }));
        }));
    }

    /// Runs a task until `ended` is cancelled, and starts it again after a growing pause whenever it dies.
    pub fn restarting<F: Future<Output = ()> + Send + 'static>(
        &self,
        name: String,
        ended: CancellationToken,
        start: impl Fn() -> F + Send + Sync + 'static,
    ) {
        let restarts = self.restarts.clone();
        let keep_running = async move {
            let run = || until_death(start()).map(Err::<(), _>);
            let report = |cause: &String, pause: Duration| {
                restarts.fetch_add(1, Ordering::Relaxed);
                tracing::error!(task = name, cause, "a background task died, and restarts in {pause:.0?}");
            };
            run.retry(RESTARTS).notify(report).await
        };
        tokio::spawn(self.aborted.clone().run_until_cancelled_owned(ended.run_until_cancelled_owned(keep_running)));
    }

    /// Runs short work that [`Self::finish_in_flight`] waits for. The result is `None` if it panicked.
    pub fn finishing<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        name: &'static str,
        work: F,
    ) -> impl Future<Output = Option<T>> + use<T, F> {
        let report = move |cause: &String| tracing::error!(task = name, cause, "a background task died");
        let handle = self.in_flight.spawn(catch_panic(work).map(move |done| done.inspect_err(report).ok()));
        handle.map(|joined| joined.ok().flatten())
    }

    /// Waits until an essential task has died.
    pub async fn death(&self) -> TaskDied {
        self.death.wait().await.clone()
    }

    pub fn restarts(&self) -> u64 {
        self.restarts.load(Ordering::Relaxed)
    }

    pub async fn finish_in_flight(&self) {
        self.in_flight.close();
        self.in_flight.wait().await;
    }

    /// Ends the essential and the restarting tasks.
    pub fn abort(&self) {
        self.aborted.cancel();
    }
}

#[cfg(test)]
mod tests {
    use tokio::{sync::mpsc, time::timeout};

    use super::*;

    const MOMENT: Duration = Duration::from_millis(50);

    #[tokio::test]
    async fn an_essential_task_that_panics_or_returns_is_reported() {
        let supervisor = Supervisor::default();
        supervisor.essential("watch", async { panic!("index {} is out of range", 3) });
        assert_eq!(supervisor.death().await.to_string(), "the task `watch` died: it panicked: index 3 is out of range");

        let supervisor = Supervisor::default();
        supervisor.essential("watch", async {});
        assert_eq!(supervisor.death().await.to_string(), "the task `watch` died: it returned");
    }

    #[tokio::test]
    async fn aborting_ends_a_task_and_is_no_death() {
        let supervisor = Supervisor::default();
        let (held, mut dropped) = mpsc::channel::<()>(1);
        supervisor.essential("watch", async move { held.closed().await });
        supervisor.abort();
        assert_eq!(dropped.recv().await, None);
        assert!(timeout(MOMENT, supervisor.death()).await.is_err());
    }

    #[tokio::test]
    async fn a_tenants_task_restarts_until_the_tenant_leaves() {
        let supervisor = Supervisor::default();
        let left = CancellationToken::new();
        let (started, mut starts) = mpsc::unbounded_channel();
        supervisor.restarting("tenant acme".to_owned(), left.clone(), move || {
            started.send(()).unwrap();
            async { panic!("bad input") }
        });
        for _ in 0..2 {
            starts.recv().await.unwrap();
        }
        left.cancel();
        assert_eq!(starts.recv().await, None);
        assert_eq!(supervisor.restarts(), 2);
        assert!(timeout(MOMENT, supervisor.death()).await.is_err());
    }

    #[tokio::test]
    async fn short_work_that_panics_has_no_result() {
        let supervisor = Supervisor::default();
        assert_eq!(supervisor.finishing("sum", async { 1 + 1 }).await, Some(2));
        assert_eq!(supervisor.finishing("sum", async { panic!("overflow") }).await, None::<u8>);
    }
}
