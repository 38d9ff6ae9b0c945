//! Edits the list of namespaces that Fission watches in static mode.
//!
//! Each change restarts Fission's components, so changes are batched.

use std::{collections::BTreeSet, time::Duration};

use backon::{ConstantBuilder, Retryable};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Container, EnvVar, Lifecycle, LifecycleHandler, PodSpec, PodTemplateSpec, SleepAction},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::Serialize;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};

use super::{
    Error, Pods,
    component::{Component, NAMESPACE_LIST},
    old_router,
};
use crate::cluster::{self, Api, collection_path};
use model::{names::Namespace, values::Cron};
use planner::{
    api::{Resource, TimeTriggerSpec},
    gap,
    render::Kind,
};

/// A batch closes when no request has come for this long, or at the latest after [`LONGEST_BATCH`].
const QUIET: Duration = Duration::from_millis(500);
const LONGEST_BATCH: Duration = Duration::from_secs(30);
const ROLLOUT_DEADLINE: Duration = Duration::from_secs(300);
const ROLLOUT_POLL: Duration = Duration::from_millis(500);
/// A component's status is written often during a rollout, so a patch often meets a conflict.
const CONFLICT_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(170)).with_jitter().with_max_times(19);

struct Request {
    /// The namespace that Fission is installed in.
    home: Namespace,
    namespace: Namespace,
    done: oneshot::Sender<Result<(), Error>>,
}

/// Adds namespaces to Fission's list.
pub struct Enroller(mpsc::UnboundedSender<Request>);

impl Enroller {
    /// Also returns the task that does the work, which the caller must run.
    pub fn new(api: Api) -> (Self, impl Future<Output = ()>) {
        let (sender, requests) = mpsc::unbounded_channel();
        (Self(sender), enroll_in_batches(api, requests))
    }

    /// The namespace must already have Fission's roles, or its components will crash when they restart.
    pub async fn enroll(&self, home: Namespace, namespace: Namespace) -> Result<(), Error> {
        let (done, outcome) = oneshot::channel();
        drop(self.0.send(Request { home, namespace, done }));
        outcome.await.unwrap_or(Err(Error::Stopping))
    }
}

async fn enroll_in_batches(api: Api, mut requests: mpsc::UnboundedReceiver<Request>) {
    while let Some(first) = requests.recv().await {
        let home = first.home.clone();
        let opened = Instant::now();
        let mut batch = vec![first];
        while opened.elapsed() < LONGEST_BATCH
            && let Ok(Some(next)) = timeout(QUIET, requests.recv()).await
        {
            batch.push(next);
        }
        batch.retain(|request| !request.done.is_closed());
        let added: Vec<_> = batch.iter().map(|request| request.namespace.clone()).collect();
        let add = |list: &mut BTreeSet<_>| list.extend(added.iter().cloned());
        let outcome = edit_lists(&api, &home, Component::must_watch_tenants, add).await;
        for request in batch {
            drop(request.done.send(outcome.clone()));
        }
    }
}

/// Takes namespaces off the list, and waits until no component watches them, so that their roles can be deleted.
pub async fn withdraw(api: &Api, home: &Namespace, namespaces: &[Namespace]) -> Result<(), Error> {
    edit_lists(api, home, Component::may_restart, |list| list.retain(|name| !namespaces.contains(name))).await?;
    wait_while(api, home, |it| it.may_restart() && it.watched_namespaces().is_some() && it.is_restarting()).await
}

async fn wait_while(api: &Api, home: &Namespace, is_busy: fn(&Component) -> bool) -> Result<(), Error> {
    let started = Instant::now();
    while Component::list(api, home).await?.iter().any(is_busy) {
        if started.elapsed() > ROLLOUT_DEADLINE {
            return Err(Error::RestartTimedOut);
        }
        sleep(ROLLOUT_POLL).await;
    }
    Ok(())
}

/// Applies `edit` to the list of each component that `is_chosen`, and patches those that it changes.
async fn edit_lists(
    api: &Api,
    home: &Namespace,
    is_chosen: fn(&Component) -> bool,
    edit: impl Fn(&mut BTreeSet<Namespace>),
) -> Result<(), Error> {
    let changed_list = |component: &Component| {
        let before = component.watched_namespaces().filter(|_| is_chosen(component))?;
        let mut after = before.clone();
        edit(&mut after);
        (after != before).then_some(after)
    };
    let mut components = Component::list(api, home).await?;
    components.retain(|component| changed_list(component).is_some());
    if !components.is_empty() {
        wait_for_a_gap_in_the_schedules(api).await?;
    }
    let pods = Pods { api, namespace: home };
    for component in components {
        if component.stops_abruptly() {
            // The account has this right only under the chart's admission policy, and onboarding works without it.
            match old_router::mark(pods).await {
                Err(error) if error.code() == Some(403) => tracing::warn!(%error, "the old router may drop calls"),
                marked => marked?,
            }
        }
        let attempt = || async {
            let current = component.reload(api).await?;
            if let Some(list) = changed_list(&current) {
                api.merge_by_name(&current.path(), &Patch::new(&current, &list)).await?;
                tracing::info!(component = current.name(), namespaces = list.len(), "changed Fission's namespace list");
            }
            Ok(())
        };
        attempt.retry(CONFLICT_RETRIES).when(|error: &cluster::Error| error.code() == Some(409)).await?;
        if component.stops_abruptly() {
            old_router::detach(pods).await?;
        }
    }
    if !pods.list(old_router::SELECTOR).await?.is_empty() {
        wait_while(api, home, |it| it.name() == "router" && !it.is_fully_available()).await?;
        old_router::retire(pods, &old_router::detached(pods).await?).await?;
    }
    Ok(())
}

/// Fission's timer skips the runs that fall due while it restarts.
async fn wait_for_a_gap_in_the_schedules(api: &Api) -> Result<(), Error> {
    let triggers = api.list::<Resource<TimeTriggerSpec>>(&collection_path(Kind::TimeTrigger, None), "").await?;
    let lines: BTreeSet<_> = triggers.into_iter().map(|trigger| trigger.spec.cron).collect();
    let schedules: Vec<Cron> = lines.iter().filter_map(|line| line.parse().ok()).collect();
    let now = Timestamp::now();
    sleep(gap::next(&schedules, now).duration_since(now).unsigned_abs()).await;
    Ok(())
}

/// A strategic merge patch that fits both a Deployment and a DaemonSet.
#[derive(Serialize)]
struct Patch {
    metadata: ObjectMeta,
    spec: PatchSpec,
}

#[derive(Serialize)]
struct PatchSpec {
    template: PodTemplateSpec,
}

impl Patch {
    /// Sets the component's list, provided that the component has not changed since it was read.
    fn new(component: &Component, list: &BTreeSet<Namespace>) -> Self {
        let variable = |name: &str, value| EnvVar { name: name.to_owned(), value: Some(value), value_from: None };
        let mut env = vec![variable(NAMESPACE_LIST, list.iter().map(Namespace::as_str).collect::<Vec<_>>().join(","))];
        if component.name() == "executor" {
            // Otherwise the new executor deletes the pods of every tenant.
            env.push(variable("ADOPT_EXISTING_RESOURCES", "true".to_owned()));
        }
        let has_list = |container: &&Container| container.env.iter().flatten().any(|it| it.name == NAMESPACE_LIST);
        let edited = |container: &Container| {
            let lifecycle = component.stops_abruptly().then(delayed_stop);
            Container { name: container.name.clone(), env: Some(env.clone()), lifecycle, ..Default::default() }
        };
        let containers = component.pod.containers.iter().filter(has_list).map(edited).collect();
        let pod = PodSpec { containers, ..Default::default() };
        Self {
            metadata: ObjectMeta {
                resource_version: component.metadata.resource_version.clone(),
                ..Default::default()
            },
            spec: PatchSpec { template: PodTemplateSpec { metadata: None, spec: Some(pod) } },
        }
    }
}

fn delayed_stop() -> Lifecycle {
    let sleep = LifecycleHandler {
        sleep: Some(SleepAction { seconds: old_router::PAUSE.as_secs().cast_signed() }),
        ..Default::default()
    };
    Lifecycle { pre_stop: Some(sleep), ..Default::default() }
}
