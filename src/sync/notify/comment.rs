//! Composes each pull request's comment, and queues it when it has changed.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    markdown::{self, Preview},
    merging::MergeForecast,
    notices::{cancelled, close_notices, context, enqueue, link},
};
use crate::{
    store::{self, EventFilter, Notice, Store},
    sync::{
        commit_reader::Contexts, forecast::Forecaster, latest::Latest, leadership::Leadership, pull::Pull,
        report::Report, reports::Reports, tenant::TenantState,
    },
    usage::{Grouping, RECENT_DAYS},
};
use model::{
    names::{FunctionName, TargetId},
    platform::{Platform, Tenant},
    text::causes,
    values::Day,
};
use planner::{Activity, Happening, State, previews::Verdict};

/// Changes that come within this long of each other become one edit.
const GATHER: Duration = Duration::from_millis(500);
const MAX_LOGS: usize = 5;
/// How far back a failure's log is looked for, among the events of every target's function of that name.
const RECENT_EVENTS: u32 = 100;

/// What is kept between two updates of a pull request's comment.
#[derive(Default)]
struct Memory {
    queued: Option<Notice>,
    merge: MergeForecast,
}

pub(in crate::sync) struct CommentWriter {
    pub store: Store,
    pub leadership: Leadership,
    pub platform: Latest<Platform>,
    pub activity: Latest<Activity>,
    pub reports: Arc<Reports>,
    pub forecaster: Forecaster,
    pub contexts: Contexts,
}

impl CommentWriter {
    /// Keeps one tenant's comments up to date.
    pub async fn run(&self, state: &Arc<TenantState>) {
        let mut memories = HashMap::new();
        loop {
            state.requests.update_comments.notified().await;
            tokio::time::sleep(GATHER).await;
            if !self.leadership.leads() {
                memories.clear();
            } else if let Err(error) = Box::pin(self.queue_comments(state, &mut memories)).await {
                tracing::warn!(tenant = %state.name, error = causes(&error), "cannot queue comments until the next reconcile");
            }
        }
    }

    async fn queue_comments(
        &self,
        state: &Arc<TenantState>,
        memories: &mut HashMap<u32, Memory>,
    ) -> Result<(), store::Error> {
        let platform = self.platform.get();
        let open = state.pulls.lock().clone();
        let Some((tenant, open)) = platform.tenants.get(&state.name).zip(open) else { return Ok(()) };
        let Some((_, forge)) = platform.forge_of(&tenant.repo) else { return Ok(()) };
        memories.retain(|number, _| open.contains_key(number));
        close_notices(&self.store, state, |target_id, notice| {
            final_notice(notice, open.get(&target_id.pull_request()?))
        })
        .await?;

        let has_previews = open.values().any(|pull| pull.verdict == Verdict::Deploy);
        let calls = if has_previews { self.recent_calls(tenant).await? } else { None };
        for (&number, pull) in open.iter() {
            let target_id = TargetId::preview(number);
            let memory = memories.entry(number).or_default();
            let text = match pull.verdict {
                Verdict::Deploy => self.describe_preview(state, tenant, pull, &calls, &mut memory.merge).await?,
                Verdict::Expired => Some(markdown::expired(tenant)),
                Verdict::NeedsApproval => Some(markdown::needs_approval(tenant, pull)),
                Verdict::NoRoom => Some(markdown::no_room(tenant)),
            };
            let name = context(&platform, forge, &tenant.name, target_id);
            let notice = text.map(|text| Notice::Comment { number, name, text, is_last: false });
            if let Some(notice) = notice.filter(|notice| memory.queued.as_ref() != Some(notice)) {
                enqueue(&self.store, state, target_id, &notice).await?;
                memory.queued = Some(notice);
            }
        }
        Ok(())
    }

    /// `None` until a reconcile has planned the pull request's head.
    async fn describe_preview(
        &self,
        state: &Arc<TenantState>,
        tenant: &Arc<Tenant>,
        pull: &Pull,
        calls: &Option<BTreeMap<FunctionName, u64>>,
        merge: &mut MergeForecast,
    ) -> Result<Option<String>, store::Error> {
        let Some(report) = self.reports.get(&tenant.name, TargetId::preview(pull.request.number)) else {
            return Ok(None);
        };
        let is_current = report.commit().is_some_and(|commit| commit.id == pull.request.head);
        if !is_current && !report.source_state.is_refused() {
            return Ok(None);
        }
        let logs = self.failure_logs(&report).await?;
        let merging = match self.reports.get(&tenant.name, pull.base) {
            Some(production) => {
                merge.update(&self.forecaster, &self.contexts, &production, state, tenant, &pull.request).await
            }
            None => Err(format!("{} has not been reconciled yet", pull.base.title())),
        };
        let platform = self.platform.get();
        let calls = calls.clone().filter(|_| pull.base.is_production());
        let router = platform.router_url.as_ref();
        let details = link(&platform, &tenant.name, &pull.request.head);
        Ok(Some(Preview { tenant, pull, report: &report, router, details, logs, merging: &merging, calls }.render()))
    }

    /// The recent calls to each function in production. `None` while calls are not being counted.
    async fn recent_calls(&self, tenant: &Tenant) -> Result<Option<BTreeMap<FunctionName, u64>>, store::Error> {
        if self.activity.get().read_at.complete().is_none() {
            return Ok(None);
        }
        let days = Day::of(Timestamp::now()).ending(RECENT_DAYS);
        let horizon = self.store.horizon(&tenant.name).await?;
        let days = Day::after(horizon).max(*days.start())..=*days.end();
        let rows = self.store.usage(Some(&tenant.name), None, days, Grouping::Function, u32::MAX).await?;
        let rows = rows.into_iter().filter(|row| row.target_id == Some(TargetId::PRODUCTION));
        Ok(Some(rows.filter_map(|row| Some((row.function?, row.count.calls))).collect()))
    }

    async fn failure_logs(&self, report: &Report) -> Result<BTreeMap<FunctionName, String>, store::Error> {
        let store = &self.store;
        let target = &report.target;
        let mut logs = BTreeMap::new();
        let failed = report.states.iter().filter(|(_, status)| status.state == State::Failed);
        for (name, status) in failed.take(MAX_LOGS) {
            let events = store.events(&target.tenant, EventFilter::Function(name), None, RECENT_EVENTS).await?;
            let failure = events.iter().map(|stored| &stored.event).find(|event| {
                let has_cause =
                    matches!(&event.what, Happening::Failed { cause, .. } if Some(cause) == status.cause.as_deref());
                event.target_id == target.id && has_cause
            });
            if let Some(failure) = failure {
                logs.extend(store.log(failure.id).await?.map(|log| (name.clone(), log)));
            }
        }
        Ok(logs)
    }
}

/// The notice that ends an open one, if it should end. `pull` is `None` once the pull request is closed.
fn final_notice(notice: Notice, pull: Option<&Pull>) -> Option<Notice> {
    match notice {
        Notice::Status(status) if pull.is_none_or(|pull| pull.verdict != Verdict::Deploy) => {
            Some(cancelled(status, "The preview was removed".to_owned()))
        }
        Notice::Comment { number, name, .. } if pull.is_none() => {
            Some(Notice::Comment { number, name, text: markdown::ENDED.to_owned(), is_last: true })
        }
        _ => None,
    }
}
