//! Finds out why a release's calls fail, from its pods' logs and statuses.

use std::{cmp::Reverse, collections::HashMap};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use super::{
    LogCursor, Pods,
    pods::{container_failure, name},
    redact::redactor,
};
use crate::cluster::Error;
use model::{release::Revision, sops::Redactor, values::Span};
use planner::{
    Calls, Cause, CauseKind, Observed,
    diagnose::{Traceback, tracebacks},
};

/// How many of a release's pods are read at one time.
const MAX_PODS: usize = 10;

/// A release in the cluster.
pub struct Release<'a> {
    pub pods: Pods<'a>,
    pub function: &'a Observed,
    pub revision: &'a Revision,
}

/// Failed calls with one cause.
#[derive(Debug, Clone)]
pub struct Failure {
    pub cause: Cause,
    /// The latest, redacted. It is empty where there is none, as for a timeout.
    pub traceback: String,
    pub count: u64,
    pub last: Timestamp,
}

impl Failure {
    fn without_traceback(kind: CauseKind, message: &str, hint: &str, count: u64) -> Self {
        Self { cause: Cause::new(kind, message, hint), traceback: String::new(), count, last: Timestamp::now() }
    }

    /// Adds to what a release's pods have `logged` what only the router has seen of its `calls`. The commonest is first.
    pub fn complete(mut logged: Vec<Self>, calls: &Calls, revision: &Revision) -> Vec<Self> {
        let timeout = revision.release.spec.timeout_seconds;
        let hung = calls.timeouts + calls.abandoned + if logged.is_empty() { calls.cut_off(timeout) } else { 0 };
        let others = calls.failures().saturating_sub(hung);
        if logged.is_empty() && others > 0 {
            let message = "calls got a 5xx answer, and no traceback was logged";
            logged.push(Self::without_traceback(CauseKind::Code, message, "`logs` shows what it prints", others));
        }
        if hung > 0 {
            let timeout = Span::seconds(timeout);
            let message =
                format!("calls got no answer within the `timeout` of {timeout}, or before their callers left");
            logged.push(Self::without_traceback(CauseKind::Deadline, &message, "find what it waits for", hung));
        }
        logged.sort_by_key(|failure| Reverse((failure.count, failure.last)));
        logged
    }
}

impl Release<'_> {
    pub async fn redactor(&self) -> Result<Redactor, Error> {
        redactor(self.pods.api, self.pods.namespace, self.function, self.revision).await
    }

    /// What the pods have logged after `since` and after `cursor`, which is moved on. With neither, their last lines.
    pub async fn logged_failures(
        &self,
        redactor: &Redactor,
        since: Option<Timestamp>,
        cursor: &mut LogCursor,
    ) -> Result<Vec<Failure>, Error> {
        let mut pods = self.pods.list(&format!("functionUid={}", self.function.uid)).await?;
        cursor.0.retain(|read, _| pods.iter().any(|pod| name(pod) == read));
        let out_of_memory = pods.iter().filter(|pod| has_run_out_of_memory(pod, since)).count() as u64;
        pods.truncate(MAX_PODS);
        let reads = pods.iter().map(|pod| self.pods.lines(pod, cursor.0.get(name(pod)).copied().max(since)));
        let logs = futures::future::try_join_all(reads).await?;

        let recipe = self.revision.package().map(|package| &package.artifact.recipe);
        let mut groups = HashMap::<_, Failure>::new();
        for (pod, log) in pods.iter().zip(logs) {
            cursor.0.extend(log.last().map(|(at, _)| (name(pod).to_owned(), *at)));
            let lines: Vec<_> = log.iter().map(|(_, line)| redactor.redact(line)).collect();
            for Traceback { end, cause, text } in tracebacks(&Vec::from_iter(lines.iter().map(String::as_str)), recipe)
            {
                let group = Traceback::group(&cause);
                let count = groups.get(&group).map_or(1, |earlier| earlier.count + 1);
                groups.insert(group, Failure { cause, traceback: text, count, last: log[end].0 });
            }
        }
        let (message, hint) = ("the function ran out of memory", "raise `resources.memory`");
        let killed = Failure::without_traceback(CauseKind::OutOfMemory, message, hint, out_of_memory);
        Ok(groups.into_values().chain((out_of_memory > 0).then_some(killed)).collect())
    }
}

/// A pod's status goes on showing a kill for as long as the pod lives. Its time is cut to whole seconds.
fn has_run_out_of_memory(pod: &Pod, since: Option<Timestamp>) -> bool {
    let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let states = statuses.flat_map(|status| status.state.iter().chain(&status.last_state));
    let ended = states.filter_map(|state| Some(state.terminated.as_ref()?.finished_at.as_ref()?.0)).max();
    container_failure(pod).is_some_and(|cause| cause.kind == CauseKind::OutOfMemory)
        && ended.zip(since).is_none_or(|(ended, since)| ended.as_second() >= since.as_second())
}
